//! What a plan can't foresee: the fields that depend on a secret that wasn't read, on chance, or on the time.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Action, Change, Draft, UnitPlan, diff};
use crate::argocd::password;
use crate::k8s::object::ObjectId;
use crate::live::Snapshot;
use crate::render::Desired;
use crate::secrets::masking::Masker;
use crate::secrets::stand_ins;
use crate::support::json::{Fields, child_pointer, visit_scalars};

const REASON: &str = "it depends on a secret";

#[derive(Default)]
pub struct Unknowns {
    /// Pointers into each object. The empty one stands for all of it, its name included.
    pub fields: BTreeMap<ObjectId, Vec<String>>,
    /// The objects that still have a stand-in, which the API server might refuse.
    pub unfilled: BTreeSet<ObjectId>,
}

fn collect_differences(one: &Value, other: &Value, pointer: &str, found: &mut Vec<String>) {
    match (one, other) {
        _ if one == other => {}
        (Value::Object(entries), Value::Object(others)) if entries.keys().eq(others.keys()) => {
            for (key, inner) in entries {
                collect_differences(inner, &other[key], &child_pointer(pointer, key), found);
            }
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            for (index, (item, other)) in items.iter().zip(others).enumerate() {
                collect_differences(item, other, &format!("{pointer}/{index}"), found);
            }
        }
        _ => found.push(pointer.into()),
    }
}

/// What `live` has where `body` has `pointer`. An item of a list goes by its name, since it may have moved.
fn counterpart<'l>(mut body: &Value, mut live: &'l Value, pointer: &str) -> Option<&'l Value> {
    for step in pointer.split('/').skip(1).map(|step| format!("/{step}")) {
        body = body.pointer(&step)?;
        let name = body["name"]
            .as_str()
            .filter(|name| live.is_array() && !stand_ins::is_in(name));
        live = match name {
            Some(name) => live.items("").iter().find(|item| item["name"] == name)?,
            None => live.pointer(&step)?,
        };
    }
    Some(live)
}

/// Whether a text of many lines has a new one that depends on no secret.
fn has_new_line(text: &Value, twin: &Value, live: &Value) -> bool {
    if !text.text("").contains('\n') {
        return false;
    }
    let [text, twin, live] =
        [text, twin, live].map(|value| value.text("").lines().map(str::trim).collect::<BTreeSet<&str>>());
    text.intersection(&twin).any(|line| !live.contains(line))
}

impl Unknowns {
    /// `twin` is the same config, rendered with all that can't be foreseen changed.
    pub fn between(desired: &Desired, twin: &Desired) -> Self {
        let mut bodies: BTreeMap<&ObjectId, [&Value; 2]> = BTreeMap::new();
        for (side, rendered) in [desired, twin].into_iter().enumerate() {
            for object in rendered.objects() {
                bodies.entry(&object.id).or_insert([&Value::Null; 2])[side] = &object.body;
            }
        }
        let mut unknowns = Self::default();
        for (id, [one, other]) in bodies {
            let mut pointers = Vec::new();
            collect_differences(one, other, "", &mut pointers);
            let [hash, time] = [password::HASH, password::CHANGED_AT].map(|key| format!("/data/{key}"));
            if pointers.contains(&hash) && !pointers.contains(&time) && one.pointer(&time).is_some() {
                pointers.push(time);
            }
            if !pointers.is_empty() {
                unknowns.fields.insert(id.clone(), pointers);
            }
        }
        for (one, other) in desired.patches.iter().zip(&twin.patches) {
            let mut pointers = Vec::new();
            for (body, twin) in one.bodies.iter().zip(&other.bodies) {
                collect_differences(body, twin, "", &mut pointers);
            }
            if !pointers.is_empty() {
                unknowns.fields.insert(one.id.clone(), pointers);
            }
        }
        unknowns
    }

    pub fn of(&self, id: &ObjectId) -> &[String] {
        self.fields.get(id).map_or(&[], Vec::as_slice)
    }

    /// Gives each unknown field the value that it has in the cluster, so that only the others can differ.
    pub fn fill(&mut self, desired: &mut Desired, twin: &Desired, snapshot: &Snapshot, masker: &Masker) {
        let twins: BTreeMap<&ObjectId, &Value> = twin.objects().map(|object| (&object.id, &object.body)).collect();
        for object in desired.objects_mut() {
            let twin = twins.get(&object.id).copied().unwrap_or(&Value::Null);
            self.fill_body(&object.id, &mut object.body, twin, snapshot, masker);
        }
        for (target, twin) in desired.patches.iter_mut().zip(&twin.patches) {
            for (body, twin) in target
                .bodies
                .iter_mut()
                .zip(&twin.bodies)
                .filter(|(body, twin)| **body != **twin)
            {
                self.fill_body(&target.id, body, twin, snapshot, masker);
            }
        }
    }

    fn fill_body(&mut self, id: &ObjectId, body: &mut Value, twin: &Value, snapshot: &Snapshot, masker: &Masker) {
        let live = snapshot.if_whole(id).filter(|_| !twin.is_null());
        for pointer in self.fields.get(id).into_iter().flatten() {
            let found = live.and_then(|live| counterpart(body, live, pointer));
            let found = found.filter(|found| !has_new_line(body.at(pointer), twin.at(pointer), found));
            if let Some((field, found)) = body.pointer_mut(pointer).zip(found) {
                visit_scalars(found, "", &mut |_, scalar| masker.add_derived(scalar.text("")));
                *field = found.clone();
            } else {
                self.unfilled.insert(id.clone());
            }
        }
    }

    fn is_wholly_unknown(&self, id: &ObjectId) -> bool {
        self.of(id).iter().any(String::is_empty)
    }

    /// Whether the secrets alone decide if anything of it changes.
    fn hides(&self, change: &Change, unnamed: &[ObjectId], snapshot: &Snapshot) -> bool {
        let id = &change.id;
        let has_no_diff = || {
            let sides = change.object().zip(snapshot.if_whole(id));
            sides.is_some_and(|(object, live)| diff::fields(object, live, false).is_empty())
        };
        match change.action {
            Action::HandedOver => false,
            _ if self.is_wholly_unknown(id) => true,
            // It may be one of those under its real name.
            Action::Prune | Action::Keep => unnamed
                .iter()
                .any(|other| other.kind == id.kind || stand_ins::is_in(&other.name)),
            Action::Unchanged => !self.of(id).is_empty(),
            Action::Update => !self.of(id).is_empty() && has_no_diff(),
            _ => false,
        }
    }

    /// Whether the secrets have a say in whether the unit's hooks run.
    pub fn touches(&self, unit: &UnitPlan) -> bool {
        unit.with(Action::Unknown).next().is_some() || unit.hooks.iter().any(|hook| !self.of(&hook.id).is_empty())
    }

    /// For a plan that has read no secret.
    pub fn mark(&self, mut draft: Draft, snapshot: &Snapshot) -> Draft {
        let plan = &mut draft.plan;
        for unit in &mut plan.units {
            let mut unnamed: Vec<ObjectId> = unit.with(Action::Create).map(|change| change.id.clone()).collect();
            unnamed.retain(|id| self.is_wholly_unknown(id));
            for change in &mut unit.changes {
                if self.hides(change, &unnamed, snapshot) {
                    *change = Change::new(&change.id, Action::Unknown, REASON);
                }
            }
            if self.touches(unit)
                && !unit.changes.iter().any(|change| change.action.writes())
                && !unit.events.is_empty()
            {
                unit.events.clear();
                plan.notes.push(format!(
                    "the hooks of {} will run if one of its secrets has changed",
                    unit.label
                ));
            }
        }
        draft
    }
}
