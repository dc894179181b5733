//! From the file as typed to one environment's settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::{Map, Value, json};

use super::decode::decode;
use super::renderer::{Renderer, code_in};
use super::source::Source;
use super::{ARGOCD, Config, check, contents, overlay, spec, variables};
use crate::secrets::masking::Masker;
use crate::secrets::stand_ins::StandIns;
use crate::support::error::{problem, with_hint};
use crate::yaml::{Kind, Node, Position};

/// How much of the config a command needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Everything,
    /// Only which bootstrap on which cluster, so that no other secret, variable or file has to be at hand.
    Target,
}

/// What the command line adds to the file.
#[derive(Default)]
pub struct Inputs {
    vars: Option<Value>,
    terraform: Option<Value>,
    masker: Masker,
}

impl Inputs {
    pub async fn read(
        var_files: &[PathBuf],
        vars: &[String],
        terraform_outputs: Option<&Path>,
        masker: &Masker,
    ) -> Result<Self> {
        let terraform = terraform_outputs
            .map(|path| variables::read_terraform_outputs(path, masker))
            .transpose()?;
        Ok(Self {
            vars: Some(variables::read_overrides(var_files, vars, masker).await?),
            terraform,
            masker: masker.clone(),
        })
    }

    /// The same, with other stand-ins for secrets. Terraform's outputs may have come from a pipe, so they are kept.
    pub async fn with_stand_ins(&self, var_files: &[PathBuf], vars: &[String], stand_ins: StandIns) -> Result<Self> {
        let again = Self::read(var_files, vars, None, &self.masker.with_stand_ins(stand_ins)).await?;
        Ok(Self {
            terraform: self.terraform.clone(),
            ..again
        })
    }
}

pub struct ConfigFile {
    source: Arc<Source>,
    folder: PathBuf,
    root: Node,
    environments: Node,
}

fn empty_map() -> Node {
    Node {
        kind: Kind::Map(Vec::new()),
        at: Position::default(),
    }
}

fn keep_only(node: Option<&mut Node>, keys: &[&str]) {
    if let Some(Node {
        kind: Kind::Map(entries),
        ..
    }) = node
    {
        entries.retain(|(key, _)| key.text().is_some_and(|key| keys.contains(&key)));
    }
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self> {
        let source = Source::read(path)?;
        let mut documents = source.parse()?.into_iter().filter(|document| !document.is_null());
        let Some(mut root) = documents.next() else {
            bail!(with_hint(
                format!("{} is empty", source.name),
                "the smallest config is `argocd: {version: 9.4.3}`"
            ));
        };
        if let Some(second) = documents.next() {
            return Err(source
                .at(second.at)
                .error(anyhow::anyhow!("the config must be one YAML document")));
        }
        overlay::normalise(&mut root).map_err(|error| source.error(error))?;
        check::top_level_keys(&root).map_err(|error| source.error(error))?;
        let environments = root.remove("environments").unwrap_or_else(empty_map);
        Ok(Self {
            source,
            folder: path.parent().unwrap_or(Path::new("")).into(),
            root,
            environments,
        })
    }

    pub fn environment_names(&self) -> Vec<&str> {
        self.environments
            .entries()
            .iter()
            .filter_map(|(name, _)| name.text())
            .collect()
    }

    /// Refuses an environment that would run against whichever cluster the shared part or the kubeconfig names.
    pub fn require_own_cluster(&self, environment: &str) -> Result<()> {
        let Some(own) = self.environments.get(environment) else {
            return Ok(());
        };
        let names_cluster = |cluster: &Node| {
            ["context", "eks"]
                .iter()
                .any(|key| cluster.get(key).is_some_and(|n| !n.is_null()))
        };
        // A shared target that is a template can differ for each environment.
        let shared = ["context", "eks"].map(|key| self.root.get("cluster").and_then(|cluster| cluster.get(key)));
        if own.get("cluster").is_some_and(names_cluster)
            || shared.into_iter().flatten().any(|node| !code_in(node).is_empty())
        {
            return Ok(());
        }
        let message = format!("the environment {environment} names no cluster of its own");
        let hint = "give it `cluster.context` or `cluster.eks`, or run it alone with -e";
        Err(self.source.at(own.at).error(with_hint(message, hint)))
    }

    pub async fn resolve(&self, environment: Option<&str>, inputs: &Inputs, scope: Scope) -> Result<Config> {
        let mut root = self.root.clone();
        if let Some(name) = environment {
            let Some(layer) = self.environments.get(name) else {
                let message = format!("{} has no environment `{name}`", self.source.name);
                return Err(problem(
                    message,
                    crate::support::suggest::hint(name, self.environment_names()),
                ));
            };
            overlay::apply_environment(&mut root, layer.clone());
        }
        let mut renderer = self.renderer(root.remove("secrets"), environment, inputs)?;
        let vars = root.remove("vars").unwrap_or_else(empty_map);
        if scope == Scope::Target {
            keep_only(Some(&mut root), &["name", "cluster", ARGOCD]);
            keep_only(root.get_mut("cluster"), &["context", "eks", "name", "environment"]);
            keep_only(
                root.get_mut(ARGOCD),
                &["namespace", "install", "eks_capability", "application"],
            );
        }
        let needed = (scope == Scope::Target).then(|| code_in(&root));
        set_vars(vars, inputs, needed.as_deref(), &mut renderer).await?;
        let mut cluster = root.remove("cluster").unwrap_or_else(empty_map);
        set_cluster(&mut cluster, environment, &mut renderer).await?;
        renderer.render(&mut root).await?;
        if let Kind::Map(entries) = &mut root.kind {
            entries.push((Node::from_json("cluster".into(), cluster.at), cluster));
        }
        expand_short_forms(&mut root);
        let spec: spec::File = decode(&root).map_err(|error| self.source.error(error))?;
        let mut config = Config::new(spec, environment, &renderer, root);
        let applications = contents::find_applications(&mut config, &mut renderer).await?;
        check::names(&config)?;
        if scope == Scope::Everything {
            check::settings(&config)?;
            contents::load(&mut config, &applications, &mut renderer).await?;
        }
        Ok(config)
    }

    fn renderer(&self, secrets: Option<Node>, environment: Option<&str>, inputs: &Inputs) -> Result<Renderer> {
        let secrets = secrets.unwrap_or_else(empty_map);
        let sources: BTreeMap<String, spec::SecretSource> =
            decode(&secrets).map_err(|error| self.source.error(error))?;
        let mut unread = BTreeMap::new();
        for ((name, source), node) in sources.iter().filter_map(|entry| Some((entry, secrets.get(entry.0)?))) {
            source.check().map_err(|error| self.source.at(node.at).error(error))?;
            unread.insert(name.clone(), node.clone());
        }
        let mut context = super::Context::new(&inputs.masker);
        context.set("env", environment.unwrap_or("dev").into());
        context.set("tf", inputs.terraform.clone().unwrap_or_else(|| json!({})));
        // Names without values, so that a misspelt one gets a suggestion. Each is read before a template uses it.
        let secrets: Map<String, Value> = unread.keys().map(|name| (name.clone(), Value::Null)).collect();
        context.set("secrets", secrets.clone().into());
        let (source, folder) = (self.source.clone(), self.folder.clone());
        Ok(Renderer {
            source,
            folder,
            context,
            account: Default::default(),
            unread,
            secrets,
            decrypted: Default::default(),
        })
    }
}

/// A variable is data, so a `{{ x }}` in it stays as it is. Only one that uses our own names is a template.
async fn set_vars(vars: Node, inputs: &Inputs, needed_by: Option<&str>, renderer: &mut Renderer) -> Result<()> {
    if !matches!(vars.kind, Kind::Map(_)) && !vars.is_null() {
        return Err(renderer
            .source
            .at(vars.at)
            .error(anyhow::anyhow!("`vars` must be a map")));
    }
    let is_ours = |code: &str| {
        let mut words = code.split(|c: char| !c.is_alphanumeric() && !"_.[".contains(c));
        let uses = |word: &str, root: &str| word.strip_prefix(root).is_some_and(|rest| rest.starts_with(['.', '[']));
        words.any(|word| word == "env" || ["vars", "tf", "secrets", "cluster"].iter().any(|root| uses(word, root)))
    };
    // Later variables use earlier ones, so going backwards finds all that the target depends on.
    let mut needed = needed_by.map(String::from);
    let mut entries = Vec::new();
    for (key, node) in vars.entries().iter().rev() {
        let (name, code) = (key.text().unwrap_or_default(), code_in(node));
        if !is_ours(&code) || needed.as_ref().is_none_or(|needed| needed.contains(name)) {
            needed = needed.map(|needed| needed + &code);
            entries.push((name, node.clone(), is_ours(&code)));
        }
    }
    let overrides = inputs.vars.clone().unwrap_or_else(|| json!({}));
    let mut values = overrides.clone();
    entries.reverse();
    entries.sort_by_key(|(_, _, is_template)| *is_template);
    for (name, mut node, is_template) in entries {
        if overrides.get(name).is_some_and(|value| !value.is_object()) {
            continue;
        } else if is_template {
            renderer.context.set("vars", values.clone());
            renderer.render(&mut node).await?;
        }
        values[name] = variables::from_node(&node);
        if let Some(top) = overrides.get(name) {
            variables::override_with(&mut values[name], top);
        }
    }
    renderer.context.set("vars", values);
    Ok(())
}

async fn set_cluster(cluster: &mut Node, environment: Option<&str>, renderer: &mut Renderer) -> Result<()> {
    // First who the cluster is, which the rest of the section and its secrets may depend on.
    let mut identity = cluster.clone();
    keep_only(Some(&mut identity), &["name", "environment", "context", "eks"]);
    for node in [&mut identity, cluster] {
        renderer.render(node).await?;
        let spec: spec::Cluster = decode(node).map_err(|error| renderer.source.error(error))?;
        let mut value = json!({"context": null, "eks": null, "addons": {}, "metadata": {}});
        for (key, field) in node.entries() {
            if let Some(key) = key.text() {
                value[key] = variables::from_node(field);
            }
        }
        value["name"] = spec.name.into();
        value["environment"] = spec.environment.as_deref().or(environment).unwrap_or("dev").into();
        renderer.context.set("cluster", value);
        renderer.account = spec.eks.map(|eks| eks.account()).unwrap_or_default();
    }
    Ok(())
}

/// Gives a path that stands alone its long form.
fn expand_short_forms(root: &mut Node) {
    for section in ["apps", "manifests"] {
        expand_list(root.get_mut(section));
    }
    if let Some(argocd) = root.get_mut(ARGOCD) {
        expand_release(argocd);
    }
    if let Some(Node {
        kind: Kind::Map(charts),
        ..
    }) = root.get_mut("charts")
    {
        for (_, chart) in charts {
            expand_release(chart);
        }
    }
}

fn expand_release(release: &mut Node) {
    expand_list(release.get_mut("manifests"));
    if let Some(application) = release.get_mut("application") {
        expand(application);
    }
}

fn expand_list(list: Option<&mut Node>) {
    if let Some(Node {
        kind: Kind::List(entries),
        ..
    }) = list
    {
        for entry in entries {
            expand(entry);
        }
    }
}

fn expand(entry: &mut Node) {
    if entry.text().is_some() && !entry.is_null() {
        entry.kind = Kind::Map(vec![(Node::from_json("path".into(), entry.at), entry.clone())]);
    }
}
