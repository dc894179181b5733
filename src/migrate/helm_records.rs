//! Helm's release records: reading them, and retiring them so that Helm can no longer uninstall what is ours.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cluster::{Api, Detail, Propagation};
use crate::json::{self, Fields, map_at};
use crate::object::ObjectId;
use crate::yaml::{self, Numbers};

const BACKUP_PREFIX: &str = "argoboot-backup.";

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
        let mut records = api.list(&ObjectId::all("v1", "Secret", namespace), &selector, Detail::Full).await?;
        records.sort_by(|a, b| a.label("name").cmp(&b.label("name")));
        let releases = records.chunk_by(|a, b| a.label("name") == b.label("name")).filter_map(|records| {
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
            (record.label("status") == Some("deployed"), record.label("version").and_then(|v| v.parse::<u64>().ok()))
        };
        let decode = || -> Option<Revision> {
            let bytes =
                data_encoding::BASE64.decode(&self.records.iter().max_by_key(rank)?.secret_bytes("release")?).ok()?;
            json::from_gzip(&bytes).ok().or_else(|| serde_json::from_slice(&bytes).ok())
        };
        decode().with_context(|| format!("can't read the record of the Helm release {self}"))
    }

    /// Copies each record to a Secret that Helm doesn't see, then deletes it.
    pub async fn retire(&self, api: &Api) -> Result<()> {
        let moves = self.records.iter().map(|record| async move {
            let backup = ObjectId::secret(&self.namespace, &format!("{BACKUP_PREFIX}{}", record.name()));
            let metadata = json!({"name": backup.name, "namespace": backup.namespace, "labels": record.at("/metadata/labels")});
            let mut body = json!({"apiVersion": "v1", "kind": "Secret", "type": record["type"], "metadata": metadata, "data": record["data"]});
            map_at(&mut body, &["metadata", "labels"]).insert("owner".into(), "argoboot-backup".into());
            api.apply(&backup, &body, Detail::Metadata).await?;
            api.delete(&backup.named(record.name()), Some(record.uid()), Propagation::Background).await
        });
        futures::future::try_join_all(moves)
            .await
            .map(drop)
            .with_context(|| format!("can't retire the Helm release {self}"))
    }
}

impl Revision {
    /// Its objects, some without a namespace, as the chart wrote them.
    pub fn objects(&self) -> Vec<Value> {
        let bodies = self.manifest.split("\n---").filter_map(|text| yaml::parse_value(text, Numbers::Integer).ok());
        bodies.filter(|body| !body.name().is_empty()).collect()
    }
}

impl std::fmt::Display for HelmRelease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
