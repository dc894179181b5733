//! Decides which subcharts take part, under which names, and what they export to their parents.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::Chart;
use super::chart::Dependency;
use super::semver::Constraint;
use super::values::{Nulls, Table, at_path, coalesce, fill};
use crate::support::error::with_hint;

/// Aliases multiply subcharts at each level, so the limit on files doesn't bound them.
const MAX_SUBCHARTS: usize = 1000;

pub fn resolve(chart: &mut Chart, given: &Table) -> Result<()> {
    for dependency in chart.metadata.dependencies.iter().flatten() {
        ensure!(
            chart
                .subcharts
                .iter()
                .any(|subchart| subchart.metadata.name == dependency.name),
            with_hint(
                format!(
                    "Chart.yaml depends on {}, which is missing from charts/",
                    dependency.name
                ),
                "run `helm dependency build` on the chart"
            )
        );
    }
    select(chart, given, "", &mut 0)?;
    import_values(chart)
}

fn provides(subchart: &Chart, dependency: &Dependency) -> bool {
    let range_and_version = dependency
        .version
        .parse::<Constraint>()
        .ok()
        .zip(subchart.metadata.version.parse().ok());
    subchart.metadata.name == dependency.name
        && range_and_version.is_some_and(|(range, version)| range.allows(&version))
}

fn select(chart: &mut Chart, given: &Table, path: &str, count: &mut usize) -> Result<()> {
    let Some(mut dependencies) = chart.metadata.dependencies.take() else {
        return Ok(());
    };
    *count += dependencies.len();
    ensure!(
        *count <= MAX_SUBCHARTS,
        "the chart has more than the limit of {MAX_SUBCHARTS} subcharts"
    );
    let (declared, undeclared): (Vec<Chart>, Vec<Chart>) = std::mem::take(&mut chart.subcharts)
        .into_iter()
        .partition(|subchart| dependencies.iter().any(|dependency| provides(subchart, dependency)));
    chart.subcharts = undeclared;
    for dependency in &mut dependencies {
        let found = declared.iter().find(|subchart| provides(subchart, dependency)).cloned();
        if !dependency.alias.is_empty() {
            dependency.name = dependency.alias.clone();
        }
        if let Some(mut subchart) = found {
            subchart.metadata.name = dependency.name.clone();
            chart.subcharts.push(subchart);
        }
    }

    let mut values = given.clone();
    coalesce(chart, &mut values, Nulls::Remove)?;
    let (enabled, disabled): (Vec<Dependency>, Vec<Dependency>) = dependencies
        .into_iter()
        .partition(|dependency| is_enabled(dependency, &values, path));
    chart.subcharts.retain(|subchart| {
        !disabled
            .iter()
            .any(|dependency| dependency.name == subchart.metadata.name)
    });
    for subchart in &mut chart.subcharts {
        select(subchart, &values, &format!("{path}{}.", subchart.metadata.name), count)?;
    }
    chart.metadata.dependencies = Some(enabled).filter(|enabled| !enabled.is_empty());
    Ok(())
}

/// The first condition that holds a boolean decides. Without one, any true tag beats a false one.
fn is_enabled(dependency: &Dependency, values: &Table, path: &str) -> bool {
    let mut conditions = dependency
        .condition
        .trim()
        .split(',')
        .filter(|condition| !condition.is_empty());
    let by_tags = dependency
        .tags
        .iter()
        .filter_map(|tag| values.get("tags")?.get(tag)?.as_bool())
        .max();
    conditions
        .find_map(|condition| at_path(values, &format!("{path}{condition}"))?.as_bool())
        .or(by_tags)
        .unwrap_or(true)
}

fn import_values(chart: &mut Chart) -> Result<()> {
    for subchart in &mut chart.subcharts {
        import_values(subchart)?;
    }
    let Some(dependencies) = &chart.metadata.dependencies else {
        return Ok(());
    };
    let (mut defaults, mut imported) = (Table::new(), Table::new());
    coalesce(chart, &mut defaults, Nulls::Keep)?;
    for dependency in dependencies {
        for import in &dependency.import_values {
            let (child, parent) = match import.as_str() {
                Some(export) => (format!("exports.{export}"), "."),
                None => (
                    import["child"].as_str().unwrap_or_default().into(),
                    import["parent"].as_str().unwrap_or("."),
                ),
            };
            if let Some(Value::Object(table)) = at_path(&defaults, &format!("{}.{child}", dependency.name)) {
                let keys = parent.rsplit('.').filter(|_| parent != ".").take(100);
                let nested = keys.fold(table.clone(), |inner, key| {
                    Table::from_iter([(key.into(), inner.into())])
                });
                fill(&mut imported, nested, Nulls::Keep);
            }
        }
    }
    fill(&mut defaults, imported, Nulls::Keep);
    chart.values = defaults;
    Ok(())
}
