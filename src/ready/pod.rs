//! Pods: what `kubectl describe` and `kubectl logs` would show about one that isn't running.

use k8s_openapi::api::core::v1::{ContainerStatus, Event, Pod, PodCondition};
use serde::Deserialize;
use serde_json::Value;

use super::other::{message_or_reason, unreadable};
use super::{Verdict, log, pending};
use crate::cluster::{Api, Detail};
use crate::k8s::object::ObjectId;
use crate::support::json::Fields;

/// A hook has to finish. Any other pod has to be ready.
pub fn assess(live: &Value) -> Verdict {
    Pod::deserialize(live).map_or_else(unreadable, |pod| assess_pod(&pod))
}

fn assess_pod(pod: &Pod) -> Verdict {
    let is_hook = pod
        .metadata
        .annotations
        .as_ref()
        .is_some_and(|annotations| annotations.contains_key("helm.sh/hook"));
    match pod
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref())
        .unwrap_or_default()
    {
        "Succeeded" => Verdict::Ready("complete".into()),
        "Failed" => Verdict::Failed("it failed".into()),
        _ if is_ready(pod) && !is_hook => Verdict::Ready("ready".into()),
        phase => pending(format!("it is {phase}")),
    }
}

pub(super) fn is_ready(pod: &Pod) -> bool {
    condition(pod, "Ready").is_some_and(|ready| ready.status == "True")
}

pub(super) fn why_unschedulable(pod: &Pod) -> Option<&str> {
    let refusal = condition(pod, "PodScheduled").filter(|scheduled| scheduled.status == "False")?;
    Some(message_or_reason(refusal.message.as_deref(), refusal.reason.as_deref()))
}

fn condition<'p>(pod: &'p Pod, name: &str) -> Option<&'p PodCondition> {
    pod.status
        .as_ref()?
        .conditions
        .as_ref()?
        .iter()
        .find(|condition| condition.type_ == name)
}

pub async fn cause(api: &Api, namespace: &str, live: &Value) -> Option<Verdict> {
    let pod = Pod::deserialize(live).ok()?;
    let node = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.node_name.as_deref())
        .unwrap_or_default();
    let status = pod.status.clone().unwrap_or_default();
    let containers = status.container_statuses.unwrap_or_default();

    if node.is_empty() && containers.is_empty() {
        let nodes = api.list(&ObjectId::all("v1", "Node", ""), "", Detail::Metadata).await;
        return match (why_unschedulable(&pod), nodes.is_ok_and(|nodes| nodes.is_empty())) {
            (Some(why), true) => Some(pending(format!("the cluster has no nodes yet ({why})"))),
            (Some(why), false) => Some(pending(format!("it is unschedulable: {why}"))),
            (None, true) => Some(pending("the cluster has no nodes yet")),
            (None, false) => last_warning(api, namespace, live).await.map(pending),
        };
    }

    let sidecars = lingering_sidecars(live, &containers);
    for container in status
        .init_container_statuses
        .unwrap_or_default()
        .into_iter()
        .chain(containers)
    {
        if let Some(cause) = container_cause(api, namespace, live, container).await {
            return Some(cause);
        }
    }
    if sidecars.is_some() {
        return sidecars;
    }
    last_warning(api, namespace, live).await.map(pending)
}

/// A pod that runs to completion does so only once all its containers have exited.
fn lingering_sidecars(pod: &Value, containers: &[ContainerStatus]) -> Option<Verdict> {
    let (mut finished, mut running) = (Vec::new(), Vec::new());
    for container in containers {
        let state = container.state.as_ref()?;
        if state.terminated.is_some() {
            finished.push(container.name.as_str());
        } else if state.running.is_some() {
            running.push(container.name.as_str());
        }
    }
    if pod.at("/spec/restartPolicy") == "Always" || finished.is_empty() || running.is_empty() {
        return None;
    }
    Some(pending(format!(
        "container {} has finished, but the sidecar {} is still running\n  \
         If a service mesh injects it, turn that off for this pod, or have the mesh use native sidecars",
        finished.join(", "),
        running.join(", ")
    )))
}

async fn container_cause(api: &Api, namespace: &str, pod: &Value, container: ContainerStatus) -> Option<Verdict> {
    let state = container.state.unwrap_or_default();
    let waiting = state.waiting.unwrap_or_default();
    let reason = waiting.reason.unwrap_or_default();
    let has_failed = state.terminated.as_ref().is_some_and(|exit| exit.exit_code != 0);

    if has_failed || reason == "CrashLoopBackOff" {
        let (what, exit) = if has_failed {
            ("failed", state.terminated)
        } else {
            (
                "is in CrashLoopBackOff",
                container.last_state.unwrap_or_default().terminated,
            )
        };
        let (name, exit) = (container.name, exit.unwrap_or_default());
        let how = format!("exit code {} {}", exit.exit_code, exit.reason.unwrap_or_default());
        let log = log::excerpt(
            api,
            namespace,
            pod,
            &name,
            !has_failed,
            start_error(&exit.message.unwrap_or_default()),
        )
        .await;
        return Some(pending(format!("container {name} {what} ({}){log}", how.trim())));
    }
    if ["", "ContainerCreating", "PodInitializing"].contains(&reason.as_str()) {
        return None;
    }

    let message = waiting.message.unwrap_or_default();
    let text = if reason.contains("Image") {
        format!(
            "{reason} for {}: {}",
            container.image,
            end_of_chain(&message, &container.image)
        )
    } else {
        format!("{reason}: {}", start_error(&message))
    };
    Some(if reason == "InvalidImageName" {
        Verdict::Failed(text)
    } else {
        Verdict::Pending(text)
    })
}

/// Each layer of the container runtime quotes the image or its URL, and adds nothing. What follows the last is the cause.
fn end_of_chain<'m>(message: &'m str, image: &str) -> &'m str {
    let cause = message.rsplit("\": ").next().unwrap_or(message);
    cause.strip_prefix(&format!("{image}: ")).unwrap_or(cause)
}

/// Less the layers of the container runtime that it came through.
fn start_error(message: &str) -> &str {
    message
        .rsplit("unable to start container process: ")
        .next()
        .unwrap_or(message)
}

/// A missing Secret for a volume, a failing probe and a quota that stops a pod show only as events.
pub async fn last_warning(api: &Api, namespace: &str, object: &Value) -> Option<String> {
    let (selector, mut events) = (format!("involvedObject.uid={},type=Warning", object.uid()), Vec::new());
    let all = ObjectId::all("v1", "Event", namespace);
    api.list_pages(&all, ("fieldSelector", &selector), Detail::Full, |page| {
        events.extend(page)
    })
    .await
    .ok()?;
    let latest = events
        .iter()
        .filter_map(|event| Event::deserialize(event).ok())
        .max_by_key(last_seen)?;
    Some(format!(
        "{}: {}",
        latest.reason.unwrap_or_default(),
        latest.message.unwrap_or_default()
    ))
}

/// As the API writes it. In that order, a time in whole seconds comes after the finer ones of the same second.
fn last_seen(event: &Event) -> Option<String> {
    let coarse = event.last_timestamp.as_ref().map(|time| format!("{:.0}", time.0));
    let fine = event.event_time.as_ref().map(|time| format!("{:.6}", time.0));
    coarse.max(fine)
}
