//! What has to hold for a bootstrap to be ready. The state keeps these, so that `status` needs no config.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Object, Role};
use crate::argocd::Component;
use crate::cluster::Discovery;
use crate::config::Config;
use crate::config::spec::AppWait;
use crate::json::Fields;
use crate::object::{Kind, ObjectId};

pub const ARGOCD_SECRET: &str = "argocd-secret";
pub const SIGNING_KEY: &str = "server.secretkey";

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
    /// A Certificate that is ready for these hosts, each as `host_digest` gives it.
    Hosts(Vec<String>),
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
        if let Self::Apps(depth) = self { Some(*depth) } else { None }
    }
}

/// A host name may come from a secret, so the state holds only this.
pub fn host_digest(host: &Value) -> String {
    crate::helm::fetch::digest(host.text("").as_bytes()).chars().rev().take(8).collect()
}

impl Check {
    pub fn own(id: &ObjectId) -> Self {
        Self { id: id.clone(), rule: Rule::Own }
    }

    pub fn signing_key(namespace: &str) -> Self {
        Self { id: ObjectId::secret(namespace, ARGOCD_SECRET), rule: Rule::Keys(vec![SIGNING_KEY.into()]) }
    }

    /// With the version, kind and scope that the cluster serves it under, or `None` if it doesn't.
    pub fn resolved(&self, discovery: &Discovery) -> Option<Self> {
        let resource = discovery.find(&self.id)?;
        let namespace = if resource.is_namespaced { &self.id.namespace } else { "" };
        Some(Self {
            id: ObjectId::new(&resource.api.api_version, &resource.api.kind, namespace, &self.id.name),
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

pub fn inferred(object: &Object, is_argocd: bool) -> Vec<Check> {
    let (id, body) = (&object.id, &object.body);
    let tls = |name: &str| Check { id: ObjectId::secret(&id.namespace, name), rule: Rule::Tls };
    let component = if is_argocd { Component::of(body) } else { None };
    match id.known_kind() {
        _ if object.hook().is_some() => vec![],
        kind if kind.is_workload() && component.is_some_and(Component::is_essential) => {
            let mut checks = vec![Check { id: id.clone(), rule: Rule::Serving }];
            if component == Some(Component::Server) && body.at("/spec/replicas") != 0 {
                checks.push(Check::signing_key(&id.namespace));
            }
            checks
        }
        kind if kind.is_workload() => vec![Check::own(id)],
        kind if kind.is_app() => match object.role {
            Role::RootApp(wait) => for_app(id, wait),
            _ => for_app(id, AppWait::default()),
        },
        Kind::Certificate => vec![Check::own(id), tls(body.text("/spec/secretName"))],
        // ingress-shim makes a Certificate for each TLS entry that has hosts, named after its Secret.
        Kind::Ingress
            if ["issuer", "cluster-issuer"]
                .iter()
                .any(|key| body.annotation(&format!("cert-manager.io/{key}")).is_some()) =>
        {
            let entries = body.items("/spec/tls").iter().filter(|entry| !entry.items("/hosts").is_empty());
            let checks = entries.filter(|entry| !entry.text("/secretName").is_empty()).flat_map(|entry| {
                let certificate =
                    ObjectId::new("cert-manager.io/v1", "Certificate", &id.namespace, entry.text("/secretName"));
                let rule = Rule::Hosts(entry.items("/hosts").iter().map(host_digest).collect());
                [Check { id: certificate, rule }, tls(entry.text("/secretName"))]
            });
            checks.collect()
        }
        _ => vec![],
    }
}

pub fn for_app(id: &ObjectId, wait: AppWait) -> Vec<Check> {
    let depth = match wait {
        AppWait::False => return Vec::new(),
        AppWait::Root => Depth::Root,
        AppWait::True => Depth::Tree,
        AppWait::All => Depth::All,
    };
    vec![Check { id: id.clone(), rule: Rule::Apps(depth) }]
}

/// The config's `wait` entries. A kind has no version here, since its CRD may not exist yet.
pub fn configured(config: &Config) -> Vec<Check> {
    let checks = config.spec.wait.iter().map(|entry| {
        let path = entry.secret.as_deref().or(entry.name.as_deref()).unwrap_or_default();
        let (namespace, name) = path.split_once('/').unwrap_or((config.namespace(), path));
        match &entry.kind {
            None => Check { id: ObjectId::secret(namespace, name), rule: Rule::Keys(entry.keys.clone()) },
            Some(kind) => Check {
                id: ObjectId::new("", kind, namespace, name),
                rule: entry.condition.clone().map_or(Rule::Own, Rule::Condition),
            },
        }
    });
    checks.collect()
}
