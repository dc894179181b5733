//! On real Argo CD: each change to a cluster secret that needs a yes does delete an Application, and no other does.

use serde_json::{Value, json};

use crate::assert_needs_consent;
use crate::gitops::{application, list_set};
use crate::testbed::{Cluster, GitServer, Project, Tenant, eventually, fixture};

fn await_applications(cluster: &Cluster, expected: &[&str]) {
    eventually(&format!("the Applications {expected:?}"), || {
        let listed = cluster.list("applications/argocd", "");
        listed
            .iter()
            .map(|app| &app["metadata"]["name"])
            .eq(expected)
            .then_some(())
    });
}

/// Somebody else's set, whose Applications are named `NAME-SUFFIX` and deploy nothing.
fn create_set(cluster: &Cluster, git: &GitServer, name: &str, suffix: &str, generators: Value) {
    let mut set = list_set(name, &application("", git, "", "default"), &[]);
    set["spec"]["generators"] = generators;
    set["spec"]["template"]["metadata"]["name"] = format!("{name}-{suffix}").into();
    set["spec"]["template"]["spec"]["source"]["path"] = "empty".into();
    cluster.create("applicationsets/argocd", set);
}

fn start() -> (Cluster, GitServer, Project) {
    let (cluster, git) = (Cluster::with_argocd(), GitServer::start());
    git.commit(&[("empty/README", "")]);
    let project = Project::on(&cluster, "");
    (cluster, git, project)
}

fn with_cluster<'p>(project: &'p Project, settings: &str) -> &'p Project {
    project.write(
        "argoboot.yaml",
        format!(
            "argocd: {{chart: {}}}\ncluster: {{{settings}}}\n",
            fixture("mini-argocd")
        ),
    )
}

#[test]
fn a_first_name_a_filtered_label_and_one_of_two_generators() {
    let (cluster, git, project) = start();
    with_cluster(&project, "").up();
    create_set(&cluster, &git, "all", "{{name}}", json!([{"clusters": {}}]));
    await_applications(&cluster, &["all-in-cluster"]);
    let addons = |addons: &str| with_cluster(&project, &format!("name: green, addons: {{{addons}}}"));
    assert_needs_consent(&cluster.audit, addons("a: true"), "all (all-in-cluster)");
    project.run("up --allow-destroy").exits(0);

    let on =
        |label: &str| json!({"clusters": {"selector": {"matchLabels": {label: "true"}}, "values": {"which": label}}});
    let filtered = json!([{"clusters": {}, "selector": {"matchLabels": {"metadata.labels.enable_db": "true"}}}]);
    create_set(&cluster, &git, "db", "{{name}}", filtered);
    create_set(&cluster, &git, "two", "{{values.which}}", json!([on("a"), on("b")]));
    await_applications(&cluster, &["all-green", "two-a"]);

    // These only add Applications, or are read by no set.
    addons("a: true, b: true, enable_db: true, unread: 1").up();
    addons("a: true, b: true, enable_db: true, unread: 2").up();
    await_applications(&cluster, &["all-green", "db-green", "two-a", "two-b"]);

    assert_needs_consent(
        &cluster.audit,
        addons("a: true, b: true, enable_db: false"),
        "for it: db (db-green)\n",
    );
    assert_needs_consent(
        &cluster.audit,
        addons("a: true, enable_db: true"),
        "for it: two (two-a, two-b)\n",
    );
    addons("a: true").run("up --allow-destroy").exits(0);
    await_applications(&cluster, &["all-green", "two-a"]);
}

#[test]
fn down_is_refused_while_a_controller_would_outlive_it() {
    let (cluster, git, project) = start();
    with_cluster(&project, "name: green").up();
    create_set(&cluster, &git, "all", "{{name}}", json!([{"clusters": {}}]));
    await_applications(&cluster, &["all-green"]);

    // As if Argo CD had made it anew from Git, or somebody had by hand.
    let controller = "deployments/argocd/argocd-applicationset-controller";
    cluster.patch(
        controller,
        "someone",
        json!({"metadata": {"labels": {"argoboot/bootstrap": "another"}}}),
    );
    let refuses = || {
        cluster
            .audit
            .assert_no_writes(|| drop(project.run("down --yes").exits(1).says("all (all-green)")))
    };
    refuses();
    cluster.delete("secrets/argocd/argoboot-default");
    refuses();

    cluster.patch(
        controller,
        "someone",
        json!({"metadata": {"labels": {"argoboot/bootstrap": "default"}}}),
    );
    project.run("down --yes").exits(0);
    await_applications(&cluster, &["all-green"]);
}

#[test]
fn dropping_an_element_from_a_root_set() {
    let Tenant {
        name,
        project,
        git,
        audit,
        cluster,
    } = &Tenant::new();
    git.commit(&[("a/README", ""), ("b/README", "")]);
    let with = |paths: &[&str]| {
        project.write(
            "root.yaml",
            list_set(name, &application("", git, "", name), paths).to_string(),
        )
    };
    with(&["a"]).up();
    with(&["a", "b"]).up();
    assert_needs_consent(
        audit,
        with(&["b"]),
        &format!("may delete Applications: {name} ({name}-a, {name}-b)"),
    );
    project.run("up --allow-destroy").exits(0);
    eventually("its deletion", || {
        cluster
            .find(&format!("applications/argocd/{name}-a"))
            .is_none()
            .then_some(())
    });
}

#[test]
fn a_set_that_may_only_create_needs_no_yes_and_deletes_nothing() {
    let Tenant {
        name,
        project,
        git,
        cluster,
        ..
    } = &Tenant::new();
    git.commit(&[("a/README", ""), ("b/README", "")]);
    // Without the controller's settings, argoboot can't tell that they leave the policy to the set.
    cluster.create(
        "configmaps/argocd",
        json!({"metadata": {"name": "argocd-cmd-params-cm"}}),
    );
    for paths in [["a"], ["b"]] {
        let mut set = list_set(name, &application("", git, "", name), &paths);
        set["spec"]["syncPolicy"] = json!({"applicationsSync": "create-only"});
        project.write("root.yaml", set.to_string()).up();
    }
    for path in ["a", "b"] {
        assert!(cluster.get(&format!("applications/argocd/{name}-{path}"))["metadata"]["deletionTimestamp"].is_null());
    }
}
