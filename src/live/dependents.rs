//! What the garbage collector would delete along with an object, as far as that holds data or an address.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use futures::future::{join_all, try_join_all};
use serde_json::Value;
use tokio::time::timeout;

use crate::cluster::{Api, ApiResult, Detail};
use crate::k8s::object::{Kind, ObjectId};
use crate::support::json::Fields;

const OWNER_PATIENCE: Duration = Duration::from_secs(5);
const HOLDERS: [(&str, &str); 4] = [
    ("v1", "PersistentVolumeClaim"),
    ("apps/v1", "StatefulSet"),
    ("v1", "Service"),
    ("networking.k8s.io/v1", "Ingress"),
];

#[derive(Default)]
pub struct Dependents {
    /// By the UID of each owner, however far up. Of several, a claim is the one that is kept.
    pub holders: BTreeMap<String, ObjectId>,
    /// True if some of them, or of their owners, couldn't be read.
    pub is_unknown: bool,
    /// The namespaces that have a claim.
    with_claims: BTreeSet<String>,
}

impl Dependents {
    pub fn may_have_claims(&self, namespace: &str) -> bool {
        self.is_unknown || self.with_claims.contains(namespace)
    }

    /// An empty namespace stands for all of them, in which a cluster-scoped object can have dependents.
    pub async fn read(api: &Api, namespaces: &BTreeSet<String>) -> Result<Self> {
        match read_holders(api, namespaces).await {
            Err(error) if error.is_refusal() => Ok(Self {
                is_unknown: true,
                ..Self::default()
            }),
            read => Ok(read?),
        }
    }
}

async fn read_holders(api: &Api, namespaces: &BTreeSet<String>) -> ApiResult<Dependents> {
    let mut kinds = Vec::new();
    for namespace in namespaces {
        kinds.extend(HOLDERS.map(|(api_version, kind)| ObjectId::all(api_version, kind, namespace)));
    }
    let detail = |all: &ObjectId| {
        if all.is(Kind::Service) {
            Detail::Full
        } else {
            Detail::Metadata
        }
    };
    let lists = try_join_all(kinds.iter().map(|all| api.list(all, "", detail(all)))).await?;

    // Each holder, and the object whose owners are to be noted next.
    let mut level: Vec<(ObjectId, Value)> = Vec::new();
    for (all, objects) in kinds.iter().zip(lists) {
        for object in objects {
            if !all.is(Kind::Service) || object.text("/spec/type") == "LoadBalancer" {
                let id = ObjectId::new(
                    &all.api_version,
                    &all.kind,
                    object.text("/metadata/namespace"),
                    object.name(),
                );
                level.push((id, object));
            }
        }
    }
    let (discovery, mut found) = (api.discovery(), Dependents::default());
    for (claim, _) in level.iter().filter(|(id, _)| id.is(Kind::VolumeClaim)) {
        found.with_claims.insert(claim.namespace.clone());
    }
    while !level.is_empty() {
        let mut owners: Vec<(ObjectId, ObjectId)> = Vec::new();
        for (holder, object) in &level {
            for owner in object.items("/metadata/ownerReferences") {
                let mut id = ObjectId::new(owner.text("/apiVersion"), owner.text("/kind"), "", owner.text("/name"));
                if discovery.find(&id).is_some_and(|resource| resource.is_namespaced) {
                    id.namespace = holder.namespace.clone();
                }
                let known = found.holders.get(owner.text("/uid"));
                if known.is_none_or(|known| holder.is(Kind::VolumeClaim) && !known.is(Kind::VolumeClaim)) {
                    found.holders.insert(owner.text("/uid").to_owned(), holder.clone());
                    owners.push((holder.clone(), id));
                }
            }
        }
        // An operator that is broken mustn't stop a run that has nothing to do with it.
        let reads = join_all(
            owners
                .iter()
                .map(|(_, id)| timeout(OWNER_PATIENCE, api.get(id, Detail::Metadata))),
        )
        .await;
        level.clear();
        for ((holder, _), read) in owners.into_iter().zip(reads) {
            match read {
                Ok(Ok(Some(owner))) => level.push((holder, owner)),
                Ok(Ok(None)) => {}
                _ => found.is_unknown = true,
            }
        }
    }
    Ok(found)
}
