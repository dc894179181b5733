//! What argoboot knows of Argo CD: its objects as types, its components, and the marks that its syncs leave.

mod application;
mod application_set;
mod apps;
pub mod clusters;
mod component;
mod hand_over;
mod input;
pub mod key_material;
mod metadata;
pub mod password;
pub mod redis;
pub mod repositories;
mod source;
pub mod spoke;

pub use application::{Application, Health, Phase, Resource, SyncStatus};
pub use application_set::ApplicationSet;
pub use apps::{Apps, Home, workloads};
pub use component::Component;
pub use hand_over::{SYNC_MANAGER, TRACKING_ANNOTATION, marked_by};
pub use input::{Input, Registration};
pub use metadata::{Metadata, REFRESH_MANAGER};

use serde_json::Value;

use crate::k8s::object::ObjectId;
use crate::support::json::Fields;

pub const API_VERSION: &str = "argoproj.io/v1alpha1";
pub const APPLICATION_CRD: &str = "applications.argoproj.io";
pub const SET_CRD: &str = "applicationsets.argoproj.io";
pub const PROJECT_CRD: &str = "appprojects.argoproj.io";
pub const ARGOCD_SECRET: &str = "argocd-secret";
pub const INITIAL_SECRET: &str = "argocd-initial-admin-secret";
pub const SETTINGS: &str = "argocd-cm";
pub const PARAMETERS: &str = "argocd-cmd-params-cm";
pub const SIGNING_KEY: &str = "server.secretkey";
/// The address under which Argo CD knows the cluster that it runs on.
pub const IN_CLUSTER: &str = "https://kubernetes.default.svc";
/// Says whether a Secret registers a cluster, a repository or a credential template.
pub const TYPE_LABEL: &str = "argocd.argoproj.io/secret-type";
/// Makes the deletion of an Application delete what it deployed. It may have a suffix, such as `/background`.
pub const CASCADE_FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";
/// Holds a hook until its sync has seen it end.
pub const HOOK_FINALIZER: &str = "argocd.argoproj.io/hook-finalizer";

/// With an empty `name`, all of them in the namespace.
pub fn application_id(namespace: &str, name: &str) -> ObjectId {
    ObjectId::new(API_VERSION, "Application", namespace, name)
}

pub fn set_id(namespace: &str, name: &str) -> ObjectId {
    ObjectId::new(API_VERSION, "ApplicationSet", namespace, name)
}

pub fn project_id(namespace: &str, name: &str) -> ObjectId {
    ObjectId::new(API_VERSION, "AppProject", namespace, name)
}

/// The URL in `argocd-cm`, unless it is the chart's default, which is only an example.
pub fn public_url(settings: &Value) -> Option<String> {
    let url = settings.text("/data/url");
    (!["", "https://argocd.example.com"].contains(&url)).then(|| url.to_owned())
}
