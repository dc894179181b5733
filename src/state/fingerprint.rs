//! Tells whether anyone has touched our fields, without the object's content.
//!
//! A write by anyone else to one of our fields takes that field out of our `managedFields` entry.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Key;
use crate::k8s::object::{Kind, MANAGER, ObjectId};
use crate::secrets::masking::Masker;
use crate::support::json::{self, Fields};

/// The fields of Argo CD's objects in which `false`, `0` or an empty value differs from none. It keeps these as given.
const MEANINGFUL_WHEN_EMPTY: [&str; 5] = ["enabled", "revisionHistoryLimit", "valuesObject", "elements", "input"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Probe {
    #[default]
    Fields,
    /// All our fields but these keys of a Secret, which a controller is meant to take.
    FieldsExcept(Vec<String>),
    /// The values at these pointers. Argo CD rewrites its own objects without most `false` and empty fields, which
    /// takes those from us and changes nothing.
    Settings(Vec<String>),
    /// Format 1's form of `Settings`, which can't tell any `false` from none. The next `up` replaces it.
    Values(Vec<String>),
}

pub fn is_our_entry(entry: &Value) -> bool {
    entry["manager"] == MANAGER && entry["operation"] == "Apply" && entry["subresource"].is_null()
}

/// Our entry in `managedFields`, or null.
pub fn our_fields(live: &Value) -> &Value {
    let mut entries = live.items("/metadata/managedFields").iter();
    entries.find(|entry| is_our_entry(entry)).unwrap_or(&Value::Null)
}

/// The keys that a Secret leaves empty, which is how a chart holds a place for a controller's value.
pub fn placeholder_keys(id: &ObjectId, body: &Value) -> Vec<String> {
    let empty = body
        .entries("/data")
        .filter(|(_, value)| id.is(Kind::Secret) && *value == "");
    empty.map(|(key, _)| key.clone()).collect()
}

fn collect_pointers(value: &Value, pointer: String, found: &mut Vec<String>) {
    let entries = value.as_object().filter(|entries| !entries.is_empty());
    for (key, inner) in entries.into_iter().flatten() {
        collect_pointers(inner, json::child_pointer(&pointer, key), found);
    }
    // `automated` means something whatever is in it.
    if entries.is_none() || pointer.ends_with("/automated") {
        found.push(pointer);
    }
}

/// The value less what Argo CD would drop, or null if that is all of it.
fn as_argocd_keeps_it(value: &Value) -> Value {
    match value {
        Value::Object(entries) => {
            let mut kept = Map::new();
            for (key, inner) in entries {
                let is_verbatim = MEANINGFUL_WHEN_EMPTY.contains(&key.as_str());
                let inner = if is_verbatim {
                    inner.clone()
                } else {
                    as_argocd_keeps_it(inner)
                };
                if !inner.is_null() {
                    kept.insert(key.clone(), inner);
                }
            }
            if kept.is_empty() { Value::Null } else { kept.into() }
        }
        Value::Array(items) if !items.is_empty() => items.iter().map(as_argocd_keeps_it).collect(),
        other => json::without_zeros(other),
    }
}

impl Probe {
    pub fn of(id: &ObjectId, body: &Value) -> Self {
        if id.known_kind().is_argocd_resource() {
            let mut pointers = Vec::new();
            collect_pointers(&body["spec"], "/spec".into(), &mut pointers);
            return Self::Settings(pointers);
        }
        let keys = placeholder_keys(id, body);
        if keys.is_empty() {
            Self::Fields
        } else {
            Self::FieldsExcept(keys)
        }
    }

    /// The names of our fields, less the placeholders. None if a name is itself a secret.
    pub fn field_names(&self, live: &Value, masker: &Masker) -> Option<String> {
        let mut fields = our_fields(live).get("fieldsV1")?.clone();
        if let Self::FieldsExcept(keys) = self {
            for key in keys {
                crate::k8s::field_set::remove(&mut fields, &["f:data".into(), format!("f:{key}")]);
            }
        }
        Some(fields.to_string()).filter(|names| masker.find(names).is_empty())
    }

    pub fn is_default(&self) -> bool {
        *self == Self::Fields
    }

    /// What an object has of the settings that this probe reads. Null for a probe that reads none.
    pub fn settings(&self, object: &Value) -> Value {
        let Self::Settings(pointers) = self else {
            return Value::Null;
        };
        let setting = |pointer: &String| {
            let value = object.at(pointer);
            if pointer.ends_with("/automated") {
                value.is_object().into()
            } else if pointer.split('/').any(|key| MEANINGFUL_WHEN_EMPTY.contains(&key)) {
                value.clone()
            } else {
                as_argocd_keeps_it(value)
            }
        };
        pointers.iter().map(setting).collect()
    }

    pub fn fingerprint(&self, key: &Key, live: &Value) -> String {
        let ours = our_fields(live);
        let seen = match self {
            // The time catches a write by someone else under our manager's name.
            Self::Fields => json!([ours["fieldsV1"], ours["time"]]),
            Self::FieldsExcept(keys) => {
                let is_kept = |field: &&String| !keys.iter().any(|key| field.strip_prefix("f:") == Some(key));
                let data: Vec<&String> = ours
                    .entries("/fieldsV1/f:data")
                    .map(|(field, _)| field)
                    .filter(is_kept)
                    .collect();
                json!([ours["fieldsV1"]["f:metadata"], data])
            }
            Self::Settings(_) => json!([ours["fieldsV1"]["f:metadata"], self.settings(live)]),
            Self::Values(pointers) => {
                let is_automated = live.at("/spec/syncPolicy/automated").is_object();
                let sets_automated = pointers
                    .iter()
                    .any(|pointer| pointer.starts_with("/spec/syncPolicy/automated"));
                let values: Value = pointers
                    .iter()
                    .map(|pointer| json::without_zeros(live.at(pointer)))
                    .collect();
                json!([ours["fieldsV1"]["f:metadata"], values, is_automated && sets_automated])
            }
        };
        key.hash(&json!([live.uid(), seen]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drifts(spec: &Value, live_spec: &Value) -> bool {
        let (id, key) = (
            ObjectId::new("argoproj.io/v1alpha1", "Application", "a", "b"),
            Key::generate(),
        );
        let probe = Probe::of(&id, &json!({"spec": spec}));
        probe.fingerprint(&key, &json!({"spec": spec})) != probe.fingerprint(&key, &json!({"spec": live_spec}))
    }

    #[test]
    fn an_app_drifts_only_in_what_argocd_would_act_on() {
        let policy = |automated: Value| json!({"syncPolicy": {"automated": automated}});
        let sources = |helm: Value| json!({"sources": [{"repoURL": "a", "helm": helm}]});
        let cases = [
            (
                json!({"source": {"directory": {"recurse": false}}}),
                json!({"source": {}}),
                false,
            ),
            (
                json!({"project": "a"}),
                json!({"project": "a", "info": ["theirs"]}),
                false,
            ),
            (json!({"project": "a"}), json!({"project": "b"}), true),
            (policy(json!({"enabled": false})), policy(json!({})), true),
            (policy(json!({"prune": false})), policy(json!({})), false),
            (policy(json!({"prune": false})), json!({}), true),
            (policy(json!({})), policy(json!({"selfHeal": true})), false),
            (json!({"revisionHistoryLimit": 0}), json!({}), true),
            (
                json!({"source": {"helm": {"valuesObject": {"on": false}}}}),
                json!({}),
                true,
            ),
            (
                sources(json!({"valuesObject": {"replicas": 0}})),
                sources(json!({"valuesObject": {}})),
                true,
            ),
            (sources(json!({"skipCrds": false})), sources(json!({})), false),
        ];
        for (spec, live, expected) in cases {
            assert_eq!(drifts(&spec, &live), expected, "{spec} against {live}");
        }
    }

    #[test]
    fn any_other_object_drifts_when_our_entry_or_its_uid_changes() {
        let entry = |manager: &str, keys: Value| json!({"manager": manager, "operation": "Apply", "time": "t", "fieldsV1": {"f:data": keys}});
        let object = |uid: &str, entries: Vec<Value>| json!({"metadata": {"uid": uid, "managedFields": entries}});
        let (both, one) = (json!({"f:a": {}, "f:b": {}}), json!({"f:a": {}}));
        let applied = object("1", vec![entry(MANAGER, both.clone())]);
        let lost_b = object(
            "1",
            vec![entry(MANAGER, one.clone()), entry("other", json!({"f:b": {}}))],
        );
        let cases = [
            (
                Probe::Fields,
                object("1", vec![entry("other", one), entry(MANAGER, both.clone())]),
                false,
            ),
            (Probe::Fields, object("2", vec![entry(MANAGER, both)]), true),
            (Probe::Fields, lost_b.clone(), true),
            (Probe::FieldsExcept(vec!["b".into()]), lost_b.clone(), false),
            (Probe::FieldsExcept(vec!["a".into()]), lost_b, true),
        ];
        let key = Key::generate();
        for (probe, live, expected) in cases {
            assert_eq!(
                probe.fingerprint(&key, &live) != probe.fingerprint(&key, &applied),
                expected,
                "{live}"
            );
        }
    }
}
