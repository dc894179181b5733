//! Takes back the fields that a patch added, unless somebody else has come to use them.

use serde_json::{Map, Value, json};

use crate::k8s::field_set;
use crate::k8s::object::PATCH_MANAGER;
use crate::k8s::strategic_merge::DIRECTIVE;
use crate::state::PatchRecord;
use crate::support::json::Fields;

/// Who has a claim at one place in the object.
#[derive(Clone, Copy)]
struct Claims<'c> {
    /// With the defaults that our writes brought.
    ours: &'c Value,
    others: Option<&'c Value>,
    /// What the config's patches still touch.
    kept: Option<&'c Value>,
    /// A custom resource's patch can't name an item of a list.
    merges_lists: bool,
}

/// The patch that removes what `record` added and `kept` doesn't have, if there is any such field.
pub fn removals(record: &PatchRecord, kept: &Value, live: &Value) -> Option<Value> {
    let (mut ours, mut others) = (record.touched.clone(), json!({}));
    for entry in live.items("/metadata/managedFields") {
        let set = if entry["manager"] == PATCH_MANAGER {
            &mut ours
        } else {
            &mut others
        };
        field_set::unite(set, &entry["fieldsV1"]);
    }
    let claims = Claims {
        ours: &ours,
        others: Some(&others),
        kept: Some(kept),
        merges_lists: !record.id.is_custom(),
    };
    undo(Some(&record.added), live, claims)
}

/// What stays of `added` once only `kept` is patched.
pub fn still_added(added: &Value, kept: &Value) -> Value {
    let mut set = json!({});
    for (member, inner) in field_set::children(added) {
        let Some(kept) = kept.get(member) else { continue };
        let rest = still_added(inner, kept);
        if field_set::is_leaf(inner) || !field_set::is_leaf(&rest) {
            set[member] = rest;
        }
    }
    set
}

/// With no `added`, this is inside a field that was added, and so all of ours was.
fn undo(added: Option<&Value>, live: &Value, claims: Claims<'_>) -> Option<Value> {
    let (mut fields, mut items) = (Map::new(), Vec::new());
    for (member, below) in field_set::children(added.unwrap_or(claims.ours)) {
        let Some(part) = field_set::part(live, member) else {
            continue;
        };
        let (key, added_below) = (
            field_set::item_key(member),
            added.map(|_| below).filter(|below| !field_set::is_leaf(below)),
        );
        let inner = Claims {
            ours: &claims.ours[member],
            others: claims.others.and_then(|set| set.get(member)),
            kept: claims.kept.and_then(|set| set.get(member)),
            ..claims
        };
        let is_others = inner.others.is_some_and(|set| key.is_some() || field_set::is_leaf(set));
        let removal = if inner.kept.is_some_and(field_set::is_leaf) || (added_below.is_none() && is_others) {
            None
        } else if added_below.is_none() && inner.others.is_none() && inner.kept.is_none() {
            Some(if key.is_some() {
                json!({DIRECTIVE: "delete"})
            } else {
                Value::Null
            })
        } else {
            undo(added_below, part, inner)
        };
        match (removal, key, member.strip_prefix("f:")) {
            (Some(removal), _, Some(field)) => drop(fields.insert(field.into(), removal)),
            (Some(mut removal), Some(key), _) if claims.merges_lists => {
                for (field, value) in key.entries("") {
                    removal[field] = value.clone();
                }
                items.push(removal);
            }
            _ => {}
        }
    }
    if items.is_empty() {
        Some(fields.into()).filter(|fields| *fields != json!({}))
    } else {
        Some(items.into())
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::k8s::object::ObjectId;
    use crate::k8s::strategic_merge::{apply, touched};
    use crate::plan::patches::footprint;

    /// Maps down to `depth`, so that two of them never disagree on a field's type.
    fn tree(random: &mut StdRng, depth: usize) -> Value {
        if depth == 0 {
            return random.random_range(1..4).into();
        }
        let keys = (0..random.random_range(1..4))
            .map(|_| format!("k{}", random.random_range(0..3)))
            .collect::<Vec<String>>();
        keys.into_iter().map(|key| (key, tree(random, depth - 1))).collect()
    }

    #[test]
    fn undoing_leaves_the_objects_own_fields_with_their_patched_values() {
        let (mut random, id) = (StdRng::seed_from_u64(15), ObjectId::new("v1", "ConfigMap", "a", "b"));
        for _ in 0..500 {
            let (before, patch) = (tree(&mut random, 3), tree(&mut random, 3));
            let record = footprint(&id, std::slice::from_ref(&patch), &before);
            let mut live = before.clone();
            apply(&patch, &mut live, &Value::Null);
            assert_eq!(field_set::extract(&record.touched, &live), Some(patch.clone()));
            assert_eq!(removals(&record, &record.touched, &live), None);

            let expected = field_set::extract(&touched(&before, &Value::Null), &live);
            if let Some(undo) = removals(&record, &json!({}), &live) {
                apply(&undo, &mut live, &Value::Null);
            }
            assert_eq!(Some(live), expected, "{patch} on {before}");
        }
    }
}
