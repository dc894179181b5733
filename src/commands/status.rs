//! `status`: the state against the cluster, with no config, chart or secret.

use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use serde::Serialize;

use super::Session;
use super::session::{Ended, stopped};
use super::status_of_apps::AppReport;
use crate::argocd::{Home, SETTINGS, public_url};
use crate::cluster::{Api, Detail, Discovery};
use crate::k8s::object::ObjectId;
use crate::live::{HeadStart, Snapshot, Syncing, ownership};
use crate::plan;
use crate::ready::{self, Verdict};
use crate::render::NO_CHART;
use crate::state::{Bootstrap, Check, Entry, State, Stored, Unit, UnitId, secret_location};
use crate::support::json::Fields;

/// With `--wait`: how long to follow one reading of the state, and how often to look for what no watch can tell.
const ROUND: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_secs(1);

/// From best to worst. The overall status is the worst status of any component.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Readiness {
    Ready,
    Drifted,
    NotReady,
    Missing,
    Interrupted,
    NotInstalled,
}

#[derive(Serialize)]
pub struct Status {
    pub status: Readiness,
    pub name: String,
    pub namespace: String,
    pub server: String,
    pub url: Option<String>,
    pub units: Vec<UnitStatus>,
    /// None if the bootstrap waits for no app.
    pub tree: Option<TreeStatus>,
    pub notes: Vec<String>,
}

/// The root apps that are waited for, and the apps below them.
#[derive(Serialize)]
pub struct TreeStatus {
    pub applications: usize,
    pub application_sets: usize,
    pub ready: usize,
    /// Argo CD's components that are down, and so hold up apps.
    pub outages: Vec<Item>,
    /// Those that aren't ready, and aren't in a unit.
    pub items: Vec<Item>,
}

#[derive(Serialize)]
pub struct UnitStatus {
    pub name: String,
    pub status: Readiness,
    pub chart: Option<String>,
    pub version: Option<String>,
    /// The Application that syncs this release.
    pub handed_over_to: Option<String>,
    pub objects: usize,
    /// Whatever has a readiness rule or a problem, and each cluster, repository and root app.
    pub items: Vec<Item>,
}

#[derive(Serialize)]
pub struct Item {
    #[serde(flatten)]
    pub id: ObjectId,
    pub status: Readiness,
    pub detail: String,
    #[serde(skip)]
    unmet: Option<Check>,
    #[serde(skip)]
    is_final: bool,
    /// An app of which an outage says all that there is to say.
    #[serde(skip)]
    pub is_held_up: bool,
}

pub(super) fn item(id: &ObjectId, status: Readiness, detail: impl Into<String>) -> Item {
    Item {
        id: id.clone(),
        status,
        detail: detail.into(),
        unmet: None,
        is_final: false,
        is_held_up: false,
    }
}

/// With no `name`, the bootstrap `default`, or else the only one in the namespace.
pub async fn run(session: &Session, namespace: &str, name: Option<&str>, waits: bool) -> Result<Status> {
    let api = session.in_time(session.connect()).await?;
    let mut status = session.in_time(read(session, &api, namespace, name)).await?;
    let follow = async {
        let task = session.progress.task("the bootstrap");
        while waits && status.status != Readiness::Ready && !status.items().any(|item| item.is_final) {
            let unmet: Vec<&Check> = status.items().filter_map(|item| item.unmet.as_ref()).collect();
            if unmet.is_empty() {
                let cause = status.items().find(|item| item.status != Readiness::Ready);
                task.pending(cause.map_or(format!("it is {}", status.status), |item| {
                    format!("{}: {}", item.id, item.detail)
                }));
                tokio::time::sleep(POLL).await;
            }
            let waits = futures::future::try_join_all(unmet.iter().map(|check| ready::wait(&api, check, None)));
            if let Ok(waited) = tokio::time::timeout(ROUND, waits).await {
                waited?;
            }
            status = read(session, &api, namespace, name).await?;
        }
        Ok(())
    };
    match session.bounded(follow).await? {
        Ended::Finished(()) => Ok(status),
        Ended::Signalled(word) => Err(stopped(word)),
        Ended::TimedOut(_) => tokio::time::timeout(ROUND, read(session, &api, namespace, name))
            .await
            .unwrap_or(Ok(status)),
    }
}

async fn read(session: &Session, api: &Api, namespace: &str, name: Option<&str>) -> Result<Status> {
    let mut head_start = HeadStart::new(api, &Bootstrap::named(namespace, name));
    let (bootstrap, stored) = head_start.beside(session.locate(api, namespace, name)).await?;
    let (units, notes, server) = (Vec::new(), Vec::new(), api.endpoint.server.clone());
    let mut status = Status {
        status: Readiness::NotInstalled,
        name: bootstrap.name.clone(),
        namespace: namespace.into(),
        server,
        url: None,
        units,
        tree: None,
        notes,
    };
    let Some(Stored { state, .. }) = stored else {
        return Ok(status);
    };
    let home = Home::of_state(namespace, &state);
    let mut live = Snapshot::of_inventory(api, &bootstrap, &state, home, head_start).await?;
    let apps = AppReport::read(api, &state, &live).await;

    let settings = live.if_whole(&ObjectId::new("v1", "ConfigMap", namespace, SETTINGS));
    let recorded = state.argocd().and_then(|(_, unit)| unit.release.as_ref()?.url.clone());
    status.url = settings.and_then(public_url).or(recorded);
    let mut ordered: Vec<(&UnitId, &Unit)> = state.units.iter().collect();
    ordered.sort_by_cached_key(|(id, unit)| (unit.release.is_none(), **id == UnitId::Apps, state.label(id)));
    for (id, unit) in ordered {
        status.units.push(unit_status(id, unit, &state, &live, &apps)?);
    }
    if !state.patches.is_empty() {
        status.units.push(patches_status(&state, &live)?);
    }
    if !state.waits.is_empty() {
        status.units.push(waits_status(&state, &api.discovery(), &live, &apps));
    }
    status.tree = apps.tree_status(&status);
    diagnose(api, &state, &mut live, &mut status).await?;
    for unit in &mut status.units {
        unit.status = unit
            .items
            .iter()
            .map(|item| item.status)
            .fold(unit.status, Readiness::max);
    }
    let of_units = status.units.iter().map(|unit| unit.status);
    status.status = of_units
        .chain(status.items().map(|item| item.status))
        .max()
        .unwrap_or(Readiness::Ready);
    if status.status == Readiness::Interrupted {
        let holder = bootstrap.lock_holder(api).await;
        status.notes.push(
            holder.map_or("the last `up` didn't finish; run it again".into(), |holder| {
                format!("{holder} is running `up` now")
            }),
        );
    } else if status
        .items()
        .any(|item| matches!(item.status, Readiness::Missing | Readiness::Drifted))
    {
        status.notes.push("`up` puts back what is missing or changed".into());
    }
    Ok(status)
}

fn unit_status(id: &UnitId, unit: &Unit, state: &State, live: &Snapshot, apps: &AppReport) -> Result<UnitStatus> {
    let application = live.unit_synced_by(unit)?;
    let lists_all = matches!(id, UnitId::Apps | UnitId::Clusters | UnitId::Repositories);
    let mut items: Vec<Item> = Vec::new();
    let mut is_unfinished = application.is_none() && unit.has_hooks_due();
    for entry in &unit.objects {
        let (exists, count) = (live.exists(&entry.id)?, items.len());
        let syncer = application.clone().or(live.syncing(&entry.id)?.application());
        match &syncer {
            None if entry.is_unfinished() => is_unfinished = true,
            None => items.extend(problem(entry, state, live)?),
            Some(syncer) if !exists && !entry.checks.is_empty() && live.apps.still_wants(syncer, &entry.id) => {
                let detail = format!(
                    "it was deleted; if the Application {} can't put it back, `up --reclaim` does",
                    syncer.name
                );
                items.push(item(&entry.id, Readiness::NotReady, detail));
            }
            Some(_) => {}
        }
        if exists {
            items.extend(entry.checks.iter().map(|check| assess(check, live, apps)));
        }
        if let Some(syncer) = syncer.filter(|_| application.is_none()) {
            items.push(item(
                &entry.id,
                Readiness::Ready,
                format!("handed over to {}", syncer.name),
            ));
        } else if lists_all && exists && items.len() == count {
            let detail = apps.contacts.get(&entry.id).map_or("in place", String::as_str);
            items.push(item(&entry.id, Readiness::Ready, detail));
        }
    }
    let of_chart = unit.release.as_ref().filter(|release| release.chart != NO_CHART);
    Ok(UnitStatus {
        name: state.label(id),
        status: if is_unfinished {
            Readiness::Interrupted
        } else {
            Readiness::Ready
        },
        chart: of_chart.map(|release| release.chart.clone()),
        version: of_chart.map(|release| release.pin.version.clone()),
        handed_over_to: application.map(|id| id.name),
        objects: unit.objects.len(),
        items,
    })
}

/// The config's `wait` entries, shown as a unit.
fn waits_status(state: &State, discovery: &Discovery, live: &Snapshot, apps: &AppReport) -> UnitStatus {
    let mut items = Vec::new();
    for check in &state.waits {
        let check = check.resolved(discovery).unwrap_or(check.clone());
        if live.is_absent(&check.id) && state.counts_as_done(&check.id) {
            items.push(item(&check.id, Readiness::Ready, "it has finished, and is gone"));
        } else {
            items.push(assess(&check, live, apps));
        }
    }
    UnitStatus::of_items("wait", items)
}

fn patches_status(state: &State, live: &Snapshot) -> Result<UnitStatus> {
    let mut items = Vec::new();
    for record in &state.patches {
        let id = &record.id;
        items.push(match live.whole(id)? {
            None => item(
                id,
                Readiness::Missing,
                "it was deleted; argoboot only patches it, so can't create it",
            ),
            Some(_) if record.applied.is_none() => item(id, Readiness::Interrupted, "it has yet to be patched"),
            Some(object) if record.is_intact(&state.key, object) => item(id, Readiness::Ready, "patched"),
            Some(object) => item(id, Readiness::Drifted, plan::drift(plan::patches::last_writer(object))),
        });
    }
    Ok(UnitStatus {
        objects: items.len(),
        ..UnitStatus::of_items("patches", items)
    })
}

impl UnitStatus {
    /// For what is shown as a unit, and has no inventory.
    fn of_items(name: &str, items: Vec<Item>) -> Self {
        Self {
            name: name.into(),
            status: Readiness::Ready,
            chart: None,
            version: None,
            handed_over_to: None,
            objects: 0,
            items,
        }
    }
}

fn problem(entry: &Entry, state: &State, live: &Snapshot) -> Result<Option<Item>> {
    let (readiness, detail): (Readiness, String) = match live.metadata(&entry.id)? {
        None if state.may_have_expired(entry) => return Ok(None),
        None => (Readiness::Missing, "it was deleted".into()),
        Some(object) if object.is_being_deleted() => (Readiness::Missing, "it is being deleted".into()),
        Some(_) if live.syncing(&entry.id)? == Syncing::Ended => (
            Readiness::Drifted,
            "it was handed over, and no Application syncs it any more".into(),
        ),
        Some(object) if entry.is_intact(&state.key, object) => return Ok(None),
        Some(object) => (Readiness::Drifted, plan::drift(ownership::last_writer(object))),
    };
    Ok(Some(item(&entry.id, readiness, detail)))
}

fn assess(check: &Check, live: &Snapshot, apps: &AppReport) -> Item {
    if let Some(item) = apps.item(&check.id).filter(|_| check.is_for_tree()) {
        return item;
    }
    match ready::assess(check, live.if_whole(&check.id)) {
        Verdict::Ready(detail) => item(&check.id, Readiness::Ready, detail),
        other => Item {
            unmet: Some(check.clone()),
            ..item(&check.id, Readiness::NotReady, other.text())
        },
    }
}

async fn diagnose(api: &Api, state: &State, live: &mut Snapshot, status: &mut Status) -> Result<()> {
    if status.items().all(|item| item.status != Readiness::NotReady) {
        return Ok(());
    }
    // A log or a condition may quote a secret, and this command was given none.
    let holders = || state.entries().filter(|entry| !entry.secrets.is_empty());
    live.read(api, holders().map(|entry| (entry.id.clone(), Detail::Full)).collect())
        .await?;
    for entry in holders() {
        if let Some(object) = live.if_whole(&entry.id) {
            secret_location::learn(&entry.id, &entry.secrets, object, api.progress().masker());
        }
    }
    let live = &*live;
    let diagnoses = status
        .units
        .iter_mut()
        .flat_map(|unit| &mut unit.items)
        .map(|item| async move {
            if let Some(check) = &item.unmet {
                let verdict = ready::diagnose(api, check, live.if_whole(&check.id)).await;
                (item.is_final, item.detail) = (matches!(verdict, Verdict::Failed(_)), verdict.text().into());
                if verdict.is_ready() {
                    (item.status, item.unmet) = (Readiness::Ready, None);
                    api.progress().warn(format!("{}: {}", item.id, item.detail));
                }
            }
        });
    join_all(diagnoses).await;
    Ok(())
}

impl Status {
    pub(super) fn items(&self) -> impl Iterator<Item = &Item> {
        let of_units = self.units.iter().flat_map(|unit| &unit.items);
        let outages = self.tree.iter().flat_map(|tree| &tree.outages);
        outages
            .chain(of_units)
            .chain(self.tree.iter().flat_map(|tree| &tree.items))
    }
}

impl std::fmt::Display for Readiness {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&serde_json::json!(self).as_str().unwrap_or_default().replace('-', " "))
    }
}
