//! YAML as Helm and Kubernetes read and write it: version 1.1 scalars, with positions kept for error messages.

mod emit;
mod file;
mod key_order;
mod lenient;
mod node;
mod parse;
mod scalar;
mod scalar_style;

pub use emit::{Dialect, emit};
pub use file::parse_file;
pub use node::{Kind, Node, Numbers, Position};
pub use parse::{MAX_BYTES, parse_documents};
pub use scalar::{Resolved, format_float, format_json_float, parse_integer, resolve};

/// What is wrong with a document, and where.
#[derive(Debug)]
pub struct Error {
    pub message: String,
    pub hint: Option<String>,
    pub at: Position,
}

impl Error {
    pub fn new(at: Position, message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            hint: None,
            at,
        }
    }

    pub fn with_hint(self, hint: Option<String>) -> Self {
        Self { hint, ..self }
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "line {}: {}", self.at.line, self.message)
    }
}

impl std::error::Error for Error {}

/// A file's last line ends with a newline whether or not its editor wrote one, which matters to a `|` block.
pub fn with_final_newline(text: String) -> String {
    if text.ends_with('\n') { text } else { text + "\n" }
}

/// The first document of `text`, or null if it has none. As in Helm, whatever follows it isn't read.
pub fn parse_value(text: &str, numbers: Numbers) -> Result<serde_json::Value, Error> {
    parse::parse_up_to(text, 1)?
        .pop()
        .map_or(Ok(serde_json::Value::Null), |node| node.into_json(numbers))
}
