//! Small clusters and plans for the unit tests.

use serde_json::{Value, json};

use super::{Action, Change, Effect, Facts, Intent, Plan, UnitPlan, Warrant};
use crate::argocd::Home;
use crate::cluster::Detail;
use crate::k8s::object::{MANAGER, OWNER_LABEL, ObjectId};
use crate::live::Snapshot;
use crate::render::Object;
use crate::state::{Bootstrap, Probe, State};

pub struct Example {
    pub bootstrap: Bootstrap,
    pub state: State,
    pub masker: crate::secrets::masking::Masker,
    pub snapshot: Snapshot,
    pub intent: Intent,
}

impl Example {
    pub fn new() -> Self {
        let bootstrap = Bootstrap {
            name: "default".into(),
            namespace: "argocd".into(),
        };
        let snapshot = Snapshot::empty(
            "default",
            Home {
                namespace: "argocd".into(),
                ..Home::default()
            },
        );
        Self {
            bootstrap,
            state: State::empty(),
            masker: Default::default(),
            snapshot,
            intent: Intent::default(),
        }
    }

    pub fn has(&mut self, live: &Value) {
        self.snapshot.set(ObjectId::of(live), Detail::Full, Some(live.clone()));
    }

    pub fn facts(&self) -> Facts<'_> {
        let Self {
            bootstrap,
            state,
            snapshot,
            intent,
            masker,
        } = self;
        Facts {
            bootstrap,
            previous: state,
            has_stored_state: true,
            snapshot,
            intent: *intent,
            overlay: None,
            masker,
        }
    }

    pub fn plan(&self, units: Vec<UnitPlan>) -> Plan {
        Plan::new(self.facts(), self.state.clone(), units)
    }
}

pub fn body(api_version: &str, kind: &str, name: &str) -> Value {
    let metadata = json!({"name": name, "namespace": "argocd", "labels": {OWNER_LABEL: "default"}});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
}

/// The object as the server has it once we have applied it.
pub fn applied(body: &Value) -> Value {
    fn field_set(value: &Value) -> Value {
        let members = value.as_object().into_iter().flatten();
        Value::Object(
            members
                .map(|(key, inner)| (format!("f:{key}"), field_set(inner)))
                .collect(),
        )
    }
    let mut live = body.clone();
    live["metadata"]["uid"] = "1".into();
    live["metadata"]["managedFields"] =
        json!([{"manager": MANAGER, "operation": "Apply", "fieldsV1": field_set(body)}]);
    live
}

pub fn change(action: Action, body: &Value) -> Change {
    let mut change = Change::new(&ObjectId::of(body), action, "");
    if action.applies() {
        change.effect = Effect::Apply(Box::new(Object::new(body.clone(), "a test")), Probe::Fields);
    } else if action == Action::Prune {
        change.effect = Effect::Delete(Warrant::for_teardown("default", &change.id, None, false));
    }
    change
}
