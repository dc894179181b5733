//! Fills a snapshot, with as few round trips as it can.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::Value;

use super::head_start::agrees_with;
use super::{HeadStart, Seen, Snapshot};
use crate::argocd::{ARGOCD_SECRET, Apps, Home, INITIAL_SECRET, PARAMETERS, SETTINGS, marked_by};
use crate::cluster::{Api, Detail, Discovery};
use crate::k8s::object::{Kind, OWNER_LABEL, ObjectId};
use crate::state::{Bootstrap, Entry, State, UnitId};
use crate::support::json::Fields;

/// A list by label makes the server scan every object of the kind in the namespace, ours or not. So what the head
/// start lacks is read by name, all at once, until there are more of one kind than two rounds of requests would fetch.
const MAX_READ_BY_NAME: usize = 64;

pub type Wanted = Vec<(ObjectId, Detail)>;

/// How much of an object the decisions need. Argo CD's comparisons may depend on a Secret in its namespace.
pub fn detail_for(id: &ObjectId, bootstrap: &Bootstrap) -> Detail {
    let may_be_input = id.namespace == bootstrap.namespace && id.is(Kind::Secret);
    if may_be_input || id.known_kind().is_argocd_resource() || bootstrap.is_seed(id) {
        Detail::Full
    } else {
        Detail::Metadata
    }
}

/// What it takes to check the inventory for drift and for readiness, and to render a release again.
fn wanted_for(bootstrap: &Bootstrap, state: &State, discovery: &Discovery) -> Wanted {
    let mut wanted = Wanted::new();
    for entry in state.entries() {
        wanted.push((entry.id.clone(), detail_for(&entry.id, bootstrap)));
        wanted.extend(entry.checks.iter().map(|check| (check.id.clone(), Detail::Full)));
    }
    wanted.extend(wanted_for_login(bootstrap, state));
    wanted.extend(state.patches.iter().map(|record| (record.id.clone(), Detail::Full)));
    for check in state.waits.iter().filter_map(|check| check.resolved(discovery)) {
        wanted.push((check.id, Detail::Full));
    }
    wanted
}

/// What tells where Argo CD is, and whether its admin can log in.
pub fn wanted_for_login(bootstrap: &Bootstrap, state: &State) -> Wanted {
    let Some((_, unit)) = state.argocd() else {
        return Wanted::new();
    };
    let named = |kind: &str, name: &str| ObjectId::new("v1", kind, &bootstrap.namespace, name);
    let mut ids = vec![
        named("ConfigMap", SETTINGS),
        named("ConfigMap", PARAMETERS),
        named("Secret", ARGOCD_SECRET),
        named("Secret", INITIAL_SECRET),
    ];
    ids.extend(
        unit.release
            .iter()
            .flat_map(|release| &release.service)
            .map(|name| named("Service", name)),
    );
    ids.extend(
        unit.objects
            .iter()
            .map(|entry| entry.id.clone())
            .filter(|id| id.is(Kind::Deployment)),
    );
    ids.into_iter().map(|id| (id, Detail::Full)).collect()
}

impl Snapshot {
    /// The inventory, and the apps if the bootstrap has a root app or a spoke.
    pub async fn of_inventory(
        api: &Api,
        bootstrap: &Bootstrap,
        state: &State,
        home: Home,
        mut head_start: HeadStart<'_>,
    ) -> Result<Self> {
        let discovery = api.discovery();
        let roots: Vec<ObjectId> = state.root_apps(&discovery).into_iter().map(|(id, _)| id).collect();
        let is_spoke = |entry: &Entry| Some(&entry.id.name) != state.cluster_name.as_ref();
        let has_spokes = state
            .units
            .get(&UnitId::Clusters)
            .is_some_and(|unit| unit.objects.iter().any(is_spoke));
        let mut snapshot = Self::empty(&bootstrap.name, home.clone());
        let wanted = wanted_for(bootstrap, state, &discovery);
        if !snapshot.fill_from(&mut head_start, &wanted, state).await {
            // Its apps may be as old as what didn't agree.
            head_start = HeadStart::default();
        }
        let reads_apps = !roots.is_empty() || has_spokes;
        let (of_apps, others): (Wanted, Wanted) = wanted
            .into_iter()
            .partition(|(id, _)| reads_apps && id.known_kind().is_app());
        let apps = async {
            if !reads_apps {
                return Ok(Apps::unread(home));
            }
            let Some(mut apps) = head_start.apps(state).await else {
                return Apps::read(api, &home, &roots).await;
            };
            apps.home = home;
            apps.reaching(api, &roots).await
        };
        ((), snapshot.apps) = tokio::try_join!(snapshot.read_objects(api, others), apps)?;
        for object in std::mem::take(&mut snapshot.apps.labelled) {
            let id = ObjectId::of(&object);
            if state.entry(&id).is_some() {
                snapshot.set(id, Detail::Full, Some(object));
            }
        }
        snapshot.read(api, of_apps).await?;
        Ok(snapshot)
    }

    /// An object that a list by label lacks may only have lost our label, so it is left to be read by name.
    /// Returns whether all that was listed agrees with the state.
    async fn fill_from(&mut self, head_start: &mut HeadStart<'_>, wanted: &Wanted, state: &State) -> bool {
        let mut all_agree = true;
        let ids: Vec<&ObjectId> = wanted.iter().map(|(id, _)| id).collect();
        let secrets = ids.iter().filter(|id| id.is(Kind::Secret)).count();
        let mut lists = head_start.lists_for(&ids, secrets > MAX_READ_BY_NAME).await;
        for id in ids {
            let own = lists.remove(id);
            let is_named = own.is_some();
            let found = match own {
                Some(mut list) => Some((list.detail, list.items.remove(&id.name))),
                None => lists
                    .get_mut(&id.named(""))
                    .map(|list| (list.detail, list.items.remove(&id.name))),
            };
            if let Some((detail, mut object)) = found
                && (is_named || object.is_some())
                && matches!(self.seen(id), Seen::NotRead)
            {
                // A list's items don't repeat these.
                if let (Detail::Full, Some(Value::Object(fields))) = (detail, &mut object) {
                    fields.insert("apiVersion".into(), id.api_version.as_str().into());
                    fields.insert("kind".into(), id.kind.as_str().into());
                }
                if agrees_with(state, id, object.as_ref()) {
                    self.set(id.clone(), detail, object);
                } else {
                    all_agree = false;
                }
            }
        }
        all_agree
    }

    /// Reads whatever hasn't been read in that much detail.
    pub async fn read(&mut self, api: &Api, wanted: Wanted) -> Result<()> {
        self.read_objects(api, wanted).await?;
        self.read_syncers(api).await
    }

    /// Reads the Applications that the objects' marks name.
    pub async fn read_syncers(&mut self, api: &Api) -> Result<()> {
        let mut namespaces = BTreeSet::new();
        for (id, object) in &self.objects {
            if let Some(mark) = object.as_ref().and_then(|(_, object)| marked_by(id, object)) {
                namespaces.insert(self.apps.marked_application(mark).namespace);
            }
        }
        self.apps.read_namespaces(api, namespaces).await
    }

    /// As `read`, where it doesn't matter what Argo CD syncs.
    pub async fn read_objects(&mut self, api: &Api, wanted: Wanted) -> Result<()> {
        let mut missing: BTreeMap<ObjectId, Detail> = BTreeMap::new();
        for (id, detail) in wanted {
            if let (Seen::NotRead, _) | (Seen::Metadata(_), Detail::Full) = (self.seen(&id), detail) {
                let most = missing.entry(id).or_insert(detail);
                *most = detail.max(*most);
            }
        }
        let mut groups: BTreeMap<(ObjectId, Detail), Vec<ObjectId>> = BTreeMap::new();
        for (id, detail) in missing {
            groups.entry((id.named(""), detail)).or_default().push(id);
        }
        let reads = groups
            .iter()
            .map(|((all, detail), ids)| read_group(api, &self.bootstrap, all, ids, *detail));
        let found = try_join_all(reads).await?;
        for (((_, detail), ids), objects) in groups.into_iter().zip(found) {
            for (id, object) in ids.into_iter().zip(objects) {
                self.set(id, detail, object);
            }
        }
        Ok(())
    }
}

/// `ids` are sorted, and of one kind and namespace.
async fn read_group(
    api: &Api,
    bootstrap: &str,
    all: &ObjectId,
    ids: &[ObjectId],
    detail: Detail,
) -> Result<Vec<Option<Value>>> {
    let mut listed: BTreeMap<String, Value> = BTreeMap::new();
    let mut is_complete = false;
    // First ours. If many are still unaccounted for, as on a first run, then everyone's.
    for selector in [format!("{OWNER_LABEL}={bootstrap}"), String::new()] {
        if ids.len() - listed.len() > MAX_READ_BY_NAME {
            let take = |page: Vec<Value>| {
                for item in page {
                    if ids.binary_search_by(|id| id.name.as_str().cmp(item.name())).is_ok() {
                        listed.insert(item.name().to_owned(), item);
                    }
                }
            };
            let list = api.list_pages(all, ("labelSelector", &selector), detail, take);
            list.await.with_context(|| format!("can't list {all}"))?;
            is_complete = selector.is_empty();
        }
    }
    let reads = ids.iter().map(|id| {
        let found = listed.remove(&id.name);
        async move {
            if found.is_some() || is_complete {
                return Ok(found);
            }
            api.get(id, detail).await.with_context(|| format!("can't read {id}"))
        }
    });
    try_join_all(reads).await
}
