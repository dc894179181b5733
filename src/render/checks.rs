//! Which readiness rules apply to an object.

use serde_json::Value;

use super::{Object, Role};
use crate::argocd::{ARGOCD_SECRET, Component, SIGNING_KEY};
use crate::config::Config;
use crate::config::spec::AppWait;
use crate::k8s::object::{Kind, ObjectId};
use crate::state::{Check, Depth, Rule};
use crate::support::json::Fields;

pub fn signing_key(namespace: &str) -> Check {
    Check {
        id: ObjectId::secret(namespace, ARGOCD_SECRET),
        rule: Rule::Keys(vec![SIGNING_KEY.into()]),
    }
}

fn tls(namespace: &str, secret: &str) -> Check {
    Check {
        id: ObjectId::secret(namespace, secret),
        rule: Rule::Tls,
    }
}

pub fn inferred(object: &Object, is_argocd: bool) -> Vec<Check> {
    let (id, body) = (&object.id, &object.body);
    let component = if is_argocd { Component::of(body) } else { None };
    match id.known_kind() {
        _ if object.hook().is_some() => Vec::new(),
        kind if kind.is_workload() && component.is_some_and(Component::is_essential) => {
            let mut checks = vec![Check {
                id: id.clone(),
                rule: Rule::Serving,
            }];
            if component == Some(Component::Server) && body.at("/spec/replicas") != 0 {
                checks.push(signing_key(&id.namespace));
            }
            checks
        }
        kind if kind.is_workload() => vec![Check::own(id)],
        kind if kind.is_app() => match object.role {
            Role::RootApp(wait) => for_app(id, wait),
            _ => for_app(id, AppWait::default()),
        },
        Kind::Certificate => vec![Check::own(id), tls(&id.namespace, body.text("/spec/secretName"))],
        Kind::Ingress => for_ingress(object),
        _ => Vec::new(),
    }
}

/// ingress-shim makes a Certificate for each TLS entry that has hosts, named after its Secret.
fn for_ingress(Object { id, body, .. }: &Object) -> Vec<Check> {
    let mut checks = Vec::new();
    let issuer = issuer_of(body);
    // With this, cert-manager's default issuer is used. These are the words that Go takes for true.
    let is_acme =
        ["1", "t", "T", "true", "True", "TRUE"].contains(&body.annotation("kubernetes.io/tls-acme").unwrap_or(""));
    if issuer.is_none() && !is_acme {
        return checks;
    }
    for entry in body.items("/spec/tls") {
        let (secret, hosts) = (entry.text("/secretName"), entry.items("/hosts"));
        if !secret.is_empty() && !hosts.is_empty() {
            let certificate = ObjectId::new("cert-manager.io/v1", "Certificate", &id.namespace, secret);
            let mut wanted: Vec<String> = hosts.iter().map(|host| Rule::digest(host.text(""))).collect();
            wanted.extend(issuer.clone());
            checks.push(Check {
                id: certificate,
                rule: Rule::FromIngress(wanted),
            });
            checks.push(tls(&id.namespace, secret));
        }
    }
    checks
}

/// The digest of the issuer that an Ingress names.
fn issuer_of(ingress: &Value) -> Option<String> {
    if let Some(name) = ingress.annotation("cert-manager.io/cluster-issuer") {
        return Some(Rule::issuer_digest("ClusterIssuer", name));
    }
    let kind = ingress.annotation("cert-manager.io/issuer-kind").unwrap_or("Issuer");
    Some(Rule::issuer_digest(kind, ingress.annotation("cert-manager.io/issuer")?))
}

pub fn for_app(id: &ObjectId, wait: AppWait) -> Vec<Check> {
    let depth = match wait {
        AppWait::False => return Vec::new(),
        AppWait::Root => Depth::Root,
        AppWait::True => Depth::Tree,
        AppWait::All => Depth::All,
    };
    vec![Check {
        id: id.clone(),
        rule: Rule::Apps(depth),
    }]
}

/// The config's `wait` entries. A kind has no version here, since its CRD may not exist yet.
pub fn configured(config: &Config) -> Vec<Check> {
    let mut checks = Vec::new();
    for entry in &config.spec.wait {
        let path = entry.secret.as_deref().or(entry.name.as_deref()).unwrap_or_default();
        let (namespace, name) = path.split_once('/').unwrap_or((config.namespace(), path));
        checks.push(match &entry.kind {
            None => Check {
                id: ObjectId::secret(namespace, name),
                rule: Rule::Keys(entry.keys.clone()),
            },
            Some(kind) => Check {
                id: ObjectId::new("", kind, namespace, name),
                rule: entry.condition.clone().map_or(Rule::Own, Rule::Condition),
            },
        });
    }
    checks
}
