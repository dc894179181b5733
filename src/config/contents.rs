//! Reads all that the config names, at once.

use std::collections::BTreeMap;

use anyhow::Result;
use futures::future::try_join_all;

use super::application::{self, Found, HelmSettings, Resolved};
use super::files::{self, Documents, Reader};
use super::renderer::Renderer;
use super::spec::{Chart, ObjectSource};
use super::{AppFiles, Config, Patch, check, patches};
use crate::yaml::Kind;

/// What the files of one release hold.
#[derive(Default)]
pub struct Contents {
    /// Weakest first.
    pub values: Vec<Documents>,
    pub patches: Vec<Patch>,
    /// Plain objects, beside a chart or in place of one.
    pub objects: Vec<Documents>,
    pub has_no_chart: bool,
    /// For objects that name none, if that isn't the release's.
    pub object_namespace: Option<String>,
    pub helm: HelmSettings,
}

/// By the release's key.
pub type Applications = BTreeMap<String, Found>;

/// Gives each release that has an `application` its name and its namespace.
pub async fn find_applications(config: &mut Config, renderer: &mut Renderer) -> Result<Applications> {
    let mut applications = Applications::new();
    for (key, chart) in config.releases() {
        if let Some(entry) = &chart.application {
            check::alternatives(config, key)?;
            let found = application::find(config, entry, renderer).await;
            applications.insert(key.into(), config.at(&Config::release_path(key, "application"), found)?);
        }
    }
    for (key, found) in &applications {
        let chart = config.release_mut(key);
        (chart.release, chart.namespace) = (Some(found.release().into()), Some(found.namespace(key).into()));
    }
    Ok(applications)
}

pub async fn load(config: &mut Config, applications: &Applications, renderer: &mut Renderer) -> Result<()> {
    let reader = config.reader();
    let releases = config
        .releases()
        .map(|(key, chart)| release(config, key, chart, applications.get(key)));
    let (patches, manifests, apps, releases) = tokio::try_join!(
        patches::read(config, reader, &config.spec.patches, &["patches"]),
        objects_in(config, reader, &config.spec.manifests, &["manifests"]),
        objects_in(config, reader, &config.spec.apps, &["apps"]),
        try_join_all(releases),
    )?;
    config.patches = patches;
    config.manifests = manifests.into_iter().flatten().collect();
    for (files, entry) in apps.into_iter().zip(&config.spec.apps) {
        config.apps.push(AppFiles {
            files,
            wait: entry.wait.unwrap_or_default(),
        });
    }
    for (key, resolved) in releases {
        if applications.contains_key(&key) {
            let chart = config.release_mut(&key);
            (chart.repository, chart.chart, chart.version) = (resolved.repository, resolved.chart, resolved.version);
        }
        config.contents.insert(key, resolved.contents);
    }

    let mut all: Vec<&mut Documents> = config.manifests.iter_mut().collect();
    all.extend(config.patches.iter_mut().map(|patch| &mut patch.content));
    all.extend(config.apps.iter_mut().flat_map(|entry| &mut entry.files));
    for contents in config.contents.values_mut() {
        all.extend(contents.values.iter_mut().chain(&mut contents.objects));
        all.extend(contents.patches.iter_mut().map(|patch| &mut patch.content));
    }
    files::render_templates(all.into_iter(), renderer).await
}

async fn release(config: &Config, key: &str, chart: &Chart, application: Option<&Found>) -> Result<(String, Resolved)> {
    if let Some((found, entry)) = application.zip(chart.application.as_ref()) {
        return Ok((key.into(), found.resolve(config, entry).await?));
    }
    let (reader, [of_objects, of_patches]) = (
        config.reader(),
        ["manifests", "patches"].map(|list| Config::release_path(key, list)),
    );
    let (values, objects, patches) = tokio::try_join!(
        values_of(config, reader, key),
        objects_in(config, reader, &chart.manifests, &of_objects),
        patches::read(config, reader, &chart.patches, &of_patches),
    )?;
    let (objects, has_no_chart) = (objects.into_iter().flatten().collect(), !chart.manifests.is_empty());
    let contents = Contents {
        values,
        patches,
        objects,
        has_no_chart,
        ..Contents::default()
    };
    Ok((
        key.into(),
        Resolved {
            contents,
            ..Resolved::default()
        },
    ))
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

async fn values_of(config: &Config, reader: Reader<'_>, name: &str) -> Result<Vec<Documents>> {
    let entries = match config
        .node(&Config::release_path(name, "values"))
        .map(|list| &list.kind)
    {
        Some(Kind::List(entries)) => &entries[..],
        _ => &[],
    };
    let layers = try_join_all(entries.iter().map(|entry| reader.values(entry, &config.source))).await?;
    Ok(layers.into_iter().flatten().collect())
}
