//! `status`: the state against the cluster, with no config, chart or secret.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use serde::Serialize;

use crate::argocd::Home;
use crate::cluster::{Api, Detail};
use crate::commands::Session;
use crate::commands::session::Ended;
use crate::config::{ARGOCD, DEFAULT_NAME};
use crate::error::with_hint;
use crate::json::Fields;
use crate::live::ownership;
use crate::live::snapshot::Live;
use crate::object::{Kind, OWNER_LABEL, ObjectId};
use crate::plan::decide;
use crate::ready::tree::{self, Findings, Tree};
use crate::ready::{self, Verdict};
use crate::render::check::Check;
use crate::render::{APPS, CLUSTERS, REPOSITORIES};
use crate::state::{Bootstrap, Entry, STATE_LABEL, State, Unit, secret_location};

/// With `--wait`: how long to follow one reading of the state, and how often to look for what no watch can tell.
const ROUND: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_secs(1);

/// From best to worst. A whole has the readiness of its worst part.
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
    /// Those that aren't ready, and aren't in a unit.
    pub items: Vec<Item>,
}

/// What is known of the apps, and of the spokes through them.
struct AppReport {
    findings: Findings,
    causes: BTreeMap<ObjectId, String>,
    /// By the spoke's secret.
    contacts: BTreeMap<ObjectId, String>,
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
}

fn item(id: &ObjectId, status: Readiness, detail: impl Into<String>) -> Item {
    Item { id: id.clone(), status, detail: detail.into(), unmet: None, is_final: false }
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
                task.pending(
                    cause.map_or(format!("it is {}", status.status), |item| format!("{}: {}", item.id, item.detail)),
                );
                tokio::time::sleep(POLL).await;
            }
            let waits = futures::future::try_join_all(unmet.iter().map(|check| ready::wait(&api, check, None)));
            tokio::time::timeout(ROUND, waits).await.ok().transpose()?;
            status = read(session, &api, namespace, name).await?;
        }
        Ok(())
    };
    if let Ended::TimedOut(_) = session.bounded(follow).await? {
        return tokio::time::timeout(ROUND, read(session, &api, namespace, name)).await.unwrap_or(Ok(status));
    }
    Ok(status)
}

/// The address and state of a bootstrap, for a command that may have no config to name it.
pub async fn locate(
    session: &Session,
    api: &Api,
    namespace: &str,
    name: Option<&str>,
) -> Result<(Bootstrap, Option<State>)> {
    let mut address = Bootstrap { name: name.unwrap_or(DEFAULT_NAME).into(), namespace: namespace.into() };
    let mut stored = session.open(api, &address).await?;
    if stored.is_none() && name.is_none() {
        let secrets = api.list(&address.secret().named(""), STATE_LABEL, Detail::Metadata).await?;
        match secrets.iter().filter_map(|secret| secret.label(OWNER_LABEL)).collect::<Vec<&str>>()[..] {
            [] => {}
            [only] => {
                address.name = only.into();
                stored = address.read(api).await?;
            }
            ref several => anyhow::bail!(with_hint(
                format!("{namespace} has several bootstraps: {}", several.join(", ")),
                "choose one with --name"
            )),
        }
    }
    Ok((address, stored.map(|stored| stored.state)))
}

pub fn home_of(address: &Bootstrap, state: &State) -> Home {
    Home {
        namespace: address.namespace.clone(),
        cluster_name: state.cluster_name.clone(),
        is_ours: state.units.contains_key(ARGOCD),
    }
}

async fn read(session: &Session, api: &Api, namespace: &str, name: Option<&str>) -> Result<Status> {
    let (address, state) = locate(session, api, namespace, name).await?;
    let (units, notes, server) = (Vec::new(), Vec::new(), api.endpoint.server.clone());
    let mut status = Status {
        status: Readiness::NotInstalled,
        name: address.name.clone(),
        namespace: namespace.into(),
        server,
        url: None,
        units,
        tree: None,
        notes,
    };
    let Some(state) = state else { return Ok(status) };
    let mut live = Live::of_state(api, &address, &state, home_of(&address, &state)).await?;
    let apps = AppReport::read(api, &state, &live).await;

    status.url = state.release(ARGOCD).and_then(|release| release.url.clone());
    let mut ordered: Vec<(&String, &Unit)> = state.units.iter().collect();
    ordered.sort_by_key(|(name, unit)| (unit.release.is_none(), *name == APPS));
    status.units = ordered.into_iter().map(|(name, unit)| unit_status(name, unit, &state, &live, &apps)).collect();
    if !state.waits.is_empty() {
        let discovery = api.discovery();
        let items = state
            .waits
            .iter()
            .map(|check| assess(&check.resolved(&discovery).unwrap_or(check.clone()), &live, &apps))
            .collect();
        status.units.push(UnitStatus { items, ..unit_status("wait", &Unit::default(), &state, &live, &apps) });
    }
    status.tree = apps.tree_status(&status);
    diagnose(api, &address, &state, &mut live, &mut status).await?;
    for unit in &mut status.units {
        unit.status = unit.items.iter().map(|item| item.status).fold(unit.status, Readiness::max);
    }
    let of_units = status.units.iter().map(|unit| unit.status);
    status.status = of_units.chain(status.items().map(|item| item.status)).max().unwrap_or(Readiness::Ready);
    if status.status == Readiness::Interrupted {
        let holder = address.lock_holder(api).await;
        status.notes.push(holder.map_or("the last `up` didn't finish; run it again".into(), |holder| {
            format!("{holder} is running `up` now")
        }));
    } else if status.items().any(|item| matches!(item.status, Readiness::Missing | Readiness::Drifted)) {
        status.notes.push("`up` puts back what is missing or changed".into());
    }
    Ok(status)
}

fn unit_status(name: &str, unit: &Unit, state: &State, live: &Live, apps: &AppReport) -> UnitStatus {
    let application = live.unit_synced_by(unit);
    let mut items: Vec<Item> = Vec::new();
    let mut is_unfinished = application.is_none() && unit.release.iter().any(|release| !release.hooks_due.is_empty());
    for entry in &unit.objects {
        let object = live.get(&entry.id);
        let syncer = application.clone().or_else(|| live.synced_by(&entry.id));
        is_unfinished |= syncer.is_none() && entry.fingerprint.is_none();
        let before = items.len();
        match &syncer {
            None => items.extend(problem(entry, state, live)),
            Some(syncer)
                if object.is_none() && !entry.checks.is_empty() && live.apps.still_wants(syncer, &entry.id) =>
            {
                let detail = format!(
                    "it was deleted; if the Application {} can't put it back, `up --reclaim` does",
                    syncer.name
                );
                items.push(item(&entry.id, Readiness::NotReady, detail));
            }
            Some(_) => {}
        }
        if object.is_some() {
            items.extend(entry.checks.iter().map(|check| assess(check, live, apps)));
        }
        let handed_over =
            syncer.filter(|_| application.is_none()).map(|application| format!("handed over to {}", application.name));
        let is_listed = [APPS, CLUSTERS, REPOSITORIES].contains(&name) && object.is_some() && items.len() == before;
        if let Some(detail) = handed_over {
            items.push(item(&entry.id, Readiness::Ready, detail));
        } else if is_listed {
            items.push(item(
                &entry.id,
                Readiness::Ready,
                apps.contacts.get(&entry.id).map_or("in place", String::as_str),
            ));
        }
    }
    UnitStatus {
        name: name.into(),
        status: if is_unfinished { Readiness::Interrupted } else { Readiness::Ready },
        chart: unit.release.as_ref().map(|release| release.chart.clone()),
        version: unit.release.as_ref().map(|release| release.pin.version.clone()),
        handed_over_to: application.map(|id| id.name),
        objects: unit.objects.len(),
        items,
    }
}

fn problem(entry: &Entry, state: &State, live: &Live) -> Option<Item> {
    let expected = entry.fingerprint.as_ref()?;
    match live.get(&entry.id) {
        None if entry.expires => None,
        None => Some(item(&entry.id, Readiness::Missing, "it was deleted")),
        Some(object) if ownership::is_being_deleted(object) => {
            Some(item(&entry.id, Readiness::Missing, "it is being deleted"))
        }
        Some(_) if live.is_marked(&entry.id) => {
            Some(item(&entry.id, Readiness::Drifted, "it was handed over, and no Application syncs it any more"))
        }
        Some(object) if entry.probe.fingerprint(&state.key, object) == *expected => None,
        Some(object) => Some(item(&entry.id, Readiness::Drifted, decide::drift(ownership::last_writer(object)))),
    }
}

fn assess(check: &Check, live: &Live, apps: &AppReport) -> Item {
    if let Some(item) = apps.item(&check.id).filter(|_| check.is_for_tree()) {
        return item;
    }
    match ready::assess(check, live.get_full(&check.id)) {
        Verdict::Ready(detail) => item(&check.id, Readiness::Ready, detail),
        other => Item { unmet: Some(check.clone()), ..item(&check.id, Readiness::NotReady, other.text()) },
    }
}

async fn diagnose(api: &Api, address: &Bootstrap, state: &State, live: &mut Live, status: &mut Status) -> Result<()> {
    if status.items().all(|item| item.status != Readiness::NotReady) {
        return Ok(());
    }
    // A log or a condition may quote a secret, and this command was given none.
    let holders = || state.entries().filter(|entry| !entry.secrets.is_empty());
    live.read(api, &address.name, holders().map(|entry| (entry.id.clone(), Detail::Full))).await?;
    for entry in holders() {
        live.get(&entry.id).inspect(|object| secret_location::learn(&entry.id, &entry.secrets, object));
    }
    let live = &*live;
    let diagnoses = status.units.iter_mut().flat_map(|unit| &mut unit.items).map(|item| async move {
        if let Some(check) = &item.unmet {
            let verdict = ready::diagnose(api, check, live.get_full(&check.id)).await;
            (item.is_final, item.detail) = (matches!(verdict, Verdict::Failed(_)), verdict.text().into());
        }
    });
    join_all(diagnoses).await;
    Ok(())
}

impl Status {
    fn items(&self) -> impl Iterator<Item = &Item> {
        let of_units = self.units.iter().flat_map(|unit| &unit.items);
        of_units.chain(self.tree.iter().flat_map(|tree| &tree.items))
    }
}

impl AppReport {
    async fn read(api: &Api, state: &State, live: &Live) -> Self {
        let apps = &live.apps;
        let tree = Tree::of(state, &api.discovery(), &apps.home.namespace, |id| live.get(id));
        let (findings, bound) = (tree.assess(apps), tree.bound_applications(apps));
        let mut contacts = BTreeMap::new();
        for secret in tree.spokes.keys() {
            let contact = match bound.get(secret) {
                _ if apps.refusal(&crate::argocd::application_id(&secret.namespace, "")).is_some() => {
                    "in place; this identity can't tell whether Argo CD reaches it".into()
                }
                None => "in place; Argo CD hasn't contacted it, as no Application is bound for it".into(),
                Some(bound) => format!("in place, with {} Application(s) bound for it", bound.len()),
            };
            contacts.insert(secret.clone(), contact);
        }
        Self { causes: tree::causes(api, apps, &findings).await, findings, contacts }
    }

    /// A failure is never final here, since Git may have been put right and only `up` can ask Argo CD to look.
    fn item(&self, id: &ObjectId) -> Option<Item> {
        let finding = self.findings.get(id)?;
        let readiness = if finding.verdict.is_ready() { Readiness::Ready } else { Readiness::NotReady };
        Some(item(id, readiness, finding.describe(self.causes.get(id))))
    }

    fn tree_status(&self, status: &Status) -> Option<TreeStatus> {
        if self.findings.is_empty() {
            return None;
        }
        let listed: BTreeSet<&ObjectId> = status.items().map(|item| &item.id).collect();
        let mut tree = TreeStatus { applications: 0, application_sets: 0, ready: 0, items: Vec::new() };
        for (id, finding) in &self.findings {
            if id.is(Kind::ApplicationSet) {
                tree.application_sets += 1;
            } else {
                tree.applications += 1;
            }
            if finding.verdict.is_ready() {
                tree.ready += 1;
            } else if !listed.contains(id) {
                tree.items.extend(self.item(id));
            }
        }
        Some(tree)
    }
}

impl std::fmt::Display for Readiness {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&serde_json::json!(self).as_str().unwrap_or_default().replace('-', " "))
    }
}
