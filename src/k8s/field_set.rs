//! The sets of fields in an object's `managedFields`.
//!
//! A member is a field (`f:name`), a list item by its key (`k:{"name":"a"}`) or by its value (`v:"a"`). `{}` is a member
//! with no children, which stands for its whole value, and `.` marks one that has children too.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::support::json::Fields;

/// The members that lead to one field.
pub type FieldPath = Vec<String>;

pub fn children(set: &Value) -> impl Iterator<Item = (&String, &Value)> {
    set.entries("").filter(|(member, _)| *member != ".")
}

pub fn is_leaf(set: &Value) -> bool {
    children(set).next().is_none()
}

/// The key in a member such as `k:{"name":"server"}`.
pub fn item_key(member: &str) -> Option<Value> {
    serde_json::from_str(member.strip_prefix("k:")?).ok()
}

/// A key's field that `item` leaves out, as a port does its protocol, is a default.
pub fn has_key(item: &Value, key: &Value) -> bool {
    let is_default = |field: &str, value: &Value| item[field].is_null() && (field != "protocol" || value == "TCP");
    key.entries("")
        .all(|(field, value)| item[field] == *value || is_default(field, value))
}

/// The member of a list's set that stands for `item`.
pub fn of_item<'s>(set: &'s Value, item: &Value) -> Option<(&'s String, &'s Value)> {
    children(set).find(|(member, _)| item_key(member).is_some_and(|key| has_key(item, &key)))
}

/// All that anybody holds of a live object.
pub fn held_in(live: &Value) -> Value {
    let mut held = json!({});
    for entry in live.items("/metadata/managedFields") {
        unite(&mut held, &entry["fieldsV1"]);
    }
    held
}

/// Where in a list the item is that a member names.
pub fn position(list: &Value, member: &str) -> Option<usize> {
    let mut items = list.items("").iter();
    if let Some(key) = item_key(member) {
        return items.position(|item| has_key(item, &key));
    }
    let value: Value = serde_json::from_str(member.strip_prefix("v:")?).ok()?;
    items.position(|item| *item == value)
}

/// The part of an object that a member names.
pub fn part<'v>(object: &'v Value, member: &str) -> Option<&'v Value> {
    match member.strip_prefix("f:") {
        Some(field) => object.get(field),
        None => object.get(position(object, member)?),
    }
}

/// What an object has of the fields in a set, or None if it has none of them. Items keep their keys and their order.
pub fn extract(set: &Value, object: &Value) -> Option<Value> {
    if is_leaf(set) {
        return Some(object.clone());
    }
    if object.is_array() {
        let mut items = BTreeMap::new();
        for (member, inner) in children(set) {
            if let Some(index) = position(object, member) {
                items.insert(index, extract(inner, &object[index]).or(item_key(member)));
            }
        }
        return Some(items.into_values().flatten().collect()).filter(|items| *items != json!([]));
    }
    let mut entries = Map::new();
    for (key, value) in object.entries("") {
        if let Some(found) = set.get(format!("f:{key}")).and_then(|inner| extract(inner, value)) {
            entries.insert(key.clone(), found);
        }
    }
    Some(entries.into()).filter(|entries| *entries != json!({}))
}

pub fn get<'s>(set: &'s Value, path: &[String]) -> Option<&'s Value> {
    path.iter().try_fold(set, |set, member| set.get(member))
}

pub fn insert(set: &mut Value, path: &[String], members: &Value) {
    let mut nested = members.clone();
    for member in path.iter().rev() {
        nested = json!({member: nested});
    }
    unite(set, &nested);
}

/// A parent that is left with no children goes too, or it would stand for its whole value.
pub fn remove(set: &mut Value, path: &[String]) -> Option<Value> {
    let (member, rest) = path.split_first()?;
    let members: &mut Map<String, Value> = set.as_object_mut()?;
    if rest.is_empty() {
        return members.remove(member);
    }
    let inner = members.get_mut(member)?;
    let removed = remove(inner, rest)?;
    if is_leaf(inner) {
        members.remove(member);
    }
    Some(removed)
}

/// An empty map of ours isn't shared with whoever has put something into it.
pub fn share_a_leaf(set: &Value, other: &Value) -> bool {
    if is_leaf(set) {
        return is_leaf(other);
    }
    children(set).any(|(member, inner)| other.get(member).is_some_and(|other| share_a_leaf(inner, other)))
}

pub fn unite(set: &mut Value, other: &Value) {
    let Value::Object(members) = set else { return };
    for (key, incoming) in other.entries("") {
        match members.get_mut(key) {
            None => {
                members.insert(key.clone(), incoming.clone());
            }
            Some(present) if *present == *incoming => {}
            Some(present) => {
                if *present == json!({}) || *incoming == json!({}) {
                    unite(present, &json!({".": {}}));
                }
                unite(present, incoming);
            }
        }
    }
}

/// An entry for `managedFields`.
pub fn entry(manager: &str, operation: &str, api_version: &str, fields: Value) -> Value {
    json!({"manager": manager, "operation": operation, "apiVersion": api_version, "fieldsType": "FieldsV1", "fieldsV1": fields})
}
