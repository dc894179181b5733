//! Decides on the objects that are patched, and on those that no longer are.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{Action, Change, Effect, Facts, UnitPlan, drift, patch_undo};
use crate::k8s::object::{MANAGER, ObjectId, PATCH_MANAGER};
use crate::k8s::{field_set, strategic_merge};
use crate::render::Object;
use crate::render::patches::Target;
use crate::state::{PatchRecord, UnitId, secret_location};
use crate::support::error::with_hint;
use crate::support::json::{Fields, map_at};

/// The write to one object that isn't ours.
pub struct Patching {
    /// One request each, since only the server knows how every list merges.
    pub bodies: Vec<Value>,
    /// The object as they will leave it, and as it is. All its fields count as ours, so that a diff shows any that go.
    pub after: Object,
    pub before: Value,
    /// What to record once it is done, with the patches' hash. None if they have left the config.
    pub outcome: Option<(PatchRecord, String)>,
}

/// Also returns the records to save before anything is written. `own` is what the config applies.
pub fn plan(
    targets: &[Target],
    own: &BTreeSet<ObjectId>,
    facts: Facts<'_>,
) -> Result<(Option<UnitPlan>, Vec<PatchRecord>)> {
    let (mut changes, mut records) = (Vec::new(), Vec::new());
    for target in targets {
        let Target { id, source, .. } = target;
        ensure!(
            !own.contains(id),
            with_hint(
                format!("{source}: {id} is one of the config's own objects"),
                "change it where it comes from, or under its chart's `patches`"
            )
        );
        let Some(live) = facts.snapshot.whole(id)? else {
            bail!(with_hint(
                format!("{source}: there is no {id} to patch"),
                "patches come before charts, so they are for what the cluster already has"
            ))
        };
        let (change, record) = configured(target, live, facts)?;
        changes.push(change);
        records.push(record);
    }
    for record in &facts.previous.patches {
        if targets.iter().any(|target| target.id == record.id) || own.contains(&record.id) {
            continue;
        }
        let Some(live) = facts.snapshot.whole(&record.id)? else {
            continue;
        };
        let Some(removals) = patch_undo::removals(record, &json!({}), live) else {
            changes.push(Change::new(
                &record.id,
                Action::Keep,
                "its patch is no longer in the config, and had added no field",
            ));
            continue;
        };
        let change = Change::new(
            &record.id,
            Action::Update,
            "its patch is no longer in the config, so the fields that it added are removed",
        );
        changes.push(with_write(change, vec![removals], live, "the patch that left", None));
        records.push(PatchRecord {
            applied: None,
            ..record.clone()
        });
    }
    let unit = UnitPlan {
        changes,
        ..UnitPlan::empty(&UnitId::Patches, &UnitId::Patches.to_string())
    };
    Ok((Some(unit).filter(|unit| !unit.changes.is_empty()), records))
}

/// A custom resource's lists are replaced, whatever keys they have.
fn list_keys(id: &ObjectId, live: &Value) -> Value {
    if id.is_custom() {
        Value::Null
    } else {
        field_set::held_in(live)
    }
}

/// What the patches touch of `live`, and what they add to it.
pub(super) fn footprint(id: &ObjectId, bodies: &[Value], live: &Value) -> PatchRecord {
    let held = list_keys(id, live);
    let mut record = PatchRecord {
        id: id.clone(),
        touched: json!({}),
        added: json!({}),
        applied: None,
        secrets: Vec::new(),
    };
    for body in bodies {
        field_set::unite(&mut record.touched, &strategic_merge::touched(body, &held));
        field_set::unite(&mut record.added, &strategic_merge::added(body, live, &held));
    }
    record
}

fn configured(target: &Target, live: &Value, facts: Facts<'_>) -> Result<(Change, PatchRecord)> {
    let (id, key) = (&target.id, &facts.previous.key);
    let (hash, before) = (key.hash(&json!(target.bodies)), facts.previous.patch(id));
    let is_same = before
        .and_then(|record| record.applied.as_ref())
        .is_some_and(|applied| applied.hash == hash);
    if let Some(record) = before.filter(|record| is_same && record.is_intact(key, live)) {
        return Ok((Change::new(id, Action::Unchanged, ""), record.clone()));
    }

    let mut record = footprint(id, &target.bodies, live);
    for body in &target.bodies {
        record.secrets.extend(secret_location::find(id, body, facts.masker));
    }
    ensure!(
        facts.masker.find(&record.touched.to_string()).is_empty(),
        "{}: this patch has a secret in a field's name, which the state would have to hold",
        target.source
    );
    let (mut bodies, mut pending) = (target.bodies.clone(), record.clone());
    if let Some(before) = before {
        if let Some((first, removals)) = bodies
            .first_mut()
            .zip(patch_undo::removals(before, &record.touched, live))
        {
            strategic_merge::join(first, removals);
        }
        overlay_added(
            &mut record.added,
            &patch_undo::still_added(&before.added, &record.touched),
        );
        overlay_added(&mut pending.added, &before.added);
        field_set::unite(&mut pending.touched, &before.touched);
        pending.secrets.extend(before.secrets.iter().cloned());
    }

    let change = match before {
        Some(_) if is_same => Change::new(id, Action::Repair, drift(last_writer(live))),
        Some(_) => Change::new(id, Action::Update, "its patch changed"),
        None => Change::new(id, Action::Update, "it is patched"),
    };
    let change = with_write(
        change,
        bodies,
        live,
        &target.source,
        Some((record.clone(), hash.clone())),
    );
    if change
        .patching()
        .is_some_and(|patching| patching.after.body == patching.before)
    {
        return Ok((
            Change::new(id, Action::Unchanged, ""),
            record.applied_to(live, &hash, key),
        ));
    }
    Ok((change, pending))
}

/// A field that was added as a whole stays so, whatever is added inside it later.
fn overlay_added(added: &mut Value, earlier: &Value) {
    for (member, inner) in field_set::children(earlier) {
        match added.get_mut(member) {
            Some(present) if field_set::is_leaf(present) => {}
            Some(present) if !field_set::is_leaf(inner) => overlay_added(present, inner),
            _ => added[member] = inner.clone(),
        }
    }
}

pub fn last_writer(live: &Value) -> Option<&str> {
    let others = crate::live::ownership::main_entries(live).filter(|entry| entry["manager"] != PATCH_MANAGER);
    others
        .max_by_key(|entry| entry.text("/time"))
        .map(|entry| entry.text("/manager"))
}

pub(super) fn with_write(
    change: Change,
    bodies: Vec<Value>,
    live: &Value,
    source: &str,
    outcome: Option<(PatchRecord, String)>,
) -> Change {
    let (id, mut before) = (&change.id, live.clone());
    let everything = field_set::entry(MANAGER, "Apply", &id.api_version, field_set::held_in(live));
    map_at(&mut before, &["metadata"]).insert("managedFields".into(), json!([everything]));
    let (held, mut after) = (list_keys(id, live), before.clone());
    for body in &bodies {
        strategic_merge::apply(body, &mut after, &held);
    }
    let after = Object {
        id: id.clone(),
        ..Object::new(after, source)
    };
    let patching = Patching {
        bodies,
        after,
        before,
        outcome,
    };
    Change {
        effect: Effect::Patch(Box::new(patching)),
        ..change
    }
}
