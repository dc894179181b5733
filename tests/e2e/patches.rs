//! The top-level `patches`, on objects such as those that EKS brings.

use serde_json::{Value, json};

use crate::convergence::assert_settled;
use crate::testbed::{Cluster, Project};
use crate::{NO_ARGOCD, assert_needs_consent, assert_order, config_map, rendered, stored_state, widget_crd};

const DNS: &str = "deployments/kube-system/coredns";
const CLASS: &str = "storageclasses/gp2";
const IS_DEFAULT: &str = "storageclass.kubernetes.io/is-default-class";

fn like_eks() -> Cluster {
    let cluster = Cluster::start();
    let env = json!([{"name": "KEPT", "value": "eks"}, {"name": "CHANGED", "value": "eks"}, {"name": "GONE", "value": "eks"}]);
    let spread = json!([{"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}]);
    let pod = json!({"nodeSelector": {"os": "linux"}, "topologySpreadConstraints": spread, "containers": [{"name": "dns", "image": "registry.invalid/dns", "env": env}]});
    let template = json!({"metadata": {"labels": {"app": "dns"}}, "spec": pod});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": {"app": "dns"}}, "template": template});
    let class = json!({"metadata": {"name": "gp2", "annotations": {IS_DEFAULT: "true"}}, "provisioner": "kubernetes.io/aws-ebs"});
    cluster
        .try_create(
            "deployments/kube-system",
            "eks",
            &json!({"metadata": {"name": "coredns"}, "spec": spec}),
        )
        .unwrap();
    cluster.try_create("storageclasses", "eks", &class).unwrap();
    cluster
}

fn configure<'p>(project: &'p Project, patches: &[Value]) -> &'p Project {
    let rest = "secrets: {token: {env: TOKEN}}\ncharts: {c: {chart: ./c}}";
    project.chart("c", "1.0.0", &config_map("of-chart", "{}"));
    project.write(
        "argoboot.yaml",
        format!("{NO_ARGOCD}{rest}\npatches: {}", json!(patches)),
    )
}

fn on_dns(pod: Value) -> Value {
    let target = json!({"kind": "Deployment", "name": "coredns", "namespace": "kube-system"});
    json!({"target": target, "patch": {"spec": {"template": {"spec": pod}}}})
}

fn pod(cluster: &Cluster) -> Value {
    cluster.get(DNS)["spec"]["template"]["spec"].take()
}

fn env(cluster: &Cluster) -> Vec<String> {
    let items = pod(cluster)["containers"][0]["env"].take();
    let mut pairs: Vec<String> = items
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{}={}", it["name"], it["value"]).replace('"', ""))
        .collect();
    pairs.sort();
    pairs
}

#[test]
fn a_patch_is_kept_in_place_and_takes_back_only_what_it_added() {
    let cluster = like_eks();
    let mut project = Project::on(&cluster, "");
    project.set("TOKEN", "canary-first");
    let class = json!({"target": {"kind": "StorageClass", "name": "gp2"}, "patch": {"metadata": {"annotations": {IS_DEFAULT: false, "note": "ours"}}}});
    let variables = json!([
        {"name": "CHANGED", "value": "ours"}, {"name": "GONE", "$patch": "delete"}, {"name": "ADDED", "value": "{{ secrets.token }}"},
    ]);
    let container = json!({"name": "dns", "env": variables, "livenessProbe": {"httpGet": {"port": 8080}}});
    let spread = json!([{"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]);
    let first = on_dns(
        json!({"nodeSelector": {"pool": "system"}, "topologySpreadConstraints": spread, "containers": [container]}),
    );
    let second =
        on_dns(json!({"tolerations": [{"operator": "Exists"}], "volumes": [{"name": "ours", "emptyDir": {}}]}));
    configure(&project, &[class.clone(), first.clone(), second]);
    assert_eq!(
        (rendered(&project, "").len(), rendered(&project, "--only patches").len()),
        (1, 3)
    );
    cluster.audit.assert_only_dry_runs(|| {
        drop(
            project
                .run("plan")
                .exits(0)
                .says("env[GONE]")
                .says("env[CHANGED]")
                .never_says("canary"),
        )
    });
    let writes = cluster.audit.writes_during(|| drop(project.up()));
    assert_order(&writes, &[DNS, "configmaps/c/of-chart"]);
    assert_eq!(env(&cluster), ["ADDED=canary-first", "CHANGED=ours", "KEPT=eks"]);
    assert_eq!(pod(&cluster)["nodeSelector"], json!({"os": "linux", "pool": "system"}));
    assert_eq!(cluster.get(CLASS)["metadata"]["labels"], Value::Null);
    assert!(!stored_state(&cluster, "test").contains("canary"));
    cluster.patch(DNS, "eks", json!({"spec": {"minReadySeconds": 3}}));
    assert_settled(&cluster, &project);

    cluster.patch(CLASS, "eks", json!({"metadata": {"annotations": {IS_DEFAULT: "true"}}}));
    project.run("status").exits(2).says("gp2").says("eks");
    assert_eq!(cluster.audit.changed_during(|| drop(project.up())), [CLASS]);
    project.set("TOKEN", "canary-second");
    project.run("plan").exits(0).says("env[ADDED]").never_says("canary");

    let mut volumes = pod(&cluster)["volumes"].take();
    volumes
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "theirs", "emptyDir": {}}));
    cluster.patch(
        DNS,
        "eks",
        json!({"spec": {"template": {"spec": {"volumes": volumes}}}}),
    );
    configure(&project, &[class, first]).up();
    assert_eq!(pod(&cluster)["tolerations"], Value::Null);
    assert_eq!(pod(&cluster)["volumes"], json!([{"name": "theirs", "emptyDir": {}}]));
    assert_settled(&cluster, &project);

    configure(&project, &[]).up();
    assert_eq!(env(&cluster), ["CHANGED=ours", "KEPT=eks"]);
    assert_eq!(pod(&cluster)["nodeSelector"], json!({"os": "linux"}));
    assert_eq!(pod(&cluster)["topologySpreadConstraints"], spread);
    assert_eq!(pod(&cluster)["containers"][0]["livenessProbe"], Value::Null);
    assert_eq!(
        cluster.get(CLASS)["metadata"]["annotations"],
        json!({IS_DEFAULT: "false"})
    );
    assert_settled(&cluster, &project);
}

#[test]
fn down_and_a_lost_state_never_delete_what_is_patched() {
    let cluster = like_eks();
    let mut owner = Project::on(&cluster, "name: other\nargocd: {install: false}\nmanifests: [crd.yaml]");
    owner
        .set("TOKEN", "unused")
        .write(
            "crd.yaml",
            widget_crd("spec: {type: object, x-kubernetes-preserve-unknown-fields: true}"),
        )
        .up();
    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w", "namespace": "default"}, "spec": {"a": 1, "b": 1}});
    cluster.create("widgets/default", widget.clone());
    let mut patch = widget;
    patch["spec"] = json!({"a": null, "c": [1]});
    let mut project = Project::on(&cluster, "");
    configure(
        project.set("TOKEN", "unused"),
        &[json!({"patch": patch}), on_dns(json!({"priorityClassName": "high"}))],
    )
    .up();
    assert_eq!(cluster.get("widgets/default/w")["spec"], json!({"b": 1, "c": [1]}));
    project.run("down --yes").exits(0);
    assert_eq!(cluster.get("widgets/default/w")["spec"], json!({"b": 1}));
    assert_eq!(pod(&cluster)["priorityClassName"], Value::Null);

    project.up();
    cluster.delete("secrets/argocd/argoboot-test");
    assert!(
        !cluster
            .audit
            .changed_during(|| drop(project.up()))
            .contains(&DNS.into())
    );
    configure(&project, &[]).up();
    assert_eq!(pod(&cluster)["priorityClassName"], "high");
}

#[test]
fn a_patch_that_cannot_be_made_safely_stops_the_run() {
    let cluster = like_eks();
    let mut project = Project::on(&cluster, "");
    project.set("TOKEN", "unused");
    let label = json!({"metadata": {"labels": {"a": "b"}}});
    let class = json!({"kind": "StorageClass", "name": "gp2"});
    let cases = [
        (
            json!({"kind": "StorageClass", "name": "gp3"}),
            label.clone(),
            "there is no StorageClass gp3",
        ),
        (
            json!({"kind": "Deployment", "name": "coredns"}),
            label.clone(),
            "add `namespace`",
        ),
        (
            json!({"kind": "Gadget", "name": "g"}),
            label.clone(),
            "serves no Gadget",
        ),
        (
            json!({"kind": "ConfigMap", "name": "of-chart", "namespace": "c"}),
            label,
            "the config's own objects",
        ),
        (class.clone(), json!({"$patch": "delete"}), "never deletes"),
        (
            class.clone(),
            json!([{"op": "remove", "path": "/provisioner"}]),
            "JSON 6902",
        ),
        (class.clone(), json!({"provisioner": "other"}), "the API server rejects"),
        (class, json!({"provisionr": "other"}), "provisionr"),
    ];
    cluster.audit.assert_only_dry_runs(|| {
        for (target, patch, message) in cases {
            configure(&project, &[json!({"target": target, "patch": patch})])
                .run("up")
                .exits(1)
                .says("argoboot.yaml:5")
                .says(message);
        }
    });
    let service = json!({"metadata": {"name": "lb"}, "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}});
    cluster.create("services/default", service);
    let target = json!({"kind": "Service", "name": "lb", "namespace": "default"});
    configure(
        &project,
        &[json!({"target": target, "patch": {"spec": {"type": "ClusterIP"}}})],
    );
    assert_needs_consent(&cluster.audit, &project, "loses its load balancer's address");
}
