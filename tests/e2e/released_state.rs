//! What a released argoboot left in a cluster. Never edit a fixture here: docs/contributing.md says how one is made.

use serde_json::{Value, json};

use crate::stored_state;
use crate::testbed::{Cluster, Project, fixture, items, text};

/// The cluster as commit 44c2533 left it, and the project that it was run in.
fn installed_by_44c2533() -> (Cluster, Project) {
    let recorded: Value =
        serde_json::from_slice(&std::fs::read(fixture("installed-by-44c2533.json")).unwrap()).unwrap();
    let cluster = Cluster::start();
    let project = Project::on(&cluster, "");
    for (name, content) in recorded["files"].as_object().unwrap() {
        project.write(name, text(content, ""));
    }
    for entry in items(&recorded, "/objects") {
        cluster.restore(text(entry, "/plural"), &entry["object"]);
    }
    // A hook's pod made this one, and not argoboot.
    cluster.create(
        "secrets/argocd",
        json!({"metadata": {"name": "argocd-redis"}, "stringData": {"auth": "a"}}),
    );
    project.run("status --wait --timeout 30s").exits(0);
    (cluster, project)
}

#[test]
fn the_first_run_after_44c2533_restarts_and_rotates_nothing() {
    let (cluster, project) = installed_by_44c2533();
    let secrets = || ["secrets/db/db", "secrets/argocd/argocd-secret"].map(|name| cluster.get(name)["data"].clone());
    let before = secrets();
    assert_eq!(
        cluster.audit.changed_during(|| drop(project.up())),
        ["secrets/db/argoboot-default-db-seed"]
    );
    cluster.audit.assert_no_writes(|| drop(project.up()));
    assert!(!stored_state(&cluster, "default").contains("format1"));

    cluster.delete("secrets/db/db");
    assert_eq!(cluster.audit.changed_during(|| drop(project.up())), ["secrets/db/db"]);
    assert_eq!(secrets(), before);
    cluster.audit.assert_no_writes(|| drop(project.up()));

    // The delete hooks that it stored still run.
    project.run("down --yes").exits(0);
    assert!(
        cluster
            .audit
            .requests()
            .iter()
            .any(|request| request.verb == "patch" && request.object == "jobs/db/farewell")
    );
    assert_eq!(cluster.list("secrets", "argoboot/bootstrap"), [Value::Null; 0]);
}

#[test]
fn what_was_lost_before_that_run_comes_back_as_it_was() {
    let (cluster, project) = installed_by_44c2533();
    let before = cluster.get("secrets/db/db")["data"].clone();
    cluster.delete("secrets/db/db");
    let root = "applications/argocd/root";
    cluster.patch(
        root,
        "someone",
        json!({"spec": {"syncPolicy": {"automated": {"enabled": null}}}}),
    );
    project.edit("argoboot.yaml", "  db: {", "  database: {release: db, namespace: db, ");
    let changed = cluster.audit.changed_during(|| drop(project.up()));
    assert_eq!(changed, [root, "secrets/db/argoboot-default-db-seed", "secrets/db/db"]);
    assert_eq!(cluster.get("secrets/db/db")["data"], before);
    assert_eq!(cluster.get(root)["spec"]["syncPolicy"]["automated"]["enabled"], false);
    cluster.audit.assert_no_writes(|| drop(project.up()));
}

#[test]
fn a_password_from_44c2533_outlives_a_lost_state() {
    let (cluster, project) = installed_by_44c2533();
    let password = || cluster.get("secrets/db/db")["data"]["password"].clone();
    let before = password();
    project.up();
    cluster.delete("secrets/argocd/argoboot-default");
    project.run("up --allow-destroy").exits(0);
    assert_eq!(password(), before);
    cluster.audit.assert_no_writes(|| drop(project.up()));
}
