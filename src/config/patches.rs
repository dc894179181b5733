//! The entries of `patches`, read.

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::files::{Documents, Reader};
use super::spec::{self, PatchTarget};
use super::{Config, Manifest, Place, Source};

pub struct Patch {
    pub target: Option<PatchTarget>,
    /// From `path`, or from `patch`.
    pub(super) content: Documents,
    pub place: Place,
}

impl Patch {
    /// Each is a map for a strategic merge, or a list for JSON 6902.
    pub fn bodies(&self) -> Result<Vec<Value>> {
        let bodies: Vec<Value> = self
            .content
            .manifests()?
            .into_iter()
            .map(|Manifest { body, .. }| body)
            .collect();
        if bodies.is_empty() || !bodies.iter().all(|body| body.is_object() || body.is_array()) {
            return Err(self
                .place
                .error(anyhow::anyhow!("a patch is a map, or a list of JSON patch operations")));
        }
        Ok(bodies)
    }
}

/// `path` is where the list stands in the config.
pub async fn read(config: &Config, reader: Reader<'_>, entries: &[spec::Patch], path: &[&str]) -> Result<Vec<Patch>> {
    let mut patches = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let index = index.to_string();
        let place = config.place(&[path, &[&index]].concat());
        let read = async {
            ensure!(
                entry.path.is_none() || entry.patch.is_none(),
                "give `patch` or `path`, not both"
            );
            if let Some(file) = &entry.path {
                return reader.file(&config.resolve_path(file)).await;
            }
            let Some(node) = config.node(&[path, &[&index, "patch"]].concat()) else {
                bail!("give `patch` or `path`")
            };
            // In a kustomization file, it is text.
            let Some(text) = node.text() else {
                return Ok(Documents {
                    source: config.source.clone(),
                    nodes: vec![node.clone()],
                });
            };
            let source = Source::secret("the patch", text.into());
            Ok(Documents {
                nodes: source.parse()?,
                source,
            })
        };
        let content = read.await.map_err(|error| place.error(error))?;
        patches.push(Patch {
            target: entry.target.clone(),
            content,
            place,
        });
    }
    Ok(patches)
}
