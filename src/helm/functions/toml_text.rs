//! TOML in the layout that Helm's `toToml` gives it, which no Rust writer offers.

use anyhow::{Result, bail};
use serde_json::{Map, Value};

use crate::yaml::format_float;

pub fn write(value: &Value) -> Result<String> {
    let mut out = String::new();
    match value {
        Value::Object(entries) => table(&mut out, &[], entries)?,
        other => out = inline(other)?,
    }
    Ok(out)
}

fn table(out: &mut String, path: &[String], entries: &Map<String, Value>) -> Result<()> {
    let is_table = |value: &Value| {
        value.is_object()
            || value
                .as_array()
                .is_some_and(|items| !items.is_empty() && items.iter().all(Value::is_object))
    };
    let indent = "  ".repeat(path.len());
    for (name, value) in entries.iter().filter(|(_, value)| !value.is_null() && !is_table(value)) {
        out.push_str(&format!("{indent}{} = {}\n", key(name), inline(value)?));
    }
    for (name, value) in entries.iter().filter(|(_, value)| is_table(value)) {
        let path = [path, &[key(name)]].concat();
        let (tables, header) = match value {
            Value::Array(items) => (items.as_slice(), format!("[[{}]]", path.join("."))),
            _ => (std::slice::from_ref(value), format!("[{}]", path.join("."))),
        };
        for entries in tables.iter().filter_map(Value::as_object) {
            let gap = if !out.is_empty() && (path.len() == 1 || value.is_array()) {
                "\n"
            } else {
                ""
            };
            out.push_str(&format!("{gap}{indent}{header}\n"));
            table(out, &path, entries)?;
        }
    }
    Ok(())
}

fn inline(value: &Value) -> Result<String> {
    Ok(match value {
        Value::Null => bail!("TOML has no null"),
        Value::Number(number) if number.is_f64() => match format_float(number.as_f64().unwrap_or_default()) {
            text if text.contains(['.', 'e']) => text,
            text => text + ".0",
        },
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(inline).collect::<Result<Vec<String>>>()?.join(", ")
        ),
        Value::Object(entries) => {
            let mut present: Vec<(&String, &Value)> = entries.iter().filter(|(_, value)| !value.is_null()).collect();
            present.sort_by_key(|(_, value)| value.is_object());
            let pairs = present
                .into_iter()
                .map(|(name, value)| Ok(format!("{} = {}", key(name), inline(value)?)));
            format!("{{{}}}", pairs.collect::<Result<Vec<String>>>()?.join(", "))
        }
        other => other.to_string(),
    })
}

fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    if is_bare {
        name.to_owned()
    } else {
        Value::from(name).to_string()
    }
}
