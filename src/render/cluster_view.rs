//! The cluster as a chart sees it, and whether it still gives the answers that it gave.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use crate::cluster::{Api, Detail};
use crate::helm::{Asked, ClusterView, Lookup};
use crate::k8s::object::{Kind, ObjectId};
use crate::state::{Answers, Key, State, UnitId};
use crate::support::json::{Fields, map_at};

pub(super) struct View<'v> {
    pub kube_version: &'v str,
    pub api_versions: Vec<String>,
    /// With none, every `lookup` finds nothing, as under `helm template`.
    pub api: Option<(&'v Api, Handle)>,
}

impl View<'_> {
    fn api_list_hash(&self, key: &Key) -> String {
        key.hash(&json!(self.api_versions))
    }

    pub fn answers_to(&self, asked: &Asked, key: &Key) -> Answers {
        Answers {
            apis: asked.apis.clone(),
            api_list: asked.lists_apis.then(|| self.api_list_hash(key)),
            lookups: asked
                .lookups
                .iter()
                .map(|(lookup, found)| (id_of(lookup), lookup_hash(key, found)))
                .collect(),
        }
    }

    /// Lookups apart.
    pub fn answers_alike(&self, answers: &Answers, key: &Key) -> bool {
        answers
            .apis
            .iter()
            .all(|(api, was_served)| self.api_versions.contains(api) == *was_served)
            && answers
                .api_list
                .as_ref()
                .is_none_or(|hash| *hash == self.api_list_hash(key))
    }
}

impl ClusterView for View<'_> {
    fn kube_version(&self) -> &str {
        self.kube_version
    }

    fn api_versions(&self) -> &[String] {
        &self.api_versions
    }

    fn lookup(&self, lookup: &Lookup) -> Result<Value> {
        match &self.api {
            Some((api, runtime)) => runtime.block_on(look_up(api, &id_of(lookup))),
            None => Ok(Value::Null),
        }
    }
}

fn id_of(lookup: &Lookup) -> ObjectId {
    ObjectId::new(&lookup.api_version, &lookup.kind, &lookup.namespace, &lookup.name)
}

/// A kind that isn't served has no objects, where Helm would fail: its CRD may come later in this run.
async fn look_up(api: &Api, id: &ObjectId) -> Result<Value> {
    let mut found = api
        .get(id, Detail::Full)
        .await
        .with_context(|| format!("can't read {id}"))?
        .unwrap_or_default();
    for item in found
        .get_mut("items")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        let fields = map_at(item, &[]);
        fields.insert("apiVersion".into(), id.api_version.as_str().into());
        fields.insert("kind".into(), id.kind.as_str().into());
    }
    // A chart may copy what it reads into a ConfigMap, or quote it in an error.
    if id.is(Kind::Secret) {
        for secret in found.items("/items").iter().chain([&found]) {
            let texts = secret.entries("/data").filter_map(|(key, _)| secret.secret_text(key));
            for text in texts.filter(|text| text.len() >= 10) {
                api.progress().masker().add(&text);
            }
        }
    }
    Ok(found)
}

/// The releases for which some `lookup` would now find something else.
pub async fn changed_lookups(api: &Api, state: &State) -> Result<BTreeSet<UnitId>> {
    let mut checks = Vec::new();
    for (unit, release) in state
        .units
        .iter()
        .filter_map(|(id, unit)| Some((id, unit.release.as_ref()?)))
    {
        for (id, hash) in &release.answers.lookups {
            checks.push(async move {
                let has_changed = lookup_hash(&state.key, &look_up(api, id).await?) != *hash;
                anyhow::Ok(has_changed.then(|| unit.clone()))
            });
        }
    }
    Ok(try_join_all(checks).await?.into_iter().flatten().collect())
}

/// Without what changes by itself, which would make every rerun render again.
fn lookup_hash(key: &Key, found: &Value) -> String {
    let objects = found["items"]
        .as_array()
        .map_or(std::slice::from_ref(found), Vec::as_slice);
    let mut objects = objects.to_vec();
    for object in objects.iter_mut().filter(|object| object.is_object()) {
        map_at(object, &["metadata"]).retain(|field, _| field != "resourceVersion" && field != "managedFields");
        let conditions = object.pointer_mut("/status/conditions").and_then(Value::as_array_mut);
        for condition in conditions.into_iter().flatten() {
            map_at(condition, &[]).remove("lastHeartbeatTime");
        }
    }
    key.hash(&objects.into())
}
