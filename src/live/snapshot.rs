//! The objects as they are in the cluster, each read once.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::Value;

use crate::argocd::{Apps, Home, marked_by};
use crate::cluster::{Api, Detail};
use crate::json::Fields;
use crate::object::{Kind, OWNER_LABEL, ObjectId};
use crate::ready::tree;
use crate::render::CLUSTERS;
use crate::state::{Bootstrap, Entry, State, Unit};

/// A list by label makes the server scan every object of the kind in the namespace, ours or not. So objects are read
/// by name, all at once, until there are more of one kind than two rounds of requests would fetch.
const MAX_READ_BY_NAME: usize = 64;

#[derive(Clone, Default)]
pub struct Live {
    objects: BTreeMap<ObjectId, (Detail, Option<Value>)>,
    pub apps: Apps,
}

pub type Wanted = Vec<(ObjectId, Detail)>;

/// Whether an object may be one that comparisons depend on, which takes its content to tell.
pub fn may_be_input(id: &ObjectId, argocd_namespace: &str) -> bool {
    id.namespace == argocd_namespace && id.is(Kind::Secret)
}

/// What it takes to check the inventory for drift and for readiness.
fn wanted_for_state(api: &Api, state: &State, argocd_namespace: &str) -> Wanted {
    let mut wanted = Wanted::new();
    for entry in state.entries() {
        let is_whole = entry.probe.needs_content() || may_be_input(&entry.id, argocd_namespace);
        wanted.push((entry.id.clone(), if is_whole { Detail::Full } else { Detail::Metadata }));
        wanted.extend(entry.checks.iter().map(|check| (check.id.clone(), Detail::Full)));
    }
    let discovery = api.discovery();
    wanted.extend(
        state.waits.iter().filter_map(|check| check.resolved(&discovery)).map(|check| (check.id, Detail::Full)),
    );
    wanted
}

impl Live {
    /// The inventory, and the apps if the bootstrap has a root app or a spoke.
    pub async fn of_state(api: &Api, address: &Bootstrap, state: &State, home: Home) -> Result<Self> {
        let roots = tree::root_ids(state, &api.discovery());
        let is_spoke = |entry: &Entry| Some(&entry.id.name) != state.cluster_name.as_ref();
        let has_spokes = state.units.get(CLUSTERS).is_some_and(|unit| unit.objects.iter().any(is_spoke));
        let read_apps = async {
            if roots.is_empty() && !has_spokes {
                Ok(Apps::unread(home.clone()))
            } else {
                Apps::read(api, &home, &roots).await
            }
        };
        let mut live = Self::default();
        let wanted = wanted_for_state(api, state, &address.namespace);
        let ((), apps) = tokio::try_join!(live.read_objects(api, &address.name, wanted), read_apps)?;
        live.apps = apps;
        live.read_syncers(api).await?;
        Ok(live)
    }

    pub fn get(&self, id: &ObjectId) -> Option<&Value> {
        self.objects.get(id)?.1.as_ref()
    }

    pub fn get_full(&self, id: &ObjectId) -> Option<&Value> {
        self.objects.get(id).filter(|(detail, _)| *detail == Detail::Full)?.1.as_ref()
    }

    pub fn is_known_absent(&self, id: &ObjectId) -> bool {
        self.objects.get(id).is_some_and(|(_, object)| object.is_none())
    }

    pub fn has_any_in(&self, namespace: &str) -> bool {
        self.objects.iter().any(|(id, (_, object))| id.namespace == namespace && object.is_some())
    }

    pub fn set(&mut self, id: ObjectId, detail: Detail, object: Option<Value>) {
        self.objects.insert(id, (detail, object));
    }

    /// The Application that syncs this object.
    pub fn synced_by(&self, id: &ObjectId) -> Option<ObjectId> {
        self.apps.syncer(id, self.get(id)?)
    }

    /// The Application that syncs a release. Another app may well sync its CRDs or its namespace, so those prove nothing.
    pub fn release_synced_by<'i>(&self, ids: impl IntoIterator<Item = &'i ObjectId>) -> Option<ObjectId> {
        let mut telling = ids.into_iter().filter(|id| !id.is(Kind::Crd) && !id.is(Kind::Namespace));
        telling.find_map(|id| self.synced_by(id))
    }

    pub fn unit_synced_by(&self, unit: &Unit) -> Option<ObjectId> {
        unit.release.as_ref()?;
        self.release_synced_by(unit.objects.iter().map(|entry| &entry.id))
    }

    /// Whether Argo CD has ever synced this object.
    pub fn is_marked(&self, id: &ObjectId) -> bool {
        self.get(id).is_some_and(|object| marked_by(id, object).is_some())
    }

    /// Reads whatever hasn't been read in that much detail. `owner` is the bootstrap whose label most of them carry.
    pub async fn read(
        &mut self,
        api: &Api,
        owner: &str,
        wanted: impl IntoIterator<Item = (ObjectId, Detail)>,
    ) -> Result<()> {
        self.read_objects(api, owner, wanted).await?;
        self.read_syncers(api).await
    }

    /// Reads the Applications that the objects' marks name.
    pub async fn read_syncers(&mut self, api: &Api) -> Result<()> {
        let mut namespaces = BTreeSet::new();
        for (id, (_, object)) in &self.objects {
            if let Some(mark) = object.as_ref().and_then(|object| marked_by(id, object)) {
                namespaces.insert(self.apps.marked_application(mark).namespace);
            }
        }
        self.apps.read_namespaces(api, namespaces).await
    }

    pub async fn read_objects(
        &mut self,
        api: &Api,
        owner: &str,
        wanted: impl IntoIterator<Item = (ObjectId, Detail)>,
    ) -> Result<()> {
        let mut missing: BTreeMap<ObjectId, Detail> = BTreeMap::new();
        for (id, detail) in wanted {
            if self.objects.get(&id).is_none_or(|(known, object)| *known < detail && object.is_some()) {
                missing.entry(id).and_modify(|most| *most = detail.max(*most)).or_insert(detail);
            }
        }
        let mut groups: BTreeMap<(ObjectId, Detail), Vec<ObjectId>> = BTreeMap::new();
        missing.into_iter().for_each(|(id, detail)| groups.entry((id.named(""), detail)).or_default().push(id));
        let reads = groups.into_iter().map(|((all, detail), ids)| read_group(api, owner, all, ids, detail));
        self.objects.extend(try_join_all(reads).await?.into_iter().flatten());
        Ok(())
    }
}

async fn read_group(
    api: &Api,
    owner: &str,
    all: ObjectId,
    ids: Vec<ObjectId>,
    detail: Detail,
) -> Result<Vec<(ObjectId, (Detail, Option<Value>))>> {
    let mut listed: BTreeMap<String, Value> = BTreeMap::new();
    let mut is_complete = false;
    // First ours. If many are still unaccounted for, as on a first run, then everyone's.
    for selector in [format!("{OWNER_LABEL}={owner}"), String::new()] {
        if ids.iter().filter(|id| !listed.contains_key(&id.name)).count() > MAX_READ_BY_NAME {
            let is_wanted = |item: &Value| ids.binary_search_by(|id| id.name.as_str().cmp(item.name())).is_ok();
            let take = |page: Vec<Value>| {
                listed.extend(page.into_iter().filter(is_wanted).map(|item| (item.name().to_owned(), item)))
            };
            api.list_pages(&all, ("labelSelector", &selector), detail, take)
                .await
                .with_context(|| format!("can't list {all}"))?;
            is_complete = selector.is_empty();
        }
    }
    let reads = ids.into_iter().map(|id| {
        let found = listed.remove(&id.name);
        async move {
            let object = match found {
                None if !is_complete => api.get(&id, detail).await.with_context(|| format!("can't read {id}"))?,
                found => found,
            };
            Ok((id, (detail, object)))
        }
    });
    try_join_all(reads).await
}
