//! Argo CD's Applications and ApplicationSets, each by itself.

use futures::future::join_all;
use serde::Deserialize;
use serde_json::Value;

use super::{Verdict, explanation, pending};
use crate::argocd::{Application, ApplicationSet, Health, Resource, SyncStatus};
use crate::cluster::{Api, Detail};
use crate::k8s::object::{Kind, ObjectId};
use crate::state::Check;
use crate::support::json::Fields;

/// How many of an app's objects are read in search of the unhealthy one.
const MAX_OBJECTS_READ: usize = 60;

/// How Argo CD says that it can't read a cluster.
const CLUSTER_ERRORS: [&str; 3] = [
    "failed to get cluster info",
    "failed to get cluster version",
    "Failed to load live state",
];
const LOGIN_ERRORS: [&str; 4] = [
    "authentication required",
    "authorization failed",
    "ssh: unable to authenticate",
    "SSH agent requested",
];

/// What an Application has to meet, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    /// Argo CD can read the cluster that it is bound for.
    ReachesCluster,
    /// It is compared with no error, and its last sync hasn't failed.
    Compared,
    /// That and, if it syncs automatically, it is Synced and Healthy.
    Deployed,
}

pub fn assess(application: &Application, demand: Demand) -> Verdict {
    if demand == Demand::ReachesCluster {
        return assess_contact(application);
    }
    if let Some(error) = application.errors().find(|error| error.r#type != "SyncError") {
        return pending(format!("{}: {}", error.r#type, with_advice(&error.message)));
    }
    if !application.is_compared() {
        return pending("Argo CD hasn't compared it yet");
    }
    if let Some(problem) = sync_problem(application) {
        return problem;
    }

    let sync = application.status.sync.status.unwrap_or(SyncStatus::Unknown);
    let health = application.status.health.status;
    let summary = format!("{sync:?}, {health:?}");
    let is_ready = if demand == Demand::Deployed && application.automated().is_some() {
        // Health leaves hooks out, so a sync can still be running its last ones.
        sync == SyncStatus::Synced && health == Health::Healthy && !application.is_syncing()
    } else {
        sync != SyncStatus::Unknown && !application.sync_is_starting()
    };
    if is_ready {
        Verdict::Ready(summary)
    } else {
        pending([vec![summary], details(application)].concat().join(": "))
    }
}

/// For a `wait` entry whose kind wasn't served when the run began, and so isn't in the tree.
pub fn assess_alone(check: &Check, live: &Value) -> Verdict {
    let verdict = if check.id.is(Kind::ApplicationSet) {
        ApplicationSet::deserialize(live).map(|set| assess_set(&set, set.status.resources.len()))
    } else {
        Application::deserialize(live).map(|application| assess(&application, Demand::Deployed))
    };
    verdict.unwrap_or_else(|error| pending(format!("it can't be read: {error}")))
}

/// Argo CD's message, less its RPC status. A private repository is the commonest cause on a first install.
fn with_advice(message: &str) -> String {
    let text = message.replace("rpc error: code = Unknown desc = ", "");
    let text = text.trim_end_matches([' ', ':']);
    if LOGIN_ERRORS.iter().any(|words| text.contains(words)) {
        return format!("{text}\n  Check the repository's login, under `repositories` in the config");
    }
    text.into()
}

fn assess_contact(application: &Application) -> Verdict {
    let is_about_cluster = |message: &str| CLUSTER_ERRORS.iter().any(|words| message.contains(words));
    match application.errors().find(|error| is_about_cluster(&error.message)) {
        Some(error) => pending(format!("Argo CD can't reach its cluster: {}", error.message)),
        None if application.status.sync.status.is_none() => pending("Argo CD hasn't compared it yet"),
        None => Verdict::Ready("Argo CD reaches its cluster".into()),
    }
}

fn sync_problem(application: &Application) -> Option<Verdict> {
    if let Some(sync) = application.retrying_sync() {
        return Some(pending(format!(
            "its sync failed, and is being retried: {}",
            sync.message
        )));
    }
    if application.is_syncing() {
        return None;
    }
    let error = application
        .errors()
        .next()
        .map(|error| format!("{}: {}", error.r#type, error.message));
    let Some(sync) = application.failed_sync() else {
        return error.map(pending);
    };
    let mut text = error.unwrap_or_else(|| format!("its last sync failed: {}", sync.message));
    if let Some(hook) = sync.failed_hook() {
        text += &format!(
            "; the {} hook {} {} failed: {}",
            hook.hook_type, hook.kind, hook.name, hook.message
        );
    }
    let name = &application.metadata.name;
    Some(Verdict::Failed(format!(
        "{text}\nArgo CD won't repeat this sync by itself. Fix the cause, then run `argocd app sync {name}`"
    )))
}

/// What the status says of why it isn't Synced and Healthy.
fn details(application: &Application) -> Vec<String> {
    let (status, mut details) = (&application.status, Vec::new());
    let unhealthy = status
        .resources
        .iter()
        .filter(|resource| !resource.hook)
        .filter_map(|resource| {
            let health = resource
                .health
                .as_ref()
                .filter(|health| health.status != Health::Healthy)?;
            Some((resource, health))
        });
    if let Some((resource, health)) = unhealthy.min_by_key(|(_, health)| health.status != status.health.status) {
        details.push(format!("{} is {:?}", resource.id(), health.status));
        details.push(health.message.clone());
    }
    details.push(status.health.message.clone());

    let prunes = application.automated().is_some_and(|automated| automated.prune);
    if application.is_syncing() {
        let running = status
            .operation_state
            .as_ref()
            .filter(|_| !application.sync_is_starting());
        details.push(running.map_or("a sync is starting".into(), |sync| sync.message.clone()));
    } else if let Some(resource) = status
        .resources
        .iter()
        .find(|resource| resource.has_left_git() && !prunes)
    {
        details.push(format!(
            "{} is no longer in Git, and this app doesn't prune",
            resource.id()
        ));
    } else if let Some(resource) = status
        .resources
        .iter()
        .find(|r| !r.hook && r.status == Some(SyncStatus::OutOfSync))
    {
        details.push(format!("{} differs from Git", resource.id()));
    }
    details.retain(|detail| !detail.is_empty());
    details
}

/// Whether the object behind an app's bad health has to be looked for, since Argo CD 3 keeps that out of the status.
pub fn hides_unhealthy_object(application: &Application) -> bool {
    matches!(application.status.health.status, Health::Degraded | Health::Progressing)
        && application
            .status
            .resources
            .iter()
            .all(|resource| resource.health.is_none())
}

/// The object that makes an Application in this cluster unhealthy, and its own cause.
pub async fn unhealthy_object(api: &Api, application: &Application) -> Option<String> {
    let can_be_unhealthy = |id: &ObjectId| {
        !id.known_kind().is_argocd_resource()
            && !id.group().starts_with("rbac.")
            && ![
                "ConfigMap",
                "Secret",
                "ServiceAccount",
                "Namespace",
                "CustomResourceDefinition",
            ]
            .contains(&id.kind.as_str())
    };
    let resources = application.status.resources.iter().filter(|resource| !resource.hook);
    let mut ids: Vec<ObjectId> = resources.map(Resource::id).filter(can_be_unhealthy).collect();
    ids.sort_by_key(|id| !id.known_kind().is_workload() && !id.is(Kind::Job));
    ids.truncate(MAX_OBJECTS_READ);

    let mut unready: Vec<(bool, Check, Value)> = Vec::new();
    for (id, read) in ids
        .iter()
        .zip(join_all(ids.iter().map(|id| api.get(id, Detail::Full))).await)
    {
        let Ok(Some(live)) = read else { continue };
        if live.has_condition("Degraded") {
            return Some(format!("{id}: {}", explanation(live.condition("Degraded"))));
        }
        let check = Check::own(id);
        let verdict = super::assess(&check, Some(&live));
        let has_failed = matches!(verdict, Verdict::Failed(_)) || live.condition("Progressing")["status"] == "False";
        if !verdict.is_ready() {
            unready.push((has_failed, check, live));
        }
    }
    let (_, check, live) = unready.iter().min_by_key(|(has_failed, ..)| !has_failed)?;
    Some(format!(
        "{}: {}",
        check.id,
        super::diagnose(api, check, Some(live)).await.text()
    ))
}

/// `generated` is how many Applications it has.
pub fn assess_set(set: &ApplicationSet, generated: usize) -> Verdict {
    if let Some(error) = set.error() {
        return pending(format!("{}: {}", error.reason, error.message));
    }
    match generated {
        _ if !set.is_up_to_date() => pending("Argo CD hasn't generated its Applications yet"),
        0 => Verdict::Ready("it generates no Applications".into()),
        1 => Verdict::Ready("it generates 1 Application".into()),
        count => Verdict::Ready(format!("it generates {count} Applications")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each case changes an app that is Synced and Healthy, and gives the verdicts for `Deployed` and `Compared`.
    #[test]
    fn an_application_is_judged_by_its_spec_its_comparison_and_its_last_sync() -> serde_json::Result<()> {
        let source = json!({"repoURL": "https://git.invalid/a.git"});
        let spec = json!({"source": source, "destination": {"name": "blue"}, "syncPolicy": {"automated": {}}});
        let compared = json!({"source": source, "destination": {"name": "blue", "server": "https://b"}});
        let result = json!({"source": source, "revision": "1", "resources": [{"hookPhase": "Running"}]});
        let ready = json!({"spec": spec, "status": {
            "sync": {"status": "Synced", "revision": "1", "comparedTo": compared},
            "health": {"status": "Healthy"},
            "operationState": {"phase": "Succeeded", "syncResult": result},
        }});
        let failed = ("/status/operationState/phase", json!("Failed"));
        let running = ("/status/operationState/phase", json!("Running"));
        let new_commit = ("/status/sync/revision", json!("2"));
        let degraded = ("/status/health/status", json!("Degraded"));
        let hook = (
            "/status/operationState/syncResult/resources",
            json!([{"hookType": "PostSync", "hookPhase": "Failed"}]),
        );
        let cases = [
            (vec![], "ready ready"),
            (
                vec![("/spec/source", Value::Null), ("/spec/sourceHydrator", json!({}))],
                "ready ready",
            ),
            (vec![("/spec/destination/name", json!("green"))], "pending pending"),
            (vec![("/spec/source/path", json!("other"))], "pending pending"),
            (
                vec![("/status/conditions", json!([{"type": "ComparisonError"}]))],
                "pending pending",
            ),
            (
                vec![("/status/conditions", json!([{"type": "OrphanedResourceWarning"}]))],
                "ready ready",
            ),
            (vec![degraded.clone()], "pending ready"),
            (
                vec![degraded, ("/spec/syncPolicy/automated/enabled", json!(false))],
                "ready ready",
            ),
            (vec![("/operation", json!({}))], "pending pending"),
            (vec![running.clone()], "pending ready"),
            (
                vec![running, ("/status/operationState/retryCount", json!(1))],
                "pending pending",
            ),
            (vec![failed.clone()], "failed failed"),
            (vec![("/status/operationState/phase", json!("Error"))], "failed failed"),
            (vec![failed.clone(), new_commit.clone()], "ready ready"),
            (vec![failed.clone(), new_commit, hook], "failed failed"),
            (
                vec![failed, ("/status/operationState/syncResult/source/path", json!("old"))],
                "ready ready",
            ),
        ];
        for (changes, expected) in cases {
            let mut object = ready.clone();
            for (pointer, value) in &changes {
                let keys: Vec<&str> = pointer.split('/').skip(1).collect();
                let (parents, key) = keys.split_at(keys.len() - 1);
                crate::support::json::map_at(&mut object, parents).insert(key[0].into(), value.clone());
            }
            let application = Application::deserialize(&object)?;
            let verdicts = [Demand::Deployed, Demand::Compared].map(|demand| match assess(&application, demand) {
                Verdict::Ready(_) => "ready",
                Verdict::Pending(_) => "pending",
                Verdict::Failed(_) => "failed",
            });
            assert_eq!(verdicts.join(" "), expected, "{changes:?}");
        }
        Ok(())
    }
}
