//! Which of a chart's hooks a run has to run.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{Action, Facts, UnitPlan};
use crate::k8s::object::{Kind, ObjectId};
use crate::live::{Syncing, ownership};
use crate::render::{Object, Occasion};
use crate::state::{HookEvent, ReleaseRecord};

/// `unit` has all its changes, prunes too.
pub fn events(facts: Facts<'_>, unit: &UnitPlan, record: &ReleaseRecord, occasion: Occasion) -> Result<Vec<HookEvent>> {
    let all = if record.revision == 1 {
        HookEvent::INSTALL
    } else {
        HookEvent::UPGRADE
    }
    .to_vec();
    let mut events = match (occasion, facts.previous.release(&unit.id)) {
        (Occasion::Install, _) | (_, None) => all,
        (Occasion::Repair, Some(_)) if has_lost_hook_work(facts, unit)? => all,
        (Occasion::Repair, Some(before)) => before.hooks_due.clone(),
        (Occasion::Upgrade, Some(before)) => {
            let mut writes = unit.changes.iter().filter(|change| change.action.writes());
            let has_effect = writes.any(|change| !facts.bootstrap.is_seed(&change.id))
                || before.hooks_hash != record.hooks_hash
                || !before.hooks_due.is_empty();
            if has_effect { all } else { Vec::new() }
        }
    };
    events.retain(|event| {
        unit.hooks
            .iter()
            .filter_map(Object::hook)
            .any(|hook| hook.events.contains(event))
    });
    Ok(events)
}

/// Whether what the hooks set up went with what is missing.
fn has_lost_hook_work(facts: Facts<'_>, unit: &UnitPlan) -> Result<bool> {
    for change in unit.with(Action::Repair) {
        let held_their_work = matches!(change.id.known_kind(), Kind::Webhooks | Kind::ApiService)
            || facts.snapshot.is_absent(&ObjectId::namespace(&change.id.namespace));
        if held_their_work && !facts.snapshot.exists(&change.id)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The due hooks that would replace somebody else's object, each with words for whose it is.
pub fn conflicts(facts: Facts<'_>, unit: &UnitPlan) -> Result<Vec<String>> {
    let known = facts.previous.release(&unit.id).map_or(&[][..], |record| &record.hooks);
    let mut conflicts = Vec::new();
    for Object { id, .. } in unit
        .due_hooks()
        .filter(|hook| !facts.intent.adopts && !known.contains(&hook.id))
    {
        // Argo CD runs a chart's hooks too, and makes them anew without our label.
        if let Some(live) = facts.snapshot.metadata(id)?
            && facts.snapshot.syncing(id)? == Syncing::Never
            && !ownership::is_ours(live, &facts.bootstrap.name, None)
        {
            conflicts.push(format!("{id} ({})", ownership::describe_owner(live)));
        }
    }
    Ok(conflicts)
}

/// As under Helm, an old hook stays until the release goes: it may be a password that was made on install.
pub fn left_behind(facts: Facts<'_>, unit: &UnitPlan) -> Vec<ObjectId> {
    let known = facts.previous.release(&unit.id).map_or(&[][..], |record| &record.hooks);
    let mut ids: BTreeSet<&ObjectId> = known.iter().collect();
    for object in unit.due_hooks() {
        if !object.hook().is_some_and(|hook| hook.is_redis_password) {
            ids.insert(&object.id);
        }
    }
    for change in &unit.changes {
        ids.remove(&change.id);
    }
    ids.into_iter().cloned().collect()
}
