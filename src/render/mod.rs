//! From the config to the objects that should exist.

pub mod check;
pub mod cluster_view;
pub mod clusters;
pub mod desired;
pub mod hook;
mod key_material;
mod lint;
mod object;
pub mod offline;
pub mod password;
pub mod pipeline;
pub mod plain;
mod prepare;
pub mod release;
mod repositories;
pub mod spoke;

use anyhow::Result;

pub use object::{Object, Role};
pub use prepare::{Setting, placeholder_keys, prepare};

use crate::config::Config;
use crate::error::with_hint;

pub const MANIFESTS: &str = "manifests";
pub const REPOSITORIES: &str = "repositories";
pub const CLUSTERS: &str = "clusters";
pub const APPS: &str = "apps";

/// Objects that are planned and ordered together: a release, or one of the sections above.
#[derive(Clone)]
pub struct Unit {
    pub name: String,
    pub objects: Vec<Object>,
}

/// Every unit that isn't a chart. These are cheap enough to build on each run.
pub fn sections(config: &Config, spokes: &spoke::Accesses) -> Result<Vec<Unit>> {
    if let Some(taken) =
        [MANIFESTS, REPOSITORIES, CLUSTERS, APPS].into_iter().find(|name| config.spec.charts.contains_key(*name))
    {
        let message =
            with_hint(format!("`{taken}` names a section"), format!("use another key, with `release: {taken}`"));
        return Err(config.place(&["charts", taken]).error(message));
    }
    let sections = [
        (MANIFESTS, plain::manifests(config)?),
        (REPOSITORIES, repositories::secrets(config)?),
        (CLUSTERS, clusters::secrets(config, spokes)?),
        (APPS, plain::apps(config)?),
    ];
    Ok(sections
        .into_iter()
        .filter(|(_, objects)| !objects.is_empty())
        .map(|(name, objects)| Unit { name: name.into(), objects })
        .collect())
}
