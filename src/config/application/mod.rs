//! Reads a release from the Application that will manage it, as Argo CD's repo server would.

mod checkout;
mod directory;
mod helm;
mod model;
mod overlay;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use self::checkout::Checkout;
pub use self::helm::{HelmSettings, Parameter};
use self::model::{AppSource, Application};
use super::decode::decode;
use super::files::{self, Documents, Reader};
use super::renderer::Renderer;
use super::spec::ApplicationFile;
use super::{ARGOCD, Config, Contents, Place, Source, kustomize};
use crate::support::error::{problem, with_hint};
use crate::support::json::without_zeros;
use crate::yaml::{Kind, Node, Numbers};

/// An Application in a file.
pub struct Found {
    model: Application,
    /// In the order of `model.spec.all_sources()`.
    source_nodes: Vec<Node>,
    file: std::sync::Arc<Source>,
    place: Place,
}

/// What stands in the config for a release that has no `application`.
#[derive(Default)]
pub struct Resolved {
    pub repository: Option<String>,
    pub chart: Option<String>,
    pub version: Option<String>,
    pub contents: Contents,
}

/// Reads only the one file, which is enough to know the release's name and namespace.
pub async fn find(config: &Config, entry: &ApplicationFile, renderer: &mut Renderer) -> Result<Found> {
    let mut file = config.reader().file(&config.resolve_path(&entry.path)).await?;
    files::render_templates(std::iter::once(&mut file), renderer).await?;
    let field = |node: &Node, keys: &[&str]| {
        keys.iter()
            .try_fold(node, |node, key| node.get(key))?
            .text()
            .map(String::from)
    };
    let is_kind = |node: &Node, kind: &str| field(node, &["kind"]).as_deref() == Some(kind);
    let all: Vec<&Node> = file.nodes.iter().filter(|node| is_kind(node, "Application")).collect();
    let names: Vec<String> = all
        .iter()
        .map(|node| field(node, &["metadata", "name"]).unwrap_or_default())
        .collect();
    let index = match (&entry.name, all.len()) {
        (_, 0) if file.nodes.iter().any(|node| is_kind(node, "ApplicationSet")) => {
            let hint = "give the folder that it would deploy as `chart`, or under `argocd.manifests`";
            bail!(with_hint(
                format!("{} has an ApplicationSet, and argoboot runs no generator", entry.path),
                hint
            ))
        }
        (_, 0) => bail!("{} has no Application", entry.path),
        (None, 1) => 0,
        (None, _) => bail!(with_hint(
            format!("{} has several Applications: {}", entry.path, names.join(", ")),
            "choose one, as in `application: {path: ..., name: ...}`"
        )),
        (Some(wanted), _) => names.iter().position(|name| name == wanted).ok_or_else(|| {
            problem(
                format!("{} has no Application `{wanted}`", entry.path),
                crate::support::suggest::hint(wanted, names.iter().map(String::as_str)),
            )
        })?,
    };
    let mut node = all[index].clone();
    super::overlay::normalise(&mut node).map_err(|error| file.source.error(error))?;
    let model: Application = decode(&node).map_err(|error| file.source.error(error))?;
    let spec = node.get("spec");
    let source_nodes = match spec.and_then(|spec| spec.get("sources")).map(|list| &list.kind) {
        Some(Kind::List(nodes)) if !nodes.is_empty() => nodes.clone(),
        _ => spec.and_then(|spec| spec.get("source")).into_iter().cloned().collect(),
    };
    Ok(Found {
        model,
        source_nodes,
        place: file.source.at(node.at),
        file: file.source,
    })
}

/// Maps merge, null removes, and anything else replaces.
fn merge_patch(base: &mut Node, patch: &Node) {
    let (Kind::Map(entries), Kind::Map(changes)) = (&mut base.kind, &patch.kind) else {
        return *base = patch.clone();
    };
    for (key, value) in changes {
        if value.is_null() {
            entries.retain(|(name, _)| name.text() != key.text());
            continue;
        }
        match entries.iter_mut().find(|(name, _)| name.text() == key.text()) {
            Some((_, inner)) => merge_patch(inner, value),
            None => entries.push((key.clone(), value.clone())),
        }
    }
}

impl Found {
    /// The first that a source gives, which is that of the chart in any Application that `resolve` accepts.
    fn helm_setting(&self, pick: fn(&model::Helm) -> &String) -> Option<&str> {
        let given = self
            .model
            .spec
            .all_sources()
            .into_iter()
            .filter_map(|source| source.helm.as_ref())
            .map(pick);
        given.map(String::as_str).find(|text| !text.is_empty())
    }

    pub fn release(&self) -> &str {
        self.helm_setting(|helm| &helm.release_name)
            .unwrap_or(&self.model.metadata.name)
    }

    pub fn namespace(&self, key: &str) -> &str {
        let own = if key == ARGOCD {
            self.model.metadata.namespace.as_str()
        } else {
            ""
        };
        let candidates = [
            self.helm_setting(|helm| &helm.namespace).unwrap_or_default(),
            &self.model.spec.destination.namespace,
            own,
        ];
        candidates
            .into_iter()
            .find(|name| !name.is_empty())
            .unwrap_or(if key == ARGOCD { ARGOCD } else { "default" })
    }

    pub async fn resolve(&self, config: &Config, entry: &ApplicationFile) -> Result<Resolved> {
        if self.source_nodes.is_empty() {
            return Err(self.place.error(anyhow::anyhow!("this Application has no source")));
        }
        let checkout = Checkout::new(config, entry, &self.model.spec.all_sources());
        let mut resolved = Resolved::default();
        resolved.contents.has_no_chart = true;
        resolved.contents.object_namespace =
            Some(self.model.spec.destination.namespace.clone()).filter(|name| !name.is_empty());
        for node in &self.source_nodes {
            let added = self
                .add_source(node.clone(), &checkout, config.reader(), &mut resolved)
                .await;
            added.map_err(|error| self.file.at(node.at).error(error))?;
        }
        let has_content = !resolved.contents.has_no_chart || !resolved.contents.objects.is_empty();
        if !has_content {
            return Err(self.place.error(anyhow::anyhow!(
                "this Application's sources have no chart and no manifests"
            )));
        }
        Ok(resolved)
    }

    async fn add_source(
        &self,
        mut node: Node,
        checkout: &Checkout,
        reader: Reader<'_>,
        resolved: &mut Resolved,
    ) -> Result<()> {
        let mut source: AppSource = decode(&node).map_err(|error| self.file.error(error))?;
        let mut folder = None;
        if let Some((repository, chart)) = source.remote_chart() {
            ensure!(!source.target_revision.is_empty(), "a chart needs a `targetRevision`");
            (resolved.repository, resolved.chart) = (Some(repository), Some(chart));
            resolved.version = Some(source.target_revision.clone());
        } else if source.path.is_empty() && !source.r#ref.is_empty() {
            return Ok(());
        } else {
            let path = checkout.resolve(&source, Path::new(""), &source.path).await?;
            ensure!(path.is_dir(), "the checkout has no folder {}", source.path);
            for name in [
                ".argocd-source.yaml".to_owned(),
                format!(".argocd-source-{}.yaml", self.model.metadata.name),
            ] {
                if path.join(&name).is_file() {
                    for overrides in reader
                        .file(&path.join(name))
                        .await?
                        .nodes
                        .iter()
                        .filter(|node| !node.is_null())
                    {
                        merge_patch(&mut node, overrides);
                    }
                }
            }
            source = decode(&node).map_err(|error| self.file.error(error))?;
            folder = Some(path);
        }
        ensure!(
            source.plugin.is_none(),
            with_hint(
                "this source uses a plugin, which argoboot can't run",
                "give the folder under `argocd.manifests`, or the plugin's program as a `command` there"
            )
        );

        let variables = self.variables(&source);
        // Argo CD drops a block that has only defaults, before it tells the source's type.
        let settings = without_zeros(&node.clone().into_json(Numbers::Integer)?);
        let is_set = |key: &str| !settings[key].is_null();
        if let Some(folder) = &folder {
            let objects: &mut Vec<Documents> = &mut resolved.contents.objects;
            let is_detected = !is_set("helm") && !is_set("directory");
            if is_set("kustomize") || (is_detected && kustomize::file_in(folder).is_some()) {
                objects.extend(overlay::build(checkout.root()?, folder, &source, &variables, reader).await?);
                return Ok(());
            } else if !is_set("helm") && (is_set("directory") || !folder.join("Chart.yaml").is_file()) {
                objects.extend(directory::read(folder, &source.directory.unwrap_or_default(), reader).await?);
                return Ok(());
            }
            resolved.chart = Some(folder.display().to_string());
        }
        ensure!(
            std::mem::take(&mut resolved.contents.has_no_chart),
            with_hint(
                "this is the Application's second chart, and a release has one",
                "give each chart an Application of its own"
            )
        );
        let sources = self.model.spec.all_sources();
        let chart = helm::Chart {
            source: &source,
            node: &node,
            file: &self.file,
            sources: &sources,
            checkout,
            variables: &variables,
        };
        (resolved.contents.values, resolved.contents.helm) = chart.read(reader).await?;
        Ok(())
    }

    fn variables(&self, source: &AppSource) -> Variables {
        let (metadata, spec) = (&self.model.metadata, &self.model.spec);
        Variables(BTreeMap::from([
            ("ARGOCD_APP_NAME", metadata.name.clone()),
            ("ARGOCD_APP_NAMESPACE", spec.destination.namespace.clone()),
            ("ARGOCD_APP_PROJECT_NAME", spec.project.clone()),
            ("ARGOCD_APP_SOURCE_REPO_URL", source.repo_url.clone()),
            ("ARGOCD_APP_SOURCE_PATH", source.path.clone()),
            ("ARGOCD_APP_SOURCE_TARGET_REVISION", source.target_revision.clone()),
        ]))
    }
}

/// Argo CD's build environment.
struct Variables(BTreeMap<&'static str, String>);

impl Variables {
    /// As for Argo CD, `$$` is a dollar sign, and an unknown name is empty.
    fn substitute(&self, text: &str) -> Result<String> {
        let (mut out, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            out.push_str(before);
            let is_letter = |c: char| c.is_ascii_alphanumeric() || c == '_';
            let (name, length) = match after.strip_prefix('{') {
                Some(inner) => inner
                    .find('}')
                    .map(|end| (&inner[..end], end + 2))
                    .context("a `${` has no `}`")?,
                None if after.starts_with(|c: char| c.is_ascii_digit() || "*#$@!?-".contains(c)) => (&after[..1], 1),
                None => after
                    .split(|c| !is_letter(c))
                    .next()
                    .map_or(("", 0), |name| (name, name.len())),
            };
            ensure!(
                !name.starts_with("ARGOCD_APP_REVISION"),
                "${name} is the commit that Argo CD syncs, which isn't known yet"
            );
            out.push_str(if name == "$" || length == 0 {
                "$"
            } else {
                self.0.get(name).map_or("", String::as_str)
            });
            rest = &after[length..];
        }
        Ok(out + rest)
    }
}
