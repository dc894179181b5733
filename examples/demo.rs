//! Starts the testbed with real Argo CD, and shows `up`, a rerun that does nothing, and `status`.

#[path = "../tests/testbed/mod.rs"]
mod testbed;

use std::process::ExitCode;

use testbed::{ChartRepository, Cluster, GitServer, Project};

const WORKLOAD: &str = include_str!("../tests/fixtures/guestbook.yaml");

fn main() -> ExitCode {
    // With arguments this is argoboot itself, so that the demo takes one build.
    if std::env::args().len() > 1 {
        return argoboot::cli::run();
    }
    println!("Starting Kubernetes, a Git server and a chart repository on 127.0.0.1. The first run installs them.");
    println!("Argo CD and Redis are real, and run as processes. Other pods are only marked as running.");
    for program in ["argocd", "helm3"] {
        testbed::tools::path(program);
    }
    let (cluster, git, repository) = (Cluster::with_argocd(), GitServer::start(), ChartRepository::start(None));
    git.commit(&[("bootstrap/guestbook.yaml", WORKLOAD)]);
    if testbed::corpus().join("cases.tsv").exists() {
        println!("The chart is the real argo-cd 9.4.3, from the corpus.");
        repository.add_from_corpus("argo-cd", "9.4.3");
    } else {
        println!("There is no corpus of real charts, so the chart is a small one of this project's own.");
        repository.add("argo-cd", "9.4.3", testbed::pack(testbed::fixture("mini-argocd")));
    }

    let project = Project::on(&cluster, "");
    show(&cluster, &project, &format!("init --repo {}", git.url));
    project.edit(
        "argoboot.yaml",
        "  version: 9.4.3",
        &format!("  version: 9.4.3\n  repository: {}", repository.url),
    );
    for command in ["up", "up", "status"] {
        show(&cluster, &project, command);
    }
    println!(
        "\n$ kubectl get deployment guestbook\n{}",
        project.tool("kubectl", "get deployment guestbook").stdout
    );
    ExitCode::SUCCESS
}

fn show(cluster: &Cluster, project: &Project, arguments: &str) {
    println!("\n$ argoboot {arguments}");
    let terminal = std::env::vars().filter(|(name, _)| ["TERM", "NO_COLOR", "CI"].contains(&name.as_str()));
    let mut command = project.command(&project.binary);
    command.args(arguments.split(' ')).envs(terminal);
    let writes = cluster
        .audit
        .writes_during(|| assert!(command.status().unwrap().success()));
    if arguments == "up" {
        println!("(write requests in the API server's audit log: {})", writes.len());
    }
}
