//! One changed field, as lines.

use console::style;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::printable;
use crate::plan::diff::FieldChange;
use crate::yaml::{Dialect, emit};

const INDENT: &str = "      ";
/// The most that goes on one line with the field's path.
const SHORT: usize = 60;
const MAX_LINES: usize = 40;

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) if text.contains('\n') => format!("{}\n", text.trim_end_matches('\n')),
        other => emit(other, Dialect::Unfolded),
    }
}

pub fn field(change: &FieldChange) -> String {
    let (before, after, path) = (
        printable(&text(&change.before)),
        printable(&text(&change.after)),
        printable(&change.path),
    );
    let is_short = |text: &str, value: &Value| {
        text.lines().count() <= 1 && text.len() <= SHORT && !value.is_object() && !value.is_array()
    };
    if is_short(&before, &change.before) && is_short(&after, &change.after) {
        let (old, new) = (style(before.trim_end()).red(), style(after.trim_end()).green());
        return match (before.is_empty(), after.is_empty()) {
            (true, _) => format!("{INDENT}{} {path}: {new}\n", style("+").green()),
            (_, true) => format!("{INDENT}{} {path}: {old}\n", style("-").red()),
            _ => format!("{INDENT}{} {path}: {old} -> {new}\n", style("~").yellow()),
        };
    }
    let diff = TextDiff::from_lines(&before, &after);
    let mut lines: Vec<String> = Vec::new();
    for group in diff.grouped_ops(2) {
        if !lines.is_empty() {
            lines.push("  ...".into());
        }
        lines.extend(group.iter().flat_map(|op| diff.iter_changes(op)).map(|line| {
            let text = line.value().trim_end_matches('\n');
            match line.tag() {
                ChangeTag::Delete => style(format!("- {text}")).red().to_string(),
                ChangeTag::Insert => style(format!("+ {text}")).green().to_string(),
                ChangeTag::Equal => format!("  {text}"),
            }
        }));
    }
    if lines.len() > MAX_LINES {
        let more = format!("  ... and {} more lines, which -o json has", lines.len() - MAX_LINES);
        lines.splice(MAX_LINES.., [more]);
    }
    format!(
        "{INDENT}{} {path}:\n{}",
        style("~").yellow(),
        lines
            .iter()
            .map(|line| format!("{INDENT}    {line}\n"))
            .collect::<String>()
    )
}
