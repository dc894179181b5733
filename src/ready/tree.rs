//! The tree of apps below the root apps: which apps count, and whether what their statuses say is recent enough.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use jiff::Timestamp;
use serde_json::Value;

use super::application::{self, Demand};
use super::{Verdict, extend_headline, pending, workload};
use crate::argocd::{Application, ApplicationSet, Apps, Component, Health, Input, Registration};
use crate::cluster::{Api, Detail, Discovery};
use crate::k8s::object::{Kind, ObjectId};
use crate::state::Depth;
use crate::state::{State, our_fields};
use crate::support::json::Fields;

/// Each diagnosis reads an app's objects, so only this many get one.
const MAX_DIAGNOSED: usize = 10;

/// What a bootstrap has told Argo CD to do, and when.
pub struct Tree {
    /// With no depth, a root isn't waited for.
    roots: Vec<(ObjectId, Option<Depth>)>,
    /// By their secret.
    pub spokes: BTreeMap<ObjectId, Registration>,
    /// Newest first.
    writes: Vec<Write>,
}

/// argoboot's last write to something that comparisons depend on.
struct Write {
    id: ObjectId,
    input: Input,
    at: Timestamp,
}

pub struct Finding {
    pub demand: Demand,
    pub verdict: Verdict,
    pub evidence: Evidence,
}

pub type Findings = BTreeMap<ObjectId, Finding>;

/// What an app's status is worth.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    Current,
    /// It is from before one of argoboot's writes.
    Outdated,
    /// argoboot has asked for a refresh, and had no answer yet.
    Awaited,
    /// The app is absent, or Argo CD isn't running.
    Unavailable,
}

/// How much is asked of an app and of those below it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Root(Depth),
    Below,
    Ignored,
}

impl Level {
    fn demand(self) -> Option<Demand> {
        match self {
            Self::Root(_) => Some(Demand::Deployed),
            Self::Below => Some(Demand::Compared),
            Self::Ignored => None,
        }
    }

    fn of_children(self, parent: &ObjectId) -> Self {
        match self {
            Self::Root(Depth::All) => self,
            // What a root set generates counts as a root.
            Self::Root(Depth::Tree) if parent.is(Kind::ApplicationSet) => self,
            Self::Root(Depth::Tree) | Self::Below => Self::Below,
            Self::Root(Depth::Root) | Self::Ignored => Self::Ignored,
        }
    }
}

impl Tree {
    /// `current` gives an object of the inventory as it is now. `namespace` is Argo CD's.
    pub fn of<'v>(
        state: &State,
        discovery: &Discovery,
        namespace: &str,
        current: impl Fn(&ObjectId) -> Option<&'v Value>,
    ) -> Self {
        let mut tree = Self {
            roots: state.root_apps(discovery),
            spokes: BTreeMap::new(),
            writes: Vec::new(),
        };
        for id in state.entries().map(|entry| &entry.id) {
            let Some(object) = current(id) else { continue };
            let Some(input) = Input::of(id, object, namespace) else {
                continue;
            };
            if let Input::Cluster(cluster) = &input
                && cluster.is_spoke()
            {
                tree.spokes.insert(id.clone(), cluster.clone());
            }
            if let Ok(at) = our_fields(object).text("/time").parse() {
                tree.writes.push(Write {
                    id: id.clone(),
                    input,
                    at,
                });
            }
        }
        tree.writes.sort_by_key(|write| std::cmp::Reverse(write.at));
        tree
    }

    /// Whether there is anything to judge.
    pub fn is_empty(&self) -> bool {
        self.spokes.is_empty() && self.roots.iter().all(|(_, depth)| depth.is_none())
    }

    pub fn root_ids(&self) -> Vec<ObjectId> {
        self.roots.iter().map(|(id, _)| id.clone()).collect()
    }

    fn members(&self, apps: &Apps) -> BTreeMap<ObjectId, Demand> {
        let mut reached: BTreeMap<ObjectId, Option<Demand>> = BTreeMap::new();
        let mut visited: BTreeSet<(ObjectId, Level)> = BTreeSet::new();
        let mut unvisited: Vec<(ObjectId, Level)> = self
            .roots
            .iter()
            .map(|(id, depth)| (id.clone(), depth.map_or(Level::Ignored, Level::Root)))
            .collect();
        while let Some((id, level)) = unvisited.pop() {
            // Apps can sync themselves, and each other.
            if !visited.insert((id.clone(), level)) {
                continue;
            }
            for child in apps.children(&id) {
                unvisited.push((child, level.of_children(&id)));
            }
            let demand = reached.entry(id).or_default();
            *demand = level.demand().max(*demand);
        }

        // Only an app can show that a spoke is reached. Where the tree has none for it, somebody else's will do.
        let mut witnesses = Vec::new();
        for bound in self.bound_applications(apps).into_values() {
            if !bound.iter().any(|id| reached.contains_key(id)) {
                witnesses.extend(bound.first().map(|id| ((*id).clone(), Demand::ReachesCluster)));
            }
        }
        reached
            .into_iter()
            .filter_map(|(id, demand)| Some((id, demand?)))
            .chain(witnesses)
            .collect()
    }

    /// For the secret of each spoke that has any, the Applications that are bound for it.
    pub fn bound_applications<'a>(&'a self, apps: &'a Apps) -> BTreeMap<&'a ObjectId, Vec<&'a ObjectId>> {
        let mut by_address: BTreeMap<&str, &ObjectId> = BTreeMap::new();
        for (secret, spoke) in &self.spokes {
            by_address.extend(spoke.addresses().map(|address| (address, secret)));
        }
        let mut bound: BTreeMap<&ObjectId, Vec<&ObjectId>> = BTreeMap::new();
        for (id, application) in &apps.applications {
            if let Some(secret) = by_address.get(application.spec.destination.address()) {
                bound.entry(secret).or_default().push(id);
            }
        }
        bound
    }

    pub fn assess(&self, apps: &Apps) -> Findings {
        let mut findings = Findings::new();
        for (id, demand) in self.members(apps) {
            let (evidence, verdict) = self.assess_member(apps, &id, demand);
            findings.insert(
                id,
                Finding {
                    demand,
                    verdict,
                    evidence,
                },
            );
        }
        findings
    }

    fn assess_member(&self, apps: &Apps, id: &ObjectId, demand: Demand) -> (Evidence, Verdict) {
        let unavailable = |reason: String| (Evidence::Unavailable, pending(reason));
        if let Some(refusal) = apps.refusal(id) {
            return unavailable(format!("argoboot can't tell how it is: {refusal}"));
        }
        if let Some(workload) = stopped_component(apps, id) {
            return unavailable(format!("Argo CD's {workload} has no ready pod"));
        }
        if apps
            .metadata(id)
            .is_some_and(|metadata| metadata.deletion_timestamp.is_some())
        {
            return unavailable("it is being deleted".into());
        }
        match (apps.applications.get(id), apps.sets.get(id)) {
            (Some(application), _) => self.assess_application(application, demand),
            (_, Some(set)) => assess_set(set, apps.children(id).len()),
            _ => unavailable("it doesn't exist".into()),
        }
    }

    fn assess_application(&self, application: &Application, demand: Demand) -> (Evidence, Verdict) {
        let verdict = application::assess(application, demand);
        if application.is_paused() {
            return (Evidence::Unavailable, verdict);
        }
        if application.metadata.awaits_our_refresh(Application::REFRESH_ANNOTATION) {
            return (Evidence::Awaited, pending("Argo CD hasn't compared it again yet"));
        }
        // An invalid spec is never compared, so its time stamp stands still. It is an error however old.
        let compared_at = application
            .status
            .reconciled_at
            .filter(|_| verdict.is_ready() || application.errors().next().is_none());
        let mut later = self
            .writes
            .iter()
            .take_while(|write| compared_at.is_some_and(|time| time < write.at));
        match later.find(|write| write.input.affects(application)) {
            Some(write) => (
                Evidence::Outdated,
                pending(format!("Argo CD hasn't compared it since {} changed", write.id)),
            ),
            None => (Evidence::Current, verdict),
        }
    }
}

/// A workload of Argo CD's that the app needs, and that has no ready pod.
fn stopped_component<'a>(apps: &'a Apps, app: &ObjectId) -> Option<&'a ObjectId> {
    let is_needed = |component: Component| component.is_essential() || app.is(Kind::ApplicationSet);
    let (_, workload) = apps.stopped.iter().find(|(component, _)| is_needed(**component))?;
    Some(workload)
}

/// A component that is down. It is the one thing to tell of all the apps that it holds up.
pub struct Outage {
    pub workload: ObjectId,
    pub apps: BTreeSet<ObjectId>,
}

impl Outage {
    pub fn all(apps: &Apps, findings: &Findings) -> Vec<Self> {
        let mut held_up: BTreeMap<&ObjectId, BTreeSet<ObjectId>> = BTreeMap::new();
        for (id, finding) in findings {
            if let Some(workload) = stopped_component(apps, id).filter(|_| !finding.verdict.is_ready()) {
                held_up.entry(workload).or_default().insert(id.clone());
            }
        }
        let outages = held_up.into_iter().map(|(workload, apps)| Self {
            workload: workload.clone(),
            apps,
        });
        outages.collect()
    }

    pub fn describe(&self, causes: &BTreeMap<ObjectId, String>) -> String {
        let effect = format!("it has no ready pod, which holds up {} app(s)", self.apps.len());
        match causes.get(&self.workload) {
            Some(cause) => extend_headline(cause, &format!("; {effect}")),
            None => effect,
        }
    }
}

async fn cause_of_outage(api: &Api, workload: &ObjectId) -> Option<(ObjectId, String)> {
    let live = api.get(workload, Detail::Full).await.ok()??;
    let cause = workload::cause(api, workload, &live).await?;
    Some((workload.clone(), cause.text().into()))
}

fn assess_set(set: &ApplicationSet, generated: usize) -> (Evidence, Verdict) {
    // A set that fails never answers, so its error is all that there will be.
    if set.error().is_none() && set.metadata.awaits_our_refresh(ApplicationSet::REFRESH_ANNOTATION) {
        return (
            Evidence::Awaited,
            pending("Argo CD hasn't generated its Applications again yet"),
        );
    }
    (Evidence::Current, application::assess_set(set, generated))
}

/// For the apps that aren't healthy, the object that is behind that. For the components that are down, why.
pub async fn causes(api: &Api, apps: &Apps, findings: &Findings) -> BTreeMap<ObjectId, String> {
    let mut unhealthy: Vec<&Application> = Vec::new();
    for (id, finding) in findings {
        if let Some(application) = apps.applications.get(id)
            && !finding.verdict.is_ready()
            && finding.evidence == Evidence::Current
            && application::hides_unhealthy_object(application)
        {
            unhealthy.push(application);
        }
    }
    unhealthy.sort_by_key(|application| application.status.health.status != Health::Degraded);
    let searches = unhealthy.iter().enumerate().map(|(rank, application)| async move {
        let mut cause = None;
        if rank < MAX_DIAGNOSED && apps.home.is_destination(&application.spec.destination) {
            cause = application::unhealthy_object(api, application).await;
        }
        if cause.is_none() && application.status.health.status == Health::Degraded {
            cause = Some(format!(
                "`argocd app get {}` names the unhealthy object",
                application.metadata.name
            ));
        }
        Some((application.id(), cause?))
    });
    let outages = apps.stopped.values().map(|workload| cause_of_outage(api, workload));
    let (of_apps, of_outages) = tokio::join!(join_all(searches), join_all(outages));
    of_apps.into_iter().chain(of_outages).flatten().collect()
}

impl Finding {
    pub fn describe(&self, cause: Option<&String>) -> String {
        match (&self.verdict, cause) {
            (Verdict::Pending(text), Some(cause)) => extend_headline(cause, &format!("; the app is {text}")),
            (verdict, _) => verdict.text().into(),
        }
    }
}
