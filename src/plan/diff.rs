//! The fields that applying an object would change, worked out from the live object and its `managedFields`.
//!
//! This is for showing. Whether an object is written is decided by its hash and its fingerprint.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::Value;

use crate::k8s::field_set::{has_key, item_key};
use crate::k8s::object::{COPIES, Kind, LAST_APPLIED, MANAGER, OVERLAY_ANNOTATION, OWNER_LABEL, ObjectId};
use crate::live::ownership::is_replaced_by_adoption;
use crate::render::Object;
use crate::secrets::masking::{MASK, Masker};
use crate::state::secret_location::SecretLocation;
use crate::support::json::{Fields, child_pointer, map_at, without_zeros};

#[derive(Clone, Serialize)]
pub struct FieldChange {
    pub path: String,
    #[serde(skip)]
    pub pointer: String,
    /// Null if the field is added.
    pub before: Value,
    /// Null if it is removed.
    pub after: Value,
    /// The other manager that holds it now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manager: Option<String>,
}

/// One manager's fields below the current position.
#[derive(Clone, Copy)]
struct Holder<'h> {
    name: &'h str,
    /// Whether what it holds and we leave out is removed.
    is_ours: bool,
    fields: &'h Value,
}

struct Walk<'w> {
    id: &'w ObjectId,
    /// Whether all that the new side lacks is removed, whoever holds it.
    is_complete: bool,
    changes: Vec<FieldChange>,
}

/// Where applying the object removes something.
pub fn removed_pointers(object: &Object, live: &Value, adopts: bool) -> Vec<String> {
    let changes = fields(object, live, adopts).into_iter();
    changes
        .filter(|change| change.after.is_null())
        .map(|change| change.pointer)
        .collect()
}

/// With `adopts`, the installers' fields count as ours. Secrets are left as they are.
pub fn fields(object: &Object, live: &Value, adopts: bool) -> Vec<FieldChange> {
    let settled = super::dropped::managers_for(object, live, adopts);
    let managers = settled.as_deref().unwrap_or(live.items("/metadata/managedFields"));
    walk(&object.id, [live, &object.body], &holders_in(managers, adopts), false)
}

/// `outcome` is what the server would make of `live`.
pub fn between(live: &Value, outcome: &Value) -> Vec<FieldChange> {
    let [before, after] = [live, outcome].map(|side| {
        let mut settings = side.clone();
        map_at(&mut settings, &[]).remove("status");
        map_at(&mut settings, &["metadata"]).retain(|key, _| key != "managedFields" && key != "generation");
        settings
    });
    let holders = holders_in(live.items("/metadata/managedFields"), false);
    walk(&ObjectId::of(outcome), [&before, &after], &holders, true)
}

fn holders_in(managers: &[Value], adopts: bool) -> Vec<Holder<'_>> {
    let mut holders = Vec::new();
    for entry in managers.iter().filter(|entry| entry["subresource"] != "status") {
        let name = entry.text("/manager");
        holders.push(Holder {
            name,
            is_ours: name == MANAGER || (adopts && is_replaced_by_adoption(entry)),
            fields: &entry["fieldsV1"],
        });
    }
    holders
}

fn walk(id: &ObjectId, sides: [&Value; 2], holders: &[Holder<'_>], is_complete: bool) -> Vec<FieldChange> {
    let [before, after] = sides.map(|side| {
        let mut side = Cow::Borrowed(side);
        if id.known_kind().is_argocd_resource() && side["spec"].is_object() {
            drop_blanks(&mut side.to_mut()["spec"]);
        }
        side
    });
    let mut walk = Walk {
        id,
        is_complete,
        changes: Vec::new(),
    };
    walk.compare(&after, &before, holders, "", "");
    walk.changes
        .retain(|change| !["apiVersion", "kind"].contains(&change.path.as_str()));
    walk.changes
}

/// Argo CD writes these into a spec whenever it updates the object.
fn drop_blanks(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, inner| {
                !["template", "project"].contains(&key.as_str()) || !without_zeros(inner).is_null()
            });
            fields.values_mut().for_each(drop_blanks);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_blanks),
        _ => {}
    }
}

impl FieldChange {
    /// `old_secrets` is where the live object holds secrets, which this run may not know any more.
    pub fn hide_secrets(&mut self, id: &ObjectId, old_secrets: &[SecretLocation], masker: &Masker) {
        let here = format!("{}/", self.pointer);
        // Items can move, so a secret anywhere in a list hides the old side of all of it.
        let held_secret = old_secrets.iter().any(|location| {
            let steps = location
                .pointer
                .split('/')
                .take_while(|step| step.parse::<usize>().is_err());
            let scope = format!("{}/", steps.collect::<Vec<&str>>().join("/"));
            here.starts_with(&scope) || scope.starts_with(&here)
        });
        let is_copy = COPIES.iter().any(|key| self.path.contains(key));
        let is_all_secret = id.is(Kind::Secret) && (self.pointer.starts_with("/data") || is_copy);
        let hide = |value: &mut Value| {
            if !value.is_null() {
                *value = MASK.into();
            }
        };
        if is_all_secret || is_copy || held_secret || masker.is_in(&self.after) {
            hide(&mut self.before);
        }
        if is_all_secret {
            hide(&mut self.after);
        }
        masker.mask_value(&mut self.before);
        masker.mask_value(&mut self.after);
    }
}

/// Leaves out of an adoption's changes the marks of ownership, and the removal of what was only ever the server's
/// default: an installer holds those fields too, and the server puts them straight back.
pub fn drop_formalities(changes: &mut Vec<FieldChange>, object: &Object, live: &Value, declared: Option<&str>) {
    changes.retain(|change| {
        let is_mark = [
            OWNER_LABEL,
            OVERLAY_ANNOTATION,
            "meta.helm.sh/",
            "app.kubernetes.io/managed-by",
            LAST_APPLIED,
        ]
        .iter()
        .any(|key| change.path.starts_with("metadata.") && change.path.contains(key));
        let is_default =
            object.id.is(Kind::Secret) && change.path == "type" && change.before == "Opaque" && change.after.is_null();
        !is_mark && !is_default
    });
    if object.id.is(Kind::Secret) || changes.iter().all(|change| !change.after.is_null()) {
        return;
    }
    let declared = declared.or(live.annotation(LAST_APPLIED));
    let Some(mut declared) = declared.and_then(|text| serde_json::from_str::<Value>(text).ok()) else {
        return;
    };
    if object.id.is(Kind::Crd) {
        let is_real = |pointer: &str| pointer.starts_with("/spec/versions") || declared.pointer(pointer).is_some();
        changes.retain(|change| !change.after.is_null() || is_real(&change.pointer));
        return;
    }
    map_at(&mut declared, &["metadata"]).insert("managedFields".into(), live.at("/metadata/managedFields").clone());
    let real = fields(object, &declared, true);
    changes.retain(|change| !change.after.is_null() || real.iter().any(|other| other.path == change.path));
}

fn child_path(path: &str, key: &str) -> String {
    if !key.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)) {
        format!("{path}[{key:?}]")
    } else if path.is_empty() {
        key.into()
    } else {
        format!("{path}.{key}")
    }
}

/// A JSON pointer, as a diff names a field.
pub fn path_of(pointer: &str) -> String {
    let mut path = String::new();
    for step in pointer.split('/').skip(1) {
        path = match step.parse::<usize>() {
            Ok(index) => format!("{path}[{index}]"),
            Err(_) => child_path(&path, &step.replace("~1", "/").replace("~0", "~")),
        };
    }
    path
}

/// A holder of a whole value, written `{}`, holds all that is inside it.
fn below<'h>(holders: &[Holder<'h>], pick: impl Fn(&str) -> bool) -> Vec<Holder<'h>> {
    let step = |holder: &Holder<'h>| match holder.fields.as_object() {
        Some(fields) if fields.is_empty() => Some(*holder),
        fields => fields?
            .iter()
            .find(|(key, _)| pick(key))
            .map(|(_, fields)| Holder { fields, ..*holder }),
    };
    holders.iter().filter_map(step).collect()
}

impl Walk<'_> {
    fn compare(&mut self, wanted: &Value, live: &Value, holders: &[Holder<'_>], path: &str, pointer: &str) {
        match (wanted, live) {
            _ if wanted == live => {}
            (Value::Object(_) | Value::Null, Value::Object(_)) | (Value::Object(_), Value::Null)
                if self.descends(wanted, live, holders, path) =>
            {
                self.compare_maps(wanted, live, holders, path, pointer);
            }
            (Value::Array(wanted), Value::Array(present)) => {
                self.compare_lists(wanted, present, holders, path, pointer)
            }
            // In a custom resource an empty map stays, and can mean much, as `automated: {}` does.
            _ if is_same_scalar(wanted, live, path) && !(self.id.is_custom() && wanted.is_object()) => {}
            _ => self.record(wanted, live, holders, path, pointer),
        }
    }

    /// A map that is wholly added or removed reads better as one change, unless it is shared or holds secrets.
    fn descends(&self, wanted: &Value, live: &Value, holders: &[Holder<'_>], path: &str) -> bool {
        (wanted.is_object() && live.is_object())
            || path == "data"
            || path.starts_with("metadata.")
            || (wanted.is_null() && holders.len() > 1)
    }

    fn compare_maps(&mut self, wanted: &Value, live: &Value, holders: &[Holder<'_>], path: &str, pointer: &str) {
        let extra = live.entries("").filter(|(key, _)| wanted.get(key).is_none());
        for (key, _) in wanted.entries("").chain(extra) {
            let inner = below(holders, |member| member.strip_prefix("f:") == Some(key));
            // Inside a whole value of a built-in kind, what we didn't set is the server's default.
            let is_whole = |holder: &Holder<'_>| holder.fields.entries("").next().is_none();
            let may_be_default = !self.id.is_custom() && !path.ends_with("matchLabels") && holders.iter().all(is_whole);
            let is_removed = !may_be_default
                && inner.iter().any(|holder| holder.is_ours)
                && (live[key].is_object() || inner.iter().all(|h| h.is_ours));
            if wanted.get(key).is_some() || is_removed || self.is_complete {
                self.compare(
                    &wanted[key],
                    &live[key],
                    &inner,
                    &child_path(path, key),
                    &child_pointer(pointer, key),
                );
            }
        }
    }

    fn compare_lists(&mut self, wanted: &[Value], live: &[Value], holders: &[Holder<'_>], path: &str, pointer: &str) {
        let keys: Vec<Value> = holders
            .iter()
            .flat_map(|holder| holder.fields.entries(""))
            .filter_map(|(member, _)| item_key(member))
            .collect();
        if keys.is_empty() {
            let is_set =
                !self.is_complete && path.ends_with("finalizers") && wanted.iter().all(|item| live.contains(item));
            if wanted.len() == live.len() && wanted.iter().all(Value::is_object) {
                // The list is replaced whole, and the server adds no default to most custom resources.
                let was_complete = self.is_complete;
                self.is_complete |= self.id.is_custom();
                for (index, (wanted, live)) in wanted.iter().zip(live).enumerate() {
                    self.compare(
                        wanted,
                        live,
                        holders,
                        &format!("{path}[{index}]"),
                        &format!("{pointer}/{index}"),
                    );
                }
                self.is_complete = was_complete;
            } else if !is_set {
                self.record(&wanted.into(), &live.into(), holders, path, pointer);
            }
            return;
        }
        let mut unmatched: Vec<&Value> = wanted.iter().collect();
        let label = |item: &Value, key: &Value| {
            let first = key
                .entries("")
                .map(|(field, _)| &item[field])
                .find(|value| !value.is_null())
                .unwrap_or(&Value::Null);
            format!("{path}[{}]", crate::support::json::text_of(first))
        };
        for (index, item) in live.iter().enumerate() {
            let Some(key) = keys.iter().find(|key| has_key(item, key)) else {
                continue;
            };
            let inner = below(holders, |member| item_key(member).as_ref() == Some(key));
            let partner = unmatched
                .iter()
                .position(|wanted| has_key(wanted, key))
                .map(|at| unmatched.remove(at));
            if partner.is_some() || self.is_complete || inner.iter().all(|holder| holder.is_ours) {
                self.compare(
                    partner.unwrap_or(&Value::Null),
                    item,
                    &inner,
                    &label(item, key),
                    &format!("{pointer}/{index}"),
                );
            }
        }
        for item in unmatched
            .into_iter()
            .filter(|item| !self.is_complete || !live.contains(item))
            .collect::<Vec<&Value>>()
        {
            self.record(item, &Value::Null, &[], &label(item, &keys[0]), pointer);
        }
    }

    fn record(&mut self, wanted: &Value, live: &Value, holders: &[Holder<'_>], path: &str, pointer: &str) {
        self.changes.push(FieldChange {
            path: path.into(),
            pointer: pointer.into(),
            before: live.clone(),
            after: wanted.clone(),
            manager: holders
                .iter()
                .find(|holder| holder.name != MANAGER && !live.is_null())
                .map(|holder| holder.name.into()),
        });
    }
}

/// The server drops zero values, and writes `0.5` CPUs as `500m`.
fn is_same_scalar(wanted: &Value, live: &Value, path: &str) -> bool {
    (live.is_null() && without_zeros(wanted).is_null() && !path.starts_with("data"))
        || (path.contains("resources.") && quantity(wanted).zip(quantity(live)).is_some_and(|(a, b)| a == b))
}

fn quantity(value: &Value) -> Option<f64> {
    let text = crate::support::json::text_of(value);
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = |letter: &str| {
        ["", "k", "m", "g", "t", "p"]
            .iter()
            .position(|known| letter.eq_ignore_ascii_case(known))
    };
    let scale = match suffix.strip_suffix('i') {
        _ if suffix == "m" => 1.0,
        Some(letter) => 1000.0 * 1024f64.powi(power(letter)? as i32),
        None => 1000.0 * 1000f64.powi(power(suffix)? as i32),
    };
    Some((number.parse::<f64>().ok()? * scale).round())
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use serde_json::json;

    use super::*;
    use crate::plan::examples::{applied, body};

    fn with(kind: &str, key: &str, value: Value) -> Value {
        let mut object = body("v1", kind, "a");
        object[key] = value;
        object
    }

    fn diff(wanted: Value, live: &Value) -> Vec<(String, Value, Value)> {
        let changes = fields(&Object::new(wanted, "a test"), live, false);
        changes
            .into_iter()
            .map(|change| (change.path, change.before, change.after))
            .collect()
    }

    #[test]
    fn what_the_server_rewrites_is_no_change_and_a_secret_is_never_shown() {
        let cpu = |amount: Value| with("Pod", "spec", json!({"resources": {"limits": {"cpu": amount}}}));
        assert_eq!(diff(cpu(json!(0.5)), &applied(&cpu(json!("500m")))), []);
        assert_eq!(diff(cpu(json!(1)), &applied(&cpu(json!("500m")))).len(), 1);
        assert_eq!(
            diff(
                with("Pod", "spec", json!({"hostPID": false})),
                &applied(&with("Pod", "spec", json!({})))
            ),
            []
        );
        let secret = |value: &str| with("Secret", "data", json!({"k": value}));
        let object = Object::new(secret("bmV3"), "a test");
        let mut changes = fields(&object, &applied(&secret("b2xk")), false);
        changes[0].hide_secrets(&object.id, &[], &Masker::default());
        assert_eq!(
            json!(changes),
            json!([{"path": "data.k", "before": MASK, "after": MASK}])
        );
    }

    #[test]
    fn the_diff_is_exactly_the_keys_of_ours_that_differ() {
        for seed in 0..200 {
            let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
            let (mut before, mut after) = (json!({"same": "1"}), json!({"same": "1"}));
            let mut expected = Vec::new();
            for key in ["a", "b", "c", "d"] {
                for side in [&mut before, &mut after] {
                    if random.random_bool(0.7) {
                        side[key] = random.random_range(1..3).to_string().into();
                    }
                }
                if before[key] != after[key] {
                    expected.push((format!("data.{key}"), before[key].clone(), after[key].clone()));
                }
            }
            let mut live = applied(&with("ConfigMap", "data", before));
            live["data"]["theirs"] = "1".into();
            let mut found = diff(with("ConfigMap", "data", after), &live);
            found.sort_by(|a, b| a.0.cmp(&b.0));
            assert_eq!(found, expected, "seed {seed}");
        }
    }
}
