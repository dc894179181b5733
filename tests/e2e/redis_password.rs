//! The stock Redis hook, whose work argoboot does itself.

use serde_json::{Value, json};

use crate::testbed::{Cluster, Project, decoded};
use crate::{assert_order, hook_job, mini};

const SECRET: &str = "secrets/argocd/argocd-redis";
const STOCK: &str = "redisSecretInit: {extraArgs: []}\n";

fn with_stock_hook(cluster: &Cluster) -> Project {
    let project = mini(cluster);
    project.write("values.yaml", STOCK);
    project
}

#[test]
fn it_is_made_once_with_no_job_and_outlives_a_rollback_and_down() {
    let cluster = Cluster::start();
    let project = with_stock_hook(&cluster);
    project.run("render").exits(0).says("redis-initial-password");
    project
        .run("plan --no-secrets --out saved.json")
        .exits(0)
        .says("* hook      Secret argocd/argocd-redis (pre-install)")
        .never_says("secret-init");
    let writes = cluster
        .audit
        .writes_during(|| drop(project.run("up --plan saved.json").exits(0)));
    assert_order(
        &writes,
        &[&format!("create {SECRET}"), "deployments/argocd/argocd-redis"],
    );
    assert!(writes.iter().all(|write| !write.object.contains("secret-init")));
    let secret = cluster.get(SECRET);
    let password = decoded(&secret, "auth");
    assert!(password.len() == 16 && !project.read("saved.json").contains(&password));

    project.append("values.yaml", "image: registry.invalid/argocd:missing\n");
    project.run("plan").exits(0).never_says("hook");
    project
        .run("up --timeout 3s --rollback-on-failure")
        .exits(2)
        .never_says(&password);
    project.run("down --yes").exits(0);
    assert_eq!(cluster.get(SECRET), secret);
}

#[test]
fn one_that_exists_is_used_unless_it_lacks_the_key() {
    let cluster = Cluster::start();
    let project = with_stock_hook(&cluster);
    cluster.create("namespaces", json!({"metadata": {"name": "argocd"}}));
    cluster.create(
        "secrets/argocd",
        json!({"metadata": {"name": "argocd-redis"}, "stringData": {"password": "theirs"}}),
    );
    cluster
        .audit
        .assert_no_writes(|| drop(project.run("up").exits(1).says("argocd-redis has no key `auth`")));
    let theirs = cluster.patch(SECRET, "someone", json!({"stringData": {"auth": "theirs"}}));
    project.up();
    assert_eq!(cluster.get(SECRET), theirs);
}

#[test]
fn the_config_may_supply_it_and_another_hook_may_share_the_account() {
    let cluster = Cluster::start();
    let project = with_stock_hook(&cluster);
    let job = hook_job("other", "helm.sh/hook: pre-install, helm.sh/hook-weight: '1'").replace(
        "restartPolicy",
        "serviceAccountName: argocd-redis-secret-init, restartPolicy",
    );
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "argocd-redis"}, "stringData": {"auth": "ours"}});
    let objects = json!([serde_saphyr::from_str::<Value>(&job).unwrap(), secret]);
    project
        .append("values.yaml", &format!("extraObjects: {objects}\n"))
        .up();
    assert_eq!(decoded(&cluster.get(SECRET), "auth"), "ours");
    cluster.get("rolebindings/argocd/argocd-redis-secret-init");
    assert!(cluster.find("jobs/argocd/argocd-redis-secret-init").is_none());
}
