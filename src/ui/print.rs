//! The two streams. A reader that has gone away, as `head` does, is no reason to stop a run halfway.

use std::io::{ErrorKind, Write};

use console::style;

use super::{Document, Output, printable};
use crate::secrets::masking::Masker;

/// Fails only if the output couldn't be stored, as on a full disk.
pub fn show(output: impl Into<Output>, masker: &Masker) -> std::io::Result<()> {
    let Output { text, is_final } = output.into();
    let text = if is_final { text } else { masker.mask(&text) };
    let mut stdout = std::io::stdout().lock();
    let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
    written.or_else(|error| {
        if error.kind() == ErrorKind::BrokenPipe {
            Ok(())
        } else {
            Err(error)
        }
    })
}

/// For the one command whose purpose is to print a secret.
pub fn reveal(name: &str, secret: &str) -> (Output, Document) {
    (
        Output::verbatim(format!("{secret}\n")),
        Document(serde_json::json!({name: secret})),
    )
}

pub(super) fn to_stderr(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

pub fn error(label: Option<&str>, error: &anyhow::Error, masker: &Masker) {
    let label = label.map(|label| format!("[{label}] ")).unwrap_or_default();
    to_stderr(&format!(
        "{} {label}{}\n",
        style("error:").red().bold().for_stderr(),
        printable(&masker.mask(&format!("{error:#}")))
    ));
    if let Some(hint) = crate::support::error::hint_of(error) {
        to_stderr(&format!(
            "{} {}\n",
            style("hint:").cyan().for_stderr(),
            printable(&masker.mask(&hint))
        ));
    }
}

/// Help goes to stdout, and a mistake to stderr.
pub fn usage(usage: &clap::Error) {
    let _ = usage.print();
}
