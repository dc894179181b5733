//! What undoes a run: from the objects as they were before it, and as they are now.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::patches::{Patching, footprint, with_write};
use super::{
    Action, Agreed, Change, Consent, Draft, Effect, Facts, Findings, Plan, Purpose, Surroundings, UnitPlan, Warrant,
    patch_undo,
};
use crate::k8s::object::{Kind, OWNER_LABEL, ObjectId};
use crate::k8s::{field_set, strategic_merge};
use crate::live::Snapshot;
use crate::live::ownership::{self, is_replaced_by_adoption};
use crate::render::Object;
use crate::state::{Entry, Lifecycle, Probe, State, is_our_entry};
use crate::support::json::{Fields, map_at, without_zeros};

const SOURCE: &str = "the rollback";

/// What stays as the failed run left it, each with words for why.
pub type Kept = BTreeMap<ObjectId, String>;

/// A run that has failed.
#[derive(Clone, Copy)]
pub struct Failure<'f> {
    pub plan: &'f Plan,
    /// With each object that the plan changes as it was, whole.
    pub before: &'f Snapshot,
    /// The state as the run found it, and as it has left it.
    pub found: &'f State,
    pub left: &'f State,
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
    Object::new(body, SOURCE)
}

fn undo_patch(patching: &Patching, before: &Value, now: &Value) -> Option<Change> {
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
    let change = Change::new(&patching.after.id, Action::Update, "");
    Some(with_write(change, vec![patch], now, SOURCE, None))
}

fn restoring(object: Object, action: Action) -> Change {
    let (change, probe) = (Change::new(&object.id, action, ""), Probe::of(&object.id, &object.body));
    Change {
        effect: Effect::Apply(Box::new(object), probe),
        ..change
    }
}

fn undo_creation(id: &ObjectId, now: &Value, bootstrap: &str) -> Option<Change> {
    if !ownership::is_ours(now, bootstrap, None) {
        return None;
    }
    if ownership::is_kept(id, now) {
        return Some(Change::new(id, Action::Keep, "it may hold data"));
    }
    Some(Change {
        effect: Effect::Delete(Warrant::for_teardown(bootstrap, id, Some(now.uid().into()), false)),
        ..Change::new(id, Action::Prune, "")
    })
}

/// None if the run didn't get as far as this change.
fn undo(change: &Change, before: Option<&Value>, now: Option<&Value>, bootstrap: &str) -> Option<Change> {
    let id = &change.id;
    let Some(before) = before else {
        return undo_creation(id, now?, bootstrap);
    };
    match (&change.effect, now.filter(|now| !now.is_being_deleted())) {
        (Effect::Patch(patching), now) => undo_patch(patching, before, now?),
        (Effect::SetKeys(keys), now) => {
            let old = keys
                .entries("")
                .map(|(key, _)| (key.clone(), before["data"][key].clone()));
            let change = Change {
                effect: Effect::SetKeys(old.collect()),
                ..Change::new(id, Action::Update, "")
            };
            Some(change).filter(|_| now.is_some_and(|now| now["data"] != before["data"]))
        }
        (Effect::Delete(_), Some(_)) => None,
        (_, None) => {
            let object = as_it_was(
                id,
                before,
                None,
                !ownership::is_ours(before, bootstrap, None),
                bootstrap,
            );
            Some(restoring(
                object,
                if now.is_some() {
                    Action::Recreate
                } else {
                    Action::Create
                },
            ))
        }
        (_, Some(now)) if now.at("/metadata/resourceVersion") == before.at("/metadata/resourceVersion") => None,
        (_, Some(_)) if id.known_kind().holds_data() && !id.is(Kind::Namespace) => {
            Some(Change::new(id, Action::Keep, "going back could lose data"))
        }
        (_, Some(now)) => {
            let is_adopted = change.action == Action::Adopt;
            let object = as_it_was(id, before, Some(now), is_adopted, bootstrap);
            let is_same = object.body == as_it_was(id, now, Some(before), is_adopted, bootstrap).body;
            (!is_same || now.uid() != before.uid()).then(|| restoring(object, Action::Update))
        }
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
                && !matches!(change.effect, Effect::None | Effect::ReplacePod { .. })
        })
    }

    /// A plan that writes nothing, and waits for what the state of `facts` has.
    pub fn waiting_for(&self, facts: Facts<'_>) -> Result<Agreed> {
        let (state, mut units) = (facts.previous, Vec::new());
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
            ..Self::new(facts, state.clone(), units)
        };
        let checked = Draft::of(plan).check(facts, &Surroundings::default(), Findings::default())?;
        checked.agree(&Consent::default())
    }
}

impl Failure<'_> {
    /// The snapshot of `facts` has to hold each undoable object whole.
    pub fn draft(self, facts: Facts<'_>, withheld: &Kept) -> Result<Draft> {
        let mut units: Vec<UnitPlan> = self
            .plan
            .units
            .iter()
            .map(|unit| UnitPlan::empty(&unit.id, &unit.label))
            .collect();
        for (unit, change) in self.plan.undoable() {
            let (id, bootstrap) = (&change.id, &facts.bootstrap.name);
            let mut undone = undo(change, self.before.whole(id)?, facts.snapshot.whole(id)?, bootstrap);
            if let Some(reason) = withheld.get(id) {
                undone = Some(Change::new(id, Action::Keep, reason));
            }
            if let Some(own) = units.iter_mut().find(|own| own.id == unit.id) {
                own.changes.extend(undone);
            }
        }
        Ok(Draft::of(Plan {
            purpose: Purpose::RollBack,
            ..Plan::new(facts, facts.previous.clone(), units)
        }))
    }

    /// The state to save before undoing anything. With either config, the next run checks each of these objects.
    pub fn state_meanwhile(self) -> State {
        let mut state = self.plan.next.clone();
        for (_, Change { id, .. }) in self.plan.undoable() {
            if let Some(entry) = state.entry_mut(id).filter(|entry| entry.life != Lifecycle::Leaving) {
                entry.life = Lifecycle::Recovered;
                entry
                    .secrets
                    .extend(self.found.entry(id).iter().flat_map(|entry| entry.secrets.clone()));
            }
        }
        state
    }

    /// The state from before the run, but for what stays as the run left it. `restored` has what was put back.
    pub fn state_after(self, restored: &BTreeMap<ObjectId, Value>, kept: &Kept) -> State {
        let mut state = self.found.clone();
        for unit in &self.plan.units {
            for change in &unit.changes {
                let (id, is_kept) = (&change.id, kept.contains_key(&change.id));
                if let Some(record) = self.plan.next.patch(id).filter(|_| is_kept) {
                    state.patches.retain(|other| other.id != *id);
                    state.patches.push(record.clone());
                }
                if let Some(entry) = self.entry_after(change, restored.get(id), is_kept) {
                    state.put(&unit.id, entry);
                }
                if let Some(record) = state.units.get_mut(&unit.id).and_then(|unit| unit.release.as_mut()) {
                    record.is_half_undone |= is_kept;
                }
            }
        }
        state
    }

    /// None if it is as the run found it.
    fn entry_after(self, change: &Change, restored: Option<&Value>, is_kept: bool) -> Option<Entry> {
        let id = &change.id;
        let (found, left) = (self.found.entry(id), self.left.entry(id).cloned());
        if let Some((entry, live)) = found.zip(restored) {
            return Some(restored_entry(entry, self.found, self.before.if_whole(id), live));
        }
        let left = left?;
        match (&left.life, found) {
            // A newer CRD, or a spare claim, keeps nothing from being ready.
            (Lifecycle::Applied { .. }, _) if is_kept && id.known_kind().holds_data() => Some(left),
            (Lifecycle::Applied { hash, .. } | Lifecycle::Pending { hash }, _) if is_kept => Some(Entry {
                life: Lifecycle::Pending { hash: hash.clone() },
                checks: Vec::new(),
                ..left
            }),
            (_, Some(_)) if change.action == Action::Repair => Some(left),
            // An adoption stays.
            (life, None)
                if restored.is_some()
                    || (matches!(life, Lifecycle::Applied { .. }) && self.before.if_read(id).is_some()) =>
            {
                Some(Entry {
                    life: Lifecycle::Recovered,
                    ..left
                })
            }
            _ => None,
        }
    }
}

/// The entry of an object that has been put back as it was `before`. Drift that it had then still shows.
fn restored_entry(entry: &Entry, state: &State, before: Option<&Value>, live: &Value) -> Entry {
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
