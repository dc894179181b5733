//! Everything that is printed, and so everything that is masked.

mod changes;
mod diff;
pub mod objects;
mod print;
mod progress;
mod status;

use serde::Serialize;
use serde_json::{Value, json};

pub use changes::{plan_text, removal_text, up_text};
pub use print::{error, reveal, show};
pub use progress::Display;
pub use status::status_text;

/// What a command has to say on stdout, with its secrets already dealt with.
pub struct Output(String);

/// The same, for `-o json`.
pub struct Document(Value);

impl Output {
    pub fn masked(text: &str) -> Self {
        Self(crate::masking::known().mask(text))
    }

    pub fn under_heading(self, heading: &str) -> Self {
        Self(format!(
            "{}\n{}\n",
            console::style(format!("# {heading}")).bold(),
            self.0
        ))
    }
}

impl Document {
    pub fn masked(value: &impl Serialize) -> Self {
        let mut value = json!(value);
        crate::masking::known().mask_value(&mut value);
        Self(value)
    }

    pub fn of_error(error: &anyhow::Error) -> Self {
        let (message, hint) = (format!("{error:#}"), crate::error::hint_of(error));
        Self::masked(&json!({"result": "error", "error": {"message": message, "hint": hint}}))
    }

    pub fn by_environment(documents: Vec<(String, Self)>) -> Self {
        Self(
            json!({"environments": documents.into_iter().map(|(name, document)| (name, document.0)).collect::<Value>()}),
        )
    }
}

impl From<Document> for Output {
    fn from(document: Document) -> Self {
        Self(format!("{:#}\n", document.0))
    }
}

/// Text from a cluster, such as a log, can't be allowed to steer the terminal.
fn printable(text: &str) -> String {
    console::strip_ansi_codes(&crate::masking::known().mask(text)).replace(|c: char| c.is_control() && c != '\n', " ")
}

/// Lines after the first go under it.
fn hanging(text: &str, indent: usize) -> String {
    printable(text).replace('\n', &format!("\n{:indent$}", ""))
}
