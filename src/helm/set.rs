//! One assignment of Helm's `--set` or `--set-string`.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::values::Table;
use crate::support::json::map_at;

/// Helm's own limits.
const MAX_INDEX: usize = 65_536;
const MAX_DEPTH: usize = 30;

/// Splits at each `separator` that has no backslash before it, and drops the backslashes if `unescapes`.
fn split(text: &str, separator: Option<char>, unescapes: bool) -> Vec<String> {
    let (mut parts, mut part, mut letters) = (Vec::new(), String::new(), text.chars());
    while let Some(letter) = letters.next() {
        if letter == '\\' {
            part.extend(Some(letter).filter(|_| !unescapes));
            part.extend(letters.next());
        } else if Some(letter) == separator {
            parts.push(std::mem::take(&mut part));
        } else {
            part.push(letter);
        }
    }
    parts.push(part);
    parts
}

fn scalar(text: String, is_string: bool) -> Value {
    match text.to_lowercase().as_str() {
        _ if is_string => text.into(),
        "true" => true.into(),
        "false" => false.into(),
        "null" => Value::Null,
        "0" => 0.into(),
        _ if text.starts_with('0') => text.into(),
        _ => text.parse::<i64>().map_or(text.into(), Value::from),
    }
}

/// `{a,b}` is a list. Any other comma is part of the text.
pub fn parse_value(text: &str, is_string: bool) -> Value {
    match text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
        Some(items) => split(items, Some(','), true)
            .into_iter()
            .map(|item| scalar(item, is_string))
            .collect(),
        None => scalar(split(text, None, true).concat(), is_string),
    }
}

/// `name` is as in `server.env[0].name`, with `\.` for a dot in a key.
pub fn assign(values: &mut Table, name: &str, value: Value) -> Result<()> {
    let steps = split(name, Some('.'), false);
    ensure!(
        steps.len() <= MAX_DEPTH,
        "its name nests past the limit of {MAX_DEPTH} levels"
    );
    let mut root = Value::Object(std::mem::take(values));
    let mut place = &mut root;
    for step in steps {
        let mut parts = split(&step, Some('['), true).into_iter();
        let key = parts
            .next()
            .filter(|key| !key.is_empty())
            .context("its name has an empty key")?;
        place = map_at(place, &[]).entry(key).or_insert(Value::Null);
        for index in parts {
            let index = index.strip_suffix(']').and_then(|digits| digits.parse::<usize>().ok());
            let index = index
                .filter(|index| *index <= MAX_INDEX)
                .context("its name has a bad index")?;
            let mut items = place.as_array_mut().map(std::mem::take).unwrap_or_default();
            items.resize(items.len().max(index + 1), Value::Null);
            *place = items.into();
            place = &mut place[index];
        }
    }
    *place = value;
    *values = std::mem::take(map_at(&mut root, &[]));
    Ok(())
}
