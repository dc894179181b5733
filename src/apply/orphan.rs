//! Deletes Argo CD's objects and nothing that they made.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::Writer;
use crate::argocd::{Apps, CASCADE_FINALIZER, Home, application_id, project_id};
use crate::cluster::{Deletion, Detail, Precondition, Propagation};
use crate::k8s::object::{Kind, ObjectId};
use crate::ready;
use crate::support::json::Fields;

/// Keeps a deleted set in place, and so the garbage collector away from its Applications, until they are disowned.
const HOLD_FINALIZER: &str = "argoboot/orphan";
/// How long the set controller gets to show that it has seen a deletion. It may be down.
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ArgoCd {
    Running,
    Stopped,
}

fn drop_argocd_finalizers(finalizers: &mut Vec<Value>) {
    finalizers.retain(|finalizer| !finalizer.text("").contains("argocd.argoproj.io"));
}

/// A set's Applications get `labels`, if there are any.
pub async fn delete_alone(writer: Writer<'_>, id: &ObjectId, argocd: ArgoCd, labels: Option<&Value>) -> Result<()> {
    if id.is(Kind::ApplicationSet) {
        if argocd == ArgoCd::Running {
            stop_generating(writer, id).await?;
        }
        disown_applications(writer, id, labels).await?;
    }
    let release = |finalizers: &mut Vec<Value>| {
        drop_argocd_finalizers(finalizers);
        finalizers.retain(|name| name != HOLD_FINALIZER);
    };
    writer.edit_finalizers(id, release).await?;
    writer.delete_and_wait(id, None, Propagation::Background).await
}

/// Until it has seen the set's deletion, the controller puts back each owner and finalizer that is removed.
async fn stop_generating(writer: Writer<'_>, set: &ObjectId) -> Result<()> {
    // The controller removes its finalizer when it sees the deletion, which is the sign that it has.
    let finalizers = json!([HOLD_FINALIZER, CASCADE_FINALIZER]);
    let hold = |live: &Value| {
        // With `deletionOrder: Reverse`, the controller would delete the Applications itself.
        let patch = json!({"metadata": {"finalizers": finalizers}, "spec": {"strategy": null}});
        (!live.is_being_deleted()).then_some(patch)
    };
    writer.edit(set, hold).await?;
    if let Deletion::Started(live) = writer.delete(set, Precondition::None, Propagation::Background).await? {
        let is_seen = |now: &Value| !now.items("/metadata/finalizers").contains(&CASCADE_FINALIZER.into());
        let seen = tokio::time::timeout(CONTROLLER_PATIENCE, ready::until_gone(writer.api, set, live, is_seen));
        seen.await.unwrap_or(Ok(()))?;
    }
    Ok(())
}

/// The garbage collector orphans only the dependents that it has seen, and deletes any that it sees later.
async fn disown_applications(writer: Writer<'_>, set: &ObjectId, labels: Option<&Value>) -> Result<()> {
    let disown = |application: &Value| {
        let owners = application.items("/metadata/ownerReferences").iter();
        let (sets, others): (Vec<&Value>, Vec<&Value>) =
            owners.partition(|owner| owner["kind"] == set.kind && owner["name"] == set.name);
        let labels = labels.cloned().unwrap_or_else(|| json!({}));
        (!sets.is_empty()).then(|| json!({"metadata": {"ownerReferences": others, "labels": labels}}))
    };
    let all = application_id(&set.namespace, "");
    let applications = writer.api.list(&all, "", Detail::Metadata).await?;
    let owned: Vec<ObjectId> = applications
        .iter()
        .filter(|app| disown(app).is_some())
        .map(|app| all.named(app.name()))
        .collect();
    try_join_all(owned.iter().map(|id| writer.edit(id, disown))).await?;
    Ok(())
}

/// With Argo CD gone, nothing would ever remove its finalizers, and its namespace couldn't be deleted.
pub async fn release_all(writer: Writer<'_>, home: &Home) -> Result<()> {
    let all_projects = project_id(&home.namespace, "");
    let projects = async { anyhow::Ok(writer.api.list(&all_projects, "", Detail::Metadata).await?) };
    let (apps, projects) = tokio::try_join!(Apps::read(writer.api, home, &[]), projects)?;
    let mut held: Vec<ObjectId> = Vec::new();
    for id in apps.applications.keys().chain(apps.sets.keys()) {
        if apps
            .metadata(id)
            .is_some_and(|metadata| !metadata.finalizers.is_empty())
        {
            held.push(id.clone());
        }
    }
    for project in projects
        .iter()
        .filter(|project| !project.items("/metadata/finalizers").is_empty())
    {
        held.push(all_projects.named(project.name()));
    }
    // A sync that was cut short still holds its hooks.
    for application in apps.applications.values().filter(|app| app.is_syncing()) {
        held.extend(
            application
                .hooks_of_last_sync()
                .filter(|id| id.namespace == home.namespace),
        );
    }
    try_join_all(held.iter().map(|id| writer.edit_finalizers(id, drop_argocd_finalizers))).await?;
    Ok(())
}
