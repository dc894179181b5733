//! A chart and its values to objects.

use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use rayon::prelude::*;
use serde_json::Value as Json;

use super::functions::Host;
use super::semver::{Constraint, Version};
use super::template::Engine;
use super::template::value::{Map, MapKind, Value};
use super::values::{Nulls, Table, coalesce};
use super::{Asked, Chart, ClusterView, Seed, builtins, dependencies, schema};
use crate::secrets::masking::Masker;
use crate::yaml::{self, Numbers};

/// Address space for the deepest nesting that the evaluator allows. Only what a chart uses is ever touched.
const STACK_BYTES: usize = 256 << 20;

pub struct Installation {
    pub name: String,
    pub namespace: String,
    /// 1 for an install.
    pub revision: u32,
    pub seed: Seed,
    /// Learns what the chart makes of secrets.
    pub masker: Masker,
    pub skips_schema: bool,
}

pub struct Document {
    /// The chart file that it came from.
    pub source: String,
    pub body: Json,
}

pub struct Rendered {
    pub documents: Vec<Document>,
    pub asked: Asked,
}

/// A template, and the `.` of the chart that it belongs to.
struct Entry<'c> {
    path: String,
    base_path: String,
    source: &'c str,
    dot: Value,
}

pub fn render(mut chart: Chart, given: &Table, release: &Installation, cluster: &dyn ClusterView) -> Result<Rendered> {
    ensure!(chart.metadata.r#type != "library", "a library chart can't be installed");
    let kube_version: Version = cluster.kube_version().parse()?;
    if !chart.metadata.kube_version.is_empty() {
        // A provider's suffix, as in v1.33.4-eks-1, doesn't make the cluster a pre-release.
        let plain = Version {
            prerelease: String::new(),
            ..kube_version.clone()
        };
        let range = &chart.metadata.kube_version;
        ensure!(
            range.parse::<Constraint>()?.allows(&plain),
            "the chart needs Kubernetes {range}, and this is {plain}"
        );
    }
    dependencies::resolve(&mut chart, given)?;
    let mut values = given.clone();
    coalesce(&chart, &mut values, Nulls::Remove)?;
    let (values, mut asked) = (Json::Object(values), Asked::default());

    let mut crd_files = Vec::new();
    collect_crd_files(&chart, &chart.metadata.name, &mut crd_files);
    let (crds, outputs) = std::thread::scope(|scope| {
        let run = || {
            let mut host = Host::new(cluster, &mut asked, release.seed, &release.masker);
            host.has_secrets = !release.masker.is_empty() && release.masker.is_in(&values);
            run_templates(&chart, &values, release, &kube_version, host)
        };
        let templates = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, run)?;
        let validated = if release.skips_schema {
            Ok(())
        } else {
            schema::validate(&chart, &values)
        };
        let crds = validated.and_then(|()| parse_all(crd_files));
        anyhow::Ok((
            crds,
            templates.join().map_err(|_| anyhow!("the template engine failed"))?,
        ))
    })?;
    let mut documents = crds?;
    let outputs = outputs?;
    drop(chart);
    documents.extend(parse_all(outputs)?);
    Ok(Rendered { documents, asked })
}

fn collect_crd_files<'c>(chart: &'c Chart, path: &str, found: &mut Vec<(String, &'c [u8])>) {
    for (name, content) in &chart.content.files {
        if name.starts_with("crds/")
            && [".yaml", ".yml", ".json"]
                .iter()
                .any(|end| name.to_lowercase().ends_with(end))
        {
            found.push((format!("{path}/{name}"), content));
        }
    }
    for subchart in &chart.subcharts {
        collect_crd_files(subchart, &format!("{path}/charts/{}", subchart.metadata.name), found);
    }
}

fn run_templates(
    chart: &Chart,
    values: &Json,
    release: &Installation,
    kube_version: &Version,
    host: Host<'_>,
) -> Result<Vec<(String, String)>> {
    let shared = [
        ("Release", builtins::release(release)),
        ("Capabilities", builtins::capabilities(host.cluster, kube_version)),
    ];
    let mut entries = Vec::new();
    collect_templates(chart, &chart.metadata.name, &values.into(), &shared, &mut entries);
    // Helm's order: deeper files first, so that a parent's definitions replace its subcharts'.
    entries.sort_by_cached_key(|entry| std::cmp::Reverse((entry.path.matches('/').count(), entry.path.clone())));
    let mut engine = Engine::new(host);
    for entry in &entries {
        engine.add(&entry.path, entry.source)?;
    }

    let (mut outputs, mut total) = (Vec::new(), 0);
    for Entry {
        path, base_path, dot, ..
    } in entries.into_iter().filter(|entry| !is_partial(&entry.path))
    {
        if let Value::Map(dot) = &dot {
            let template = [("Name", path.as_str().into()), ("BasePath", base_path.into())];
            dot.entries
                .borrow_mut()
                .insert("Template".into(), Value::map(MapKind::Values, template));
        }
        // The notes are rendered too, because that is where many charts check their values and fail.
        let mut text = engine.render(&path, dot)?;
        total += text.len();
        ensure!(
            total <= yaml::MAX_BYTES,
            "{path}: the chart's output is past the limit of 64 MiB"
        );
        if !path.ends_with("NOTES.txt") {
            text.shrink_to_fit();
            outputs.push((path, text));
        }
    }
    outputs.sort();
    Ok(outputs)
}

fn is_partial(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name.starts_with('_'))
}

/// Returns the chart's `.`.
fn collect_templates<'c>(
    chart: &'c Chart,
    path: &str,
    values: &Value,
    shared: &[(&'static str, Value)],
    entries: &mut Vec<Entry<'c>>,
) -> Value {
    // A subchart shares its table with its parent, which sees it as a plain map.
    let values = match values {
        Value::Map(map) => Rc::new(Map {
            entries: map.entries.clone(),
            kind: MapKind::Values,
        }),
        _ => Rc::new(Map {
            entries: Rc::default(),
            kind: MapKind::Values,
        }),
    };
    let subcharts = chart.subcharts.iter().map(|subchart| {
        let name = subchart.metadata.name.as_str();
        let own = values.entries.borrow().get(name).cloned().unwrap_or(Value::Nil);
        (
            name,
            collect_templates(subchart, &format!("{path}/charts/{name}"), &own, shared, entries),
        )
    });
    let subcharts = Value::map(MapKind::Any, subcharts);
    let files = chart
        .content
        .files
        .iter()
        .map(|(name, bytes)| (name.as_str(), Value::Bytes(bytes.as_slice().into())));
    let own = [
        ("Chart", builtins::chart(&chart.metadata, !path.contains('/'))),
        ("Files", Value::map(MapKind::Files, files)),
        ("Values", Value::Map(values)),
        ("Subcharts", subcharts),
    ];
    let dot = Value::map(MapKind::Values, own.into_iter().chain(shared.iter().cloned()));
    for (name, source) in &chart.content.templates {
        if chart.metadata.r#type != "library" || is_partial(name) {
            entries.push(Entry {
                path: format!("{path}/{name}"),
                base_path: format!("{path}/templates"),
                source,
                dot: dot.clone(),
            });
        }
    }
    dot
}

fn parse_all(files: Vec<(String, impl AsRef<[u8]> + Send)>) -> Result<Vec<Document>> {
    let parsed: Vec<Result<Vec<Document>>> = files
        .into_par_iter()
        .map(|(source, text)| parse(&source, text.as_ref()))
        .collect();
    Ok(parsed
        .into_iter()
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .flatten()
        .collect())
}

/// Helm cuts at every line that starts with `---`, even `---apiVersion: v1`, which trimming leaves in real charts.
fn parse(source: &str, text: &[u8]) -> Result<Vec<Document>> {
    let text = std::str::from_utf8(text)
        .with_context(|| format!("{source} is not UTF-8"))?
        .trim_start();
    let mut pieces = text.strip_prefix("---").unwrap_or(text).split("\n---").peekable();
    let mut documents = Vec::new();
    while let Some(piece) = pieces.next() {
        // Helm trims what a template gives, and takes a file in `crds/` as it is.
        let piece = if pieces.peek().is_some() && source.contains("/templates/") {
            piece.trim()
        } else {
            piece.trim_start()
        };
        let body = yaml::parse_value(&format!("{piece}\n"), Numbers::Integer);
        let body = body.with_context(|| format!("{source} renders YAML that can't be read"))?;
        if !body.is_null() {
            documents.push(Document {
                source: source.into(),
                body,
            });
        }
    }
    Ok(documents)
}
