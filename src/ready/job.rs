//! Jobs.

use k8s_openapi::api::batch::v1::Job;
use serde::Deserialize;
use serde_json::Value;

use super::other::{message_or_reason, unreadable};
use super::{Verdict, pending};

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
