//! Which way Helm's YAML library writes a string.

use super::{Dialect, Resolved, resolve};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Plain,
    Single,
    Double,
    Literal,
}

pub fn is_break(c: char) -> bool {
    matches!(c, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

/// Narrower than Unicode's idea: an emoji is escaped, and so is a tab outside `toYamlPretty`.
pub fn is_printable(c: char, dialect: Dialect) -> bool {
    matches!(c, '\n' | ' '..='~' | '\u{a0}'..='\u{fefe}' | '\u{ff00}'..='\u{fffd}')
        || (c == '\t' && dialect == Dialect::Pretty)
}

pub fn choose(text: &str, is_key: bool, dialect: Dialect) -> Style {
    let is_special = text.contains(|c| !is_printable(c, dialect));
    let has_break = text.contains(is_break);
    let has_pair = |first: fn(char) -> bool, second: fn(char) -> bool| {
        has_break
            && text
                .chars()
                .zip(text.chars().skip(1))
                .any(|(a, b)| first(a) && second(b))
    };
    if is_special || has_pair(|c| c == ' ', is_break) || (is_key && has_break) {
        Style::Double
    } else if text.contains('\n') {
        if text.ends_with(' ') {
            Style::Double
        } else {
            Style::Literal
        }
    } else if resolve(text) != Resolved::Text
        || is_base_60(text)
        || text.contains('\t')
        || has_pair(is_break, |c| c == ' ')
    {
        Style::Double
    } else if has_break || text.starts_with(' ') || text.ends_with(' ') || has_indicator(text) {
        Style::Single
    } else {
        Style::Plain
    }
}

fn has_indicator(text: &str) -> bool {
    text.starts_with(|c| "#,[]{}&*!|>'\"%@`".contains(c))
        || ["---", "...", "- ", "? "].iter().any(|start| text.starts_with(start))
        || text == "-"
        || text == "?"
        || text.ends_with(':')
        || text.contains(": ")
        || text.contains(" #")
}

/// `1:30` is a number to other YAML 1.1 readers.
fn is_base_60(text: &str) -> bool {
    let is_digits = |part: &str| part.bytes().all(|b| b.is_ascii_digit() || b == b'_');
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let Some((first, places)) = whole.split_once(':') else {
        return false;
    };
    first.starts_with(|c: char| c.is_ascii_digit())
        && is_digits(first)
        && is_digits(fraction)
        && places
            .split(':')
            .all(|place| matches!(place.as_bytes(), [b'0'..=b'9'] | [b'0'..=b'5', b'0'..=b'9']))
}
