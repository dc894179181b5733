//! The code inside one Tera tag, as far as argoboot has to read it. Tera keeps its parser to itself.

use std::sync::LazyLock;

use regex::Regex;

pub const STRING: &str = r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`"#;

static TOKEN: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(&format!(r"(?s){STRING}|[0-9A-Za-z_]+|\.\.\.|.")).ok());

/// Stands for a key that is worked out.
pub const ANY_KEY: &str = "*";

/// A name, and the keys after it.
pub type Reference = Vec<String>;

/// With the spaces between them, so that they join up to the code again.
pub fn tokens(code: &str) -> Vec<&str> {
    let found = TOKEN.iter().flat_map(|token| token.find_iter(code));
    found.map(|token| token.as_str()).collect()
}

pub fn words(code: &str) -> Vec<&str> {
    let mut words = tokens(code);
    words.retain(|word| !word.trim().is_empty() && *word != "?");
    words
}

pub fn is_name(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
}

/// `words` start inside a square bracket.
fn after_bracket<'w, 'c>(words: &'w [&'c str]) -> &'w [&'c str] {
    let mut depth = 1;
    for (index, word) in words.iter().enumerate() {
        depth += i32::from(*word == "[") - i32::from(*word == "]");
        if depth == 0 {
            return &words[index + 1..];
        }
    }
    &[]
}

pub fn references(code: &str) -> Vec<Reference> {
    let (words, mut found) = (words(code), Vec::new());
    for (index, word) in words.iter().enumerate() {
        if !is_name(word) || (index > 0 && [".", "|"].contains(&words[index - 1])) {
            continue;
        }
        let (mut reference, mut rest) = (vec![(*word).to_owned()], &words[index + 1..]);
        loop {
            match rest {
                [".", key, after @ ..] => {
                    reference.push((*key).into());
                    rest = after;
                }
                ["[", key, "]", after @ ..] if !is_name(key) => {
                    reference.push(key.trim_matches(['"', '\'', '`']).into());
                    rest = after;
                }
                ["[", after @ ..] => {
                    reference.push(ANY_KEY.into());
                    rest = after_bracket(after);
                }
                _ => break,
            }
        }
        found.push(reference);
    }
    found
}

/// Whether it only picks a value, as `vars.hosts[env]` does, and makes no new one.
pub fn only_picks(code: &str) -> bool {
    let words = words(code);
    let mut depth = 0;
    for (index, word) in words.iter().enumerate() {
        match *word {
            "[" if index > 0 => depth += 1,
            "]" => depth -= 1,
            "." => {}
            _ if index == 0 && is_name(word) => {}
            _ if index > 0 && (words[index - 1] == "." || (depth > 0 && words[index - 1] == "[")) => {}
            _ => return false,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_have_their_keys() {
        let found = references(r#"tf["a b"].c?.d[0] ~ "vars.no" ~ vars[env].x | upper"#);
        assert_eq!(
            found,
            [vec!["tf", "a b", "c", "d", "0"], vec!["vars", "*", "x"], vec!["env"]]
        );
    }

    #[test]
    fn only_a_path_picks() {
        for code in ["p", " vars.a[env].b ", "tf['x'][0]", "vars.a[cluster.name]"] {
            assert!(only_picks(code), "{code}");
        }
        for code in ["p[1:]", "p | upper", "p ~ q", "[p]", "a if b else c", "'text'"] {
            assert!(!only_picks(code), "{code}");
        }
    }
}
