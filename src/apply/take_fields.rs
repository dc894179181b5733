//! Rewrites an object's `managedFields` before it is applied.

use serde_json::{Map, Value, json};

use crate::argocd::{ARGOCD_SECRET, SIGNING_KEY, TRACKING_ANNOTATION};
use crate::k8s::field_set;
use crate::k8s::object::{Kind, MANAGER};
use crate::live::ownership::is_replaced_by_adoption;
use crate::plan::dropped::{self, SPARED_MANAGER};
use crate::render::Object;
use crate::support::json::Fields;

/// What argocd-server puts in its Secret.
const GENERATED_KEYS: [&str; 5] = [
    SIGNING_KEY,
    "admin.password",
    "admin.passwordMtime",
    "tls.crt",
    "tls.key",
];

/// The merge patch that `live` needs before the object is applied, if any.
pub fn patch(object: &Object, live: &Value, adopts: bool) -> Option<Value> {
    let before = live.items("/metadata/managedFields");
    let mut managers = dropped::managers_for(object, live, adopts).unwrap_or_else(|| before.to_vec());
    if adopts {
        managers = adopted(object, managers);
    }
    let mut metadata = Map::new();
    if managers != before {
        metadata.insert("managedFields".into(), managers.into());
    }
    if adopts && live.annotation(TRACKING_ANNOTATION).is_some() {
        metadata.insert("annotations".into(), json!({TRACKING_ANNOTATION: null}));
    }
    (!metadata.is_empty()).then(|| json!({"metadata": metadata}))
}

/// Moves the installers' fields into our entry, so that what leaves the config later really goes. What Argo CD synced
/// is adopted only to reclaim it, so its fields move too. Controllers keep theirs: taking argocd-server's would delete
/// `server.secretkey`.
fn adopted(object: &Object, managers: Vec<Value>) -> Vec<Value> {
    let (mut kept, mut fields) = (Vec::new(), json!({}));
    for entry in managers {
        if is_replaced_by_adoption(&entry) {
            field_set::unite(&mut fields, &entry["fieldsV1"]);
        } else {
            kept.push(entry);
        }
    }
    field_set::remove(&mut fields, &["f:status".into()]);
    // A restored argocd-secret has these under the installer's name. With no manager at all, they would go too.
    let mut generated = json!({});
    if object.id.is(Kind::Secret) && object.id.name == ARGOCD_SECRET {
        for key in GENERATED_KEYS {
            let path = ["f:data".to_owned(), format!("f:{key}")];
            if let Some(members) = field_set::remove(&mut fields, &path) {
                field_set::insert(&mut generated, &path, &members);
            }
        }
    }
    dropped::add_fields(&mut kept, object, (MANAGER, "Apply"), fields);
    dropped::add_fields(&mut kept, object, (SPARED_MANAGER, "Update"), generated);
    kept
}
