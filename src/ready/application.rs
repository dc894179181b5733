//! Argo CD's Applications and ApplicationSets.

use serde_json::Value;

use super::{Verdict, explanation, pending};
use crate::json::{Fields, without_zeros};

pub fn assess(live: &Value) -> Verdict {
    let (sync, health) = (live.text("/status/sync/status"), live.text("/status/health/status"));
    let is_current = describes_this_spec(live);
    // These conditions have no status: they are there or they aren't.
    if let Some(error) =
        live.items("/status/conditions").iter().find(|condition| condition.text("/type").ends_with("Error"))
    {
        let text = format!("{}: {}", error.text("/type"), error.text("/message"));
        // After its retries, Argo CD doesn't try the same revision again.
        let has_given_up = error["type"] == "SyncError" && is_current && live["operation"].is_null();
        return if has_given_up { Verdict::Failed(text) } else { Verdict::Pending(text) };
    }
    if sync.is_empty() || !is_current {
        return pending("Argo CD hasn't looked at it yet");
    }
    let automated = live.at("/spec/syncPolicy/automated");
    let must_sync = automated.is_object() && automated["enabled"] != false;
    let summary = format!("{sync}, {health}");
    if (sync == "Synced" && health == "Healthy") || (!must_sync && sync != "Unknown") {
        return Verdict::Ready(summary);
    }
    let unhealthy = live
        .items("/status/resources")
        .iter()
        .find(|resource| !["", "Healthy"].contains(&resource.text("/health/status")));
    let unhealthy = unhealthy.map(|r| {
        format!("{} {} is {} {}", r.text("/kind"), r.text("/name"), r.text("/health/status"), r.text("/health/message"))
    });
    let operation = Some(live.text("/status/operationState/message"))
        .filter(|_| live.text("/status/operationState/phase") != "Succeeded");
    let details = [Some(&*summary), unhealthy.as_deref(), Some(live.text("/status/health/message")), operation];
    pending(
        details.into_iter().flatten().map(str::trim).filter(|text| !text.is_empty()).collect::<Vec<&str>>().join(": "),
    )
}

/// An Application has no observedGeneration, so this is how a status from before our change shows.
fn describes_this_spec(live: &Value) -> bool {
    let compared = live.at("/status/sync/comparedTo");
    ["source", "sources", "destination/namespace"].iter().all(|field| {
        let seen = without_zeros(compared.at(&format!("/{field}")));
        seen.is_null() || seen == without_zeros(live.at(&format!("/spec/{field}")))
    })
}

pub fn assess_set(live: &Value) -> Verdict {
    if live.has_condition("ErrorOccurred") {
        let error = live.condition("ErrorOccurred");
        pending(format!("{}: {}", error.text("/reason"), explanation(error)))
    } else if live.has_condition("ResourcesUpToDate") {
        Verdict::Ready("its Applications are generated".into())
    } else {
        pending("Argo CD hasn't generated its Applications yet")
    }
}
