//! `down --cascade`: has Argo CD delete the root apps and all below them.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::orphan::{self, ArgoCd};
use super::remove::Remover;
use super::writer::{Writer, propagation_for};
use crate::argocd::{Apps, CASCADE_FINALIZER, project_id};
use crate::cluster::Detail;
use crate::json::Fields;
use crate::object::{Kind, ObjectId};
use crate::plan::Plan;
use crate::plan::cascade::{self, Cascade, Fate, KEEP_ANNOTATION, SYNC_OPTIONS, Step, TEARDOWN_LABEL, is_exempt};
use crate::ready;

/// Argo CD goes by its cache, and gives no sign of when that has the annotation.
const CACHE_DELAY: Duration = Duration::from_secs(1);

pub async fn run(remover: Remover<'_>, plan: &Plan) -> Result<()> {
    if !plan.cascades {
        return Ok(());
    }
    let Remover { writer, snapshot, .. } = remover;
    let roots = &plan.root_apps();
    let apps = Apps::read(writer.api, &snapshot.apps.home, roots).await?;
    let mut own = BTreeSet::new();
    for unit in plan.next.units.values() {
        own.extend(snapshot.unit_synced_by(unit)?);
    }
    let cascade = cascade::plan(&apps, roots, own, &plan.bootstrap.name);

    let label = json!({TEARDOWN_LABEL: plan.bootstrap.name});
    try_join_all(cascade.spared.iter().map(|id| spare(writer, id, &label))).await?;
    if !cascade.spared.is_empty() {
        tokio::time::sleep(CACHE_DELAY).await;
    }
    try_join_all(cascade.steps.iter().map(|step| perform(&cascade, writer, step, &label))).await?;
    delete_spared(writer, &plan.bootstrap.namespace, &plan.bootstrap.name).await
}

async fn perform(cascade: &Cascade<'_>, writer: Writer<'_>, step: &Step, label: &Value) -> Result<()> {
    let id = &step.id;
    warn_of_what_stays(cascade, writer, step);
    if step.fate == Fate::Awaited {
        let Some(live) = writer.api.get(id, Detail::Metadata).await? else {
            return Ok(());
        };
        // A set whose policy forbids deletion disowns its Applications, and they stay.
        let owners = cascade
            .apps
            .metadata(id)
            .map_or(0, |metadata| metadata.owner_references.len());
        let stays = |now: &Value| now.items("/metadata/ownerReferences").len() < owners && !now.is_being_deleted();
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
        let children_go = cascade.takes_children(id, true);
        return orphan::delete_alone(writer, id, ArgoCd::Running, children_go.then_some(label)).await;
    }
    if cascade.roots.contains(id)
        && cascade
            .apps
            .applications
            .get(id)
            .is_some_and(|application| !application.cascades())
    {
        writer
            .edit_finalizers(id, |finalizers| finalizers.push(CASCADE_FINALIZER.into()))
            .await?;
    }
    writer.delete_and_wait(id, None, propagation_for(id)).await
}

fn warn_of_what_stays(cascade: &Cascade<'_>, writer: Writer<'_>, Step { id, .. }: &Step) {
    let progress = writer.api.progress();
    if cascade
        .apps
        .sets
        .get(id)
        .is_some_and(|set| set.spec.sync_policy.preserve_resources_on_deletion)
    {
        progress.warn(format!(
            "{id} sets preserveResourcesOnDeletion, so what its Applications deployed stays"
        ));
    }
    if cascade.own.contains(id) {
        progress.info(format!(
            "{id} syncs a release of this bootstrap. Of what it deployed, only that and its apps are deleted"
        ));
    }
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
