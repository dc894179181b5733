//! A cluster at a distance, and timing commands against it.

use std::time::{Duration, Instant};

use crate::testbed::server::Server;
use crate::testbed::{ChartRepository, Cluster, GitServer, Project, corpus_chart, fixture, proxy, tools};

pub const LATENCY_MS: u64 = 50;
/// So that one step's controllers aren't still at work during the next.
const PAUSE: Duration = Duration::from_millis(1500);
const REPEATS: usize = 5;
pub const PROGRAMS: [&str; 6] = ["helm", "kubectl", "terraform", "helmfile", "kustomize", "sops"];

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Sample {
    pub seconds: f64,
    /// Of the largest process.
    pub mebibytes: f64,
}

/// The standard job on a new cluster, with the API server and the chart repository behind the same latency.
pub struct Bench {
    pub project: Project,
    pub cluster: Cluster,
    pub repository: ChartRepository,
    pub repository_url: String,
    _git: GitServer,
    _proxies: [Server; 2],
}

impl Bench {
    /// On a real node. The root ApplicationSet deploys a Deployment from Git to each cluster.
    pub fn on_node() -> Self {
        Self::new(Cluster::on_node(&[&corpus_chart("argo-cd-9.4.3")]), "root-set.yaml")
    }

    /// With the stand-in for Argo CD, which generates nothing, and so with a root Application.
    pub fn with_stand_in() -> Self {
        Self::new(Cluster::without_webhooks(), "root-app.yaml")
    }

    fn new(cluster: Cluster, root: &str) -> Self {
        let (repository, git) = (ChartRepository::start(None), GitServer::start());
        repository.add_from_corpus("argo-cd", "9.4.3");
        let read = |name: &str| std::fs::read_to_string(fixture(name)).unwrap();
        git.commit(&[("bootstrap/guestbook.yaml", &read("guestbook.yaml"))]);

        let proxies =
            [cluster.port, repository.port].map(|port| proxy::with_latency(port, Duration::from_millis(LATENCY_MS)));
        let repository_url = proxies[1].url.clone();
        let release = format!(
            "argocd: {{version: 9.4.3, repository: '{repository_url}', release: argo-cd, values: [tf-values.yaml]}}"
        );
        let project = Project::new(&format!("cluster: {{name: green}}\n{release}\napps: [root.yaml]\n"));
        project.aim_at(&cluster, &proxies[0].url.replace("http", "https"));
        project.write("tf-values.yaml", "global: {}\n");
        project.write(
            "root.yaml",
            read(root).replace("https://git.invalid/addons.git", &git.url),
        );
        Self {
            project,
            cluster,
            repository,
            repository_url,
            _git: git,
            _proxies: proxies,
        }
    }

    /// It restarts the server, the repo server and the application controller.
    pub fn change_one_value(&self) {
        self.project
            .append("tf-values.yaml", "configs: {cm: {timeout.reconciliation: 60s}}\n");
    }

    pub fn time(&self, script: &str) -> Sample {
        std::thread::sleep(PAUSE);
        time(&self.project, script)
    }

    /// For a command that changes nothing.
    pub fn repeat(&self, script: &str) -> Sample {
        std::thread::sleep(PAUSE);
        median((0..REPEATS).map(|_| time(&self.project, script)))
    }
}

/// Runs a shell script in which argoboot, its peers and the programs that it calls are on the path.
pub fn time(project: &Project, script: &str) -> Sample {
    let mut programs = vec![project.binary.clone()];
    programs.extend(PROGRAMS.map(tools::path));
    let path = std::env::join_paths(programs.iter().map(|program| program.parent().unwrap())).unwrap();
    let mut command = project.command("/usr/bin/time");
    command
        .args(["-f", "%M", "-o", "peak", "/bin/sh", "-ec", script])
        .env("PATH", path);
    let started = Instant::now();
    let mut running = project.start(&mut command);
    running.child.wait().unwrap();
    let seconds = started.elapsed().as_secs_f64();
    running.finish().exits(0);
    Sample {
        seconds,
        mebibytes: project.read("peak").trim().parse::<f64>().unwrap() / 1024.0,
    }
}

/// The median time, and the highest peak of memory.
pub fn median(samples: impl IntoIterator<Item = Sample>) -> Sample {
    let mut samples: Vec<Sample> = samples.into_iter().collect();
    samples.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let middle = [samples[(samples.len() - 1) / 2], samples[samples.len() / 2]];
    Sample {
        seconds: middle[0].seconds.midpoint(middle[1].seconds),
        mebibytes: samples.iter().map(|sample| sample.mebibytes).fold(0.0, f64::max),
    }
}

pub fn heading(title: &str, columns: &[&str]) {
    println!(
        "\n### {title}\n\n| {} |\n|{}",
        columns.join(" | "),
        " --- |".repeat(columns.len())
    );
}

pub fn row(name: &str, sample: Sample) {
    println!("| {name} | {:.2} s | {:.0} MiB |", sample.seconds, sample.mebibytes);
}
