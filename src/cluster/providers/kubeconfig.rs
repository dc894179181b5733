//! Chooses a context as kubectl does, except that a named one never falls back to another.

use std::path::{Path, PathBuf};

use crate::support::error::{problem, with_hint};
use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};

pub struct Loaded {
    pub config: kube::Config,
    /// Words for where it came from.
    pub origin: String,
    pub files: Vec<PathBuf>,
    pub own_proxy: Option<String>,
}

pub async fn load(file: Option<&Path>, context: Option<&str>) -> Result<Loaded> {
    let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let candidates: Vec<PathBuf> = match (file, &listed) {
        (Some(file), _) => vec![file.into()],
        (None, Some(list)) => std::env::split_paths(list).collect(),
        (None, None) => std::env::home_dir()
            .map(|home| home.join(".kube/config"))
            .into_iter()
            .collect(),
    };
    let names = candidates
        .iter()
        .map(|path| path.display().to_string())
        .collect::<Vec<String>>()
        .join(", ");
    let present: Vec<PathBuf> = candidates.into_iter().filter(|path| path.exists()).collect();
    if present.is_empty() {
        let is_named = file.is_some() || listed.is_some() || context.is_some();
        ensure!(
            !is_named && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some(),
            with_hint(
                format!(
                    "there is no kubeconfig at {names}{}",
                    context
                        .map(|name| format!(" to find the context `{name}` in"))
                        .unwrap_or_default()
                ),
                "pass --kubeconfig, or set `cluster.eks` in the config"
            )
        );
        return Ok(Loaded {
            config: kube::Config::incluster().context("can't use this pod's service account")?,
            origin: "this pod's cluster".into(),
            files: present,
            own_proxy: None,
        });
    }
    let mut merged = Kubeconfig::default();
    for path in &present {
        merged = merged.merge(read(path)?)?;
    }

    let Some(name) = context
        .or(merged.current_context.as_deref())
        .filter(|name| !name.is_empty())
        .map(String::from)
    else {
        bail!(with_hint(
            format!("{names} has no current context"),
            "pass --context, or set `cluster.context` in the config"
        ));
    };
    let Some(chosen) = merged.contexts.iter().find(|known| known.name == name) else {
        let hint = crate::support::suggest::hint(&name, merged.contexts.iter().map(|known| known.name.as_str()));
        return Err(problem(format!("there is no context `{name}` in {names}"), hint));
    };
    let cluster = merged
        .clusters
        .iter()
        .find(|known| chosen.context.as_ref().is_some_and(|c| c.cluster == known.name));
    let own_proxy = cluster
        .and_then(|known| known.cluster.as_ref()?.proxy_url.clone())
        .filter(|url| !url.is_empty());
    let options = KubeConfigOptions {
        context: Some(name.clone()),
        ..KubeConfigOptions::default()
    };
    let mut config = kube::Config::from_custom_kubeconfig(merged, &options)
        .await
        .with_context(|| format!("context `{name}`"))?;
    // For kubectl, NO_PROXY exempts a server from HTTPS_PROXY but not from the kubeconfig's own proxy.
    if let Some(url) = &own_proxy {
        config.proxy_url = Some(url.parse()?);
    }
    Ok(Loaded {
        config,
        origin: format!("context {name}"),
        files: present,
        own_proxy,
    })
}

fn read(path: &Path) -> Result<Kubeconfig> {
    // The rest of a parse error quotes the file, tokens and all.
    Kubeconfig::read_from(path).map_err(|error| {
        anyhow!(
            "{}: {}",
            path.display(),
            error.to_string().lines().next().unwrap_or_default()
        )
    })
}
