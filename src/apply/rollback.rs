//! Puts back what a failed run has changed. The objects as they were are only ever in memory.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::Value;

use super::orphan::{self, ArgoCd};
use super::remove::Remover;
use super::{Spared, Writer, stuck_pods};
use crate::cluster::{Api, Detail, Propagation};
use crate::json::Fields;
use crate::live::{Snapshot, sets, stuck_pods::pods_of};
use crate::object::{Kind, ObjectId};
use crate::plan::rollback::Undo;
use crate::plan::{Consent, Plan, Warrant, consent};

pub type Undos = BTreeMap<ObjectId, Undo>;

/// `before` has each object that the plan changes, whole.
pub async fn survey(api: &Api, plan: &Plan, before: &Snapshot) -> Result<Undos> {
    let reads = plan.undoable().map(|(unit, change)| async move {
        let now = api
            .get(&change.id, Detail::Full)
            .await
            .with_context(|| format!("can't read {}", change.id))?;
        let undo = plan.undo(unit, change, before.whole(&change.id)?, now.as_ref());
        anyhow::Ok(undo.map(|undo| (change.id.clone(), undo)))
    });
    Ok(try_join_all(reads).await?.into_iter().flatten().collect())
}

/// Leaves in place what can't be undone without the risk that an ApplicationSet deletes an app, and so its workloads.
pub async fn spare_generated_apps(
    api: &Api,
    plan: &Plan,
    before: &Snapshot,
    consent: &Consent,
    undos: &mut Undos,
) -> Result<()> {
    let mut suspects = Vec::new();
    for (_, change) in plan
        .undoable()
        .filter(|(_, change)| undos.contains_key(&change.id) && !consent.allows(&change.id))
    {
        if change.id.is(Kind::ApplicationSet) || consent::clusters::is_affected(change, before)? {
            suspects.push(&change.id);
        }
    }
    if suspects.is_empty() {
        return Ok(());
    }
    let mut sets = sets::that_can_delete(api, &plan.bootstrap.namespace).await?;
    sets.retain(|set| !matches!(undos.get(&ObjectId::of(set)), Some(Undo::Remove(_))));
    for id in suspects {
        if let Some(now) = api.get(id, Detail::Full).await?
            && consent::reversal_may_delete_apps(id, &now, before.whole(id)?, &sets)
        {
            let reason = "undoing it could make Argo CD delete workloads, which takes --allow-destroy";
            undos.insert(id.clone(), Undo::Stay(reason));
        }
    }
    Ok(())
}

/// Returns each object that was put back, as it is now.
pub async fn run(
    writer: Writer<'_>,
    undos: &Undos,
    before: &Snapshot,
    spared: &Spared,
) -> Result<BTreeMap<ObjectId, Value>> {
    let remover = Remover {
        writer,
        snapshot: before,
        spared,
        argocd: ArgoCd::Running,
    };
    let delete_all = async |warrants: Vec<&Warrant>| {
        try_join_all(
            warrants
                .into_iter()
                .map(|warrant| remover.remove(warrant, Propagation::Background)),
        )
        .await
    };
    let removals = |is_wanted: fn(&ObjectId) -> bool| {
        let warrants = undos.values().filter_map(|undo| {
            if let Undo::Remove(warrant) = undo {
                Some(warrant)
            } else {
                None
            }
        });
        warrants
            .filter(|warrant| is_wanted(&warrant.id))
            .collect::<Vec<&Warrant>>()
    };
    // A webhook with no server would block all the rest.
    let is_webhook = |id: &ObjectId| id.is(Kind::Webhooks) || id.is(Kind::ApiService);
    delete_all(removals(is_webhook)).await?;
    // An app may have taken over workloads that were there before, so what it deployed stays.
    // Nor may a project wait for its finalizer, since the controller may be what failed.
    for warrant in [
        removals(|id| id.known_kind().is_app()),
        removals(|id| id.is(Kind::AppProject)),
    ]
    .concat()
    {
        orphan::delete_alone(writer, &warrant.id, ArgoCd::Running, None).await?;
    }
    // A new object may hold a port or a host that an old one needs back.
    delete_all(removals(|id| id.is(Kind::Service) || id.is(Kind::Ingress))).await?;

    let mut restored = BTreeMap::new();
    // New pods have to find the old settings.
    for of_workloads in [false, true] {
        let due = undos
            .iter()
            .filter(|(id, _)| id.known_kind().is_workload() == of_workloads);
        restored.extend(
            try_join_all(due.map(|(id, undo)| restore(writer, id, undo)))
                .await?
                .into_iter()
                .flatten(),
        );
    }
    for (id, set) in restored.iter().filter(|(id, _)| id.is(Kind::StatefulSet)) {
        for pod in pods_of(writer.api, id, set).await? {
            stuck_pods::replace(writer, &ObjectId::new("v1", "Pod", &id.namespace, pod.name()), id).await?;
        }
    }
    // These need their controller to finalise them.
    delete_all(removals(ObjectId::is_custom)).await?;
    delete_all(removals(|id| !id.is_custom())).await?;
    Ok(restored)
}

async fn restore(writer: Writer<'_>, id: &ObjectId, undo: &Undo) -> Result<Option<(ObjectId, Value)>> {
    let live = match undo {
        Undo::Remove(_) | Undo::Stay(_) => return Ok(None),
        Undo::Restore(object, Some(now)) => writer.update(object, now, false, Detail::Full).await?,
        Undo::Restore(object, None) => {
            if let Some(leaving) = writer.api.get(id, Detail::Full).await? {
                writer.until_gone(id, leaving).await?;
            }
            writer.apply(object, Detail::Full).await?
        }
        Undo::Replace(object, now) => {
            writer.make_way_for(object, now).await?;
            writer.apply(object, Detail::Full).await?
        }
        Undo::Patch(patch) => writer
            .writes()
            .merge(id, patch)
            .await
            .with_context(|| format!("can't patch {id}"))?,
    };
    Ok(Some((id.clone(), live)))
}
