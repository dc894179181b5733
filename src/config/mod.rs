//! `argoboot.yaml`: environments, templates and secret sources, resolved once into checked settings.

mod application;
mod budget;
mod check;
mod clusters;
mod code;
mod contents;
mod credential;
mod decode;
mod download;
mod files;
pub mod kustomize;
mod load;
mod manifest;
pub mod names;
mod overlay;
mod patches;
mod provenance;
mod renderer;
mod schema;
mod secrets;
pub mod sops;
mod source;
pub mod spec;
mod tags;
mod template;
mod variables;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use anyhow::Result;

pub use application::{HelmSettings, Parameter};
pub use clusters::ClusterSettings;
pub use contents::Contents;
pub use credential::Credential;
pub use files::Documents;
pub use load::{ConfigFile, Inputs, Scope};
pub use manifest::Manifest;
pub use patches::Patch;
pub use schema::json_schema;
pub use source::{Place, Source, read_file};
pub use template::{Context, Template};

use renderer::Renderer;

use crate::secrets::masking::Masker;
use crate::yaml::{Kind, Node};

/// The key of Argo CD's release, and its name among the charts.
pub const ARGOCD: &str = "argocd";
pub const DEFAULT_NAME: &str = "default";

pub struct Config {
    pub spec: spec::File,
    /// The name given with `-e`.
    pub chosen_environment: Option<String>,
    /// By the release's key.
    contents: BTreeMap<String, Contents>,
    pub manifests: Vec<Documents>,
    pub patches: Vec<Patch>,
    pub apps: Vec<AppFiles>,
    /// Knows every secret that went into it.
    pub masker: Masker,
    source: Arc<Source>,
    folder: PathBuf,
    /// The rendered file, to point errors at.
    root: Node,
}

pub struct AppFiles {
    pub files: Vec<Documents>,
    pub wait: spec::AppWait,
}

impl Config {
    fn new(spec: spec::File, environment: Option<&str>, renderer: &Renderer, root: Node) -> Self {
        let (source, folder, masker) = (
            renderer.source.clone(),
            renderer.folder.clone(),
            renderer.context.masker.clone(),
        );
        for credential in spec.credentials() {
            masker.add(credential.expose());
        }
        for secret in spec.secrets_in_urls() {
            masker.add(&secret);
        }
        let (contents, manifests, patches, apps) = Default::default();
        Self {
            spec,
            chosen_environment: environment.map(String::from),
            contents,
            manifests,
            patches,
            apps,
            masker,
            source,
            folder,
            root,
        }
    }

    pub fn name(&self) -> &str {
        self.spec.name.as_deref().unwrap_or(DEFAULT_NAME)
    }

    /// Argo CD's namespace, which also holds the state.
    pub fn namespace(&self) -> &str {
        self.spec.argocd.namespace.as_deref().unwrap_or(ARGOCD)
    }

    pub fn environment(&self) -> &str {
        self.spec
            .cluster
            .environment
            .as_deref()
            .or(self.chosen_environment.as_deref())
            .unwrap_or("dev")
    }

    pub fn installs_argocd(&self) -> bool {
        self.spec.argocd.install.unwrap_or(!self.spec.argocd.eks_capability)
    }

    /// The charts to install, Argo CD's last.
    pub fn releases(&self) -> impl Iterator<Item = (&str, &spec::Chart)> {
        let argocd = self.installs_argocd().then_some((ARGOCD, &self.spec.argocd));
        self.spec
            .charts
            .iter()
            .map(|(name, chart)| (name.as_str(), chart))
            .chain(argocd)
    }

    pub fn contents(&self, key: &str) -> &Contents {
        static NONE: LazyLock<Contents> = LazyLock::new(Contents::default);
        self.contents.get(key).unwrap_or(&NONE)
    }

    fn release_mut(&mut self, key: &str) -> &mut spec::Chart {
        if key == ARGOCD {
            &mut self.spec.argocd
        } else {
            self.spec.charts.entry(key.into()).or_default()
        }
    }

    pub fn release_path<'k>(name: &'k str, key: &'k str) -> Vec<&'k str> {
        if name == ARGOCD {
            vec![ARGOCD, key]
        } else {
            vec!["charts", name, key]
        }
    }

    fn reader(&self) -> files::Reader<'_> {
        files::Reader {
            folder: &self.folder,
            kustomize_options: &self.spec.kustomize_options,
            masker: &self.masker,
        }
    }

    pub fn resolve_path(&self, path: &str) -> PathBuf {
        source::resolve_path(&self.folder, path)
    }

    /// Where the setting at `path` stands, or the nearest one above it.
    pub fn place(&self, path: &[&str]) -> Place {
        let deepest = (0..=path.len()).rev().find_map(|length| self.node(&path[..length]));
        self.source.at(deepest.unwrap_or(&self.root).at)
    }

    /// Points an error at the setting that caused it.
    pub fn at<T>(&self, path: &[&str], result: Result<T>) -> Result<T> {
        result.map_err(|error| self.place(path).error(error.context(path.join("."))))
    }

    fn node(&self, path: &[&str]) -> Option<&Node> {
        path.iter().try_fold(&self.root, |node, key| match &node.kind {
            Kind::List(items) => items.get(key.parse::<usize>().ok()?),
            _ => node.get(key),
        })
    }
}
