//! `init --from-cluster`: a config that describes a live install, so that adopting it changes nothing.

mod clusters;
mod objects;
mod repositories;

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::{Map, Value, json};

use crate::argocd::{Apps, Home, TYPE_LABEL};
use crate::cluster::{Api, Detail};
use crate::k8s::object::{Kind, OWNER_LABEL, ObjectId};
use crate::live::ownership::{describe_owner, is_installer, main_entries};
use crate::migrate::helm_records::HelmRelease;
use crate::migrate::secret_references::{References, as_template, to_file};
use crate::migrate::terraform;
use crate::support::error::with_hint;
use crate::support::json::{Fields, map_at};
use crate::yaml::{self, Dialect};

pub struct Imported {
    /// The text of `argoboot.yaml`.
    pub config: String,
    /// The files that it names, by path.
    pub files: Vec<(String, String)>,
    pub notes: Vec<String>,
}

struct Importer<'i> {
    api: &'i Api,
    namespace: &'i str,
    apps: Apps,
    release: String,
    config: Value,
    files: Vec<(String, String)>,
    notes: Vec<String>,
    references: References,
}

/// A `context` that the user named goes into the config, so that the next command reaches the same cluster.
pub async fn run(
    api: &Api,
    namespace: &str,
    context: Option<&str>,
    terraform_state: Option<&Path>,
) -> Result<Imported> {
    let terraform_state = terraform::read_state(terraform_state)?;
    api.discover().await?;
    let (release, files, notes, references) = Default::default();
    let home = Home {
        namespace: namespace.into(),
        cluster_name: None,
        is_ours: true,
    };
    let apps = Apps::read(api, &home, &[]).await?;
    let mut importer = Importer {
        api,
        namespace,
        apps,
        release,
        config: json!({}),
        files,
        notes,
        references,
    };
    match &terraform_state {
        Some(state) => importer.references.detector.sensitive = terraform::sensitive_values(state),
        None => importer.ask_for_terraform_state().await?,
    }
    importer.release(terraform_state.as_ref()).await?;
    importer.repositories().await?;
    importer.clusters().await?;
    importer.apps().await?;
    importer.name_the_rest().await?;
    let Importer {
        mut config,
        files,
        mut notes,
        references,
        ..
    } = importer;
    if let Some(name) = context {
        config["cluster"]["context"] = name.into();
    }
    for (name, place) in &references.found {
        let variable = format!("ARGOBOOT_{}", name.to_uppercase());
        config["secrets"][name] = json!({"env": variable});
        notes.push(format!("set {variable} to the value of {place}"));
    }
    // In the config, each string is a template of its own.
    fn templates(value: &mut Value) {
        match value {
            Value::String(text) => *text = as_template(text),
            Value::Object(entries) => {
                for inner in entries.values_mut() {
                    templates(inner);
                }
            }
            Value::Array(items) => {
                for inner in items {
                    templates(inner);
                }
            }
            _ => {}
        }
    }
    templates(&mut config);
    let sections = ["secrets", "cluster", "argocd", "repositories", "clusters", "apps"]
        .into_iter()
        .filter(|key| !config[key].is_null());
    let sections: Vec<String> = sections
        .map(|key| yaml::emit(&json!({key: config[key]}), Dialect::Pretty))
        .collect();
    Ok(Imported {
        config: sections.join("\n"),
        files,
        notes,
    })
}

/// An object's labels or annotations, less those that tools add.
fn own_keys(object: &Value, pointer: &str) -> Map<String, Value> {
    let is_added = |key: &str| {
        [
            "meta.helm.sh/",
            "kubectl.kubernetes.io/",
            "argocd.argoproj.io/refresh",
            "argocd.argoproj.io/tracking-id",
            "notified.notifications",
        ]
        .iter()
        .any(|start| key.starts_with(start))
            || [TYPE_LABEL, OWNER_LABEL, "app.kubernetes.io/managed-by"].contains(&key)
    };
    object
        .entries(pointer)
        .filter(|(key, _)| !is_added(key))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

impl Importer<'_> {
    async fn ask_for_terraform_state(&mut self) -> Result<()> {
        let settings = ObjectId::new("v1", "ConfigMap", self.namespace, "argocd-cm");
        if self
            .api
            .get(&settings, Detail::Metadata)
            .await?
            .is_some_and(|live| terraform::has_written(&live))
        {
            let note = "Terraform installed this, and only its state tells what it marks as sensitive: before you commit these files, write them again with --tf-state";
            self.notes.push(note.into());
        }
        Ok(())
    }

    async fn release(&mut self, terraform_state: Option<&Value>) -> Result<()> {
        let releases = HelmRelease::list(self.api, self.namespace, None).await?;
        let mut found = releases
            .iter()
            .filter_map(|release| Some((release, release.current().ok()?)));
        let version = if let Some((release, mut revision)) =
            found.find(|(_, revision)| revision.chart.metadata["name"] == "argo-cd")
        {
            self.release = release.name.clone();
            for secret in revision.secrets() {
                self.references.detector.learn_secret(&secret);
            }
            if revision.config.entries("").next().is_some() {
                self.references.replace(
                    &mut revision.config,
                    &format!("`helm -n {} get values {}`", self.namespace, release.name),
                );
                let (path, text) = to_file("values", &revision.config);
                self.config["argocd"]["values"] = json!([path]);
                self.files.push((path, text));
            }
            revision.chart.metadata.text("/version").to_owned()
        } else if let Some(version) = self.release_from_labels().await? {
            version
        } else {
            return self.plain_install().await;
        };
        match terraform_state.and_then(|state| terraform::chart_repository(state, self.namespace, &self.release)) {
            Some(repository) => {
                let mut settings = json!({"repository": repository});
                self.references.replace(&mut settings, "Terraform's helm_release");
                self.config["argocd"]["repository"] = settings["repository"].take();
            }
            None => self.notes.push(
                "the chart's repository is unknown, as the cluster has no record of it: if it isn't Argo CD's own, set `argocd.repository`".into(),
            ),
        }
        for other in releases.iter().filter(|other| other.name != self.release) {
            // As gitops-bridge installs its root apps, which are imported as files.
            let is_app = |body: Value| ObjectId::of(&body).known_kind().is_argocd_resource();
            if other.current().is_ok_and(|revision| revision.objects().all(is_app)) {
                continue;
            }
            self.notes.push(format!(
                "the Helm release {other} is left out: add it under `charts` if Argo CD needs it"
            ));
        }
        let settings = [
            ("version", version.as_str()),
            ("release", &self.release),
            ("namespace", self.namespace),
        ];
        map_at(&mut self.config, &["argocd"]).extend(settings.map(|(key, value)| (key.into(), value.into())));
        Ok(())
    }

    /// For the output of `helm template`, which leaves no record. Returns the chart's version, if there was one.
    async fn release_from_labels(&mut self) -> Result<Option<String>> {
        let id = ObjectId::new("v1", "ConfigMap", self.namespace, "argocd-cm");
        let settings = self.api.get(&id, Detail::Metadata).await?;
        let Some(settings) = settings else {
            bail!(with_hint(
                format!("there is no Argo CD in the namespace {}", self.namespace),
                "pass -n"
            ));
        };
        let version = settings
            .label("helm.sh/chart")
            .and_then(|chart| chart.strip_prefix("argo-cd-"));
        let Some((version, release)) = version.zip(settings.label("app.kubernetes.io/instance")) else {
            return Ok(None);
        };
        self.release = release.into();
        self.notes.push(
            "Helm has no record of this install, so its values are unknown: add them under `argocd.values`".into(),
        );
        Ok(Some(version.into()))
    }

    /// The objects apart from the release, less those that something generates or syncs. Such a Secret is named, since
    /// a new cluster needs it before Argo CD can sync anything.
    async fn standalone(&mut self, all: &ObjectId, selector: &str) -> Result<Vec<Value>> {
        let mut found = Vec::new();
        for object in self.api.list(all, selector, Detail::Full).await? {
            let id = all.named(object.name());
            if object.annotation("meta.helm.sh/release-name") == Some(&self.release) {
                continue;
            }
            let keeper = match (
                object.items("/metadata/ownerReferences").first(),
                self.apps.syncer(&id, &object),
            ) {
                (Some(owner), _) => format!("the {} {} makes it", owner.text("/kind"), owner.text("/name")),
                (None, Some(application)) => format!("the Application {} syncs it", application.name),
                (None, None) => {
                    found.push(object);
                    continue;
                }
            };
            if id.is(Kind::Secret) {
                self.leave_out(&id, &keeper);
            }
        }
        Ok(found)
    }

    fn leave_out(&mut self, id: &ObjectId, reason: &str) {
        self.notes.push(format!("{id} is left out: {reason}"));
    }

    async fn apps(&mut self) -> Result<()> {
        let mut paths = Vec::new();
        for all in ["AppProject", "Application", "ApplicationSet"]
            .map(|kind| ObjectId::all("argoproj.io/v1alpha1", kind, self.namespace))
        {
            for app in self.standalone(&all, "").await? {
                if !main_entries(&app).any(|entry| is_installer(entry.text("/manager"))) {
                    // Argo CD makes that project by itself.
                    if !all.is(Kind::AppProject) || app.name() != "default" {
                        self.leave_out(&all.named(app.name()), &describe_owner(&app));
                    }
                    continue;
                }
                let finalizers = app
                    .items("/metadata/finalizers")
                    .iter()
                    .filter(|name| name.text("").starts_with("resources-finalizer"));
                let mut metadata = json!({
                    "name": app.name(), "namespace": self.namespace, "finalizers": finalizers.collect::<Vec<&Value>>(),
                    "labels": own_keys(&app, "/metadata/labels"), "annotations": own_keys(&app, "/metadata/annotations"),
                });
                map_at(&mut metadata, &[]).retain(|_, value| *value != json!({}) && *value != json!([]));
                let mut body =
                    json!({"apiVersion": all.api_version, "kind": all.kind, "metadata": metadata, "spec": app["spec"]});
                self.references
                    .replace(&mut body["spec"], &format!("the spec of {}", all.named(app.name())));
                let (path, text) = to_file(&format!("apps/{}-{}", all.kind.to_lowercase(), app.name()), &body);
                paths.push(path.clone());
                self.files.push((path, text));
            }
        }
        self.config["apps"] = if paths.is_empty() { Value::Null } else { paths.into() };
        Ok(())
    }
}
