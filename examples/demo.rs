//! Starts the testbed, and shows `up`, a rerun that does nothing, and `status`.

#[path = "../tests/testbed/mod.rs"]
mod testbed;

use std::process::ExitCode;

use testbed::{ChartRepository, Cluster, Project};

fn main() -> ExitCode {
    // With arguments this is argoboot itself, so that the demo takes one build.
    if std::env::args().len() > 1 {
        return argoboot::cli::run();
    }
    println!("Starting etcd, kube-apiserver and kube-controller-manager on 127.0.0.1. The first run installs them.");
    println!("No image can run here, so the kubelet, argocd-server and Argo CD's controllers are stand-ins.");
    let (cluster, repository) = (Cluster::start(), ChartRepository::start(None));
    let chart = if testbed::corpus().join("cases.tsv").exists() {
        println!("The chart is the real argo-cd 9.4.3, from the corpus.");
        repository.add_from_corpus("argo-cd", "9.4.3");
        "version: 9.4.3"
    } else {
        println!("There is no corpus of real charts, so the chart is a small one of this project's own.");
        repository.add("mini-argocd", "1.0.0", testbed::pack(testbed::fixture("mini-argocd")));
        "chart: mini-argocd\n  version: 1.0.0"
    };
    let config = format!(
        "cluster:\n  name: green\nargocd:\n  {chart}\n  repository: {}\napps: [root-app.yaml]\n",
        repository.url
    );
    let project = Project::on(&cluster, &config);
    project.write("root-app.yaml", std::fs::read(testbed::fixture("root-app.yaml")).unwrap());
    print!("\n$ cat argoboot.yaml\n{config}");

    for command in ["up", "up", "status"] {
        println!("\n$ argoboot {command}");
        let terminal = std::env::vars().filter(|(name, _)| ["TERM", "NO_COLOR", "CI"].contains(&name.as_str()));
        let run = || assert!(project.command(&project.binary).arg(command).envs(terminal).status().unwrap().success());
        println!("(write requests in the API server's audit log: {})", cluster.audit.writes_during(run).len());
    }
    ExitCode::SUCCESS
}
