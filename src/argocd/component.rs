//! The parts of Argo CD, told by the labels that its chart and its manifests give them.

use serde_json::Value;

use crate::json::Fields;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    Server,
    RepoServer,
    Controller,
    SetController,
    Redis,
}

const NAMES: [(&str, Component); 5] = [
    ("server", Component::Server),
    ("repo-server", Component::RepoServer),
    ("application-controller", Component::Controller),
    ("applicationset-controller", Component::SetController),
    ("redis", Component::Redis),
];

impl Component {
    /// Selects the objects of every component.
    pub const SELECTOR: &str = "app.kubernetes.io/part-of=argocd";

    /// The component that a workload, a Service or an Ingress belongs to.
    pub fn of(object: &Value) -> Option<Self> {
        for holder in [object, object.at("/spec/template")] {
            let name = if holder.label("app.kubernetes.io/part-of") == Some("argocd") {
                holder.label("app.kubernetes.io/component")
            } else {
                None
            };
            let name = name.or(holder
                .label("app.kubernetes.io/name")
                .and_then(|name| name.strip_prefix("argocd-")));
            if let Some((_, component)) = NAMES.iter().find(|(known, _)| Some(*known) == name) {
                return Some(*component);
            }
        }
        None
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
