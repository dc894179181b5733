//! The plan of `down`, and the order in which whole units go.

use anyhow::{Result, bail};
use serde_json::Value;

use super::{Action, Change, Effect, Facts, Plan, UnitPlan, Warrant, consent, prune};
use crate::argocd::set_id;
use crate::error::with_hint;
use crate::json::Fields;
use crate::live::ownership;
use crate::state::State;

/// It deletes whatever is in the inventory, still ours, and not of a kind that is kept.
pub fn plan(facts: Facts<'_>) -> Result<Plan> {
    let mut units = Vec::new();
    for (id, unit) in &facts.previous.units {
        let mut plan = UnitPlan::empty(id, &facts.previous.label(id));
        plan.removal = Some(prune::removal_of(facts, unit)?);
        for entry in &unit.objects {
            let Some(live) = facts.snapshot.metadata(&entry.id)? else {
                continue;
            };
            let warrant = Warrant::for_teardown(
                &facts.bootstrap.name,
                &entry.id,
                entry.uid.clone(),
                unit.release.is_some(),
            );
            match warrant.objection(live) {
                None => plan.changes.push(Change {
                    effect: Effect::Delete(warrant),
                    ..Change::new(&entry.id, Action::Prune, "")
                }),
                Some(reason) if ownership::is_kept(&entry.id, live) => {
                    plan.changes.push(Change::new(&entry.id, Action::Keep, reason));
                }
                Some(_) => {}
            }
        }
        units.push(plan);
    }
    Ok(Plan::new(facts, facts.previous.clone(), units))
}

/// Groups units so that each goes before those that it relies on.
pub fn waves<'u>(mut units: Vec<&'u UnitPlan>) -> Vec<Vec<&'u UnitPlan>> {
    let relies_on = |user: &UnitPlan, unit: &UnitPlan| {
        user.removal
            .as_ref()
            .is_some_and(|removal| removal.relies_on.contains(&unit.id))
    };
    let mut waves = Vec::new();
    while !units.is_empty() {
        let (held, free): (Vec<&'u UnitPlan>, Vec<&'u UnitPlan>) = units
            .iter()
            .partition(|unit| units.iter().any(|user| relies_on(user, unit)));
        // Two charts can use each other's CRDs, and then they go together.
        if free.is_empty() {
            waves.push(held);
            break;
        }
        waves.push(free);
        units = held;
    }
    waves
}

/// Somebody else's Argo CD keeps running, and deletes its Applications for a cluster whose secret goes. For any other
/// cluster that orphans the workloads. Its own, which `secret` registers, it can still reach.
pub fn refuse_if_selected(state: &State, secret: &Value, sets: &[Value]) -> Result<()> {
    for set in sets {
        let is_harmless = state
            .entry(&set_id(set.text("/metadata/namespace"), set.name()))
            .is_some()
            || set.at("/spec/syncPolicy/preserveResourcesOnDeletion") == true;
        if !is_harmless && consent::selects(set.items("/spec/generators"), secret.at("/metadata/labels")) {
            let message = format!(
                "Argo CD keeps running, and without the cluster {} its ApplicationSet {} deletes what it deployed",
                secret.name(),
                set.name()
            );
            bail!(with_hint(message, "if you mean that, pass --cascade"));
        }
    }
    Ok(())
}
