//! Kubernetes' rules for names and labels.

use crate::support::error::with_hint;
use anyhow::{Result, ensure};

fn is_word(text: &str, allows_upper: bool, inner: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || (allows_upper && c.is_ascii_uppercase());
    text.starts_with(is_edge) && text.ends_with(is_edge) && text.chars().all(|c| is_edge(c) || inner.contains(c))
}

/// A name with no dots, such as a namespace's.
pub fn check_short(name: &str, max: usize) -> Result<()> {
    ensure!(
        name.len() <= max && is_word(name, false, "-"),
        with_hint(
            format!("{name:?} is not a valid name"),
            format!("use at most {max} lower-case letters, digits and `-`")
        )
    );
    Ok(())
}

pub fn check_dotted(name: &str, max: usize) -> Result<()> {
    ensure!(
        name.len() <= max && name.split('.').all(|part| is_word(part, false, "-")),
        with_hint(
            format!("{name:?} is not a valid name"),
            format!("use at most {max} lower-case letters, digits, `-` and `.`")
        )
    );
    Ok(())
}

/// The key of a label or an annotation.
pub fn check_key(key: &str) -> Result<()> {
    let (prefix, name) = key
        .split_once('/')
        .map_or((None, key), |(prefix, name)| (Some(prefix), name));
    ensure!(
        name.len() <= 63 && is_word(name, true, "-_.") && prefix.is_none_or(|p| check_dotted(p, 253).is_ok()),
        with_hint(
            format!("{key:?} is not a valid key"),
            "use at most 63 letters, digits, `-`, `_` and `.`, after an optional `domain/`"
        )
    );
    Ok(())
}

pub fn check_label_value(key: &str, value: &str) -> Result<()> {
    ensure!(
        value.len() <= 63 && (value.is_empty() || is_word(value, true, "-_.")),
        with_hint(
            format!("the value of `{key}` is not a valid label: at most 63 letters, digits, `-`, `_` and `.`"),
            "an annotation, under `metadata`, can hold anything"
        )
    );
    Ok(())
}
