//! `render`: every object of a config, with no cluster to ask.

use anyhow::Result;
use serde_json::json;

use crate::argocd::spoke;
use crate::config::Config;
use crate::helm::Offline;
use crate::k8s::object::ObjectId;
use crate::render::{self, Against, ConfiguredRelease, Content, Object, sections};
use crate::state::UnitId;
use crate::support::error::problem;
use crate::support::progress::Progress;

/// `only` names the units to give, or is empty for all.
pub async fn run(config: &Config, kube_version: &str, only: &[String], progress: &Progress) -> Result<Vec<Object>> {
    let sections = sections::all(config, &spoke::offline(config)?)?;
    let releases = ConfiguredRelease::all(config)?;
    let chosen = choose(&releases, only)?;
    let mut desired = render::run(
        config,
        &releases,
        &sections,
        &Against::NoCluster(Offline::new(kube_version)?),
    )
    .await?;
    for warning in &desired.warnings {
        progress.warn(warning);
    }
    desired.set_admin_password(config, None)?;

    let mut objects = Vec::new();
    // They are no whole objects, so they mustn't reach a `kubectl apply` unasked.
    for target in desired.patches.iter().filter(|_| chosen.contains(&UnitId::Patches)) {
        let ObjectId {
            api_version,
            kind,
            namespace,
            name,
        } = &target.id;
        for body in &target.bodies {
            let identity =
                json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}});
            let mut shown = crate::support::json::without_zeros(&identity);
            crate::k8s::strategic_merge::join(&mut shown, body.clone());
            objects.push(Object::new(shown, &target.source));
        }
    }
    for unit in desired
        .units
        .into_iter()
        .filter(|unit| only.is_empty() || chosen.contains(&unit.id))
    {
        if let Content::Rendered(rendering) = unit.content {
            objects.extend(rendering.objects);
        }
    }
    Ok(objects)
}

/// A chart goes by its key, and by its release's name.
fn choose(releases: &[ConfiguredRelease<'_>], only: &[String]) -> Result<Vec<UnitId>> {
    let mut names: Vec<(String, UnitId)> = UnitId::SECTIONS.map(|id| (id.to_string(), id)).into();
    names.push((UnitId::Patches.to_string(), UnitId::Patches));
    for release in releases {
        names.extend([release.key, release.name].map(|name| (name.to_owned(), release.id.clone())));
    }
    for wanted in only {
        if names.iter().all(|(name, _)| name != wanted) {
            let hint = crate::support::suggest::hint(wanted, names.iter().map(|(name, _)| name.as_str()));
            return Err(problem(format!("there is no `{wanted}` to render"), hint));
        }
    }
    Ok(names
        .into_iter()
        .filter(|(name, _)| only.contains(name))
        .map(|(_, id)| id)
        .collect())
}
