//! An Application: the fields that argoboot reads, and what they mean.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::source::Sources;
use super::{CASCADE_FINALIZER, Metadata};
use crate::k8s::object::ObjectId;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Application {
    pub metadata: Metadata,
    pub spec: Spec,
    /// A sync that has been asked for and hasn't ended.
    pub operation: Option<Value>,
    pub status: Status,
}

#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub project: String,
    pub destination: Destination,
    pub sync_policy: SyncPolicy,
    #[serde(flatten)]
    pub sources: Sources,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Destination {
    pub server: String,
    pub name: String,
    pub namespace: String,
}

#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct SyncPolicy {
    automated: Option<Automated>,
    pub sync_options: Vec<String>,
}

#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Automated {
    enabled: Option<bool>,
    pub prune: bool,
    pub self_heal: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub sync: Comparison,
    pub health: HealthReport,
    pub conditions: Vec<Condition>,
    pub resources: Vec<Resource>,
    pub operation_state: Option<OperationState>,
    /// When the last comparison with the newest commit began.
    pub reconciled_at: Option<Timestamp>,
    source_type: String,
    source_types: Vec<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Comparison {
    /// None until Argo CD has looked at it.
    pub status: Option<SyncStatus>,
    compared_to: ComparedTo,
    #[serde(flatten)]
    revisions: Revisions,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ComparedTo {
    destination: Destination,
    #[serde(flatten)]
    sources: Sources,
}

#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(default)]
struct Revisions {
    revision: String,
    revisions: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
pub enum SyncStatus {
    Synced,
    OutOfSync,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct HealthReport {
    pub status: Health,
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
pub enum Health {
    Healthy,
    Progressing,
    Degraded,
    Suspended,
    Missing,
    #[default]
    #[serde(other)]
    Unknown,
}

/// These have no status: they are there or they aren't.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub r#type: String,
    pub message: String,
}

/// One object that the Application deploys, or has deployed.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Resource {
    group: String,
    version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub status: Option<SyncStatus>,
    /// From Argo CD 3, absent by default.
    pub health: Option<HealthReport>,
    pub hook: bool,
    /// Set on hooks too.
    requires_pruning: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OperationState {
    pub phase: Phase,
    pub message: String,
    pub retry_count: u64,
    operation: Operation,
    sync_result: SyncResult,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Operation {
    initiated_by: Initiator,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Initiator {
    automated: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct SyncResult {
    resources: Vec<ResourceResult>,
    #[serde(flatten)]
    revisions: Revisions,
    #[serde(flatten)]
    sources: Sources,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceResult {
    group: String,
    version: String,
    pub kind: String,
    namespace: String,
    pub name: String,
    pub message: String,
    /// Empty unless it is a hook.
    pub hook_type: String,
    hook_phase: Phase,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
pub enum Phase {
    Running,
    Terminating,
    Succeeded,
    #[serde(alias = "Error")]
    Failed,
    #[default]
    #[serde(other)]
    Unknown,
}

impl Application {
    pub const REFRESH_ANNOTATION: &str = "argocd.argoproj.io/refresh";

    pub fn id(&self) -> ObjectId {
        super::application_id(&self.metadata.namespace, &self.metadata.name)
    }

    /// None unless it syncs automatically.
    pub fn automated(&self) -> Option<&Automated> {
        self.spec
            .sync_policy
            .automated
            .as_ref()
            .filter(|automated| automated.enabled != Some(false))
    }

    pub fn errors(&self) -> impl Iterator<Item = &Condition> {
        self.status
            .conditions
            .iter()
            .filter(|condition| condition.r#type.ends_with("Error"))
    }

    /// Argo CD leaves such an Application alone, and answers no refresh.
    pub fn is_paused(&self) -> bool {
        self.metadata.annotation("argocd.argoproj.io/skip-reconcile") == "true"
    }

    pub fn cascades(&self) -> bool {
        self.metadata
            .finalizers
            .iter()
            .any(|finalizer| finalizer.starts_with(CASCADE_FINALIZER))
    }

    pub fn renders_a_chart(&self) -> bool {
        self.status.source_type == "Helm" || self.status.source_types.iter().any(|kind| kind == "Helm")
    }

    /// With a hydrator, the source that is compared and synced is derived, and isn't in the spec.
    fn has_other_sources(&self, than: &Sources) -> bool {
        !self.spec.rest.contains_key("sourceHydrator") && self.spec.sources.differ_from(than)
    }

    /// An Application has no observedGeneration, so this is how a status for an older spec shows.
    pub fn is_compared(&self) -> bool {
        let (compared, wanted) = (&self.status.sync.compared_to, &self.spec.destination);
        let seen = &compared.destination;
        // Older versions fill in the server from the name, so only what both sides give is compared.
        let pairs = [
            (&seen.server, &wanted.server),
            (&seen.name, &wanted.name),
            (&seen.namespace, &wanted.namespace),
        ];
        let has_moved = pairs
            .iter()
            .any(|(seen, wanted)| !seen.is_empty() && !wanted.is_empty() && seen != wanted);
        self.status.sync.status.is_some() && !has_moved && !self.has_other_sources(&compared.sources)
    }

    pub fn phase(&self) -> Option<Phase> {
        self.status.operation_state.as_ref().map(|state| state.phase)
    }

    pub fn is_syncing(&self) -> bool {
        self.operation.is_some() || matches!(self.phase(), Some(Phase::Running | Phase::Terminating))
    }

    /// A sync that has failed at least once, and will be tried again.
    pub fn retrying_sync(&self) -> Option<&OperationState> {
        self.status
            .operation_state
            .as_ref()
            .filter(|state| state.phase == Phase::Running && state.retry_count > 0)
    }

    /// An automatic sync keeps the source that it began with through all its retries, and holds up the next.
    pub fn retries_an_old_source(&self) -> bool {
        self.retrying_sync().is_some_and(|state| {
            state.operation.initiated_by.automated && self.has_other_sources(&state.sync_result.sources)
        })
    }

    /// Whether a sync has yet to apply its first object, so that nothing tells whether it can.
    pub fn sync_is_starting(&self) -> bool {
        let has_applied =
            |state: &OperationState| state.phase == Phase::Running && !state.sync_result.resources.is_empty();
        self.is_syncing() && !self.status.operation_state.as_ref().is_some_and(has_applied)
    }

    /// The last sync, if it failed and that still matters. Argo CD starts no sync for an app that is Synced, so an old
    /// failure can stay in the status long after what failed has left the spec or Git.
    pub fn failed_sync(&self) -> Option<&OperationState> {
        let state = self.status.operation_state.as_ref()?;
        if state.phase != Phase::Failed || self.is_syncing() || self.has_other_sources(&state.sync_result.sources) {
            return None;
        }
        let has_moved_on = self.status.sync.status == Some(SyncStatus::Synced)
            && self.status.sync.revisions != state.sync_result.revisions;
        // A hook is no part of the comparison, so being Synced says nothing about it.
        if has_moved_on && state.failed_hook().is_none() {
            None
        } else {
            Some(state)
        }
    }

    pub fn hooks_of_last_sync(&self) -> impl Iterator<Item = ObjectId> {
        let results = self
            .status
            .operation_state
            .iter()
            .flat_map(|state| &state.sync_result.resources);
        let hooks = results.filter(|result| !result.hook_type.is_empty());
        hooks.map(|hook| object_id(&hook.group, &hook.version, &hook.kind, &hook.namespace, &hook.name))
    }

    /// Whether Git has this object, by the last comparison.
    pub fn deploys(&self, id: &ObjectId) -> bool {
        self.status
            .resources
            .iter()
            .any(|resource| resource.is(id) && !resource.has_left_git())
    }
}

impl Destination {
    /// Its cluster's name, or else its URL.
    pub fn address(&self) -> &str {
        if self.name.is_empty() {
            self.server.trim_end_matches('/')
        } else {
            &self.name
        }
    }
}

impl OperationState {
    pub fn failed_hook(&self) -> Option<&ResourceResult> {
        self.sync_result
            .resources
            .iter()
            .find(|result| !result.hook_type.is_empty() && result.hook_phase == Phase::Failed)
    }
}

impl Resource {
    pub fn id(&self) -> ObjectId {
        object_id(&self.group, &self.version, &self.kind, &self.namespace, &self.name)
    }

    /// Argo CD can give a cluster-scoped object its app's namespace.
    fn is(&self, id: &ObjectId) -> bool {
        self.name == id.name
            && self.kind == id.kind
            && self.group == id.group()
            && (self.namespace == id.namespace || id.namespace.is_empty())
    }

    pub fn has_left_git(&self) -> bool {
        self.requires_pruning && !self.hook
    }
}

fn object_id(group: &str, version: &str, kind: &str, namespace: &str, name: &str) -> ObjectId {
    ObjectId::new(
        format!("{group}/{version}").trim_start_matches('/'),
        kind,
        namespace,
        name,
    )
}
