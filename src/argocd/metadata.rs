//! An app's metadata, without the field sets that make up most of it.

use std::collections::BTreeMap;

use serde::Deserialize;

/// The field manager under which argoboot asks for a refresh, so that any later run can tell its request from others'.
pub const REFRESH_MANAGER: &str = "argoboot-refresh";

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub deletion_timestamp: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<Owner>,
    managed_fields: Vec<FieldManager>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub uid: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct FieldManager {
    manager: String,
}

impl Metadata {
    pub fn annotation(&self, key: &str) -> &str {
        self.annotations.get(key).map_or("", String::as_str)
    }

    /// Argo CD removes `annotation` once it has answered.
    pub fn awaits_our_refresh(&self, annotation: &str) -> bool {
        self.annotations.contains_key(annotation)
            && self.managed_fields.iter().any(|entry| entry.manager == REFRESH_MANAGER)
    }
}
