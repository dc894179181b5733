//! A release is its namespace and its name, and only its chart and values change what it generates.

use serde_json::{Value, json};

use crate::testbed::{Cluster, Project, corpus_chart, fixture, proxy};
use crate::{NO_ARGOCD, assert_order, config_map, hook_job, mini, stored_state};

const PASSWORD: &str =
    "---\n{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: '{{ randAlphaNum 24 }}'}}\n";

/// A chart with a generated password, and a hook for each of an install and an upgrade.
fn database(cluster: &Cluster) -> Project {
    let project = Project::on(
        cluster,
        &format!("{NO_ARGOCD}charts: {{db: {{chart: ./db, release: db, namespace: one}}}}"),
    );
    let hooks = hook_job("install", "helm.sh/hook: pre-install") + &hook_job("upgrade", "helm.sh/hook: post-upgrade");
    let settings = config_map(
        "settings",
        "{install: '{{ .Release.IsInstall }}', size: '{{ .Values.size }}'}",
    );
    project.chart("db", "1.0.0", &format!("{PASSWORD}{hooks}{settings}"));
    project
}

fn password(cluster: &Cluster) -> Value {
    cluster.get("secrets/one/db")["data"].clone()
}

#[test]
fn renaming_a_charts_key_changes_nothing() {
    let cluster = Cluster::start();
    let project = database(&cluster);
    project.up();
    project.edit("argoboot.yaml", "{db: {", "{database: {");
    project.run("plan --detailed-exitcode").exits(0);
    assert_eq!(cluster.audit.changed_during(|| drop(project.up())), [""; 0]);
    assert_eq!(
        project.run("status -o json").exits(0).json()["units"][0]["name"],
        "database"
    );
    cluster.audit.assert_no_writes(|| drop(project.up()));

    project.edit(
        "argoboot.yaml",
        "charts: {",
        "charts: {twin: {chart: ./db, release: db, namespace: one}, ",
    );
    cluster
        .audit
        .assert_no_writes(|| drop(project.run("up").exits(1).says("are both the release one/db")));
}

#[test]
fn a_release_that_moves_or_is_all_gone_is_installed() {
    let cluster = Cluster::start();
    let project = database(&cluster);
    project.up();
    project
        .edit("argoboot.yaml", "namespace: one", "namespace: one, values: [{size: 2}]")
        .up()
        .says("(post-upgrade)");
    assert_eq!(cluster.get("configmaps/one/settings")["data"]["install"], "false");

    let before = password(&cluster);
    cluster.delete("secrets/one/db");
    cluster.delete("configmaps/one/settings");
    project.up().says("(pre-install)").never_says("(post-upgrade)");
    assert_eq!(cluster.get("configmaps/one/settings")["data"]["install"], "true");
    assert_eq!(password(&cluster), before);

    project
        .edit("argoboot.yaml", "namespace: one", "namespace: two")
        .run("up --allow-destroy")
        .exits(0)
        .says("(pre-install)");
    assert_eq!(cluster.get("configmaps/two/settings")["data"]["install"], "true");
    for plural in ["secrets", "configmaps", "jobs"] {
        assert_eq!(
            cluster.list(&format!("{plural}/one"), "argoboot/bootstrap"),
            [Value::Null; 0]
        );
    }
    cluster.audit.assert_no_writes(|| drop(project.up()));
}

#[test]
#[ignore = "needs the corpus"]
fn the_redis_chart_can_move_to_another_namespace() {
    let cluster = Cluster::start();
    let chart = format!(
        "{{chart: {}, namespace: one, values: [{{architecture: standalone}}]}}",
        corpus_chart("redis-23.1.1")
    );
    let project = Project::on(&cluster, &format!("{NO_ARGOCD}charts: {{redis: {chart}}}"));
    project.run("up --no-wait").exits(0);
    project
        .edit("argoboot.yaml", "namespace: one", "namespace: two")
        .run("up --no-wait --allow-destroy")
        .exits(0);
    assert!(cluster.find("statefulsets/one/redis-master").is_none() && cluster.find("secrets/two/redis").is_some());
    // Its old volume stays, and so does that one's password.
    cluster.get("secrets/one/redis");
    cluster
        .audit
        .assert_no_writes(|| drop(project.run("up --no-wait").exits(0)));
}

#[test]
fn ignore_and_the_admins_password_rotate_nothing() {
    let cluster = Cluster::start();
    let project = database(&cluster);
    project.up();
    project.edit(
        "argoboot.yaml",
        "namespace: one",
        "namespace: one, ignore: [{kind: ConfigMap, fields: [/data/size]}]",
    );
    assert_eq!(
        cluster.audit.changed_during(|| drop(project.up())),
        ["configmaps/one/settings"]
    );

    let project = mini(&cluster);
    project
        .write("values.yaml", "")
        .edit("argoboot.yaml", &fixture("mini-argocd"), "./chart");
    let copied = project
        .command("/bin/cp")
        .args(["-r", &fixture("mini-argocd"), "chart"])
        .status();
    assert!(copied.unwrap().success());
    project.write("chart/templates/generated.yaml", PASSWORD).up();
    project.edit(
        "argoboot.yaml",
        "  values:",
        "  admin_password: a-new-password\n  values:",
    );
    let mut changed = cluster.audit.changed_during(|| drop(project.up()));
    changed.retain(|object| !object.starts_with("applications/"));
    assert_eq!(changed, ["secrets/argocd/argocd-secret"]);
}

#[test]
fn the_state_alone_does_not_give_a_generated_password() {
    let cluster = Cluster::start();
    let project = database(&cluster);
    project.up();
    let (before, seed) = (password(&cluster), "secrets/one/argoboot-test-db-seed");
    let seed_hex = hex::encode(
        data_encoding::BASE64
            .decode(cluster.get(seed)["data"]["seed"].as_str().unwrap().as_bytes())
            .unwrap(),
    );
    assert!(!stored_state(&cluster, "test").contains(&seed_hex));

    // Whoever has the state, the chart and the values does what argoboot does here, and gets another password.
    cluster.delete(seed);
    project
        .run("up")
        .exits(1)
        .says("argoboot-test-db-seed was deleted, so the values that db generates change");
    assert_eq!(password(&cluster), before);
    project.run("up --allow-destroy").exits(0);
    assert_ne!(password(&cluster), before);

    // The seed, in turn, outlives the state.
    let before = password(&cluster);
    cluster.delete("secrets/argocd/argoboot-test");
    project.up();
    assert_eq!(password(&cluster), before);
}

#[test]
fn an_object_that_two_charts_render_stays_when_either_leaves() {
    let cluster = Cluster::start();
    for leaving in ["a", "b"] {
        let charts = "charts:\n  a: {chart: ./a, namespace: both}\n  b: {chart: ./b, namespace: both}\n";
        let project = Project::on(&cluster, &format!("{NO_ARGOCD}{charts}"));
        for name in ["a", "b"] {
            let farewell = hook_job(&format!("farewell-{name}"), "helm.sh/hook: pre-delete");
            project.chart(
                name,
                "1.0.0",
                &(config_map("shared", "{k: v}") + &config_map(name, "{}") + &farewell),
            );
        }
        project.up();
        project.edit(
            "argoboot.yaml",
            &format!("  {leaving}: {{chart: ./{leaving}, namespace: both}}\n"),
            "",
        );
        let changed = cluster
            .audit
            .changed_during(|| drop(project.run("up --allow-destroy").exits(0)));
        assert!(
            changed.contains(&format!("jobs/both/farewell-{leaving}")),
            "{changed:?}"
        );
        assert!(!changed.contains(&"configmaps/both/shared".into()), "{changed:?}");
        assert!(cluster.find(&format!("configmaps/both/{leaving}")).is_none());

        cluster.delete("configmaps/both/shared");
        project.run("status").exits(2).says("ConfigMap both/shared");
        assert_eq!(
            cluster.audit.changed_during(|| drop(project.up())),
            ["configmaps/both/shared"]
        );
        project.run("down --yes").exits(0);
    }
}

#[test]
fn an_upgrade_that_only_removes_objects_runs_its_hooks_around_that() {
    let cluster = Cluster::start();
    let project = Project::on(
        &cluster,
        &format!("{NO_ARGOCD}charts: {{c: {{chart: ./c, values: [{{extra: true}}]}}}}"),
    );
    let hooks = hook_job("before", "helm.sh/hook: pre-upgrade") + &hook_job("after", "helm.sh/hook: post-upgrade");
    let extra = format!(
        "{{{{ if .Values.extra }}}}\n{}{{{{ end }}}}\n",
        config_map("extra", "{}")
    );
    project
        .chart("c", "1.0.0", &(hooks + &config_map("main", "{}") + &extra))
        .up();
    project.edit("argoboot.yaml", "extra: true", "extra: false");
    let writes = cluster.audit.writes_during(|| drop(project.up()));
    assert_order(
        &writes,
        &["patch jobs/c/before", "delete configmaps/c/extra", "patch jobs/c/after"],
    );
}

#[test]
fn an_object_that_changes_before_it_is_deleted_is_judged_again() {
    let cluster = Cluster::start();
    let project = Project::on(&cluster, &format!("{NO_ARGOCD}manifests: [m.yaml]"));
    let kube = (*cluster).clone();
    let proxy = proxy::intercepting(&cluster, move |request, forward| {
        let name = request.path.rsplit('/').next().unwrap_or_default();
        let change = match name {
            "wanted" => json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}}),
            "taken" => json!({"metadata": {"labels": {"argoboot/bootstrap": "another"}}}),
            _ => json!({"data": {"touched": "yes"}}),
        };
        if request.method == "DELETE" && request.path.contains("/configmaps/") {
            kube.try_patch(&format!("configmaps/argocd/{name}"), "someone", &change)
                .ok();
        }
        forward(&request)
    });
    project.aim_at(&cluster, &proxy.url);
    let three = ["wanted", "taken", "touched"]
        .map(|name| config_map(name, "{}"))
        .concat();
    let assert_two_stayed = || {
        assert!(cluster.find("configmaps/argocd/touched").is_none());
        cluster.delete("configmaps/argocd/wanted");
        cluster.delete("configmaps/argocd/taken");
    };

    project.write("m.yaml", &three).up();
    let report = project
        .write("m.yaml", config_map("other", "{}"))
        .run("up -o json")
        .exits(0)
        .json();
    assert_eq!(report["summary"], json!({"create": 1, "keep": 2, "prune": 1}));
    assert_two_stayed();

    project.write("m.yaml", &three).up();
    let report = project.run("down --yes -o json").exits(0).json();
    assert_eq!(
        (&report["removed"][0]["name"], report["kept"].as_array().unwrap().len()),
        (&json!("touched"), 2)
    );
    assert_two_stayed();
}
