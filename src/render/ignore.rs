//! The fields of an object that are left to a controller.

use serde_json::Value;

use crate::k8s::field_set;
use crate::support::json::Fields;

/// The steps to a field. Each is a key, an index, an item's name or `*`.
#[derive(Clone, PartialEq)]
pub struct Pattern(Vec<String>);

/// What is left of a pattern, part of the way down an object.
pub type Steps<'p> = &'p [String];

impl Pattern {
    /// From a path such as `spec.replicas`, or a JSON pointer.
    pub fn new(field: &str) -> Self {
        let mut steps = Vec::new();
        if let Some(pointer) = field.strip_prefix('/') {
            for key in pointer.split('/') {
                steps.push(key.replace("~1", "/").replace("~0", "~"));
            }
        } else {
            for key in field.split(['.', '[', ']']).filter(|key| !key.is_empty()) {
                steps.push(key.to_owned());
            }
        }
        Self(steps)
    }

    pub fn steps(&self) -> Steps<'_> {
        &self.0
    }

    pub fn remove_from(&self, body: &mut Value) {
        remove(body, &self.0);
    }

    /// Puts the live values into `body`.
    pub fn fill_everywhere(&self, body: &mut Value, live: &Value) {
        fill(body, live, &self.0, None);
    }

    /// As `fill_everywhere`, but only inside a list or map that an apply replaces whole. `held` is what anybody holds.
    pub fn fill_whole_values(&self, body: &mut Value, live: &Value, held: &Value) {
        fill(body, live, &self.0, Some(held));
    }
}

/// A key can hold dots itself, as `tls.crt` does.
pub fn ends_at(steps: Steps<'_>, key: &str) -> bool {
    steps == ["*"] || (!steps.is_empty() && steps.join(".") == key)
}

pub fn below_key<'p>(steps: Steps<'p>, key: &str) -> Option<Steps<'p>> {
    let (step, rest) = steps.split_first()?;
    (step == "*" || step == key).then_some(rest)
}

pub fn below_item<'p>(steps: Steps<'p>, index: usize, item: &Value) -> Option<Steps<'p>> {
    let (step, rest) = steps.split_first()?;
    (step == "*" || *step == index.to_string() || item["name"] == *step).then_some(rest)
}

fn remove(value: &mut Value, steps: Steps<'_>) {
    match value {
        Value::Object(entries) => {
            entries.retain(|key, _| !ends_at(steps, key));
            for (key, inner) in entries {
                if let Some(rest) = below_key(steps, key) {
                    remove(inner, rest);
                }
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                if let Some(rest) = below_item(steps, index, item) {
                    remove(item, rest);
                }
            }
        }
        _ => {}
    }
}

/// `held` is the field set at this place, or `None` once values are to be copied.
fn fill(value: &mut Value, live: &Value, steps: Steps<'_>, held: Option<&Value>) {
    let held = held.filter(|set| !set.is_object() || !field_set::is_leaf(set));
    match value {
        Value::Object(entries) => {
            for (key, present) in live.entries("") {
                if ends_at(steps, key) && held.is_none() {
                    entries.insert(key.clone(), present.clone());
                } else if let Some((inner, rest)) = entries.get_mut(key).zip(below_key(steps, key)) {
                    fill(inner, present, rest, held.map(|set| &set[format!("f:{key}")]));
                }
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                let present = match item["name"].as_str() {
                    Some(name) => live.items("").iter().find(|other| other["name"] == name),
                    None => live.get(index),
                };
                if let Some((present, rest)) = present.zip(below_item(steps, index, item)) {
                    let held = held.map(|set| field_set::of_item(set, present).map_or(&Value::Null, |(_, set)| set));
                    fill(item, present, rest, held);
                }
            }
        }
        _ => {}
    }
}
