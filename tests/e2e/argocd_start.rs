//! Real Argo CD from nothing: the order that it starts in, and the starter config.

use serde_json::{Value, json};

use crate::app_tree::assert_not_ready;
use crate::gitops::{application, matching_chart};
use crate::testbed::{ChartRepository, Cluster, GitServer, Project, base64, eventually, fixture, pack};
use crate::{assert_order, config_map, mini, widget_crd};

/// By their own logs, the controllers found all that they need when they started.
fn assert_clean_start(cluster: &Cluster) {
    for (pod, log) in cluster.pod_logs("-controller") {
        for complaint in [
            "server.secretkey is missing",
            "failed to create webhook handler",
            "no matches for kind",
        ] {
            assert!(!log.contains(complaint), "{pod} says {complaint:?}");
        }
    }
    assert!(
        cluster.pod_logs("applicationset-controller")[0]
            .1
            .contains("Starting webhook server")
    );
}

fn from_init_with_a_private_repository(chart: Vec<u8>) {
    let (cluster, git, repository) = (Cluster::with_argocd(), GitServer::start(), ChartRepository::start(None));
    repository.add("argo-cd", "9.4.3", chart);
    git.commit(&[("bootstrap/a.yaml", &config_map("workload, namespace: default", "{}"))]);
    git.require_login("ci", "right-token");
    let project = Project::on(&cluster, "");
    project.run(&format!("init --repo {}", git.url)).exits(0);
    // The one edit: no test may reach the real chart repository.
    project.edit(
        "argoboot.yaml",
        "  version: 9.4.3",
        &format!("  version: 9.4.3\n  repository: {}", repository.url),
    );
    assert_not_ready(&project, "authentication required");
    project
        .run("status")
        .exits(2)
        .says("under `repositories` in the config");
    assert_clean_start(&cluster);

    let login = format!(
        "repositories: {{addons: {{url: '{}', username: ci, password: right-token}}}}\n",
        git.url
    );
    project
        .append("argoboot.yaml", &login)
        .run("up --timeout 10s")
        .exits(0)
        .never_says("warning");
    cluster.get("configmaps/default/workload");

    let spoke = json!({"server": cluster.url, "ca": base64(&cluster.identity.ca), "token": "admin-token"});
    project
        .append("argoboot.yaml", &format!("clusters: {{bare: {spoke}}}\n"))
        .up();
    project
        .run("status")
        .exits(0)
        .says("it generates 1 Application")
        .says("Argo CD hasn't contacted it");
    cluster.audit.assert_no_writes(|| drop(project.up()));
}

#[test]
fn the_starter_config_is_ready_only_once_its_repository_can_be_read() {
    from_init_with_a_private_repository(pack(fixture("mini-argocd")));
}

#[test]
#[ignore = "needs the corpus"]
fn the_starter_config_does_the_same_with_the_real_chart() {
    from_init_with_a_private_repository(std::fs::read(matching_chart()).unwrap());
}

#[test]
fn apps_in_charts_and_manifests_follow_argocd_and_are_waited_for() {
    let (cluster, git) = (Cluster::with_argocd(), GitServer::start());
    git.commit(&[
        ("extra/a.yaml", &config_map("extra", "{}")),
        ("plain/a.yaml", &config_map("plain", "{}")),
    ]);
    let project = mini(&cluster);
    project
        .edit("argoboot.yaml", "apps: [root.yaml]", "manifests: [plain.yaml]")
        .write("plain.yaml", application("plain", &git, "plain", "default").to_string())
        .write(
            "values.yaml",
            json!({"extraObjects": [application("extra", &git, "extra", "default")]}).to_string(),
        );
    let writes = cluster.audit.writes_during(|| drop(project.up()));
    for name in ["extra", "plain"] {
        cluster.get(&format!("configmaps/default/{name}"));
        assert_order(
            &writes,
            &[
                "deployments/argocd/argocd-server",
                "statefulsets/argocd/argocd-application-controller",
                &format!("applications/argocd/{name}"),
            ],
        );
        // One write each, so neither met an error that had to be refreshed away.
        assert_eq!(
            writes
                .iter()
                .filter(|write| write.object == format!("applications/argocd/{name}"))
                .count(),
            1
        );
    }
    assert_clean_start(&cluster);

    assert_not_ready(
        project.edit("values.yaml", "\"path\":\"extra\"", "\"path\":\"absent\""),
        "app path does not exist",
    );
    project
        .edit("argoboot.yaml", "  values:", "  wait_for_apps: false\n  values:")
        .up();
}

#[test]
fn argocd_is_not_ready_with_a_component_scaled_to_zero() {
    let cluster = Cluster::with_argocd();
    let (project, git) = crate::gitops::with_root_app(&cluster);
    project.up();
    let guest = Project::on(&cluster, &format!("{}apps: [app.yaml]", crate::NO_ARGOCD));
    git.commit(&[("guest/a.yaml", &config_map("guest", "{}"))]);
    guest
        .write("app.yaml", application("guest", &git, "guest", "default").to_string())
        .up();

    for (key, name) in [
        ("server", "server"),
        ("repoServer", "repo-server"),
        ("controller", "application-controller"),
    ] {
        let cause = "it is scaled to 0, and Argo CD doesn't work without it";
        project.write("values.yaml", format!("{key}: {{replicas: 0}}"));
        project
            .run("up")
            .exits(1)
            .says(&format!("argocd-{name} won't become ready by waiting: {cause}"));
        project.run("status").exits(2).says(cause);
        guest.run("status").exits(2).says("has no ready pod");
    }
    project.write("values.yaml", "").up();
    guest.up();
}

fn values_with_dex() -> String {
    let dex = crate::convergence::deployment("", "", "").replace(
        "{name: web}",
        "{name: dex, labels: {app.kubernetes.io/name: argocd-dex-server}}",
    );
    json!({"extraObjects": [serde_saphyr::from_str::<Value>(&dex).unwrap()]}).to_string()
}

#[test]
fn root_apps_do_not_wait_for_dex_though_up_does() {
    let cluster = Cluster::with_argocd();
    cluster.behave(|behaviour| behaviour.held_pods = vec!["dex"]);
    let (project, _git) = crate::gitops::with_root_app(&cluster);
    project.write("values.yaml", values_with_dex());
    let mut running = project.spawn("up");
    eventually("the root app's workload", || {
        cluster.find("configmaps/default/workload")
    });
    running.wait_to_say("Deployment argocd/dex");
    cluster.behave(|behaviour| behaviour.held_pods.clear());
    running.finish().exits(0);
}

#[test]
fn dex_follows_the_signing_key_and_root_apps_do_not_wait_for_the_servers_probe() {
    let cluster = Cluster::start();
    let unready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]});
    cluster.behave(|behaviour| {
        (behaviour.holds_signing_key, behaviour.pod_status) = (true, Some(("argocd-server", unready)));
    });
    let project = mini(&cluster);
    let mut running = project.write("values.yaml", values_with_dex()).spawn("up");
    running.wait_to_say("it has no server.secretkey");
    assert!(cluster.find("deployments/argocd/dex").is_none());
    cluster.behave(|behaviour| behaviour.holds_signing_key = false);
    eventually("the root app", || cluster.find("applications/argocd/root"));
    cluster.get("deployments/argocd/dex");
    running.wait_to_say("Deployment argocd/argocd-server");
    cluster.behave(|behaviour| behaviour.pod_status = None);
    running.finish().exits(0);
}

#[test]
fn the_controllers_follow_the_signing_key_under_no_wait_too() {
    let cluster = Cluster::with_argocd();
    let (project, _git) = crate::gitops::with_root_app(&cluster);
    project.run("up --no-wait").exits(0).never_says("warning");
    project.up();
    assert_clean_start(&cluster);
}

/// This has nothing to do with Argo CD's behaviour.
#[test]
fn the_workloads_of_any_chart_follow_its_established_crds() {
    let cluster = Cluster::start();
    let project = Project::on(&cluster, &format!("{}charts: {{c: {{chart: ./c}}}}", crate::NO_ARGOCD));
    project.chart("c", "1.0.0", &(widget_crd("") + &crate::hook_job("operator", "")));
    // A CRD that claims the same kind keeps this one from ever being Established.
    project
        .write("rival.yaml", widget_crd("").replace("widgets", "rivals"))
        .tool("kubectl", "create -f rival.yaml");
    project
        .run("up")
        .exits(1)
        .says("widgets.example.com won't become ready");
    assert_eq!(cluster.list("jobs", ""), Vec::<Value>::new());
}
