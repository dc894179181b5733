//! `down`: removes what `up` made, by the inventory alone.

use std::cell::OnceCell;

use anyhow::{Result, bail};
use futures::future::try_join_all;
use serde::Serialize;

use crate::apply::cascade;
use crate::apply::execute::namespace_object;
use crate::apply::orphan::{self, ArgoCd};
use crate::apply::remove::{Remover, removable};
use crate::apply::writer::Writer;
use crate::argocd::{Apps, Component};
use crate::cluster::{Api, Detail, Propagation};
use crate::commands::Asker;
use crate::commands::Session;
use crate::commands::status;
use crate::config::{ARGOCD, Config};
use crate::error::with_hint;
use crate::json::Fields;
use crate::live::ownership::is_kept;
use crate::live::recovery as rebuild;
use crate::live::snapshot::Live;
use crate::object::{Kind, ObjectId};
use crate::plan::consent;
use crate::render::{APPS, CLUSTERS, MANIFESTS, REPOSITORIES};
use crate::state::{Bootstrap, Lock, State};

pub struct Down<'d> {
    pub session: &'d Session,
    pub namespace: &'d str,
    pub name: Option<&'d str>,
    /// Only to check that this is the cluster that it means.
    pub config: Option<&'d Config>,
    pub cascades: bool,
    pub is_confirmed: bool,
    pub ask: &'d Asker,
}

#[derive(Serialize)]
pub struct Removal {
    pub name: String,
    pub namespace: String,
    pub server: String,
    pub removed: Vec<ObjectId>,
    pub kept: Vec<ObjectId>,
}

impl Down<'_> {
    pub async fn run(&self) -> Result<Removal> {
        let lock = OnceCell::new();
        let result = self.session.in_time(self.remove(&lock)).await;
        if let Some(lock) = lock.get() {
            lock.release().await;
        }
        result
    }

    async fn survey(&self, api: &Api) -> Result<(Bootstrap, State, Live, bool)> {
        let (address, stored) = status::locate(self.session, api, self.namespace, self.name).await?;
        let (has_state, mut state, mut live) = (stored.is_some(), stored.unwrap_or_else(State::empty), Live::default());
        live.apps = Apps::unread(status::home_of(&address, &state));
        if let Some(mismatch) = self.config.and_then(|config| consent::identity_mismatch(&state, config)) {
            bail!(with_hint(mismatch, "pass the -e that it was bootstrapped with"));
        }
        let is_guest = self.config.is_some_and(|config| !config.installs_argocd());
        if is_guest && state.units.contains_key(ARGOCD) {
            bail!(with_hint(
                format!("the bootstrap `{}` here installed Argo CD, and this config doesn't", address.name),
                "give this config its own `name`"
            ));
        }
        // What a state had let go of still has our label: a guest's Argo CD, and whatever Argo CD syncs.
        if !has_state && !is_guest {
            rebuild::inventory(api, &address, &mut state, &mut live).await?;
            for unit in state.units.values_mut() {
                unit.objects.retain(|entry| live.synced_by(&entry.id).is_none());
            }
        }
        live.read(api, &address.name, state.entries().map(|entry| (entry.id.clone(), Detail::Metadata))).await?;
        Ok((address, state, live, has_state))
    }

    async fn remove(&self, held: &OnceCell<Lock>) -> Result<Removal> {
        let api = self.session.connect().await?;
        let (address, state, live, has_state) = self.survey(&api).await?;
        let removal = describe(&api, &address, &state, &live);
        if removal.removed.is_empty() && !has_state {
            return Ok(removal);
        }
        if !self.cascades && !state.units.contains_key(ARGOCD) && has_state {
            refuse_if_selected(&api, &state, &address.namespace).await?;
        }
        self.confirm(&removal).await?;
        let namespace = namespace_object(&address.namespace, &address.name);
        if !has_state && api.get(&namespace.id, Detail::Metadata).await?.is_none() {
            api.apply(&namespace.id, &namespace.body, Detail::Metadata).await?;
        }
        let (lock, _) = Lock::acquire(&api, &address).await?;
        let lock = held.get_or_init(|| lock);
        // Another run may have come and gone while the question stood.
        let (address, state, live, _) = self.survey(&api).await?;
        let remover = Remover { writer: Writer { api: &api, lock }, address: &address, state: &state, live: &live };
        tokio::select! { done = self.take_apart(&remover) => done?, lost = lock.watch() => lost? }
        Ok(describe(&api, &address, &state, &live))
    }

    async fn confirm(&self, removal: &Removal) -> Result<()> {
        let workloads = if self.cascades {
            "What the root apps deployed is DELETED too, unless they preserve it"
        } else {
            "What Argo CD deployed keeps running"
        };
        let what = format!(
            "This removes {} objects of the bootstrap `{}` from {}",
            removal.removed.len(),
            removal.name,
            removal.server
        );
        match if self.is_confirmed {
            Some(true)
        } else {
            (self.ask)(vec![what.clone(), workloads.into()], "Go on?".into()).await
        } {
            Some(true) => Ok(()),
            Some(false) => bail!("stopped before any change"),
            None => {
                bail!(with_hint(format!("`down` asks first, and there is no terminal to ask at. {what}"), "pass --yes"))
            }
        }
    }

    async fn take_apart(&self, remover: &Remover<'_>) -> Result<()> {
        let Remover { writer, address, state, live } = *remover;
        let ours = |wanted: fn(Kind) -> bool| -> Vec<ObjectId> {
            let ids = state.entries().map(|entry| &entry.id).filter(|id| wanted(id.known_kind()));
            ids.filter(|id| removable(id, address, state, live).is_some()).cloned().collect()
        };
        let roots = ours(Kind::is_app);
        if self.cascades {
            cascade::run(remover, &roots).await?;
        }
        // A running Argo CD would put back what it syncs, and delete the Applications of each cluster secret that goes.
        let argocd = stop_argocd(remover).await?;
        if argocd == ArgoCd::Stopped {
            orphan::release_all(writer, &live.apps.home).await?;
        }
        if !self.cascades {
            try_join_all(roots.iter().map(|id| orphan::delete_alone(writer, id, argocd, None))).await?;
        }
        let projects = ours(|kind| kind == Kind::AppProject);
        try_join_all(projects.iter().map(|id| orphan::delete_alone(writer, id, argocd, None))).await?;

        let is_section = |name: &&str| [APPS, CLUSTERS, REPOSITORIES, MANIFESTS].contains(name);
        let (sections, releases): (Vec<&str>, Vec<&str>) = state.units.keys().map(String::as_str).partition(is_section);
        remover.remove_units(sections).await?;
        remover.remove_units(releases).await?;
        writer.delete(&address.secret(), None, Propagation::Background).await.map(drop)
    }
}

/// The application controller goes first and alone. It can't be made anew until its pods are gone, so it can't heal itself.
async fn stop_argocd(remover: &Remover<'_>) -> Result<ArgoCd> {
    let Remover { writer, address, state, .. } = *remover;
    let units = [ARGOCD, rebuild::RECOVERED].into_iter().filter_map(|name| state.units.get(name));
    let workloads: Vec<&ObjectId> = units
        .flat_map(|unit| &unit.objects)
        .map(|entry| &entry.id)
        .filter(|id| id.known_kind().is_workload())
        .collect();
    if workloads.is_empty() {
        return Ok(ArgoCd::Running);
    }
    let mut live = Live::default();
    live.read_objects(writer.api, &address.name, workloads.iter().map(|id| ((*id).clone(), Detail::Full))).await?;
    let is_controller = |id: &&ObjectId| live.get(id).and_then(Component::of) == Some(Component::Controller);
    let (controllers, others): (Vec<&ObjectId>, Vec<&ObjectId>) = workloads.into_iter().partition(is_controller);
    for group in [controllers, others] {
        Remover { live: &live, ..*remover }.delete_all(group.into_iter(), Propagation::Foreground).await?;
    }
    // What Git added to a release that Argo CD syncs isn't in the inventory.
    let running = Apps::read(writer.api, &remover.live.apps.home, &[]).await?.running;
    let is_running = running.contains(&Component::Controller) || running.contains(&Component::SetController);
    Ok(if is_running { ArgoCd::Running } else { ArgoCd::Stopped })
}

/// Somebody else's Argo CD keeps running, and deletes its Applications for a cluster whose secret goes. For any other
/// cluster that orphans the workloads. Its own it can still reach.
async fn refuse_if_selected(api: &Api, state: &State, namespace: &str) -> Result<()> {
    let Some(name) = &state.cluster_name else { return Ok(()) };
    let Some(secret) = api.get(&ObjectId::secret(namespace, name), Detail::Metadata).await? else { return Ok(()) };
    let all = ObjectId::all("argoproj.io/v1alpha1", "ApplicationSet", namespace);
    for set in api.list(&all, "", Detail::Full).await? {
        let is_harmless = state.entry(&all.named(set.name())).is_some()
            || set.at("/spec/syncPolicy/preserveResourcesOnDeletion") == true;
        if !is_harmless && consent::selects(set.items("/spec/generators"), secret.at("/metadata/labels")) {
            bail!(with_hint(
                format!(
                    "Argo CD keeps running, and without the cluster {name} its ApplicationSet {} deletes what it deployed",
                    set.name()
                ),
                "if you mean that, pass --cascade"
            ));
        }
    }
    Ok(())
}

fn describe(api: &Api, address: &Bootstrap, state: &State, live: &Live) -> Removal {
    let ids = || state.entries().map(|entry| entry.id.clone());
    Removal {
        name: address.name.clone(),
        namespace: address.namespace.clone(),
        server: api.endpoint.server.clone(),
        removed: ids().filter(|id| removable(id, address, state, live).is_some()).collect(),
        kept: ids().filter(|id| live.get(id).is_some_and(|live| is_kept(id, live))).collect(),
    }
}
