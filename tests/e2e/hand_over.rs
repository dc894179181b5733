//! What Argo CD syncs itself is Argo CD's.

use serde_json::{Value, json};

use crate::mini;
use crate::testbed::Cluster;

const SERVICE: &str = "services/argocd/argocd-server";

fn hand_over(tracking: Value) {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    project.write("values.yaml", "extraObjects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}}]").up();
    cluster.patch(
        SERVICE,
        "argocd-controller",
        json!({"metadata": tracking, "spec": {"ports": [{"name": "from-git", "port": 443}]}}),
    );
    cluster.audit.assert_no_writes(|| {
        project.up().says("argocd is handed over: Argo CD's Application self syncs it, so argoboot leaves it alone");
        project.run("status").exits(0).says("handed over to the Application self");
    });

    project.write("values.yaml", "configs: {cm: {new: value}}").edit(
        "argoboot.yaml",
        "name: green",
        "name: green\n  metadata: {new: value}",
    );
    project.run("plan").exits(0).says("the config's change to it is NOT made");
    assert_eq!(cluster.audit.changed_during(|| drop(project.up().says("NOT made"))), ["secrets/argocd/green"]);

    project.run("up --reclaim").exits(0);
    assert_eq!(cluster.get(SERVICE)["spec"]["ports"][0]["name"], "https");
    assert!(
        cluster.get("configmaps/argocd/argocd-cm")["data"]["new"] == "value"
            && cluster.find("configmaps/argocd/extra").is_none()
    );
    cluster.audit.assert_no_writes(|| drop(project.up().never_says("handed over")));
}

#[test]
fn under_annotation_tracking() {
    hand_over(json!({"annotations": {"argocd.argoproj.io/tracking-id": "self:/Service:argocd/argocd-server"}}));
}

#[test]
fn under_label_tracking() {
    hand_over(json!({"labels": {"argocd.argoproj.io/instance": "self"}}));
}

#[test]
fn secrets_and_root_apps_go_one_by_one_and_down_still_removes_them() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    project.up();
    let tracking =
        json!({"annotations": {"argocd.argoproj.io/tracking-id": "parent:argoproj.io/Application:argocd/root"}});
    cluster.patch(
        "applications/argocd/root",
        "argocd-controller",
        json!({"metadata": tracking, "spec": {"source": {"path": "from-git"}}}),
    );
    // A copy of someone else's tracking ID is no evidence.
    cluster.patch("secrets/argocd/green", "copier", json!({"metadata": tracking}));
    project.edit("root.yaml", "path: bootstrap", "path: mine").edit(
        "argoboot.yaml",
        "name: green",
        "name: green\n  metadata: {a: b}",
    );
    let changed = cluster
        .audit
        .changed_during(|| drop(project.up().says("Application argocd/root is handed over").says("NOT made")));
    assert_eq!(changed, ["secrets/argocd/green"]);
    cluster.delete("secrets/argocd/green");
    let from_git =
        json!({"name": "green", "annotations": {"argocd.argoproj.io/tracking-id": "parent:/Secret:argocd/green"}});
    cluster.try_create("secrets/argocd", "argocd-controller", &json!({"metadata": from_git})).unwrap();
    cluster.audit.assert_no_writes(|| drop(project.up().says("Secret argocd/green is handed over")));
    cluster.delete("secrets/argocd/green");
    let crd = "customresourcedefinitions/applications.argoproj.io";
    cluster.patch(crd, "argocd-controller", json!({"metadata": {"labels": {"synced": "true"}}}));

    cluster.patch(
        SERVICE,
        "argocd-controller",
        json!({"metadata": {"labels": {"argocd.argoproj.io/instance": "self"}}}),
    );
    project.run("down --yes").exits(0);
    assert!(cluster.find(SERVICE).is_none() && cluster.find("applications/argocd/root").is_none());
    project.up().never_says("handed over");
}
