//! A file that the user wrote, and errors that point into it.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Error, Result, ensure};
use regex::Regex;

use crate::support::error::{hint_of, problem, with_hint};
use crate::yaml::{self, Node, Position};

const SNIPPET_WIDTH: usize = 100;

pub struct Source {
    pub name: String,
    pub text: String,
    /// Whether an error may show a line of it.
    is_quotable: bool,
}

/// A position in a file.
#[derive(Clone)]
pub struct Place {
    pub source: Arc<Source>,
    pub at: Position,
}

/// `path` as the config means it: from its folder, with `~` as the home folder.
pub fn resolve_path(folder: &Path, path: &str) -> PathBuf {
    match path.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => folder.join(path),
    }
}

pub fn read_text(reader: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    reader.take(yaml::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= yaml::MAX_BYTES, "it is past the limit of 64 MiB");
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, with_hint("it is not UTF-8", "save it as UTF-8"));
    Ok(text.into_owned())
}

pub fn read_file(path: &Path) -> Result<String> {
    std::fs::File::open(path)
        .map_err(Error::from)
        .and_then(read_text)
        .with_context(|| format!("can't read {}", path.display()))
}

impl Source {
    pub fn read(path: &Path) -> Result<Arc<Self>> {
        Ok(Self::inline(&path.display().to_string(), read_file(path)?))
    }

    /// For text that is in no file.
    pub fn inline(name: &str, text: String) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            text: yaml::with_final_newline(text),
            is_quotable: true,
        })
    }

    /// For text that was decrypted, or that a program printed.
    pub fn secret(name: &str, text: String) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            text: yaml::with_final_newline(text),
            is_quotable: false,
        })
    }

    pub fn at(self: &Arc<Self>, at: Position) -> Place {
        Place {
            source: self.clone(),
            at,
        }
    }

    pub fn error(self: &Arc<Self>, error: yaml::Error) -> Error {
        self.at(error.at).error(problem(error.message, error.hint))
    }

    pub fn parse(self: &Arc<Self>) -> Result<Vec<Node>> {
        yaml::parse_file(&self.text).map_err(|error| self.error(error))
    }

    pub fn first_value(self: &Arc<Self>) -> Result<serde_json::Value> {
        let Some(first) = self.parse()?.into_iter().next() else {
            return Ok(serde_json::Value::Null);
        };
        first
            .into_json(yaml::Numbers::Integer)
            .map_err(|error| self.error(error))
    }
}

impl Place {
    /// `FILE:LINE: what`, the line itself, then any further lines of the message.
    pub fn error(&self, cause: Error) -> Error {
        let message = format!("{cause:#}");
        let (first, rest) = message.split_at(message.find('\n').unwrap_or(message.len()));
        problem(
            format!("{self}: {first}{}{rest}", self.snippet().unwrap_or_default()),
            hint_of(&cause),
        )
    }

    fn snippet(&self) -> Option<String> {
        // A secret that was typed into the file came from no source, so nothing else would mask it.
        static TYPED_SECRET: LazyLock<Option<Regex>> = LazyLock::new(|| {
            Regex::new(r#"(?i-u)((?:pass|secret|token|key)[\w.-]*"?: +)(?u)("[^{].*|[^"{\[\s].*)|^(\s*)[\w+/=]{40,}$"#)
                .ok()
        });
        let text = &self.source.text;
        let holds_secrets = !self.source.is_quotable || (text.contains("apiVersion") && text.contains("Secret"));
        let line = text
            .lines()
            .nth(self.at.line.checked_sub(1)? as usize)
            .filter(|_| !holds_secrets)?;
        // When a key is at fault its value adds nothing, and a misspelt key can't be told from a password's.
        let start = line
            .char_indices()
            .nth(self.at.column.saturating_sub(1) as usize)
            .map_or(0, |(at, _)| at);
        let key_end = start
            + line[start..]
                .find(|c: char| !c.is_alphanumeric() && !"_-.".contains(c))
                .unwrap_or(0);
        let line = if line[key_end..].starts_with(": ") {
            format!("{}: ...", &line[..key_end])
        } else {
            line.into()
        };
        let safe = TYPED_SECRET.as_ref()?.replace(&line, "$1$3(secret)");
        let column = (self.at.column as usize).clamp(1, safe.chars().count().max(1));
        let skipped = if column > SNIPPET_WIDTH {
            column - SNIPPET_WIDTH / 2
        } else {
            0
        };
        let shown: String = safe.chars().skip(skipped).take(SNIPPET_WIDTH).collect();
        Some(format!(
            "\n{:>5} | {shown}\n      | {:>width$}",
            self.at.line,
            "^",
            width = column - skipped
        ))
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.source.name, self.at.line.max(1))
    }
}
