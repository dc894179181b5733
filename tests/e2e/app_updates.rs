//! Only evidence from after a write counts, on real Argo CD, which takes minutes to look again by itself.

use serde_json::json;

use crate::app_tree::assert_not_ready;
use crate::config_map;
use crate::gitops::{app_project, application, await_status, documents, list_set};
use crate::testbed::{GitServer, Tenant, eventually};

#[test]
fn a_changed_token_is_judged_by_a_new_comparison() {
    let Tenant {
        name,
        project,
        git,
        audit,
        cluster,
    } = &Tenant::new();
    let public = GitServer::start();
    public.commit(&[("app/a.yaml", &config_map("public", "{}"))]);
    git.commit(&[("app/a.yaml", &config_map("private", "{}"))]);
    git.require_login("ci", "right-token");
    let apps = [
        application(name, git, "app", name),
        application(&format!("{name}-public"), &public, "app", name),
    ];
    let login = format!(
        "repositories: {{{name}: {{url: '{}', username: ci, password: right-token}}}}\n",
        git.url
    );
    project
        .write("root.yaml", documents(&[&apps[0], &apps[1]]))
        .append("argoboot.yaml", &login)
        .up();

    project
        .edit("argoboot.yaml", "right-token", "wrong-token")
        .run("plan")
        .exits(0)
        .says("asked to refresh 1 app(s)");
    let changed = audit.changed_during(|| assert_not_ready(project, "authentication required"));
    assert_eq!(
        changed,
        [
            format!("applications/argocd/{name}"),
            format!("secrets/argocd/repo-{name}")
        ]
    );
    project
        .edit("argoboot.yaml", "wrong-token", "right-token")
        .run("up --timeout 10s")
        .exits(0);
    audit.assert_no_writes(|| drop((project.up(), project.run("status").exits(0))));

    project
        .edit("argoboot.yaml", "right-token", "wrong-token")
        .run("up --no-wait")
        .exits(0);
    project.run("status").exits(2);
    project.edit("argoboot.yaml", "wrong-token", "right-token").up();

    // As a run leaves it that is killed between its write and its request. Time stamps count whole seconds.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    project
        .edit("argoboot.yaml", "right-token", "wrong-token")
        .edit("argoboot.yaml", "[root.yaml]", "[{path: root.yaml, wait: false}]")
        .up();
    let front = crate::testbed::proxy::intercepting(cluster, |request, forward| {
        if request.path.contains("argoboot-refresh") {
            Some(crate::testbed::server::Reply::new(400, ""))
        } else {
            forward(&request)
        }
    });
    project
        .edit(".kube/config", &cluster.url, &front.url)
        .edit("argoboot.yaml", "wait: false", "wait: true");
    project.run("up").exits(1).says("can't ask Argo CD to refresh");
    project.edit(".kube/config", &front.url, &cluster.url);
    audit.assert_no_writes(|| {
        drop(
            project
                .run("status")
                .exits(2)
                .says(&format!("since Secret argocd/repo-{name} changed")),
        )
    });
    assert_not_ready(project, "authentication required");

    project.edit("argoboot.yaml", "wrong-token", "right-token").up();
    project.edit("argoboot.yaml", "repositories:", "# repositories:");
    assert_not_ready(project, "authentication required");
}

#[test]
fn a_changed_project_counts_for_a_root_and_for_what_a_set_generates() {
    let Tenant {
        name,
        project,
        git,
        audit,
        ..
    } = &Tenant::new();
    git.commit(&[
        ("one/a.yaml", &config_map("one", "{}")),
        ("two/a.yaml", &config_map("two", "{}")),
    ]);
    let (mut root, mut team) = (application(name, git, "one", name), app_project(name));
    let mut set = list_set(name, &root, &["two"]);
    project.write("root.yaml", documents(&[&root, &set, &team])).up();

    root["spec"]["project"] = "absent".into();
    assert_not_ready(
        project.write("root.yaml", documents(&[&root, &set, &team])),
        "project absent which does not exist",
    );

    root["spec"]["project"] = "default".into();
    team["spec"]["sourceRepos"] = json!(["https://elsewhere.invalid"]);
    project.write("root.yaml", documents(&[&root, &set, &team])).up();
    set["spec"]["template"]["spec"]["project"] = name.as_str().into();
    assert_not_ready(
        project.write("root.yaml", documents(&[&root, &set, &team])),
        "is not permitted in project",
    );
    project
        .write("root.yaml", documents(&[&root, &set, &app_project(name)]))
        .up();

    // A set that can't generate keeps the request, so the next one has to differ.
    set["spec"]["goTemplate"] = true.into();
    assert_not_ready(
        project.write("root.yaml", documents(&[&root, &set, &app_project(name)])),
        "failed to parse template",
    );
    set["spec"]["goTemplate"] = false.into();
    project
        .write("root.yaml", documents(&[&root, &set, &app_project(name)]))
        .up();
    audit.assert_no_writes(|| drop((project.up(), project.run("status").exits(0))));
}

#[test]
fn a_sync_error_that_is_fixed_in_git_is_not_final() {
    let Tenant {
        name,
        project,
        git,
        cluster,
        ..
    } = &Tenant::new();
    let broken = git.commit(&[("app/a.yaml", &config_map("a, namespace: absent", "{}"))]);
    project.write("root.yaml", application(name, git, "app", name).to_string());
    project.run("up --timeout 1m").exits(1).says("SyncError").says(&broken);

    git.commit(&[("app/a.yaml", &config_map("a", "{}"))]);
    project.run("status --wait --timeout 2s").exits(2).says("waiting");
    project.up();

    // Taking the bad object out makes the app Synced with no new sync, so the failed one stays its last.
    git.commit(&[("app/b.yaml", &config_map("b, namespace: absent", "{}"))]);
    crate::gitops::refresh(cluster, name);
    await_status(cluster, name, "/conditions/0/type", "SyncError");
    git.remove("app/b.yaml");
    project.up();
}

#[test]
fn a_sync_that_retries_a_replaced_source_is_ended() {
    let Tenant {
        name,
        project,
        git,
        cluster,
        ..
    } = &Tenant::new();
    git.commit(&[
        ("bad/a.yaml", &config_map("a, namespace: absent", "{}")),
        ("good/a.yaml", &config_map("a", "{}")),
    ]);
    let mut root = application(name, git, "bad", name);
    root["spec"]["syncPolicy"]["retry"] = json!({"limit": 5, "backoff": {"duration": "10m", "maxDuration": "10m"}});
    assert_not_ready(
        project.write("root.yaml", root.to_string()),
        "its sync failed, and is being retried",
    );
    project
        .edit("root.yaml", "\"bad\"", "\"good\"")
        .run("up --timeout 30s")
        .exits(0);
    eventually("the ConfigMap", || cluster.find(&format!("configmaps/{name}/a")));
}
