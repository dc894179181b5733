//! What argoboot may not read, it says that it can't tell, and counts as harmful.

use serde_json::json;

use crate::convergence::with_manifests;
use crate::testbed::server::{Reply, Server};
use crate::testbed::{Cluster, Project, proxy};
use crate::{assert_needs_consent, mini, widget_crd};

/// Aims the project at a proxy that refuses to list one kind.
fn refuse_lists(cluster: &Cluster, project: &Project, plural: &'static str) -> Server {
    let server = proxy::intercepting(cluster, move |request, forward| {
        if !request.path.contains(&format!("/{plural}?")) || request.method != "GET" {
            return forward(&request);
        }
        let status =
            json!({"kind": "Status", "code": 403, "reason": "Forbidden", "message": format!("{plural} is forbidden")});
        Some(Reply::new(403, status.to_string()))
    });
    project.aim_at(cluster, &server.url);
    server
}

#[test]
fn a_custom_resource_that_may_own_volumes_needs_a_yes() {
    let cluster = Cluster::start();
    let widget = "---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: db}}\n";
    let project = with_manifests(&cluster, &(widget_crd("") + widget));
    project
        .write("all.yaml", widget_crd(""))
        .run("plan")
        .exits(0)
        .never_says("confirmation");
    let _server = refuse_lists(&cluster, &project, "persistentvolumeclaims");
    assert_needs_consent(&cluster.audit, &project, "can't tell what it owns");
    project.run("down --yes").exits(1).says("can't tell what it owns");
    project.aim_at(&cluster, &cluster.url);
    project.tool("kubectl", "-n argocd get widget db");
}

#[test]
fn apps_that_cannot_be_listed_are_not_ready() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    project.up();
    let _server = refuse_lists(&cluster, &project, "applications");
    let cause = "argoboot can't tell how it is: applications is forbidden";
    project.run("status").exits(2).says(cause);
    project.run("up --timeout 2s").exits(2).says(cause);
}
