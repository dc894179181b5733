//! The updates that make Kubernetes, or a cloud, throw something away.

use anyhow::Result;
use serde_json::Value;

use super::first_few;
use crate::argocd::clusters::is_cluster_secret;
use crate::k8s::object::{Kind, ObjectId};
use crate::live::Snapshot;
use crate::plan::patches::Patching;
use crate::plan::prune::has_address;
use crate::plan::{Action, Change, Danger, Harm, Plan, diff};
use crate::render::Object;
use crate::support::json::Fields;

/// A load balancer is made anew, at another address, when one of these changes.
const ADDRESS_FIELDS: [&str; 5] = [
    "/spec/type",
    "/spec/loadBalancerIP",
    "/spec/ingressClassName",
    "/spec/gatewayClassName",
    "/spec/addresses",
];
/// And so it is for an annotation whose name ends in one of these.
const ADDRESS_ANNOTATIONS: &str = "scheme load-balancer-internal load-balancer-name load-balancer-type group.name \
    ingress.class loadBalancerIPs ~1ips ipv4 ipv6 pip-name eip-allocations static-ip-name address-pool ip-addresses";

/// Whether an update to such an object is judged, which takes the whole of the live one.
pub fn is_judged(id: &ObjectId) -> bool {
    matches!(
        id.known_kind(),
        Kind::Service | Kind::Ingress | Kind::StatefulSet | Kind::Crd
    ) || id.kind == "Gateway"
}

fn decides_address(pointer: &str) -> bool {
    if pointer.starts_with("/metadata/annotations/") {
        return ADDRESS_ANNOTATIONS.split(' ').any(|end| pointer.ends_with(end));
    }
    ADDRESS_FIELDS.iter().any(|field| pointer.starts_with(field))
}

pub fn dangers(plan: &Plan, snapshot: &Snapshot) -> Result<Vec<Danger>> {
    let mut dangers = Vec::new();
    for change in plan.changes().filter(|change| is_judged(&change.id)) {
        let Some(object) = change.object() else { continue };
        if let Some(live) = snapshot.whole(&change.id)? {
            dangers.extend(harm(object, live, change.action == Action::Adopt));
        }
    }
    for Patching { before, after, .. } in plan.changes().filter_map(Change::patching) {
        let id = &after.id;
        if id.known_kind().is_app() || is_cluster_secret(before) || is_cluster_secret(&after.body) {
            let message = format!("{id} is patched, and argoboot can't tell what Argo CD deletes because of that");
            dangers.push(Danger::new(id, Harm::Applications, message));
        } else {
            dangers.extend(harm(after, before, false));
        }
    }
    Ok(dangers)
}

fn harm(object: &Object, live: &Value, adopts: bool) -> Option<Danger> {
    let id = &object.id;
    let (harm, words) = match id.known_kind() {
        _ if has_address(id, live) => {
            let changes = diff::fields(object, live, adopts);
            let change = changes.iter().find(|change| decides_address(&change.pointer))?;
            (
                Harm::Address,
                format!("loses its load balancer's address, because {} changes", change.path),
            )
        }
        Kind::StatefulSet => (Harm::Volumes, deleted_claims(object, live, adopts)?),
        Kind::Crd => (Harm::Fields, dropped_from_crd(&object.body, live)?),
        _ => return None,
    };
    Some(Danger::new(id, harm, format!("{id} {words}")))
}

fn deleted_claims(object: &Object, live: &Value, adopts: bool) -> Option<String> {
    let removed = diff::removed_pointers(object, live, adopts);
    let after = |pointer: &str| match object.body.at(pointer) {
        Value::Null if !removed.iter().any(|gone| pointer.starts_with(gone)) => live.at(pointer),
        given => given,
    };
    let ordinals = |start: &Value, replicas: &Value| {
        let start = start.as_i64().unwrap_or(0);
        start..start.saturating_add(replicas.as_i64().unwrap_or(1))
    };
    let was = ordinals(live.at("/spec/ordinals/start"), live.at("/spec/replicas"));
    let is = ordinals(after("/spec/ordinals/start"), after("/spec/replicas"));
    let loses_pods = !was.is_empty() && (is.start > was.start || is.end < was.end);
    if !loses_pods || after("/spec/persistentVolumeClaimRetentionPolicy/whenScaled") != "Delete" {
        return None;
    }
    let (from, to) = (was.end - was.start, is.end - is.start);
    Some(format!(
        "goes from {from} replicas to {to}, and its retention policy deletes the claims of those that go"
    ))
}

fn dropped_from_crd(wanted: &Value, live: &Value) -> Option<String> {
    let mut dropped = Vec::new();
    for version in live
        .items("/spec/versions")
        .iter()
        .filter(|version| version["served"] == true)
    {
        let name = version.text("/name");
        match wanted
            .items("/spec/versions")
            .iter()
            .find(|other| other["name"] == name && other["served"] == true)
        {
            None => dropped.push(format!("the version {name}")),
            Some(other) => {
                collect_dropped(
                    version.at("/schema/openAPIV3Schema"),
                    other.at("/schema/openAPIV3Schema"),
                    name,
                    &mut dropped,
                );
            }
        }
    }
    if dropped.is_empty() {
        return None;
    }
    // The shortest paths are the ones that people know.
    dropped.sort_by_key(String::len);
    Some(format!(
        "drops {}, which existing objects then lose",
        first_few(dropped)
    ))
}

/// The fields that the server would prune under `now`, and kept under `was`.
fn collect_dropped(was: &Value, now: &Value, path: &str, dropped: &mut Vec<String>) {
    let keeps_unknown = |schema: &Value| schema["x-kubernetes-preserve-unknown-fields"] == true;
    let takes_any_key = |schema: &Value| keeps_unknown(schema) || !schema["additionalProperties"].is_null();
    if takes_any_key(was) && !takes_any_key(now) {
        dropped.push(format!("{path}.*"));
    }
    for (key, inner) in was.entries("/properties") {
        let path = format!("{path}.{key}");
        // A controller writes the status anew.
        if key == "status" && path.matches('.').count() == 1 {
            continue;
        }
        match [&now["properties"][key], &now["additionalProperties"]]
            .into_iter()
            .find(|schema| schema.is_object())
        {
            Some(kept) => collect_dropped(inner, kept, &path, dropped),
            // The server keeps these whatever the schema says.
            None if path.matches('.').count() == 1 && ["apiVersion", "kind", "metadata"].contains(&key.as_str()) => {}
            None if !takes_any_key(now) => dropped.push(path),
            None => {}
        }
    }
    for key in ["items", "additionalProperties"] {
        if was[key].is_object() && now[key].is_object() {
            collect_dropped(&was[key], &now[key], &format!("{path}[]"), dropped);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::examples::{applied, body};

    fn is_harmful(api_version: &str, kind: &str, before: Value, after: Value) -> bool {
        let [before, after] = [before, after].map(|spec| {
            let mut object = body(api_version, kind, "a");
            object["spec"] = spec;
            object
        });
        harm(&Object::new(after, "a test"), &applied(&before), false).is_some()
    }

    #[test]
    fn a_service_or_a_stateful_set_is_harmed_only_by_what_discards_something() {
        let service = |before: Value, after: Value| is_harmful("v1", "Service", before, after);
        let balancer = json!({"type": "LoadBalancer"});
        assert!(service(balancer.clone(), json!({"type": "ClusterIP"})) && service(balancer.clone(), json!({})));
        assert!(!service(
            balancer.clone(),
            json!({"type": "LoadBalancer", "selector": {"a": "b"}})
        ));
        assert!(!service(json!({"type": "ClusterIP"}), balancer));

        let set = |replicas: Value, policy: &str| {
            crate::support::json::without_zeros(
                &json!({"replicas": replicas, "persistentVolumeClaimRetentionPolicy": {"whenScaled": policy}}),
            )
        };
        let cases = [
            (json!(1), "Delete", true),
            (Value::Null, "Delete", true),
            (json!(4), "Delete", false),
            (json!(1), "Retain", false),
        ];
        for (replicas, policy, expected) in cases {
            assert_eq!(
                is_harmful("apps/v1", "StatefulSet", set(json!(3), "Delete"), set(replicas, policy)),
                expected
            );
        }
    }

    #[test]
    fn an_ingress_with_an_address_keeps_it_unless_its_load_balancer_is_replaced() {
        for (key, expected) in [
            ("alb.ingress.kubernetes.io/scheme", true),
            ("cert-manager.io/issuer", false),
        ] {
            let [before, after] = ["a", "b"].map(|value| {
                let mut ingress = body("networking.k8s.io/v1", "Ingress", "a");
                ingress["metadata"]["annotations"] = json!({key: value});
                ingress
            });
            let (mut live, object) = (applied(&before), Object::new(after, "a test"));
            assert_eq!(harm(&object, &live, false), None);
            live["status"] = json!({"loadBalancer": {"ingress": [{"hostname": "lb"}]}});
            assert_eq!(harm(&object, &live, false).is_some(), expected, "{key}");
        }
    }

    #[test]
    fn a_crd_is_harmed_by_what_the_server_would_prune() {
        let crd = |spec: &Value| json!({"versions": [{"name": "v1", "served": true, "schema": {"openAPIV3Schema": {"properties": {"spec": spec}}}}]});
        let (one, two) = (
            json!({"properties": {"a": {}}}),
            json!({"properties": {"a": {}, "b": {}}}),
        );
        let status = |status: &Value| json!({"versions": [{"name": "v1", "served": true, "schema": {"openAPIV3Schema": {"properties": {"status": status}}}}]});
        let anything = json!({"x-kubernetes-preserve-unknown-fields": true});
        let cases = [
            (crd(&one), crd(&two), false),
            (crd(&two), crd(&one), true),
            (status(&two), status(&one), false),
            (
                crd(&json!({"properties": {"status": two}})),
                crd(&json!({"properties": {"status": one}})),
                true,
            ),
            (crd(&json!({"items": two})), crd(&json!({"items": one})), true),
            (crd(&two), crd(&anything), false),
            (crd(&anything), crd(&two), true),
            (crd(&one), json!({"versions": [{"name": "v1", "served": false}]}), true),
        ];
        for (before, after, expected) in cases {
            let found = is_harmful(
                "apiextensions.k8s.io/v1",
                "CustomResourceDefinition",
                before.clone(),
                after.clone(),
            );
            assert_eq!(found, expected, "{before} to {after}");
        }
    }
}
