//! Makes a plan of a draft that writes, with what only such a draft needs to have read.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::Value;

use super::{Change, Effect, Facts, Plan, Retirement, consent, namespaces, prune};
use crate::argocd::Input;
use crate::argocd::clusters::is_cluster_secret;
use crate::cluster::Detail;
use crate::config::Config;
use crate::live::Wanted;
use crate::object::{Kind, ObjectId};
use crate::state::UnitId;

/// What taking over from other tools adds to a plan.
#[derive(Default)]
pub struct Adoption {
    /// The deletions of other people's cluster secrets.
    pub replaced: Vec<Change>,
    pub retired: Vec<Retirement>,
    pub declared: BTreeMap<ObjectId, Value>,
    pub notes: Vec<String>,
}

pub struct Surroundings {
    pub adoption: Adoption,
    /// Every ApplicationSet in Argo CD's namespace, if a cluster secret changes.
    pub sets: Vec<Value>,
}

impl Plan {
    /// What the snapshot has to hold for `complete`.
    pub fn wanted(&self, facts: Facts<'_>) -> Wanted {
        let mut wanted = Wanted::new();
        for name in namespaces::in_doubt(self, facts).keys() {
            wanted.push((ObjectId::namespace(name), Detail::Metadata));
        }
        for warrant in self.changes().filter_map(Change::warrant) {
            if warrant.id.is(Kind::StatefulSet) {
                wanted.push((warrant.id.clone(), Detail::Full));
            }
        }
        wanted
    }

    /// Whether `Surroundings::sets` has to be read.
    pub fn may_change_clusters(&self, facts: Facts<'_>) -> Result<bool> {
        for change in self
            .changes()
            .filter(|change| change.action.writes() && change.id.is(Kind::Secret))
        {
            if facts.snapshot.metadata(&change.id)?.is_some_and(is_cluster_secret) {
                return Ok(true);
            }
        }
        Ok(self.intent.adopts && self.unit(&UnitId::Clusters).is_some())
    }

    pub fn complete(mut self, config: &Config, facts: Facts<'_>, surroundings: Surroundings) -> Result<Self> {
        self.next.check_size()?;
        let Adoption {
            replaced,
            retired,
            declared,
            notes,
        } = surroundings.adoption;
        if let Some(clusters) = self.units.iter_mut().find(|unit| unit.id == UnitId::Clusters) {
            clusters.changes.extend(replaced);
        }
        let namespaces = namespaces::to_make(&self, facts)?;
        consent::refuse_unnamed_guest(&self, config)?;

        let mut dangers = Vec::new();
        if facts.has_stored_state {
            dangers.extend(consent::identity_mismatch(facts.previous, config));
        }
        dangers.extend(consent::dangers(&self, facts.snapshot, &surroundings.sets)?);
        dangers.append(&mut self.dangers);
        for change in self.units.iter_mut().flat_map(|unit| &mut unit.changes) {
            if let Effect::Delete(warrant) = &mut change.effect
                && change.id.is(Kind::StatefulSet)
                && facts.snapshot.whole(&change.id)?.is_some_and(prune::deletes_volumes)
            {
                warrant.allow_volume_loss();
            }
        }

        let (mut overruled, mut changed_inputs) = (BTreeSet::new(), Vec::new());
        for change in self.changes().filter(|change| change.action.writes()) {
            if self.intent.reclaims && change.action.applies() {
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
            notes,
            retired,
            declared,
            overruled,
            changed_inputs,
            ..self
        })
    }
}
