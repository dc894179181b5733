//! Deployments, StatefulSets and DaemonSets.

use serde_json::Value;

use super::{Verdict, explanation, is_stale, pending, pod};
use crate::cluster::{Api, Detail};
use crate::json::Fields;
use crate::object::{Kind, ObjectId};

pub fn assess(kind: Kind, live: &Value) -> Verdict {
    if live.at("/status/observedGeneration").is_null() || is_stale(live, &live["status"]) {
        return pending("its controller hasn't seen it yet");
    }
    let status = |field: &str| live["status"][field].as_i64().unwrap_or(0);
    let replicas = live.at("/spec/replicas").as_i64().unwrap_or(1);
    let (wanted, total, updated, ready) = match kind {
        Kind::DaemonSet => {
            (status("desiredNumberScheduled"), 0, status("updatedNumberScheduled"), status("numberAvailable"))
        }
        Kind::StatefulSet => {
            let held_back = live.number("/spec/updateStrategy/rollingUpdate/partition");
            (replicas, status("replicas"), status("updatedReplicas") + held_back, status("readyReplicas"))
        }
        _ => (replicas, status("replicas"), status("updatedReplicas"), status("availableReplicas")),
    };
    let rolls_out = live.text("/spec/updateStrategy/type") != "OnDelete";
    let count = format!("{}/{wanted} ready", ready.min(wanted));
    match () {
        () if ready < wanted => pending(count),
        () if rolls_out && updated < wanted => pending(format!("{updated}/{wanted} updated")),
        () if total > wanted => pending(format!("{} old pod(s) still running", total - wanted)),
        () => Verdict::Ready(count),
    }
}

/// What is wrong with the pods of a workload or a Job, or why it has none.
pub async fn cause(api: &Api, id: &ObjectId, live: &Value) -> Option<Verdict> {
    let labels = live
        .entries("/spec/selector/matchLabels")
        .filter_map(|(key, value)| Some(format!("{key}={}", value.as_str()?)));
    let selector = Some(labels.collect::<Vec<String>>().join(",")).filter(|selector| !selector.is_empty())?;
    let mut pods = api.list(&ObjectId::all("v1", "Pod", &id.namespace), &selector, Detail::Full).await.ok()?;
    pods.retain(|pod| !pod.has_condition("Ready") && pod.at("/metadata/deletionTimestamp").is_null());
    pods.sort_by(|a, b| b.text("/metadata/creationTimestamp").cmp(a.text("/metadata/creationTimestamp")));
    for pod in pods.iter().take(3) {
        if let Some(cause) = pod::cause(api, &id.namespace, pod).await {
            let text = format!("pod {}: {}", pod.name(), cause.text());
            // A pod of the previous template is about to be replaced, however broken it is.
            let is_final = matches!(cause, Verdict::Failed(_))
                && images(&pod["spec"]).is_superset(&images(live.at("/spec/template/spec")));
            return Some(if is_final { Verdict::Failed(text) } else { Verdict::Pending(text) });
        }
    }
    match live.condition("ReplicaFailure") {
        failure if failure["status"] == "True" => Some(pending(explanation(failure))),
        _ if pods.is_empty() => pod::last_warning(api, &id.namespace, live).await.map(pending),
        _ => None,
    }
}

fn images(spec: &Value) -> std::collections::BTreeSet<&str> {
    spec.items("/initContainers")
        .iter()
        .chain(spec.items("/containers"))
        .map(|container| container.text("/image"))
        .collect()
}
