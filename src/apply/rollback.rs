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
use crate::live::{Snapshot, stuck_pods::pods_of};
use crate::object::{Kind, ObjectId};
use crate::plan::rollback::Undo;
use crate::plan::{Plan, Warrant};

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
    remover
        .delete_all(removals(is_webhook), Propagation::Background)
        .await?;
    // An app may have taken over workloads that were there before, so what it deployed stays.
    for warrant in removals(|id| id.known_kind().is_app()) {
        orphan::delete_alone(writer, &warrant.id, ArgoCd::Running, None).await?;
    }
    // A new object may hold a port or a host that an old one needs back.
    remover
        .delete_all(
            removals(|id| id.is(Kind::Service) || id.is(Kind::Ingress)),
            Propagation::Background,
        )
        .await?;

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
    remover
        .delete_all(removals(ObjectId::is_custom), Propagation::Background)
        .await?;
    remover
        .delete_all(removals(|id| !id.is_custom()), Propagation::Background)
        .await?;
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
