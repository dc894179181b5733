//! The other commands, and how a run grows with the hub, the cluster and the repository.

use serde_json::json;

use crate::measure::{Bench, LATENCY_MS, Sample, heading, time};
use crate::testbed::{Project, corpus_chart};

fn row(name: &str, sample: Sample) {
    println!("| {name} | {:.2} s | {:.0} MiB |", sample.seconds, sample.mebibytes);
}

pub fn commands() {
    heading("Other commands, at 50 ms", &["Command", "Time", "Peak memory"]);
    let bench = Bench::new(LATENCY_MS);
    row("`plan`, empty cluster", bench.repeat("argoboot plan"));
    bench.time("argoboot up");
    row("`plan`, nothing changed", bench.repeat("argoboot plan"));
    bench
        .project
        .write("tf-values.yaml", "configs: {cm: {timeout.reconciliation: 60s}}");
    row("`plan`, one value changed", bench.repeat("argoboot plan"));
    row("`down`", bench.time("argoboot down --yes"));

    let bench = Bench::new(LATENCY_MS);
    let install = format!(
        "helm install argo-cd {} -n argocd --create-namespace --wait",
        corpus_chart("argo-cd-9.4.3")
    );
    bench.time(&install);
    row(
        "`init --from-cluster`",
        bench.time("argoboot init --from-cluster -f imported/argoboot.yaml"),
    );
    row("`plan --adopt`", bench.time("argoboot plan --adopt"));
    row("`up --adopt`, from Helm", bench.time("argoboot up --adopt"));

    let bench = Bench::new(LATENCY_MS);
    bench.project.append("argoboot.yaml", "charts:\n");
    let charts = [
        ("cert-manager", "v1.21.1", "{crds: {enabled: true}}"),
        ("ingress-nginx", "4.15.1", ""),
        ("external-dns", "1.21.1", ""),
        ("external-secrets", "2.9.0", ""),
    ];
    for (name, version, values) in charts {
        bench.repository.add_from_corpus(name, version);
        bench.project.append(
            "argoboot.yaml",
            &format!(
                "  {name}: {{repository: '{}', version: {version}, values: [{values}]}}\n",
                bench.repository_url
            ),
        );
    }
    row("five charts: install", bench.time("argoboot up"));
    row("five charts: rerun", bench.repeat("argoboot up"));

    let entry = |n: usize| {
        format!(
            "  - apiVersion: v2\n    description: {}\n    urls:\n    - old.tgz\n    version: 1.{n}.0\n",
            "A chart. ".repeat(100)
        )
    };
    for name in (0..19).map(|n| format!("other-{n}")).chain(["argo-cd".into()]) {
        bench
            .repository
            .shelf
            .lock()
            .unwrap()
            .entries
            .entry(name)
            .or_default()
            .extend((0..1000).map(entry));
    }
    for (name, version) in [("one version", "9.4.3"), ("a range", "9.x")] {
        let project = Project::new(&format!(
            "argocd: {{version: {version}, repository: '{}'}}",
            bench.repository_url
        ));
        row(
            &format!("`render` from a 20 MB index, {name}"),
            time(&project, "argoboot render"),
        );
    }
    row(
        "`helm template` from that index",
        time(
            &Project::new(""),
            &format!("helm template argo-cd --repo {} --version 9.4.3", bench.repository_url),
        ),
    );
}

pub fn scale() {
    heading("Scale, at 50 ms", &["Job", "Time", "Peak memory"]);
    for count in [0, 100, 1000] {
        let bench = Bench::new(LATENCY_MS);
        let ca = crate::testbed::base64(&bench.cluster.identity.ca);
        let spokes = (0..count).map(|n| format!("  c{n}: {{server: 'https://c{n}.invalid', ca: {ca}, token: token-of-{n}, addons: {{enable_keda: true}}}}\n"));
        bench
            .project
            .append("argoboot.yaml", &format!("clusters:\n{}", spokes.collect::<String>()));
        row(
            &format!("{count} registered clusters: install"),
            bench.time("argoboot up"),
        );
        bench.cluster.audit.assert_no_writes(|| {
            row(
                &format!("{count} registered clusters: rerun"),
                bench.repeat("argoboot up"),
            )
        });
        let state = bench.cluster.get("secrets/argocd/argoboot-default")["data"]["state.json.gz"]
            .as_str()
            .unwrap()
            .len()
            * 3
            / 4;
        println!(
            "| {count} registered clusters: the state's size | {} KiB | |",
            state / 1024
        );
        if count == 0 {
            row("`status`", bench.repeat("argoboot status"));
            for (n, plural) in (0..10_000).zip(["secrets/argocd", "configmaps/argocd"].iter().cycle()) {
                bench.cluster.create(
                    plural,
                    json!({"metadata": {"name": format!("unrelated-{n}")}, "data": {"k": "AAAA".repeat(250)}}),
                );
            }
            row(
                "with 10,000 unrelated Secrets and ConfigMaps: rerun",
                bench.repeat("argoboot up"),
            );
            row(
                "with 10,000 unrelated Secrets and ConfigMaps: `status`",
                bench.repeat("argoboot status"),
            );
        }
    }

    let benches = [(); 3].map(|()| Bench::new(LATENCY_MS));
    let project = &benches[0].project;
    project.append(
        "argoboot.yaml",
        "environments: {e0: {cluster: {context: e0}}, e1: {cluster: {context: e1}}, e2: {cluster: {context: e2}}}",
    );
    for (index, bench) in benches.iter().enumerate() {
        project.write(
            &format!("e{index}"),
            bench
                .project
                .read(".kube/config")
                .replace("\"test\"", &format!("\"e{index}\"")),
        );
    }
    row(
        "`--all-envs`, 3 clusters: install",
        benches[0].time("KUBECONFIG=e0:e1:e2 argoboot up --all-envs"),
    );
    row(
        "`--all-envs`, 3 clusters: rerun",
        benches[0].repeat("KUBECONFIG=e0:e1:e2 argoboot up --all-envs"),
    );
}
