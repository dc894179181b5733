//! What names a Kubernetes object, and the kinds that argoboot treats specially.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::support::json::Fields;

/// The field manager of every apply.
pub const MANAGER: &str = "argoboot";
/// The field manager of the top-level `patches`.
pub const PATCH_MANAGER: &str = "argoboot-patch";
/// Each ends in `.k8s.io`, as the groups of some CRDs do too.
const BUILT_IN_GROUPS: &str = "admissionregistration apiextensions apiregistration authentication authorization \
    certificates coordination discovery events flowcontrol.apiserver internal.apiserver metrics networking node \
    rbac.authorization resource scheduling storage storagemigration";
/// Holds the bootstrap's name on each object that it owns.
pub const OWNER_LABEL: &str = "argoboot/bootstrap";
/// Holds the name given with `-e`, so that it outlives a lost state.
pub const OVERLAY_ANNOTATION: &str = "argoboot/env";

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The annotations in which tools keep a copy of the whole object, secrets and all.
pub const COPIES: [&str; 4] = [
    LAST_APPLIED,
    "kapp.k14s.io/original",
    "objectset.rio.cattle.io/applied",
    "banzaicloud.com/last-applied",
];

/// Ordered and compared without its version, since one object is served under several.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectId {
    pub api_version: String,
    pub kind: String,
    /// Empty for a cluster-scoped object.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    ApiService,
    Application,
    ApplicationSet,
    AppProject,
    Certificate,
    ClusterRole,
    ConfigMap,
    Crd,
    DaemonSet,
    Deployment,
    Ingress,
    Job,
    Namespace,
    Pod,
    Secret,
    Service,
    StatefulSet,
    Volume,
    VolumeClaim,
    Webhooks,
    Other,
}

impl ObjectId {
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn of(body: &Value) -> Self {
        Self::new(
            body.text("/apiVersion"),
            body.text("/kind"),
            body.text("/metadata/namespace"),
            body.name(),
        )
    }

    pub fn secret(namespace: &str, name: &str) -> Self {
        Self::new("v1", "Secret", namespace, name)
    }

    pub fn namespace(name: &str) -> Self {
        Self::new("v1", "Namespace", "", name)
    }

    pub fn crd(name: &str) -> Self {
        Self::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", name)
    }

    /// Stands for every object of a kind in a namespace, or in all of them if that is empty.
    pub fn all(api_version: &str, kind: &str, namespace: &str) -> Self {
        Self::new(api_version, kind, namespace, "")
    }

    pub fn named(&self, name: &str) -> Self {
        Self {
            name: name.into(),
            ..self.clone()
        }
    }

    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn known_kind(&self) -> Kind {
        match (self.group(), self.kind.as_str()) {
            ("", "ConfigMap") => Kind::ConfigMap,
            ("", "Namespace") => Kind::Namespace,
            ("", "PersistentVolume") => Kind::Volume,
            ("", "PersistentVolumeClaim") => Kind::VolumeClaim,
            ("", "Pod") => Kind::Pod,
            ("", "Secret") => Kind::Secret,
            ("", "Service") => Kind::Service,
            ("admissionregistration.k8s.io", "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration") => {
                Kind::Webhooks
            }
            ("apiextensions.k8s.io", "CustomResourceDefinition") => Kind::Crd,
            ("apiregistration.k8s.io", "APIService") => Kind::ApiService,
            ("apps", "DaemonSet") => Kind::DaemonSet,
            ("apps", "Deployment") => Kind::Deployment,
            ("apps", "StatefulSet") => Kind::StatefulSet,
            ("argoproj.io", "Application") => Kind::Application,
            ("argoproj.io", "ApplicationSet") => Kind::ApplicationSet,
            ("argoproj.io", "AppProject") => Kind::AppProject,
            ("batch", "Job") => Kind::Job,
            ("cert-manager.io", "Certificate") => Kind::Certificate,
            ("networking.k8s.io", "Ingress") => Kind::Ingress,
            ("rbac.authorization.k8s.io", "ClusterRole") => Kind::ClusterRole,
            _ => Kind::Other,
        }
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.known_kind() == kind
    }

    /// Whether a CRD serves it, as far as its group tells.
    pub fn is_custom(&self) -> bool {
        let group = self.group();
        let is_built_in = |name: &str| BUILT_IN_GROUPS.split_whitespace().any(|known| known == name);
        group.contains('.') && !group.strip_suffix(".k8s.io").is_some_and(is_built_in)
    }

    fn key(&self) -> (&str, &str, &str, &str) {
        (&self.kind, &self.namespace, &self.name, self.group())
    }
}

impl Kind {
    pub fn is_workload(self) -> bool {
        matches!(self, Self::Deployment | Self::StatefulSet | Self::DaemonSet)
    }

    pub fn is_app(self) -> bool {
        matches!(self, Self::Application | Self::ApplicationSet)
    }

    /// Deleting one of these can delete what Argo CD deployed.
    pub fn is_argocd_resource(self) -> bool {
        matches!(self, Self::Application | Self::ApplicationSet | Self::AppProject)
    }

    /// Deleting one of these deletes data with it, so argoboot never does.
    pub fn holds_data(self) -> bool {
        matches!(self, Self::Namespace | Self::Crd | Self::VolumeClaim | Self::Volume)
    }
}

impl PartialEq for ObjectId {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for ObjectId {}

impl PartialOrd for ObjectId {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for ObjectId {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.key().cmp(&other.key())
    }
}

impl std::fmt::Display for ObjectId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.namespace.as_str(), self.name.as_str()) {
            ("", "") => write!(f, "{} objects", self.kind),
            (namespace, "") => write!(f, "{} objects in {namespace}", self.kind),
            ("", name) => write!(f, "{} {name}", self.kind),
            (namespace, name) => write!(f, "{} {namespace}/{name}", self.kind),
        }
    }
}
