//! The live cluster, as a chart sees it.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::runtime::Handle;

use crate::cluster::{Api, Detail, Discovery};
use crate::helm::{ClusterView, Lookup};
use crate::json::{Fields, remove_pointer};
use crate::object::{Kind, ObjectId};
use crate::state::Key;

pub struct Cluster<'a> {
    api: &'a Api,
    runtime: Handle,
    kube_version: String,
    api_versions: Vec<String>,
}

impl<'a> Cluster<'a> {
    /// `expected` includes the CRDs that this run installs.
    pub fn new(api: &'a Api, expected: &Discovery) -> Self {
        Self {
            api,
            runtime: Handle::current(),
            kube_version: expected.kube_version.clone(),
            api_versions: expected.api_versions(),
        }
    }

    pub fn answers_alike<'q>(&self, asked: impl IntoIterator<Item = (&'q String, &'q bool)>) -> bool {
        asked.into_iter().all(|(api, was_served)| self.api_versions.binary_search(api).is_ok() == *was_served)
    }
}

impl ClusterView for Cluster<'_> {
    fn kube_version(&self) -> &str {
        &self.kube_version
    }

    fn api_versions(&self) -> &[String] {
        &self.api_versions
    }

    fn lookup(&self, lookup: &Lookup) -> Result<Value> {
        self.runtime.block_on(look_up(self.api, lookup))
    }
}

pub fn id_of(lookup: &Lookup) -> ObjectId {
    ObjectId::new(&lookup.api_version, &lookup.kind, &lookup.namespace, &lookup.name)
}

/// A kind that isn't served has no objects, where Helm would fail: its CRD may come later in this run.
pub async fn look_up(api: &Api, lookup: &Lookup) -> Result<Value> {
    let id = id_of(lookup);
    let mut found = api.get(&id, Detail::Full).await.with_context(|| format!("can't read {id}"))?.unwrap_or_default();
    for item in
        found.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
    {
        item.extend([("apiVersion".into(), id.api_version.as_str().into()), ("kind".into(), id.kind.as_str().into())]);
    }
    // A chart may copy what it reads into a ConfigMap, or quote it in an error.
    if id.is(Kind::Secret) {
        let long = found.entries("/data").filter_map(|(key, _)| found.secret_text(key)).filter(|text| text.len() >= 10);
        long.for_each(|text| crate::masking::known().add(&text));
    }
    Ok(found)
}

/// Without what changes by itself, which would make every rerun render again.
pub fn answer_hash(key: &Key, found: &Value) -> String {
    let steady = |object: &Value| {
        let mut object = object.clone();
        ["/status", "/metadata/resourceVersion", "/metadata/managedFields"]
            .iter()
            .for_each(|pointer| drop(remove_pointer(&mut object, pointer)));
        object
    };
    key.hash(&if found["items"].is_array() {
        found.items("/items").iter().map(steady).collect()
    } else {
        json!(steady(found))
    })
}
