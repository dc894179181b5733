//! `down --cascade`: has Argo CD delete the root apps and all below them.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::orphan::{self, ArgoCd};
use super::writer::{Writer, propagation_for};
use crate::argocd::{CASCADE_FINALIZER, project_id};
use crate::cluster::Detail;
use crate::k8s::object::{Kind, ObjectId};
use crate::plan::cascade::{Cascade, Fate, KEEP_ANNOTATION, SYNC_OPTIONS, Step, TEARDOWN_LABEL, is_exempt};
use crate::ready;
use crate::state::Bootstrap;
use crate::support::json::Fields;

/// Argo CD goes by its cache, and gives no sign of when that has the annotation.
const CACHE_DELAY: Duration = Duration::from_secs(1);

pub async fn run(writer: Writer<'_>, cascade: &Cascade, bootstrap: &Bootstrap) -> Result<()> {
    let label = json!({TEARDOWN_LABEL: bootstrap.name});
    try_join_all(cascade.spared.iter().map(|id| spare(writer, id, &label))).await?;
    if !cascade.spared.is_empty() {
        tokio::time::sleep(CACHE_DELAY).await;
    }
    try_join_all(cascade.steps.iter().map(|step| perform(writer, step, &label))).await?;
    delete_spared(writer, &bootstrap.namespace, &bootstrap.name).await
}

async fn perform(writer: Writer<'_>, step: &Step, label: &Value) -> Result<()> {
    let id = &step.id;
    if step.fate == Fate::Awaited {
        let Some(live) = writer.api.get(id, Detail::Metadata).await? else {
            return Ok(());
        };
        // A set whose policy forbids deletion disowns its Applications, and they stay.
        let stays = |now: &Value| now.items("/metadata/ownerReferences").len() < step.owners && !now.is_being_deleted();
        return ready::until_gone(writer.api, id, live, stays).await;
    }
    if let Some(parent) = &step.parent
        && let Some(live) = writer.api.get(parent, Detail::Full).await?
    {
        let syncs_no_more =
            |now: &Value| parent.is(Kind::Application) && now.is_being_deleted() && now["operation"].is_null();
        ready::until_gone(writer.api, parent, live, syncs_no_more).await?;
    }
    if step.fate == Fate::Orphaned {
        return orphan::delete_alone(writer, id, ArgoCd::Running, Some(label)).await;
    }
    if step.lacks_finalizer {
        writer
            .edit_finalizers(id, |finalizers| finalizers.push(CASCADE_FINALIZER.into()))
            .await?;
    }
    writer.delete_and_wait(id, None, propagation_for(id)).await
}

async fn spare(writer: Writer<'_>, id: &ObjectId, label: &Value) -> Result<()> {
    let patch = |live: &Value| {
        let annotation = |key: &str| live.annotation(key).unwrap_or_default();
        let is_theirs_to_keep = is_exempt(annotation(SYNC_OPTIONS), annotation(KEEP_ANNOTATION), false);
        (!is_theirs_to_keep).then(|| json!({"metadata": {"labels": label, "annotations": {KEEP_ANNOTATION: "keep"}}}))
    };
    writer.edit(id, patch).await
}

/// The namespace only loses its marks, since it holds the state.
async fn delete_spared(writer: Writer<'_>, namespace: &str, bootstrap: &str) -> Result<()> {
    let selector = format!("{TEARDOWN_LABEL}={bootstrap}");
    for all in [ObjectId::secret(namespace, ""), project_id(namespace, "")] {
        let listed = writer.api.list(&all, &selector, Detail::Metadata).await?;
        let ids: Vec<ObjectId> = listed.iter().map(|object| all.named(object.name())).collect();
        try_join_all(
            ids.iter()
                .map(|id| orphan::delete_alone(writer, id, ArgoCd::Running, None)),
        )
        .await?;
    }
    let unmark = |live: &Value| {
        let patch = json!({"metadata": {"labels": {TEARDOWN_LABEL: null}, "annotations": {KEEP_ANNOTATION: null}}});
        (live.label(TEARDOWN_LABEL) == Some(bootstrap)).then_some(patch)
    };
    writer.edit(&ObjectId::namespace(namespace), unmark).await
}
