//! Deletes what a plan has a warrant for: single objects, and whole units with their delete hooks.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::Value;

use super::writer::{SETTLING, Writer, propagation_for};
use crate::cluster::{Deletion, Detail, Precondition, Propagation};
use crate::json::Fields;
use crate::live::{Seen, Snapshot};
use crate::object::{Kind, ObjectId};
use crate::plan::{UnitPlan, Warrant, order, teardown};
use crate::retry::Backoff;
use crate::state::HookEvent;

/// The objects that were to be deleted and weren't, since they had changed by then. Each has why it stays.
pub type Spared = RefCell<BTreeMap<ObjectId, &'static str>>;

#[derive(Clone, Copy)]
pub struct Remover<'r> {
    pub writer: Writer<'r>,
    pub snapshot: &'r Snapshot,
    pub spared: &'r Spared,
}

/// When in its unit's removal an object goes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// These need their controller to finalise them.
    Custom,
    /// One with no server blocks deletes.
    Webhooks,
    Rest,
}

fn stage_of(id: &ObjectId) -> Stage {
    match id.known_kind() {
        Kind::Webhooks | Kind::ApiService => Stage::Webhooks,
        _ if id.is_custom() => Stage::Custom,
        _ => Stage::Rest,
    }
}

impl Remover<'_> {
    /// Reads the object anew, and returns it if the warrant still holds for it.
    pub async fn reread(&self, warrant: &Warrant) -> Result<Option<Value>> {
        let Some(live) = self.writer.api.get(&warrant.id, Detail::Full).await? else {
            return Ok(None);
        };
        if let Some(reason) = warrant.objection(&live) {
            self.spared.borrow_mut().insert(warrant.id.clone(), reason);
            return Ok(None);
        }
        Ok(Some(live))
    }

    /// Deletes only the very version that the guard has passed. Returns the object if it isn't gone yet.
    async fn begin_deleting(&self, warrant: &Warrant, propagation: Propagation) -> Result<Option<(ObjectId, Value)>> {
        let mut passed = match self.snapshot.seen(&warrant.id) {
            Seen::Metadata(live) | Seen::Whole(live) if warrant.objection(live).is_none() => Some(live.clone()),
            _ => self.reread(warrant).await?,
        };
        let (mut warrant, mut settling) = (warrant.clone(), Backoff::new(SETTLING));
        while let Some(live) = &passed {
            match self
                .writer
                .delete(&warrant.id, Precondition::Unchanged(live), propagation)
                .await?
            {
                Deletion::Gone => break,
                Deletion::Started(live) => return Ok(Some((warrant.id, live))),
                Deletion::Changed => passed = self.reread(&warrant).await?,
                // This run may have changed its CRD.
                Deletion::NotServed => {
                    let Some(crd) = self.crd_of(&warrant.id).await? else {
                        break;
                    };
                    let served = crd
                        .items("/spec/versions")
                        .iter()
                        .find(|version| version["served"] == true);
                    match served {
                        Some(version) if settling.pause(None).await => {
                            warrant.id.api_version = format!("{}/{}", warrant.id.group(), version.text("/name"));
                        }
                        _ => {
                            self.spared
                                .borrow_mut()
                                .insert(warrant.id, "no version of its kind is served any more");
                            break;
                        }
                    }
                }
            }
        }
        Ok(None)
    }

    async fn crd_of(&self, id: &ObjectId) -> Result<Option<Value>> {
        match order::crd_of(id, &self.writer.api.discovery()) {
            Some(crd) => Ok(self.writer.api.get(&crd, Detail::Full).await?),
            None => Ok(None),
        }
    }

    pub async fn delete_all<'w>(
        &self,
        warrants: impl IntoIterator<Item = &'w Warrant>,
        propagation: Propagation,
    ) -> Result<()> {
        let deletions = warrants.into_iter().map(|warrant| async move {
            match self.begin_deleting(warrant, propagation).await? {
                Some((id, live)) => self.writer.until_gone(&id, live).await,
                None => Ok(()),
            }
        });
        try_join_all(deletions).await?;
        Ok(())
    }

    /// For an object whose unit stays. Only a controller's finalizer is waited for.
    pub async fn prune(&self, warrant: &Warrant) -> Result<()> {
        match self.begin_deleting(warrant, propagation_for(&warrant.id)).await? {
            Some((id, live)) if id.is_custom() => self.writer.until_gone(&id, live).await,
            _ => Ok(()),
        }
    }

    pub async fn remove_units(&self, units: Vec<&UnitPlan>) -> Result<()> {
        for wave in teardown::waves(units) {
            try_join_all(wave.into_iter().map(|unit| self.remove_unit(unit))).await?;
        }
        Ok(())
    }

    async fn remove_unit(&self, unit: &UnitPlan) -> Result<()> {
        let Some(removal) = &unit.removal else { return Ok(()) };
        let (store, objects): (Vec<&Warrant>, Vec<&Warrant>) = unit
            .warrants()
            .partition(|warrant| Some(&warrant.id) == removal.store.as_ref());
        if unit.events.contains(&HookEvent::PreDelete) {
            self.writer
                .run_hooks(&unit.hooks, HookEvent::PreDelete, |_| false)
                .await?;
        }
        for stage in [Stage::Custom, Stage::Webhooks, Stage::Rest] {
            let warrants = objects.iter().copied().filter(|warrant| stage_of(&warrant.id) == stage);
            self.delete_all(warrants, Propagation::Background).await?;
        }
        self.writer
            .run_hooks(&unit.hooks, HookEvent::PostDelete, |_| false)
            .await?;
        self.delete_all(&removal.leftovers, Propagation::Background).await?;
        self.delete_all(store, Propagation::Background).await
    }
}
