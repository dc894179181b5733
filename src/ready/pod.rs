//! Pods: what `kubectl describe` and `kubectl logs` would show about one that isn't running.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Verdict, explanation, pending};
use crate::argocd::ARGOCD_SECRET;
use crate::cluster::{Api, Detail};
use crate::json::{Fields, visit_scalars};
use crate::masking::Secrets;
use crate::object::ObjectId;

/// A hook has to finish. Any other pod has to be ready.
pub fn assess(live: &Value) -> Verdict {
    match live.text("/status/phase") {
        "Succeeded" => Verdict::Ready("complete".into()),
        "Failed" => Verdict::Failed("it failed".into()),
        _ if live.has_condition("Ready") && live.annotation("helm.sh/hook").is_none() => Verdict::Ready("ready".into()),
        phase => pending(format!("it is {phase}")),
    }
}

pub async fn cause(api: &Api, namespace: &str, pod: &Value) -> Option<Verdict> {
    if pod.text("/spec/nodeName").is_empty() && pod.items("/status/containerStatuses").is_empty() {
        let nodes = api.list(&ObjectId::all("v1", "Node", ""), "", Detail::Metadata).await;
        return match (pod.condition("PodScheduled"), nodes.is_ok_and(|nodes| nodes.is_empty())) {
            (scheduled, true) if scheduled["status"] == "False" => {
                Some(pending(format!("the cluster has no nodes yet ({})", explanation(scheduled))))
            }
            (scheduled, false) if scheduled["status"] == "False" => {
                Some(pending(format!("it is unschedulable: {}", explanation(scheduled))))
            }
            (_, true) => Some(pending("the cluster has no nodes yet")),
            (_, false) => last_warning(api, namespace, pod).await.map(pending),
        };
    }
    for container in pod.items("/status/initContainerStatuses").iter().chain(pod.items("/status/containerStatuses")) {
        let (name, waiting) = (container.text("/name"), container.at("/state/waiting"));
        let has_failed = container.number("/state/terminated/exitCode") != 0;
        match waiting.text("/reason") {
            reason if reason == "CrashLoopBackOff" || has_failed => {
                let exit = container.at(if has_failed { "/state/terminated" } else { "/lastState/terminated" });
                let what = if has_failed { "failed" } else { "is in CrashLoopBackOff" };
                let how = format!("exit code {} {}", exit.number("/exitCode"), exit.text("/reason"));
                let log = log(api, namespace, pod, name, !has_failed, exit.text("/message")).await;
                return Some(pending(format!("container {name} {what} ({}){log}", how.trim())));
            }
            "" | "ContainerCreating" | "PodInitializing" => {}
            reason => {
                let image =
                    if reason.contains("Image") { format!(" for {}", container.text("/image")) } else { String::new() };
                let text = format!("{reason}{image}: {}", waiting.text("/message"));
                return Some(if reason == "InvalidImageName" { Verdict::Failed(text) } else { Verdict::Pending(text) });
            }
        }
    }
    last_warning(api, namespace, pod).await.map(pending)
}

/// A missing Secret for a volume, a failing probe and a quota that stops a pod show only as events.
pub async fn last_warning(api: &Api, namespace: &str, object: &Value) -> Option<String> {
    let (selector, mut events) = (format!("involvedObject.uid={},type=Warning", object.uid()), Vec::new());
    let all = ObjectId::all("v1", "Event", namespace);
    api.list_pages(&all, ("fieldSelector", &selector), Detail::Full, |page| events.extend(page)).await.ok()?;
    let latest = events.iter().max_by_key(|event| event.text("/lastTimestamp").max(event.text("/eventTime")))?;
    Some(format!("{}: {}", latest.text("/reason"), latest.text("/message")))
}

/// The last lines, without the data of any Secret that the pod can read.
async fn log(api: &Api, namespace: &str, pod: &Value, container: &str, is_previous: bool, last_words: &str) -> String {
    let id = ObjectId::new("v1", "Pod", namespace, pod.name());
    let text = api.log_tail(&id, container, is_previous).await.unwrap_or_else(|| last_words.into());
    if text.trim().is_empty() {
        return String::new();
    }
    let mut names = BTreeSet::from([ARGOCD_SECRET]);
    visit_scalars(&pod["spec"], "", &mut |pointer, value| {
        let names_secret = ["/secretKeyRef/name", "/secretRef/name", "/secretName", "/secret/name"]
            .iter()
            .any(|end| pointer.ends_with(end));
        if names_secret && let Some(name) = value.as_str() {
            names.insert(name);
        }
    });
    let reads =
        names.into_iter().map(|name| async move { api.get(&ObjectId::secret(namespace, name), Detail::Full).await });
    let Ok(secrets) = futures::future::try_join_all(reads).await else {
        return "; its log is left out, since its Secrets can't be read to mask them".into();
    };
    let mut known = Secrets::default();
    for secret in secrets.iter().flatten() {
        known.add_data_of(secret);
    }
    let lines: String = known.mask(&text).lines().map(|line| format!("\n  | {line}")).collect();
    format!("; its log ends:{lines}")
}
