//! `down`: removes what `up` made, by the inventory alone.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use anyhow::{Result, bail};
use futures::future::try_join_all;
use serde::Serialize;
use serde_json::{Value, json};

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
        if !has_state {
            rebuild::inventory(api, &address, &mut state, &mut live).await?;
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
        self.confirm(&removal).await?;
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
            "What the root apps deployed is DELETED too"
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
        (finalizers != live.items("/metadata/finalizers")).then(|| json!({"finalizers": finalizers}))
    };
    Ok(writer.api.edit_metadata(id, None, patch).await?)
}

fn drop_argocd_finalizers(finalizers: &mut Vec<Value>) {
    finalizers.retain(|finalizer| !finalizer.text("").contains("argocd.argoproj.io"));
}

/// Deletes an app and nothing that it made.
async fn orphan(writer: Writer<'_>, id: &ObjectId) -> Result<()> {
    edit_finalizers(writer, id, drop_argocd_finalizers).await?;
    let propagation = if id.is(Kind::ApplicationSet) { Propagation::Orphan } else { Propagation::Background };
    writer.delete_and_wait(id, None, propagation).await
}

/// Deletes the root apps while Argo CD still runs, and waits until it has deleted all that descends from them.
async fn cascade(remover: &Remover<'_>, roots: &[&ObjectId]) -> Result<()> {
    let Remover { writer, address, state, live } = *remover;
    let descendants = descendants(writer.api, &address.namespace, roots).await?;
    // Cascading through the app that syncs Argo CD itself would stop the controller halfway.
    let own = state.units.get(ARGOCD).and_then(|unit| ownership::unit_synced_by(unit, live));
    let own = own.map(|name| ObjectId::new("argoproj.io/v1alpha1", "Application", &address.namespace, name));
    if let Some(own) = &own {
        edit_finalizers(writer, own, drop_argocd_finalizers).await?;
    }
    let deletions = roots.iter().map(|id| async {
        if id.is(Kind::Application) && Some(*id) != own.as_ref() {
            edit_finalizers(writer, id, |finalizers| {
                finalizers.extend((!cascades(finalizers)).then(|| CASCADE_FINALIZER.into()))
            })
            .await?;
        }
        // In the foreground, an ApplicationSet stays until its Applications are gone, so a second try still finds them.
        let propagation = if id.is(Kind::ApplicationSet) { Propagation::Foreground } else { Propagation::Background };
        writer.delete_and_wait(id, None, propagation).await
    });
    let children =
        descendants.into_iter().map(|(id, live)| async move { ready::until_gone(writer.api, &id, live).await });
    tokio::try_join!(try_join_all(deletions), try_join_all(children)).map(drop)
}

/// The Applications and ApplicationSets that deleting `roots` will delete: those that an ApplicationSet generated, and
/// those that a cascading Application syncs, to any depth.
async fn descendants(api: &Api, namespace: &str, roots: &[&ObjectId]) -> Result<BTreeMap<ObjectId, Value>> {
    let mut rest: BTreeMap<ObjectId, Value> = BTreeMap::new();
    for all in ["Application", "ApplicationSet"].map(|kind| ObjectId::all("argoproj.io/v1alpha1", kind, namespace)) {
        rest.extend(api.list(&all, "", Detail::Metadata).await?.into_iter().map(|app| (all.named(app.name()), app)));
    }
    let mut found = BTreeMap::new();
    let mut parents: Vec<ObjectId> = roots.iter().map(|root| (*root).clone()).collect();
    while let Some(parent) = parents.pop() {
        let is_child = |id: &ObjectId, app: &mut Value| match parent.known_kind() {
            _ if roots.contains(&id) => false,
            Kind::ApplicationSet => app
                .items("/metadata/ownerReferences")
                .iter()
                .any(|o| o["kind"] == parent.kind && o["name"] == parent.name),
            _ => {
                ownership::synced_by(id, app) == Some(&parent.name)
                    && !app.annotation("argocd.argoproj.io/sync-options").is_some_and(|o| o.contains("Delete=false"))
            }
        };
        for (id, app) in rest.extract_if(.., is_child) {
            parents.extend(
                (id.is(Kind::ApplicationSet) || cascades(app.items("/metadata/finalizers"))).then(|| id.clone()),
            );
            found.insert(id, app);
        }
    }
    Ok(found)
}

fn cascades(finalizers: &[Value]) -> bool {
    finalizers.iter().any(|finalizer| finalizer.text("").starts_with(CASCADE_FINALIZER))
}
