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
    // Health leaves hooks out, so a sync can still be running its last ones.
    let is_syncing = live.text("/status/operationState/phase") == "Running";
    if (sync == "Synced" && health == "Healthy" && !is_syncing) || (!must_sync && sync != "Unknown") {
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
    let prunable = live
        .items("/status/resources")
        .iter()
        .find(|resource| resource["requiresPruning"] == true && automated["prune"] != true);
    let prunable =
        prunable.map(|r| format!("{} {} left Git, and this app doesn't prune", r.text("/kind"), r.text("/name")));
    let details = [
        Some(&*summary),
        unhealthy.as_deref(),
        prunable.as_deref(),
        Some(live.text("/status/health/message")),
        operation,
    ];
    pending(
        details.into_iter().flatten().map(str::trim).filter(|text| !text.is_empty()).collect::<Vec<&str>>().join(": "),
    )
}

/// An Application has no observedGeneration, so this is how a status from before our change shows.
fn describes_this_spec(live: &Value) -> bool {
    let (compared, spec) = (live.at("/status/sync/comparedTo"), &live["spec"]);
    // With a hydrator, the source that is compared is derived and isn't in the spec.
    let sources = ["/source", "/sources"].into_iter().filter(|_| spec["sourceHydrator"].is_null());
    // Older versions fill in the server from the name, so only what the spec gives is compared.
    let destination = ["/destination/namespace", "/destination/server", "/destination/name"]
        .into_iter()
        .filter(|field| !spec.text(field).is_empty());
    let values = "/source/helm/valuesObject";
    // In chart values, `false` and `0` mean something. A null doesn't survive the merge patch that writes the status.
    let leaves_of = |side: &Value| {
        let mut leaves = Vec::new();
        crate::json::visit_scalars(side.at(values), "", &mut |pointer, leaf| {
            leaves.extend((!leaf.is_null()).then(|| (pointer.to_owned(), leaf.clone())))
        });
        leaves
    };
    let has_same_values =
        compared.at(values).is_null() || spec["source"].is_null() || leaves_of(compared) == leaves_of(spec);
    has_same_values
        && sources.chain(destination).all(|field| {
            let seen = without_zeros(compared.at(field));
            seen.is_null() || seen == without_zeros(spec.at(field))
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What the stand-in for Argo CD doesn't do, in the shapes that the real controller writes.
    #[test]
    fn a_status_counts_only_for_its_own_spec_and_a_finished_sync() {
        let source = json!({"repoURL": "https://git.invalid/a.git", "helm": {"valuesObject": {"a": 1}}});
        let spec = json!({"source": source, "destination": {"name": "blue"}, "syncPolicy": {"automated": {}}});
        let sync = json!({"status": "Synced", "comparedTo": {"source": source, "destination": {"name": "blue", "server": "https://b"}}});
        let ready = json!({"spec": spec, "status": {"sync": sync, "health": {"status": "Healthy"}}});
        let with = |change: fn(&mut Value)| {
            let mut app = ready.clone();
            change(&mut app);
            assess(&app).is_ready()
        };
        assert!(with(|app| app["spec"]["source"]["directory"] = json!({"recurse": false})));
        assert!(with(
            |app| (app["spec"]["source"], app["spec"]["sourceHydrator"]) = (Value::Null, json!({"syncSource": {}}))
        ));
        assert!(!with(|app| app["spec"]["destination"]["name"] = "green".into()));
        assert!(!with(|app| app["spec"]["source"]["helm"]["valuesObject"]["off"] = false.into()));
        assert!(!with(|app| app["status"]["operationState"]["phase"] = "Running".into()));
    }
}
