//! The parts of Argo CD, told by the labels that its chart and its manifests give them.

use serde_json::Value;

use crate::support::json::Fields;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    Server,
    RepoServer,
    Controller,
    SetController,
    Redis,
}

const DEX: &str = "dex-server";
const NAMES: [(&str, Component); 5] = [
    ("server", Component::Server),
    ("repo-server", Component::RepoServer),
    ("application-controller", Component::Controller),
    ("applicationset-controller", Component::SetController),
    ("redis", Component::Redis),
];

fn names_of(object: &Value) -> impl Iterator<Item = &str> {
    [object, object.at("/spec/template")].into_iter().filter_map(|holder| {
        let is_argocd = holder.label("app.kubernetes.io/part-of") == Some("argocd");
        let component = holder.label("app.kubernetes.io/component").filter(|_| is_argocd);
        component.or_else(|| holder.label("app.kubernetes.io/name")?.strip_prefix("argocd-"))
    })
}

impl Component {
    /// Selects the objects of every component.
    pub const SELECTOR: &str = "app.kubernetes.io/part-of=argocd";

    /// The component that a workload, a Service or an Ingress belongs to.
    pub fn of(object: &Value) -> Option<Self> {
        for name in names_of(object) {
            if let Some((_, component)) = NAMES.iter().find(|(known, _)| *known == name) {
                return Some(*component);
            }
        }
        None
    }

    pub fn plays_no_part_in_syncs(workload: &Value) -> bool {
        names_of(workload).any(|name| ["server", DEX, "notifications-controller"].contains(&name))
    }

    pub fn needs_signing_key(workload: &Value) -> bool {
        Self::of(workload).is_some_and(Self::is_controller) || names_of(workload).any(|name| name == DEX)
    }

    /// The set controller matters only where there are sets.
    pub fn is_essential(self) -> bool {
        self != Self::SetController
    }

    /// Whether it makes or deletes anything by itself.
    pub fn is_controller(self) -> bool {
        matches!(self, Self::Controller | Self::SetController)
    }
}
