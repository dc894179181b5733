//! The whole path on a real node: the real chart, in containers that a kubelet starts and probes.

use serde_json::{Value, json};

use crate::NO_ARGOCD;
use crate::convergence::deployment;
use crate::gitops::matching_chart;
use crate::testbed::node::{IDLE_IMAGE, isolated};
use crate::testbed::{ChartRepository, Cluster, GitServer, Project, eventually, fixture, items};

/// A project as `init` writes it, whose root app deploys the Deployment `default/guestbook`.
pub fn new_user(cluster: &Cluster) -> (Project, GitServer, ChartRepository) {
    let (project, git, repository) = (
        Project::on(cluster, ""),
        GitServer::start(),
        ChartRepository::start(None),
    );
    repository.add("argo-cd", "9.4.3", std::fs::read(matching_chart()).unwrap());
    let workload = std::fs::read_to_string(fixture("guestbook.yaml")).unwrap();
    git.commit(&[("bootstrap/guestbook.yaml", &workload)]);
    project.run(&format!("init --repo {}", git.url)).exits(0);
    // The one edit: the real chart repository is out of reach.
    let version = "  version: 9.4.3";
    project.edit(
        "argoboot.yaml",
        version,
        &format!("{version}\n  repository: {}", repository.url),
    );
    (project, git, repository)
}

/// Starts `up`, and stops it once it has said this. Returns all that it said.
#[track_caller]
pub fn up_until(project: &Project, text: &str) -> crate::testbed::Outcome {
    let mut running = project.spawn("up");
    running.wait_to_say(text);
    running.signal("INT");
    running.finish()
}

/// How often the kernel has had to repeat a SYN for the pod that runs this program.
fn unanswered_connects(program: &str) -> u64 {
    let mut processes = std::fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
    let read = |path: std::path::PathBuf| std::fs::read_to_string(path).unwrap_or_default();
    let process = processes.find(|path| read(path.join("cmdline")).starts_with(&format!("/usr/local/bin/{program}")));
    let table = read(process.unwrap().join("net/netstat"));
    let mut rows = table.lines().map(|line| line.split(' '));
    let mut counters = rows.next().unwrap().zip(rows.next().unwrap());
    counters
        .find(|(name, _)| *name == "TCPSynRetrans")
        .unwrap()
        .1
        .parse()
        .unwrap()
}

#[test]
#[ignore = "needs root, and the corpus"]
fn init_and_up_reach_a_pod_from_git() {
    isolated(|| {
        let cluster = Cluster::on_node(&[&matching_chart()]);
        let (project, _git, _repository) = new_user(&cluster);
        project.run("up --timeout 2m").exits(0).never_says("warning");
        let pods = cluster.list("pods", "");
        assert_eq!(pods.len(), 8, "Argo CD's seven, the workload, and no hook's");
        for pod in &pods {
            let container = &items(pod, "/status/containerStatuses")[0];
            assert!(container["ready"] == true && container["restartCount"] == 0, "{pod}");
        }
        assert_eq!(cluster.list("pods/default", "app=guestbook").len(), 1);
        cluster
            .audit
            .assert_no_writes(|| drop((project.up(), project.run("status").exits(0))));

        // It replaces the repo server. A connection to the old one would stay unanswered.
        project.edit("values.yaml.tera", "180s", "170s").up();
        assert_eq!(unanswered_connects("argocd-application-controller"), 0);

        let (good, bad) = ("repoServer:\n", "repoServer:\n  extraArgs: [--no-such-flag]\n");
        project.edit("values.yaml.tera", good, bad);
        up_until(&project, "| Error: unknown flag: --no-such-flag").never_says("--help");

        project.edit("values.yaml.tera", bad, "repoServer:\n  image: {repository: registry.invalid/argocd, tag: v0}\n  deploymentStrategy: {type: Recreate}\n");
        let cause = " for registry.invalid/argocd:v0: dial tcp: lookup registry.invalid";
        up_until(&project, cause).never_says("failed to resolve");
        let status = project
            .run("status")
            .exits(2)
            .never_says("Application addons-in-cluster");
        let first_line = status.stdout.lines().next().unwrap();
        assert!(
            first_line.starts_with("Argo CD's Deployment argocd/argocd-repo-server is down: "),
            "{status}"
        );
        assert!(
            first_line.contains(cause) && first_line.ends_with("holds up 2 app(s)"),
            "{status}"
        );
    });
}

fn hook(containers: Value) -> String {
    let pod = json!({"restartPolicy": "Never", "containers": containers});
    let metadata = json!({"name": "migrate", "annotations": {"helm.sh/hook": "pre-install,pre-upgrade"}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"backoffLimit": 0, "template": {"spec": pod}}}).to_string()
}

#[test]
#[ignore = "needs root"]
fn diagnoses_follow_what_the_kubelet_and_the_scheduler_report() {
    isolated(|| {
        let cluster = Cluster::on_node(&[]);
        let project = Project::on(&cluster, &format!("{NO_ARGOCD}charts: {{c: {{chart: ./c}}}}"));
        let main = |command: &str| json!({"name": "main", "image": IDLE_IMAGE, "command": [command]});
        project.chart(
            "c",
            "1.0.0",
            &hook(json!([main("true"), {"name": "istio-proxy", "image": IDLE_IMAGE}])),
        );
        up_until(
            &project,
            "container main has finished, but the sidecar istio-proxy is still running",
        );

        project.chart("c", "1.0.0", &hook(json!([main("migrat")])));
        project
            .run("up")
            .exits(1)
            .says(r#"| exec: "migrat": executable file not found"#);

        let apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: \
            [{labelSelector: {matchLabels: {app: web}}, topologyKey: kubernetes.io/hostname}]}},";
        let operator = |tolerance: u32| {
            let spec = format!("replicas: 2, strategy: {{rollingUpdate: {{maxUnavailable: {tolerance}}}}},");
            deployment(&spec, apart, "").replace("registry.invalid/web", IDLE_IMAGE)
        };
        project.chart("c", "1.0.0", &operator(0));
        let mut running = project.spawn("up");
        eventually("one pod", || {
            (cluster.find("deployments/c/web")?["status"]["availableReplicas"] == 1).then_some(())
        });
        project.run("status").exits(2).says("it is unschedulable");
        running.wait_to_say("1/2 ready");
        running.signal("INT");
        running.finish().exits(1);

        let warning = "warning: Deployment c/web: it is available, but 1 of its 2 pods can't be scheduled: 0/1 nodes";
        project.chart("c", "1.0.0", &operator(1)).up().says(warning);
        cluster.audit.assert_no_writes(|| drop(project.up().says(warning)));
        project.run("status").exits(0).says(warning);
    });
}
