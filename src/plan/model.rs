//! What a run would do, as plain data. `plan` shows it, and `up` or `down` carries it out.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Warrant;
use super::cascade::Cascade;
use super::patches::Patching;
use super::reservations::Succession;
use crate::argocd::Input;
use crate::k8s::object::ObjectId;
use crate::live::Snapshot;
use crate::render::Object;
use crate::secrets::masking::Masker;
use crate::state::{Bootstrap, Check, HookEvent, Probe, ReleaseId, State, UnitId, UnitKind};

/// What the flags allow a run to take over.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Intent {
    pub adopts: bool,
    pub reclaims: bool,
    pub renames: bool,
}

/// What decisions are made from, the desired objects apart.
#[derive(Clone, Copy)]
pub struct Facts<'f> {
    pub bootstrap: &'f Bootstrap,
    /// With what was recovered, if the state was lost.
    pub previous: &'f State,
    pub has_stored_state: bool,
    pub snapshot: &'f Snapshot,
    pub intent: Intent,
    /// The name given with `-e`.
    pub overlay: Option<&'f str>,
    pub masker: &'f Masker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
    /// Whether it changes depends on a secret that wasn't read.
    Unknown,
    HandedOver,
    Unchanged,
}

pub struct Change {
    pub id: ObjectId,
    pub action: Action,
    pub reason: String,
    pub effect: Effect,
}

/// The write that a change takes.
pub enum Effect {
    None,
    /// With how drift from it will be told.
    Apply(Box<Object>, Probe),
    /// Sets these keys of a Secret that is otherwise Argo CD's.
    SetKeys(Value),
    Patch(Box<Patching>),
    Delete(Warrant),
    /// Deletes a pod, which this StatefulSet then makes anew.
    ReplacePod {
        set: ObjectId,
    },
}

/// A change in the config that isn't made, because Argo CD syncs what it is for.
#[derive(Clone, Serialize)]
pub struct NotMade {
    pub unit: String,
    pub change: String,
    pub application: String,
}

pub struct UnitPlan {
    pub id: UnitId,
    pub kind: UnitKind,
    /// What the output calls it.
    pub label: String,
    pub needs: Vec<UnitId>,
    pub changes: Vec<Change>,
    /// The chart's hooks if it was rendered, or its delete hooks if it is removed.
    pub hooks: Vec<Object>,
    /// The hook events to run.
    pub events: Vec<HookEvent>,
    /// What has to hold for it to be ready.
    pub checks: Vec<Check>,
    /// Whether the config no longer has it.
    pub has_left: bool,
    /// For a unit that goes as a whole.
    pub removal: Option<Removal>,
    /// The Application that syncs this release.
    pub handed_over_to: Option<ObjectId>,
    pub not_made: Vec<NotMade>,
    /// Whether Argo CD sets the admin's password, so that the config's isn't used.
    pub password_is_in_git: bool,
}

/// What removing a whole unit takes, beyond deleting its objects.
pub struct Removal {
    /// The units that it relies on, and so goes before.
    pub relies_on: Vec<UnitId>,
    /// The Secret that holds its delete hooks, which goes last.
    pub store: Option<ObjectId>,
    /// What its hooks may have left behind.
    pub leftovers: Vec<Warrant>,
}

/// A Helm release whose records are put out of Helm's sight.
pub struct Retirement {
    pub release: ReleaseId,
    pub records: Vec<Value>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To make the cluster match the config.
    Converge,
    /// To put back what a failed run has changed.
    RollBack,
    TearDown,
}

pub struct Plan {
    pub purpose: Purpose,
    /// For `down --cascade`.
    pub cascade: Option<Cascade>,
    pub bootstrap: Bootstrap,
    pub intent: Intent,
    /// The state to save before any object is written.
    pub next: State,
    /// Whether `next` is worth saving even if no object changes.
    pub changes_state: bool,
    pub units: Vec<UnitPlan>,
    /// Those that must be made, and that the config doesn't list as objects.
    pub namespaces: BTreeSet<String>,
    /// Why the config seems meant for another cluster, which only `--rename` gets past.
    pub mismatch: Option<String>,
    pub notes: Vec<String>,
    /// What is probably a mistake in the config.
    pub warnings: Vec<String>,
    pub retired: Vec<Retirement>,
    /// The objects of those releases, as their charts wrote them. To save memory they are JSON text, and a CRD has no
    /// `versions`, in which the server sets no default.
    pub declared: BTreeMap<ObjectId, String>,
    /// The other clusters on which Argo CD's service account is made.
    pub unregistered: Vec<String>,
    /// The Applications that `--reclaim` takes objects from.
    pub overruled: BTreeSet<ObjectId>,
    /// What the run changes of all that comparisons depend on, both as it was and as it will be.
    pub changed_inputs: Vec<Input>,
    pub successions: Vec<Succession>,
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
        Self {
            id: id.clone(),
            action,
            reason: reason.into(),
            effect: Effect::None,
        }
    }

    pub fn object(&self) -> Option<&Object> {
        if let Effect::Apply(object, _) = &self.effect {
            Some(object)
        } else {
            None
        }
    }

    pub fn patching(&self) -> Option<&Patching> {
        if let Effect::Patch(patching) = &self.effect {
            Some(patching)
        } else {
            None
        }
    }

    pub fn warrant(&self) -> Option<&Warrant> {
        if let Effect::Delete(warrant) = &self.effect {
            Some(warrant)
        } else {
            None
        }
    }
}

impl UnitPlan {
    pub fn empty(id: &UnitId, label: &str) -> Self {
        Self {
            id: id.clone(),
            kind: UnitKind::of(label),
            label: label.into(),
            needs: Vec::new(),
            changes: Vec::new(),
            hooks: Vec::new(),
            events: Vec::new(),
            checks: Vec::new(),
            has_left: false,
            removal: None,
            handed_over_to: None,
            not_made: Vec::new(),
            password_is_in_git: false,
        }
    }

    pub fn with(&self, action: Action) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(move |change| change.action == action)
    }

    pub fn warrants(&self) -> impl Iterator<Item = &Warrant> {
        self.changes.iter().filter_map(Change::warrant)
    }

    /// The hooks that this run creates.
    pub fn due_hooks(&self) -> impl Iterator<Item = &Object> {
        let is_due = |event: &HookEvent| self.events.contains(event);
        self.hooks
            .iter()
            .filter(move |object| object.hook().is_some_and(|hook| hook.events.iter().any(is_due)))
    }

    pub(super) fn leave_unmade(&mut self, change: impl std::fmt::Display, application: &ObjectId) {
        let (unit, application) = (self.label.clone(), application.name.clone());
        self.not_made.push(NotMade {
            unit,
            change: change.to_string(),
            application,
        });
    }
}

impl Plan {
    pub(super) fn new(facts: Facts<'_>, next: State, units: Vec<UnitPlan>) -> Self {
        Self {
            purpose: Purpose::Converge,
            cascade: None,
            bootstrap: facts.bootstrap.clone(),
            intent: facts.intent,
            next,
            changes_state: true,
            units,
            namespaces: BTreeSet::new(),
            mismatch: None,
            notes: Vec::new(),
            warnings: Vec::new(),
            retired: Vec::new(),
            declared: BTreeMap::new(),
            unregistered: Vec::new(),
            overruled: BTreeSet::new(),
            changed_inputs: Vec::new(),
            successions: Vec::new(),
        }
    }

    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.units.iter().flat_map(|unit| &unit.changes)
    }

    pub fn unit(&self, id: &UnitId) -> Option<&UnitPlan> {
        self.units.iter().find(|unit| unit.id == *id)
    }

    /// Whether anything but the state would be written.
    pub fn changes_cluster(&self) -> bool {
        self.changes().any(|change| change.action.writes())
            || self.units.iter().any(|unit| unit.due_hooks().next().is_some())
            || !self.retired.is_empty()
            || !self.unregistered.is_empty()
    }

    /// Whether some writes have to come first, after which the plan is made again.
    pub fn needs_preparing(&self) -> bool {
        !self.unregistered.is_empty() || !self.overruled.is_empty()
    }

    pub fn writes(&self) -> bool {
        self.changes_state || self.changes_cluster()
    }
}
