//! Random sequences of edits, by the config and by others, against what a fresh install would give.

use std::collections::{BTreeMap, BTreeSet};

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use reqwest::Method;
use serde_json::{Value, json};

use crate::NO_ARGOCD;
use crate::convergence::restore_from_backup;
use crate::gitops::documents;
use crate::testbed::{Cluster, Project, base64, items, text};

const STATE: &str = "secrets/argocd/argoboot-test";
const KINDS: [(&str, &str, &str); 4] = [
    ("configmaps", "v1", "ConfigMap"),
    ("secrets", "v1", "Secret"),
    ("services", "v1", "Service"),
    ("deployments", "apps/v1", "Deployment"),
];

struct Model<'m> {
    cluster: &'m Cluster,
    random: ChaCha8Rng,
    /// By the testbed's name for each.
    config: BTreeMap<String, Value>,
    /// The annotations that others have set.
    foreign: BTreeMap<String, BTreeSet<String>>,
    history: Vec<String>,
}

/// Each field that the config may set, with the values that it may have.
fn choices(kind: &str) -> Vec<(&'static str, Value)> {
    let mut choices = vec![("/metadata/labels", json!([{"a": "1"}, {"a": "2", "b": "1"}]))];
    choices.extend(match kind {
        "ConfigMap" | "Secret" => vec![(
            "/data",
            json!([{"a": base64("1")}, {"a": base64("2"), "b": base64("1")}]),
        )],
        "Service" => vec![
            ("/spec/selector", json!([{"a": "1"}, {"b": "1"}])),
            ("/spec/sessionAffinity", json!(["ClientIP", "None"])),
        ],
        _ => vec![
            ("/spec/replicas", json!([0, 2])),
            (
                "/spec/strategy",
                json!([{"type": "Recreate"}, {"rollingUpdate": {"maxSurge": 2}}]),
            ),
            ("/spec/template/spec/serviceAccountName", json!(["one", "two"])),
            (
                "/spec/template/spec/tolerations",
                json!([[{"key": "a"}], [{"key": "b"}, {"key": "a"}]]),
            ),
            (
                "/spec/template/spec/volumes",
                json!([[{"name": "v", "configMap": {"name": "a"}}], [{"name": "v", "secret": {"secretName": "a"}}]]),
            ),
            (
                "/spec/template/spec/containers/0/env",
                json!([[{"name": "A", "value": "1"}], [{"name": "A", "value": "2"}, {"name": "B", "value": "1"}]]),
            ),
            (
                "/spec/template/spec/containers/0/livenessProbe",
                json!([{"httpGet": {"port": 80}}, {"tcpSocket": {"port": 80}, "periodSeconds": 5}]),
            ),
        ],
    });
    choices
}

fn smallest(api_version: &str, kind: &str, name: &str) -> Value {
    let metadata = json!({"name": name, "annotations": {"fixed": "ours"}});
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    if kind == "Service" {
        object["spec"] = json!({"ports": [{"port": 80}]});
    } else if kind == "Deployment" {
        let pod = json!({"containers": [{"name": "main", "image": "registry.invalid/web:1"}]});
        let labels = json!({"app": name});
        object["spec"] = json!({"paused": true, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    }
    object
}

/// What has to be the same after any history.
fn settings(mut object: Value) -> Value {
    for (pointer, key) in [
        ("/spec", "clusterIP"),
        ("/spec", "clusterIPs"),
        ("/metadata/labels", "argoboot/bootstrap"),
    ] {
        if let Some(Value::Object(fields)) = object.pointer_mut(pointer) {
            fields.remove(key);
        }
    }
    let labels = object["metadata"]["labels"].as_object().cloned().unwrap_or_default();
    json!([
        labels,
        object["metadata"]["annotations"]["fixed"],
        object["spec"],
        object["data"]
    ])
}

impl Model<'_> {
    fn edit_config(&mut self) {
        let (plural, api_version, kind) = *KINDS.choose(&mut self.random).unwrap();
        let short_name = *["a", "b"].choose(&mut self.random).unwrap();
        let name = format!("{plural}/argocd/{short_name}");
        if self.config.len() > 1 && self.random.random_ratio(1, 12) {
            self.config.remove(&name);
            return self.history.push(format!("{name} leaves"));
        }
        let object = self
            .config
            .entry(name.clone())
            .or_insert_with(|| smallest(api_version, kind, short_name));
        for _ in 0..3 {
            let (pointer, values) = choices(kind).choose(&mut self.random).unwrap().clone();
            let (parent, key) = pointer.rsplit_once('/').unwrap();
            let fields = object.pointer_mut(parent).unwrap().as_object_mut().unwrap();
            match values.get(self.random.random_range(0..3)) {
                Some(value) => fields.insert(key.into(), value.clone()),
                None => fields.remove(key),
            };
        }
        self.history.push(format!("{name} becomes {object}"));
    }

    /// With `may_restore`, the state has to stay, since it alone can tell our fields in a restored object.
    fn meddle(&mut self, may_restore: bool) {
        let live: Vec<String> = self
            .config
            .keys()
            .filter(|name| self.cluster.find(name).is_some())
            .cloned()
            .collect();
        let Some(name) = live.choose(&mut self.random) else {
            return;
        };
        let annotate = |key: &str| {
            self.cluster
                .patch(name, "someone", json!({"metadata": {"annotations": {key: "theirs"}}}));
        };
        let what = match self.random.random_range(0..5) {
            0 => {
                let key = format!("foreign-{}", self.random.random_range(0..3));
                annotate(&key);
                self.foreign.entry(name.clone()).or_default().insert(key);
                "gets a foreign field"
            }
            1 => {
                annotate("fixed");
                "has a field of ours changed"
            }
            2 => {
                self.cluster.delete(name);
                self.foreign.remove(name);
                "is deleted"
            }
            _ if may_restore => {
                restore_from_backup(self.cluster, name);
                "is restored"
            }
            _ => {
                let _ = self.cluster.try_delete(STATE);
                "loses the state"
            }
        };
        self.history.push(format!("{name} {what}"));
    }

    fn check_run(&mut self, project: &Project) {
        let history = self.history.join("\n");
        project.write("all.yaml", documents(&self.config.values().collect::<Vec<&Value>>()));
        let mut foretold = BTreeSet::new();
        for object in items(&project.run("plan -o json").exits(0).json(), "/objects") {
            if object["action"] != "unchanged" && object["kind"] != "Namespace" {
                foretold.insert(format!(
                    "{}s/argocd/{}",
                    text(object, "/kind").to_lowercase(),
                    text(object, "/name")
                ));
            }
        }
        let up = || drop(project.run("up --no-wait --allow-destroy").exits(0));
        let mut written = self.cluster.audit.changed_during(up);
        written.retain(|name| !name.starts_with("namespaces/"));
        assert_eq!(written, Vec::from_iter(foretold), "after:\n{history}");

        self.foreign.retain(|name, _| self.config.contains_key(name));
        for (plural, ..) in KINDS {
            for name in ["a", "b"].map(|short_name| format!("{plural}/argocd/{short_name}")) {
                let live = self.cluster.find(&name);
                let Some(wanted) = self.config.get(&name) else {
                    assert_eq!(live, None, "after:\n{history}");
                    continue;
                };
                let live = live.unwrap();
                for key in self.foreign.get(&name).into_iter().flatten() {
                    assert_eq!(
                        live["metadata"]["annotations"][key], "theirs",
                        "{name} after:\n{history}"
                    );
                }
                assert_eq!(
                    settings(live),
                    settings(self.fresh(plural, wanted)),
                    "{name} after:\n{history}"
                );
            }
        }
        self.cluster.audit.assert_no_writes(up);
        self.history.push("up".into());
    }

    fn fresh(&self, plural: &str, object: &Value) -> Value {
        let path = format!("{}?dryRun=All", crate::testbed::api_path(&format!("{plural}/default")));
        self.cluster
            .send(Method::POST, &path, "application/json", object)
            .unwrap()
    }
}

/// ARGOBOOT_MODEL_SEEDS sets how many sequences are tried.
#[test]
fn any_history_ends_as_a_fresh_install_does() {
    let seeds: u64 = std::env::var("ARGOBOOT_MODEL_SEEDS").map_or(1, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let cluster = Cluster::start();
        let project = Project::on(&cluster, &format!("{NO_ARGOCD}manifests: [all.yaml]\n"));
        let mut model = Model {
            cluster: &cluster,
            random: ChaCha8Rng::seed_from_u64(seed),
            config: BTreeMap::new(),
            foreign: BTreeMap::new(),
            history: vec![format!("seed {seed}")],
        };
        for _ in 0..25 {
            let may_restore = model.random.random_ratio(2, 3);
            for _ in 0..model.random.random_range(0..4) {
                model.meddle(may_restore);
            }
            for _ in 0..model.random.random_range(1..5) {
                model.edit_config();
            }
            model.check_run(&project);
        }
    }
}
