//! The live fields that stand in the way of an update, such as the `rollingUpdate` that the server once defaulted.

use serde_json::{Value, json};

use super::{Effect, Plan};
use crate::k8s::field_set::{self, FieldPath};
use crate::k8s::object::ObjectId;
use crate::support::json::Fields;

/// Each item of these lists, and each of these fields, takes only one of several alternatives.
const UNIONS: [&str; 5] = ["env", "volumes", "livenessProbe", "readinessProbe", "startupProbe"];

/// Each object, and the set of its fields that have to go.
pub type Conflicts = Vec<(ObjectId, Value)>;

/// `blamed` is what the server's error names, each as in `spec.containers[0].env`.
pub fn fields_in_the_way(body: &Value, live: &Value, blamed: &[String]) -> Value {
    let (held, mut found) = (field_set::held_in(live), json!({}));
    for field in blamed
        .iter()
        .filter(|field| !field.starts_with("status") && !field.starts_with("metadata"))
    {
        for path in suspects(body, live, &held, field).unwrap_or_default() {
            let members = field_set::get(&held, &path).cloned().unwrap_or_else(|| json!({}));
            field_set::insert(&mut found, &path, &members);
        }
    }
    found
}

fn suspects(mut wanted: &Value, mut live: &Value, held: &Value, field: &str) -> Option<Vec<FieldPath>> {
    let steps: Vec<&str> = field.split(['.', '[', ']']).filter(|step| !step.is_empty()).collect();
    let (mut path, mut holder) = (FieldPath::new(), "");
    for (index, step) in steps.iter().enumerate() {
        if wanted.is_array() {
            wanted = wanted.get(step.parse::<usize>().ok()?)?;
            let (member, _) = field_set::of_item(field_set::get(held, &path)?, wanted)?;
            live = field_set::part(live, member)?;
            path.push(member.clone());
            continue;
        }
        if wanted.get(step).is_none() {
            live.get(step)?;
            path.push(format!("f:{step}"));
            return Some(vec![path]);
        }
        if index + 1 < steps.len() {
            (wanted, live, holder) = (&wanted[step], live.get(step)?, step);
            path.push(format!("f:{step}"));
        }
    }

    // The server blames a field of ours, so the trouble is beside it.
    let mut siblings = Vec::new();
    for (key, _) in live.entries("").filter(|(key, _)| wanted.get(key).is_none()) {
        let sibling: FieldPath = [path.clone(), vec![format!("f:{key}")]].concat();
        let is_default = field_set::get(held, &sibling).is_none();
        if !path.is_empty() && (is_default || UNIONS.contains(&holder)) {
            siblings.push(sibling);
        }
    }
    Some(siblings)
}

impl Plan {
    pub(super) fn claim_conflicts(&mut self, conflicts: &Conflicts) {
        for change in self.units.iter_mut().flat_map(|unit| &mut unit.changes) {
            if let Effect::Apply(object, _) = &mut change.effect
                && let Some((_, fields)) = conflicts.iter().find(|(id, _)| *id == change.id)
            {
                field_set::unite(object.claimed_fields.get_or_insert_with(|| json!({})), fields);
            }
        }
    }
}
