//! The plan of `down`.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde_json::Value;

use super::consent::clusters::at_risk_without;
use super::{Action, Change, Draft, Effect, Facts, Harm, Plan, Purpose, UnitPlan, Warrant, consent, patches, prune};
use crate::argocd::{Apps, set_id};
use crate::k8s::object::{Kind, ObjectId};
use crate::live::{Dependents, Snapshot, ownership};
use crate::support::error::with_hint;
use crate::support::json::Fields;

/// It deletes whatever is in the inventory, still ours, and not of a kind that is kept.
pub fn draft(facts: Facts<'_>, dependents: &Dependents) -> Result<Draft> {
    let (mut units, mut dangers) = (Vec::new(), Vec::new());
    for (id, unit) in &facts.previous.units {
        let mut plan = prune::with_removal(UnitPlan::empty(id, &facts.previous.label(id)), facts, unit)?;
        for entry in &unit.objects {
            let (id, snapshot) = (&entry.id, facts.snapshot);
            let live = if id.is(Kind::StatefulSet) {
                snapshot.whole(id)?
            } else {
                snapshot.metadata(id)?
            };
            let Some(live) = live else { continue };
            let warrant = Warrant::for_teardown(&facts.bootstrap.name, id, entry.uid.clone(), unit.release.is_some());
            if let Some(reason) = warrant.objection_of_owner(live) {
                if ownership::is_kept(id, live) {
                    plan.changes.push(Change::new(id, Action::Keep, reason));
                }
                continue;
            }
            let found = consent::of_deleting(id, live, dependents);
            dangers.extend(found.into_iter().filter(|danger| danger.harm == Harm::Volumes));
            plan.changes.push(Change {
                effect: Effect::Delete(warrant),
                ..Change::new(id, Action::Prune, "")
            });
        }
        units.push(plan);
    }
    units.extend(patches::plan(&[], &BTreeSet::new(), facts)?.0);
    let plan = Plan {
        purpose: Purpose::TearDown,
        ..Plan::new(facts, facts.previous.clone(), units)
    };
    Ok(Draft { plan, dangers })
}

impl Plan {
    /// The Applications and ApplicationSets that it deletes.
    pub fn root_apps(&self) -> Vec<ObjectId> {
        let deleted = self
            .changes()
            .filter_map(Change::warrant)
            .map(|warrant| warrant.id.clone());
        deleted.filter(|id| id.known_kind().is_app()).collect()
    }

    pub fn deletes(&self, id: &ObjectId) -> bool {
        self.changes()
            .any(|change| change.id == *id && change.action == Action::Prune)
    }
}

/// An Argo CD that keeps running deletes its Applications for a cluster whose secret goes. For any other cluster that
/// orphans the workloads. Its own it can still reach.
pub fn refuse_if_selected(plan: &Plan, snapshot: &Snapshot, mut sets: Vec<Value>, apps: &Apps) -> Result<()> {
    sets.retain(|set| {
        // A finalizer in the template is kept whatever the policy says.
        let spares_workloads = set.at("/spec/syncPolicy/preserveResourcesOnDeletion") == true
            && set.items("/spec/template/metadata/finalizers").is_empty();
        !spares_workloads && !plan.deletes(&set_id(set.text("/metadata/namespace"), set.name()))
    });
    for Warrant { id, .. } in plan.changes().filter_map(Change::warrant) {
        if id.is(Kind::Secret)
            && id.namespace == plan.bootstrap.namespace
            && let Some(secret) = snapshot.whole(id)?
            && let Some(sets) = at_risk_without(secret, &sets, apps)
        {
            let message = format!(
                "Argo CD keeps running, and without the cluster {} these ApplicationSets may delete what they deployed: {sets}",
                id.name
            );
            bail!(with_hint(message, "if you mean that, pass --cascade"));
        }
    }
    Ok(())
}
