//! A rerun skips a render only while every input of it still holds.

use serde_json::json;

use crate::testbed::{Cluster, Project, eventually};
use crate::{NO_ARGOCD, config_map, mini, widget_crd};

const SERVICE: &str = "---\n{apiVersion: v1, kind: Service, metadata: {name: own}, spec: {ports: [{port: 80}]}}\n";

fn with_chart(cluster: &Cluster, template: &str) -> Project {
    let project = Project::on(cluster, &format!("{NO_ARGOCD}charts: {{c: {{chart: ./c}}}}"));
    project.chart("c", "1.0.0", template);
    project
}

#[test]
fn a_lookup_of_a_status_is_an_input() {
    let cluster = Cluster::start();
    cluster.create(
        "services/default",
        json!({"metadata": {"name": "lb"}, "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}}),
    );
    let status = r#"{status: {{ (lookup "v1" "Service" "default" "lb").status | toJson | quote }} }"#;
    let project = with_chart(&cluster, &config_map("address", status));
    project.up();
    let address = json!({"status": {"loadBalancer": {"ingress": [{"hostname": "lb.example.com"}]}}});
    cluster.patch("services/default/lb/status", "a-cloud", address);
    project.up();
    assert!(
        cluster.get("configmaps/c/address")["data"]["status"]
            .as_str()
            .unwrap()
            .contains("lb.example.com")
    );
    cluster.audit.assert_no_writes(|| drop(project.up()));
}

#[test]
fn a_lookup_of_the_charts_own_service_is_an_input() {
    let cluster = Cluster::start();
    let ip = r#"{ip: {{ dig "spec" "clusterIP" "none" (lookup "v1" "Service" "c" "own") }} }"#;
    let project = with_chart(&cluster, &(config_map("address", ip) + SERVICE));
    project.up().says("run `up` again");
    project.run("plan --detailed-exitcode").exits(2);
    project.up().never_says("run `up` again");
    assert_eq!(
        cluster.get("configmaps/c/address")["data"]["ip"],
        cluster.get("services/c/own")["spec"]["clusterIP"]
    );
    cluster.audit.assert_no_writes(|| drop(project.up()));
}

#[test]
fn a_chart_that_ranges_over_the_apis_sees_a_new_one() {
    let cluster = Cluster::start();
    let apis =
        r#"{apis: "{{ range .Capabilities.APIVersions }}{{ if hasPrefix "example" . }}{{ . }} {{ end }}{{ end }}"}"#;
    let project = with_chart(&cluster, &config_map("apis", apis));
    project.up();
    project
        .write("crd.yaml", widget_crd(""))
        .tool("kubectl", "create -f crd.yaml");
    eventually("the new API", || {
        (project.run("plan -o json").json()["changed"] == true).then_some(())
    });
    project.up();
    assert!(
        cluster.get("configmaps/c/apis")["data"]["apis"]
            .as_str()
            .unwrap()
            .contains("example.com/v1 ")
    );
    cluster.audit.assert_no_writes(|| drop(project.up()));
}

#[test]
fn removing_a_false_that_matters_is_drift() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    project
        .edit("root.yaml", "automated: {}", "automated: {enabled: false}")
        .run("up --no-wait")
        .exits(0);
    let root = "applications/argocd/root";
    cluster.patch(
        root,
        "someone",
        json!({"spec": {"syncPolicy": {"automated": {"enabled": null}}}}),
    );
    project.run("status").exits(2).says("drifted");
    project.run("up --no-wait").exits(0).says("repaired");
    assert_eq!(cluster.get(root)["spec"]["syncPolicy"]["automated"]["enabled"], false);
}
