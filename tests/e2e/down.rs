//! Tearing down real Argo CD, with the workloads left running or deleted first.

use serde_json::{Value, json};

use crate::gitops::{CASCADE, app_project, application, documents, keda_set, list_set, with_root_app};
use crate::hand_over::self_managing;
use crate::testbed::{Cluster, GitServer, Project, Tenant, eventually, fixture};
use crate::{assert_order, config_map, inventory, mini};

const WORKLOADS: [&str; 2] = ["configmaps/default/workload", "configmaps/default/keda"];

/// A root app, a root set that deletes in reverse order, a project and a repository.
fn deployed(cluster: &Cluster) -> (Project, GitServer) {
    let (project, git) = with_root_app(cluster);
    let (mut set, mut team) = (keda_set(&git), app_project("team"));
    set["spec"]["strategy"] = json!({"type": "RollingSync", "deletionOrder": "Reverse"});
    set["spec"]["template"]["spec"]["project"] = "team".into();
    team["metadata"]["finalizers"] = json!([CASCADE]);
    project
        .edit(
            "argoboot.yaml",
            "name: green",
            "name: green\n  addons: {enable_keda: true}",
        )
        .append(
            "argoboot.yaml",
            &format!("repositories: {{addons: {{url: '{}'}}}}\n", git.url),
        )
        .append("root.yaml", &documents(&[&set, &team]))
        .up();
    assert!(WORKLOADS.iter().all(|workload| cluster.find(workload).is_some()));
    (project, git)
}

/// While they are held, Argo CD can't finish deleting their apps.
fn hold_workloads(cluster: &Cluster, is_held: bool) {
    let finalizers = if is_held {
        json!(["example.com/hold"])
    } else {
        Value::Null
    };
    for workload in WORKLOADS {
        cluster.patch(workload, "holder", json!({"metadata": {"finalizers": finalizers}}));
    }
}

fn assert_only_crds_remain(cluster: &Cluster) {
    let left: Vec<String> = inventory(cluster).into_keys().collect();
    assert!(
        left.len() == 3 && left.iter().all(|name| name.starts_with("customresourcedefinitions/")),
        "{left:?}"
    );
    assert!(cluster.get("namespaces/argocd")["metadata"]["deletionTimestamp"].is_null());
    assert!(cluster.list("leases/argocd", "").is_empty());
}

fn assert_namespace_can_go(cluster: &Cluster) {
    cluster.delete("namespaces/argocd");
    eventually("the namespace to go", || {
        cluster.find("namespaces/argocd").is_none().then_some(())
    });
}

#[test]
fn by_default_the_workloads_keep_running() {
    let cluster = Cluster::with_argocd();
    let (project, _git) = deployed(&cluster);
    cluster
        .audit
        .assert_no_writes(|| drop(project.run("down").exits(1).says("--yes")));
    let writes = cluster.audit.writes_during(|| drop(project.run("down --yes").exits(0)));
    assert_order(
        &writes,
        &[
            "delete statefulsets/argocd/argocd-application-controller",
            "delete applications/argocd/root",
            "delete secrets/argocd/green",
            "delete secrets/argocd/argoboot-default",
        ],
    );
    assert_order(
        &writes,
        &[
            "patch applications/argocd/keda-green",
            "delete applicationsets/argocd/keda",
        ],
    );
    assert_only_crds_remain(&cluster);
    cluster
        .audit
        .assert_no_writes(|| drop(project.run("down --yes").exits(0)));

    project.up();
    project.run("down --yes").exits(0);
    assert_namespace_can_go(&cluster);
    assert!(WORKLOADS.iter().all(|workload| cluster.find(workload).is_some()));
}

#[test]
fn an_argocd_that_heals_itself_is_stopped_all_the_same() {
    let cluster = Cluster::with_argocd();
    let (project, git) = with_root_app(&cluster);
    let mut own = self_managing(&git, &fixture("mini-argocd"), json!({}));
    own["spec"]["syncPolicy"] = json!({"automated": {"selfHeal": true}});
    git.commit(&[("bootstrap/self.yaml", &own.to_string())]);
    project
        .edit("argoboot.yaml", "[root.yaml]", "[{path: root.yaml, wait: all}]")
        .up();
    // Argo CD makes it anew, without argoboot's label.
    cluster.delete("deployments/argocd/argocd-applicationset-controller");
    eventually("the healing", || {
        cluster.find("deployments/argocd/argocd-applicationset-controller")
    });

    project.run("down --yes --timeout 1m").exits(0);
    assert!(cluster.list("deployments/argocd", "").is_empty() && cluster.list("statefulsets/argocd", "").is_empty());
    // The apps that stay behind don't make the next install somebody else's.
    project.run("plan").exits(0).never_says("handed over");
    assert_namespace_can_go(&cluster);
    cluster.get(WORKLOADS[0]);
}

#[test]
fn cascade_waits_for_the_children_and_never_hangs() {
    let cluster = Cluster::with_argocd();
    let (project, _git) = deployed(&cluster);
    hold_workloads(&cluster, true);
    let blocked = "Application argocd/keda-green: it isn't deleted yet, and is held by";
    let changed = cluster.audit.changed_during(|| {
        project
            .run("down --yes --cascade --timeout 3s")
            .exits(1)
            .says("timed out")
            .says(blocked);
    });
    assert_eq!(changed, ["applications/argocd/root", "applicationsets/argocd/keda"]);

    let mut running = project.spawn("down --yes --cascade");
    running.wait_to_say(blocked);
    for needed in [
        "appprojects/argocd/team",
        "secrets/argocd/green",
        "secrets/argocd/repo-addons",
    ] {
        cluster.get(needed);
    }
    hold_workloads(&cluster, false);
    running.finish().exits(0);
    assert_only_crds_remain(&cluster);
    assert!(WORKLOADS.iter().all(|workload| cluster.find(workload).is_none()));
}

#[test]
fn cascade_deletes_projects_last_even_if_it_is_cut_short() {
    let Tenant {
        name,
        project,
        git,
        cluster,
        ..
    } = &Tenant::new();
    let (child_name, workload) = (format!("{name}-child"), format!("configmaps/{name}/workload"));
    let mut child = application(&child_name, git, "child", name);
    child["spec"]["project"] = name.as_str().into();
    git.commit(&[
        ("projects/team.yaml", &app_project(name).to_string()),
        ("apps/child.yaml", &child.to_string()),
        ("child/a.yaml", &config_map("workload", "{}")),
    ]);
    let [projects, apps] = ["projects", "apps"].map(|path| application(&format!("{name}-{path}"), git, path, name));
    project.write("root.yaml", documents(&[&projects])).up();
    project.write("root.yaml", documents(&[&projects, &apps])).up();

    eventually("the workload", || cluster.find(&workload));
    cluster.patch(
        &workload,
        "holder",
        json!({"metadata": {"finalizers": ["example.com/hold"]}}),
    );
    let running = project.spawn("down --yes --cascade");
    eventually("the first root to go", || {
        cluster
            .find(&format!("applications/argocd/{name}-projects"))
            .is_none()
            .then_some(())
    });
    running.signal("INT");
    running.finish().exits(1);
    assert!(cluster.get(&format!("appprojects/argocd/{name}"))["metadata"]["deletionTimestamp"].is_null());

    cluster.patch(&workload, "holder", json!({"metadata": {"finalizers": null}}));
    project.run("down --yes --cascade --timeout 1m").exits(0);
    for gone in [
        workload,
        format!("appprojects/argocd/{name}"),
        format!("applications/argocd/{child_name}"),
    ] {
        assert!(cluster.find(&gone).is_none(), "{gone}");
    }
}

#[test]
fn cascade_never_lets_argocd_delete_itself() {
    let (cluster, git) = (Cluster::with_argocd(), GitServer::start());
    let mut template = self_managing(&git, &fixture("mini-argocd"), json!({}));
    template["spec"]["syncPolicy"] = json!({"automated": {"selfHeal": true}});
    let mut root = application("root", &git, "root", "argocd");
    root["spec"]["syncPolicy"] = template["spec"]["syncPolicy"].clone();
    git.commit(&[
        (
            "root/set.yaml",
            &list_set("addons", &template, &["argocd", "web"]).to_string(),
        ),
        ("root/plain.yaml", &config_map("plain, namespace: default", "{}")),
        ("web/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}"),
        (
            "web/templates/a.yaml",
            &config_map("workload, namespace: default", "{}"),
        ),
    ]);
    let project = mini(&cluster);
    project
        .edit("argoboot.yaml", "[root.yaml]", "[{path: root.yaml, wait: all}]")
        .write("root.yaml", root.to_string())
        .up();

    cluster.patch(
        WORKLOADS[0],
        "holder",
        json!({"metadata": {"finalizers": ["example.com/hold"]}}),
    );
    let mut running = project.spawn("down --yes --cascade --timeout 1m");
    running.wait_to_say("Application argocd/addons-web: it isn't deleted yet");
    eventually("the own app to go", || {
        cluster
            .find("applications/argocd/addons-argocd")
            .is_none()
            .then_some(())
    });
    for workload in [
        cluster.list("deployments/argocd", ""),
        cluster.list("statefulsets/argocd", ""),
    ]
    .concat()
    {
        assert!(workload["metadata"]["deletionTimestamp"].is_null());
    }
    cluster.patch(WORKLOADS[0], "holder", json!({"metadata": {"finalizers": null}}));
    running.finish().exits(0);
    assert_only_crds_remain(&cluster);
    assert!(cluster.list("applications", "").is_empty() && cluster.list("applicationsets", "").is_empty());
    assert!(cluster.find(WORKLOADS[0]).is_none() && cluster.find("configmaps/default/plain").is_none());
}

#[test]
fn pruned_apps_go_before_their_project_and_credentials() {
    let cluster = Cluster::with_argocd();
    let (project, _git) = deployed(&cluster);
    hold_workloads(&cluster, true);
    project
        .edit("argoboot.yaml", "apps: [root.yaml]", "")
        .edit("argoboot.yaml", "repositories:", "# repositories:");
    let changed = cluster
        .audit
        .changed_during(|| drop(project.run("up --allow-destroy --timeout 3s").exits(2)));
    assert_eq!(changed, ["applications/argocd/root", "applicationsets/argocd/keda"]);
    hold_workloads(&cluster, false);
    project.run("up --allow-destroy").exits(0);
    assert!(cluster.find("appprojects/argocd/team").is_none() && cluster.find("secrets/argocd/repo-addons").is_none());
}

#[test]
fn a_guests_down_does_not_make_a_running_argocd_delete_workloads() {
    let (cluster, git) = (Cluster::with_argocd(), GitServer::start());
    let hub = mini(&cluster);
    hub.edit("argoboot.yaml", "  name: green\n", "")
        .write("root.yaml", keda_set(&git).to_string())
        .up();
    let guest = Project::on(
        &cluster,
        &format!(
            "{}cluster: {{name: green, addons: {{enable_keda: true}}}}",
            crate::NO_ARGOCD
        ),
    );
    guest.up();
    eventually("the workload", || cluster.find("configmaps/default/keda"));
    cluster.audit.assert_no_writes(|| {
        guest
            .run("down --yes")
            .exits(1)
            .says("these ApplicationSets may delete what they deployed: keda");
    });
    guest.run("down --yes --cascade").exits(0);
    eventually("its deletion", || {
        cluster.find("applications/argocd/keda-green").is_none().then_some(())
    });
}

#[test]
fn a_guests_set_leaves_its_applications_behind() {
    let Tenant {
        name,
        project,
        git,
        cluster,
        ..
    } = &Tenant::new();
    git.commit(&[("web/a.yaml", &config_map("workload", "{}"))]);
    project
        .write(
            "root.yaml",
            list_set(name, &application("", git, "", name), &["web"]).to_string(),
        )
        .up();
    project.run("down --yes --timeout 8s").exits(0);
    assert!(cluster.find(&format!("applicationsets/argocd/{name}")).is_none());
    let metadata = cluster.get(&format!("applications/argocd/{name}-web"))["metadata"].take();
    assert!(
        metadata["ownerReferences"].is_null() && metadata["deletionTimestamp"].is_null(),
        "{metadata}"
    );
    cluster.get(&format!("configmaps/{name}/workload"));
}

#[test]
fn cascade_asks_about_apps_that_would_leave_their_workloads() {
    let cluster = Cluster::with_argocd();
    let (project, git) = with_root_app(&cluster);
    let mut set = keda_set(&git);
    set["spec"]["template"]["metadata"]["finalizers"] = json!([]);
    set["spec"]["syncPolicy"] = json!({"preserveResourcesOnDeletion": true});
    project
        .edit(
            "argoboot.yaml",
            "  name: green\n",
            "  name: green\n  addons: {enable_keda: true}\n",
        )
        .write("root.yaml", set.to_string())
        .up();
    cluster.get(WORKLOADS[1]);

    let flag = "--allow-destroy=Application/argocd/keda-green";
    cluster.audit.assert_no_writes(|| {
        project
            .run("down --yes --cascade")
            .exits(1)
            .says("sets preserveResourcesOnDeletion")
            .says(flag);
        project
            .run(&format!("down --cascade {flag}"))
            .exits(1)
            .says("with what they deployed: keda-green");
    });
    let down = project.run(&format!("down --yes --cascade --timeout 1m {flag}"));
    down.exits(0).says("deleted Application argocd/keda-green");
    assert_eq!(cluster.find(WORKLOADS[1]), None);
    assert_only_crds_remain(&cluster);
}

#[test]
fn cascade_takes_a_sets_policy_from_its_controller() {
    let cluster = Cluster::with_argocd();
    let (project, _git) = deployed(&cluster);
    let policy = json!({"applicationsetcontroller.policy": "create-update"});
    cluster.create(
        "configmaps/argocd",
        json!({"metadata": {"name": "argocd-cmd-params-cm"}, "data": policy}),
    );
    let refused = project.run("down --yes --cascade").exits(1);
    refused.says("the policy of ApplicationSet argocd/keda forbids deletion");
    project
        .run("down --yes --cascade --allow-destroy --timeout 1m")
        .exits(0);
    assert!(WORKLOADS.iter().all(|workload| cluster.find(workload).is_none()));
}
