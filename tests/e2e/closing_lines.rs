//! On real Argo CD: the URL and the login that `up` ends with are ones that work.

use serde_json::json;

use crate::gitops::{can_log_in, can_log_in_at, matching_chart};
use crate::testbed::{Cluster, Project, base64, eventually, fixture};

fn install(cluster: &Cluster, chart: &str) -> (Project, String) {
    let project = Project::on(cluster, &format!("argocd: {{chart: {chart}, values: [values.yaml]}}"));
    project
        .write("values.yaml", "")
        .up()
        .says("Open https://localhost:8080\n")
        .says("`argoboot password`");
    let password = project.run("password").exits(0).stdout.trim().to_owned();
    assert!(can_log_in(cluster, &password));
    (project, password)
}

#[test]
fn no_login_is_claimed_that_would_fail() {
    let cluster = Cluster::with_argocd();
    let (project, _) = install(&cluster, &fixture("mini-argocd"));
    project.up().never_says("Open ").never_says("Log in");
    project.run("up -v").exits(0).says("`argoboot password`");

    let hash = base64(bcrypt::hash("changed by hand", 4).unwrap());
    cluster.patch(
        "secrets/argocd/argocd-secret",
        "someone",
        json!({"data": {"admin.password": hash}}),
    );
    project.run("up -v").exits(0).says("the password that you have for it");
    assert_eq!(project.run("password").exits(1).says("no longer works").stdout, "");

    project.write("values.yaml", "configs: {cm: {admin.enabled: false}}");
    project.run("up -v").exits(0).says("Open ").never_says("Log in");
    project.run("up -v").exits(0).never_says("Log in");
}

#[test]
#[ignore = "needs the corpus"]
fn the_url_follows_the_servers_settings_and_its_load_balancer() {
    let cluster = Cluster::with_argocd();
    let (project, password) = install(&cluster, &matching_chart());
    let url = "http://localhost:8080/cd";
    for values in [
        "configs: {params: {server.insecure: true, server.rootpath: /cd}}",
        "server: {extraArgs: [--insecure, --rootpath, /cd], service: {type: LoadBalancer}}",
    ] {
        project
            .write("values.yaml", values)
            .run("up -v")
            .exits(0)
            .says(&format!("Open {url}\n"));
        eventually("the login", || can_log_in_at(&cluster, url, &password).then_some(()));
    }
    let address = json!({"status": {"loadBalancer": {"ingress": [{"hostname": "lb.example.com"}]}}});
    cluster.patch("services/argocd/argocd-server/status", "a-cloud", address);
    project.run("up -v").exits(0).says("Open http://lb.example.com/cd\n");
}
