//! Pruning, chart upgrades and immutable fields.

use serde_json::json;

use crate::testbed::{Cluster, Project, corpus_chart};
use crate::{NO_ARGOCD, assert_order, config_map, hook_job, inventory, mini, real};

#[test]
#[ignore = "needs the corpus"]
fn upgrading_through_five_versions_ends_as_a_fresh_install_does() {
    let (old, fresh) = (Cluster::start(), Cluster::start());
    let (project, mut current) = (real(&old), "9.4.3");
    for version in ["5.51.6", "7.8.28", "8.6.4", "9.4.3", "10.1.1"] {
        project.edit("argoboot.yaml", current, version).up();
        current = version;
    }
    project.aim_at(&fresh, &fresh.url);
    project.up();
    let (upgraded, installed) = (inventory(&old), inventory(&fresh));
    assert_eq!(
        upgraded.keys().collect::<Vec<_>>(),
        installed.keys().collect::<Vec<_>>()
    );
    upgraded.iter().for_each(|(name, object)| {
        assert!(
            *object == installed[name],
            "{name} differs:\n{object}\n{}",
            installed[name]
        )
    });
}

#[test]
#[ignore = "needs the corpus"]
fn ha_redis_changes_a_selector_which_is_stopped_and_explained() {
    let cluster = Cluster::start();
    let project = Project::on(
        &cluster,
        &format!(
            "argocd: {{chart: {}, values: [{{redis-ha: {{enabled: true}}}}]}}",
            corpus_chart("argo-cd-8.6.4")
        ),
    );
    project.up();
    let message =
        "Deployment argocd/argocd-redis-ha-haproxy is deleted and recreated, because spec.selector is immutable";
    project
        .edit("argoboot.yaml", "8.6.4", "9.4.3")
        .run("plan")
        .exits(0)
        .says(message);
    assert!(
        cluster
            .audit
            .writes_during(|| drop(project.run("up").exits(1).says(message)))
            .iter()
            .all(|write| write.is_dry_run)
    );
    let writes = cluster
        .audit
        .writes_during(|| drop(project.run("up --allow-destroy").exits(0)));
    let deleted = writes.iter().filter(|write| {
        write.verb == "delete"
            && ["deployments", "statefulsets"]
                .iter()
                .any(|kind| write.object.starts_with(kind))
    });
    assert_eq!(
        deleted.map(|write| &write.object).collect::<Vec<_>>(),
        ["deployments/argocd/argocd-redis-ha-haproxy"]
    );
}

#[test]
fn only_what_is_listed_and_still_ours_is_pruned() {
    let cluster = Cluster::start();
    let project = Project::on(&cluster, &format!("{NO_ARGOCD}manifests: [m.yaml]\n"));
    let claim = "---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}\n";
    let others = [
        config_map("gone", "{}"),
        config_map("replaced", "{}"),
        config_map("kept, annotations: {helm.sh/resource-policy: keep}", "{}"),
    ];
    project
        .write(
            "m.yaml",
            format!(
                "{}{claim}---\n{{apiVersion: v1, kind: Namespace, metadata: {{name: team}}}}",
                others.concat()
            ),
        )
        .up();

    project.edit("m.yaml", "ReadWriteOnce", "ReadWriteMany");
    assert!(
        cluster
            .audit
            .changed_during(|| drop(
                project
                    .run("up --allow-destroy")
                    .exits(1)
                    .says("recreating it would delete data")
            ))
            .is_empty()
    );

    cluster.delete("configmaps/argocd/replaced");
    cluster.create("configmaps/argocd", json!({"metadata": {"name": "replaced"}}));
    cluster.create(
        "configmaps/argocd",
        json!({"metadata": {"name": "labelled", "labels": {"argoboot/bootstrap": "test"}}}),
    );
    assert_eq!(
        cluster.audit.changed_during(|| drop(
            project
                .write("m.yaml", "")
                .run("up --allow-destroy")
                .exits(0)
                .says("1 pruned, 4 kept")
        )),
        ["configmaps/argocd/gone"]
    );
    cluster.audit.assert_no_writes(|| drop(project.up()));
}

#[test]
fn a_chart_that_leaves_the_config_runs_its_delete_hooks() {
    let cluster = Cluster::start();
    let project = Project::on(&cluster, &format!("{NO_ARGOCD}charts: {{c: {{chart: ./c}}}}"));
    project
        .chart(
            "c",
            "1.0.0",
            &[
                hook_job("before", "helm.sh/hook: pre-delete"),
                config_map("main", "{}"),
                hook_job("after", "helm.sh/hook: post-delete"),
            ]
            .concat(),
        )
        .up();
    // Under another key it is the same release.
    project.write(
        "argoboot.yaml",
        format!("{NO_ARGOCD}charts: {{renamed: {{chart: ./c, release: c, namespace: c}}}}"),
    );
    assert!(cluster.audit.changed_during(|| drop(project.up())).is_empty());

    std::fs::remove_dir_all(project.path("c")).unwrap();
    cluster.behave(|behaviour| behaviour.pod_status = Some(("after", json!({"phase": "Failed"}))));
    let writes = cluster.audit.writes_during(|| {
        drop(
            project
                .write("argoboot.yaml", NO_ARGOCD)
                .run("up --allow-destroy")
                .exits(1),
        )
    });
    cluster.behave(|behaviour| behaviour.pod_status = None);
    assert!(
        !cluster
            .audit
            .writes_during(|| drop(project.run("up --allow-destroy").exits(0)))
            .iter()
            .any(|write| write.verb == "patch" && write.object == "jobs/c/before")
    );
    assert_order(
        &writes,
        &["patch jobs/c/before", "delete configmaps/c/main", "patch jobs/c/after"],
    );
    assert!(cluster.list("jobs", "").is_empty() && cluster.list("secrets/argocd", "!argoboot/state").is_empty());
    cluster.audit.assert_no_writes(|| drop(project.up()));
}

#[test]
fn argocd_is_neither_pruned_by_install_false_nor_moved_by_a_new_namespace() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    project.up();
    project.edit("argoboot.yaml", "  values:", "  namespace: elsewhere\n  values:");
    cluster.audit.assert_no_writes(|| {
        drop(
            project
                .run("up --allow-destroy")
                .exits(1)
                .says("already in the namespace argocd"),
        )
    });
    project
        .edit("argoboot.yaml", "namespace: elsewhere", "install: false")
        .append("argoboot.yaml", "name: default\n");
    assert!(
        cluster
            .audit
            .changed_during(|| drop(project.up().says("the config no longer installs Argo CD")))
            .is_empty()
    );
    for _ in 0..2 {
        project.run("down --yes").exits(0);
    }
    cluster.get("deployments/argocd/argocd-server");
}

#[test]
fn an_install_hooks_secret_stays_and_an_uninstaller_among_manifests_is_not_run() {
    let cluster = Cluster::start();
    let project = Project::on(
        &cluster,
        &format!("{NO_ARGOCD}charts: {{c: {{chart: ./c, values: [{{v: 1}}]}}}}\nmanifests: [m.yaml]"),
    );
    let password = "{{ if .Release.IsInstall }}\n{apiVersion: v1, kind: Secret, metadata: {name: password, annotations: {helm.sh/hook: pre-install}}}\n{{ end }}\n";
    project.chart(
        "c",
        "1.0.0",
        &format!("{password}{}", config_map("main", "{v: '{{ .Values.v }}'}")),
    );
    project
        .write("m.yaml", hook_job("uninstall", "helm.sh/hook: pre-delete"))
        .up();
    assert_eq!(
        cluster
            .audit
            .changed_during(|| drop(project.edit("argoboot.yaml", "v: 1", "v: 2").up())),
        ["configmaps/c/main"]
    );
    assert!(cluster.list("jobs", "").is_empty());
    project.run("down --yes").exits(0);
    assert!(cluster.find("secrets/c/password").is_none());
}
