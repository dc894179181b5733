//! What has to hold for a bootstrap to be ready. The state keeps these, so that `status` needs no config.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::cluster::Discovery;
use crate::k8s::object::{Kind, ObjectId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Check {
    pub id: ObjectId,
    pub rule: Rule,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    /// Whatever ready means for the kind.
    Own,
    /// A workload that Argo CD can't do without: rolled out, with at least one pod.
    Serving,
    Keys(Vec<String>),
    /// A Secret with a key and a certificate that isn't a temporary one.
    Tls,
    Condition(String),
    /// A Certificate that is ready, with each of these among its hosts and its issuer, as `digest` gives them.
    #[serde(rename = "hosts")]
    FromIngress(Vec<String>),
    /// An Application or ApplicationSet, with those below it.
    Apps(Depth),
}

/// How far down a tree of apps readiness reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Depth {
    Root,
    /// The root, and what a root set generates, is deployed. The rest is compared with no error.
    Tree,
    /// Every app is deployed.
    All,
}

impl Rule {
    pub fn depth(&self) -> Option<Depth> {
        if let Self::Apps(depth) = self {
            Some(*depth)
        } else {
            None
        }
    }

    /// A name may come from a secret, so the state holds only this.
    pub fn digest(name: &str) -> String {
        hex::encode(Sha256::digest(name)).chars().rev().take(8).collect()
    }

    pub fn issuer_digest(kind: &str, name: &str) -> String {
        Self::digest(&format!("{kind}/{name}"))
    }
}

impl Check {
    pub fn own(id: &ObjectId) -> Self {
        Self {
            id: id.clone(),
            rule: Rule::Own,
        }
    }

    /// With the version, kind and scope that the cluster serves it under, or `None` if it doesn't.
    pub fn resolved(&self, discovery: &Discovery) -> Option<Self> {
        let resource = discovery.find(&self.id)?;
        let namespace = if resource.is_namespaced { &self.id.namespace } else { "" };
        let id = ObjectId::new(&resource.api.api_version, &resource.api.kind, namespace, &self.id.name);
        Some(Self {
            id,
            rule: self.rule.clone(),
        })
    }

    /// Whether it is judged with the tree of apps, and not by itself. It has to be resolved.
    pub fn is_for_tree(&self) -> bool {
        self.id.known_kind().is_app() && matches!(self.rule, Rule::Own | Rule::Apps(_))
    }

    /// Whether it may depend on what the root apps install, so that nothing may wait behind it.
    pub fn comes_last(&self) -> bool {
        self.rule == Rule::Tls || self.id.is(Kind::Certificate) || self.id.known_kind().is_argocd_resource()
    }
}
