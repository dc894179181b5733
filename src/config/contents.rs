//! Reads all that the config names, at once.

use anyhow::Result;
use futures::future::try_join_all;

use super::files::{self, Documents, Reader};
use super::renderer::Renderer;
use super::spec::ObjectSource;
use super::{AppFiles, Config};
use crate::yaml::Kind;

pub async fn load(config: &mut Config, renderer: &mut Renderer) -> Result<()> {
    let reader = config.reader();
    let values = config.releases().map(|(name, _)| values_of(config, reader, name));
    let (manifests, apps, values) = tokio::try_join!(
        objects_in(config, reader, &config.spec.manifests, &["manifests"]),
        objects_in(config, reader, &config.spec.apps, &["apps"]),
        try_join_all(values),
    )?;
    config.manifests = manifests.into_iter().flatten().collect();
    for (files, entry) in apps.into_iter().zip(&config.spec.apps) {
        config.apps.push(AppFiles {
            files,
            wait: entry.wait.unwrap_or_default(),
        });
    }
    config.values = values.into_iter().collect();

    let of_apps = config.apps.iter_mut().flat_map(|entry| &mut entry.files);
    let all = config
        .manifests
        .iter_mut()
        .chain(of_apps)
        .chain(config.values.values_mut().flatten());
    files::render_templates(all, renderer).await
}

/// For each entry of the list at `path`, its documents.
async fn objects_in(
    config: &Config,
    reader: Reader<'_>,
    entries: &[ObjectSource],
    path: &[&str],
) -> Result<Vec<Vec<Documents>>> {
    let mut reads = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        reads.push(reader.objects(entry, config.place(&[path, &[&index.to_string()]].concat())));
    }
    try_join_all(reads).await
}

async fn values_of(config: &Config, reader: Reader<'_>, name: &str) -> Result<(String, Vec<Documents>)> {
    let entries = match config
        .node(&Config::release_path(name, "values"))
        .map(|list| &list.kind)
    {
        Some(Kind::List(entries)) => &entries[..],
        _ => &[],
    };
    let layers = try_join_all(entries.iter().map(|entry| reader.values(entry, &config.source))).await?;
    Ok((name.into(), layers.into_iter().flatten().collect()))
}
