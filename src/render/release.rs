//! A chart from the config: where it comes from, its values, and its objects.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::chart_patches::{self, ChartPatch};
use super::chart_source::ChartSource;
use super::hook::Hook;
use super::{Object, Role, lint, sections, sync_hooks};
use crate::config::{ARGOCD, Config, Contents, Credential, Parameter, Place, spec};
use crate::helm::fetch::{Pin, Remote};
use crate::helm::values::{self, Table};
use crate::helm::{self, Asked, Chart, ClusterView, Files, Seed, set};
use crate::k8s::object::{Kind, ObjectId};
use crate::state::{HookEvent, Key, ReleaseId, ReleaseRecord, UnitId};
use crate::support::error::with_hint;
use crate::support::json::{Fields, map_at};

pub struct ConfiguredRelease<'c> {
    pub id: UnitId,
    /// Its key in the config.
    pub key: &'c str,
    pub name: &'c str,
    pub namespace: &'c str,
    pub needs: Vec<UnitId>,
    pub spec: &'c spec::Chart,
    pub config: &'c Config,
    pub contents: &'c Contents,
    origin: ChartSource,
    values: Table,
    /// Beside the chart's, or in place of a chart.
    objects: Vec<Object>,
    patches: Vec<ChartPatch>,
    place: Place,
}

/// A chart ready to render.
pub struct Loaded {
    pub pin: Pin,
    pub chart: Chart,
}

pub struct Rendered {
    pub objects: Vec<Object>,
    pub asked: Asked,
    pub findings: lint::Findings,
}

pub(super) fn identity(key: &str, spec: &spec::Chart) -> ReleaseId {
    ReleaseId {
        namespace: spec.namespace.as_deref().unwrap_or(key).into(),
        name: spec.release.as_deref().unwrap_or(key).into(),
    }
}

fn merged_values(contents: &Contents, place: &Place) -> Result<Table> {
    let mut merged = Table::new();
    for layer in &contents.values {
        let table = values::from_documents(layer.nodes.clone()).map_err(|error| layer.source.error(error))?;
        values::overlay(&mut merged, table);
    }
    for (name, parameter) in &contents.helm.parameters {
        let value = match parameter {
            Parameter::Set(text) => set::parse_value(text, false),
            Parameter::SetString(text) => set::parse_value(text, true),
            Parameter::Verbatim(text) => text.as_str().into(),
        };
        set::assign(&mut merged, name, value)
            .map_err(|error| place.error(error.context(format!("the parameter `{name}`"))))?;
    }
    Ok(merged)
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
        let contents = config.contents(key);
        let named_by = match (&spec.application, &spec.version) {
            (Some(_), _) => "application",
            (None, Some(_)) => "version",
            (None, None) => "chart",
        };
        let place = config.place(&Config::release_path(key, named_by));
        let origin = ChartSource::of(config, key, spec).map_err(|error| place.error(error.context(key.to_owned())))?;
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
            config,
            contents,
            origin,
            values: merged_values(contents, &place)?,
            objects: sections::objects_of(&contents.objects)?,
            patches: ChartPatch::all(&contents.patches)?,
            place,
        })
    }

    pub fn release_id(&self) -> ReleaseId {
        identity(self.key, self.spec)
    }

    /// None for a local chart.
    pub fn remote(&self) -> Option<&Remote> {
        if let ChartSource::Remote(remote) = &self.origin {
            Some(remote)
        } else {
            None
        }
    }

    pub fn is_argocd(&self) -> bool {
        self.key == ARGOCD
    }

    /// Then it is rendered as Argo CD will render it.
    pub fn is_from_application(&self) -> bool {
        self.spec.application.is_some()
    }

    /// Under `--no-secrets`.
    pub fn has_unknown_values(&self) -> bool {
        let masker = &self.config.masker;
        masker.stand_ins().is_some() && masker.is_in(&self.chart_and_values(""))
    }

    /// What a pin was resolved against. A pin from anywhere else says nothing about this chart.
    pub fn source(&self) -> Value {
        match &self.origin {
            ChartSource::Remote(remote) => {
                json!([
                    remote.repository.as_str().trim_end_matches('/'),
                    remote.chart,
                    remote.digest
                ])
            }
            ChartSource::Local(_) | ChartSource::None => Value::Null,
        }
    }

    /// What Git would hold of this release.
    pub fn chart_and_values(&self, digest: &str) -> Value {
        match self.origin {
            ChartSource::None => json!([self.name, self.namespace, self.plain_bodies()]),
            _ => json!([digest, self.name, self.namespace, self.values]),
        }
    }

    fn plain_bodies(&self) -> Vec<&Value> {
        self.objects.iter().map(|object| &object.body).collect()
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
        let patches: Vec<Value> = self.patches.iter().map(ChartPatch::as_input).collect();
        let of_application = json!([
            self.is_from_application(),
            self.contents.helm,
            self.contents.object_namespace
        ]);
        let of_objects = json!([self.spec.crds_only, patches, self.plain_bodies()]);
        key.hash(&json!([
            self.chart_and_values(digest),
            own_settings,
            of_application,
            of_objects
        ]))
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
        self.origin
            .fetch(self.spec, pin)
            .await
            .map_err(|error| self.place.error(error))
    }

    /// Adds to what `fetch` gave, once it is known that the chart has to be rendered.
    pub async fn complete(&self, files: &mut Files) -> Result<()> {
        let completed = self.origin.complete(files, self.config, self.spec).await;
        completed.map_err(|error| self.place.error(error))
    }

    pub fn load(&self, digest: String, files: Files) -> Result<Loaded> {
        let chart = Chart::load(files).map_err(|error| self.place.error(error.context("can't load the chart")))?;
        let version = chart.metadata.version.clone();
        if let (ChartSource::Local(_), Some(wanted)) = (&self.origin, &self.spec.version) {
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
        let mut findings = lint::before_render(&self.contents.values, &self.values, &chart, self.is_argocd());
        // Plain text there is refused, and the error mustn't show it.
        if let Some(configs) = self.values.get("configs") {
            self.config
                .masker
                .add(configs.text("/secret/argocdServerAdminPassword"));
        }
        let release = helm::Installation {
            name: self.name.into(),
            namespace: self.namespace.into(),
            // Argo CD renders every sync as a first install.
            revision: if self.is_from_application() { 1 } else { revision },
            seed,
            skips_schema: self.contents.helm.skips_schema || self.has_unknown_values(),
            masker: self.config.masker.clone(),
        };
        let rendered = helm::render(chart, &self.values, &release, cluster)
            .with_context(|| format!("can't render {}", self.key))?;
        let mut objects = Vec::new();
        for document in rendered.documents {
            let role = match Hook::of(&document.body) {
                _ if !document.source.contains("/templates/") && self.contents.helm.skips_crds => continue,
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
        lint::after_render(&self.contents.values, &objects, &mut findings);
        self.add_plain_objects(&mut objects);
        if self.spec.crds_only {
            self.keep_only_crds(&mut objects)?;
        }
        Ok(Rendered {
            objects,
            asked: rendered.asked,
            findings,
        })
    }

    fn add_plain_objects(&self, objects: &mut Vec<Object>) {
        for mut object in self.objects.iter().cloned() {
            match Hook::of(&object.body) {
                Some(hook) if hook.events.iter().all(|event| *event == HookEvent::Test) => continue,
                hook => object.role = hook.map_or(Role::Resource, Role::Hook),
            }
            objects.push(object);
        }
        if self.is_from_application() || self.contents.has_no_chart {
            objects.retain_mut(sync_hooks::translate);
        }
        if self.is_from_application() {
            // Of an object that an Application has twice, Argo CD takes the last.
            let default = self.contents.object_namespace.as_deref().unwrap_or(self.namespace);
            let mut seen = BTreeSet::new();
            objects.reverse();
            objects.retain(|Object { id, .. }| {
                let namespace = if id.namespace.is_empty() {
                    default
                } else {
                    &id.namespace
                };
                id.name.is_empty() || seen.insert(ObjectId::new(&id.api_version, &id.kind, namespace, &id.name))
            });
            objects.reverse();
        }
    }

    fn keep_only_crds(&self, objects: &mut Vec<Object>) -> Result<()> {
        objects.retain(|object| object.id.is(Kind::Crd));
        if objects.is_empty() {
            let hint = "many charts leave them out unless a value such as `crds.enabled` is set";
            return Err(self.place.error(with_hint(
                format!("{} has `crds_only`, and its chart renders no CRD", self.key),
                hint,
            )));
        }
        for crd in objects {
            crd.role = Role::Resource;
        }
        Ok(())
    }

    pub async fn patch(&self, objects: &mut Vec<Object>) -> Result<()> {
        if !self.patches.is_empty() {
            *objects = chart_patches::apply(std::mem::take(objects), &self.patches, &self.config.masker).await?;
        }
        Ok(())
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
