//! One step of a plan's graph.

use crate::k8s::object::ObjectId;
use crate::plan::cascade::Cascade;
use crate::plan::patches::Patching;
use crate::plan::{Change, UnitPlan, Warrant};
use crate::render::Object;
use crate::state::{Check, HookEvent, UnitId};

pub enum Step<'p> {
    Milestone,
    Namespace(&'p str),
    Apply(&'p Change, &'p Object),
    /// Sets these keys of a Secret that is otherwise Argo CD's.
    SetKeys(&'p ObjectId, &'p serde_json::Value),
    Patch(&'p Patching),
    Hooks(&'p UnitPlan, HookEvent),
    Wait(Check),
    /// Under `--no-wait`, for the signing key: a cluster with no nodes would never bring it.
    WaitBriefly(Check),
    /// Until objects of a new CRD can be created without delay.
    Ripen(ObjectId),
    /// If this workload's pods were replaced, until its Service no longer leads to the old ones.
    Reroute(&'p ObjectId),
    ReplacePod {
        pod: &'p ObjectId,
        set: &'p ObjectId,
    },
    /// Deletes an object whose unit stays. Only a controller's finalizer is waited for.
    Prune(&'p Warrant),
    /// Deletes an object, and waits until it is gone.
    Remove(&'p Warrant),
    DeleteHooks(&'p UnitPlan, HookEvent),
    /// Takes a unit that is gone out of the state.
    Forget(&'p UnitId),
    /// Has Argo CD delete what the root apps deployed.
    Cascade(&'p Cascade),
    StopArgoCd,
}

impl Step<'_> {
    /// The one object that it writes.
    pub fn object(&self) -> Option<&ObjectId> {
        match self {
            Self::Apply(change, _) => Some(&change.id),
            Self::SetKeys(id, _) | Self::ReplacePod { pod: id, .. } => Some(id),
            Self::Patch(patching) => Some(&patching.after.id),
            Self::Prune(warrant) | Self::Remove(warrant) => Some(&warrant.id),
            _ => None,
        }
    }
}
