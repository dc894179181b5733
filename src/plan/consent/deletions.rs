//! The deletions that may lose something.

use anyhow::Result;
use serde_json::Value;

use super::first_few;
use crate::k8s::object::{Kind, ObjectId};
use crate::live::Dependents;
use crate::plan::prune::{losses, losses_need_content};
use crate::plan::reservations::Succession;
use crate::plan::{Action, Danger, Facts, Harm, Plan, UnitPlan, Warrant};
use crate::state::{State, UnitId};
use crate::support::json::Fields;

pub fn dangers(plan: &Plan, facts: Facts<'_>, dependents: &Dependents) -> Result<Vec<Danger>> {
    let mut dangers = Vec::new();
    for unit in &plan.units {
        dangers.extend(of_whole_unit(plan, unit, facts));
        for Warrant { id, .. } in unit.warrants() {
            let live = if losses_need_content(id) {
                facts.snapshot.whole(id)?
            } else {
                facts.snapshot.metadata(id)?
            };
            if let Some(live) = live {
                dangers.extend(of_deleting(id, live, dependents));
            }
        }
    }
    for Succession { taker, holder, what } in plan.successions.iter().filter(|it| plan.deletes(&it.holder)) {
        let message = format!("{holder} is deleted before {taker} is ready, which takes its {what}");
        dangers.push(Danger::new(holder, Harm::Displacement, message));
    }
    Ok(dangers)
}

/// The worst of the object's own losses, and that of what it owns.
pub fn of_deleting(id: &ObjectId, live: &Value, dependents: &Dependents) -> Vec<Danger> {
    let mut dangers = Vec::new();
    let mut add = |harm: Harm, words: &str| dangers.push(Danger::new(id, harm, format!("{id} is removed, {words}")));
    if let Some((harm, words)) = losses(id, live).first() {
        add(*harm, words);
    }
    let kind = id.known_kind();
    if let Some(holder) = dependents.holders.get(live.uid()).filter(|_| !kind.is_workload()) {
        let harm = if holder.is(Kind::VolumeClaim) {
            Harm::Volumes
        } else {
            Harm::Dependents
        };
        add(harm, &format!("and {holder}, which it owns, goes with it"));
    } else if dependents.is_unknown && id.is_custom() && !kind.is_argocd_resource() {
        add(Harm::Volumes, "and argoboot can't tell what it owns");
    }
    dangers
}

fn of_whole_unit(plan: &Plan, unit: &UnitPlan, facts: Facts<'_>) -> Option<Danger> {
    let mut pruned: Vec<&ObjectId> = unit.with(Action::Prune).map(|change| &change.id).collect();
    let newly_empty = |id: &UnitId| {
        let mut now = plan.next.empty_files.get(id).cloned().unwrap_or_default();
        for name in facts.previous.empty_files.get(id).into_iter().flatten() {
            if let Some(index) = now.iter().position(|other| other == name) {
                now.remove(index);
            }
        }
        now
    };
    let is_crds_only = |state: &State| state.release(&unit.id).is_some_and(|record| record.crds_only);
    let cause = if unit.has_left && unit.id.is_release() {
        let hooks = if unit.due_hooks().next().is_some() {
            ", with its delete hooks"
        } else {
            ""
        };
        format!("the release {} is removed, renamed or moved{hooks}", unit.id)
    } else if is_crds_only(&plan.next) && !is_crds_only(facts.previous) {
        format!("the release {} is cut down to its CRDs", unit.id)
    } else if unit.id == UnitId::Recovered {
        let is_of_chart = |id: &ObjectId| {
            facts
                .snapshot
                .if_read(id)
                .is_none_or(|live| live.label("app.kubernetes.io/managed-by") == Some("Helm"))
        };
        if plan.next.empty_files.is_empty() {
            pruned.retain(|id| !id.is(Kind::ConfigMap) || is_of_chart(id));
        }
        "the state was lost, and what the config doesn't have may be a whole release or file".into()
    } else {
        format!("{} is now empty", newly_empty(&unit.id).first()?)
    };
    if pruned.is_empty() {
        return None;
    }
    let names = first_few(pruned.iter().map(ToString::to_string).collect());
    Some(Danger::of_unit(
        &unit.id,
        format!("{cause}, so these are deleted: {names}"),
    ))
}
