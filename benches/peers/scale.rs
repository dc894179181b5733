//! How a run grows with the hub, with the cluster, and with the number of environments.

use serde_json::{Value, json};

use crate::measure::{Bench, heading, row};
use crate::testbed::base64;

const OBJECTS_PER_APP: usize = 15;

pub fn run() {
    heading("Scale, at 50 ms", &["Job", "Time", "Peak memory"]);
    crowded_namespace();
    hub(100);
    hub(1000);
    environments();
}

fn rerun_and_status(bench: &Bench, job: &str) {
    bench.cluster.audit.assert_no_writes(|| {
        row(&format!("{job}: rerun"), bench.repeat("argoboot up"));
        row(&format!("{job}: `status`"), bench.repeat("argoboot status"));
    });
}

fn crowded_namespace() {
    let bench = Bench::with_stand_in();
    bench.time("argoboot up");
    rerun_and_status(&bench, "one cluster");
    for (n, plural) in (0..10_000).zip(["secrets/argocd", "configmaps/argocd"].iter().cycle()) {
        let object = json!({"metadata": {"name": format!("unrelated-{n}")}, "data": {"k": "AAAA".repeat(250)}});
        bench.cluster.create(plural, object);
    }
    rerun_and_status(&bench, "beside 10,000 unrelated Secrets and ConfigMaps");
}

/// Each spoke has one Application, and the root app deploys them all.
fn hub(count: usize) {
    let bench = Bench::with_stand_in();
    let (ca, mut clusters) = (base64(&bench.cluster.identity.ca), String::from("clusters:\n"));
    for n in 0..count {
        clusters += &format!(
            "  c{n}: {{server: 'https://c{n}.invalid', ca: {ca}, token: token-of-{n}, addons: {{enable_keda: true}}}}\n"
        );
    }
    bench.project.append("argoboot.yaml", &clusters);
    row(&format!("{count} clusters: install"), bench.time("argoboot up"));

    let mut children = Vec::new();
    for n in 0..count {
        let name = format!("addons-c{n}");
        bench
            .cluster
            .create("applications/argocd", synced_application(&name, &format!("c{n}")));
        children.push(json!({
            "group": "argoproj.io", "version": "v1alpha1", "kind": "Application", "namespace": "argocd", "name": name,
            "status": "Synced",
        }));
    }
    let status = json!({"status": {"resources": children}});
    bench
        .cluster
        .patch("applications/argocd/root", "argocd-application-controller", status);
    bench
        .project
        .run("status -o json")
        .exits(0)
        .says(&format!("\"applications\": {}", count + 1));
    rerun_and_status(&bench, &format!("{count} clusters and {count} Applications"));
}

/// With as much status as Argo CD writes for a small add-on.
fn synced_application(name: &str, cluster: &str) -> Value {
    let source = json!({"repoURL": "https://git.invalid/addons.git", "path": "keda"});
    let destination = json!({"name": cluster, "namespace": "keda"});
    let (mut resources, mut results) = (Vec::new(), Vec::new());
    for n in 0..OBJECTS_PER_APP {
        let mut resource = json!({
            "version": "v1", "group": "", "kind": "ConfigMap", "namespace": "keda", "name": format!("keda-{n}"), "status": "Synced",
        });
        resources.push(resource.clone());
        resource["message"] = format!("configmap/keda-{n} created").into();
        results.push(resource);
    }
    let (now, revision) = (format!("{:.0}", jiff::Timestamp::now()), "0123456789".repeat(4));
    let compared = json!({"source": source, "destination": destination});
    json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
        "metadata": {"name": name},
        "spec": {"project": "default", "source": source, "destination": destination, "syncPolicy": {"automated": {}}},
        "status": {
            "sync": {"status": "Synced", "revision": revision, "comparedTo": compared},
            "health": {"status": "Healthy"},
            "reconciledAt": now,
            "resources": resources,
            "history": [{"id": 0, "revision": revision, "deployedAt": now, "source": source}],
            "operationState": {
                "phase": "Succeeded", "startedAt": now, "finishedAt": now, "operation": {"sync": {"revision": revision}},
                "syncResult": {"revision": revision, "source": source, "resources": results},
            },
        },
    })
}

fn environments() {
    let benches = [(); 3].map(|()| Bench::with_stand_in());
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
