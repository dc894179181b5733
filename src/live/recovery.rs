//! Recovers the inventory from the cluster when the state is gone.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use serde_json::Value;

use super::{Seen, Snapshot, Wanted, detail_for};
use crate::argocd::IN_CLUSTER;
use crate::argocd::clusters::is_cluster_secret;
use crate::cluster::{Api, Detail};
use crate::k8s::object::{Kind, OVERLAY_ANNOTATION, OWNER_LABEL, ObjectId};
use crate::state::{Bootstrap, Entry, Lifecycle, Overlay, STATE_LABEL, State, Unit, UnitId, our_fields};
use crate::support::error::with_hint;
use crate::support::json::Fields;

/// A broken API group would be retried for minutes, and holds nothing that could be pruned now anyway.
const LIST_TIMEOUT: Duration = Duration::from_secs(20);

/// Controllers copy labels to what they make, so the label alone doesn't show that we applied an object.
pub fn was_applied(live: &Value, bootstrap: &str) -> bool {
    live.label(OWNER_LABEL) == Some(bootstrap) && !our_fields(live).is_null()
}

/// Every object that the bootstrap has applied, which are added to the snapshot.
pub async fn inventory(api: &Api, bootstrap: &Bootstrap, snapshot: &mut Snapshot) -> Result<Unit> {
    let (mut objects, mut uids, mut wanted) = (Vec::new(), BTreeSet::new(), Wanted::new());
    for (id, item) in labelled_objects(api, &bootstrap.name).await {
        if item.label(STATE_LABEL).is_some() && id.namespace != bootstrap.namespace {
            return Err(with_hint(
                format!(
                    "the bootstrap `{}` is already in the namespace {}",
                    bootstrap.name, id.namespace
                ),
                "Argo CD can't move in place; run `down` there first, or use another `name`",
            ));
        }
        let is_new = uids.insert(item.uid().to_owned());
        let is_hook = item.annotation("helm.sh/hook").is_some();
        if is_new && was_applied(&item, &bootstrap.name) && !is_hook && !id.is(Kind::Namespace) {
            wanted.push((id.clone(), detail_for(&id, bootstrap)));
            objects.push(Entry::new(&id, Some(item.uid().into()), Lifecycle::Recovered));
            if let Seen::NotRead | Seen::Absent = snapshot.seen(&id) {
                snapshot.set(id, Detail::Metadata, Some(item));
            }
        }
    }
    snapshot.read(api, wanted).await?;
    objects.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(Unit {
        objects,
        ..Unit::default()
    })
}

/// A state with what the recovered objects tell of how the cluster was bootstrapped. `overlay` is this run's `-e`.
pub fn state_of(unit: Unit, snapshot: &Snapshot, overlay: Option<&str>) -> State {
    let mut state = State::empty();
    for live in unit.objects.iter().filter_map(|entry| snapshot.if_read(&entry.id)) {
        // Objects that a rename didn't write have the old name, and any other name is a doubt.
        if let Some(name) = live
            .annotation(OVERLAY_ANNOTATION)
            .filter(|name| Some(*name) != overlay)
        {
            state.overlay = Some(Overlay::Named(name.into()));
        }
        if is_cluster_secret(live) && live.secret_text("server").as_deref() == Some(IN_CLUSTER) {
            state.cluster_name = live.secret_text("name");
        }
    }
    state.units.insert(UnitId::Recovered, unit);
    state
}

/// Built-in kinds come first, since some clusters serve an object under a second kind too, as OpenShift does a Namespace.
async fn labelled_objects(api: &Api, bootstrap: &str) -> Vec<(ObjectId, Value)> {
    let (discovery, selector) = (api.discovery(), format!("{OWNER_LABEL}={bootstrap}"));
    let listable = discovery
        .resources
        .iter()
        .rev()
        .filter(|resource| resource.can_list && resource.api.kind != "Event");
    let mut kinds: Vec<ObjectId> = listable
        .map(|resource| resource.all())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect();
    kinds.sort_by_key(ObjectId::is_custom);
    let lists = kinds
        .iter()
        .map(|all| tokio::time::timeout(LIST_TIMEOUT, api.list(all, &selector, Detail::Metadata)));

    let mut found = Vec::new();
    for (all, listed) in kinds.iter().zip(join_all(lists).await) {
        let Ok(Ok(items)) = listed else {
            api.progress().warn(format!(
                "can't list {all}, so any that have left the config won't be pruned"
            ));
            continue;
        };
        for item in items {
            found.push((
                ObjectId::new(
                    &all.api_version,
                    &all.kind,
                    item.text("/metadata/namespace"),
                    item.name(),
                ),
                item,
            ));
        }
    }
    found
}
