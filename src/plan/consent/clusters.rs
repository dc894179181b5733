//! What a change to a cluster secret can make Argo CD delete.

use anyhow::Result;
use serde_json::Value;

use super::first_few;
use super::generators::{Parameters, Transition, may_lose_applications};
use crate::argocd::clusters::is_cluster_secret;
use crate::argocd::{Apps, IN_CLUSTER, application_id, set_id};
use crate::k8s::object::{Kind, ObjectId};
use crate::live::Snapshot;
use crate::plan::{Action, Change, Danger, Harm, Plan, diff};
use crate::render::Object;
use crate::support::json::Fields;

fn parameters(secret: &Value) -> Parameters {
    let mut parameters = Parameters::new();
    for (key, field) in [
        ("name", "name"),
        ("nameNormalized", "name"),
        ("server", "server"),
        ("project", "project"),
    ] {
        parameters.insert(key.into(), secret.secret_text(field).unwrap_or_default());
    }
    for map in ["labels", "annotations"] {
        for (key, value) in secret["metadata"][map].entries("") {
            parameters.insert(format!("metadata.{map}.{key}"), value.text("").into());
        }
    }
    parameters
}

/// How Argo CD knows its own cluster while no secret registers it.
fn implicit() -> Parameters {
    let pairs = [
        ("name", "in-cluster"),
        ("nameNormalized", "in-cluster"),
        ("server", IN_CLUSTER),
        ("project", ""),
    ];
    pairs.map(|(key, value)| (key.into(), value.into())).into()
}

fn field<'p>(cluster: &'p Parameters, key: &str) -> &'p str {
    cluster.get(key).map_or("", |value| value.trim_end_matches('/'))
}

fn is_local(cluster: &Parameters) -> bool {
    field(cluster, "server") == IN_CLUSTER
}

/// The live secret as the write will leave it, with other people's labels and annotations.
fn after_write(object: &Object, live: &Value, action: Action) -> Value {
    let mut after = object.body.clone();
    let removed = diff::removed_pointers(object, live, action == Action::Adopt);
    for path in [&["metadata", "labels"][..], &["metadata", "annotations"], &["data"]] {
        let pointer = format!("/{}", path.join("/"));
        for (key, value) in live.entries(&pointer) {
            if !removed.contains(&crate::support::json::child_pointer(&pointer, key)) {
                crate::support::json::map_at(&mut after, path)
                    .entry(key)
                    .or_insert(value.clone());
            }
        }
    }
    after
}

/// Whether a change is to a Secret that registers a cluster, or will.
pub fn is_affected(change: &Change, snapshot: &Snapshot) -> Result<bool> {
    if !change.action.writes() || !change.id.is(Kind::Secret) || change.patching().is_some() {
        return Ok(false);
    }
    let sides = [
        snapshot.metadata(&change.id)?,
        change.object().map(|object| &object.body),
    ];
    Ok(sides.into_iter().flatten().any(is_cluster_secret))
}

pub(super) fn dangers(plan: &Plan, snapshot: &Snapshot, sets: &[Value]) -> Result<Vec<Danger>> {
    let (mut added, mut removed, mut dangers) = (Vec::new(), Vec::new(), Vec::new());
    let mut judge = |id: &ObjectId, what: String, transition: Transition, always_asks: bool| {
        if let Some(effect) = at_risk(sets, &transition, &snapshot.apps) {
            let message = format!("{what}, so these ApplicationSets may delete their Applications for it: {effect}");
            dangers.push(Danger::new(id, Harm::Applications, message));
        } else if always_asks {
            dangers.push(Danger::new(id, Harm::Cluster, what));
        }
    };
    for change in plan.changes() {
        if !is_affected(change, snapshot)? {
            continue;
        }
        let live = snapshot.whole(&change.id)?.filter(|live| is_cluster_secret(live));
        match (live, change.object().filter(|object| is_cluster_secret(&object.body))) {
            (Some(live), Some(object)) => {
                let (before, after) = (
                    Some(parameters(live)),
                    Some(parameters(&after_write(object, live, change.action))),
                );
                judge(
                    &change.id,
                    format!("the cluster {} changes", change.id.name),
                    Transition { before, after },
                    false,
                );
            }
            (Some(live), None) => removed.push((&change.id, parameters(live))),
            (None, Some(object)) => added.push((&change.id, parameters(&object.body))),
            (None, None) => {}
        }
    }

    for (id, before) in removed {
        let successor = ["name", "server"]
            .iter()
            .find_map(|key| added.iter().position(|(_, new)| field(new, key) == field(&before, key)));
        let after = successor
            .map(|index| added.remove(index).1)
            .or(Some(implicit()).filter(|_| is_local(&before)));
        let what = format!("the cluster {} is removed or renamed", id.name);
        // Somebody else's secret goes only because ours replaces it.
        judge(
            id,
            what,
            Transition {
                before: Some(before),
                after,
            },
            plan.next.entry(id).is_some(),
        );
    }
    for (id, after) in added {
        let before = Some(implicit()).filter(|_| is_local(&after));
        let verb = if before.is_some() {
            "takes the place of in-cluster"
        } else {
            "is added"
        };
        judge(
            id,
            format!("the cluster {} {verb}", field(&after, "name")),
            Transition {
                before,
                after: Some(after),
            },
            false,
        );
    }
    Ok(dangers)
}

/// For `down`: words for the sets that would delete what they deployed to Argo CD's own cluster, if `secret` went.
pub fn at_risk_without(secret: &Value, sets: &[Value], apps: &Apps) -> Option<String> {
    let before = Some(parameters(secret)).filter(|cluster| is_cluster_secret(secret) && is_local(cluster))?;
    at_risk(
        sets,
        &Transition {
            before: Some(before),
            after: Some(implicit()),
        },
        apps,
    )
}

/// Words for each set that may delete something, with its Applications for that cluster.
fn at_risk(sets: &[Value], transition: &Transition, apps: &Apps) -> Option<String> {
    let is_elsewhere = |id: &ObjectId| {
        let Some((application, cluster)) = apps.applications.get(id).zip(transition.before.as_ref()) else {
            return false;
        };
        ![field(cluster, "name"), field(cluster, "server")].contains(&application.spec.destination.address())
    };
    let at_risk = sets.iter().filter(|set| may_lose_applications(set, transition));
    let words: Vec<String> = at_risk.map(|set| describe_set(set, apps, is_elsewhere)).collect();
    if words.is_empty() { None } else { Some(words.join(", ")) }
}

/// Its name and its Applications, less those that are spared unless that is all of them.
pub(super) fn describe_set(set: &Value, apps: &Apps, is_spared: impl Fn(&ObjectId) -> bool) -> String {
    let namespace = set.text("/metadata/namespace");
    let mut children = apps.children(&set_id(namespace, set.name()));
    children.extend(
        set.items("/status/resources")
            .iter()
            .map(|app| application_id(namespace, app.text("/name"))),
    );
    if !children.iter().all(&is_spared) {
        children.retain(|id| !is_spared(id));
    }
    if children.is_empty() {
        return set.name().into();
    }
    format!(
        "{} ({})",
        set.name(),
        first_few(children.iter().map(|id| id.name.clone()).collect())
    )
}
