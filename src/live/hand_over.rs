//! Which of the snapshot's objects, and which releases, Argo CD syncs.

use anyhow::Result;

use super::Snapshot;
use crate::argocd::marked_by;
use crate::k8s::object::{Kind, ObjectId};
use crate::state::Unit;

#[derive(Clone, Debug, PartialEq)]
pub enum Syncing {
    Never,
    /// It has Argo CD's marks, and no Application has it in Git any more.
    Ended,
    By(ObjectId),
}

impl Syncing {
    pub fn application(self) -> Option<ObjectId> {
        if let Self::By(application) = self {
            Some(application)
        } else {
            None
        }
    }
}

impl Snapshot {
    pub fn syncing(&self, id: &ObjectId) -> Result<Syncing> {
        let Some(object) = self.metadata(id)?.filter(|object| marked_by(id, object).is_some()) else {
            return Ok(Syncing::Never);
        };
        Ok(self.apps.syncer(id, object).map_or(Syncing::Ended, Syncing::By))
    }

    /// The Application that syncs a release. Another app may well sync its CRDs or its namespace, so those prove nothing.
    pub fn release_synced_by<'i>(&self, ids: impl IntoIterator<Item = &'i ObjectId>) -> Result<Option<ObjectId>> {
        for id in ids {
            if !id.is(Kind::Crd)
                && !id.is(Kind::Namespace)
                && let Syncing::By(application) = self.syncing(id)?
            {
                return Ok(Some(application));
            }
        }
        Ok(None)
    }

    pub fn unit_synced_by(&self, unit: &Unit) -> Result<Option<ObjectId>> {
        if unit.release.is_none() {
            return Ok(None);
        }
        self.release_synced_by(unit.objects.iter().map(|entry| &entry.id))
    }
}
