//! `up --rollback-on-failure`

use serde_json::{Value, json};

use crate::convergence::{assert_settled, deployment};
use crate::gitops::{matching_chart, with_root_app};
use crate::testbed::{Cluster, Project, eventually, fixture};
use crate::{NO_ARGOCD, config_map, hook_job, inventory, stored_state, widget_crd};

const ROLL_BACK: &str = "up --rollback-on-failure --allow-destroy";

fn contents(cluster: &Cluster) -> Value {
    let mut objects = inventory(cluster);
    objects.retain(|name, _| !name.starts_with("customresourcedefinitions/"));
    json!(objects)
}

#[test]
#[ignore = "needs the corpus"]
fn a_bad_upgrade_of_real_argocd_is_rolled_back() {
    let cluster = Cluster::with_argocd();
    let (project, git) = with_root_app(&cluster);
    project
        .edit("argoboot.yaml", &fixture("mini-argocd"), &matching_chart())
        .up();
    let before = contents(&cluster);
    project.write(
        "values.yaml",
        "configs: {cm: {new: value}}\ncontroller: {extraArgs: [--no-such-flag]}\nnotifications: {enabled: false}",
    );
    let outcome = project.run(&format!("{ROLL_BACK} --timeout 25s")).says("Rolled back: ");
    assert!(matches!(outcome.code, Some(1 | 2)), "{outcome}");
    assert_eq!(contents(&cluster), before);
    assert_settled(&cluster, project.write("values.yaml", ""));

    git.commit(&[("bootstrap/later.yaml", &config_map("later, namespace: default", "{}"))]);
    crate::gitops::refresh(&cluster, "root");
    eventually("Argo CD to deploy again", || cluster.find("configmaps/default/later"));
}

/// A chart, with a patch on an object that isn't ours.
fn installed(cluster: &Cluster) -> Project {
    cluster.create(
        "configmaps/default",
        json!({"metadata": {"name": "theirs"}, "data": {"a": "theirs"}}),
    );
    let patch = "{target: {kind: ConfigMap, name: theirs, namespace: default}, patch: {data: {b: one}}}";
    let project = Project::on(
        cluster,
        &format!("{NO_ARGOCD}charts: {{c: {{chart: ./c}}}}\npatches: [{patch}]"),
    );
    let secret =
        "---\napiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {a: canary-{{ randAlphaNum 9 }}}\n";
    let maps = config_map("changed", "{a: one, dropped: one}")
        + &config_map("pruned", "{a: one}")
        + &config_map("frozen", "{a: one}\nimmutable: true");
    project
        .chart("c", "1.0.0", &(maps + secret + &deployment("", "", "")))
        .up();
    project
}

/// Changes each kind of thing, and adds `hook`.
fn upgrade(project: &Project, hook: &str) {
    let template = "c/templates/all.yaml";
    project
        .edit(template, "{a: one, dropped: one}", "{a: two, added: two}")
        .edit(template, "name: pruned", "name: created");
    project
        .edit(template, "{a: one}\nimmutable", "{a: two}\nimmutable")
        .edit(template, "invalid/web", "invalid/new");
    project
        .append(template, &(widget_crd("") + hook))
        .edit("argoboot.yaml", "b: one", "a: two, b: two, c: two");
}

#[test]
fn a_failed_hook_puts_back_each_kind_of_change_but_a_crd() {
    let cluster = Cluster::start();
    let project = installed(&cluster);
    cluster.patch(
        "configmaps/c/changed",
        "controller",
        json!({"data": {"foreign": "kept"}}),
    );
    let (before, files) = (
        contents(&cluster),
        ["argoboot.yaml", "c/templates/all.yaml"].map(|name| (name, project.read(name))),
    );
    upgrade(
        &project,
        &crate::gitops::job("check", "false", "helm.sh/hook: post-upgrade"),
    );
    project
        .run(ROLL_BACK)
        .exits(1)
        .says("Rolled back: 6 restored, 1 removed")
        .says("kept CustomResourceDefinition widgets")
        .never_says("canary");
    assert_eq!(contents(&cluster), before);
    assert_eq!(
        cluster.get("configmaps/default/theirs")["data"],
        json!({"a": "theirs", "b": "one"})
    );
    assert!(!stored_state(&cluster, "test").contains("canary"));
    for (name, text) in files {
        project.write(name, text);
    }
    project.run("status").exits(0);
    project.up().says("kept      CustomResourceDefinition widgets");
    assert_settled(&cluster, &project);
}

#[test]
fn a_first_install_that_times_out_leaves_nothing_installed() {
    let cluster = Cluster::start();
    let project = crate::mini(&cluster);
    cluster.behave(|behaviour| behaviour.held_pods = vec!["argocd-server"]);
    let report = project
        .run(&format!("{ROLL_BACK} --timeout 5s -o json"))
        .exits(2)
        .json();
    assert_eq!(report["rollback"]["problem"], Value::Null);
    assert_eq!(cluster.list("deployments/argocd", ""), [] as [Value; 0]);
    project.run("status").exits(2).says("not installed");
    cluster.behave(|behaviour| behaviour.held_pods.clear());
    project.up();
}

#[test]
fn a_kill_during_the_rollback_is_converged_by_either_config() {
    for goes_back in [true, false] {
        let cluster = Cluster::start();
        let project = installed(&cluster);
        let files = ["argoboot.yaml", "c/templates/all.yaml"].map(|name| (name, project.read(name)));
        upgrade(&project, &hook_job("held", "helm.sh/hook: post-upgrade"));
        cluster.behave(|behaviour| behaviour.held_pods = vec!["held"]);
        let running = project.spawn(&format!("{ROLL_BACK} --timeout 4s"));
        // Its finalizer holds the rollback at its last step.
        eventually("the new object", || cluster.find("configmaps/c/created"));
        cluster.patch(
            "configmaps/c/created",
            "controller",
            json!({"metadata": {"finalizers": ["example.com/hold"]}}),
        );
        eventually("its deletion", || {
            cluster.get("configmaps/c/created")["metadata"]["deletionTimestamp"]
                .as_str()
                .map(drop)
        });
        running.signal("KILL");
        cluster.patch(
            "configmaps/c/created",
            "controller",
            json!({"metadata": {"finalizers": null}}),
        );
        cluster.delete("leases/argocd/argoboot-test");
        cluster.behave(|behaviour| behaviour.held_pods.clear());

        for (name, text) in files.iter().filter(|_| goes_back) {
            project.write(name, text);
        }
        project.run("up --allow-destroy").exits(0);
        let expected = if goes_back {
            json!({"a": "one", "dropped": "one"})
        } else {
            json!({"a": "two", "added": "two"})
        };
        assert_eq!(cluster.get("configmaps/c/changed")["data"], expected);
        let exists = |name: &str| cluster.find(&format!("configmaps/c/{name}")).is_some();
        assert_eq!((exists("pruned"), exists("created")), (goes_back, !goes_back));
        assert_settled(&cluster, &project);
    }
}

#[test]
fn drift_from_before_the_run_still_shows_after_its_rollback() {
    let cluster = Cluster::start();
    let project = installed(&cluster);
    cluster.patch(
        "configmaps/c/changed",
        "kubectl-edit",
        json!({"data": {"a": "by hand"}}),
    );
    upgrade(
        &project,
        &crate::gitops::job("check", "false", "helm.sh/hook: post-upgrade"),
    );
    project.run(ROLL_BACK).exits(1).says("Rolled back");
    assert_eq!(cluster.get("configmaps/c/changed")["data"]["a"], "by hand");
    project.run("status").exits(2).says("drifted").says("c/changed");
}

#[test]
fn a_failed_adoption_is_waited_for_too() {
    let cluster = Cluster::start();
    let project = Project::on(
        &cluster,
        &format!("{NO_ARGOCD}charts: {{c: {{chart: ./c, namespace: default}}}}"),
    );
    project
        .write("web.yaml", deployment("", "", ""))
        .tool("kubectl", "apply -f web.yaml");
    let failing = crate::gitops::job("check", "false", "helm.sh/hook: 'post-install,post-upgrade'");
    project.chart("c", "1.0.0", &(deployment("replicas: 2,", "", "") + &failing));
    project
        .run(&format!("{ROLL_BACK} --adopt"))
        .exits(1)
        .says("Rolled back: 1 restored");
    let web = cluster.get("deployments/default/web");
    assert_eq!(
        (&web["spec"]["replicas"], &web["status"]["replicas"]),
        (&json!(1), &json!(1))
    );
}

#[test]
fn a_label_that_made_argocd_deploy_something_is_undone_only_with_consent() {
    let (cluster, git) = (Cluster::with_argocd(), crate::testbed::GitServer::start());
    let project = crate::mini(&cluster);
    project
        .write("root.yaml", crate::gitops::keda_set(&git).to_string())
        .up();
    let working = project.read("argoboot.yaml");
    let failing = working.replace("  name: green\n", "  name: green\n  addons: {enable_keda: true}\n")
        + "wait: [{secret: absent}]\n";
    let label = || cluster.get("secrets/argocd/green")["metadata"]["labels"]["enable_keda"].take();

    project.write("argoboot.yaml", &failing);
    project
        .run("up --rollback-on-failure --timeout 8s")
        .exits(2)
        .says("kept Secret argocd/green: undoing it could");
    assert_eq!(label(), "true");
    eventually("the workload", || cluster.find("configmaps/default/keda"));

    project
        .write("argoboot.yaml", working)
        .run("up --allow-destroy")
        .exits(0);
    project
        .write("argoboot.yaml", failing)
        .run(&format!("{ROLL_BACK} --timeout 8s"))
        .exits(2);
    assert_eq!(label(), Value::Null);
}

#[test]
fn a_new_project_is_removed_though_nothing_answers_its_finalizer() {
    let cluster = Cluster::start();
    let (project, mut team) = (crate::mini(&cluster), crate::gitops::app_project("team"));
    team["metadata"]["finalizers"] = json!([crate::gitops::CASCADE]);
    project
        .write("root.yaml", team.to_string())
        .append("argoboot.yaml", "wait: [{secret: absent}]\n");
    let report = project
        .run(&format!("{ROLL_BACK} --timeout 8s -o json"))
        .exits(2)
        .json();
    assert!(
        report["rollback"]["removed"].to_string().contains("AppProject"),
        "{report}"
    );
    assert_eq!(report["rollback"]["problem"], Value::Null);
}
