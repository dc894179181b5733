//! Versions and ranges by Helm's rules, which are not Cargo's: `1.2.3` is exact, `1.2` is `1.2.x`, and `v` is allowed.

use std::cmp::Ordering;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};

#[derive(Clone, Debug)]
pub struct Version {
    pub numbers: [u64; 3],
    pub prerelease: String,
    pub metadata: String,
    pub original: String,
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = parse(text, false).map(|(version, _)| version);
        parsed.with_context(|| format!("{text:?} is not a semantic version"))
    }
}

/// A version, and how many of its numbers were given before any wildcard.
fn parse(text: &str, allows_wildcards: bool) -> Option<(Version, usize)> {
    fn split_suffix(text: &str, mark: char) -> Option<(&str, &str)> {
        let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        text.split_once(mark).map_or(Some((text, "")), |parts| {
            parts.1.split('.').all(is_word).then_some(parts)
        })
    }
    let (rest, metadata) = split_suffix(text.strip_prefix('v').unwrap_or(text), '+')?;
    let (core, prerelease) = split_suffix(rest, '-')?;
    let (mut numbers, mut given) = ([0; 3], 0);
    for part in core
        .split('.')
        .take_while(|part| !(allows_wildcards && ["x", "X", "*"].contains(part)))
    {
        *numbers.get_mut(given)? = part.parse().ok()?;
        given += 1;
    }
    Some((
        Version {
            numbers,
            prerelease: prerelease.into(),
            metadata: metadata.into(),
            original: text.into(),
        },
        given,
    ))
}

impl Version {
    pub fn precedence(&self, other: &Self) -> Ordering {
        // `Ok` sorts before `Err`, as numeric identifiers sort before others.
        fn identifiers(version: &Version) -> impl Iterator<Item = Result<u64, &str>> {
            version.prerelease.split('.').map(|word| word.parse().map_err(|_| word))
        }
        let by_release = (self.numbers, self.prerelease.is_empty()).cmp(&(other.numbers, other.prerelease.is_empty()));
        by_release.then_with(|| identifiers(self).cmp(identifiers(other)))
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [major, minor, patch] = self.numbers;
        write!(f, "{major}.{minor}.{patch}")?;
        let suffixes = [('-', &self.prerelease), ('+', &self.metadata)];
        for (mark, text) in suffixes {
            if !text.is_empty() {
                write!(f, "{mark}{text}")?;
            }
        }
        Ok(())
    }
}

pub struct Constraint {
    /// One of these must hold, with all its parts.
    alternatives: Vec<Vec<Comparison>>,
}

struct Comparison {
    operator: &'static str,
    bound: Version,
    given: usize,
}

impl FromStr for Constraint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let alternatives: Result<Vec<Vec<Comparison>>> = text.split("||").map(parse_comparisons).collect();
        Ok(Self {
            alternatives: alternatives.with_context(|| format!("{text:?} is not a version or a range"))?,
        })
    }
}

fn parse_comparisons(text: &str) -> Result<Vec<Comparison>> {
    let mut comparisons: Vec<Comparison> = Vec::new();
    let mut rest = text.trim();
    while !rest.is_empty() {
        let operators = ["- ", "!=", ">=", "=>", "<=", "=<", "~>", ">", "<", "=", "~", "^"];
        let mut operator = operators
            .into_iter()
            .find(|operator| rest.starts_with(operator))
            .unwrap_or("");
        rest = rest[operator.len()..].trim_start();
        if operator == "- " {
            comparisons.last_mut().context("a range has no start")?.operator = ">=";
            operator = "<=";
        }
        let (word, tail) = rest.split_at(rest.find([' ', '\t', ',']).unwrap_or(rest.len()));
        let (bound, given) = parse(word, true).with_context(|| format!("can't read {word:?}"))?;
        comparisons.push(Comparison { operator, bound, given });
        rest = tail.trim_start_matches([' ', '\t', ',']);
    }
    ensure!(!comparisons.is_empty(), "it is empty");
    Ok(comparisons)
}

impl Constraint {
    /// A pre-release passes only a range that names one, which is why charts write `>=1.25.0-0`.
    pub fn allows(&self, version: &Version) -> bool {
        self.alternatives.iter().any(|all| {
            (version.prerelease.is_empty() || all.iter().any(|part| !part.bound.prerelease.is_empty()))
                && all.iter().all(|part| part.allows(version))
        })
    }

    /// The one version that this allows, if it is that narrow.
    pub fn exact(&self) -> Option<&Version> {
        match self.alternatives.as_slice() {
            [all] if all.len() == 1 => all
                .iter()
                .find(|c| c.given == 3 && ["", "="].contains(&c.operator))
                .map(|c| &c.bound),
            _ => None,
        }
    }
}

impl Comparison {
    fn allows(&self, version: &Version) -> bool {
        let order = version.precedence(&self.bound);
        let prefix = |length: usize| version.numbers[..length].cmp(&self.bound.numbers[..length]);
        let is_zero = self.bound.numbers == [0; 3];
        match (self.operator, self.given) {
            ("" | "=", 3) => order.is_eq(),
            ("!=", 2) => prefix(2).is_ne() || version.prerelease != self.bound.prerelease,
            ("!=", 1) => prefix(1).is_ne(),
            ("!=", _) => order.is_ne(),
            (">", given @ (1 | 2)) => prefix(given).is_gt(),
            (">", _) => order.is_gt(),
            ("<", _) => order.is_lt(),
            (">=" | "=>", _) => order.is_ge(),
            ("<=" | "=<", 3) => order.is_le(),
            ("<=" | "=<", given) => prefix(if given == 1 { 1 } else { 2 }).is_le(),
            ("^", 0) => order.is_ge() && prefix(3).is_eq(),
            ("^", given) => {
                let first_nonzero = self.bound.numbers.iter().position(|number| *number > 0).unwrap_or(2);
                order.is_ge() && prefix(given.min(first_nonzero + 1)).is_eq()
            }
            (_, 0 | 3) if is_zero => order.is_ge(),
            (_, given) => order.is_ge() && prefix(given.min(2)).is_eq(),
        }
    }
}
