//! A rerun skips a render only while every input of it still holds.

use std::sync::{Arc, Barrier};
use std::time::Duration;

use serde_json::json;

use crate::testbed::{Cluster, Project, eventually, proxy};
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

#[test]
fn a_rerun_asks_for_nothing_by_name_but_the_state() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    project.up();
    // The state comes last, so that no list can be too late.
    let server = proxy::intercepting(&cluster, |request, forward| {
        if request.path.ends_with("/argoboot-default") {
            std::thread::sleep(Duration::from_secs(2));
        }
        forward(&request)
    });
    project.aim_at(&cluster, &server.url);
    for command in ["up -v", "status -v"] {
        let log = project.run(command).exits(0).stderr;
        let after_state = log.split_once("/argoboot-default 200").unwrap().1;
        assert!(!after_state.contains("GET "), "{log}");
    }
}

#[test]
fn a_list_from_before_another_runs_writes_is_not_held_against_its_state() {
    let cluster = Cluster::start();
    let (writer, reader) = (mini(&cluster), mini(&cluster));
    writer.up();
    let gate = Arc::new(Barrier::new(2));
    let held = gate.clone();
    let server = proxy::intercepting(&cluster, move |request, forward| {
        if request.path.ends_with("/argoboot-default") {
            held.wait();
        }
        forward(&request)
    });
    reader.aim_at(&cluster, &server.url);
    let mut status = reader.spawn("status -v");
    status.wait_to_say("/configmaps?");
    writer.write("values.yaml", "configs: {cm: {added: 'true'}}").up();
    gate.wait();
    status.finish().exits(0);
}

#[test]
fn the_servers_version_is_an_input() {
    let cluster = Cluster::start();
    let project = with_chart(
        &cluster,
        &config_map("version", "{version: {{ .Capabilities.KubeVersion.Version }} }"),
    );
    project.up();
    let server = proxy::intercepting(&cluster, |request, forward| match request.path.as_str() {
        "/version" => Some(crate::testbed::server::Reply::json(&json!({"gitVersion": "v1.99.0"}))),
        _ => forward(&request),
    });
    project.aim_at(&cluster, &server.url);
    project.up();
    assert_eq!(cluster.get("configmaps/c/version")["data"]["version"], "v1.99.0");
}

#[test]
fn a_watch_cache_that_is_behind_our_write_is_no_evidence() {
    let cluster = Cluster::start();
    let project = crate::convergence::with_manifests(&cluster, &crate::convergence::deployment("", "", ""));
    let (port, _replica, _link) = proxy::lagging_replica(&cluster, Duration::from_secs(1));
    project.up();
    let cached = crate::testbed::Kube {
        url: format!("https://127.0.0.1:{port}"),
        ..(*cluster).clone()
    };
    eventually("the replica to have the ready Deployment", || {
        let live = cached.find("deployments/argocd/web?resourceVersion=0")?;
        (live["status"]["availableReplicas"] == 1).then_some(())
    });
    let front = proxy::watching_at(&cluster, port);
    project.aim_at(&cluster, &front.url);
    project
        .edit("all.yaml", "registry.invalid/web", "registry.invalid/web:missing")
        .run("up --timeout 3s")
        .exits(2)
        .says("Deployment argocd/web");
}
