//! Makes a plan of a draft that writes, with what only such a draft needs to have read.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::Value;

use super::prune::losses_need_content;
use super::{Change, Effect, Facts, Plan, Retirement, ceded, consent, dropped, namespaces};
use crate::argocd::Input;
use crate::cluster::Detail;
use crate::config::Config;
use crate::live::{Dependents, Wanted};
use crate::object::{Kind, ObjectId};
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
    pub adoption: Adoption,
    /// The ApplicationSets that can delete Applications, if a cluster secret or a set changes.
    pub sets: Vec<Value>,
    /// Of the objects that are pruned.
    pub dependents: Dependents,
    /// None if they can't be listed.
    pub autoscalers: Option<Vec<Value>>,
}

impl Plan {
    /// What the snapshot has to hold for `complete`.
    pub fn wanted(&self, facts: Facts<'_>) -> Result<Wanted> {
        let mut wanted = Wanted::new();
        for name in namespaces::in_doubt(self, facts).keys() {
            wanted.push((ObjectId::namespace(name), Detail::Metadata));
        }
        for removal in self.units.iter().filter_map(|unit| unit.removal.as_ref()) {
            wanted.extend(
                removal
                    .leftovers
                    .iter()
                    .map(|warrant| (warrant.id.clone(), Detail::Metadata)),
            );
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

    pub fn complete(mut self, config: &Config, facts: Facts<'_>, mut surroundings: Surroundings) -> Result<Self> {
        self.next.check_size()?;
        let Adoption {
            replaced,
            retired,
            declared,
            mut notes,
        } = std::mem::take(&mut surroundings.adoption);
        for (id, change) in replaced {
            if let Some(unit) = self.units.iter_mut().find(|unit| unit.id == id) {
                unit.changes.push(change);
            }
        }
        notes.append(&mut self.notes);
        self.keep_ceded_values(facts.snapshot, surroundings.autoscalers.as_deref())?;
        self.successions = self.find_successions(facts.snapshot)?;
        notes.extend(dropped::untraceable_note(&self, facts.snapshot));
        let namespaces = namespaces::to_make(&self, facts)?;
        consent::refuse_unnamed_guest(&self, config)?;
        let mismatch = consent::identity_mismatch(facts.previous, config).filter(|_| !self.intent.renames);
        let mut dangers = consent::dangers(&self, facts, &surroundings)?;
        dangers.append(&mut self.dangers);
        for change in self.units.iter_mut().flat_map(|unit| &mut unit.changes) {
            if let Effect::Delete(warrant) = &mut change.effect
                && let Some(live) = facts.snapshot.metadata(&change.id)?
            {
                warrant.accept_losses_of(live);
            }
        }

        let (mut overruled, mut changed_inputs) = (BTreeSet::new(), Vec::new());
        for change in self.changes().filter(|change| change.action.writes()) {
            if self.intent.reclaims && change.action.applies() && change.patching().is_none() {
                overruled.extend(facts.snapshot.syncing(&change.id)?.application());
            }
            let sides = [
                facts.snapshot.metadata(&change.id)?,
                change.object().map(|object| &object.body),
            ];
            for side in sides.into_iter().flatten() {
                changed_inputs.extend(Input::of(&change.id, side, &self.bootstrap.namespace));
            }
        }
        Ok(Self {
            namespaces,
            dangers,
            mismatch,
            notes,
            retired,
            declared,
            overruled,
            changed_inputs,
            ..self
        })
    }
}
