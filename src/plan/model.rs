//! What a run would do. `plan` shows it and `up` carries it out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Serialize;

use crate::argocd::Input;
use crate::live::snapshot::Live;
use crate::migrate::helm_records::HelmRelease;
use crate::object::ObjectId;
use crate::render::Object;
use crate::render::hook::Event;
use crate::render::spoke::Unregistered;
use crate::state::{Bootstrap, State, Stored};

#[derive(Clone, Default)]
pub struct Options {
    pub adopt: bool,
    pub reclaim: bool,
    pub upgrade: bool,
    /// Where the contexts of other clusters are.
    pub kubeconfig: Option<PathBuf>,
    pub terraform_state: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Create,
    Update,
    Repair,
    Adopt,
    Recreate,
    Prune,
    /// It leaves the inventory and stays in the cluster.
    Keep,
    HandedOver,
    Unchanged,
}

pub struct Change {
    pub id: ObjectId,
    pub action: Action,
    pub reason: String,
    /// What to apply, for an action that does.
    pub object: Option<Object>,
}

/// A change in the config that isn't made, because Argo CD syncs what it is for.
#[derive(Clone, Serialize)]
pub struct NotMade {
    pub unit: String,
    pub change: String,
    pub application: String,
}

/// What becomes of the config's `admin_password` while Argo CD syncs its own release.
pub enum HandedOverPassword {
    /// These keys are set in this Secret.
    Rotate(ObjectId, serde_json::Value),
    HeldInGit,
}

#[derive(Default)]
pub struct UnitPlan {
    pub name: String,
    pub needs: Vec<String>,
    pub changes: Vec<Change>,
    /// The chart's hooks, if it was rendered.
    pub hooks: Vec<Object>,
    /// The hook events to run.
    pub events: Vec<Event>,
    /// A release that has left the config.
    pub is_leaving: bool,
    /// The Application that syncs this release.
    pub handed_over_to: Option<ObjectId>,
    pub not_made: Vec<NotMade>,
    pub password: Option<HandedOverPassword>,
}

pub struct Plan {
    pub address: Bootstrap,
    pub stored: Option<Stored>,
    /// The state to save before any object is written.
    pub next: State,
    /// Whether `next` is worth saving even if no object changes.
    pub changes_state: bool,
    pub units: Vec<UnitPlan>,
    /// Those that must be made, and that the config doesn't list as objects.
    pub namespaces: BTreeSet<String>,
    pub live: Live,
    /// What could take workloads down, and so needs a yes.
    pub dangers: Vec<String>,
    pub notes: Vec<String>,
    pub retired: Vec<HelmRelease>,
    /// The objects of those releases, as their charts wrote them.
    pub declared: BTreeMap<ObjectId, serde_json::Value>,
    pub unregistered: Vec<Unregistered>,
    pub options: Options,
}

impl Action {
    pub fn applies(self) -> bool {
        self <= Self::Recreate
    }

    pub fn writes(self) -> bool {
        self <= Self::Prune
    }
}

impl Change {
    pub fn new(id: &ObjectId, action: Action, reason: impl Into<String>) -> Self {
        Self { id: id.clone(), action, reason: reason.into(), object: None }
    }
}

impl UnitPlan {
    pub fn with(&self, action: Action) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(move |change| change.action == action)
    }

    /// The hooks that this run creates.
    pub fn due_hooks(&self) -> impl Iterator<Item = &Object> {
        self.hooks
            .iter()
            .filter(|object| object.hook().is_some_and(|hook| hook.events.iter().any(|e| self.events.contains(e))))
    }
}

impl Plan {
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.units.iter().flat_map(|unit| &unit.changes)
    }

    /// Whether anything but the state would be written.
    pub fn changes_cluster(&self) -> bool {
        self.changes().any(|change| change.action.writes())
            || self.units.iter().any(|unit| unit.due_hooks().next().is_some())
            || !self.retired.is_empty()
            || !self.unregistered.is_empty()
    }

    /// The Applications that `--reclaim` takes objects from.
    pub fn overruled(&self) -> BTreeSet<ObjectId> {
        let taken = self.changes().filter(|change| self.options.reclaim && change.action.applies());
        taken.filter_map(|change| self.live.synced_by(&change.id)).collect()
    }

    /// What the run changes of all that comparisons depend on, both as it was and as it will be.
    pub fn changed_inputs(&self) -> Vec<Input> {
        let mut inputs = Vec::new();
        for change in self.changes().filter(|change| change.action.writes()) {
            let sides = [self.live.get(&change.id), change.object.as_ref().map(|object| &object.body)];
            for side in sides.into_iter().flatten() {
                inputs.extend(Input::of(&change.id, side, &self.address.namespace));
            }
        }
        inputs
    }

    pub fn writes(&self) -> bool {
        self.changes_state || self.changes_cluster()
    }
}
