//! What the state holds of a release: enough to tell that it needn't be rendered again, and to remove it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::k8s::object::ObjectId;

/// As under Helm, a release is its namespace and its name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReleaseId {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ReleaseRecord {
    /// Its key in the config, which is only a label.
    pub key: String,
    pub chart: String,
    pub pin: ChartPin,
    /// The hash of where the pin was resolved.
    pub source: String,
    /// The hash of the chart's digest and the values. A new one makes a new revision. Format 1 has none.
    pub values: Option<String>,
    /// The hash of all that the config puts into the objects, which is more than the values.
    pub inputs: String,
    pub revision: u32,
    pub rendered_at: jiff::Timestamp,
    pub seed: SeedUse,
    pub argoboot_version: String,
    pub kube_version: String,
    pub answers: Answers,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared: Vec<SharedObject>,
    /// The install and upgrade hooks that may have left an object behind.
    pub hooks: Vec<ObjectId>,
    pub hooks_hash: String,
    /// The hooks of this revision that haven't succeeded yet.
    pub hooks_due: Vec<HookEvent>,
    /// The Secret that holds its delete hooks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delete_hooks: Option<ObjectId>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub crds_only: bool,
    /// A rollback kept some of its objects as the failed run had made them, so it has to be rendered again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_half_undone: bool,
    /// Of its last render, masked. They hold for as long as it needn't be rendered again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// For Argo CD: where people reach it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ChartPin {
    pub version: String,
    pub digest: String,
}

/// How the seed of a release's generated values follows from its seed Secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SeedUse {
    /// The Secret's value is hashed with the chart and the values.
    Mixed,
    /// The Secret's value is the seed that format 1 had, until the chart or the values change.
    Inherited,
    /// There is no Secret yet. Format 1 derived the seed from these, and the state's key.
    Format1 { inputs: String, revision: u32 },
}

/// What a render asked the cluster, and what it was told. While that holds, rendering again gives the same objects.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Answers {
    pub apis: BTreeMap<String, bool>,
    /// The hash of the whole list of APIs, if the chart may have read that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_list: Option<String>,
    /// Each object or list, and the hash of what was found.
    pub lookups: Vec<(ObjectId, String)>,
}

/// An object that the release renders too, and that another unit has in the inventory.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SharedObject {
    pub id: ObjectId,
    pub hash: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HookEvent {
    PreInstall,
    PostInstall,
    PreUpgrade,
    PostUpgrade,
    PreDelete,
    PostDelete,
    PreRollback,
    PostRollback,
    #[serde(alias = "test-success")]
    Test,
}

impl HookEvent {
    pub const INSTALL: [Self; 2] = [Self::PreInstall, Self::PostInstall];
    pub const UPGRADE: [Self; 2] = [Self::PreUpgrade, Self::PostUpgrade];
    pub const DELETE: [Self; 2] = [Self::PreDelete, Self::PostDelete];

    pub fn is_before_objects(self) -> bool {
        matches!(self, Self::PreInstall | Self::PreUpgrade | Self::PreDelete)
    }
}

impl std::fmt::Display for HookEvent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

impl std::fmt::Display for ReleaseId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
