//! What `init --from-cluster` writes.

use serde_json::{Value, json};

use crate::testbed::{ChartRepository, Cluster, Project, gitops_bridge};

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
#[ignore = "needs the corpus"]
fn no_secret_is_written_wherever_it_stands() {
    let (cluster, repository) = (Cluster::start(), ChartRepository::start(None));
    repository.add_from_corpus("argo-cd", "9.4.3");
    let terraform = Project::on(&cluster, "");
    gitops_bridge(&terraform, &repository.url);
    let sensitive =
        "set_sensitive = [{ name = \"configs.cm.banner\", value = \"canary-terraform\" }]\n  wait = false\n  values ";
    terraform.edit("bridge/main.tf", "values           ", sensitive);
    terraform.write("tf-values.yaml", VALUES).write("root.yaml", "");
    terraform.tool(
        "terraform",
        "apply -auto-approve -no-color -target=module.gitops_bridge.helm_release.argocd",
    );

    Project::on(&cluster, "")
        .run("init --from-cluster")
        .exits(0)
        .says("again with --tf-state");
    let mut project = Project::on(&cluster, "");
    let state = terraform.path("terraform.tfstate");
    let written = project.run(&format!("init --from-cluster --tf-state {}", state.display()));
    let said = written.exits(0).never_says("canary").says("configs.cm.banner").stdout;
    assert!(project.read("argoboot.yaml").contains(&repository.url));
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
    let plan = project.run("plan --adopt -o json").exits(0).json();
    for object in plan["objects"].as_array().unwrap() {
        assert_eq!(object["fields"], json!([]), "{object}");
    }
}

#[test]
fn repositories_and_clusters_are_imported_and_the_rest_is_named() {
    let cluster = Cluster::start();
    cluster.create("namespaces", json!({"metadata": {"name": "argocd"}}));
    let chart_labels = json!({"helm.sh/chart": "argo-cd-9.4.3", "app.kubernetes.io/instance": "argocd"});
    cluster.create(
        "configmaps/argocd",
        json!({"metadata": {"name": "argocd-cm", "labels": chart_labels}}),
    );
    let add = |name: &str, kind: &str, manager: &str, data: Value| {
        let metadata = json!({"name": name, "labels": {"argocd.argoproj.io/secret-type": kind}});
        cluster
            .try_create(
                "secrets/argocd",
                manager,
                &json!({"metadata": metadata, "stringData": data}),
            )
            .unwrap();
    };
    let login = json!({"name": "addons", "type": "git", "url": "https://git.invalid/a.git", "username": "bot", "password": "canary-git"});
    add("git-addons", "repository", "argocd-server", login.clone());
    add(
        "org",
        "repo-creds",
        "HashiCorp",
        json!({"type": "helm", "url": "registry.invalid", "enableOCI": "true"}),
    );
    add(
        "odd",
        "repository",
        "kubectl",
        json!({"url": "https://odd.invalid/a.git", "insecure": "true"}),
    );
    let exec =
        json!({"command": "argocd-k8s-auth", "args": ["gcp"], "apiVersion": "client.authentication.k8s.io/v1beta1"});
    let config = json!({"execProviderConfig": exec, "proxyUrl": "http://proxy.invalid:3128", "tlsClientConfig": {"insecure": false}});
    let gke = json!({
        "name": "gke", "server": "https://gke.invalid", "config": config.to_string(),
        "project": "team", "namespaces": "a,b", "clusterResources": "true", "shard": "0",
    });
    add("gke", "cluster", "kubectl", gke);
    cluster
        .try_create(
            "secrets/argocd",
            "kubectl-create",
            &json!({"metadata": {"name": "sso"}, "stringData": {"a": "canary"}}),
        )
        .unwrap();

    let mut project = Project::on(&cluster, "");
    project
        .run("init --from-cluster")
        .exits(0)
        .says("the chart's repository is unknown")
        .says("argocd/odd is left out: the config has no key for its `insecure`")
        .says("argocd/sso is left out")
        .never_says("canary");
    assert!(!project.read("argoboot.yaml").contains("canary"));
    project
        .set("ARGOBOOT_GIT_ADDONS_PASSWORD", "canary-git")
        .edit("argoboot.yaml", "version: 9.4.3", "install: false");
    let data =
        || ["git-addons", "org", "gke"].map(|name| cluster.get(&format!("secrets/argocd/{name}"))["data"].take());
    let before = data();
    project.run("up --adopt").exits(0).says("3 adopted");
    assert_eq!(data(), before);

    let mut twin = login;
    twin["url"] = "https://git.invalid/A".into();
    add("twin", "repository", "kubectl", twin.clone());
    add(
        "other-scheme",
        "repo-creds",
        "kubectl",
        json!({"type": "oci", "url": "oci://registry.invalid"}),
    );
    twin["project"] = "other".into();
    add("of-project", "repository", "kubectl", twin);
    project
        .set("ARGOBOOT_GIT_ADDONS_PASSWORD", "canary-new")
        .up()
        .says("argocd/twin has the same URL");
    assert_eq!(
        cluster
            .audit
            .changed_during(|| drop(project.run("up --adopt").exits(0))),
        ["secrets/argocd/twin"]
    );
    cluster
        .audit
        .assert_no_writes(|| drop(project.run("up --adopt").exits(0)));
}
