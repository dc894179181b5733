//! Every object of a config, with no cluster to ask: what `render` prints.

use anyhow::Result;
use futures::future::try_join_all;
use rayon::prelude::*;

use super::release::{self, Release, Rendered};
use super::{Object, Unit, password, spoke};
use crate::cluster::Discovery;
use crate::config::{ARGOCD, Config};
use crate::helm::{Chart, ClusterView, Offline, Seed};
use crate::object::Kind;
use crate::progress::Progress;

pub async fn units(config: &Config, kube_version: &str, progress: &Progress) -> Result<Vec<Unit>> {
    let sections = super::sections(config, &spoke::offline(config)?)?;
    let (releases, world) = (release::all(config)?, Offline::new(kube_version)?);
    let seed = Seed { key: rand::random(), now: jiff::Timestamp::now() };
    let fetched = try_join_all(releases.iter().map(|release| release.fetch(None))).await?;
    let first: Vec<(Chart, Result<Rendered>)> = releases
        .par_iter()
        .zip(fetched)
        .map(|(release, (digest, files))| {
            let chart = release.load(digest, files)?.chart;
            Ok((chart.clone(), release.render(chart, 1, seed, &world)))
        })
        .collect::<Result<_>>()?;

    // As under `up`, a chart sees the CRDs of the rest of the config. As under `helm template`, it doesn't see its own.
    let lists = first.iter().map(|(_, rendered)| rendered.as_ref().map_or(&[][..], |rendered| &rendered.objects));
    let apis: Vec<Vec<String>> = lists.chain(sections.iter().map(|unit| &unit.objects[..])).map(served_by).collect();
    let mut units = Vec::new();
    for (index, (release, (chart, rendered))) in releases.iter().zip(first).enumerate() {
        let others = apis.iter().enumerate().filter(|(other, _)| *other != index).flat_map(|(_, apis)| apis.clone());
        let richer = world.with_apis(others);
        let is_stale = |rendered: &Rendered| {
            rendered.asked.apis.iter().any(|(api, was)| richer.api_versions().contains(api) != *was)
        };
        let rendered = match rendered {
            Ok(rendered) if !is_stale(&rendered) => rendered,
            Err(error) if richer.api_versions().len() == world.api_versions().len() => return Err(error),
            _ => release.render(chart, 1, seed, &richer)?,
        };
        rendered.findings.warnings.iter().for_each(|warning| progress.warn(warning));
        rendered.findings.errors.iter().for_each(|error| progress.warn(format!("`up` refuses this: {error}")));
        units.push(finish(config, release, rendered.objects, seed)?);
    }
    Ok(units.into_iter().chain(sections).collect())
}

fn served_by(objects: &[Object]) -> Vec<String> {
    let mut discovery = Discovery::default();
    for crd in objects.iter().filter(|object| object.id.is(Kind::Crd)) {
        discovery.add_crd(&crd.body);
    }
    discovery.api_versions()
}

fn finish(config: &Config, release: &Release<'_>, mut objects: Vec<Object>, seed: Seed) -> Result<Unit> {
    if release.is_argocd() {
        config.at(
            &[ARGOCD, "admin_password"],
            password::settle(&mut objects, release.spec.admin_password.as_deref(), None, seed),
        )?;
    }
    Ok(Unit { name: release.unit.into(), objects })
}
