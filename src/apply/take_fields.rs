//! Moves the fields of an installer, or of Argo CD's syncs, into our `managedFields` entry.

use serde_json::{Map, Value, json};

use crate::argocd::{ARGOCD_SECRET, SIGNING_KEY, SYNC_MANAGER, TRACKING_ANNOTATION};
use crate::json::Fields;
use crate::live::ownership::is_installer;
use crate::object::{Kind, MANAGER, ObjectId};
use crate::state::our_fields;

/// What argocd-server puts in its Secret.
const GENERATED_KEYS: [&str; 5] = [
    SIGNING_KEY,
    "admin.password",
    "admin.passwordMtime",
    "tls.crt",
    "tls.key",
];

/// A metadata patch that moves the installers' fields into our entry, so that what leaves the config later really goes.
/// What Argo CD synced is adopted only to reclaim it, so its fields move too. Controllers keep theirs: taking
/// argocd-server's would delete `server.secretkey`.
pub fn metadata_patch(id: &ObjectId, live: &Value) -> Option<Value> {
    let is_taken = |entry: &Value| {
        let manager = entry.text("/manager");
        entry["subresource"].is_null() && (is_installer(manager) || manager == SYNC_MANAGER)
    };
    let entries = live.items("/metadata/managedFields");
    let is_tracked = live.annotation(TRACKING_ANNOTATION).is_some();
    if !entries.iter().any(is_taken) && !is_tracked {
        return None;
    }
    let (ours, mut fields) = (our_fields(live), json!({}));
    let (moved, kept): (Vec<&Value>, Vec<&Value>) = entries.iter().partition(|entry| is_taken(entry) || *entry == ours);
    for entry in moved {
        unite(&mut fields, &entry["fieldsV1"]);
    }
    crate::json::remove_pointer(&mut fields, "/f:status");
    // A restored argocd-secret has these under the installer's name. With no manager at all, they would go too.
    let mut generated = Map::new();
    if id.is(Kind::Secret) && id.name == ARGOCD_SECRET {
        for key in GENERATED_KEYS {
            if let Some(field) = crate::json::remove_pointer(&mut fields, &format!("/f:data/f:{key}")) {
                generated.insert(format!("f:{key}"), field);
            }
        }
    }
    let entry = |manager: &str, operation: &str, fields: Value| {
        let version = &id.api_version;
        json!({"manager": manager, "operation": operation, "apiVersion": version, "fieldsType": "FieldsV1", "fieldsV1": fields})
    };
    let mut managers: Vec<Value> = kept.into_iter().cloned().collect();
    managers.push(entry(MANAGER, "Apply", fields));
    if !generated.is_empty() {
        managers.push(entry("argoboot-spared", "Update", json!({"f:data": generated})));
    }
    let mut patch = json!({"managedFields": managers});
    if is_tracked {
        patch["annotations"] = json!({TRACKING_ANNOTATION: null});
    }
    Some(patch)
}

/// In a field set, `{}` is a member with no children, and `.` marks one that has children too.
fn unite(set: &mut Value, other: &Value) {
    let Value::Object(members) = set else { return };
    for (key, incoming) in other.entries("") {
        match members.get_mut(key) {
            None => {
                members.insert(key.clone(), incoming.clone());
            }
            Some(present) if *present == *incoming => {}
            Some(present) => {
                if *present == json!({}) || *incoming == json!({}) {
                    unite(present, &json!({".": {}}));
                }
                unite(present, incoming);
            }
        }
    }
}
