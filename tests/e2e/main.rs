//! End-to-end tests of the binary, in one executable so that it links once.

#[path = "../testbed/mod.rs"]
mod testbed;

mod adoption;
mod app_tree;
mod app_updates;
mod applications;
mod argocd_start;
mod bad_input;
mod certificates;
mod chart_options;
mod chart_sources;
mod closing_lines;
mod clusters;
mod config;
mod connecting;
mod consent;
mod consent_for_sets;
mod convergence;
mod corpus;
mod crashes;
mod diagnoses;
mod distribution;
mod docs;
mod down;
mod eks;
mod generated;
mod gitops;
mod guides;
mod hand_over;
mod helm_parity;
mod helm_properties;
mod import;
mod layout;
mod limits;
mod lock;
mod logins;
mod manifest_files;
mod model;
mod model_of_runs;
mod no_secrets;
mod on_node;
mod order;
mod output;
mod patches;
mod plain_install;
mod plan_truth;
mod real_cert_manager;
mod redis_password;
mod refusals;
mod registries;
mod released_state;
mod releases;
mod reruns;
mod review;
mod rollback;
mod rollback_safety;
mod secrets;
mod sops;
mod sources;
mod terraform_module;
mod trust;
mod up;
mod upgrades;
mod wrong_config;

use serde_json::Value;
use testbed::{Cluster, Project, corpus_chart, fixture};

/// The small chart, a cluster secret and a root Application. The chart's values are in `values.yaml`.
fn mini(cluster: &Cluster) -> Project {
    standard(cluster, &fixture("mini-argocd"))
}

/// The same, with the real argo-cd 9.4.3.
fn real(cluster: &Cluster) -> Project {
    standard(cluster, &corpus_chart("argo-cd-9.4.3"))
}

fn standard(cluster: &Cluster, chart: &str) -> Project {
    let config =
        format!("cluster:\n  name: green\nargocd:\n  chart: {chart}\n  values: [values.yaml]\napps: [root.yaml]\n");
    let project = Project::on(cluster, &config);
    project
        .write("values.yaml", "")
        .write("root.yaml", std::fs::read(fixture("root-app.yaml")).unwrap());
    project
}

/// The start of a config that installs no Argo CD.
const NO_ARGOCD: &str = "name: test\nargocd: {install: false}\n";

fn config_map(name: &str, data: &str) -> String {
    format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata: {data}\n")
}

fn widget_crd(properties: &str) -> String {
    format!(
        "---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{name: widgets.example.com}}
spec:
  group: example.com
  scope: Namespaced
  names: {{kind: Widget, plural: widgets}}
  versions:
    - {{name: v1, served: true, storage: true, schema: {{openAPIV3Schema: {{type: object, properties: {{{properties}}}}}}}}}
"
    )
}

/// A hook Job. `annotations` is the inside of a YAML map.
fn hook_job(name: &str, annotations: &str) -> String {
    let pod = "{restartPolicy: Never, containers: [{name: main, image: registry.invalid/hook}]}";
    format!(
        "---\napiVersion: batch/v1\nkind: Job\nmetadata: {{name: {name}, annotations: {{{annotations}}}}}\nspec: {{backoffLimit: 0, template: {{spec: {pod}}}}}\n"
    )
}

/// `plan` names the danger, and `up` refuses it and changes nothing.
#[track_caller]
fn assert_needs_consent(audit: &testbed::Audit, project: &Project, message: &str) {
    project.run("plan").exits(0).says("needs confirmation").says(message);
    audit.assert_only_dry_runs(|| drop(project.run("up").exits(1).says(message).says("--allow-destroy")));
}

fn rendered(project: &Project, flags: &str) -> Vec<Value> {
    project
        .run(&format!("render -o json --show-secrets {flags}"))
        .exits(0)
        .json()["items"]
        .as_array()
        .unwrap()
        .clone()
}

/// The state's JSON, as text.
fn stored_state(cluster: &Cluster, name: &str) -> String {
    let secret = cluster.get(&format!("secrets/argocd/argoboot-{name}"));
    let packed = data_encoding::BASE64
        .decode(secret["data"]["state.json.gz"].as_str().unwrap().as_bytes())
        .unwrap();
    std::io::read_to_string(flate2::read::GzDecoder::new(&packed[..])).unwrap()
}

/// Where each of these first comes in `writes`, which must be in this order.
#[track_caller]
fn assert_order(writes: &[testbed::Request], expected: &[&str]) {
    let position = |wanted: &&str| {
        writes
            .iter()
            .position(|w| !w.is_dry_run && format!("{} {}", w.verb, w.object).ends_with(wanted))
    };
    let positions: Vec<Option<usize>> = expected.iter().map(position).collect();
    assert!(
        positions.iter().all(Option::is_some) && positions.is_sorted(),
        "{expected:?} came at {positions:?} in {writes:#?}"
    );
}

/// Every object with our label, by name, without what differs from one cluster to the next.
fn inventory(cluster: &Cluster) -> std::collections::BTreeMap<String, Value> {
    let kinds = "configmaps secrets services serviceaccounts deployments statefulsets roles rolebindings clusterroles \
        clusterrolebindings networkpolicies applications customresourcedefinitions";
    let mut found = std::collections::BTreeMap::new();
    for (plural, mut object) in kinds.split_whitespace().flat_map(|plural| {
        cluster
            .list(plural, "argoboot/bootstrap")
            .into_iter()
            .map(move |o| (plural, o))
    }) {
        let name = format!("{plural}/{}", object["metadata"]["name"].as_str().unwrap());
        let varying = [
            ("", "status operation"),
            (
                "/metadata",
                "uid resourceVersion creationTimestamp generation managedFields",
            ),
            ("/metadata/annotations", "deployment.kubernetes.io/revision"),
            ("/spec", "clusterIP clusterIPs"),
            ("/spec/source", "directory"),
            (
                "/data",
                "state.json.gz server.secretkey admin.password admin.passwordMtime tls.crt tls.key",
            ),
        ];
        for (pointer, keys) in varying {
            object
                .pointer_mut(pointer)
                .and_then(Value::as_object_mut)
                .into_iter()
                .for_each(|map| map.retain(|key, _| !keys.split(' ').any(|k| k == key)));
        }
        found.insert(name, object);
    }
    found
}
