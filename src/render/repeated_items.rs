//! Items that a list has twice. Server-side apply refuses those where Kubernetes merges the list by key.

use std::collections::HashMap;

use anyhow::{Result, bail};
use serde_json::Value;

use super::Object;
use crate::support::error::with_hint;
use crate::support::json::Fields;

const KEYED_LISTS: [(&str, &[&str]); 8] = [
    ("env", &["name"]),
    ("containers", &["name"]),
    ("initContainers", &["name"]),
    ("volumes", &["name"]),
    ("imagePullSecrets", &["name"]),
    ("volumeMounts", &["mountPath"]),
    ("hostAliases", &["ip"]),
    ("ports", &["containerPort", "port", "protocol"]),
];

#[derive(Default)]
struct Repeats {
    /// Each in words.
    dropped: Vec<String>,
    refused: Option<String>,
}

/// Drops what makes no difference to a pod, and returns a warning for each.
pub fn resolve(object: &mut Object) -> Result<Vec<String>> {
    let mut repeats = Repeats::default();
    if ["", "apps", "batch"].contains(&object.id.group())
        && let Some(spec) = object.body.get_mut("spec")
    {
        repeats.visit(spec);
    }
    let describe = |item: &str| format!("{}: {} has {item} twice", object.source, object.id);
    if let Some(item) = &repeats.refused {
        bail!(with_hint(
            describe(item),
            "the chart may set it already; remove one of them"
        ));
    }
    Ok(repeats
        .dropped
        .iter()
        .map(|item| format!("{}, and the last one counts", describe(item)))
        .collect())
}

fn identity(item: &Value, keys: &[&str]) -> String {
    let parts = keys
        .iter()
        .map(|key| &item[key])
        .filter(|part| !part.is_null() && *part != "TCP");
    parts.map(Value::to_string).collect::<Vec<String>>().join("/")
}

impl Repeats {
    fn visit(&mut self, value: &mut Value) {
        match value {
            Value::Object(entries) => {
                for (name, inner) in entries {
                    if let Some((_, keys)) = KEYED_LISTS.iter().find(|(list, _)| list == name)
                        && let Value::Array(items) = inner
                    {
                        self.thin_out(name, items, keys);
                    }
                    self.visit(inner);
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.visit(item);
                }
            }
            _ => {}
        }
    }

    fn thin_out(&mut self, list: &str, items: &mut Vec<Value>, keys: &[&str]) {
        let all = std::mem::take(items);
        let last: HashMap<String, usize> = all
            .iter()
            .enumerate()
            .map(|(at, item)| (identity(item, keys), at))
            .collect();
        for (at, item) in all.iter().enumerate() {
            let name = identity(item, keys);
            let Some(&winner) = last.get(&name).filter(|winner| **winner != at) else {
                items.push(item.clone());
                continue;
            };
            // A variable in between may be made from the earlier value.
            let reference = format!("$({})", item.text("/name"));
            let is_read = all[at + 1..=winner]
                .iter()
                .any(|other| other.text("/value").contains(&reference));
            let words = format!("the {list} entry {name}");
            if (list == "env" && !is_read) || (list == "imagePullSecrets") {
                self.dropped.push(words);
            } else {
                self.refused.get_or_insert(words);
            }
        }
    }
}
