//! `--no-secrets`: no source is read, and only what depends on one is unknown.

use serde_json::{Value, json};

use crate::config_map;
use crate::testbed::tls::Identity;
use crate::testbed::{Cluster, Project, corpus_chart, fixture};

const CONFIG: &str = "
secrets: {admin: {env: ADMIN}, key: {file: key.pem}, dex: {command: [./dex]}}
cluster: {name: green, metadata: {hook: '{{ secrets.dex | upper }}'}}
argocd:
  chart: CHART
  admin_password: '{{ secrets.admin }}'
  values:
    - values.sops.yaml
    - configs: {cm: {public: one, dex.config: \"issuer: a\\nsecret: {{ secrets.dex }}\\n\"}}
repositories: {git: {url: 'git@git.invalid:a.git', ssh_key: '{{ secrets.key }}'}}
manifests: [plain.yaml, whole.sops.yaml]
patches: [{target: {kind: Namespace, name: default}, patch: {metadata: {annotations: {a: '{{ secrets.dex }}', b: first}}}}]
";

/// The objects with this action, each with the paths under `key`.
fn listed(plan: &Value, action: &str, key: &str) -> Vec<String> {
    let mut found = Vec::new();
    for object in plan["objects"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|object| object["action"] == action)
    {
        let paths: Vec<&Value> = object[key]
            .as_array()
            .unwrap()
            .iter()
            .map(|field| field.get("path").unwrap_or(field))
            .collect();
        found.push(format!("{} {}", object["name"].as_str().unwrap(), json!(paths)));
    }
    found
}

fn compares_all_else(chart: &str) {
    let cluster = Cluster::start();
    let mut project = Project::on(&cluster, &CONFIG.replace("CHART", chart));
    project
        .with_programs(&["sops"])
        .set("ADMIN", "canary-admin")
        .script("dex", "echo canary-dex");
    project
        .write("key.pem", Identity::new("key").key)
        .write("plain.yaml", config_map("plain", "{a: one}"));
    project
        .write("values.sops.yaml", "configs: {secret: {extra: {sso: canary-sso}}}")
        .write("whole.sops.yaml", config_map("whole", "{a: canary-whole}"));
    project.encrypt("", &["values.sops.yaml", "whole.sops.yaml"]);
    project.run("plan --no-secrets").exits(0).says("to create");
    project.up();
    project
        .with_programs(&[])
        .set("ADMIN", "")
        .write("key.pem", "")
        .script("dex", "exit 1");
    project
        .run("render --no-secrets")
        .exits(0)
        .says("public: one")
        .never_says("unknownsecret");

    let plan = |project: &Project| {
        project
            .run("plan --no-secrets -o json")
            .exits(0)
            .never_says("canary")
            .never_says("CANARY")
            .json()
    };
    let settled = plan(&project);
    assert_eq!(
        (&settled["changed"], &settled["dangers"], &settled["hooks"]),
        (&json!(false), &json!([]), &json!([])),
        "{settled:#}"
    );
    let unknown = listed(&settled, "unknown", "unknown").join("\n");
    for expected in [
        r#"repo-git ["data.sshPrivateKey"]"#,
        r#"green ["metadata.annotations.hook"]"#,
        "whole []",
        "data.sso",
        "dex.config",
        "admin.password",
    ] {
        assert!(unknown.contains(expected), "{expected} in {unknown}");
    }
    assert!(listed(&settled, "unchanged", "fields").contains(&"plain []".into()));

    project
        .edit("plain.yaml", "one", "two")
        .edit("argoboot.yaml", "public: one", "public: two");
    assert_eq!(
        listed(&plan(&project), "update", "fields"),
        [r#"argocd-cm ["data.public"]"#, r#"plain ["data.a"]"#]
    );
    project.edit("argoboot.yaml", "b: first", "b: second");
    assert_eq!(
        listed(&plan(&project), "update", "fields")[0],
        r#"default ["metadata.annotations.b"]"#
    );
    project.edit("argoboot.yaml", "issuer: a", "issuer: b");
    assert!(listed(&plan(&project), "update", "fields")[1].contains("dex.config"));
}

#[test]
fn only_what_depends_on_a_secret_is_unknown() {
    compares_all_else(&fixture("mini-argocd"));
}

#[test]
#[ignore = "needs the corpus"]
fn the_real_charts_checksums_are_unknown_too() {
    compares_all_else(&corpus_chart("argo-cd-9.4.3"));
}
