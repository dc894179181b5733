//! The clusters that a config registers with Argo CD, and what their keys must be.

use anyhow::{Result, bail, ensure};

use super::spec::{Spoke, TextMap};
use super::{Config, names};
use crate::secrets::stand_ins;
use crate::support::error::with_hint;

/// What `cluster` and the entries of `clusters` have in common.
pub struct ClusterSettings<'c> {
    pub name: &'c str,
    pub environment: &'c str,
    pub addons: &'c TextMap,
    pub metadata: &'c TextMap,
    pub project: Option<&'c str>,
    pub namespaces: &'c [String],
    pub cluster_resources: bool,
    pub shard: Option<u32>,
    pub proxy_url: Option<&'c str>,
    /// Where it stands in the config.
    pub path: Vec<&'c str>,
}

impl Config {
    /// None unless `cluster` has a name.
    pub fn hub(&self) -> Option<ClusterSettings<'_>> {
        let hub = &self.spec.cluster;
        Some(ClusterSettings {
            name: hub.name.as_deref()?,
            environment: self.environment(),
            addons: &hub.addons,
            metadata: &hub.metadata,
            project: hub.project.as_deref(),
            namespaces: &hub.namespaces,
            cluster_resources: hub.cluster_resources,
            shard: hub.shard,
            proxy_url: hub.proxy_url.as_deref(),
            path: vec!["cluster"],
        })
    }

    pub fn spokes(&self) -> impl Iterator<Item = ClusterSettings<'_>> {
        self.spec.clusters.iter().map(|(name, spoke)| ClusterSettings {
            name,
            environment: spoke.environment.as_deref().unwrap_or(self.environment()),
            addons: &spoke.addons,
            metadata: &spoke.metadata,
            project: spoke.project.as_deref(),
            namespaces: &spoke.namespaces,
            cluster_resources: spoke.cluster_resources,
            shard: spoke.shard,
            proxy_url: spoke.proxy_url.as_deref(),
            path: vec!["clusters", name],
        })
    }
}

pub fn check(config: &Config) -> Result<()> {
    let is_managed = config.spec.argocd.eks_capability;
    config.at(&["cluster"], hub(config))?;
    if let Some(name) = &config.spec.cluster.name {
        config.at(&["cluster", "name"], names::check_dotted(name, 63))?;
    }
    for (name, spoke) in &config.spec.clusters {
        config.at(&["clusters", name], names::check_dotted(name, 63))?;
        let checked = if is_managed {
            spoke_by_arn(spoke)
        } else {
            spoke_by_url(spoke)
        };
        config.at(&["clusters", name], checked)?;
    }
    for cluster in config.hub().into_iter().chain(config.spokes()) {
        secret(config, &cluster)?;
    }
    Ok(())
}

fn hub(config: &Config) -> Result<()> {
    let (hub, is_managed) = (&config.spec.cluster, config.spec.argocd.eks_capability);
    for (key, is_given) in [
        (
            "`addons` and `metadata` go",
            !hub.addons.is_empty() || !hub.metadata.is_empty(),
        ),
        ("`project` goes", hub.project.is_some()),
        ("`namespaces` goes", !hub.namespaces.is_empty()),
        ("`shard` goes", hub.shard.is_some()),
        ("`proxy_url` goes", hub.proxy_url.is_some()),
        ("`arn` goes", hub.arn.is_some()),
    ] {
        if is_given && hub.name.is_none() {
            bail!(with_hint(
                format!("{key} on the cluster secret, which needs a name"),
                "set `cluster.name`"
            ));
        }
    }
    match &hub.arn {
        Some(_) if !is_managed => bail!("`arn` goes with `argocd.eks_capability`"),
        Some(text) => arn(text),
        None if is_managed && hub.name.is_some() && hub.eks.is_none() => bail!(with_hint(
            "the Argo CD that AWS runs knows its own cluster only by ARN",
            "set `cluster.eks`, or `cluster.arn`"
        )),
        None => Ok(()),
    }
}

fn arn(text: &str) -> Result<()> {
    let parts: Vec<&str> = text.trim().split(':').collect();
    let is_cluster = matches!(parts[..], ["arn", _, "eks", _, _, resource] if resource.starts_with("cluster/"));
    ensure!(
        (is_cluster && !parts.contains(&"")) || stand_ins::is_in(text),
        "with `eks_capability`, a cluster goes by its ARN, such as arn:aws:eks:eu-west-1:111122223333:cluster/prod"
    );
    Ok(())
}

fn secret(config: &Config, cluster: &ClusterSettings<'_>) -> Result<()> {
    let at = |keys: &[&str], result: Result<()>| config.at(&[&cluster.path[..], keys].concat(), result);
    at(
        &["environment"],
        names::check_label_value("environment", cluster.environment),
    )?;
    for (key, value) in cluster.addons {
        at(&["addons", key], names::check_key(key))?;
        at(
            &["addons", key],
            names::check_label_value(key, value.as_deref().unwrap_or("")),
        )?;
    }
    for key in cluster.metadata.keys() {
        at(&["metadata", key], names::check_key(key))?;
    }
    if let Some(project) = cluster.project {
        at(&["project"], names::check_dotted(project, 253))?;
    }
    for namespace in cluster.namespaces {
        at(&["namespaces"], names::check_short(namespace, 63))?;
    }
    if let Some(text) = cluster.proxy_url.filter(|url| !stand_ins::is_in(url)) {
        at(&["proxy_url"], proxy_url(text, config.spec.argocd.eks_capability))?;
    }
    Ok(())
}

fn proxy_url(text: &str, is_managed: bool) -> Result<()> {
    ensure!(!is_managed, "with `eks_capability`, AWS makes the connection");
    let is_known = url::Url::parse(text).is_ok_and(|url| ["http", "https", "socks5"].contains(&url.scheme()));
    ensure!(is_known, "Argo CD takes an http://, https:// or socks5:// URL");
    Ok(())
}

fn has_credentials(spoke: &Spoke) -> bool {
    spoke.token.is_some() || spoke.client_cert.is_some() || spoke.client_key.is_some() || spoke.exec.is_some()
}

fn spoke_by_arn(spoke: &Spoke) -> Result<()> {
    ensure!(
        !has_credentials(spoke) && spoke.context.is_none() && spoke.ca.is_none(),
        with_hint(
            "with `eks_capability`, Argo CD reaches only EKS clusters, with the capability's own role",
            "give `eks`, or the cluster's ARN as `server`, and no credentials"
        )
    );
    match (&spoke.server, &spoke.eks) {
        (Some(text), _) => arn(text),
        (None, Some(_)) => Ok(()),
        (None, None) => bail!("give `eks`, or the cluster's ARN as `server`"),
    }
}

fn spoke_by_url(spoke: &Spoke) -> Result<()> {
    if let Some(server) = spoke.server.as_ref().filter(|server| !stand_ins::is_in(server)) {
        ensure!(
            !server.starts_with("arn:"),
            with_hint(
                "only the Argo CD that AWS runs takes an ARN as `server`",
                "set `argocd.eks_capability: true`, or use `eks`"
            )
        );
        let url = url::Url::parse(server)
            .ok()
            .filter(|url| url.scheme() == "https" && url.password().is_none());
        ensure!(
            url.is_some() && !server.trim().contains(char::is_whitespace),
            "`server` must be an https:// URL, with no password in it"
        );
    }
    match (&spoke.eks, &spoke.context, &spoke.server) {
        (None, None, None) | (Some(_), Some(_), _) => bail!("give one of `eks`, `context` and `server`"),
        (None, None, Some(_)) => {
            ensure!(
                spoke.client_cert.is_some() == spoke.client_key.is_some(),
                "`client_cert` and `client_key` go together"
            );
            let ways = [spoke.token.is_some(), spoke.client_cert.is_some(), spoke.exec.is_some()];
            ensure!(
                ways.iter().filter(|is_given| **is_given).count() == 1,
                "give `token`, or `client_cert` and `client_key`, or `exec`"
            );
        }
        _ => ensure!(
            !has_credentials(spoke),
            "with `eks` or `context`, argoboot supplies the credentials"
        ),
    }
    Ok(())
}
