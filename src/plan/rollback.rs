//! What undoes a run: from the objects as they were before it, and as they are now.

use anyhow::Result;
use serde_json::{Value, json};

use super::patches::{Patching, footprint};
use super::prune::deletes_volumes;
use super::{
    Action, Agreed, Change, Consent, Draft, Effect, Facts, Findings, Plan, Surroundings, UnitPlan, Warrant, patch_undo,
};
use crate::json::{Fields, map_at, without_zeros};
use crate::live::ownership::{self, is_replaced_by_adoption};
use crate::object::{Kind, OWNER_LABEL, ObjectId};
use crate::render::Object;
use crate::state::{Entry, Lifecycle, State, is_our_entry};
use crate::{field_set, strategic_merge};

pub enum Undo {
    /// Applies these fields over the object that is there, if one is.
    Restore(Box<Object>, Option<Value>),
    /// As `Restore`, for an object whose immutable fields have changed.
    Replace(Box<Object>, Value),
    Patch(Value),
    Remove(Warrant),
    Stay(&'static str),
}

/// An empty map of ours stands for nothing that others have put into it.
fn without_shared_maps(set: &Value, held: &Value) -> Value {
    let mut own = json!({});
    for (member, inner) in field_set::children(set) {
        let rest = without_shared_maps(inner, &held[member]);
        if !field_set::is_leaf(&rest) || field_set::is_leaf(&held[member]) {
            own[member] = rest;
        }
    }
    own
}

/// What `before` had in the fields that were ours then, or are now.
fn as_it_was(id: &ObjectId, before: &Value, now: Option<&Value>, is_adopted: bool, bootstrap: &str) -> Object {
    let mut fields = json!({});
    for entry in before
        .items("/metadata/managedFields")
        .iter()
        .chain(now.map_or(&[][..], |now| now.items("/metadata/managedFields")))
    {
        if is_our_entry(entry) || (is_adopted && is_replaced_by_adoption(entry)) {
            field_set::unite(&mut fields, &entry["fieldsV1"]);
        }
    }
    field_set::remove(&mut fields, &["f:status".into()]);
    let fields = without_shared_maps(&fields, &field_set::held_in(before));
    let mut body = field_set::extract(&fields, before)
        .filter(|_| !field_set::is_leaf(&fields))
        .unwrap_or_default();
    let identity = json!({"apiVersion": id.api_version, "kind": id.kind, "metadata": {"name": id.name, "namespace": id.namespace}});
    map_at(&mut body, &["metadata", "labels"]).insert(OWNER_LABEL.into(), bootstrap.into());
    strategic_merge::join(&mut body, without_zeros(&identity));
    Object::new(body, "the rollback")
}

fn undo_patch(patching: &Patching, before: &Value, now: &Value) -> Option<Undo> {
    let record = footprint(&patching.after.id, &patching.bodies, before);
    let old_values = field_set::extract(&record.touched, before);
    if old_values == field_set::extract(&record.touched, now) {
        return None;
    }
    let mut patch = old_values.unwrap_or_else(|| json!({}));
    strategic_merge::join(
        &mut patch,
        patch_undo::removals(&record, &json!({}), now).unwrap_or_default(),
    );
    Some(Undo::Patch(patch))
}

fn undo_creation(change: &Change, now: &Value, has_volumes: bool, plan: &Plan) -> Option<Undo> {
    let (id, bootstrap) = (&change.id, &plan.bootstrap);
    if !ownership::is_ours(now, &bootstrap.name, None) {
        None
    } else if ownership::is_kept(id, now) || deletes_volumes(now) {
        Some(Undo::Stay("it may hold data"))
    } else if bootstrap.is_seed(id) && has_volumes {
        Some(Undo::Stay("a volume may depend on the passwords that came from it"))
    } else {
        Some(Undo::Remove(Warrant::for_teardown(
            &bootstrap.name,
            id,
            Some(now.uid().into()),
            false,
        )))
    }
}

impl Plan {
    /// The changes that a rollback looks at. A repair only brings back what the last run applied, so it stays.
    pub fn undoable(&self) -> impl Iterator<Item = (&UnitPlan, &Change)> {
        let all = self
            .units
            .iter()
            .flat_map(|unit| unit.changes.iter().map(move |change| (unit, change)));
        all.filter(|(_, change)| {
            change.action.writes()
                && change.action != Action::Repair
                && !matches!(change.effect, Effect::ReplacePod { .. })
        })
    }

    /// None if the run didn't get as far as this change.
    pub fn undo(&self, unit: &UnitPlan, change: &Change, before: Option<&Value>, now: Option<&Value>) -> Option<Undo> {
        let (id, name) = (&change.id, &self.bootstrap.name);
        let Some(before) = before else {
            let has_volumes = unit
                .changes
                .iter()
                .any(|other| other.id.is(Kind::StatefulSet) || other.id.is(Kind::VolumeClaim));
            return undo_creation(change, now?, has_volumes, self);
        };
        let now = now.filter(|now| !now.is_being_deleted());
        match (&change.effect, now) {
            (Effect::Patch(patching), _) => undo_patch(patching, before, now?),
            (Effect::SetKeys(keys), _) => {
                let old: Value = keys
                    .entries("")
                    .map(|(key, _)| (key.clone(), before["data"][key].clone()))
                    .collect();
                Some(Undo::Patch(json!({"data": old}))).filter(|_| now.is_some_and(|now| now["data"] != before["data"]))
            }
            (Effect::Delete(_), Some(_)) => None,
            (_, None) => Some(Undo::Restore(
                Box::new(as_it_was(
                    id,
                    before,
                    None,
                    !ownership::is_ours(before, name, None),
                    name,
                )),
                None,
            )),
            (_, Some(now)) if now.at("/metadata/resourceVersion") == before.at("/metadata/resourceVersion") => None,
            (_, Some(_)) if id.known_kind().holds_data() && !id.is(Kind::Namespace) => {
                Some(Undo::Stay("going back could lose data"))
            }
            (_, Some(now)) if now.uid() != before.uid() && deletes_volumes(now) => {
                Some(Undo::Stay("replacing it would delete its volumes"))
            }
            (_, Some(now)) => {
                let is_adopted = change.action == Action::Adopt;
                let object = as_it_was(id, before, Some(now), is_adopted, name);
                if now.uid() != before.uid() {
                    return Some(Undo::Replace(Box::new(object), now.clone()));
                }
                let is_same = object.body == as_it_was(id, now, Some(before), is_adopted, name).body;
                Some(Undo::Restore(Box::new(object), Some(now.clone()))).filter(|_| !is_same)
            }
        }
    }

    /// The state to save before undoing anything. With either config, the next run checks each of these objects.
    pub fn state_during_rollback(&self, previous: &State) -> State {
        let mut state = self.next.clone();
        for (_, change) in self.undoable() {
            if let Some(entry) = state
                .entry_mut(&change.id)
                .filter(|entry| entry.life != Lifecycle::Leaving)
            {
                entry.life = Lifecycle::Recovered;
                entry.secrets.extend(
                    previous
                        .entry(&change.id)
                        .iter()
                        .flat_map(|entry| entry.secrets.clone()),
                );
            }
        }
        state
    }

    /// A plan that writes nothing, and waits for what `state` has.
    pub fn waiting_for(&self, facts: Facts<'_>, state: State) -> Result<Agreed> {
        let mut units = Vec::new();
        for (id, unit) in &state.units {
            let mut plan = UnitPlan::empty(id, &state.label(id));
            for entry in unit.objects.iter().filter(|entry| !facts.snapshot.is_absent(&entry.id)) {
                plan.checks.extend(entry.checks.iter().cloned());
            }
            units.push(plan);
        }
        let plan = Self {
            changed_inputs: self.changed_inputs.clone(),
            changes_state: false,
            ..Self::new(facts, state, units)
        };
        let checked = Draft::of(plan).check(facts, &Surroundings::default(), Findings::default())?;
        checked.agree(&Consent::default())
    }
}

/// The entry of an object that has been put back as it was `before`. Drift that it had then still shows.
pub fn restored_entry(entry: &Entry, state: &State, before: Option<&Value>, live: &Value) -> Entry {
    let mut entry = Entry {
        uid: Some(live.uid().into()),
        ..entry.clone()
    };
    let was_intact = before.is_some_and(|before| entry.is_intact(&state.key, before));
    if was_intact && let Lifecycle::Applied { probe, fingerprint, .. } = &mut entry.life {
        *fingerprint = probe.fingerprint(&state.key, live);
    }
    entry
}
