//! The fields of an Application that decide what it deploys.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Application {
    pub metadata: Metadata,
    pub spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub project: String,
    pub destination: Metadata,
    source: Option<AppSource>,
    sources: Vec<AppSource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AppSource {
    #[serde(rename = "repoURL")]
    pub repo_url: String,
    pub target_revision: String,
    pub path: String,
    pub chart: String,
    pub r#ref: String,
    pub helm: Option<Helm>,
    pub kustomize: Option<Kustomize>,
    pub directory: Option<Directory>,
    pub plugin: Option<Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Helm {
    pub release_name: String,
    pub namespace: String,
    pub value_files: Vec<String>,
    pub ignore_missing_value_files: bool,
    pub values: Option<String>,
    pub parameters: Vec<HelmParameter>,
    pub file_parameters: Vec<FileParameter>,
    pub skip_crds: bool,
    pub skip_schema_validation: bool,
    pub kube_version: Option<String>,
    pub api_versions: Vec<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HelmParameter {
    pub name: String,
    pub value: Option<String>,
    pub force_string: bool,
}

#[derive(Clone, Deserialize)]
pub struct FileParameter {
    pub name: String,
    pub path: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Kustomize {
    pub name_prefix: Option<String>,
    pub name_suffix: Option<String>,
    pub namespace: Option<String>,
    pub images: Vec<String>,
    pub replicas: Vec<Replicas>,
    pub common_labels: BTreeMap<String, String>,
    pub label_without_selector: bool,
    pub label_include_templates: bool,
    pub common_annotations: BTreeMap<String, String>,
    pub common_annotations_envsubst: bool,
    pub patches: Vec<Value>,
    pub components: Vec<String>,
    pub ignore_missing_components: bool,
}

#[derive(Deserialize)]
pub struct Replicas {
    pub name: String,
    pub count: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Directory {
    pub recurse: bool,
    pub include: String,
    pub exclude: String,
}

impl Spec {
    /// Argo CD ignores `source` if there are `sources`.
    pub fn all_sources(&self) -> Vec<&AppSource> {
        if self.sources.is_empty() {
            self.source.iter().collect()
        } else {
            self.sources.iter().collect()
        }
    }
}

impl AppSource {
    /// The repository and the name, for a chart that isn't in Git.
    pub fn remote_chart(&self) -> Option<(String, String)> {
        let url = self.repo_url.trim().trim_end_matches('/');
        // With this scheme, the URL is the artifact's own.
        if url.starts_with("oci://") && (self.chart.is_empty() || url.ends_with(&format!("/{}", self.chart))) {
            return url
                .rsplit_once('/')
                .map(|(repository, name)| (repository.into(), name.into()));
        }
        let repository = if url.contains("://") {
            url.into()
        } else {
            format!("oci://{url}")
        };
        Some((repository, self.chart.clone())).filter(|_| !self.chart.is_empty())
    }
}
