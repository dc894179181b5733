//! While a release's volume stays, so do its Secrets: its data may need a password that was generated only once.

use serde_json::Value;

use super::prune::deletes_volumes;
use super::{Action, Change, Facts, Plan, Purpose, UnitPlan};
use crate::argocd::TYPE_LABEL;
use crate::k8s::object::{Kind, ObjectId};
use crate::live::Dependents;
use crate::state::{Entry, UnitId};
use crate::support::json::Fields;

fn uses_claims(workload: &Value) -> bool {
    let volumes = workload.items("/spec/template/spec/volumes");
    !workload.items("/spec/volumeClaimTemplates").is_empty()
        || volumes.iter().any(|volume| volume["persistentVolumeClaim"].is_object())
}

impl Plan {
    pub(super) fn keep_secrets_of_volumes(&mut self, facts: Facts<'_>, dependents: &Dependents) {
        let mut kept: Vec<ObjectId> = Vec::new();
        for unit in self
            .units
            .iter()
            .filter(|unit| unit.id.is_release() || unit.id == UnitId::Recovered)
        {
            let store = unit.removal.as_ref().and_then(|removal| removal.store.as_ref());
            for warrant in unit
                .warrants()
                .filter(|warrant| warrant.id.is(Kind::Secret) && Some(&warrant.id) != store)
            {
                if self.may_unlock_volume(&warrant.id, unit, facts, dependents) {
                    kept.push(warrant.id.clone());
                }
            }
        }
        for change in self.units.iter_mut().flat_map(|unit| &mut unit.changes) {
            if kept.contains(&change.id) {
                *change = Change::new(&change.id, Action::Keep, "a volume that stays may need its passwords");
            }
        }
        for id in kept.iter().filter(|_| self.purpose == Purpose::Converge) {
            self.next.forget(id);
            self.changes_state = true;
        }
    }

    fn may_unlock_volume(&self, secret: &ObjectId, unit: &UnitPlan, facts: Facts<'_>, dependents: &Dependents) -> bool {
        if facts
            .snapshot
            .if_read(secret)
            .is_some_and(|live| live.label(TYPE_LABEL).is_some())
        {
            return false;
        }
        // What used the volume went in an earlier run.
        let is_left_over =
            self.purpose != Purpose::RollBack && facts.previous.entry(secret).is_some_and(Entry::is_unfinished);
        if is_left_over && dependents.may_have_claims(&secret.namespace) {
            return true;
        }
        // A release that stays may well replace a Secret, and keep its volumes.
        let has_left = |id: &ObjectId| {
            unit.with(Action::Prune)
                .chain(unit.with(Action::Keep))
                .any(|change| change.id == *id)
        };
        let counts = |id: &ObjectId| self.purpose != Purpose::Converge || unit.has_left || has_left(id);
        let mut siblings = facts
            .previous
            .units
            .get(&unit.id)
            .into_iter()
            .flat_map(|unit| &unit.objects);
        siblings.any(|Entry { id, .. }| {
            id.namespace == secret.namespace && counts(id) && self.leaves_volume(id, facts, dependents)
        })
    }

    /// Whether the object is a claim, or has one that outlives this plan.
    fn leaves_volume(&self, id: &ObjectId, facts: Facts<'_>, dependents: &Dependents) -> bool {
        let (snapshot, has_claims) = (facts.snapshot, dependents.may_have_claims(&id.namespace));
        if id.is(Kind::VolumeClaim) {
            return !snapshot.is_absent(id);
        }
        if id.known_kind().is_workload() {
            return match snapshot.if_whole(id) {
                Some(live) => uses_claims(live) && !(deletes_volumes(live) && self.deletes(id)),
                None => id.is(Kind::StatefulSet) && has_claims,
            };
        }
        match snapshot.if_read(id).and_then(|live| dependents.holders.get(live.uid())) {
            Some(holder) if holder.is(Kind::VolumeClaim) => !self.deletes(id),
            Some(holder) => holder.is(Kind::StatefulSet) && has_claims,
            None => false,
        }
    }
}
