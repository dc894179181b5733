//! Reads a strategic merge patch against a live object. The API server applies it; this tells what it touches.
//!
//! `held` is all that `managedFields` has at the same place, which is where a list's keys are learnt from. A list of
//! which it says nothing counts as one value.

use serde_json::{Map, Value, json};

use crate::k8s::field_set;
use crate::support::json::{Fields, map_at, visit_scalars};

pub const DIRECTIVE: &str = "$patch";
/// These are part of an item's key in `managedFields`, and not in a strategic merge.
const IGNORED_KEYS: [&str; 2] = ["protocol", "whenUnsatisfiable"];

pub fn has_directive(patch: &Value) -> bool {
    let mut is_found = false;
    visit_scalars(patch, "", &mut |pointer, _| is_found |= pointer.ends_with(DIRECTIVE));
    is_found
}

fn removes(patch: &Value) -> bool {
    patch.is_null() || patch[DIRECTIVE] == "delete"
}

/// The parts of a patch that merge one by one, each with its member in a field set. None for a single value.
fn parts<'p>(patch: &'p Value, held: &Value) -> Vec<(String, &'p Value)> {
    let mut parts = Vec::new();
    if patch.get(DIRECTIVE).is_some() || patch.items("").iter().any(|item| item[DIRECTIVE] == "replace") {
        return parts;
    }
    for (key, inner) in patch.entries("").filter(|(key, _)| !key.starts_with('$')) {
        parts.push((format!("f:{key}"), inner));
    }
    let Some(example) = field_set::children(held).find_map(|(member, _)| field_set::item_key(member)) else {
        return parts;
    };
    for item in patch.items("") {
        let mut key = Map::new();
        for (field, _) in example.entries("") {
            let default = if field == "protocol" { "TCP".into() } else { Value::Null };
            key.insert(field.clone(), item.get(field).cloned().unwrap_or(default));
        }
        let is_same = |member: &&String| {
            field_set::item_key(member).is_some_and(|other| {
                other
                    .entries("")
                    .all(|(field, value)| IGNORED_KEYS.contains(&field.as_str()) || item[field] == *value)
            })
        };
        let known = field_set::children(held)
            .map(|(member, _)| member)
            .find(is_same)
            .cloned();
        parts.push((known.unwrap_or_else(|| format!("k:{}", Value::from(key))), item));
    }
    parts
}

/// The set of fields that the patch sets or removes.
pub fn touched(patch: &Value, held: &Value) -> Value {
    let mut set = json!({});
    for (member, part) in parts(patch, held) {
        set[&member] = touched(part, &held[&member]);
    }
    set
}

/// The outermost fields that the patch sets and `live` lacks.
pub fn added(patch: &Value, live: &Value, held: &Value) -> Value {
    let mut set = json!({});
    for (member, part) in parts(patch, held).into_iter().filter(|(_, part)| !removes(part)) {
        let Some(present) = field_set::part(live, &member) else {
            set[&member] = json!({});
            continue;
        };
        let inner = added(part, present, &held[&member]);
        if !field_set::is_leaf(&inner) {
            set[&member] = inner;
        }
    }
    set
}

/// What the server will make of `live`, but for its defaults.
pub fn apply(patch: &Value, live: &mut Value, held: &Value) {
    let parts = parts(patch, held);
    if parts.is_empty() && !(*patch == json!({}) && live.is_object()) {
        *live = patch.clone();
        if let Value::Object(entries) = live {
            entries.remove(DIRECTIVE);
        }
    }
    for (member, part) in parts {
        if let Some(key) = member.strip_prefix("f:") {
            let entries = map_at(live, &[]);
            if removes(part) {
                entries.remove(key);
            } else {
                apply(part, entries.entry(key).or_insert(Value::Null), &held[&member]);
            }
            continue;
        }
        let position = field_set::position(live, &member);
        let mut items = live.items("").to_vec();
        match (position, removes(part)) {
            (Some(index), true) => drop(items.remove(index)),
            (Some(index), false) => apply(part, &mut items[index], &held[&member]),
            (None, true) => {}
            (None, false) => items.push(part.clone()),
        }
        *live = items.into();
    }
}

/// Makes one patch of two. Where both set a value, `patch` wins.
pub fn join(patch: &mut Value, other: Value) {
    match (patch, other) {
        (Value::Object(entries), Value::Object(others)) => {
            for (key, inner) in others {
                match entries.get_mut(&key) {
                    Some(present) => join(present, inner),
                    None => drop(entries.insert(key, inner)),
                }
            }
        }
        (Value::Array(items), Value::Array(others)) => items.extend(others),
        _ => {}
    }
}

/// A series of patches as one, which can only come close. A later one wins.
pub fn joined(patches: &[Value]) -> Value {
    let mut all = json!({});
    for patch in patches.iter().rev() {
        join(&mut all, patch.clone());
    }
    all
}
