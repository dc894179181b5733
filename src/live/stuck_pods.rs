//! The pods that hold up a StatefulSet. Its controller replaces no pod while one isn't ready, not even that one.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::cluster::{Api, Detail};
use crate::k8s::object::ObjectId;
use crate::support::json::Fields;

/// A pod gets its conditions when it reaches a node, so a later change of `Ready` means that it has been ready.
const FIRST_REPORT: SignedDuration = SignedDuration::from_secs(5);

/// Whether it lacks ready pods, and its controller is meant to replace old ones.
pub fn may_be_stuck(set: &Value) -> bool {
    set.number("/status/readyReplicas") < set.number("/status/replicas")
        && set.text("/spec/updateStrategy/type") != "OnDelete"
}

pub async fn pods_of(api: &Api, id: &ObjectId, set: &Value) -> Result<Vec<Value>> {
    let mut labels = Vec::new();
    for (key, value) in set.entries("/spec/selector/matchLabels") {
        labels.push(format!("{key}={}", value.text("")));
    }
    let all = ObjectId::all("v1", "Pod", &id.namespace);
    match api.list(&all, &labels.join(","), Detail::Full).await {
        Err(error) if error.is_refusal() => Ok(Vec::new()),
        listed => listed.with_context(|| format!("can't list the pods of {id}")),
    }
}

/// Whether deleting the pod loses nothing, and lets the rollout go on. `template_changes` is for a set that is yet to be
/// updated.
pub fn is_stuck(pod: &Value, set: &Value, template_changes: bool) -> bool {
    let is_owned = pod.is_owned_by(set);
    let ordinal: Option<i64> = pod.name().rsplit('-').next().and_then(|number| number.parse().ok());
    let first_updated = set.number("/spec/ordinals/start") + set.number("/spec/updateStrategy/rollingUpdate/partition");
    let revision = pod.label("controller-revision-hash").unwrap_or_default();
    let is_outdated = template_changes || revision != set.text("/status/updateRevision");
    // A pod that crashes is ready for a moment at each start, if it has no probe.
    let is_crashing =
        |container: &Value| container.number("/restartCount") > 2 && container.at("/state/running").is_null();
    let is_unproven =
        revision != set.text("/status/currentRevision") && first_updated == set.number("/spec/ordinals/start");
    let never_worked =
        was_never_ready(pod) || (is_unproven && pod.items("/status/containerStatuses").iter().any(is_crashing));
    is_owned
        && may_be_stuck(set)
        && is_outdated
        && never_worked
        && ordinal.is_some_and(|ordinal| ordinal >= first_updated)
        && !pod.has_condition("Ready")
        && !pod.is_being_deleted()
}

fn was_never_ready(pod: &Value) -> bool {
    let time = |text: &str| text.parse::<Timestamp>().ok();
    match time(pod.condition("Ready").text("/lastTransitionTime")).zip(time(pod.text("/status/startTime"))) {
        Some((changed, started)) => changed.duration_since(started) <= FIRST_REPORT,
        None => true,
    }
}
