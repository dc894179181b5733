//! Jobs.

use k8s_openapi::api::batch::v1::Job;
use serde::Deserialize;
use serde_json::Value;

use super::other::{message_or_reason, unreadable};
use super::{Verdict, pending};
use crate::cluster::{Api, Watch};
use crate::k8s::object::ObjectId;
use crate::support::json::Fields;

pub fn assess(live: &Value) -> Verdict {
    Job::deserialize(live).map_or_else(unreadable, assess_job)
}

fn assess_job(job: Job) -> Verdict {
    let conditions = job.status.unwrap_or_default().conditions.unwrap_or_default();
    let met = |name: &str| {
        conditions
            .iter()
            .find(|condition| condition.type_ == name)
            .filter(|condition| condition.status == "True")
    };
    if met("Complete").is_some() || met("SuccessCriteriaMet").is_some() {
        return Verdict::Ready("complete".into());
    }
    match met("Failed").or_else(|| met("FailureTarget")) {
        Some(failure) => {
            let why = message_or_reason(failure.message.as_deref(), failure.reason.as_deref());
            Verdict::Failed(format!("it failed ({why})"))
        }
        None => pending("it hasn't finished"),
    }
}

/// The Job controller takes a second longer to say the same. It never returns if one pod doesn't settle the matter, or
/// if pods can't be watched.
pub async fn until_only_pod_succeeds(api: &Api, job: Option<Value>) {
    if let Some(job) = job.filter(needs_one_pod) {
        let pods = ObjectId::all("v1", "Pod", job.text("/metadata/namespace"));
        let labels = format!("batch.kubernetes.io/controller-uid={}", job.uid());
        let mut watch = Watch::by_labels(api, &pods, labels);
        while let Ok(pod) = watch.next().await {
            if pod.is_some_and(|pod| completes(&pod, &job)) {
                return;
            }
        }
    }
    std::future::pending().await
}

fn needs_one_pod(job: &Value) -> bool {
    job["kind"] == "Job" && job.at("/spec/completions") == 1 && job.at("/spec/parallelism") == 1
}

/// A pod that is told to stop may exit with 0 before its work is done.
fn completes(pod: &Value, job: &Value) -> bool {
    pod.is_owned_by(job) && pod.at("/status/phase") == "Succeeded" && !pod.is_being_deleted()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_undisturbed_pod_of_a_one_pod_job_settles_it() {
        let mut job = json!({"kind": "Job", "metadata": {"uid": "u"}, "spec": {"completions": 1, "parallelism": 1}});
        let mut pod = json!({"metadata": {"ownerReferences": [{"uid": "u"}]}, "status": {"phase": "Succeeded"}});
        assert!(needs_one_pod(&job) && completes(&pod, &job));
        pod["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z".into();
        job["spec"]["completions"] = 2.into();
        assert!(!needs_one_pod(&job) && !completes(&pod, &job));
    }
}
