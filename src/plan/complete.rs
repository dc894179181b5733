//! Adds to a draft that writes what only such a draft needs to have read.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::Value;

use super::prune::losses_need_content;
use super::{Change, Draft, Effect, Facts, Plan, Retirement, ceded, consent, dropped, namespaces};
use crate::argocd::Input;
use crate::cluster::Detail;
use crate::k8s::object::{Kind, ObjectId};
use crate::live::{Dependents, Wanted};
use crate::state::UnitId;

/// What taking over from other tools adds to a plan.
#[derive(Default)]
pub struct Adoption {
    /// The deletions of other people's cluster and repository secrets, each with the unit that replaces it.
    pub replaced: Vec<(UnitId, Change)>,
    pub retired: Vec<Retirement>,
    pub declared: BTreeMap<ObjectId, String>,
    pub notes: Vec<String>,
}

#[derive(Default)]
pub struct Surroundings {
    /// The ApplicationSets that can delete Applications, if a cluster secret or a set changes.
    pub sets: Vec<Value>,
    /// Of the objects that are pruned.
    pub dependents: Dependents,
    /// None if they can't be listed.
    pub autoscalers: Option<Vec<Value>>,
}

impl Plan {
    /// What the hooks of a release that goes may have left behind.
    pub fn wanted_of_hooks(&self) -> Wanted {
        let removals = self.units.iter().filter_map(|unit| unit.removal.as_ref());
        let leftovers = removals.flat_map(|removal| &removal.leftovers);
        leftovers
            .map(|warrant| (warrant.id.clone(), Detail::Metadata))
            .collect()
    }

    /// What the snapshot has to hold for `complete` and `check`.
    pub fn wanted(&self, facts: Facts<'_>) -> Result<Wanted> {
        let mut wanted = self.wanted_of_hooks();
        for name in namespaces::in_doubt(self, facts).keys() {
            wanted.push((ObjectId::namespace(name), Detail::Metadata));
        }
        for change in self.changes() {
            let is_judged = match &change.effect {
                Effect::Delete(_) => losses_need_content(&change.id),
                Effect::Apply(object, _) => {
                    consent::is_judged(&change.id)
                        || !object.ignored.is_empty()
                        || ceded::may_reset_replicas(object, facts.snapshot)?
                }
                Effect::None | Effect::SetKeys(_) | Effect::Patch(_) | Effect::ReplacePod { .. } => false,
            };
            if is_judged || consent::clusters::is_affected(change, facts.snapshot)? {
                wanted.push((change.id.clone(), Detail::Full));
            }
        }
        Ok(wanted)
    }

    /// Whether `Surroundings::sets` has to be read.
    pub fn may_affect_sets(&self, facts: Facts<'_>) -> Result<bool> {
        for change in self.changes() {
            let changes_set =
                change.id.is(Kind::ApplicationSet) && change.action.applies() && facts.snapshot.exists(&change.id)?;
            if changes_set || consent::clusters::is_affected(change, facts.snapshot)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Where `Surroundings::dependents` has to be read.
    pub fn pruned_namespaces(&self) -> BTreeSet<String> {
        self.changes()
            .filter_map(Change::warrant)
            .map(|warrant| warrant.id.namespace.clone())
            .collect()
    }
}

impl Draft {
    pub fn complete(mut self, facts: Facts<'_>, adoption: Adoption, surroundings: &Surroundings) -> Result<Self> {
        let plan = &mut self.plan;
        plan.next.check_size()?;
        for (id, change) in adoption.replaced {
            if let Some(unit) = plan.units.iter_mut().find(|unit| unit.id == id) {
                unit.changes.push(change);
            }
        }
        (plan.retired, plan.declared) = (adoption.retired, adoption.declared);
        plan.notes.splice(..0, adoption.notes);
        plan.keep_ceded_values(facts.snapshot, surroundings.autoscalers.as_deref())?;
        plan.successions = plan.find_successions(facts.snapshot)?;
        plan.notes.extend(dropped::untraceable_note(plan, facts.snapshot));
        plan.namespaces = namespaces::to_make(plan, facts)?;

        let (mut overruled, mut changed_inputs) = (BTreeSet::new(), Vec::new());
        for change in plan.changes().filter(|change| change.action.writes()) {
            if plan.intent.reclaims && change.action.applies() && change.patching().is_none() {
                overruled.extend(facts.snapshot.syncing(&change.id)?.application());
            }
            let sides = [
                facts.snapshot.metadata(&change.id)?,
                change.object().map(|object| &object.body),
            ];
            for side in sides.into_iter().flatten() {
                changed_inputs.extend(Input::of(&change.id, side, &plan.bootstrap.namespace));
            }
        }
        (plan.overruled, plan.changed_inputs) = (overruled, changed_inputs);
        Ok(self)
    }
}
