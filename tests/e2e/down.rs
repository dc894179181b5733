//! Tearing down, with the workloads left running or deleted first.

use crate::testbed::{Cluster, Project, eventually};
use crate::{APP_SET, assert_order, inventory, mini};

const WORKLOADS: [&str; 2] = ["configmaps/default/root-workload", "configmaps/default/keda-green-workload"];

fn deployed(cluster: &Cluster) -> Project {
    let project = mini(cluster);
    project
        .edit("argoboot.yaml", "name: green", "name: green\n  addons: {enable_keda: true}")
        .append("argoboot.yaml", "repositories: {addons: {url: 'https://git.invalid/addons.git'}}\n");
    project.append("root.yaml", &format!("---{APP_SET}---\n{{apiVersion: argoproj.io/v1alpha1, kind: AppProject, metadata: {{name: team}}, spec: {{}}}}")).up();
    WORKLOADS.iter().for_each(|workload| drop(eventually(workload, || cluster.find(workload))));
    project
}

fn assert_only_crds_remain(cluster: &Cluster) {
    let left: Vec<String> = inventory(cluster).into_keys().collect();
    assert!(left.len() == 3 && left.iter().all(|name| name.starts_with("customresourcedefinitions/")), "{left:?}");
    assert!(
        cluster.get("namespaces/argocd")["metadata"]["deletionTimestamp"].is_null()
            && cluster.list("leases/argocd", "").is_empty()
    );
}

#[test]
fn by_default_the_workloads_keep_running() {
    let cluster = Cluster::start();
    let project = deployed(&cluster);
    cluster.audit.assert_no_writes(|| drop(project.run("down").exits(1).says("--yes")));
    let writes = cluster.audit.writes_during(|| drop(project.run("down --yes").exits(0)));
    assert_order(
        &writes,
        &[
            "delete applications/argocd/root",
            "delete statefulsets/argocd/argocd-application-controller",
            "delete secrets/argocd/green",
            "delete secrets/argocd/argoboot-default",
        ],
    );
    assert_order(&writes, &["patch applications/argocd/keda-green", "delete applicationsets/argocd/keda"]);
    assert_only_crds_remain(&cluster);
    assert!(WORKLOADS.iter().all(|workload| cluster.find(workload).is_some()));
    cluster.audit.assert_no_writes(|| drop(project.run("down --yes").exits(0)));
    project.up();
}

#[test]
fn cascade_waits_for_the_children_and_never_hangs() {
    let cluster = Cluster::start();
    let project = deployed(&cluster);
    cluster.behave(|behaviour| behaviour.holds_app_deletion = true);
    let blocked = "Application argocd/keda-green: it isn't deleted yet, and is held by";
    let changed = cluster.audit.changed_during(|| {
        drop(project.run("down --yes --cascade --timeout 5s").exits(1).says("timed out").says(blocked))
    });
    assert_eq!(changed, ["applications/argocd/root", "applicationsets/argocd/keda"]);

    let mut running = project.spawn("down --yes --cascade");
    running.wait_to_say(blocked);
    assert!(
        ["appprojects/argocd/team", "secrets/argocd/green", "secrets/argocd/repo-addons"]
            .iter()
            .all(|name| cluster.find(name).is_some())
    );
    cluster.behave(|behaviour| behaviour.holds_app_deletion = false);
    running.finish().exits(0);
    assert_only_crds_remain(&cluster);
    assert!(WORKLOADS.iter().all(|workload| cluster.find(workload).is_none()));
}

#[test]
fn pruned_apps_go_before_their_project_and_credentials() {
    let cluster = Cluster::start();
    let project = deployed(&cluster);
    cluster.behave(|behaviour| behaviour.holds_app_deletion = true);
    project.edit("argoboot.yaml", "apps: [root.yaml]", "").edit("argoboot.yaml", "repositories:", "# repositories:");
    let changed = cluster.audit.changed_during(|| drop(project.run("up --allow-destroy --timeout 3s").exits(2)));
    assert_eq!(changed, ["applications/argocd/root", "applicationsets/argocd/keda"]);
    cluster.behave(|behaviour| behaviour.holds_app_deletion = false);
    project.run("up --allow-destroy").exits(0);
    assert!(cluster.find("appprojects/argocd/team").is_none() && cluster.find("secrets/argocd/repo-addons").is_none());
}

#[test]
fn a_guests_down_does_not_make_a_running_argocd_delete_workloads() {
    let cluster = Cluster::start();
    let hub = mini(&cluster);
    hub.edit("argoboot.yaml", "  name: green\n", "").write("root.yaml", APP_SET).up();
    let guest =
        Project::on(&cluster, &format!("{}cluster: {{name: green, addons: {{enable_keda: true}}}}", crate::NO_ARGOCD));
    guest.up();
    cluster.audit.assert_no_writes(|| {
        drop(guest.run("down --yes").exits(1).says("its ApplicationSet keda deletes what it deployed"))
    });
    guest.run("down --yes --cascade").exits(0);
}
