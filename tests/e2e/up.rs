//! The main job: install, rerun, change, repair.

use serde_json::json;

use crate::gitops::with_root_app;
use crate::testbed::{ChartRepository, Cluster, Project, corpus_chart, decoded, eventually};
use crate::{assert_order, config_map, mini, real, stored_state};

const SECRET: &str = "secrets/argocd/argocd-secret";
const SERVER: &str = "deployments/argocd/argocd-server";

#[test]
#[ignore = "needs the corpus"]
fn the_real_chart_installs_and_a_rerun_writes_nothing() {
    let (mut cluster, repository) = (Cluster::start(), ChartRepository::start(None));
    repository.add_from_corpus("argo-cd", "9.4.3");
    let project = real(&cluster);
    project.edit(
        "argoboot.yaml",
        &format!("chart: {}", corpus_chart("argo-cd-9.4.3")),
        &format!("version: 9.4.3\n  repository: {}", repository.url),
    );
    project.append("argoboot.yaml", "manifests: [plain.yaml]\n");
    project.write(
        "plain.yaml",
        "apiVersion: v1\nkind: Secret\nmetadata: {name: plain}\nstringData: {a: b, pin: 0123}\n",
    );

    cluster.behave(|behaviour| behaviour.holds_signing_key = true);
    let writes = cluster.audit.writes_during(|| {
        let mut running = project.spawn("up");
        running.wait_to_say("it has no server.secretkey");
        std::thread::sleep(std::time::Duration::from_secs(3));
        running.wait_to_say("server.secretkey");
        assert!(cluster.find("applications/argocd/root").is_none());
        cluster.behave(|behaviour| behaviour.holds_signing_key = false);
        running.finish().exits(0).says("port-forward service/argocd-server");
    });
    assert_order(
        &writes,
        &[
            "create secrets/argocd/argoboot-default",
            "create secrets/argocd/argocd-redis",
            SERVER,
            "applications/argocd/root",
        ],
    );
    let redis_password = cluster.get("secrets/argocd/argocd-redis")["metadata"]["creationTimestamp"].to_string();
    let workloads = writes
        .iter()
        .filter(|write| write.object.starts_with("deployments/") || write.object.starts_with("statefulsets/"));
    assert!(
        workloads
            .map(|write| format!("\"{}Z\"", &write.received[..19]))
            .all(|time| time >= redis_password)
    );
    assert_eq!(decoded(&cluster.get("secrets/argocd/plain"), "pin"), "0123");
    let key = decoded(&cluster.get(SECRET), "server.secretkey");
    assert!(!key.is_empty());

    // One value: its ConfigMap, the pods that hash it, and a refresh of the root app.
    project.write("values.yaml", "configs: {params: {server.insecure: true}}");
    let changed = cluster
        .audit
        .changed_during(|| drop(project.up().says("the values changed")));
    let unexpected = changed
        .iter()
        .filter(|name| !name.starts_with("deployments/") && !name.starts_with("statefulsets/"));
    assert_eq!(
        unexpected.collect::<Vec<&String>>(),
        ["applications/argocd/root", "configmaps/argocd/argocd-cmd-params-cm"]
    );
    assert!(changed.contains(&SERVER.into()) && !changed.contains(&"deployments/argocd/argocd-redis".into()));
    project.edit("root.yaml", "path: bootstrap", "path: other");
    assert_eq!(
        cluster.audit.changed_during(|| drop(project.up())),
        ["applications/argocd/root"]
    );
    assert_eq!(decoded(&cluster.get(SECRET), "server.secretkey"), key);

    cluster.delete(SERVER);
    project
        .run("status")
        .exits(2)
        .says("missing   Deployment argocd-server");
    assert_eq!(cluster.audit.changed_during(|| drop(project.up())), [SERVER]);
    project.run("status").exits(0);

    cluster.rebuild();
    project.up().says("53 created");
    drop(repository);
    std::fs::remove_dir_all(project.path(".cache")).unwrap();
    cluster.audit.assert_no_writes(|| {
        project.up().says("nothing to change");
        project.run("plan --detailed-exitcode").exits(0).says("No changes");
        project.run("status").exits(0);
    });
    assert!(stored_state(&cluster, "default").len() < 100_000);
}

#[test]
fn our_fields_are_put_back_and_others_are_left() {
    let cluster = Cluster::with_argocd();
    let (project, _git) = with_root_app(&cluster);
    project.up();
    assert!(cluster.find("pods/argocd/argocd-test").is_none());

    cluster.patch(
        "configmaps/argocd/argocd-cm",
        "kubectl-edit",
        json!({"data": {"added": "theirs"}, "metadata": {"annotations": {"note": "theirs"}}}),
    );
    cluster.patch(
        "applications/argocd/root",
        "argocd-server",
        json!({"spec": {"source": {"targetRevision": "main"}}}),
    );
    crate::gitops::await_status(&cluster, "root", "/sync/comparedTo/source/targetRevision", "main");
    cluster
        .audit
        .assert_no_writes(|| drop((project.run("status").exits(0), project.up())));

    cluster.patch(
        "configmaps/argocd/argocd-cm",
        "kubectl-edit",
        json!({"data": {"url": "https://wrong"}}),
    );
    cluster.patch(
        "deployments/argocd/argocd-server/scale",
        "kubectl",
        json!({"spec": {"replicas": 3}}),
    );
    cluster.patch(
        "applications/argocd/root",
        "argocd-server",
        json!({"spec": {"syncPolicy": null}}),
    );
    cluster.patch(
        "secrets/argocd/green",
        "kubectl-label",
        json!({"metadata": {"labels": {"argoboot/bootstrap": null}}}),
    );
    let status = eventually("the scaled pods", || {
        Some(project.run("status -o json").exits(2).json()).filter(|status| status["status"] == "drifted")
    });
    assert!(status.to_string().contains("it was changed by kubectl-edit"));
    project
        .run("plan --detailed-exitcode")
        .exits(2)
        .says("changed by kubectl: spec.replicas")
        .says("~ spec.replicas: 3 -> 1");
    let changed = cluster
        .audit
        .changed_during(|| drop(project.up().says("changed by kubectl-edit: data.url")));
    assert_eq!(
        changed,
        [
            "applications/argocd/root",
            "configmaps/argocd/argocd-cm",
            SERVER,
            "secrets/argocd/green"
        ]
    );
    assert_eq!(
        cluster.get("configmaps/argocd/argocd-cm")["data"],
        json!({"added": "theirs", "url": "https://argocd.example.com"})
    );
    cluster.audit.assert_no_writes(|| drop(project.up()));
}

#[test]
fn a_key_comes_and_goes_beside_the_signing_key() {
    let cluster = Cluster::with_argocd();
    let (project, _git) = with_root_app(&cluster);
    project.up();
    let before = cluster.get(SECRET)["data"].clone();
    project
        .write(
            "values.yaml",
            "configs: {secret: {extra: {webhook.github.secret: abcd}}}",
        )
        .up();
    assert_eq!(decoded(&cluster.get(SECRET), "webhook.github.secret"), "abcd");
    project.write("values.yaml", "").up();
    assert_eq!(cluster.get(SECRET)["data"], before);
    assert_eq!(
        project.run("password").exits(0).stdout.trim(),
        decoded(&cluster.get("secrets/argocd/argocd-initial-admin-secret"), "password")
    );

    cluster.patch(SECRET, "someone", json!({"data": {"server.secretkey": null}}));
    project.run("status").exits(2).says("it has no server.secretkey");
    cluster.audit.assert_no_writes(|| {
        drop(
            project
                .run("up --timeout 1s")
                .exits(2)
                .says("it has no server.secretkey"),
        )
    });
}

#[test]
fn wait_entries_are_waited_for_even_before_their_kind_exists() {
    let cluster = Cluster::start();
    let project = Project::on(
        &cluster,
        "name: test\nargocd: {install: false}\nwait:\n- {secret: default/oidc, keys: [clientSecret]}\n- {kind: Widget, name: default/w, condition: Ready}\n",
    );
    project.run("up --no-wait").exits(0).says("without waiting");
    let mut running = project.spawn("up");
    running.wait_to_say("doesn't serve Widget yet");
    let mut status = project.spawn("status --wait");
    cluster.create(
        "secrets/default",
        json!({"metadata": {"name": "oidc"}, "stringData": {"other": "x"}}),
    );
    running.wait_to_say("it has no clientSecret");
    cluster.patch(
        "secrets/default/oidc",
        "operator",
        json!({"stringData": {"clientSecret": "x"}}),
    );
    project.write(
        "crd.yaml",
        crate::widget_crd("status: {type: object, x-kubernetes-preserve-unknown-fields: true}"),
    );
    project.tool("kubectl", "create -f crd.yaml");
    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}, "status": {"conditions": [{"type": "Ready", "status": "False", "message": "no store"}]}});
    eventually("the CRD", || {
        cluster.try_create("widgets/default", "operator", &widget).ok()
    });
    running.wait_to_say("it isn't Ready: no store");
    status.wait_to_say("Widget default/w");
    cluster.patch(
        "widgets/default/w",
        "operator",
        json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
    );
    running.finish().exits(0);
    status.finish().exits(0);
}

#[test]
fn what_the_server_would_reject_leaves_nothing_half_done() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    project.up();
    for values in [
        "server: {replicas: -1}",
        "server: {env: [{name: A, valu: typo}]}",
        "server: {replicas: -1, selector: {new: label}}",
    ] {
        project.write("values.yaml", format!("configs: {{cm: {{changed: too}}}}\n{values}"));
        let writes = cluster.audit.writes_during(|| {
            drop(
                project
                    .run("up --allow-destroy")
                    .exits(1)
                    .says("rejects Deployment argocd/argocd-server"),
            )
        });
        assert!(writes.iter().all(|write| write.is_dry_run), "{writes:#?}");
    }
}

#[test]
fn two_bootstraps_share_a_cluster_but_no_object() {
    let cluster = Cluster::start();
    let [a, b] = ["a", "b"].map(|name| {
        let project = Project::on(
            &cluster,
            &format!("name: {name}\nargocd: {{install: false}}\nmanifests: [objects]\n"),
        );
        project
            .write("objects/own.yaml", config_map(name, "{k: v}"))
            .write("objects/README.md", "not: [yaml")
            .up();
        project
    });
    b.write("objects/deeper/shared.yml", config_map("a", "{k: other}"));
    cluster.audit.assert_no_writes(|| {
        drop(
            b.run("up")
                .exits(1)
                .says("ConfigMap argocd/a (it belongs to the bootstrap `a`)"),
        )
    });
    cluster.audit.assert_no_writes(|| drop(a.up()));
    a.run("status -n argocd").exits(1).says("several bootstraps: a, b");
    a.run("status -n argocd --name b").exits(0);
}
