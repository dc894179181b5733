//! Stops Argo CD, for `down`.

use anyhow::Result;
use futures::future::try_join_all;

use super::orphan::{self, ArgoCd};
use super::remove::Remover;
use crate::argocd::clusters::is_cluster_secret;
use crate::argocd::{Apps, Component};
use crate::cluster::{Api, Propagation};
use crate::k8s::object::Kind;
use crate::live::{Snapshot, sets};
use crate::plan::{Plan, UnitPlan, Warrant, teardown};
use crate::state::{UnitId, UnitKind};

/// Returns whether it still runs, as one does that isn't the bootstrap's.
pub(super) async fn stop_argocd(remover: Remover<'_>, plan: &Plan) -> Result<ArgoCd> {
    let argocd = delete_workloads(remover, plan).await?;
    if argocd == ArgoCd::Stopped {
        orphan::release_all(remover.writer, &remover.snapshot.apps.home).await?;
    } else if plan.cascade.is_none() {
        refuse_if_selected(remover.writer.api, plan, remover.snapshot).await?;
    }
    Ok(argocd)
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

/// The application controller goes first and alone. It can't be made anew until its pods are gone, so it can't heal itself.
async fn delete_workloads(remover: Remover<'_>, plan: &Plan) -> Result<ArgoCd> {
    let units = || {
        plan.units
            .iter()
            .filter(|unit| unit.kind == UnitKind::ArgoCd || unit.id == UnitId::Recovered)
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
    for group in [controllers, others] {
        try_join_all(
            group
                .iter()
                .map(|warrant| remover.remove(warrant, Propagation::Foreground)),
        )
        .await?;
    }

    // What Git added to a release that Argo CD syncs isn't in the inventory.
    let running = Apps::read(remover.writer.api, &remover.snapshot.apps.home, &[])
        .await?
        .running;
    let is_running = running.iter().any(|component| component.is_controller());
    Ok(if is_running { ArgoCd::Running } else { ArgoCd::Stopped })
}
