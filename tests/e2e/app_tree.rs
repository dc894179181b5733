//! Ready covers the tree of apps, on real Argo CD.

use std::time::Duration;

use serde_json::{Value, json};

use crate::gitops::{application, await_status, documents, job, list_set};
use crate::testbed::{Cluster, Project, Tenant, base64, eventually, free_port, proxy};
use crate::{config_map, mini};

/// `up` waits and says why, and `status` agrees.
#[track_caller]
pub fn assert_not_ready(project: &Project, cause: &str) {
    let mut running = project.spawn("up");
    running.wait_to_say(cause);
    running.signal("INT");
    running.finish().exits(1);
    // What a run asks for just as it is stopped is answered a moment later.
    eventually(cause, || {
        project.run("status").exits(2).stdout.contains(cause).then_some(())
    });
}

#[test]
fn a_generated_application_with_a_missing_path_is_not_ready() {
    let Tenant {
        name,
        project,
        git,
        audit,
        cluster,
    } = &Tenant::new();
    git.commit(&[("one/a.yaml", &config_map("one", "{}"))]);
    let template = application("", git, "", name);
    project.write("root.yaml", list_set(name, &template, &["one", "two"]).to_string());
    assert_not_ready(project, "two: app path does not exist");
    await_status(cluster, &format!("{name}-one"), "/sync/status", "Synced");
    let tree = project.run("status -o json").exits(2).json()["tree"].take();
    assert_eq!(
        (&tree["applications"], &tree["application_sets"], &tree["ready"]),
        (&json!(2), &json!(1), &json!(2))
    );
    assert_eq!(tree["items"][0]["name"], format!("{name}-two"));

    // It asks once about an error, however long it then waits.
    let writes = audit.writes_during(|| drop(project.run("up --timeout 4s").exits(2).says("app path does not exist")));
    assert_eq!(
        writes.iter().map(|write| &write.object).collect::<Vec<_>>(),
        [&format!("applications/argocd/{name}-two")]
    );

    git.commit(&[("two/a.yaml", &config_map("two", "{}"))]);
    project.up();
    cluster.get(&format!("configmaps/{name}/two"));
    audit.assert_no_writes(|| drop((project.up(), project.run("status").exits(0).says("3 of 3 ready"))));

    project
        .write("root.yaml", list_set(name, &template, &[]).to_string())
        .run("up --allow-destroy")
        .exits(0)
        .says("generates no Applications");
    project.run("status").exits(0).says("it generates no Applications");
}

#[test]
fn each_wait_reaches_as_far_down_an_app_of_apps_as_it_says() {
    let Tenant {
        name,
        project,
        git,
        cluster,
        ..
    } = &Tenant::new();
    let (child, leaf) = (format!("{name}-child"), format!("{name}-leaf"));
    let root = application(name, git, "root", name);
    // The root syncs itself too.
    git.commit(&[
        (
            "root/apps.yaml",
            &documents(&[&root, &application(&child, git, "child", name)]),
        ),
        ("child/leaf.yaml", &application(&leaf, git, "leaf", name).to_string()),
    ]);
    project.write("root.yaml", root.to_string());
    assert_not_ready(project, "leaf: app path does not exist");

    project
        .edit("argoboot.yaml", "[root.yaml]", "[{path: root.yaml, wait: root}]")
        .up();
    project.run("status").exits(0);

    git.commit(&[("leaf/job.yaml", &job("migrate", "false", ""))]);
    project.edit("argoboot.yaml", "wait: root", "wait: true").up();
    await_status(cluster, &leaf, "/health/status", "Degraded");
    project.run("status").exits(0);

    project.edit("argoboot.yaml", "wait: true", "wait: all");
    assert_not_ready(
        project,
        &format!(
            "Job {name}/migrate: it failed (Job has reached the specified backoff limit); the app is Synced, Degraded"
        ),
    );
    project.edit("argoboot.yaml", "wait: all", "wait: false").up();
    project
        .edit("argoboot.yaml", "wait: false", "wait: al")
        .run("up")
        .exits(1)
        .says("argoboot.yaml:3: `al` is not allowed");
}

#[test]
fn a_child_whose_first_sync_fails_is_not_ready() {
    let Tenant { name, project, git, .. } = &Tenant::new();
    git.commit(&[
        (
            "root/child.yaml",
            &application(&format!("{name}-child"), git, "child", name).to_string(),
        ),
        ("child/a.yaml", &config_map("a, namespace: absent", "{}")),
    ]);
    project.write("root.yaml", application(name, git, "root", name).to_string());
    project
        .run("up --timeout 1m")
        .exits(1)
        .says("-child won't become ready by waiting")
        .says("\"absent\" not found");
}

#[test]
fn a_post_sync_hook_is_waited_for_and_has_to_succeed() {
    let Tenant {
        name,
        project,
        git,
        cluster,
        ..
    } = &Tenant::new();
    let hook = job("held-smoke-test", "false", "argocd.argoproj.io/hook: PostSync");
    git.commit(&[("app/a.yaml", &(config_map("a", "{}") + &hook))]);
    project.write("root.yaml", application(name, git, "app", name).to_string());
    cluster.behave(|behaviour| behaviour.held_pods.push("held-smoke-test"));
    let mut running = project.spawn("up --timeout 1m");
    running.wait_to_say("waiting for completion of hook");
    project.run("status").exits(2).never_says("left Git");

    cluster.behave(|behaviour| behaviour.held_pods.retain(|held| *held != "held-smoke-test"));
    running
        .finish()
        .exits(1)
        .says("the PostSync hook Job held-smoke-test failed")
        .never_says("left Git");
    // Argo CD calls this Synced and Healthy, at the next commit too.
    git.commit(&[]);
    project.run("up").exits(1).says(&format!("argocd app sync {name}"));
    project.run("status").exits(2).says("its last sync failed");
}

#[test]
fn a_spoke_is_ready_only_if_argocd_reaches_it_once_an_app_is_bound_for_it() {
    let Tenant {
        name,
        project,
        git,
        audit,
        cluster,
    } = &Tenant::new();
    // The hub's own API server, at another address.
    let spoke = proxy::with_latency(cluster.port, Duration::ZERO);
    let server = format!("https://127.0.0.1:{}", spoke.port);
    let ca = base64(&cluster.identity.ca);
    project
        .edit(
            "argoboot.yaml",
            "apps: [root.yaml]",
            &format!("clusters: {{{name}: {{server: '{server}', ca: {ca}, token: wrong}}}}"),
        )
        .up();
    project.run("status").exits(0).says("Argo CD hasn't contacted it");

    // The app is somebody else's.
    git.commit(&[("app/a.yaml", &config_map("a", "{}"))]);
    let mut app = application(name, git, "app", name);
    app["spec"]["destination"] = json!({"name": name, "namespace": name});
    cluster.create("applications/argocd", app);
    assert_not_ready(project, "the server has asked for the client to provide credentials");
    project.edit("argoboot.yaml", "token: wrong", "token: admin-token").up();
    await_status(cluster, name, "/sync/status", "Synced");
    audit.assert_no_writes(|| {
        drop((
            project.up(),
            project.run("status").exits(0).says("1 Application(s) deploying to it"),
        ))
    });

    project.edit("argoboot.yaml", &server, &format!("https://127.0.0.1:{}", free_port()));
    assert_not_ready(project, "connection refused");
    cluster.patch(
        &format!("applications/argocd/{name}"),
        "someone",
        json!({"metadata": {"finalizers": null}}),
    );
    cluster.delete(&format!("applications/argocd/{name}"));
}

/// Only the number of requests matters here, so Argo CD is a stand-in.
#[test]
fn a_tree_of_a_thousand_apps_takes_no_request_for_each() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    project.up();
    let count_requests = || {
        ["up", "status"].map(|command| {
            cluster
                .audit
                .requests_during(|| drop(project.run(command).exits(0)))
                .len()
        })
    };
    let for_one = count_requests();

    let (root, mut resources) = (cluster.get("applications/argocd/root"), Vec::<Value>::new());
    for name in (0..1000).map(|n| format!("app-{n}")) {
        let metadata = json!({"name": name});
        cluster.create("applications/argocd", json!({"apiVersion": root["apiVersion"], "kind": "Application", "metadata": metadata, "spec": root["spec"], "status": root["status"]}));
        resources.push(json!({"group": "argoproj.io", "version": "v1alpha1", "kind": "Application", "namespace": "argocd", "name": name, "status": "Synced"}));
    }
    cluster.patch(
        "applications/argocd/root",
        "argocd-application-controller",
        json!({"status": {"resources": resources}}),
    );
    // An early list that comes too late is made up for by name, so the count varies a little.
    let for_many = count_requests();
    assert!(
        for_many.iter().all(|count| *count < 100),
        "{for_many:?}, and {for_one:?} for one app"
    );
    assert!(
        project
            .run("status")
            .exits(0)
            .says("1001 of 1001 ready")
            .stdout
            .lines()
            .count()
            < 20
    );
}
