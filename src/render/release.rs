//! A chart from the config: where it comes from, its values, and its objects.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::hook::Hook;
use super::{Object, Role, lint};
use crate::cache::full_digest;
use crate::config::{ARGOCD, Config, Credential, Documents, Place, spec};
use crate::error::with_hint;
use crate::helm::fetch::{Login, Pin, Remote};
use crate::helm::values::{self, Table};
use crate::helm::{self, Asked, Chart, ClusterView, Files, Seed};
use crate::json::{Fields, map_at};
use crate::masking::Masker;
use crate::state::{HookEvent, Key, ReleaseId, ReleaseRecord, UnitId};

pub const ARGO_REPOSITORY: &str = "https://argoproj.github.io/argo-helm";
const ARGO_CHART: &str = "argo-cd";

pub struct ConfiguredRelease<'c> {
    pub id: UnitId,
    /// Its key in the config.
    pub key: &'c str,
    pub name: &'c str,
    pub namespace: &'c str,
    pub needs: Vec<UnitId>,
    pub spec: &'c spec::Chart,
    origin: Origin,
    values: Table,
    layers: &'c [Documents],
    place: Place,
    pub masker: &'c Masker,
}

enum Origin {
    Remote(Box<Remote>),
    Local(PathBuf),
}

/// A chart ready to render.
#[derive(Clone)]
pub struct Loaded {
    pub pin: Pin,
    pub chart: Chart,
}

pub struct Rendered {
    pub objects: Vec<Object>,
    pub asked: Asked,
    pub findings: lint::Findings,
}

fn identity(key: &str, spec: &spec::Chart) -> ReleaseId {
    ReleaseId {
        namespace: spec.namespace.as_deref().unwrap_or(key).into(),
        name: spec.release.as_deref().unwrap_or(key).into(),
    }
}

impl<'c> ConfiguredRelease<'c> {
    /// Argo CD's comes last.
    pub fn all(config: &'c Config) -> Result<Vec<Self>> {
        let mut releases: Vec<Self> = Vec::new();
        for (key, spec) in config.releases() {
            let release = Self::new(config, key, spec)?;
            if let Some(twin) = releases.iter().find(|other| other.id == release.id) {
                let message = format!("{key} and {} are both the release {}", twin.key, release.id);
                let place = config.place(&Config::release_path(key, "release"));
                return Err(place.error(with_hint(message, "give one of them another `release` or `namespace`")));
            }
            releases.push(release);
        }
        Ok(releases)
    }

    fn new(config: &'c Config, key: &'c str, spec: &'c spec::Chart) -> Result<Self> {
        let layers = config.values.get(key).map_or(&[][..], Vec::as_slice);
        let mut values = Table::new();
        for layer in layers {
            values::overlay(
                &mut values,
                values::from_documents(layer.nodes.clone()).map_err(|error| layer.source.error(error))?,
            );
        }
        let place = config.place(&Config::release_path(
            key,
            if spec.version.is_some() { "version" } else { "chart" },
        ));
        let origin = origin(config, key, spec).map_err(|error| place.error(error.context(key.to_owned())))?;
        let (name, namespace) = (
            spec.release.as_deref().unwrap_or(key),
            spec.namespace.as_deref().unwrap_or(key),
        );
        let needed = config
            .releases()
            .filter(|(other, _)| spec.needs.iter().any(|need| need == other));
        let needs = needed
            .map(|(other, spec)| UnitId::Release(identity(other, spec)))
            .collect();
        Ok(Self {
            id: UnitId::Release(identity(key, spec)),
            key,
            name,
            namespace,
            needs,
            spec,
            origin,
            values,
            layers,
            place,
            masker: &config.masker,
        })
    }

    pub fn release_id(&self) -> ReleaseId {
        identity(self.key, self.spec)
    }

    /// None for a local chart.
    pub fn remote(&self) -> Option<&Remote> {
        if let Origin::Remote(remote) = &self.origin {
            Some(remote)
        } else {
            None
        }
    }

    pub fn is_argocd(&self) -> bool {
        self.key == ARGOCD
    }

    /// What a pin was resolved against. A pin from anywhere else says nothing about this chart.
    pub fn source(&self) -> Value {
        match &self.origin {
            Origin::Remote(remote) => {
                json!([
                    remote.repository.as_str().trim_end_matches('/'),
                    remote.chart,
                    remote.digest
                ])
            }
            Origin::Local(_) => Value::Null,
        }
    }

    /// What Git would hold of this release.
    pub fn chart_and_values(&self, digest: &str) -> Value {
        json!([digest, self.name, self.namespace, self.values])
    }

    pub fn values_hash(&self, digest: &str, key: &Key) -> String {
        key.hash(&self.chart_and_values(digest))
    }

    fn admin_password(&self) -> Option<&str> {
        self.spec.admin_password.as_ref().map(Credential::expose)
    }

    /// Of everything from the config that the objects depend on.
    pub fn inputs_hash(&self, digest: &str, key: &Key) -> String {
        let own_settings = json!([self.spec.ignore, self.admin_password(), self.is_argocd()]);
        key.hash(&json!([self.chart_and_values(digest), own_settings]))
    }

    /// Whether the chart and the values are those of `record`.
    pub fn has_values_of(&self, record: &ReleaseRecord, digest: &str, key: &Key) -> bool {
        if let Some(values) = &record.values {
            return *values == self.values_hash(digest, key);
        }
        // Format 1 hashed them only together with these settings.
        let (ignore, password) = (&self.spec.ignore, self.admin_password());
        record.inputs
            == key.hash(&json!([
                digest,
                self.name,
                self.namespace,
                self.values,
                ignore,
                password
            ]))
    }

    /// The chart's digest and files. Loading them costs more, and a rerun doesn't need it.
    pub async fn fetch(&self, pin: Option<&Pin>) -> Result<(String, Files)> {
        let fetched = match &self.origin {
            Origin::Remote(remote) => {
                let fetched = remote
                    .fetch(pin)
                    .await
                    .and_then(|(pin, archive)| Ok((pin.digest, Chart::unpack(&archive)?)));
                fetched.with_context(|| format!("can't get the chart {} from {}", remote.chart, remote.repository))
            }
            Origin::Local(path) => self
                .read_local(path)
                .with_context(|| format!("can't read the chart {}", path.display())),
        };
        fetched.map_err(|error| self.place.error(error))
    }

    fn read_local(&self, path: &std::path::Path) -> Result<(String, Files)> {
        let files = Chart::read_files(path)?;
        if let Some(wanted) = &self.spec.digest {
            ensure!(path.is_file(), "a folder has no digest");
            let found = crate::cache::digest(&std::fs::read(path)?);
            ensure!(
                found == full_digest(wanted),
                "its digest is {found}, but the config says {wanted}"
            );
        }
        let mut hasher = Sha256::new();
        for part in files.iter().flat_map(|(name, content)| [name.as_bytes(), content]) {
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part);
        }
        Ok((format!("sha256:{}", hex::encode(hasher.finalize())), files))
    }

    pub fn load(&self, digest: String, files: Files) -> Result<Loaded> {
        let chart = Chart::load(files).map_err(|error| self.place.error(error.context("can't load the chart")))?;
        let version = chart.metadata.version.clone();
        if let (Origin::Local(_), Some(wanted)) = (&self.origin, &self.spec.version) {
            let is_wanted = wanted.parse::<helm::semver::Constraint>()?.allows(&version.parse()?) || *wanted == version;
            if !is_wanted {
                return Err(self
                    .place
                    .error(anyhow::anyhow!("the chart is version {version}, not {wanted}")));
            }
        }
        Ok(Loaded {
            pin: Pin { version, digest },
            chart,
        })
    }

    /// The objects as Helm would give them, test hooks left out.
    pub fn render(&self, chart: Chart, revision: u32, seed: Seed, cluster: &dyn ClusterView) -> Result<Rendered> {
        let mut findings = lint::before_render(self.layers, &self.values, &chart, self.is_argocd());
        // Plain text there is refused, and the error mustn't show it.
        if let Some(configs) = self.values.get("configs") {
            self.masker.add(configs.text("/secret/argocdServerAdminPassword"));
        }
        let release = helm::Installation {
            name: self.name.into(),
            namespace: self.namespace.into(),
            revision,
            seed,
            masker: self.masker.clone(),
        };
        let rendered = helm::render(chart, &self.values, &release, cluster)
            .with_context(|| format!("can't render {}", self.key))?;
        let mut objects = Vec::new();
        for document in rendered.documents {
            let role = match Hook::of(&document.body) {
                _ if !document.source.contains("/templates/") => Role::Prerequisite,
                Some(hook) if hook.events.iter().all(|event| *event == HookEvent::Test) => continue,
                hook => hook.map_or(Role::Resource, Role::Hook),
            };
            let found = Object::from_document(document.body, &document.source)?;
            objects.extend(found.into_iter().map(|object| Object {
                role: role.clone(),
                ..object
            }));
        }
        lint::after_render(self.layers, &objects, &mut findings);
        Ok(Rendered {
            objects,
            asked: rendered.asked,
            findings,
        })
    }
}

/// Apply needs a name. The revision makes it a new one for each upgrade, as the server's would be.
pub fn name_generated_hook(object: &mut Object, revision: u32) {
    let prefix = object.body.text("/metadata/generateName").to_owned();
    if object.id.name.is_empty() && !prefix.is_empty() && object.hook().is_some() {
        object.id.name = format!("{prefix}r{revision}");
        map_at(&mut object.body, &["metadata"]).insert("name".into(), object.id.name.as_str().into());
    }
}

fn origin(config: &Config, key: &str, spec: &spec::Chart) -> Result<Origin> {
    let chart = spec
        .chart
        .as_deref()
        .unwrap_or(if key == ARGOCD { ARGO_CHART } else { key });
    let (repository, chart) = match chart.rsplit_once('/').filter(|_| chart.starts_with("oci://")) {
        Some(reference) => reference,
        None if chart.contains("://") => {
            bail!(with_hint(
                "`chart` is a name or a path",
                "the URL goes under `repository`"
            ))
        }
        None => {
            let looks_like_path = chart.starts_with(['.', '/', '~']) || chart.ends_with(".tgz");
            // A bare name is a folder only when nothing says otherwise, so that a stray folder can't replace a chart.
            let is_folder =
                spec.chart.is_some() && (chart.contains('/') || spec.version.is_none()) && spec.repository.is_none();
            if looks_like_path || (is_folder && (chart.contains('/') || config.resolve_path(chart).exists())) {
                return Ok(Origin::Local(config.resolve_path(chart)));
            }
            let default = (key == ARGOCD).then_some(ARGO_REPOSITORY);
            (
                spec.repository
                    .as_deref()
                    .or(default)
                    .context("give a `repository`, or a path as `chart`")?,
                chart,
            )
        }
    };
    let version = spec
        .version
        .clone()
        .ok_or_else(|| with_hint("`version` is missing", "pin the chart, as in `version: 9.4.3`"))?;
    version.parse::<helm::semver::Constraint>()?;
    let repository = url::Url::parse(repository)
        .ok()
        .filter(|url| ["https", "http", "oci"].contains(&url.scheme()));
    let repository = repository.context("`repository` must be an https:// or oci:// URL")?;
    ensure!(
        !repository.authority().contains('@'),
        with_hint("the repository's URL holds a login", "use `username` and `password`")
    );
    ensure!(
        spec.username.is_some() == spec.password.is_some(),
        "`username` and `password` go together"
    );
    let login = spec
        .username
        .as_deref()
        .zip(spec.password.as_ref().map(Credential::expose_line));
    let ca_pem = spec
        .ca_file
        .as_deref()
        .map(|path| crate::config::read_file(&config.resolve_path(path)))
        .transpose()?;
    Ok(Origin::Remote(Box::new(Remote {
        repository,
        chart: chart.into(),
        version,
        digest: spec.digest.as_deref().map(full_digest),
        login: login.map(|(username, password)| Login {
            username: username.into(),
            password: password.into(),
        }),
        ca_pem: ca_pem.map(String::into_bytes),
    })))
}
