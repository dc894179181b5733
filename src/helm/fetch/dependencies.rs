//! The subcharts that a chart folder lacks, as `helm dependency build` would put them in `charts/`.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::Remote;
use crate::helm::chart::{Dependency, load_metadata};
use crate::helm::semver::Constraint;
use crate::helm::{Chart, Files, values};
use crate::support::error::with_hint;
use crate::support::json::Fields;

const MAX_DEPTH: usize = 16;

fn missing(files: &Files) -> Result<Vec<Dependency>> {
    let mut wanted = load_metadata(files)?.dependencies.unwrap_or_default();
    let is_named_after = |name: &str| {
        let is_archive = |rest: &str| {
            rest.strip_prefix('-').is_some_and(|version| {
                version
                    .trim_start_matches('v')
                    .starts_with(|c: char| c.is_ascii_digit())
            })
        };
        let mut rests = files
            .keys()
            .filter_map(|path| path.strip_prefix("charts/")?.strip_prefix(name));
        rests.any(|rest| rest == "/Chart.yaml" || is_archive(rest))
    };
    wanted.retain(|dependency| !is_named_after(&dependency.name));
    // A subchart's folder may have any name.
    if !wanted.is_empty() && files.keys().any(|path| path.starts_with("charts/")) {
        let present = Chart::load(files.clone())?.subcharts;
        wanted.retain(|dependency| present.iter().all(|subchart| subchart.metadata.name != dependency.name));
    }
    Ok(wanted)
}

/// Adds those that are folders on this machine.
pub fn add_local(files: &mut Files, folder: &Path, depth: usize) -> Result<()> {
    ensure!(
        depth < MAX_DEPTH,
        "its `file://` dependencies nest past the limit of {MAX_DEPTH} levels"
    );
    for dependency in missing(files)? {
        let Some(path) = dependency
            .repository
            .strip_prefix("file://")
            .map(|path| folder.join(path))
        else {
            continue;
        };
        let mut inner =
            Chart::read_files(&path).with_context(|| format!("can't read its dependency {}", path.display()))?;
        add_local(&mut inner, &path, depth + 1)?;
        files.extend(
            inner
                .into_iter()
                .map(|(name, content)| (format!("charts/{}/{name}", dependency.name), content)),
        );
    }
    Ok(())
}

/// The rest, each at the version that `Chart.lock` gives.
pub fn remote(files: &Files) -> Result<Vec<Remote>> {
    let lock = files.get("Chart.lock").or(files.get("requirements.lock"));
    let lock = values::parse(&String::from_utf8_lossy(lock.map_or(&[], Vec::as_slice))).context("Chart.lock")?;
    let locked = lock.get("dependencies").map_or(&[][..], |list| list.items(""));
    let mut remotes: Vec<Remote> = Vec::new();
    for Dependency {
        name,
        version,
        repository,
        ..
    } in missing(files)?
    {
        let range: Constraint = version
            .parse()
            .with_context(|| format!("the version of its dependency {name}"))?;
        let mut pins = locked
            .iter()
            .filter(|entry| entry["name"] == name)
            .map(|entry| entry.text("/version"))
            .peekable();
        let has_pin = pins.peek().is_some();
        let update = "run `helm dependency update` on the chart, and commit Chart.lock";
        let version = match pins.find(|pin| pin.parse().is_ok_and(|pin| range.allows(&pin))) {
            Some(pin) => pin.to_owned(),
            None if range.exact().is_some() && !has_pin => version,
            None if has_pin => bail!(with_hint(
                format!("Chart.lock doesn't fit the version of {name} in Chart.yaml"),
                update
            )),
            None => bail!(with_hint(
                format!("its dependency {name} has a range of versions, and no Chart.lock pins it"),
                update
            )),
        };
        let url = url::Url::parse(&repository)
            .ok()
            .filter(|url| ["https", "http", "oci"].contains(&url.scheme()));
        let Some(repository) = url else {
            let hint = "give its `repository` as a URL in Chart.yaml, or run `helm dependency build` on the chart";
            bail!(with_hint(
                format!("Chart.yaml depends on {name}, which is missing from charts/"),
                hint
            ));
        };
        if remotes
            .iter()
            .all(|other| (&other.chart, &other.version) != (&name, &version))
        {
            remotes.push(Remote {
                repository,
                chart: name,
                version,
                digest: None,
                login: None,
                ca_pem: None,
            });
        }
    }
    Ok(remotes)
}
