//! Cluster secrets, in the gitops-bridge shape.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use serde_json::{Value, json};

use super::spoke::{Access, Accesses};
use super::{IN_CLUSTER, TYPE_LABEL};
use crate::config::spec::TextMap;
use crate::config::{Config, Context, Documents, Manifest, Source, Template};
use crate::json::Fields;

const TEMPLATE: &str = include_str!("../../templates/cluster-secret.yaml.tera");

struct ClusterSettings<'c> {
    name: &'c str,
    environment: &'c str,
    addons: &'c TextMap,
    metadata: &'c TextMap,
    access: &'c Access,
    path: Vec<&'c str>,
}

pub fn is_cluster_secret(object: &Value) -> bool {
    object.label(TYPE_LABEL) == Some("cluster")
}

pub fn secrets(config: &Config, spokes: &Accesses) -> Result<Vec<Manifest>> {
    let (own, environment) = (&config.spec.cluster, config.environment());
    let in_cluster = Access {
        server: IN_CLUSTER.into(),
        config: json!({"tlsClientConfig": {"insecure": false}}),
    };
    let hub = own.name.as_deref().map(|name| ClusterSettings {
        name,
        environment,
        addons: &own.addons,
        metadata: &own.metadata,
        access: &in_cluster,
        path: vec!["cluster"],
    });
    let others = config.spec.clusters.iter().filter_map(|(name, spoke)| {
        let (environment, access) = (spoke.environment.as_deref().unwrap_or(environment), spokes.get(name)?);
        Some(ClusterSettings {
            name,
            environment,
            addons: &spoke.addons,
            metadata: &spoke.metadata,
            access,
            path: vec!["clusters", name],
        })
    });
    let template = Template::compile(TEMPLATE)?;
    let mut by_server: BTreeMap<&str, &str> = BTreeMap::new();
    let mut secrets = Vec::new();
    for cluster in hub.into_iter().chain(others) {
        // Argo CD would silently use only one of them.
        if let Some(other) = by_server.insert(&cluster.access.server, cluster.name) {
            return Err(config
                .place(&cluster.path)
                .error(anyhow::anyhow!("{} has the same server as {other}", cluster.name)));
        }
        secrets.push(render(&template, &cluster, config)?);
    }
    Ok(secrets)
}

fn render(template: &Template, cluster: &ClusterSettings<'_>, config: &Config) -> Result<Manifest> {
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
            "server": cluster.access.server, "config": cluster.access.config.to_string(),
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
