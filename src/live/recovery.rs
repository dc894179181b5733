//! Recovers the inventory from the cluster when the state is gone.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use futures::future::join_all;
use serde_json::Value;

use crate::cluster::{Api, Detail};
use crate::error::with_hint;
use crate::json::Fields;
use crate::live::snapshot::Live;
use crate::object::{Kind, OWNER_LABEL, ObjectId};
use crate::state::{Bootstrap, Entry, STATE_LABEL, State, Unit, our_fields};

/// The unit of recovered objects. Each moves to its own unit once the config claims it.
pub const RECOVERED: &str = "(recovered)";

/// Controllers copy labels to what they make, so the label alone doesn't show that we applied an object.
pub fn was_applied(live: Option<&Value>, bootstrap: &str) -> bool {
    live.is_some_and(|live| live.label(OWNER_LABEL) == Some(bootstrap) && !our_fields(live).is_null())
}

pub async fn inventory(api: &Api, address: &Bootstrap, state: &mut State, live: &mut Live) -> Result<()> {
    let (discovery, selector) = (api.discovery(), format!("{OWNER_LABEL}={}", address.name));
    let listable =
        discovery.resources.iter().rev().filter(|resource| resource.can_list && resource.api.kind != "Event");
    let kinds: BTreeSet<ObjectId> = listable.map(|resource| resource.all()).collect();
    let lists = kinds.iter().map(|all| async {
        // A broken API group would be retried for minutes, and holds nothing that could be pruned now anyway.
        tokio::time::timeout(std::time::Duration::from_secs(20), api.list(all, &selector, Detail::Metadata)).await
    });
    let (mut objects, mut uids) = (Vec::new(), BTreeSet::new());
    let mut listings: Vec<_> = kinds.iter().zip(join_all(lists).await).collect();
    // Some clusters serve an object under a second kind too, as OpenShift does a Namespace. The built-in one counts.
    listings.sort_by_key(|(all, _)| crate::plan::order::is_custom(all));
    for (all, listed) in listings {
        let Ok(Ok(items)) = listed else {
            api.progress().warn(format!("can't list {all}, so any that have left the config won't be pruned"));
            continue;
        };
        for item in items {
            let id = ObjectId::new(&all.api_version, &all.kind, item.text("/metadata/namespace"), item.name());
            if item.label(STATE_LABEL).is_some() && id.namespace != address.namespace {
                bail!(with_hint(
                    format!("the bootstrap `{}` is already in the namespace {}", address.name, id.namespace),
                    "Argo CD can't move in place; run `down` there first, or use another `name`"
                ));
            }
            if uids.insert(item.uid().to_owned())
                && was_applied(Some(&item), &address.name)
                && item.annotation("helm.sh/hook").is_none()
                && !id.is(Kind::Namespace)
            {
                objects.push(Entry::bare(id.clone(), Some(item.uid().into())));
                if live.get(&id).is_none() {
                    live.set(id, Detail::Metadata, Some(item));
                }
            }
        }
    }
    objects.sort_by(|a, b| a.id.cmp(&b.id));
    state.units.insert(RECOVERED.into(), Unit { objects, ..Unit::default() });
    live.read_syncers(api).await
}
