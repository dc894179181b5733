//! A loaded chart.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::archive::{self, Allowance};
use super::values::{self, Table};

/// Contents by path inside the chart.
pub type Files = BTreeMap<String, Vec<u8>>;

const MAX_SUBCHART_DEPTH: usize = 16;

#[derive(Clone)]
pub struct Chart {
    pub metadata: Metadata,
    pub values: Table,
    pub subcharts: Vec<Chart>,
    pub(super) content: Arc<Content>,
}

#[derive(Default)]
pub(super) struct Content {
    pub templates: BTreeMap<String, String>,
    pub schema: Option<Vec<u8>>,
    pub files: Files,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub api_version: String,
    pub name: String,
    pub version: String,
    pub app_version: String,
    pub kube_version: String,
    pub description: String,
    pub home: String,
    pub icon: String,
    pub condition: String,
    pub tags: String,
    pub r#type: String,
    pub deprecated: bool,
    pub sources: Vec<String>,
    pub keywords: Vec<String>,
    pub maintainers: Vec<BTreeMap<String, String>>,
    pub annotations: Option<BTreeMap<String, String>>,
    pub dependencies: Option<Vec<Dependency>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Dependency {
    pub name: String,
    pub version: String,
    pub repository: String,
    pub condition: String,
    pub alias: String,
    pub tags: Vec<String>,
    pub import_values: Vec<Value>,
}

impl Chart {
    /// The files of a chart folder or archive.
    pub fn read_files(path: &Path) -> Result<Files> {
        if path.is_dir() {
            return super::folder::read(path);
        }
        ensure!(
            path.metadata()?.len() <= archive::MAX_BYTES,
            "the archive is past the limit of 100 MiB"
        );
        Self::unpack(&std::fs::read(path)?)
    }

    pub fn unpack(archive: &[u8]) -> Result<Files> {
        archive::read(archive, &mut Allowance::default())
    }

    pub fn templates(&self) -> impl Iterator<Item = &str> {
        self.content.templates.values().map(String::as_str)
    }

    pub fn load(files: Files) -> Result<Self> {
        load(files, &mut Allowance::default(), 0)
    }
}

fn load(files: Files, allowance: &mut Allowance, depth: usize) -> Result<Chart> {
    ensure!(
        depth <= MAX_SUBCHART_DEPTH,
        "subcharts nest past the limit of {MAX_SUBCHART_DEPTH} levels"
    );
    let metadata = load_metadata(&files)?;
    let (mut content, mut values) = (Content::default(), Table::new());
    let mut subcharts: BTreeMap<String, Files> = BTreeMap::new();
    for (path, mut bytes) in files {
        if bytes.starts_with("\u{feff}".as_bytes()) {
            bytes.drain(..3);
        }
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).with_context(|| format!("{path} is not UTF-8"));
        match (path.as_str(), path.split_once('/')) {
            ("Chart.yaml" | "Chart.lock", _) => {}
            ("requirements.yaml" | "requirements.lock", _) if metadata.api_version != "v1" => {}
            ("values.yaml", _) => values = values::parse(&text(bytes)?).context("values.yaml")?,
            ("values.schema.json", _) => content.schema = Some(bytes),
            (_, Some(("templates", _))) => {
                content.templates.insert(path.clone(), text(bytes)?);
            }
            (_, Some(("charts", rest))) if !rest.ends_with(".prov") => {
                let (name, inner) = rest.split_once('/').unwrap_or((rest, ""));
                if !name.starts_with(['_', '.']) && (!inner.is_empty() || name.ends_with(".tgz")) {
                    subcharts.entry(name.into()).or_default().insert(inner.into(), bytes);
                }
            }
            _ => {
                content.files.insert(path, bytes);
            }
        }
    }
    let mut load_subchart = |mut files: Files| {
        let files = files
            .remove("")
            .map_or(Ok(files), |packed| archive::read(&packed, allowance))?;
        load(files, allowance, depth + 1)
    };
    let subcharts = subcharts
        .into_iter()
        .map(|(name, files)| load_subchart(files).context(format!("charts/{name}")));
    Ok(Chart {
        metadata,
        values,
        subcharts: subcharts.collect::<Result<_>>()?,
        content: Arc::new(content),
    })
}

pub(super) fn load_metadata(files: &Files) -> Result<Metadata> {
    let parse = |name: &'static str| -> Result<Option<Metadata>> {
        let Some(bytes) = files.get(name) else { return Ok(None) };
        let mut table = Value::Object(values::parse(&String::from_utf8_lossy(bytes)).context(name)?);
        as_helm_types(&mut table, "");
        serde_json::from_value(table).context(name)
    };
    let Some(mut metadata) = parse("Chart.yaml")? else {
        bail!("it has no Chart.yaml")
    };
    ensure!(!metadata.name.is_empty(), "Chart.yaml has no name");
    metadata
        .version
        .parse::<super::semver::Version>()
        .context("Chart.yaml")?;
    if metadata.api_version.is_empty() {
        metadata.api_version = "v1".into();
    }
    ensure!(
        ["v1", "v2"].contains(&&*metadata.api_version),
        "chart apiVersion {} isn't supported",
        metadata.api_version
    );
    if let Some(requirements) = parse("requirements.yaml")? {
        metadata.dependencies = requirements.dependencies;
    }
    Ok(metadata)
}

/// Helm reads a null in Chart.yaml as unset, and a number or boolean as its text: `appVersion: 1.10` is "1.1".
fn as_helm_types(value: &mut Value, key: &str) {
    match value {
        Value::Object(entries) => {
            entries.retain(|_, value| !value.is_null());
            for (key, value) in entries {
                as_helm_types(value, key);
            }
        }
        Value::Array(items) => {
            for item in items {
                as_helm_types(item, "");
            }
        }
        Value::Bool(flag) if key != "deprecated" => *value = flag.to_string().into(),
        Value::Number(number) => *value = crate::yaml::format_json_float(number.as_f64().unwrap_or_default()).into(),
        _ => {}
    }
}
