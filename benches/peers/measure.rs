//! A cluster at a distance, and timing commands against it.

use std::time::{Duration, Instant};

use crate::testbed::server::Server;
use crate::testbed::{ChartRepository, Cluster, Project, fixture, proxy, tools};

pub const ROUNDS: usize = 3;
pub const LATENCY_MS: u64 = 50;

#[derive(Clone, Copy)]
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
    _proxies: [Server; 2],
}

impl Bench {
    pub fn new(latency_ms: u64) -> Self {
        let (cluster, repository) = (Cluster::without_webhooks(), ChartRepository::start(None));
        repository.add_from_corpus("argo-cd", "9.4.3");
        let proxies =
            [cluster.port, repository.port].map(|port| proxy::with_latency(port, Duration::from_millis(latency_ms)));
        let repository_url = proxies[1].url.clone();
        let release = format!(
            "argocd: {{version: 9.4.3, repository: '{repository_url}', release: argo-cd, values: [tf-values.yaml]}}"
        );
        let project = Project::new(&format!("cluster: {{name: green}}\n{release}\napps: [root.yaml]\n"));
        project.aim_at(&cluster, &proxies[0].url.replace("http", "https"));
        project
            .write("tf-values.yaml", "{}")
            .write("root.yaml", std::fs::read(fixture("root-app.yaml")).unwrap());
        Self {
            project,
            cluster,
            repository,
            repository_url,
            _proxies: proxies,
        }
    }

    pub fn time(&self, script: &str) -> Sample {
        // So that one step's controllers aren't still at work during the next.
        std::thread::sleep(Duration::from_millis(1500));
        time(&self.project, script)
    }

    pub fn repeat(&self, script: &str) -> Sample {
        median((0..5).map(|_| self.time(script)))
    }
}

/// Runs a shell script in which argoboot, helm, kubectl and terraform are on the path.
pub fn time(project: &Project, script: &str) -> Sample {
    let programs = [
        project.binary.clone(),
        tools::path("helm"),
        tools::path("kubectl"),
        tools::path("terraform"),
    ];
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

pub fn median(samples: impl IntoIterator<Item = Sample>) -> Sample {
    let mut samples: Vec<Sample> = samples.into_iter().collect();
    samples.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    Sample {
        mebibytes: samples.iter().map(|sample| sample.mebibytes).fold(0.0, f64::max),
        ..samples[samples.len() / 2]
    }
}

pub fn heading(title: &str, columns: &[&str]) {
    println!(
        "\n### {title}\n\n| {} |\n|{}",
        columns.join(" | "),
        " --- |".repeat(columns.len())
    );
}
