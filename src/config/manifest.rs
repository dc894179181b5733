//! Kubernetes objects as a user, or one of argoboot's templates, wrote them.

use anyhow::Result;
use serde_json::Value;

use super::{Documents, Place};
use crate::yaml::{Kind, Node, Numbers};

/// Maps whose values are always text, wherever they stand.
const TEXT_MAPS: [&str; 4] = ["labels", "annotations", "matchLabels", "nodeSelector"];

pub struct Manifest {
    pub body: Value,
    pub place: Place,
}

impl Documents {
    pub fn manifests(&self) -> Result<Vec<Manifest>> {
        let mut manifests = Vec::new();
        for mut node in self.nodes.iter().filter(|node| !node.is_null()).cloned() {
            let place = self.source.at(node.at);
            keep_text(&mut node);
            let body = node
                .into_json(Numbers::Integer)
                .map_err(|error| self.source.error(error))?;
            manifests.push(Manifest { body, place });
        }
        Ok(manifests)
    }
}

fn as_text(node: &mut Node) {
    match &node.kind {
        Kind::Plain(text) if !node.is_null() && !node.is_merge_key() => node.kind = Kind::Text(text.clone()),
        Kind::Exact(number) => node.kind = Kind::Text(number.to_string()),
        _ => {}
    }
}

/// Where Kubernetes takes only text, a scalar that looks like a number or a boolean is kept as typed.
fn keep_text(node: &mut Node) {
    let holds_text = node
        .get("kind")
        .and_then(Node::text)
        .is_some_and(|kind| ["ConfigMap", "Secret"].contains(&kind));
    match &mut node.kind {
        Kind::List(items) => {
            for item in items {
                keep_text(item);
            }
        }
        Kind::Map(entries) => {
            for (key, value) in entries {
                let key = key.text().unwrap_or_default();
                // These are chart values, which Helm will read by its own rules.
                if key != "valuesObject" {
                    keep_text_of_field(key, value, holds_text);
                    keep_text(value);
                }
            }
        }
        _ => {}
    }
}

fn keep_text_of_field(key: &str, value: &mut Node, holds_text: bool) {
    let is_text_map = TEXT_MAPS.contains(&key) || (holds_text && ["data", "stringData"].contains(&key));
    match (key, &mut value.kind) {
        ("revision", Kind::Plain(text)) if text.contains('.') => as_text(value),
        ("targetRevision", _) => as_text(value),
        ("metadata", Kind::Map(fields)) => {
            for (field, inner) in fields {
                if matches!(field.text(), Some("name" | "namespace")) {
                    as_text(inner);
                }
            }
        }
        ("env" | "parameters", Kind::List(items)) => {
            for inner in items.iter_mut().filter_map(|item| item.get_mut("value")) {
                as_text(inner);
            }
        }
        (_, Kind::Map(pairs)) if is_text_map => {
            for (inner_key, inner) in pairs {
                as_text(inner_key);
                as_text(inner);
            }
        }
        _ => {}
    }
}
