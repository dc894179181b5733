//! The API server's audit log, which judges what one user did.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde_json::{Value, json};

use super::eventually;
use super::kube::text;

#[derive(Clone)]
pub struct Audit {
    pub(super) path: PathBuf,
    /// Default: everyone but the testbed and the pods.
    pub(super) user: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub verb: String,
    /// As `Kube` names objects.
    pub object: String,
    pub is_dry_run: bool,
    pub received: String,
}

pub fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["ResponseStarted"],
        "rules": [
            {"level": "None", "users": ["admin", "system:apiserver"]},
            {"level": "None", "userGroups": ["system:serviceaccounts"]},
            {"level": "Metadata"},
        ],
    })
}

impl Request {
    fn from_event(event: &Value) -> Self {
        let reference = &event["objectRef"];
        let mut parts = vec![
            text(reference, "/resource"),
            text(reference, "/namespace"),
            text(reference, "/name"),
        ];
        if parts[0] == "namespaces" {
            parts.remove(1);
        }
        parts.retain(|part| !part.is_empty());
        Self {
            verb: text(event, "/verb").into(),
            object: parts.join("/"),
            is_dry_run: text(event, "/requestURI").contains("dryRun="),
            received: text(event, "/requestReceivedTimestamp").into(),
        }
    }

    fn is_write(&self) -> bool {
        !["get", "list", "watch"].contains(&self.verb.as_str())
    }
}

impl Audit {
    /// In the order that they arrived. The server logs a request before it handles it, so none that was answered can
    /// be missing. Only the entry for its end names what a create made, so that is waited for.
    pub fn requests(&self) -> Vec<Request> {
        eventually("the audit log", || {
            let mut requests: Vec<Request> = Vec::new();
            let mut unfinished: BTreeMap<String, usize> = BTreeMap::new();
            for line in std::fs::read_to_string(&self.path).unwrap_or_default().lines() {
                let event: Value = serde_json::from_str(line).ok()?;
                if self
                    .user
                    .as_ref()
                    .is_some_and(|user| event["user"]["username"] != *user)
                {
                    continue;
                }
                let (id, request) = (text(&event, "/auditID"), Request::from_event(&event));
                if event["stage"] == "RequestReceived" {
                    if request.verb == "create" {
                        unfinished.insert(id.into(), requests.len());
                    }
                    requests.push(request);
                } else if let Some(index) = unfinished.remove(id) {
                    requests[index] = request;
                }
            }
            unfinished.is_empty().then_some(requests)
        })
    }

    pub fn requests_during(&self, action: impl FnOnce()) -> Vec<Request> {
        let before = self.requests().len();
        action();
        self.requests().split_off(before)
    }

    /// Dry runs included.
    pub fn writes_during(&self, action: impl FnOnce()) -> Vec<Request> {
        let mut writes = self.requests_during(action);
        writes.retain(Request::is_write);
        writes
    }

    /// The objects really written during `action`, but for the state and the lock.
    pub fn changed_during(&self, action: impl FnOnce()) -> Vec<String> {
        let mut changed = BTreeSet::new();
        for write in self.writes_during(action) {
            let is_state =
                write.object.contains("/argoboot-") && !write.object.contains('.') && !write.object.ends_with("-seed");
            if !write.is_dry_run && !is_state && !write.object.starts_with("leases/") {
                changed.insert(write.object);
            }
        }
        changed.into_iter().collect()
    }

    /// For `plan`.
    #[track_caller]
    pub fn assert_only_dry_runs(&self, action: impl FnOnce()) {
        let mut writes = self.writes_during(action);
        writes.retain(|write| !write.is_dry_run);
        assert!(writes.is_empty(), "expected only dry runs, but there were: {writes:#?}");
    }

    #[track_caller]
    pub fn assert_no_writes(&self, action: impl FnOnce()) {
        let writes = self.writes_during(action);
        assert!(writes.is_empty(), "expected no writes, but there were: {writes:#?}");
    }
}
