//! What `init --from-cluster` writes.

use serde_json::json;

use crate::testbed::{ChartRepository, Cluster, Project, corpus_chart, gitops_bridge};

/// Each secret has `canary` in it, and is set again from the variable that `init` names.
const VALUES: &str = r#"
global: {domain: argocd.plain.example}
configs:
  cm:
    dex.config: '{connectors: [{type: github, id: github, config: {clientID: plain-id, clientSecret: canary-dex}}]}'
    oidc.config: "name: SSO\nclientSecret: $oidc.plain"
  params: {otlp.headers: x-team=canary-otlp}
  repositories:
    private: {url: "https://git.invalid/plain.git", username: canary-user, password: canary-git}
  secret: {azureDevops: {username: canary-azure-user, password: canary-azure}}
repoServer:
  extraArgs: [--redis-password=canary-argument]
  env:
    - {name: VAULT_SECRET_ID, value: canary-vault}
    - {name: CLONE, value: ghp_canary0123456789abcdefghij}
    - {name: OPAQUE, value: Zq3canary9XkT7mB2vL8wR4nY6}
    - {name: REGION, value: plain-region}
extraObjects:
  - |
    apiVersion: v1
    kind: Secret
    metadata: {name: plain-name}
    stringData: {anything: canary-extra}
"#;

#[test]
#[cfg_attr(not(corpus), ignore = "needs the corpus")]
fn no_secret_is_written_wherever_it_stands() {
    let (cluster, repository) = (Cluster::start(), ChartRepository::start(None));
    repository.add_from_corpus("argo-cd", "9.4.3");
    let terraform = Project::on(&cluster, "");
    gitops_bridge(&terraform, &repository.url);
    let sensitive =
        "set_sensitive = [{ name = \"configs.cm.banner\", value = \"canary-terraform\" }]\n  wait = false\n  values ";
    terraform.edit("main.tf", "values           ", sensitive);
    terraform.write("tf-values.yaml", VALUES).write("root.yaml", "");
    terraform.tool("terraform", "apply -auto-approve -no-color -target=helm_release.argocd");

    Project::on(&cluster, "")
        .run("init --from-cluster")
        .exits(0)
        .says("again with --tf-state");
    let mut project = Project::on(&cluster, "");
    let state = terraform.path("terraform.tfstate");
    let written = project.run(&format!("init --from-cluster --tf-state {}", state.display()));
    let said = written.exits(0).never_says("canary").says("configs.cm.banner").stdout;
    let values = project.read("values.yaml.tera");
    assert!(!values.contains("canary"), "{values}");
    assert_eq!(
        values.matches("plain").count(),
        VALUES.matches("plain").count(),
        "{values}"
    );

    // With each value back in place, the objects are what they were.
    for (variable, value) in [
        ("BANNER", "canary-terraform"),
        ("CLIENTSECRET", "canary-dex"),
        ("OTLP_HEADERS", "x-team=canary-otlp"),
        ("PASSWORD", "canary-git"),
        ("USERNAME", "canary-user"),
        ("PASSWORD_2", "canary-azure"),
        ("USERNAME_2", "canary-azure-user"),
        ("REDIS_PASSWORD", "canary-argument"),
        ("VAULT_SECRET_ID", "canary-vault"),
        ("CLONE", "ghp_canary0123456789abcdefghij"),
        ("OPAQUE", "Zq3canary9XkT7mB2vL8wR4nY6"),
        ("ANYTHING", "canary-extra"),
    ] {
        assert!(
            said.contains(&format!("set ARGOBOOT_{variable} ")),
            "{variable} in {said}"
        );
        project.set(&format!("ARGOBOOT_{variable}"), value);
    }
    project.edit(
        "argoboot.yaml",
        "version: 9.4.3",
        &format!("chart: {}", corpus_chart("argo-cd-9.4.3")),
    );
    let plan = project.run("plan --adopt -o json").exits(0).json();
    for object in plan["objects"].as_array().unwrap() {
        assert_eq!(object["fields"], json!([]), "{object}");
    }
}
