//! A source's values, in Argo CD's order: files, then inline values, then parameters.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use globset::GlobBuilder;
use serde::Serialize;

use super::checkout::Checkout;
use super::model::AppSource;
use super::{Variables, directory};
use crate::config::files::{Documents, Reader};
use crate::config::{Source, read_file, sops};
use crate::support::error::with_hint;
use crate::yaml::Node;

/// What an Application tells Helm, beyond layers of values.
#[derive(Default, Serialize)]
pub struct HelmSettings {
    /// Weakest first.
    pub parameters: Vec<(String, Parameter)>,
    pub skips_crds: bool,
    pub skips_schema: bool,
    pub kube_version: Option<String>,
    pub api_versions: Vec<String>,
}

#[derive(Serialize)]
pub enum Parameter {
    Set(String),
    SetString(String),
    /// A file's content.
    Verbatim(String),
}

pub(super) struct Chart<'c> {
    pub source: &'c AppSource,
    pub node: &'c Node,
    pub file: &'c Arc<Source>,
    pub sources: &'c [&'c AppSource],
    pub checkout: &'c Checkout,
    pub variables: &'c Variables,
}

impl Chart<'_> {
    pub async fn read(&self, reader: Reader<'_>) -> Result<(Vec<Documents>, HelmSettings)> {
        let helm = self.source.helm.clone().unwrap_or_default();
        let paths = self
            .value_files(&helm.value_files, helm.ignore_missing_value_files)
            .await?;
        let mut layers = try_join_all(paths.iter().map(|path| reader.untemplated_file(path))).await?;
        // Argo CD doesn't merge these two.
        let object = self.node.get("helm").and_then(|helm| helm.get("valuesObject"));
        if let Some(object) = object.filter(|object| !object.is_null()) {
            layers.push(Documents {
                source: self.file.clone(),
                nodes: vec![object.clone()],
            });
        } else if let Some(text) = helm.values {
            let source = Source::secret(&format!("`helm.values` in {}", self.file.name), text);
            layers.push(Documents {
                nodes: source.parse()?,
                source,
            });
        }

        let mut settings = HelmSettings {
            parameters: Vec::new(),
            skips_crds: helm.skip_crds,
            skips_schema: helm.skip_schema_validation,
            kube_version: helm.kube_version.filter(|version| !version.is_empty()),
            api_versions: helm.api_versions,
        };
        for is_string in [false, true] {
            for parameter in helm
                .parameters
                .iter()
                .filter(|parameter| parameter.force_string == is_string)
            {
                let text = self
                    .variables
                    .substitute(parameter.value.as_deref().unwrap_or_default())?;
                let value = if is_string {
                    Parameter::SetString(text)
                } else {
                    Parameter::Set(text)
                };
                settings.parameters.push((parameter.name.clone(), value));
            }
        }
        for parameter in helm.file_parameters {
            let path = self.locate(&parameter.path).await?;
            let mut content = read_file(&path)?;
            let file = Source::secret(&path.display().to_string(), content.clone());
            if sops::is_encrypted(&file) {
                content = sops::open(file, reader.masker).await?.text.clone();
            }
            settings.parameters.push((parameter.name, Parameter::Verbatim(content)));
        }
        Ok((layers, settings))
    }

    async fn value_files(&self, names: &[String], ignores_missing: bool) -> Result<Vec<PathBuf>> {
        let located = try_join_all(names.iter().map(|name| self.locate(name))).await?;
        let mut paths: Vec<PathBuf> = Vec::new();
        for (name, path) in names.iter().zip(&located) {
            let mut found = if name.contains(['*', '?', '[']) {
                self.matching(path)?
            } else {
                vec![path.clone()]
            };
            found.retain(|path| path.is_file());
            ensure!(
                ignores_missing || !found.is_empty(),
                "the checkout has no values file {name}"
            );
            // One that is named by itself keeps that place.
            found.retain(|other| other == path || !(located.contains(other) || paths.contains(other)));
            paths.extend(found);
        }
        Ok(paths)
    }

    fn matching(&self, pattern: &Path) -> Result<Vec<PathBuf>> {
        let root = self.checkout.root()?;
        let start = pattern.ancestors().find(|folder| folder.is_dir()).unwrap_or(root);
        let glob = GlobBuilder::new(&pattern.strip_prefix(start)?.to_string_lossy())
            .literal_separator(true)
            .build()?;
        let (glob, mut paths) = (glob.compile_matcher(), directory::files_in(start, true, 0)?);
        paths.retain(|path| path.strip_prefix(start).is_ok_and(|inside| glob.is_match(inside)));
        Ok(paths)
    }

    async fn locate(&self, name: &str) -> Result<PathBuf> {
        // These are the schemes of helm-secrets, which decrypts with SOPS. The last part is the file.
        let name = match name.split_once("://") {
            Some((scheme, rest)) if scheme.starts_with("secrets") => rest.rsplit('?').next().unwrap_or(rest),
            Some(_) => bail!(with_hint(
                "a values file is a URL, and argoboot reads only the checkout",
                "commit the file"
            )),
            None => name,
        };
        if let Some((reference, path)) = name.strip_prefix('$').and_then(|rest| rest.split_once('/'))
            && !reference.contains("ARGOCD_")
        {
            let source = self.sources.iter().find(|source| source.r#ref == reference);
            let source = source.with_context(|| format!("no source has `ref: {reference}`"))?;
            return self
                .checkout
                .resolve(source, Path::new(""), &self.variables.substitute(path)?)
                .await;
        }
        // A chart's own values.yaml is its lowest layer anyway, but any other would have to be read from its archive.
        ensure!(
            self.source.remote_chart().is_none(),
            with_hint(
                format!("the values file {name} is inside the chart"),
                "keep it in Git, and name it through a source with a `ref`"
            )
        );
        self.checkout
            .resolve(
                self.source,
                Path::new(&self.source.path),
                &self.variables.substitute(name)?,
            )
            .await
    }
}
