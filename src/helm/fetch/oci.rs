//! Downloads from an OCI registry.

use anyhow::{Context, Result, ensure};
use reqwest::{StatusCode, header};
use serde_json::Value;

use super::registry::Registry;
use super::{Download, Remote, cache, choose, digest};
use crate::helm::semver::Constraint;
use crate::net::web::Answer;
use crate::support::json::Fields;

const MANIFESTS: &str =
    "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json";
const CHART_LAYERS: [&str; 2] = [
    "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
    "application/tar+gzip",
];
const MAX_PAGES: usize = 1000;

pub async fn download(remote: &Remote, wanted: &str) -> Result<Download> {
    let mut registry = Registry::open(remote).await?;
    let (mut version, mut direct) = (wanted.to_owned(), None);
    if wanted.parse::<Constraint>()?.exact().is_some() {
        direct = Some(manifest(&mut registry, wanted).await?).filter(|answer| answer.status != StatusCode::NOT_FOUND);
    }
    let manifest = match direct {
        Some(answer) => answer.decoded()?,
        None => {
            version = choose(wanted, versions(&mut registry).await?.iter().map(String::as_str))?.into();
            manifest(&mut registry, &version).await?.decoded()?
        }
    };
    let layers: Value = serde_json::from_slice(&manifest).unwrap_or_default();
    let layer = layers
        .items("/layers")
        .iter()
        .find(|layer| CHART_LAYERS.contains(&layer.text("/mediaType")));
    let layer = layer
        .with_context(|| format!("its version {version} is not a Helm chart"))?
        .text("/digest");
    let archive = match cache::read(layer) {
        Some(archive) => archive,
        None => registry
            .get(registry.url.join(&format!("blobs/{layer}"))?, "*/*")
            .await?
            .bytes()?,
    };
    ensure!(
        digest(&archive) == layer,
        "the archive doesn't match the digest in its manifest"
    );
    Ok(Download {
        version,
        archive,
        manifest_digest: Some(digest(&manifest)),
    })
}

/// A tag can't hold `+`, so Helm writes `_`.
async fn manifest(registry: &mut Registry, version: &str) -> Result<Answer> {
    registry
        .get(
            registry.url.join(&format!("manifests/{}", version.replace('+', "_")))?,
            MANIFESTS,
        )
        .await
}

async fn versions(registry: &mut Registry) -> Result<Vec<String>> {
    let (mut versions, mut url) = (Vec::new(), registry.url.join("tags/list?n=1000")?);
    for _ in 0..MAX_PAGES {
        let page = registry.get(url.clone(), "application/json").await?;
        let next = page
            .header(header::LINK)
            .split(['<', '>'])
            .nth(1)
            .map(|link| url.join(link));
        for tag in page.json()?.items("/tags") {
            versions.push(tag.text("").replace('_', "+"));
        }
        match next {
            Some(next) => url = next?,
            None => break,
        }
    }
    Ok(versions)
}
