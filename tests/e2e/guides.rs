//! Each guide is run as it is written, block by block.

use std::collections::VecDeque;

use serde_json::json;

use crate::docs::read;
use crate::gitops::can_log_in;
use crate::testbed::{ChartRepository, Cluster, GitServer, Outcome, Project, eventually, fixture, pack, tools};
use crate::{assert_order, config_map};

struct Guide {
    project: Project,
    /// Each code block's language and text.
    blocks: VecDeque<(String, String)>,
    /// What the guide says, and what stands in for it here.
    stand_ins: Vec<(&'static str, String)>,
    charts: ChartRepository,
    git: GitServer,
}

impl Guide {
    fn open(page: &str, cluster: Option<&Cluster>) -> Self {
        let text = read(&format!("docs/guides/{page}.md"));
        let blocks = text
            .split("```")
            .skip(1)
            .step_by(2)
            .map(|block| block.split_once('\n').unwrap());
        let mut project = cluster.map_or_else(|| Project::new(""), |cluster| Project::on(cluster, ""));
        project
            .set("GIT_TOKEN", "first-token")
            .set("ARGOCD_ADMIN_PASSWORD", "first-password");

        let (charts, git) = (ChartRepository::start(None), GitServer::start());
        let copy = project.start(
            project
                .command("/bin/cp")
                .args(["-R", &fixture("mini-argocd"), "argo-cd"]),
        );
        copy.finish().exits(0);
        project.write("argo-cd/Chart.yaml", "{apiVersion: v2, name: argo-cd, version: 9.4.3}");
        charts.add("argo-cd", "9.4.3", pack(project.path("argo-cd")));
        git.commit(&[("bootstrap/a.yaml", &config_map("workload, namespace: default", "{}"))]);
        git.require_login("ci", "first-token");
        let stand_ins = vec![
            (
                "  version: 9.4.3\n",
                format!("  version: 9.4.3\n  repository: {}\n", charts.url),
            ),
            ("https://helm.cilium.io", charts.url.clone()),
            ("https://github.com/acme/addons.git", git.url.clone()),
            (
                "server: {image: {tag: v3.3.99}}",
                "image: registry.invalid/argocd:missing".into(),
            ),
            ("--timeout 1m", "--timeout 10s".into()),
            ("--timeout 3m", "--timeout 8s".into()),
        ];
        Self {
            project,
            blocks: blocks.map(|(language, text)| (language.into(), text.into())).collect(),
            stand_ins,
            charts,
            git,
        }
    }

    /// Writes the files up to the next block of commands, and runs that.
    fn step(&mut self) {
        loop {
            let (language, mut text) = self.blocks.pop_front().expect("the guide has no more commands");
            for (written, here) in &self.stand_ins {
                text = text.replace(written, here);
            }
            match language.as_str() {
                "yaml" => drop(self.project.write(&text.lines().next().unwrap()[2..], &text)),
                "sh" => return text.lines().for_each(|command| drop(self.run(command).exits(0))),
                "console" => return self.replay(&text),
                _ => {}
            }
        }
    }

    fn run(&self, command: &str) -> Outcome {
        let programs = [
            self.project.binary.clone(),
            tools::path("kubectl"),
            "/usr/bin/sed".into(),
        ];
        let path = std::env::join_paths(programs.iter().map(|program| program.parent().unwrap())).unwrap();
        let mut shell = self.project.command("/bin/sh");
        let outcome = self
            .project
            .start(shell.args(["-c", command]).env("PATH", path))
            .finish();
        if command.starts_with("argoboot init") {
            self.project
                .edit("argocd.yaml", "https://argoproj.github.io/argo-helm", &self.charts.url);
        }
        outcome
    }

    /// Each line under a command has to be in its output, where `...` stands for anything.
    fn replay(&self, transcript: &str) {
        for exchange in format!("\n{transcript}").split("\n$ ").skip(1) {
            let (command, expected) = exchange.split_once('\n').unwrap();
            let outcome = self.run(command);
            for line in expected.lines() {
                let pieces: Vec<String> = line.split("...").map(|piece| regex::escape(piece.trim())).collect();
                let pattern = regex::Regex::new(&pieces.join(".*")).unwrap();
                assert!(
                    pattern.is_match(&outcome.stdout),
                    "expected {line:?} from {command}:\n{outcome}"
                );
            }
        }
    }

    fn finish(mut self) {
        while !self.blocks.is_empty() {
            self.step();
        }
    }
}

#[test]
fn self_managed() {
    let cluster = Cluster::with_argocd();
    let mut guide = Guide::open("self-managed", Some(&cluster));
    guide.step();
    assert_eq!(cluster.pod_logs("argocd-server").len(), 1);
    guide.step();
    guide.step();
    assert_eq!(
        cluster.get("configmaps/argocd/argocd-cm")["data"]["url"],
        "https://cd.acme.dev"
    );
    cluster.delete("statefulsets/argocd/argocd-application-controller");
    guide.finish();
    cluster.get("statefulsets/argocd/argocd-application-controller");
}

#[test]
fn disaster_recovery() {
    let mut cluster = Cluster::with_argocd();
    let mut guide = Guide::open("disaster-recovery", Some(&cluster));
    guide
        .project
        .write("bootstrap/addons.yaml", read("bootstrap/addons.yaml"));
    guide.step();
    cluster.rebuild();
    guide.finish();
    cluster.get("configmaps/default/workload");
    assert!(can_log_in(&cluster, "first-password"));
}

#[test]
fn rotating_secrets() {
    let cluster = Cluster::with_argocd();
    let mut guide = Guide::open("rotating-secrets", Some(&cluster));
    guide
        .project
        .write("bootstrap/addons.yaml", read("bootstrap/addons.yaml"));
    guide.step();
    let pod_count = cluster.pod_logs("argocd-server").len();

    guide.project.set("ARGOCD_ADMIN_PASSWORD", "second-password");
    guide.step();
    eventually("the new password", || {
        can_log_in(&cluster, "second-password").then_some(())
    });
    assert!(!can_log_in(&cluster, "first-password"));
    assert_eq!(cluster.pod_logs("argocd-server").len(), pod_count);

    guide.git.require_login("ci", "second-token");
    guide.project.set("GIT_TOKEN", "mistyped");
    guide.step();
    guide.project.set("GIT_TOKEN", "second-token");
    guide.finish();
}

#[test]
fn bad_upgrade() {
    let cluster = Cluster::with_argocd();
    Guide::open("bad-upgrade", Some(&cluster)).finish();
}

#[test]
fn no_cni() {
    let cluster = Cluster::with_argocd();
    let guide = Guide::open("no-cni", Some(&cluster));
    let agent = crate::convergence::deployment("", "", "").replace("web", "cilium");
    guide.project.chart("cilium", "1.18.2", &agent);
    guide.charts.add("cilium", "1.18.2", pack(guide.project.path("cilium")));
    cluster.behave(|behaviour| behaviour.held_pods = vec!["cilium"]);
    let writes = cluster.audit.writes_during(|| {
        std::thread::scope(|threads| {
            threads.spawn(|| guide.finish());
            eventually("Cilium", || cluster.find("deployments/kube-system/cilium"));
            std::thread::sleep(std::time::Duration::from_secs(2));
            assert_eq!(json!(cluster.list("pods/argocd", "")), json!([]));
            cluster.behave(|behaviour| behaviour.held_pods.clear());
        });
    });
    assert_order(
        &writes,
        &["deployments/kube-system/cilium", "jobs/argocd/argocd-redis-secret-init"],
    );
}

/// Only rendered, as the guide says.
#[test]
fn gke_and_aks() {
    let guide = Guide::open("gke-and-aks", None);
    let ca = crate::testbed::tls::Identity::new("ca").ca;
    guide.project.write("gke-ca.pem", &ca).write("aks-ca.pem", &ca);
    guide.finish();
}
