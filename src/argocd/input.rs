//! The objects that an Application's comparison depends on. Argo CD doesn't compare again when one of them changes.

use serde_json::Value;

use super::{Application, Component, IN_CLUSTER, TYPE_LABEL};
use crate::k8s::object::{Kind, ObjectId};
use crate::support::json::Fields;

const SETTINGS: [&str; 5] = [
    "argocd-cm",
    "argocd-cmd-params-cm",
    "argocd-tls-certs-cm",
    "argocd-ssh-known-hosts-cm",
    "argocd-gpg-keys-cm",
];

#[derive(Clone)]
pub enum Input {
    App(ObjectId),
    Project(String),
    Cluster(Registration),
    Repository {
        url: String,
        is_prefix: bool,
        holds_charts: bool,
    },
    /// Argo CD's own settings, or a component that does the comparing.
    Settings,
}

/// What a cluster secret registers.
#[derive(Clone)]
pub struct Registration {
    pub name: String,
    server: String,
}

/// As Argo CD matches URLs, and less the scheme that a registry may be given with.
fn normalise(url: &str) -> String {
    url.trim()
        .trim_start_matches("oci://")
        .trim_end_matches('/')
        .trim_end_matches(".git")
        .to_lowercase()
}

impl Registration {
    pub fn is_spoke(&self) -> bool {
        self.server != IN_CLUSTER
    }

    pub fn is_destination_of(&self, application: &Application) -> bool {
        self.addresses().contains(&application.spec.destination.address())
    }

    /// The two ways for an Application to name it.
    pub fn addresses(&self) -> [&str; 2] {
        [&self.name, &self.server]
    }
}

impl Input {
    /// `object` is whole, and `namespace` is Argo CD's.
    pub fn of(id: &ObjectId, object: &Value, namespace: &str) -> Option<Self> {
        match id.known_kind() {
            kind if kind.is_app() => Some(Self::App(id.clone())),
            _ if id.namespace != namespace => None,
            Kind::AppProject => Some(Self::Project(id.name.clone())),
            Kind::ConfigMap if SETTINGS.contains(&id.name.as_str()) => Some(Self::Settings),
            Kind::Secret => Self::of_secret(object),
            kind if kind.is_workload() => match Component::of(object)? {
                Component::Controller | Component::RepoServer => Some(Self::Settings),
                _ => None,
            },
            _ => None,
        }
    }

    fn of_secret(secret: &Value) -> Option<Self> {
        let text = |key: &str| secret.secret_text(key).unwrap_or_default();
        match secret.label(TYPE_LABEL)? {
            "cluster" => {
                let name = secret.secret_text("name").unwrap_or_else(|| secret.name().into());
                Some(Self::Cluster(Registration {
                    name,
                    server: text("server").trim_end_matches('/').into(),
                }))
            }
            kind @ ("repository" | "repo-creds") => Some(Self::Repository {
                url: normalise(&text("url")),
                is_prefix: kind == "repo-creds",
                holds_charts: ["helm", "oci"].contains(&text("type").as_str()),
            }),
            _ => None,
        }
    }

    pub fn affects(&self, application: &Application) -> bool {
        match self {
            Self::App(id) => id.name == application.metadata.name && *id == application.id(),
            Self::Project(name) => *name == application.spec.project,
            Self::Cluster(cluster) => cluster.is_destination_of(application),
            Self::Repository {
                url,
                is_prefix,
                holds_charts,
            } => {
                let matches = |source: String| source == *url || (*is_prefix && source.starts_with(url));
                // Any chart may have a dependency there.
                application.spec.sources.urls().map(normalise).any(matches)
                    || (*holds_charts && application.renders_a_chart())
            }
            Self::Settings => true,
        }
    }

    /// A generator can read any cluster or repository, and each generated app is checked against its project.
    pub fn affects_set(&self, set: &ObjectId) -> bool {
        match self {
            Self::App(id) => id == set,
            _ => true,
        }
    }
}
