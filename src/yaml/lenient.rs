//! What Helm's YAML library accepts and the specification doesn't. Charts rely on each of these.

use granit_parser::{ErrorKind, ScanError};

/// The text with the fault behind `error` put right, on the same lines, or `None` if Helm would refuse it too.
pub fn mend(text: &str, error: &ScanError) -> Option<String> {
    let line_start: usize = text
        .split_inclusive('\n')
        .take(error.marker().line().checked_sub(1)?)
        .map(str::len)
        .sum();
    let at = line_start + text[line_start..].char_indices().nth(error.marker().col())?.0;
    let (before, rest) = text.split_at(at);
    match error.kind() {
        // `toYaml` of a string, indented only as far as its key.
        ErrorKind::SimpleKeyExpected if rest.starts_with(['|', '>']) && text[line_start..at].trim().is_empty() => {
            Some(format!("{before} {rest}"))
        }
        ErrorKind::CommentNotSeparated if rest.starts_with('#') => Some(format!("{before} {rest}")),
        // JSON that is indented with tabs, under a key.
        ErrorKind::TabInBlockIndentation if before.trim_end().ends_with(['{', '[', ',']) => {
            let length: usize = text[line_start..]
                .split_inclusive('\n')
                .take_while(|line| line.trim_start_matches(' ').starts_with('\t'))
                .map(str::len)
                .sum();
            let spaced = text[line_start..line_start + length]
                .split_inclusive('\n')
                .map(|line| format!("{:80}{}", "", line.trim_start_matches([' ', '\t'])));
            Some(format!(
                "{}{}{}",
                &text[..line_start],
                spaced.collect::<String>(),
                &text[line_start + length..]
            ))
        }
        ErrorKind::UnknownQuotedScalarEscape => {
            let mut characters = rest.char_indices();
            let mut escapes = std::iter::from_fn(|| {
                characters
                    .find(|(_, c)| *c == '\\')
                    .and_then(|(at, _)| Some((at, characters.next()?.1)))
            });
            let (backslash, _) = escapes
                .find(|(_, c)| !"0abt\tnvfre \"/\\N_LPxuU\r\n".contains(*c))
                .filter(|(_, c)| *c == '\'')?;
            Some(format!("{before}{}{}", &rest[..backslash], &rest[backslash + 1..]))
        }
        _ => None,
    }
}
