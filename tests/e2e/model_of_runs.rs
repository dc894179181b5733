//! Random sequences of runs: plain, from a saved plan, failed and rolled back, and `down`.

use std::collections::BTreeSet;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::convergence::deployment;
use crate::rollback_safety::{PASSWORD, claims, database, failing_hook};
use crate::testbed::{Cluster, Outcome, Project, items, text};
use crate::{NO_ARGOCD, config_map, stored_state};

const ROUNDS: usize = 8;
const PATCH: &str =
    "patches: [{target: {kind: ConfigMap, name: theirs, namespace: default}, patch: {data: {b: one}}}]\n";

struct Model<'m> {
    cluster: &'m Cluster,
    project: Project,
    random: ChaCha8Rng,
    /// The chart's database, settings and Deployment, and then the config's patch.
    parts: [String; 4],
    /// What a run has said that it leaves in the cluster.
    released: BTreeSet<String>,
    history: Vec<String>,
}

/// As the testbed names objects.
fn address(id: &Value) -> String {
    let plural = text(id, "/kind").to_lowercase() + "s";
    [&plural, text(id, "/namespace"), text(id, "/name")]
        .join("/")
        .replace("//", "/")
}

impl Model<'_> {
    fn edit(&mut self) {
        let with_password = |replicas: u32, policy: &str| PASSWORD.to_owned() + &database(replicas, policy);
        let choices = [
            vec![
                String::new(),
                with_password(1, "Retain"),
                with_password(2, "Retain"),
                with_password(1, "Delete"),
                with_password(2, "Delete"),
            ],
            ["{a: one}", "{a: two}", "{a: three}\nimmutable: true"]
                .map(|data| config_map("settings", data))
                .into(),
            vec![
                String::new(),
                deployment("replicas: 0,", "", ""),
                deployment("replicas: 0, strategy: {type: Recreate},", "", ""),
            ],
            vec![String::new(), PATCH.into()],
        ];
        for (part, choices) in self.parts.iter_mut().zip(choices) {
            if self.random.random_bool(0.6) {
                part.clone_from(choices.choose(&mut self.random).unwrap());
            }
        }
    }

    fn write(&mut self, hook: &str) {
        let template = config_map("fixed", "{}") + &self.parts[..3].concat() + hook;
        let config = format!("{NO_ARGOCD}charts: {{c: {{chart: ./c}}}}\n{}", self.parts[3]);
        self.project
            .write("argoboot.yaml", &config)
            .chart("c", "1.0.0", &template);
        self.history.push(format!("{config}{}", template.replace("\n ", "")));
    }

    /// Also returns the objects that it wrote.
    fn run(&mut self, arguments: &str) -> (Outcome, Vec<String>) {
        let mut outcome = None;
        let written = self
            .cluster
            .audit
            .changed_during(|| outcome = Some(self.project.run(arguments)));
        self.history.push(format!("$ {arguments}"));
        (outcome.unwrap(), written)
    }

    /// Returns what was listed, what was written, and whether the loss of a volume was agreed to.
    fn up(&mut self, fails: bool) -> (BTreeSet<String>, Vec<String>, bool) {
        self.write(&if fails { failing_hook() } else { String::new() });
        let plan = self.project.run("plan -o json --out saved").exits(0).json();
        let mut listed: BTreeSet<String> = items(&plan, "/hooks").iter().map(address).collect();
        for object in items(&plan, "/objects") {
            match text(object, "/action") {
                "keep" => self.released.insert(address(object)),
                "unchanged" => false,
                _ => listed.insert(address(object)),
            };
        }
        let mut arguments = String::from("up --timeout 1m");
        for harm in items(&plan, "/harms") {
            let object = ["/kind", "/namespace", "/name"]
                .map(|field| text(harm, field))
                .join("/");
            arguments += &format!(" --allow-destroy={object}");
        }
        for (flag, is_given) in [
            (" --plan saved", self.random.random_bool(0.4)),
            (" --allow-destroy", self.random.random_bool(0.4)),
            (" --rollback-on-failure", fails),
        ] {
            arguments += if is_given { flag } else { "" };
        }
        let (outcome, written) = self.run(&arguments);
        self.history.push(outcome.to_string());
        let is_as_expected = outcome.code == Some(fails.into()) && outcome.to_string().contains("Rolled back") == fails;
        assert!(is_as_expected, "after:\n{}", self.history.join("\n"));
        (
            listed,
            written,
            items(&plan, "/harms").iter().any(|harm| harm["harm"] == "volumes"),
        )
    }

    fn down(&mut self) -> (BTreeSet<String>, Vec<String>, bool) {
        let (outcome, written) = self.run("down --yes -o json --timeout 1m");
        let report = outcome.exits(0).json();
        self.released.extend(items(&report, "/kept").iter().map(address));
        let listed = items(&report, "/removed")
            .iter()
            .chain(items(&report, "/kept"))
            .map(address);
        (listed.collect(), written, false)
    }

    fn round(&mut self) {
        let cluster = self.cluster;
        let password = || cluster.find("secrets/c/db").map(|secret| secret["data"].clone());
        let (volumes, old_password, old_parts) = (claims(cluster), password(), self.parts.clone());
        self.edit();
        let kind = self.random.random_range(0..7);
        let (listed, written, may_lose_volumes) = if kind == 0 { self.down() } else { self.up(kind <= 3) };
        if kind <= 2 {
            self.parts = old_parts;
        }

        let history = self.history.join("\n");
        for object in written.iter().filter(|object| *object != "namespaces/argocd") {
            assert!(listed.contains(object), "{object} wasn't listed, after:\n{history}");
        }
        // A claim goes a moment after its pod.
        let replicas = cluster
            .find("statefulsets/c/db")
            .map_or(json!(0), |set| set["spec"]["replicas"].clone());
        crate::testbed::eventually("the pods to settle", || {
            (cluster.list("pods/c", "app=db").len() == replicas).then_some(())
        });
        let left = claims(cluster);
        assert!(
            may_lose_volumes || volumes.iter().all(|uid| left.contains(uid)),
            "a volume is gone, after:\n{history}"
        );
        assert!(
            volumes.is_empty() || password() == old_password,
            "the password is gone, after:\n{history}"
        );
        assert!(
            left.is_empty() || password().is_some(),
            "a volume has no password, after:\n{history}"
        );
        self.check_inventory(&history);
    }

    fn check_inventory(&self, history: &str) {
        let mut recorded = BTreeSet::new();
        if self.cluster.find("secrets/argocd/argoboot-test").is_some() {
            let state: Value = serde_json::from_str(&stored_state(self.cluster, "test")).unwrap();
            for unit in state["units"].as_object().unwrap().values() {
                recorded.extend(items(unit, "/objects").iter().map(|entry| address(&entry["id"])));
            }
        }
        let mut live = BTreeSet::new();
        for plural in ["configmaps", "secrets", "deployments", "statefulsets"] {
            for object in self.cluster.list(&format!("{plural}/c"), "argoboot/bootstrap") {
                live.insert(format!("{plural}/c/{}", text(&object, "/metadata/name")));
            }
        }
        live.retain(|name| recorded.contains(name) || !self.released.contains(name));
        assert_eq!(recorded, live, "the inventory and the cluster, after:\n{history}");
    }
}

/// ARGOBOOT_MODEL_SEEDS sets how many sequences are tried, and ARGOBOOT_MODEL_START the first seed.
#[test]
fn no_run_loses_data_unasked_or_writes_what_it_did_not_list() {
    let number = |variable: &str, default: u64| std::env::var(variable).map_or(default, |count| count.parse().unwrap());
    let start = number("ARGOBOOT_MODEL_START", 0);
    for seed in start..start + number("ARGOBOOT_MODEL_SEEDS", 1) {
        let cluster = Cluster::start();
        cluster.create("configmaps/default", json!({"metadata": {"name": "theirs"}}));
        let mut model = Model {
            cluster: &cluster,
            project: Project::on(&cluster, NO_ARGOCD),
            random: ChaCha8Rng::seed_from_u64(seed),
            parts: Default::default(),
            released: BTreeSet::new(),
            history: vec![format!("seed {seed}")],
        };
        for _ in 0..ROUNDS {
            model.round();
        }
    }
}
