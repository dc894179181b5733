//! The cluster that a chart sees when there is none: the same one that `helm template` assumes.

use anyhow::Result;

use super::semver::Version;
use super::{ClusterView, Lookup};

pub const DEFAULT_KUBE_VERSION: &str = "1.36.0";

const BUILT_IN_APIS: &str = "admissionregistration.k8s.io/v1,v1alpha1,v1beta1 internal.apiserver.k8s.io/v1alpha1 \
    apps/v1,v1beta1,v1beta2 authentication.k8s.io/v1,v1alpha1,v1beta1 authorization.k8s.io/v1,v1beta1 \
    autoscaling/v1,v2 batch/v1,v1beta1 certificates.k8s.io/v1,v1beta1,v1alpha1 \
    coordination.k8s.io/v1alpha2,v1beta1,v1 discovery.k8s.io/v1,v1beta1 events.k8s.io/v1,v1beta1 extensions/v1beta1 \
    flowcontrol.apiserver.k8s.io/v1,v1beta1,v1beta2,v1beta3 networking.k8s.io/v1,v1beta1 \
    node.k8s.io/v1,v1alpha1,v1beta1 policy/v1,v1beta1 rbac.authorization.k8s.io/v1,v1beta1,v1alpha1 \
    resource.k8s.io/v1,v1beta2,v1beta1,v1alpha3 scheduling.k8s.io/v1alpha2,v1beta1,v1 \
    storage.k8s.io/v1beta1,v1,v1alpha1 storagemigration.k8s.io/v1beta1 apiextensions.k8s.io/v1beta1,v1";

pub struct Offline {
    kube_version: String,
    api_versions: Vec<String>,
}

impl Offline {
    pub fn new(kube_version: &str) -> Result<Self> {
        kube_version.parse::<Version>()?;
        let groups = BUILT_IN_APIS.split(' ').filter_map(|entry| entry.split_once('/'));
        let named = groups.flat_map(|(group, versions)| versions.split(',').map(move |v| format!("{group}/{v}")));
        let kube_version = format!("v{}", kube_version.trim_start_matches('v'));
        Ok(Self {
            kube_version,
            api_versions: std::iter::once("v1".into()).chain(named).collect(),
        })
    }
}

impl ClusterView for Offline {
    fn kube_version(&self) -> &str {
        &self.kube_version
    }

    fn api_versions(&self) -> &[String] {
        &self.api_versions
    }

    fn lookup(&self, _: &Lookup) -> Result<serde_json::Value> {
        Ok(serde_json::Value::Null)
    }
}
