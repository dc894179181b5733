//! An Argo CD that comes from plain manifests.

use serde_json::json;

use crate::convergence::assert_settled;
use crate::gitops::documents;
use crate::testbed::{Cluster, Project, decoded, eventually, fixture};
use crate::{config_map, rendered};

/// The small chart's objects, in the manner of upstream's install.yaml: no hook, and no namespace.
fn install_yaml() -> String {
    let mut objects = rendered(
        &Project::new(&format!("argocd: {{chart: {}}}", fixture("mini-argocd"))),
        "",
    );
    objects.retain(|object| object["metadata"]["annotations"]["helm.sh/hook"].is_null());
    objects.push(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "argocd-redis"}, "stringData": {"auth": "canary-redis"}}));
    for object in &mut objects {
        object["metadata"]["labels"]["app.kubernetes.io/part-of"] = "argocd".into();
        object["metadata"].as_object_mut().unwrap().remove("namespace");
    }
    documents(&objects.iter().collect::<Vec<_>>())
}

#[test]
fn manifests_are_installed_and_waited_for() {
    let cluster = Cluster::with_argocd();
    let project = Project::on(
        &cluster,
        "argocd: {manifests: [install.yaml], admin_password: chosen-4f1e}",
    );
    project
        .write("install.yaml", install_yaml() + &config_map("extra", "{}"))
        .up();
    assert!(!decoded(&cluster.get("secrets/argocd/argocd-secret"), "server.secretkey").is_empty());
    assert_eq!(
        cluster.get("statefulsets/argocd/argocd-application-controller")["status"]["readyReplicas"],
        1
    );
    assert_settled(&cluster, &project);
    project.write("install.yaml", install_yaml()).up().says("1 pruned");
}

#[test]
fn an_install_by_kubectl_is_described_and_adopted_as_it_is() {
    let cluster = Cluster::with_argocd();
    cluster.create("namespaces", json!({"metadata": {"name": "argocd"}}));
    Project::on(&cluster, "")
        .write("install.yaml", install_yaml())
        .tool("kubectl", "apply -n argocd --server-side -f install.yaml");
    cluster.patch(
        "configmaps/argocd/argocd-cm",
        "kubectl-edit",
        json!({"data": {"edited": "by hand"}}),
    );
    let key = || {
        cluster.get("secrets/argocd/argocd-secret")["data"]["server.secretkey"]
            .as_str()
            .map(String::from)
    };
    let before = eventually("the signing key", key);

    let mut project = Project::on(&cluster, "");
    project
        .run("init --from-cluster")
        .exits(0)
        .says("set ARGOBOOT_AUTH ")
        .says("wasn't installed from a chart");
    assert!(project.read("install/configmap-argocd-cm.yaml").contains("by hand"));
    assert!(!project.read("install/secret-argocd-secret.yaml").contains("secretkey"));
    assert!(!project.read("install/secret-argocd-redis.yaml.tera").contains("canary"));
    project
        .set("ARGOBOOT_AUTH", "canary-redis")
        .run("up")
        .exits(1)
        .says("--adopt");
    for object in project.run("plan --adopt -o json").exits(0).json()["objects"]
        .as_array()
        .unwrap()
    {
        assert_eq!(
            (&object["action"], &object["fields"]),
            (&json!("adopt"), &json!([])),
            "{object}"
        );
    }
    project.run("up --adopt").exits(0);
    assert_eq!(key(), Some(before));
    assert_eq!(
        cluster.get("statefulsets/argocd/argocd-application-controller")["metadata"]["generation"],
        1
    );
    assert_settled(&cluster, &project);
}
