//! Each kind of source, added to the standard job.

use sha2::{Digest, Sha256};

use crate::measure::{Bench, heading};

const OBJECTS: usize = 300;
const ENCRYPTED_FILES: usize = 20;

/// Writes a source's files, and returns what the config gains.
type Source = fn(&Bench) -> String;

fn config_maps(prefix: &str) -> String {
    let text = "A line of settings. ".repeat(50);
    let object = |n: usize| {
        format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {prefix}-{n}}}\ndata: {{text: {text}}}\n")
    };
    (0..OBJECTS).map(object).collect()
}

fn plain_file(bench: &Bench) -> String {
    bench.project.write("plain.yaml", config_maps("plain"));
    "manifests: [plain.yaml]".into()
}

fn url(bench: &Bench) -> String {
    let text = config_maps("url");
    let digest = hex::encode(Sha256::digest(&text));
    bench
        .repository
        .shelf
        .lock()
        .unwrap()
        .files
        .insert("/all.yaml".into(), text.into());
    format!(
        "manifests: [{{url: '{}/all.yaml', sha256: '{digest}'}}]",
        bench.repository_url
    )
}

fn command(bench: &Bench) -> String {
    bench.project.write("printed.yaml", config_maps("printed"));
    "manifests: [{command: [/bin/cat, printed.yaml]}]".into()
}

fn kustomize(bench: &Bench) -> String {
    bench.project.write("built/all.yaml", config_maps("built"));
    bench
        .project
        .write("built/kustomization.yaml", "resources: [all.yaml]\nnamePrefix: prod-");
    "manifests: [built]".into()
}

fn sops(bench: &Bench) -> String {
    for n in 0..ENCRYPTED_FILES {
        let file = format!("encrypted/{n}.yaml");
        let secret =
            format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: s{n}}}\nstringData: {{token: token-of-{n}}}\n");
        bench
            .project
            .write(&file, secret)
            .encrypt("--encrypted-regex ^stringData$", &[&file]);
    }
    "manifests: [encrypted]".into()
}

fn application(bench: &Bench) -> String {
    bench.repository.add_from_corpus("metrics-server", "3.13.1");
    let source = format!(
        "{{repoURL: '{}', chart: metrics-server, targetRevision: 3.13.1}}",
        bench.repository_url
    );
    let text = format!(
        "apiVersion: argoproj.io/v1alpha1\nkind: Application\nmetadata: {{name: metrics}}
spec: {{project: default, destination: {{name: in-cluster, namespace: metrics}}, source: {source}}}"
    );
    bench.project.write(
        "metrics.yaml",
        text.replace(
            "3.13.1}",
            "3.13.1, helm: {valuesObject: {apiService: {create: false}}}}",
        ),
    );
    "charts: {metrics: {application: metrics.yaml}}".into()
}

fn chart_patch(bench: &Bench) -> String {
    bench.repository.add_from_corpus("external-dns", "1.21.1");
    let patch = "{target: {kind: Deployment}, patch: {spec: {minReadySeconds: 0}}}";
    format!(
        "charts: {{external-dns: {{repository: '{}', version: 1.21.1, patches: [{patch}]}}}}",
        bench.repository_url
    )
}

fn crds_only(bench: &Bench) -> String {
    bench.repository.add_from_corpus("kube-prometheus-stack", "88.5.3");
    format!(
        "charts: {{kube-prometheus-stack: {{repository: '{}', version: 88.5.3, crds_only: true}}}}",
        bench.repository_url
    )
}

fn cluster_patch(_: &Bench) -> String {
    "patches: [{target: {kind: Namespace, name: default}, patch: {metadata: {labels: {team: platform}}}}]".into()
}

pub fn run() {
    heading(
        "Sources, at 50 ms",
        &[
            "Added to the standard job",
            "The `up` that adds it",
            "Rerun",
            "Peak memory",
        ],
    );
    let sources: [(&str, Source); 9] = [
        ("300 objects in a file", plain_file),
        ("300 from a `url`", url),
        ("300 from a `command`", command),
        ("300 from Kustomize", kustomize),
        ("20 SOPS files", sops),
        ("metrics-server, from an `application`", application),
        ("external-dns, with `patches`", chart_patch),
        ("a top-level patch", cluster_patch),
        ("kube-prometheus-stack, with `crds_only`", crds_only),
    ];
    let bench = Bench::with_stand_in();
    let standard = bench.project.read("argoboot.yaml");
    for (name, source) in sources {
        bench.project.write("argoboot.yaml", &standard);
        bench.time("argoboot up --allow-destroy");
        bench.project.append("argoboot.yaml", &source(&bench));
        let (first, rerun) = (bench.time("argoboot up"), bench.repeat("argoboot up"));
        let peak = first.mebibytes.max(rerun.mebibytes);
        println!(
            "| {name} | {:.2} s | {:.2} s | {peak:.0} MiB |",
            first.seconds, rerun.seconds
        );
    }
}
