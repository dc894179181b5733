//! An ApplicationSet: the fields that argoboot reads.

use serde::Deserialize;

use super::Metadata;
use crate::k8s::object::ObjectId;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ApplicationSet {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub sync_policy: SyncPolicy,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SyncPolicy {
    pub preserve_resources_on_deletion: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    conditions: Vec<Condition>,
    /// Its Applications. The list can lag, and a long one is cut short.
    pub resources: Vec<Generated>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    r#type: String,
    status: String,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Generated {
    pub name: String,
}

impl ApplicationSet {
    /// Any value asks for a refresh. It stays while generating fails.
    pub const REFRESH_ANNOTATION: &str = "argocd.argoproj.io/application-set-refresh";

    pub fn id(&self) -> ObjectId {
        super::set_id(&self.metadata.namespace, &self.metadata.name)
    }

    fn condition(&self, name: &str) -> Option<&Condition> {
        self.status
            .conditions
            .iter()
            .find(|condition| condition.r#type == name && condition.status == "True")
    }

    pub fn error(&self) -> Option<&Condition> {
        self.condition("ErrorOccurred")
    }

    pub fn is_up_to_date(&self) -> bool {
        self.condition("ResourcesUpToDate").is_some()
    }
}
