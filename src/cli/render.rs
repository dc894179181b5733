//! `argoboot render`

use anyhow::Result;

use super::args::Format;
use super::environments::{Reach, for_each};
use super::{Body, Context, Exit, Reply};
use crate::config::{Config, Scope};
use crate::error::problem;
use crate::render::{self, APPS, CLUSTERS, MANIFESTS, Object, REPOSITORIES, Unit};
use crate::ui::objects;

#[derive(clap::Args)]
pub struct Flags {
    /// Only this chart, argocd, manifests, repositories, clusters or apps
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// The Kubernetes version that charts see
    #[arg(long, value_name = "VERSION", default_value = crate::helm::DEFAULT_KUBE_VERSION)]
    kube_version: String,
    /// Print secrets, and the data of Secrets
    #[arg(long)]
    show_secrets: bool,
}

pub async fn run(flags: &Flags, context: &Context<'_>) -> Result<Reply> {
    for_each(context, Scope::Everything, Reach::Offline, async |config, progress| {
        let chosen = choose(render::offline::units(config, &flags.kube_version, progress).await?, &flags.only, config)?;
        let gist = format!("{} objects", chosen.len());
        let body = match context.common.output {
            Format::Text => Body::Text(objects::as_yaml(chosen, flags.show_secrets)),
            Format::Json => Body::Json(objects::as_list(chosen, flags.show_secrets)),
        };
        Ok(Reply { exit: Exit::Done, body, gist })
    })
    .await
}

/// A chart also goes by its release's name.
fn choose(units: Vec<Unit>, only: &[String], config: &Config) -> Result<Vec<Object>> {
    let mut names: Vec<(&str, &str)> = [MANIFESTS, REPOSITORIES, CLUSTERS, APPS].map(|name| (name, name)).into();
    names.extend(config.releases().flat_map(|(unit, chart)| {
        [Some(unit), chart.release.as_deref()].into_iter().flatten().map(move |name| (name, unit))
    }));
    for wanted in only {
        let known = || names.iter().map(|(name, _)| *name);
        if !known().any(|name| name == wanted) {
            return Err(problem(format!("there is no `{wanted}` to render"), crate::suggest::hint(wanted, known())));
        }
    }
    let is_chosen = |unit: &Unit| {
        only.is_empty() || names.iter().any(|(name, of)| *of == unit.name && only.iter().any(|wanted| wanted == name))
    };
    Ok(units.into_iter().filter(is_chosen).flat_map(|unit| unit.objects).collect())
}
