//! What real Argo CD syncs itself is Argo CD's, for as long as it does.

use serde_json::{Value, json};

use crate::gitops::{application, await_status, can_log_in, documents, job, matching_chart, refresh, with_root_app};
use crate::testbed::{Cluster, GitServer, Project, eventually, fixture};

const SETTINGS: &str = "configmaps/argocd/argocd-cm";
const TRACKING: &str = "application.resourceTrackingMethod";
const CONTROLLER: &str = "statefulsets/argocd/argocd-application-controller";

/// The Application `self`, which syncs the chart that is put in Git here.
pub fn self_managing(git: &GitServer, chart: &str, values: Value) -> Value {
    git.commit_chart("argocd", chart);
    let mut app = application("self", git, "argocd", "argocd");
    app["spec"]["source"]["helm"] = json!({"releaseName": "argocd", "valuesObject": values});
    app
}

/// A bootstrap whose root app syncs Argo CD's own chart, with the values `in_git`.
fn handed_over(cluster: &Cluster, chart: &str, in_git: Value, sync_policy: Value) -> (Project, GitServer) {
    let git = GitServer::start();
    let mut app = self_managing(&git, chart, in_git);
    app["spec"]["syncPolicy"] = sync_policy;
    let config = format!(
        "cluster:\n  name: green\nargocd:\n  chart: {chart}\n  values: [values.yaml]\n  admin_password: first-0f3a\napps: [self.yaml]\n"
    );
    let project = Project::on(cluster, &config);
    // Argo CD has to track its objects in the same way from its first sync.
    let tracking = &app["spec"]["source"]["helm"]["valuesObject"]["configs"]["cm"][TRACKING];
    let settings = if tracking.is_null() {
        json!({})
    } else {
        json!({TRACKING: tracking})
    };
    project
        .write("values.yaml", json!({"configs": {"cm": settings}}).to_string())
        .write("self.yaml", app.to_string())
        .up();
    (project, git)
}

fn hand_over_and_back(chart: &str, in_git: Value, sync_options: &[&str]) {
    let cluster = Cluster::with_argocd();
    let sync_policy = json!({"automated": {"selfHeal": true}, "syncOptions": sync_options});
    let (project, _git) = handed_over(&cluster, chart, in_git, sync_policy);
    assert_eq!(cluster.get(SETTINGS)["data"]["from"], "git");
    cluster.audit.assert_no_writes(|| {
        project
            .up()
            .says("argocd is handed over: Argo CD's Application self syncs it, so argoboot leaves it alone");
        project
            .run("status")
            .exits(0)
            .says("handed over to the Application self");
    });

    let changed = cluster.audit.changed_during(|| {
        project
            .edit("argoboot.yaml", "first-0f3a", "second-77c1")
            .up()
            .never_says("NOT made");
    });
    assert_eq!(changed, ["secrets/argocd/argocd-secret"]);
    eventually("the new password", || can_log_in(&cluster, "second-77c1").then_some(()));
    assert!(!can_log_in(&cluster, "first-0f3a"));
    cluster.audit.assert_no_writes(|| drop(project.up()));

    let mut values: Value = serde_json::from_str(&project.read("values.yaml")).unwrap();
    values["configs"]["cm"]["new"] = "value".into();
    project.write("values.yaml", values.to_string());
    project.run("plan").exits(0).says("will NOT be made");
    cluster.audit.assert_no_writes(|| {
        project
            .up()
            .says("were NOT made")
            .says("the values of argocd (Argo CD's Application self syncs it)");
        let not_made = json!([{"unit": "argocd", "change": "the values of argocd", "application": "self"}]);
        assert_eq!(project.run("up -o json").exits(0).json()["not_made"], not_made);
    });

    project
        .run("up --reclaim --timeout 1m")
        .exits(0)
        .says("Application self is stopped from syncing");
    refresh(&cluster, "self");
    await_status(&cluster, "self", "/conditions/0/type", "SyncError");
    let settings = cluster.get(SETTINGS)["data"].take();
    assert!(settings["new"] == "value" && settings["from"].is_null(), "{settings}");
    project
        .run("status")
        .exits(2)
        .says("`argoboot up --reclaim` took back")
        .never_says("handed over");
    project.run("plan --detailed-exitcode").exits(0);
}

#[test]
fn under_annotation_tracking() {
    let settings = json!({"from": "git", TRACKING: "annotation"});
    hand_over_and_back(&fixture("mini-argocd"), json!({"configs": {"cm": settings}}), &[]);
}

#[test]
fn under_label_tracking() {
    let settings = json!({"from": "git", TRACKING: "label"});
    hand_over_and_back(&fixture("mini-argocd"), json!({"configs": {"cm": settings}}), &[]);
}

#[test]
#[ignore = "needs the corpus"]
fn with_the_real_chart_and_server_side_syncs() {
    hand_over_and_back(
        &matching_chart(),
        json!({"configs": {"cm": {"from": "git"}}}),
        &["ServerSideApply=true"],
    );
}

#[test]
fn it_holds_only_while_an_application_syncs_the_release() {
    let cluster = Cluster::with_argocd();
    let hash = bcrypt::hash("from git", 4).unwrap();
    let in_git = json!({"configs": {"cm": {"from": "git"}, "secret": {"extra": {"admin.password": hash}}}});
    let (project, _git) = handed_over(&cluster, &fixture("mini-argocd"), in_git, json!({"automated": {}}));
    project
        .up()
        .says("admin_password (Argo CD's Application self syncs it)")
        .never_says("the config's admin_password");

    cluster.delete(CONTROLLER);
    cluster.delete("deployments/argocd/argocd-server");
    project.run("status").exits(2).says("`up --reclaim` does");
    project.run("up --timeout 2s").exits(2).says("`up --reclaim` does");

    cluster.patch(
        "applications/argocd/self",
        "someone",
        json!({"metadata": {"finalizers": null}}),
    );
    cluster.delete("applications/argocd/self");
    project
        .run("status")
        .exits(2)
        .says("missing   Deployment argocd-server")
        .never_says("handed over to");
    project
        .edit("argoboot.yaml", "apps: [self.yaml]", "")
        .run("plan")
        .exits(0)
        .says("no Application syncs it any more");
    project.up();
    assert!(cluster.find(CONTROLLER).is_some() && cluster.get(SETTINGS)["data"]["from"].is_null());
    cluster
        .audit
        .assert_no_writes(|| drop((project.up(), project.run("status").exits(0))));
}

#[test]
fn reclaim_holds_against_a_sync_that_is_in_flight() {
    let cluster = Cluster::with_argocd();
    let in_git = json!({"configs": {"cm": {"from": "git"}}});
    let (project, git) = handed_over(&cluster, &fixture("mini-argocd"), in_git, json!({"automated": {}}));
    // Argo CD makes this anew, without argoboot's label.
    cluster.delete("services/argocd/argocd-server");
    git.commit(&[("argocd/templates/new.yaml", &crate::config_map("new", "{}"))]);
    refresh(&cluster, "self");
    eventually("the Service", || cluster.find("services/argocd/argocd-server"));
    project.up();

    cluster.behave(|behaviour| behaviour.held_pods = vec!["slow"]);
    let slow = job("slow", "true", "argocd.argoproj.io/hook: PreSync");
    git.commit(&[
        ("argocd/templates/slow.yaml", &slow),
        (
            "argocd/values.yaml",
            &(std::fs::read_to_string(fixture("mini-argocd/values.yaml"))
                .unwrap()
                .replace("argocd.example.com", "broken.invalid")),
        ),
    ]);
    refresh(&cluster, "self");
    eventually("the sync's hook", || cluster.find("jobs/argocd/slow"));
    project
        .write("values.yaml", "configs: {cm: {new: value}}")
        .run("up --reclaim --timeout 1m")
        .exits(0);
    cluster.behave(|behaviour| behaviour.held_pods.clear());
    await_status(&cluster, "self", "/conditions/0/type", "SyncError");
    assert_eq!(
        cluster.get(SETTINGS)["data"],
        json!({"url": "https://argocd.example.com", "new": "value"})
    );
    project
        .run("plan --detailed-exitcode")
        .exits(0)
        .never_says("handed over");
}

#[test]
fn secrets_and_root_apps_go_one_by_one_and_down_still_removes_them() {
    let cluster = Cluster::with_argocd();
    let (project, git) = with_root_app(&cluster);
    project.up();
    let root = application("root", &git, "from-git", "argocd");
    let parent = application("parent", &git, "parent", "argocd");
    git.commit(&[
        ("parent/root.yaml", &documents(&[&root])),
        (
            "from-git/a.yaml",
            &crate::config_map("workload, namespace: default", "{}"),
        ),
    ]);
    cluster.create("applications/argocd", parent);
    await_status(&cluster, "root", "/sync/comparedTo/source/path", "from-git");
    // A copy of someone else's tracking ID is no evidence.
    let tracking = json!({"argocd.argoproj.io/tracking-id": "parent:argoproj.io/Application:argocd/root"});
    cluster.patch(
        "secrets/argocd/green",
        "copier",
        json!({"metadata": {"annotations": tracking}}),
    );
    project.edit("root.yaml", "path: bootstrap", "path: mine");
    project.edit("argoboot.yaml", "name: green", "name: green\n  metadata: {a: b}");
    project
        .up()
        .says("Application argocd/root is handed over")
        .says("NOT made");
    assert_eq!(cluster.get("secrets/argocd/green")["metadata"]["annotations"]["a"], "b");
    assert_eq!(
        cluster.get("applications/argocd/root")["spec"]["source"]["path"],
        "from-git"
    );

    let secret = crate::rendered(&project, "--only clusters").remove(0);
    cluster.delete("secrets/argocd/green");
    git.commit(&[("parent/secret.yaml", &secret.to_string())]);
    refresh(&cluster, "parent");
    eventually("the secret", || cluster.find("secrets/argocd/green"));
    project.up().says("Secret argocd/green is handed over");
    cluster.audit.assert_no_writes(|| drop(project.up()));

    project.run("down --yes").exits(0);
    assert!(
        cluster.find("services/argocd/argocd-server").is_none() && cluster.find("applications/argocd/root").is_none()
    );
}
