//! `down`: removes what `up` made, by the inventory alone.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use anyhow::{Result, bail};
use futures::future::try_join_all;
use serde::Serialize;
use serde_json::{Value, json};

use super::execute::namespace_object;
use super::live::Live;
use super::ownership::{self, is_kept};
use super::remove::{Remover, removable};
use super::writer::Writer;
use super::{Asker, Session, consent, rebuild, status};
use crate::cluster::{Api, Detail, Propagation};
use crate::config::{ARGOCD, Config};
use crate::desired::{APPS, CLUSTERS, MANIFESTS, REPOSITORIES};
use crate::json::Fields;
use crate::object::{Kind, ObjectId};
use crate::ready;
use crate::state::{Address, Lock, State};

const CASCADE_FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";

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

    async fn survey(&self, api: &Api) -> Result<(Address, State, Live, bool)> {
        let (address, stored) = status::locate(self.session, api, self.namespace, self.name).await?;
        let (has_state, mut state, mut live) = (stored.is_some(), stored.unwrap_or_else(State::empty), Live::default());
        if let Some(mismatch) = self.config.and_then(|config| consent::identity_mismatch(&state, config)) {
            bail!("{mismatch}\nhint: pass the -e that it was bootstrapped with");
        }
        let is_guest = self.config.is_some_and(|config| !config.installs_argocd());
        if is_guest && state.units.contains_key(ARGOCD) {
            bail!(
                "the bootstrap `{}` here installed Argo CD, and this config doesn't\nhint: give this config its own `name`",
                address.name
            );
        }
        // What a state had let go of still has our label: a guest's Argo CD, and whatever Argo CD syncs.
        if !has_state && !is_guest {
            rebuild::inventory(api, &address, &mut state, &mut live).await?;
            for unit in state.units.values_mut() {
                unit.objects.retain(|entry| {
                    live.get(&entry.id).is_none_or(|object| live.apps.syncer(&entry.id, object).is_none())
                });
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
            None => bail!("`down` asks first, and there is no terminal to ask at. {what}\nhint: pass --yes"),
        }
    }

    async fn take_apart(&self, remover: &Remover<'_>) -> Result<()> {
        let Remover { writer, address, state, live } = *remover;
        let ours = |wanted: fn(Kind) -> bool| {
            state
                .entries()
                .map(|entry| &entry.id)
                .filter(move |id| wanted(id.known_kind()) && removable(id, address, state, live).is_some())
        };
        let apps: Vec<&ObjectId> = ours(|kind| matches!(kind, Kind::Application | Kind::ApplicationSet)).collect();
        if self.cascades {
            cascade(remover, &apps).await?;
        } else {
            try_join_all(apps.iter().map(|id| orphan(writer, id))).await?;
            // A running Argo CD would delete the Applications that it generated for each cluster secret that goes.
            let controllers = [ARGOCD, rebuild::RECOVERED]
                .into_iter()
                .filter_map(|name| state.units.get(name))
                .flat_map(|unit| &unit.objects);
            remover
                .delete_all(
                    controllers.map(|entry| &entry.id).filter(|id| id.known_kind().is_workload()),
                    Propagation::Foreground,
                )
                .await?;
            // While it ran, it may have put back an app that it syncs from Git.
            try_join_all(apps.iter().map(|id| orphan(writer, id))).await?;
        }
        try_join_all(ours(|kind| kind == Kind::AppProject).map(|id| orphan(writer, id))).await?;

        let is_section = |name: &&str| [APPS, CLUSTERS, REPOSITORIES, MANIFESTS].contains(name);
        let (sections, releases): (Vec<&str>, Vec<&str>) = state.units.keys().map(String::as_str).partition(is_section);
        remover.remove_units(sections).await?;
        remover.remove_units(releases).await?;
        writer.delete(&address.secret(), None, Propagation::Background).await.map(drop)
    }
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
            bail!(
                "Argo CD keeps running, and without the cluster {name} its ApplicationSet {} deletes what it deployed\nhint: if you mean that, pass --cascade",
                set.name()
            );
        }
    }
    Ok(())
}

fn describe(api: &Api, address: &Address, state: &State, live: &Live) -> Removal {
    let ids = || state.entries().map(|entry| entry.id.clone());
    Removal {
        name: address.name.clone(),
        namespace: address.namespace.clone(),
        server: api.endpoint.server.clone(),
        removed: ids().filter(|id| removable(id, address, state, live).is_some()).collect(),
        kept: ids().filter(|id| live.get(id).is_some_and(|live| is_kept(id, live))).collect(),
    }
}

async fn edit_finalizers(writer: Writer<'_>, id: &ObjectId, edit: impl Fn(&mut Vec<Value>)) -> Result<()> {
    writer.lock.confirm().await?;
    let patch = |live: &Value| {
        let mut finalizers = live.items("/metadata/finalizers").to_vec();
        edit(&mut finalizers);
        (finalizers != live.items("/metadata/finalizers")).then(|| json!({"metadata": {"finalizers": finalizers}}))
    };
    Ok(writer.api.edit(id, None, patch).await?)
}

fn drop_argocd_finalizers(finalizers: &mut Vec<Value>) {
    finalizers.retain(|finalizer| !finalizer.text("").contains("argocd.argoproj.io"));
}

/// Deletes an app and nothing that it made.
async fn orphan(writer: Writer<'_>, id: &ObjectId) -> Result<()> {
    edit_finalizers(writer, id, drop_argocd_finalizers).await?;
    // With `deletionOrder: Reverse`, the controller deletes a set's Applications whatever the propagation policy.
    if id.is(Kind::ApplicationSet) {
        writer.api.edit(id, None, |_| Some(json!({"spec": {"strategy": null}}))).await?;
        disown_applications(writer.api, id).await?;
    }
    let propagation = if id.is(Kind::ApplicationSet) { Propagation::Orphan } else { Propagation::Background };
    writer.delete_and_wait(id, None, propagation).await
}

/// The garbage collector orphans only the dependents that it has seen, and deletes any that it sees later.
async fn disown_applications(api: &Api, set: &ObjectId) -> Result<()> {
    let all = &ObjectId::all(&set.api_version, "Application", &set.namespace);
    let disown = |app: &Value| {
        let owners = app.items("/metadata/ownerReferences").iter();
        let (sets, others): (Vec<&Value>, Vec<&Value>) =
            owners.partition(|owner| owner["kind"] == set.kind && owner["name"] == set.name);
        (!sets.is_empty()).then(|| json!({"metadata": {"ownerReferences": others}}))
    };
    let apps = api.list(all, "", Detail::Metadata).await?;
    let edits = apps.iter().map(|app| async move { api.edit(&all.named(app.name()), Some(app), disown).await });
    Ok(try_join_all(edits).await.map(drop)?)
}

/// Deletes the root apps while Argo CD still runs, and waits until it has deleted all that descends from them.
async fn cascade(remover: &Remover<'_>, roots: &[&ObjectId]) -> Result<()> {
    let Remover { writer, address, state, live } = *remover;
    // Cascading through an app that syncs one of our releases would stop a controller that the rest still needs.
    let syncers = state.units.values().filter_map(|unit| live.unit_synced_by(unit));
    let own: Vec<ObjectId> = syncers.collect();
    try_join_all(own.iter().map(|id| edit_finalizers(writer, id, drop_argocd_finalizers))).await?;
    let descendants = descendants(writer.api, &address.namespace, roots).await?;
    let deletions = roots.iter().map(|id| async {
        if id.is(Kind::Application) && !own.contains(id) {
            edit_finalizers(writer, id, |finalizers| {
                finalizers.extend((!cascades(finalizers)).then(|| CASCADE_FINALIZER.into()))
            })
            .await?;
        }
        writer.delete_with_dependents(id, None).await
    });
    let children = descendants.into_iter().map(|(id, live)| async move {
        // A set whose policy forbids deletion disowns its Applications, and they stay.
        let is_disowned =
            |now: &Value| now.items("/metadata/ownerReferences").len() < live.items("/metadata/ownerReferences").len();
        ready::until_gone(writer.api, &id, live.clone(), |now| is_disowned(now) && !ownership::is_being_deleted(now))
            .await
    });
    tokio::try_join!(try_join_all(deletions), try_join_all(children)).map(drop)
}

/// The Applications and ApplicationSets that deleting `roots` will delete: those that an ApplicationSet generated, and
/// those that a cascading Application syncs, to any depth.
async fn descendants(api: &Api, namespace: &str, roots: &[&ObjectId]) -> Result<BTreeMap<ObjectId, Value>> {
    let mut rest: BTreeMap<ObjectId, Value> = BTreeMap::new();
    for all in ["Application", "ApplicationSet"].map(|kind| ObjectId::all("argoproj.io/v1alpha1", kind, namespace)) {
        rest.extend(api.list(&all, "", Detail::Full).await?.into_iter().map(|app| (all.named(app.name()), app)));
    }
    let mut found = BTreeMap::new();
    let mut parents: Vec<(ObjectId, Value)> = rest.extract_if(.., |id, _| roots.contains(&id)).collect();
    while let Some((parent, body)) = parents.pop() {
        if body.at("/spec/syncPolicy/preserveResourcesOnDeletion") == true {
            api.progress()
                .warn(format!("{parent} sets preserveResourcesOnDeletion, so what its Applications deployed stays"));
        }
        let spares_all = body.items("/spec/syncPolicy/syncOptions").contains(&"Delete=false".into());
        let is_child = |id: &ObjectId, app: &mut Value| {
            if parent.is(Kind::ApplicationSet) {
                return ready::is_owned_by(app, &body);
            }
            let options = app.annotation("argocd.argoproj.io/sync-options").unwrap_or_default();
            crate::argocd::marked_by(id, app) == Some(&parent.name)
                && !spares_all
                && !options.contains("Delete=false")
                && !is_kept(id, app)
        };
        for (id, app) in rest.extract_if(.., is_child) {
            let has_children = id.is(Kind::ApplicationSet) || cascades(app.items("/metadata/finalizers"));
            parents.extend(has_children.then(|| (id.clone(), app.clone())));
            found.insert(id, app);
        }
    }
    Ok(found)
}

fn cascades(finalizers: &[Value]) -> bool {
    finalizers.iter().any(|finalizer| finalizer.text("").starts_with(CASCADE_FINALIZER))
}
