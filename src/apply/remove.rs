//! Deletes what a plan has a warrant for.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::Value;

use super::orphan::{self, ArgoCd};
use super::writer::{SETTLING, Writer, propagation_for};
use crate::cluster::{Deletion, Detail, Precondition, Propagation};
use crate::k8s::object::ObjectId;
use crate::live::{Seen, Snapshot};
use crate::net::retry::Backoff;
use crate::plan::{Warrant, order};
use crate::support::json::Fields;

/// The objects that were to be deleted and weren't, since they had changed by then. Each has why it stays.
pub type Spared = RefCell<BTreeMap<ObjectId, &'static str>>;

#[derive(Clone, Copy)]
pub struct Remover<'r> {
    pub writer: Writer<'r>,
    pub snapshot: &'r Snapshot,
    pub spared: &'r Spared,
    pub argocd: ArgoCd,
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

    /// Returns once it is gone.
    pub async fn remove(&self, warrant: &Warrant, propagation: Propagation) -> Result<()> {
        if warrant.goes_alone {
            if self.reread(warrant).await?.is_some() {
                orphan::delete_alone(self.writer, &warrant.id, self.argocd, None).await?;
            }
        } else if let Some((id, live)) = self.begin_deleting(warrant, propagation).await? {
            self.writer.until_gone(&id, live).await?;
        }
        Ok(())
    }

    /// For an object whose unit stays. Only a controller's finalizer is waited for.
    pub async fn prune(&self, warrant: &Warrant) -> Result<()> {
        match self.begin_deleting(warrant, propagation_for(&warrant.id)).await? {
            Some((id, live)) if id.is_custom() => self.writer.until_gone(&id, live).await,
            _ => Ok(()),
        }
    }
}
