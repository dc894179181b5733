//! Cluster secrets, in the gitops-bridge shape.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use serde_json::{Value, json};

use super::TYPE_LABEL;
use super::spoke::{Access, Accesses};
use crate::config::spec::TextMap;
use crate::config::{ClusterSettings, Config, Context, Documents, Manifest, Source, Template};
use crate::support::json::Fields;

const TEMPLATE: &str = include_str!("../../templates/cluster-secret.yaml.tera");

pub fn is_cluster_secret(object: &Value) -> bool {
    object.label(TYPE_LABEL) == Some("cluster")
}

pub fn secrets(config: &Config, accesses: &Accesses) -> Result<Vec<Manifest>> {
    let hub = config.hub().map(|cluster| (cluster, &accesses.hub));
    let spokes = config.spokes().zip(&accesses.spokes);
    let template = Template::compile(TEMPLATE)?;
    let mut by_server: BTreeMap<&str, &str> = BTreeMap::new();
    let mut secrets = Vec::new();
    for (cluster, access) in hub.into_iter().chain(spokes) {
        // Argo CD would silently use only one of them.
        if let Some(other) = by_server.insert(&access.server, cluster.name) {
            return Err(config
                .place(&cluster.path)
                .error(anyhow::anyhow!("{} has the same server as {other}", cluster.name)));
        }
        secrets.push(render(&template, &cluster, access, config)?);
    }
    Ok(secrets)
}

/// The secret's keys beside `name` and `server`.
fn data(cluster: &ClusterSettings<'_>, access: &Access) -> BTreeMap<&'static str, String> {
    let mut data = BTreeMap::new();
    if let Some(mut settings) = access.config.clone() {
        if let Some(url) = cluster.proxy_url {
            settings["proxyUrl"] = url.into();
        }
        data.insert("config", settings.to_string());
    } else {
        // As in AWS's own examples.
        data.insert("project", "default".into());
    }
    if let Some(project) = cluster.project {
        data.insert("project", project.into());
    }
    if !cluster.namespaces.is_empty() {
        data.insert("namespaces", cluster.namespaces.join(","));
    }
    if cluster.cluster_resources {
        data.insert("clusterResources", "true".into());
    }
    if let Some(shard) = cluster.shard {
        data.insert("shard", shard.to_string());
    }
    data
}

fn render(template: &Template, cluster: &ClusterSettings<'_>, access: &Access, config: &Config) -> Result<Manifest> {
    let present = |map: &TextMap| {
        map.iter()
            .filter_map(|(key, value)| Some((key.clone(), value.clone()?)))
            .collect::<Value>()
    };
    let mut context = Context::default();
    context.set("namespace", config.namespace().into());
    context.set(
        "cluster",
        json!({
            "name": cluster.name, "environment": cluster.environment,
            "addons": present(cluster.addons), "metadata": present(cluster.metadata),
            "server": access.server, "data": data(cluster, access),
        }),
    );
    let source = Source::inline("the cluster secret", String::new());
    let rendered = Documents {
        source,
        nodes: template.render_documents(&context)?,
    };
    let secret = rendered
        .manifests()?
        .pop()
        .context("the cluster secret's template is empty")?;
    Ok(Manifest {
        place: config.place(&cluster.path),
        ..secret
    })
}
