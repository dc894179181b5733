//! The other commands.

use crate::measure::{Bench, heading, row, time};
use crate::testbed::{Project, corpus_chart};

pub fn run() {
    heading("Other commands, at 50 ms", &["Command", "Time", "Peak memory"]);
    let bench = Bench::with_stand_in();
    row("`plan`, empty cluster", bench.repeat("argoboot plan"));
    bench.time("argoboot up");
    row("`plan`, nothing changed", bench.repeat("argoboot plan"));
    bench.change_one_value();
    row("`plan`, one value changed", bench.repeat("argoboot plan"));
    row("the same, `-o markdown`", bench.repeat("argoboot plan -o markdown"));
    row("the same, `--no-secrets`", bench.repeat("argoboot plan --no-secrets"));
    row("the same, `--out`", bench.repeat("argoboot plan --out saved"));
    row("`up --plan`", bench.time("argoboot up --plan saved"));
    bench.project.write("tf-values.yaml", "global: {}\n");
    row("`up`, one value changed", bench.time("argoboot up"));
    bench.change_one_value();
    row(
        "the same, `--rollback-on-failure`",
        bench.time("argoboot up --rollback-on-failure"),
    );
    row("`down`", bench.time("argoboot down --yes"));

    let bench = Bench::with_stand_in();
    let install = format!(
        "helm install argo-cd {} -n argocd --create-namespace --wait",
        corpus_chart("argo-cd-9.4.3")
    );
    bench.time(&install);
    row(
        "`init --from-cluster`",
        bench.time("argoboot init --from-cluster -f imported/argoboot.yaml"),
    );
    row("`plan --adopt`", bench.repeat("argoboot plan --adopt"));
    row("`up --adopt`, from Helm", bench.time("argoboot up --adopt"));

    let bench = Bench::with_stand_in();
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
