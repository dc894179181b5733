//! While a release's volume stays, so do its Secrets: its data may need a password that was generated only once.

use serde_json::Value;

use super::prune::deletes_volumes;
use super::{Action, Change, Effect, Facts, Plan, Purpose, UnitPlan, Warrant};
use crate::argocd::TYPE_LABEL;
use crate::k8s::object::{Kind, ObjectId};
use crate::live::{Dependents, Snapshot};
use crate::state::{Entry, UnitId, our_fields};
use crate::support::json::{Fields, map_at};

fn uses_claims(workload: &Value) -> bool {
    let volumes = workload.items("/spec/template/spec/volumes");
    !workload.items("/spec/volumeClaimTemplates").is_empty()
        || volumes.iter().any(|volume| volume["persistentVolumeClaim"].is_object())
}

fn keep(unit: &mut UnitPlan, secrets: &[ObjectId]) {
    let keeping = |id: &ObjectId| Change::new(id, Action::Keep, "a volume that stays may need its passwords");
    for change in unit.changes.iter_mut().filter(|change| secrets.contains(&change.id)) {
        *change = keeping(&change.id);
    }
    if let Some(removal) = &mut unit.removal {
        let spared = removal
            .leftovers
            .extract_if(.., |warrant| secrets.contains(&warrant.id));
        unit.changes.extend(spared.map(|warrant| keeping(&warrant.id)));
    }
}

/// The failed run may have added the password to a Secret that was there before.
fn keep_new_keys(unit: &mut UnitPlan, snapshot: &Snapshot) {
    for change in unit.changes.iter_mut().filter(|change| change.id.is(Kind::Secret)) {
        if let Effect::Apply(object, _) = &mut change.effect
            && let Some(live) = snapshot.if_whole(&change.id)
        {
            for (key, value) in live
                .entries("/data")
                .filter(|(key, _)| !our_fields(live)["fieldsV1"]["f:data"][format!("f:{key}")].is_null())
            {
                map_at(&mut object.body, &["data"]).entry(key).or_insert(value.clone());
            }
        }
    }
}

impl Plan {
    pub(super) fn keep_secrets_of_volumes(&mut self, facts: Facts<'_>, dependents: &Dependents) {
        let (mut kept, mut with_new_volume): (Vec<ObjectId>, Vec<UnitId>) = (Vec::new(), Vec::new());
        for unit in self
            .units
            .iter()
            .filter(|unit| unit.id.is_release() || unit.id == UnitId::Recovered)
        {
            let store = unit.removal.as_ref().and_then(|removal| removal.store.as_ref());
            let leftovers = unit.removal.iter().flat_map(|removal| &removal.leftovers);
            for Warrant { id, .. } in unit.warrants().chain(leftovers) {
                let is_only_for_removal = Some(id) == store || unit.due_hooks().any(|hook| hook.id == *id);
                let is_secret = id.is(Kind::Secret) && !facts.snapshot.is_absent(id);
                if is_secret && !is_only_for_removal && self.may_unlock_volume(id, unit, facts, dependents) {
                    kept.push(id.clone());
                }
            }
            let mut leaving = unit.with(Action::Prune).chain(unit.with(Action::Keep));
            if self.purpose == Purpose::RollBack
                && leaving.any(|change| self.leaves_volume(&change.id, facts, dependents))
            {
                with_new_volume.push(unit.id.clone());
            }
        }
        for unit in &mut self.units {
            keep(unit, &kept);
            if with_new_volume.contains(&unit.id) {
                keep_new_keys(unit, facts.snapshot);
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
            (id.namespace == secret.namespace || facts.bootstrap.is_seed(secret))
                && counts(id)
                && self.leaves_volume(id, facts, dependents)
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
            // An operator may make claims that nothing owns.
            None => id.is_custom() && !id.known_kind().is_argocd_resource() && has_claims,
        }
    }
}
