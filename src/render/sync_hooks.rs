//! Argo CD's own hooks, among the objects of a release that it will sync.

use serde_json::Value;

use super::hook::Hook;
use super::{Object, Role};
use crate::support::json::{Fields, map_at};

/// Gives one the annotations of the Helm hook that does the same. Returns false if it isn't part of a sync.
pub fn translate(object: &mut Object) -> bool {
    let Some(phases) = object.body.annotation("argocd.argoproj.io/hook") else {
        return true;
    };
    let events = if phases.contains("PreSync") {
        "pre-install,pre-upgrade"
    } else if phases
        .split(',')
        .any(|phase| ["Sync", "PostSync"].contains(&phase.trim()))
    {
        "post-install,post-upgrade"
    } else {
        return false;
    };
    let weight = object.body.annotation("argocd.argoproj.io/sync-wave").unwrap_or("0");
    let mut added = vec![
        ("helm.sh/hook", events.to_owned()),
        ("helm.sh/hook-weight", weight.to_owned()),
    ];
    if let Some(policy) = object.body.annotation("argocd.argoproj.io/hook-delete-policy") {
        let policy = policy
            .replace("BeforeHookCreation", "before-hook-creation")
            .replace("HookSucceeded", "hook-succeeded");
        added.push((
            "helm.sh/hook-delete-policy",
            policy.replace("HookFailed", "hook-failed"),
        ));
    }
    let annotations = map_at(&mut object.body, &["metadata", "annotations"]);
    annotations.extend(added.into_iter().map(|(key, text)| (key.into(), Value::from(text))));
    object.role = Hook::of(&object.body).map_or(Role::Resource, Role::Hook);
    true
}
