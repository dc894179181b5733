//! Everything that is printed, and so everything that is masked.

mod changes;
mod diff;
mod markdown;
pub mod objects;
mod plan;
mod print;
mod progress;
mod status;

use serde::Serialize;
use serde_json::{Value, json};

use crate::secrets::masking::Masker;

pub use changes::{removal_text, up_text};
pub use markdown::Page;
pub use plan::plan_text;
pub use print::{error, reveal, show, usage};
pub use progress::Display;
pub use status::status_text;

/// What a command has to say on stdout. `show` masks it.
pub struct Output {
    text: String,
    /// Whether it is printed as it is, because the user asked for the secrets or they are masked already.
    is_final: bool,
}

/// The same, for `-o json`.
pub struct Document(Value);

impl Output {
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            is_final: false,
        }
    }

    fn verbatim(text: String) -> Self {
        Self { text, is_final: true }
    }

    pub fn under_heading(self, heading: &str) -> Self {
        let text = format!("{}\n{}\n", console::style(format!("# {heading}")).bold(), self.text);
        Self { text, ..self }
    }
}

impl Document {
    pub fn masked(value: &impl Serialize, masker: &Masker) -> Self {
        let mut value = json!(value);
        masker.mask_value(&mut value);
        Self(value)
    }

    pub fn of_error(error: &anyhow::Error, masker: &Masker) -> Self {
        let (message, hint) = (format!("{error:#}"), crate::support::error::hint_of(error));
        Self::masked(
            &json!({"result": "error", "error": {"message": message, "hint": hint}}),
            masker,
        )
    }

    pub fn by_environment(documents: Vec<(String, Self)>) -> Self {
        Self(
            json!({"environments": documents.into_iter().map(|(name, document)| (name, document.0)).collect::<Value>()}),
        )
    }
}

impl From<Document> for Output {
    fn from(document: Document) -> Self {
        Self::verbatim(format!("{:#}\n", document.0))
    }
}

/// Text from a cluster, such as a log, can't be allowed to steer the terminal.
fn printable(text: &str) -> String {
    console::strip_ansi_codes(text).replace(|c: char| c.is_control() && c != '\n', " ")
}

/// Lines after the first go under it.
fn hanging(text: &str, indent: usize) -> String {
    printable(text).replace('\n', &format!("\n{:indent$}", ""))
}
