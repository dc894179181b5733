//! The standard job: argo-cd 9.4.3 from a repository, a cluster secret and a root Application, until ready.

use crate::measure::{Bench, LATENCY_MS, ROUNDS, Sample, heading, median};
use crate::testbed::gitops_bridge;

const STEPS: [&str; 4] = [
    "install",
    "rerun, nothing changed",
    "one value changed",
    "readiness check",
];

const CLUSTER_SECRET: &str = "
apiVersion: v1
kind: Secret
metadata: {name: green, namespace: argocd, labels: {argocd.argoproj.io/secret-type: cluster}}
stringData: {name: green, server: 'https://kubernetes.default.svc', config: '{}'}
";

const ROLLED_OUT: &str = "kubectl -n argocd rollout status deployment,statefulset";
const KEY_WRITTEN: &str = r"kubectl -n argocd wait secret/argocd-secret --for=jsonpath='{.data.server\.secretkey}'";
const APP_SYNCED: &str = "kubectl -n argocd wait application/root --for=jsonpath='{.status.sync.status}'=Synced";
const APPLY: &str = "kubectl apply --server-side --force-conflicts";

struct Peer {
    name: &'static str,
    /// `REPO` stands for the chart repository.
    converge: String,
    check: Option<String>,
}

fn peers() -> [Peer; 4] {
    let rest = format!("{KEY_WRITTEN}; {APPLY} -f secret.yaml -f root.yaml; {APP_SYNCED}");
    let chart = "argo-cd argo-cd --repo REPO --version 9.4.3 -n argocd -f tf-values.yaml";
    // The least that tells whether the workloads, the key and the root app are ready. It sees no drift.
    let check = Some(format!(
        "kubectl -n argocd wait deployment --all --for=condition=Available; {KEY_WRITTEN}; {APP_SYNCED}"
    ));
    [
        Peer {
            name: "argoboot",
            converge: "argoboot up".into(),
            check: Some("argoboot status".into()),
        },
        Peer {
            name: "Terraform",
            converge: "terraform apply -auto-approve".into(),
            check: None,
        },
        Peer {
            name: "Helm + kubectl",
            converge: format!("helm upgrade --install {chart} --create-namespace --wait; {rest}"),
            check: check.clone(),
        },
        Peer {
            name: "helm template + kubectl",
            converge: format!("helm template {chart} | {APPLY} -f namespace.yaml -f -; {ROLLED_OUT}; {rest}"),
            check,
        },
    ]
}

fn one_round(peer: &Peer, latency_ms: u64) -> Vec<Sample> {
    let bench = Bench::new(latency_ms);
    bench.project.write("secret.yaml", CLUSTER_SECRET).write(
        "namespace.yaml",
        "{apiVersion: v1, kind: Namespace, metadata: {name: argocd}}",
    );
    if peer.name == "Terraform" {
        gitops_bridge(&bench.project, &bench.repository_url);
    }
    let converge = peer.converge.replace("REPO", &bench.repository_url);
    let mut samples = vec![bench.time(&converge), bench.time(&converge)];
    bench
        .project
        .write("tf-values.yaml", "configs: {cm: {timeout.reconciliation: 60s}}");
    samples.push(bench.time(&converge));
    samples.extend(peer.check.as_ref().map(|check| bench.time(check)));
    let figures = samples
        .iter()
        .map(|sample| format!("{:.2} s in {:.0} MiB", sample.seconds, sample.mebibytes));
    eprintln!(
        "{} at {latency_ms} ms: {}",
        peer.name,
        figures.collect::<Vec<String>>().join(", ")
    );
    samples
}

pub fn run() {
    let peers = peers();
    for latency_ms in [LATENCY_MS, 0] {
        let rounds: Vec<Vec<Vec<Sample>>> = peers
            .iter()
            .map(|peer| (0..ROUNDS).map(|_| one_round(peer, latency_ms)).collect())
            .collect();
        let columns: Vec<&str> = ["Step"]
            .into_iter()
            .chain(peers.iter().map(|peer| peer.name))
            .chain(["Against the fastest peer"])
            .collect();
        heading(&format!("The standard job, at {latency_ms} ms"), &columns);
        for (step, name) in STEPS.iter().enumerate() {
            let times: Vec<Option<f64>> = rounds
                .iter()
                .map(|peer| {
                    peer[0]
                        .get(step)
                        .map(|_| median(peer.iter().map(|round| round[step])).seconds)
                })
                .collect();
            let fastest = times[1..].iter().flatten().copied().fold(f64::MAX, f64::min);
            let cells: Vec<String> = times
                .iter()
                .map(|time| time.map_or("none".into(), |time| format!("{time:.2} s")))
                .collect();
            println!(
                "| {name} | {} | {:.1}x |",
                cells.join(" | "),
                fastest / times[0].unwrap()
            );
        }
        let peaks: Vec<String> = rounds
            .iter()
            .map(|peer| format!("{:.0} MiB", median(peer.concat()).mebibytes))
            .collect();
        println!("| peak memory | {} | |", peaks.join(" | "));
    }
}
