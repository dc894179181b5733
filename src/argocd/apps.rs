//! The Applications and ApplicationSets in a cluster, read a namespace at a time, and how they relate.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use futures::stream::{self, LocalBoxStream, StreamExt};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::application::Destination;
use super::{Application, ApplicationSet, Component, IN_CLUSTER, Metadata, SyncStatus, application_id, set_id};
use crate::cluster::{Api, ApiResult, Detail, Update};
use crate::config::Config;
use crate::k8s::object::{Kind, OWNER_LABEL, ObjectId};
use crate::state::State;
use crate::support::json::Fields;

/// Where Argo CD is.
#[derive(Clone, Default)]
pub struct Home {
    pub namespace: String,
    /// The name under which the bootstrap registers this cluster.
    pub cluster_name: Option<String>,
    /// False if Argo CD is somebody else's.
    pub is_ours: bool,
}

#[derive(Clone)]
pub(super) enum Listing {
    Read { version: String },
    NotServed,
    Refused(String),
}

#[derive(Clone, Default)]
pub struct Apps {
    pub home: Home,
    pub applications: BTreeMap<ObjectId, Application>,
    pub sets: BTreeMap<ObjectId, ApplicationSet>,
    /// Those that may have argoboot's label, whole. Asking for them by label would make the server scan them all again.
    pub labelled: Vec<Value>,
    pub running: BTreeSet<Component>,
    /// A workload of each component that has no ready pod.
    pub stopped: BTreeMap<Component, ObjectId>,
    /// For each kind and namespace that has been asked for.
    pub(super) listings: BTreeMap<ObjectId, Listing>,
    /// The Applications of each owner, by its UID.
    owned: BTreeMap<String, Vec<ObjectId>>,
}

impl Home {
    pub fn of_config(config: &Config) -> Self {
        let cluster_name = config.spec.cluster.name.clone();
        Self {
            namespace: config.namespace().into(),
            cluster_name,
            is_ours: config.installs_argocd(),
        }
    }

    /// For a command that may have no config.
    pub fn of_state(namespace: &str, state: &State) -> Self {
        Self {
            namespace: namespace.into(),
            cluster_name: state.cluster_name.clone(),
            is_ours: state.argocd().is_some(),
        }
    }

    pub fn is_destination(&self, destination: &Destination) -> bool {
        destination.server.trim_end_matches('/') == IN_CLUSTER
            || destination.name == "in-cluster"
            || self.cluster_name.as_ref() == Some(&destination.name)
    }
}

struct Listed<T> {
    items: Vec<T>,
    labelled: Vec<Value>,
    listing: Listing,
}

async fn list<T: DeserializeOwned>(api: &Api, all: &ObjectId) -> Result<Listed<T>> {
    let (mut items, mut labelled) = (Vec::new(), Vec::new());
    let take = |json: &str| {
        items.push(serde_json::from_str(json)?);
        if json.contains(OWNER_LABEL) {
            labelled.push(serde_json::from_str(json)?);
        }
        Ok(())
    };
    let listing = match api.list_raw(all, take).await {
        Ok(version) => Listing::Read { version },
        Err(error) if error.is_not_found() => Listing::NotServed,
        Err(error) if error.is_refusal() => Listing::Refused(error.message),
        Err(error) => return Err(error).with_context(|| format!("can't list {all}")),
    };
    Ok(Listed {
        items,
        labelled,
        listing,
    })
}

/// The workloads of Argo CD's components.
pub async fn workloads(api: &Api, namespace: &str) -> ApiResult<Vec<(ObjectId, Component, Value)>> {
    let kinds = ["Deployment", "StatefulSet"].map(|kind| ObjectId::all("apps/v1", kind, namespace));
    let lists = try_join_all(kinds.iter().map(|all| api.list(all, Component::SELECTOR, Detail::Full))).await?;
    let mut found = Vec::new();
    for (all, listed) in kinds.iter().zip(lists) {
        for workload in listed {
            if let Some(component) = Component::of(&workload) {
                found.push((all.named(workload.name()), component, workload));
            }
        }
    }
    Ok(found)
}

/// Those that run, and those that are stopped. An identity that may not see the workloads learns nothing of them.
async fn components(api: &Api, namespace: &str) -> (BTreeSet<Component>, BTreeMap<Component, ObjectId>) {
    let (mut stopped, mut running) = (BTreeMap::new(), BTreeSet::new());
    for (id, component, workload) in workloads(api, namespace).await.unwrap_or_default() {
        if workload.number("/spec/replicas") > 0 && workload.number("/status/readyReplicas") > 0 {
            running.insert(component);
        } else {
            stopped.insert(component, id);
        }
    }
    stopped.retain(|component, _| !running.contains(component));
    (running, stopped)
}

impl Apps {
    pub fn unread(home: Home) -> Self {
        Self {
            home,
            ..Self::default()
        }
    }

    /// Reads Argo CD's namespace and those of `roots`, then any other that their trees reach into.
    pub async fn read(api: &Api, home: &Home, roots: &[ObjectId]) -> Result<Self> {
        let mut apps = Self::unread(home.clone());
        let namespaces = roots
            .iter()
            .map(|id| id.namespace.clone())
            .chain([home.namespace.clone()])
            .collect();
        let (listed, components) =
            tokio::join!(apps.read_namespaces(api, namespaces), components(api, &home.namespace));
        listed?;
        (apps.running, apps.stopped) = components;
        apps.reaching(api, roots).await
    }

    /// With the namespaces that the trees of `roots` reach into.
    pub async fn reaching(mut self, api: &Api, roots: &[ObjectId]) -> Result<Self> {
        loop {
            let count = self.listings.len();
            let reached = self.descendants(roots).into_iter().map(|id| id.namespace).collect();
            self.read_namespaces(api, reached).await?;
            if self.listings.len() == count {
                return Ok(self);
            }
        }
    }

    /// False if a list was refused, or its kind isn't served.
    pub fn are_all_listed(&self) -> bool {
        self.listings
            .values()
            .all(|listing| matches!(listing, Listing::Read { .. }))
    }

    /// Those that have been read already aren't read again.
    pub async fn read_namespaces(&mut self, api: &Api, mut namespaces: BTreeSet<String>) -> Result<()> {
        namespaces.retain(|namespace| !self.listings.contains_key(&application_id(namespace, "")));
        let reads = namespaces.iter().map(|namespace| async move {
            let (applications, sets) = (application_id(namespace, ""), set_id(namespace, ""));
            tokio::try_join!(
                list::<Application>(api, &applications),
                list::<ApplicationSet>(api, &sets)
            )
        });
        for (namespace, read) in namespaces.iter().zip(try_join_all(reads).await?) {
            let (applications, sets) = read;
            self.listings
                .insert(application_id(namespace, ""), applications.listing);
            self.listings.insert(set_id(namespace, ""), sets.listing);
            self.labelled
                .extend(applications.labelled.into_iter().chain(sets.labelled));
            self.add(applications.items, sets.items);
        }
        Ok(())
    }

    pub fn add(&mut self, applications: Vec<Application>, sets: Vec<ApplicationSet>) {
        for application in applications {
            for owner in &application.metadata.owner_references {
                self.owned.entry(owner.uid.clone()).or_default().push(application.id());
            }
            self.applications.insert(application.id(), application);
        }
        for set in sets {
            self.sets.insert(set.id(), set);
        }
    }

    /// What happens to them from when they were read. A set's change comes as `Update::Other`.
    pub fn updates<'a>(&self, api: &'a Api) -> LocalBoxStream<'a, Update<Application>> {
        let mut watches = Vec::new();
        for (all, listing) in &self.listings {
            let Listing::Read { version } = listing else { continue };
            if all.is(Kind::Application) {
                watches.push(api.changes(all.clone(), version).boxed_local());
            } else {
                let changes = api.changes::<IgnoredAny>(all.clone(), version);
                watches.push(changes.map(|_| Update::Other).boxed_local());
            }
        }
        stream::select_all(watches).chain(stream::pending()).boxed_local()
    }

    /// Returns false, and changes nothing, if the tree may have another shape now.
    pub fn update(&mut self, application: Application) -> bool {
        let owners = |app: &Application| {
            app.metadata
                .owner_references
                .iter()
                .map(|owner| owner.uid.clone())
                .collect::<Vec<String>>()
        };
        let deploys_apps = application
            .status
            .resources
            .iter()
            .any(|resource| resource.kind.starts_with("Application"));
        match self.applications.get_mut(&application.id()) {
            Some(known) if !deploys_apps && owners(known) == owners(&application) => *known = application,
            _ => return false,
        }
        true
    }

    /// The server's words, if it refused to list objects such as this one.
    pub fn refusal(&self, id: &ObjectId) -> Option<&str> {
        match self.listings.get(&id.named("")) {
            Some(Listing::Refused(message)) => Some(message),
            _ => None,
        }
    }

    pub fn metadata(&self, id: &ObjectId) -> Option<&Metadata> {
        if id.is(Kind::ApplicationSet) {
            self.sets.get(id).map(|set| &set.metadata)
        } else {
            self.applications.get(id).map(|application| &application.metadata)
        }
    }

    /// The apps directly below this one, with those that should be there and aren't yet.
    pub fn children(&self, parent: &ObjectId) -> BTreeSet<ObjectId> {
        let mut children = BTreeSet::new();
        if let Some(set) = self.sets.get(parent) {
            children.extend(self.owned.get(&set.metadata.uid).cloned().unwrap_or_default());
            children.extend(
                set.status
                    .resources
                    .iter()
                    .map(|listed| application_id(&parent.namespace, &listed.name)),
            );
        }
        let Some(application) = self.applications.get(parent) else {
            return children;
        };
        let is_local = self.home.is_destination(&application.spec.destination);
        for resource in &application.status.resources {
            if !resource.kind.starts_with("Application") || resource.hook || resource.has_left_git() {
                continue;
            }
            let id = resource.id();
            let is_child = match self.metadata(&id) {
                // What it deploys to another cluster can share a name with an app here.
                Some(metadata) => is_local || metadata.is_tracked_by(parent),
                None => is_local && (application.automated().is_some() || resource.status == Some(SyncStatus::Synced)),
            };
            if is_child && id.known_kind().is_app() {
                children.insert(id);
            }
        }
        children
    }

    /// The roots, and every app below them.
    pub fn descendants(&self, roots: &[ObjectId]) -> BTreeSet<ObjectId> {
        let mut found = BTreeSet::new();
        let mut pending = roots.to_vec();
        while let Some(id) = pending.pop() {
            if found.insert(id.clone()) {
                pending.extend(self.children(&id));
            }
        }
        found
    }
}
