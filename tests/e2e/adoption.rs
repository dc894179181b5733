//! Taking over a live install from Terraform, Helm and kubectl, with no restart.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::testbed::{ChartRepository, Cluster, Project, corpus_chart, decoded, eventually, fixture, gitops_bridge};

const VALUES: &str = "
server:
  env: [{name: EXTRA, value: one}]
configs:
  secret: {githubSecret: canary-webhook}
  cm:
    oidc.config: |
      name: SSO
      clientSecret: canary-sso
notifications:
  templates: {template.app: 'message: {{.app.metadata.name}}'}
";

/// The UID of everything in the namespace but hook Jobs and their pods, and each workload's pod template.
fn identities(cluster: &Cluster) -> BTreeMap<String, Value> {
    let kinds =
        "deployments statefulsets replicasets pods services configmaps secrets serviceaccounts roles applications";
    let objects = kinds.split(' ').flat_map(|plural| {
        cluster
            .list(&format!("{plural}/argocd"), "!job-name,!owner,!argoboot/state")
            .into_iter()
            .map(move |o| (plural, o))
    });
    objects
        .map(|(plural, o)| {
            (
                format!("{plural}/{}", o["metadata"]["name"]),
                serde_json::json!([o["metadata"]["uid"], o["spec"]["template"]]),
            )
        })
        .collect()
}

/// Returns what `up --adopt` printed.
fn adopt(cluster: &Cluster, project: &mut Project, repository: &ChartRepository) -> String {
    let signing_key = || decoded(&cluster.get("secrets/argocd/argocd-secret"), "server.secretkey");
    let key = eventually("the signing key", || Some(signing_key()).filter(|key| !key.is_empty()));
    let before = identities(cluster);

    project
        .run("init --from-cluster")
        .exits(0)
        .says("set ARGOBOOT_GITHUBSECRET")
        .says("set ARGOBOOT_CLIENTSECRET")
        .never_says("the Helm release argocd/root is left out")
        .never_says("canary");
    assert!(!project.read("values.yaml.tera").contains("canary") && !project.read("argoboot.yaml").contains("canary"));
    project
        .set("ARGOBOOT_GITHUBSECRET", "canary-webhook")
        .set("ARGOBOOT_CLIENTSECRET", "canary-sso");
    // Only Terraform's state knows the chart's repository.
    if !project.path("terraform.tfstate").exists() {
        let with_repository = format!("  version: 9.4.3\n  repository: {}", repository.url);
        project.edit("argoboot.yaml", "  version: 9.4.3", &with_repository);
    }
    cluster.audit.assert_no_writes(|| {
        project
            .run("up")
            .exits(1)
            .says("it belongs to the Helm release argo-cd");
    });
    cluster.audit.assert_only_dry_runs(|| {
        project
            .edit("argoboot.yaml", "release: argo-cd", "release: other")
            .run("up --adopt")
            .exits(1)
            .says("set `release: argo-cd`");
        let plan = project
            .edit("argoboot.yaml", "release: other", "release: argo-cd")
            .run("plan --adopt")
            .exits(0)
            .says("to adopt");
        plan.never_says("to create")
            .never_says("spec.template")
            .never_says("canary");
    });
    let printed = project.run("up --adopt").exits(0).stdout;
    assert_eq!(identities(cluster), before);
    assert_eq!(signing_key(), key);
    assert!(
        cluster.list("secrets/argocd", "owner=helm").is_empty()
            && !cluster.list("secrets/argocd", "owner=argoboot-backup").is_empty()
    );
    cluster.audit.assert_no_writes(|| drop(project.up()));

    project
        .edit(
            "values.yaml.tera",
            "  env:\n  - name: EXTRA\n    value: one\n",
            "  env: []\n",
        )
        .up();
    assert!(
        !cluster.get("deployments/argocd/argo-cd-argocd-server")["spec"]
            .to_string()
            .contains("EXTRA")
    );
    assert_eq!(signing_key(), key);
    printed
}

fn repository() -> ChartRepository {
    let repository = ChartRepository::start(None);
    repository.add_from_corpus("argo-cd", "9.4.3");
    repository
}

fn adopt_from_helm(helm: &str) -> (Cluster, Project) {
    let cluster = Cluster::start();
    let mut project = Project::on(&cluster, "");
    project.write("given.yaml", VALUES).tool(
        helm,
        &format!(
            "install argo-cd {} -n argocd --create-namespace -f given.yaml --wait",
            corpus_chart("argo-cd-9.4.3")
        ),
    );
    adopt(&cluster, &mut project, &repository());
    (cluster, project)
}

#[test]
#[ignore = "needs the corpus"]
fn from_helm_3() {
    adopt_from_helm("helm3");
}

#[test]
#[ignore = "needs the corpus"]
fn from_helm_4_and_back_by_the_documented_command() {
    let (_cluster, project) = adopt_from_helm("helm");
    assert!(!project.tool("helm", "list -n argocd").stdout.contains("argo-cd"));
    let guide = std::fs::read_to_string(format!("{}/docs/migrating.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let restore = guide
        .split("```sh\n")
        .find(|block| block.contains("owner=argoboot-backup"))
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let kubectl = crate::testbed::tools::path("kubectl");
    let script = project.script(
        "restore",
        &format!("PATH={}:$PATH\n{restore}", kubectl.parent().unwrap().display()),
    );
    project.start(&mut project.command(script)).finish().exits(0);
    project.tool("helm", "get values argo-cd -n argocd").says("EXTRA");
}

#[test]
#[ignore = "needs the corpus"]
fn from_terraform_which_then_destroys_nothing() {
    let (cluster, repository) = (Cluster::start(), repository());
    let mut project = Project::on(&cluster, "");
    project
        .write("tf-values.yaml", VALUES)
        .write("root.yaml", std::fs::read(fixture("root-app.yaml")).unwrap());
    gitops_bridge(&project, &repository.url);
    project.tool("terraform", "apply -auto-approve -no-color");
    eventually("the root app", || {
        Some(cluster.get("applications/argocd/root")).filter(|app| app["status"]["sync"]["status"] == "Synced")
    });
    let secret = cluster.get("secrets/argocd/green");

    project.write("forgotten.json", r#"{"version": 4, "resources": []}"#);
    let config = format!(
        "argocd: {{version: 9.4.3, repository: '{}', release: argo-cd}}",
        repository.url
    );
    let plan = "plan --adopt -f trial.yaml --tf-state forgotten.json";
    project
        .write("trial.yaml", config)
        .run(plan)
        .exits(0)
        .never_says("Terraform");

    let printed = adopt(&cluster, &mut project, &repository);
    assert!(printed.contains("Delete the whole `module` block first"), "{printed}");
    let after = cluster.get("secrets/argocd/green");
    assert_eq!(
        (&after["data"], &after["metadata"]["annotations"]),
        (&secret["data"], &secret["metadata"]["annotations"])
    );
    let blocks = &printed[printed.find("removed {").unwrap()..printed.rfind("}\n").unwrap() + 2];
    project.append("main.tf", blocks);
    let mut apply = project.command(crate::testbed::tools::path("terraform"));
    project
        .start(apply.args(["plan", "-no-color"]))
        .finish()
        .exits(1)
        .says("still exists");
    project.write("main.tf", blocks);
    cluster.audit.assert_no_writes(|| {
        drop(
            project
                .tool("terraform", "apply -auto-approve -no-color")
                .says("0 destroyed"),
        )
    });
    assert_eq!(project.tool("terraform", "state list").stdout, "");
}

#[test]
fn from_kubectl_leaving_what_people_and_controllers_set() {
    let cluster = Cluster::start();
    let project = crate::mini(&cluster);
    project.write("values.yaml", "configs: {cm: {stale: value}}");
    let manifests = project
        .tool(
            "helm",
            &format!("template argocd {} -f values.yaml --skip-tests", fixture("mini-argocd")),
        )
        .stdout;
    project
        .write("all.yaml", manifests)
        .tool("kubectl", "create namespace argocd");
    // As restored from a backup, with what argocd-server had generated.
    project.edit(
        "all.yaml",
        "name: argocd-secret",
        "name: argocd-secret\nstringData: {server.secretkey: restored, admin.password: hash}",
    );
    project.tool("kubectl", "apply -n argocd -f all.yaml");
    project.tool("kubectl", "rollout restart -n argocd deployment/argocd-server");
    let template = cluster.get("deployments/argocd/argocd-server")["spec"]["template"].clone();

    project.write("values.yaml", "").run("up --adopt").exits(0);
    assert_eq!(
        decoded(&cluster.get("secrets/argocd/argocd-secret"), "server.secretkey"),
        "restored"
    );
    let settings = cluster.get("configmaps/argocd/argocd-cm");
    assert!(
        settings["data"]["stale"].is_null() && settings["metadata"]["annotations"].is_null(),
        "{settings}"
    );
    assert_eq!(
        cluster.get("deployments/argocd/argocd-server")["spec"]["template"],
        template
    );
}

#[test]
fn a_part_of_another_release_is_not_adopted() {
    let cluster = Cluster::start();
    let project = Project::on(&cluster, &format!("{}manifests: [m.yaml]", crate::NO_ARGOCD));
    project
        .chart(
            "theirs",
            "1.0.0",
            &(crate::config_map("a", "{}") + &crate::config_map("b", "{}")),
        )
        .write("m.yaml", crate::config_map("a", "{}"));
    project.tool("helm", "install theirs ./theirs -n argocd --create-namespace");
    cluster.audit.assert_no_writes(|| {
        drop(
            project
                .run("up --adopt")
                .exits(1)
                .says("only a part of the Helm release argocd/theirs")
                .says("ConfigMap b"),
        )
    });
}
