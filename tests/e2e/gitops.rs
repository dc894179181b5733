//! Apps, and what they deploy, for the tests on real Argo CD.

use serde_json::{Value, json};

use crate::testbed::{Cluster, GitServer, Project, corpus_chart, eventually, fixture, tools};

pub const IN_CLUSTER: &str = "https://kubernetes.default.svc";
pub const CASCADE: &str = "resources-finalizer.argocd.argoproj.io";

/// The real chart that goes with the testbed's Argo CD.
pub fn matching_chart() -> String {
    corpus_chart(match tools::argocd_version().get(..3) {
        Some("2.1") => "argo-cd-7.8.28",
        Some("3.4") => "argo-cd-10.1.1",
        _ => "argo-cd-9.4.3",
    })
}

/// The small chart, a cluster secret, and the root Application `root`, which deploys the ConfigMap `default/workload`.
pub fn with_root_app(cluster: &Cluster) -> (Project, GitServer) {
    let (project, git) = (crate::mini(cluster), GitServer::start());
    git.commit(&[(
        "bootstrap/workload.yaml",
        &crate::config_map("workload, namespace: default", "{}"),
    )]);
    let root = std::fs::read_to_string(fixture("root-app.yaml")).unwrap();
    let root = root.replace("  name: root\n", &format!("  name: root\n  finalizers: [{CASCADE}]\n"));
    project.write("root.yaml", root.replace("https://git.invalid/addons.git", &git.url));
    (project, git)
}

/// It syncs automatically, and doesn't retry.
pub fn application(name: &str, git: &GitServer, path: &str, namespace: &str) -> Value {
    json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
        "metadata": {"name": name, "namespace": "argocd", "finalizers": [CASCADE]},
        "spec": {
            "project": "default",
            "source": {"repoURL": git.url, "path": path},
            "destination": {"server": IN_CLUSTER, "namespace": namespace},
            "syncPolicy": {"automated": {}, "retry": {}},
        },
    })
}

/// It generates one Application like `template` for each of `paths`, named `NAME-PATH`.
pub fn list_set(name: &str, template: &Value, paths: &[&str]) -> Value {
    let elements: Vec<Value> = paths.iter().map(|path| json!({"path": path})).collect();
    let mut spec = template["spec"].clone();
    spec["source"]["path"] = "{{path}}".into();
    json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet",
        "metadata": {"name": name, "namespace": "argocd"},
        "spec": {
            "generators": [{"list": {"elements": elements}}],
            "template": {"metadata": {"name": format!("{name}-{{{{path}}}}")}, "spec": spec},
        },
    })
}

/// For the clusters with the label `enable_keda`, it deploys the ConfigMap `default/keda`.
pub fn keda_set(git: &GitServer) -> Value {
    git.commit(&[("keda/keda.yaml", &crate::config_map("keda", "{}"))]);
    let mut set = list_set("keda", &application("", git, "", "default"), &[]);
    let spec = &mut set["spec"];
    spec["generators"] = json!([{"clusters": {"selector": {"matchLabels": {"enable_keda": "true"}}}}]);
    spec["template"]["metadata"]["name"] = "keda-{{name}}".into();
    spec["template"]["spec"]["source"]["path"] = "keda".into();
    spec["template"]["spec"]["destination"] = json!({"name": "{{name}}", "namespace": "default"});
    set
}

pub fn app_project(name: &str) -> Value {
    json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject",
        "metadata": {"name": name, "namespace": "argocd"},
        "spec": {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]},
    })
}

/// On the testbed, a Job fails if its command is `false`. `annotations` is the inside of a YAML map.
pub fn job(name: &str, command: &str, annotations: &str) -> String {
    crate::hook_job(name, annotations).replace("image:", &format!("command: ['{command}'], image:"))
}

pub fn documents(objects: &[&Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

/// Returns the Application once its status has `value` at `pointer`.
#[track_caller]
pub fn await_status(cluster: &Cluster, name: &str, pointer: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    eventually(&format!("{name} to have {value} at {pointer}"), || {
        cluster
            .find(&format!("applications/argocd/{name}"))
            .filter(|app| app["status"].pointer(pointer) == Some(&value))
    })
}

pub fn refresh(cluster: &Cluster, name: &str) {
    let annotations = json!({"argocd.argoproj.io/refresh": "normal"});
    cluster.patch(
        &format!("applications/argocd/{name}"),
        "webhook",
        json!({"metadata": {"annotations": annotations}}),
    );
}

/// Through Argo CD's own login.
pub fn can_log_in(cluster: &Cluster, password: &str) -> bool {
    can_log_in_at(cluster, "https://localhost:8080", password)
}

/// `url` is as if the Service's port 443 were forwarded to localhost:8080.
pub fn can_log_in_at(cluster: &Cluster, url: &str, password: &str) -> bool {
    let client = reqwest::blocking::Client::builder()
        .no_proxy()
        .tls_danger_accept_invalid_certs(true)
        .build()
        .unwrap();
    let address = format!("127.0.0.1:{}", cluster.service_port("argocd", "argocd-server", 443));
    let request = client.post(format!("{}/api/v1/session", url.replace("localhost:8080", &address)));
    let login = json!({"username": "admin", "password": password}).to_string();
    let response = request.header("content-type", "application/json").body(login).send();
    response.is_ok_and(|response| response.text().is_ok_and(|text| text.contains("\"token\"")))
}
