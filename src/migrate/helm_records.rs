//! Reads Helm's release records.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::{Api, Detail};
use crate::k8s::object::ObjectId;
use crate::plan::Retirement;
use crate::state::ReleaseId;
use crate::support::json::{self, Fields};
use crate::yaml::{self, Numbers};

pub struct HelmRelease {
    pub name: String,
    pub namespace: String,
    /// One Secret for each revision.
    records: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Revision {
    pub chart: RevisionChart,
    /// The values that the user gave.
    pub config: Value,
    manifest: String,
    hooks: Option<Vec<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RevisionChart {
    pub metadata: Value,
}

impl HelmRelease {
    /// The releases in a namespace, or the one of that name.
    pub async fn list(api: &Api, namespace: &str, name: Option<&str>) -> Result<Vec<Self>> {
        let selector = name.map_or("owner=helm".into(), |name| format!("owner=helm,name={name}"));
        let mut records = api
            .list(&ObjectId::all("v1", "Secret", namespace), &selector, Detail::Full)
            .await?;
        records.sort_by(|a, b| a.label("name").cmp(&b.label("name")));
        let releases = records
            .chunk_by(|a, b| a.label("name") == b.label("name"))
            .filter_map(|records| {
                Some(Self {
                    name: records.first()?.label("name")?.into(),
                    namespace: namespace.into(),
                    records: records.to_vec(),
                })
            });
        Ok(releases.collect())
    }

    /// The revision that is deployed, which need not be the latest.
    pub fn current(&self) -> Result<Revision> {
        let rank = |record: &&Value| {
            (
                record.label("status") == Some("deployed"),
                record.label("version").and_then(|v| v.parse::<u64>().ok()),
            )
        };
        let decode = || -> Option<Revision> {
            let bytes = data_encoding::BASE64
                .decode(&self.records.iter().max_by_key(rank)?.secret_bytes("release")?)
                .ok()?;
            json::from_gzip(&bytes)
                .ok()
                .or_else(|| serde_json::from_slice(&bytes).ok())
        };
        decode().with_context(|| format!("can't read the record of the Helm release {self}"))
    }

    pub fn into_retirement(self) -> Retirement {
        Retirement {
            release: ReleaseId {
                namespace: self.namespace,
                name: self.name,
            },
            records: self.records,
        }
    }
}

impl Revision {
    /// Its objects, some without a namespace, as the chart wrote them.
    pub fn objects(&self) -> impl Iterator<Item = Value> {
        objects_in(&self.manifest)
    }

    /// Hooks included.
    pub fn secrets(&self) -> Vec<Value> {
        let mut objects: Vec<Value> = self.objects().collect();
        for hook in self.hooks.iter().flatten() {
            objects.extend(objects_in(hook.text("/manifest")));
        }
        objects.retain(|object| object["kind"] == "Secret");
        objects
    }
}

fn objects_in(manifest: &str) -> impl Iterator<Item = Value> {
    let bodies = manifest
        .split("\n---")
        .filter_map(|text| yaml::parse_value(text, Numbers::Integer).ok());
    bodies.filter(|body| !body.name().is_empty())
}

impl std::fmt::Display for HelmRelease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
