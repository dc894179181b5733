//! Deployments, StatefulSets and DaemonSets.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{Pod, PodSpec, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::Value;

use super::other::unreadable;
use super::{Verdict, explanation, extend_headline, pending, pod};
use crate::cluster::{Api, Detail};
use crate::k8s::object::{Kind, ObjectId};
use crate::support::json::Fields;

/// How far a workload has got, in pods.
struct Rollout {
    generation: Option<i64>,
    observed_generation: Option<i64>,
    wanted: i32,
    total: i32,
    updated: i32,
    ready: i32,
    /// Whether its controller replaces old pods, which it doesn't under `OnDelete`.
    replaces_pods: bool,
}

impl Rollout {
    fn of_deployment(deployment: Deployment) -> Self {
        let (spec, status) = (
            deployment.spec.unwrap_or_default(),
            deployment.status.unwrap_or_default(),
        );
        Self {
            generation: deployment.metadata.generation,
            observed_generation: status.observed_generation,
            wanted: spec.replicas.unwrap_or(1),
            total: status.replicas.unwrap_or(0),
            updated: status.updated_replicas.unwrap_or(0),
            ready: status.available_replicas.unwrap_or(0),
            replaces_pods: true,
        }
    }

    fn of_stateful_set(set: StatefulSet) -> Self {
        let (spec, status) = (set.spec.unwrap_or_default(), set.status.unwrap_or_default());
        let strategy = spec.update_strategy.unwrap_or_default();
        let held_back = strategy.rolling_update.and_then(|update| update.partition).unwrap_or(0);
        Self {
            generation: set.metadata.generation,
            observed_generation: status.observed_generation,
            wanted: spec.replicas.unwrap_or(1),
            total: status.replicas,
            updated: status.updated_replicas.unwrap_or(0).saturating_add(held_back),
            ready: status.ready_replicas.unwrap_or(0),
            replaces_pods: strategy.type_.as_deref() != Some("OnDelete"),
        }
    }

    fn of_daemon_set(set: DaemonSet) -> Self {
        let (spec, status) = (set.spec.unwrap_or_default(), set.status.unwrap_or_default());
        let strategy = spec.update_strategy.unwrap_or_default();
        Self {
            generation: set.metadata.generation,
            observed_generation: status.observed_generation,
            wanted: status.desired_number_scheduled,
            total: 0,
            updated: status.updated_number_scheduled.unwrap_or(0),
            ready: status.number_available.unwrap_or(0),
            replaces_pods: strategy.type_.as_deref() != Some("OnDelete"),
        }
    }

    fn verdict(self) -> Verdict {
        let Self {
            generation,
            observed_generation,
            wanted,
            total,
            updated,
            ready,
            replaces_pods,
        } = self;
        if observed_generation.is_none_or(|seen| seen < generation.unwrap_or(0)) {
            return pending("its controller hasn't seen it yet");
        }
        let count = format!("{}/{wanted} ready", ready.min(wanted));
        if ready < wanted {
            pending(count)
        } else if replaces_pods && updated < wanted {
            pending(format!("{updated}/{wanted} updated"))
        } else if total > wanted {
            pending(format!("{} old pod(s) still running", total - wanted))
        } else {
            Verdict::Ready(count)
        }
    }
}

pub fn assess(kind: Kind, live: &Value) -> Verdict {
    let rollout = match kind {
        Kind::DaemonSet => DaemonSet::deserialize(live).map(Rollout::of_daemon_set),
        Kind::StatefulSet => StatefulSet::deserialize(live).map(Rollout::of_stateful_set),
        _ => Deployment::deserialize(live).map(Rollout::of_deployment),
    };
    rollout.map_or_else(unreadable, Rollout::verdict)
}

/// How many pods a Deployment lacks, if it is updated and Available all the same.
pub fn spare_pods_lacking(live: &Value) -> Option<usize> {
    let rollout = Rollout::of_deployment(Deployment::deserialize(live).ok()?);
    let is_serving = rollout.observed_generation >= rollout.generation
        && rollout.updated == rollout.wanted
        && rollout.total == rollout.wanted
        && rollout.ready > 0
        && live.has_condition("Available");
    let lacking = usize::try_from(rollout.wanted.saturating_sub(rollout.ready)).ok()?;
    (is_serving && lacking > 0).then_some(lacking)
}

/// What the specs of the workloads and of a Job have in common.
#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnerSpec {
    selector: LabelSelector,
    template: PodTemplateSpec,
}

/// What is wrong with the pods of a workload or a Job, or why it has none. It is ready after all, with a warning, if
/// it lacks only spare pods that no node can take.
pub async fn cause(api: &Api, id: &ObjectId, live: &Value) -> Option<Verdict> {
    let spec = OwnerSpec::deserialize(&live["spec"]).ok()?;
    let labels: Vec<String> = spec
        .selector
        .match_labels?
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    if labels.is_empty() {
        return None;
    }

    let listed = api
        .list(
            &ObjectId::all("v1", "Pod", &id.namespace),
            &labels.join(","),
            Detail::Full,
        )
        .await
        .ok()?;
    let mut pods: Vec<(Pod, &Value)> = Vec::new();
    for body in &listed {
        let pod = Pod::deserialize(body).ok()?;
        if !pod::is_ready(&pod) && pod.metadata.deletion_timestamp.is_none() {
            pods.push((pod, body));
        }
    }
    pods.sort_by(|(a, _), (b, _)| b.metadata.creation_timestamp.cmp(&a.metadata.creation_timestamp));

    let refusals: Vec<&str> = pods.iter().filter_map(|(pod, _)| pod::why_unschedulable(pod)).collect();
    if let Some(why) = refusals.first()
        && id.is(Kind::Deployment)
        && spare_pods_lacking(live) == Some(refusals.len())
    {
        let (lacking, wanted) = (refusals.len(), live.number("/spec/replicas"));
        return Some(Verdict::Ready(format!(
            "it is available, but {lacking} of its {wanted} pods can't be scheduled: {why}"
        )));
    }
    for (pod, body) in pods.iter().take(3) {
        if let Some(cause) = pod::cause(api, &id.namespace, body).await {
            let text = extend_headline(cause.text(), &format!(", in pod {}", body.name()));
            // A pod of the previous template is about to be replaced, however broken it is.
            let is_final = matches!(cause, Verdict::Failed(_))
                && images(pod.spec.as_ref()).is_superset(&images(spec.template.spec.as_ref()));
            return Some(if is_final {
                Verdict::Failed(text)
            } else {
                Verdict::Pending(text)
            });
        }
    }
    match live.condition("ReplicaFailure") {
        failure if failure["status"] == "True" => Some(pending(explanation(failure))),
        _ if pods.is_empty() => pod::last_warning(api, &id.namespace, live).await.map(pending),
        _ => None,
    }
}

fn images(spec: Option<&PodSpec>) -> BTreeSet<&str> {
    let Some(spec) = spec else { return BTreeSet::new() };
    let containers = spec.init_containers.iter().flatten().chain(&spec.containers);
    containers
        .map(|container| container.image.as_deref().unwrap_or_default())
        .collect()
}
