//! An error that says what to do about it.

use std::fmt::Display;

#[derive(Debug)]
struct Problem {
    message: String,
    hint: Option<String>,
}

impl Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}

pub fn with_hint(message: impl Display, hint: impl Display) -> anyhow::Error {
    problem(message, Some(hint.to_string()))
}

pub fn problem(message: impl Display, hint: Option<String>) -> anyhow::Error {
    Problem {
        message: format!("{message:#}"),
        hint,
    }
    .into()
}

/// The hint stays with an error whatever context is added to it.
pub fn hint_of(error: &anyhow::Error) -> Option<String> {
    error
        .chain()
        .find_map(|cause| cause.downcast_ref::<Problem>()?.hint.clone())
}
