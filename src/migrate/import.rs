//! `init --from-cluster`: a config that describes a live install, so that adopting it changes nothing.

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::{Map, Value, json};

use crate::argocd::{Apps, Home, IN_CLUSTER, TYPE_LABEL};
use crate::cluster::{Api, Detail};
use crate::error::with_hint;
use crate::json::{Fields, map_at, without_zeros};
use crate::live::ownership::{is_installer, main_entries};
use crate::migrate::helm_records::HelmRelease;
use crate::migrate::secret_references::{References, as_template, to_file};
use crate::migrate::terraform;
use crate::object::{OWNER_LABEL, ObjectId};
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
    importer.release().await?;
    importer.clusters().await?;
    importer.apps().await?;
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
            _ => {}
        }
    }
    templates(&mut config);
    let sections = ["secrets", "cluster", "argocd", "clusters", "apps"]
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

    async fn release(&mut self) -> Result<()> {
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
        } else {
            self.release_from_labels().await?
        };
        let settings = [
            ("version", version.as_str()),
            ("release", &self.release),
            ("namespace", self.namespace),
        ];
        map_at(&mut self.config, &["argocd"]).extend(settings.map(|(key, value)| (key.into(), value.into())));
        Ok(())
    }

    /// For the output of `helm template`, which leaves no record. Returns the chart's version.
    async fn release_from_labels(&mut self) -> Result<String> {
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
            bail!(with_hint(
                "this Argo CD wasn't installed from the argo-cd chart",
                "use `argocd.install: false`, and list its manifests under `manifests`"
            ));
        };
        self.release = release.into();
        self.notes.push(
            "Helm has no record of this install, so its values are unknown: add them under `argocd.values`".into(),
        );
        Ok(version.into())
    }

    /// What an installer made apart from the release, and that nothing else generates or syncs.
    async fn standalone(&self, all: &ObjectId, selector: &str) -> Result<Vec<Value>> {
        let mut objects = self.api.list(all, selector, Detail::Full).await?;
        objects.retain(|object| {
            main_entries(object).any(|entry| is_installer(entry.text("/manager")))
                && object.annotation("meta.helm.sh/release-name") != Some(&self.release)
                && object.items("/metadata/ownerReferences").is_empty()
                && self.apps.syncer(&all.named(object.name()), object).is_none()
        });
        Ok(objects)
    }

    async fn clusters(&mut self) -> Result<()> {
        for secret in self
            .standalone(
                &ObjectId::all("v1", "Secret", self.namespace),
                &format!("{TYPE_LABEL}=cluster"),
            )
            .await?
        {
            let [name, server, settings] =
                ["name", "server", "config"].map(|key| secret.secret_text(key).unwrap_or_default());
            let settings: Value = serde_json::from_str(&settings).unwrap_or_default();
            let is_hub = server.trim_end_matches('/') == IN_CLUSTER;
            let has_other_keys = secret
                .entries("/data")
                .any(|(key, _)| !["name", "server", "config"].contains(&key.as_str()));
            let is_expressible = !has_other_keys && crate::config::names::check_dotted(&name, 63).is_ok();
            let cluster = match (is_expressible, is_hub) {
                (false, _) => None,
                (true, true) => Some(json!({"name": name})),
                (true, false) => self.access(&secret, &settings, &server),
            };
            let Some(mut cluster) = cluster else {
                self.notes.push(format!(
                    "the cluster secret {} has settings that the config can't express, so it is left out",
                    secret.name()
                ));
                continue;
            };
            let environment = secret.label("environment").unwrap_or("dev");
            cluster["environment"] = environment.into();
            let implied = json!({"cluster_name": name, "environment": environment, "enable_argocd": "true"});
            for (section, pointer) in [("addons", "/metadata/labels"), ("metadata", "/metadata/annotations")] {
                let mut keys = own_keys(&secret, pointer);
                keys.retain(|key, value| implied[key] != *value || (section == "metadata" && key == "enable_argocd"));
                if !keys.is_empty() {
                    cluster[section] = keys.into();
                }
            }
            if let Some(annotations) = cluster.get_mut("metadata") {
                self.references
                    .replace(annotations, &format!("the annotations of the Secret {}", secret.name()));
            }
            *if is_hub {
                &mut self.config["cluster"]
            } else {
                &mut self.config["clusters"][name]
            } = cluster;
        }
        Ok(())
    }

    fn access(&mut self, secret: &Value, settings: &Value, server: &str) -> Option<Value> {
        let tls = &settings["tlsClientConfig"];
        let is_known =
            |(key, _): (&String, &Value)| ["tlsClientConfig", "awsAuthConfig", "bearerToken"].contains(&key.as_str());
        let has_unknown_keys = !without_zeros(settings).entries("").all(is_known);
        if has_unknown_keys || tls["insecure"] == true || !tls.text("/serverName").is_empty() {
            return None;
        }
        let mut reference = |pointer: &str, label: &str| {
            let place = format!(
                "{} in the `config` of the Secret {}",
                pointer[1..].replace('/', "."),
                secret.name()
            );
            (!settings.text(pointer).is_empty())
                .then(|| self.references.add(&format!("{} {label}", secret.name()), &place))
        };
        let aws = &settings["awsAuthConfig"];
        Some(without_zeros(&json!({
            "server": server, "ca": tls["caData"], "client_cert": tls["certData"],
            "eks": {"name": aws["clusterName"], "role_arn": aws["roleARN"]},
            "token": reference("/bearerToken", "token"),
            "client_key": reference("/tlsClientConfig/keyData", "key"),
        })))
    }

    async fn apps(&mut self) -> Result<()> {
        let mut paths = Vec::new();
        for all in ["AppProject", "Application", "ApplicationSet"]
            .map(|kind| ObjectId::all("argoproj.io/v1alpha1", kind, self.namespace))
        {
            for app in self.standalone(&all, "").await? {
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
