//! The ApplicationSets that a change to a cluster secret could make delete something.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::argocd::{Apps, PARAMETERS, set_id};
use crate::cluster::{Api, Detail};
use crate::k8s::object::ObjectId;
use crate::support::json::Fields;

/// The sets that may delete Applications, in any namespace that this identity can see.
pub async fn that_can_delete(api: &Api, namespace: &str) -> Result<Vec<Value>> {
    let list = async {
        match api.list(&set_id("", ""), "", Detail::Full).await {
            Err(error) if error.is_refusal() => api.list(&set_id(namespace, ""), "", Detail::Full).await,
            other => other,
        }
    };
    let settings = ObjectId::new("v1", "ConfigMap", namespace, PARAMETERS);
    let (sets, settings) = tokio::join!(list, api.get(&settings, Detail::Full));
    let mut sets = sets.context("can't list the ApplicationSets, to tell what a change to a cluster would delete")?;
    if let Ok(Some(settings)) = settings {
        sets.retain(|set| can_delete(set, &settings["data"]));
    }
    Ok(sets)
}

/// Adds the sets' Applications, so that those at risk can be named. A set's own list of them lags.
pub async fn read_applications(api: &Api, sets: &[Value], apps: &mut Apps) -> Result<()> {
    let namespaces = sets
        .iter()
        .map(|set| set.text("/metadata/namespace").to_owned())
        .collect();
    apps.read_namespaces(api, namespaces).await
}

/// A set's own policy counts only if the controller has none, or lets it be overridden.
fn can_delete(set: &Value, settings: &Value) -> bool {
    let of_controller = settings["applicationsetcontroller.policy"].text("");
    let allows_own = match settings["applicationsetcontroller.enable.policy.override"].text("") {
        "" => of_controller.is_empty(),
        given => given == "true",
    };
    let own = set.text("/spec/syncPolicy/applicationsSync");
    let policy = if allows_own && !own.is_empty() {
        own
    } else {
        of_controller
    };
    !["create-only", "create-update"].contains(&policy)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_controllers_policy_wins_unless_it_allows_an_override() {
        let cases = [
            ("", "", "", true),
            ("create-only", "", "", false),
            ("create-only", "sync", "", true),
            ("create-only", "sync", "true", false),
            ("create-only", "", "false", true),
            ("sync", "create-update", "", false),
        ];
        for (own, policy, overrides, expected) in cases {
            let set = json!({"spec": {"syncPolicy": {"applicationsSync": own}}});
            let settings = json!({
                "applicationsetcontroller.policy": policy,
                "applicationsetcontroller.enable.policy.override": overrides,
            });
            assert_eq!(can_delete(&set, &settings), expected, "{own}, {policy}, {overrides}");
        }
    }
}
