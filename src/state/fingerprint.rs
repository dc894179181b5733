//! Tells whether anyone has touched our fields, without the object's content.
//!
//! A write by anyone else to one of our fields takes that field out of our `managedFields` entry.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Key;
use crate::json::{self, Fields};
use crate::object::MANAGER;
use crate::render::{Object, placeholder_keys};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Probe {
    #[default]
    Fields,
    /// All our fields but these keys of a Secret, which a controller is meant to take.
    FieldsExcept(Vec<String>),
    /// The values at these pointers. Argo CD rewrites its own objects without their `false` and empty fields, which
    /// takes those from us and changes nothing.
    Values(Vec<String>),
}

/// Our entry in `managedFields`, or null.
pub fn our_fields(live: &Value) -> &Value {
    let is_ours =
        |entry: &&Value| entry["manager"] == MANAGER && entry["operation"] == "Apply" && entry["subresource"].is_null();
    live.items("/metadata/managedFields").iter().find(is_ours).unwrap_or(&Value::Null)
}

impl Probe {
    pub fn of(object: &Object) -> Self {
        fn leaves(value: &Value, pointer: String, found: &mut Vec<String>) {
            match value.as_object().filter(|entries| !entries.is_empty()) {
                Some(entries) => {
                    entries.iter().for_each(|(key, inner)| leaves(inner, json::child_pointer(&pointer, key), found))
                }
                None => found.push(pointer),
            }
        }
        if object.id.known_kind().is_argocd_resource() {
            let mut pointers = Vec::new();
            leaves(&object.body["spec"], "/spec".into(), &mut pointers);
            return Self::Values(pointers);
        }
        Some(placeholder_keys(object)).filter(|keys| !keys.is_empty()).map_or(Self::Fields, Self::FieldsExcept)
    }

    pub fn is_default(&self) -> bool {
        *self == Self::Fields
    }

    pub fn needs_content(&self) -> bool {
        matches!(self, Self::Values(_))
    }

    pub fn fingerprint(&self, key: &Key, live: &Value) -> String {
        let ours = our_fields(live);
        let seen = match self {
            // The time catches a write by someone else under our manager's name.
            Self::Fields => json!([ours["fieldsV1"], ours["time"]]),
            Self::FieldsExcept(keys) => {
                let is_kept = |field: &&String| !keys.iter().any(|key| field.strip_prefix("f:") == Some(key));
                let data: Vec<&String> =
                    ours.entries("/fieldsV1/f:data").map(|(field, _)| field).filter(is_kept).collect();
                json!([ours["fieldsV1"]["f:metadata"], data])
            }
            Self::Values(pointers) => {
                // `automated: {}` is the one empty value that means something.
                let is_automated = live.at("/spec/syncPolicy/automated").is_object();
                let sets_automated = pointers.iter().any(|pointer| pointer.starts_with("/spec/syncPolicy/automated"));
                let values: Value = pointers.iter().map(|pointer| json::without_zeros(live.at(pointer))).collect();
                json!([ours["fieldsV1"]["f:metadata"], values, is_automated && sets_automated])
            }
        };
        key.hash(&json!([live.uid(), seen]))
    }
}
