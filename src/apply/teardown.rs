//! Carries out the plan of `down`.

use anyhow::Result;
use futures::future::try_join_all;

use super::orphan::{self, ArgoCd};
use super::remove::Remover;
use super::{Spared, Writer, cascade};
use crate::argocd::clusters::is_cluster_secret;
use crate::argocd::{Apps, Component};
use crate::cluster::{Api, Propagation};
use crate::config::ARGOCD;
use crate::live::{Snapshot, sets};
use crate::object::{Kind, ObjectId};
use crate::plan::{Change, Plan, UnitPlan, Warrant, teardown};
use crate::state::UnitId;

pub async fn run(writer: Writer<'_>, plan: &Plan, snapshot: &Snapshot, cascades: bool, spared: &Spared) -> Result<()> {
    let remover = Remover {
        writer,
        snapshot,
        spared,
    };
    if cascades {
        let roots = still_ours(remover, plan, Kind::is_app).await?;
        cascade::run(writer, plan, snapshot, &roots).await?;
    }
    // A running Argo CD would put back what it syncs, and delete the Applications of each cluster secret that goes.
    let argocd = stop_argocd(remover, plan).await?;
    if argocd == ArgoCd::Stopped {
        orphan::release_all(writer, &snapshot.apps.home).await?;
    }
    if argocd == ArgoCd::Running && !cascades {
        refuse_if_selected(writer.api, plan, snapshot).await?;
    }
    for is_next in [Kind::is_app, |kind| kind == Kind::AppProject] {
        let ids = still_ours(remover, plan, is_next).await?;
        try_join_all(ids.iter().map(|id| orphan::delete_alone(writer, id, argocd, None))).await?;
    }

    let (sections, releases): (Vec<&UnitPlan>, Vec<&UnitPlan>) = plan
        .units
        .iter()
        .filter(|unit| unit.id != UnitId::Patches)
        .partition(|unit| UnitId::SECTIONS.contains(&unit.id));
    remover.remove_units(sections).await?;
    remover.remove_units(releases).await?;
    try_join_all(
        plan.changes()
            .filter_map(Change::patching)
            .map(|patching| writer.patch(patching)),
    )
    .await?;
    plan.bootstrap.delete(writer.api, writer.lock).await
}

/// For when Argo CD is left running.
pub async fn refuse_if_selected(api: &Api, plan: &Plan, snapshot: &Snapshot) -> Result<()> {
    let mut has_cluster_secret = false;
    for change in plan.changes().filter(|change| change.id.is(Kind::Secret)) {
        has_cluster_secret |= snapshot.metadata(&change.id)?.is_some_and(is_cluster_secret);
    }
    if !has_cluster_secret {
        return Ok(());
    }
    let (sets, mut apps) = (
        sets::that_can_delete(api, &plan.bootstrap.namespace).await?,
        snapshot.apps.clone(),
    );
    sets::read_applications(api, &sets, &mut apps).await?;
    teardown::refuse_if_selected(plan, snapshot, sets, &apps)
}

/// The plan's objects of some kinds, less those that are gone or no longer pass the guard.
async fn still_ours(remover: Remover<'_>, plan: &Plan, is_wanted: fn(Kind) -> bool) -> Result<Vec<ObjectId>> {
    let warrants = plan
        .units
        .iter()
        .flat_map(UnitPlan::warrants)
        .filter(|warrant| is_wanted(warrant.id.known_kind()));
    let found = try_join_all(warrants.map(|warrant| remover.reread(warrant))).await?;
    Ok(found.iter().flatten().map(ObjectId::of).collect())
}

/// The application controller goes first and alone. It can't be made anew until its pods are gone, so it can't heal itself.
async fn stop_argocd(remover: Remover<'_>, plan: &Plan) -> Result<ArgoCd> {
    let units = || {
        plan.units
            .iter()
            .filter(|unit| unit.label == ARGOCD || unit.id == UnitId::Recovered)
    };
    let is_stored_workload = |unit: &UnitPlan| {
        let stored = plan.next.units.get(&unit.id);
        stored.is_some_and(|stored| stored.objects.iter().any(|entry| entry.id.known_kind().is_workload()))
    };
    if !units().any(is_stored_workload) {
        return Ok(ArgoCd::Running);
    }
    let (mut controllers, mut others): (Vec<&Warrant>, Vec<&Warrant>) = (Vec::new(), Vec::new());
    for warrant in units()
        .flat_map(UnitPlan::warrants)
        .filter(|warrant| warrant.id.known_kind().is_workload())
    {
        if remover.snapshot.whole(&warrant.id)?.and_then(Component::of) == Some(Component::Controller) {
            controllers.push(warrant);
        } else {
            others.push(warrant);
        }
    }
    remover.delete_all(controllers, Propagation::Foreground).await?;
    remover.delete_all(others, Propagation::Foreground).await?;

    // What Git added to a release that Argo CD syncs isn't in the inventory.
    let running = Apps::read(remover.writer.api, &remover.snapshot.apps.home, &[])
        .await?
        .running;
    let is_running = running.iter().any(|component| component.is_controller());
    Ok(if is_running { ArgoCd::Running } else { ArgoCd::Stopped })
}
