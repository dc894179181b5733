//! cert-manager, an issuer and Argo CD in one run, with a real wait for TLS.

use crate::assert_order;
use crate::testbed::{Cluster, Issuance, Project, corpus_chart, eventually};

const ISSUER: &str =
    "apiVersion: cert-manager.io/v1\nkind: ClusterIssuer\nmetadata: {name: ca}\nspec: {selfSigned: {}}\n";
const CERTIFICATE: &str =
    "{server: {certificate: {enabled: true, domain: argocd.example.com, issuer: {kind: ClusterIssuer, name: ca}}}}";

fn with_cert_manager(cluster: &Cluster, argocd: &str, values: &str) -> Project {
    let config = format!(
        "argocd: {{chart: {}, values: [{values}]}}\ncharts: {{cert-manager: {{chart: {}, values: [{{crds: {{enabled: true}}}}]}}}}\nmanifests: [issuer.yaml]\n",
        corpus_chart(argocd),
        corpus_chart("cert-manager-v1.21.1")
    );
    let project = Project::on(cluster, &config);
    project.write("issuer.yaml", ISSUER);
    project
}

fn waits_for_the_real_certificate(argocd: &str, values: &str) -> (Cluster, Project) {
    let cluster = Cluster::without_webhooks();
    let project = with_cert_manager(&cluster, argocd, values);
    cluster.behave(|behaviour| behaviour.issuance = Issuance::Temporary);
    let writes = cluster.audit.writes_during(|| {
        let mut running = project.spawn("up");
        running.wait_to_say("Secret argocd/argocd-server-tls: it holds only a temporary certificate");
        cluster.behave(|behaviour| behaviour.issuance = Issuance::Prompt);
        running.finish().exits(0);
    });
    assert_order(
        &writes,
        &[
            "deployments/cert-manager/cert-manager-webhook",
            "patch jobs/cert-manager/cert-manager-startupapicheck",
            "clusterissuers/ca",
        ],
    );
    cluster.audit.assert_no_writes(|| drop(project.up()));
    project.run("status").exits(0).says("issued, expires 2099-01-01");
    (cluster, project)
}

#[test]
#[ignore = "needs the corpus"]
fn one_run_ends_with_the_certificate_issued() {
    waits_for_the_real_certificate("argo-cd-9.4.3", CERTIFICATE);
}

#[test]
#[ignore = "needs the corpus"]
fn an_old_chart_finds_the_api_that_the_same_run_installs() {
    waits_for_the_real_certificate("argo-cd-5.24.1", CERTIFICATE);
}

#[test]
#[ignore = "needs the corpus"]
fn a_certificate_from_ingress_shim_counts_too() {
    let (cluster, project) = waits_for_the_real_certificate(
        "argo-cd-9.4.3",
        "{server: {ingress: {enabled: true, tls: true, annotations: {cert-manager.io/cluster-issuer: ca}}}}",
    );
    project.append(
        "issuer.yaml",
        &format!("---\n{}", ISSUER.replace("name: ca", "name: default")),
    );
    for (old, new) in [
        ("tls: true", "tls: true, hostname: new.example.com"),
        ("cluster-issuer: ca", "cluster-issuer: default"),
        (
            "new.example.com, annotations: {cert-manager.io/cluster-issuer: default",
            "acme.example.com, annotations: {kubernetes.io/tls-acme: 'true'",
        ),
    ] {
        cluster.behave(|behaviour| behaviour.holds_ingress_shim = true);
        let mut running = project.edit("argoboot.yaml", old, new).spawn("up");
        running.wait_to_say("it isn't for the Ingress's hosts and issuer yet");
        cluster.behave(|behaviour| behaviour.holds_ingress_shim = false);
        running.finish().exits(0);
    }
}

#[test]
#[ignore = "needs the corpus"]
fn a_stuck_certificate_is_followed_to_its_cause() {
    let cluster = Cluster::without_webhooks();
    let project = with_cert_manager(&cluster, "argo-cd-9.4.3", CERTIFICATE);
    project.write("issuer.yaml", ISSUER.replace("name: ca", "name: another"));
    let mut running = project.spawn("up");
    running.wait_to_say("its ClusterIssuer ca doesn't exist");
    drop(running);
    let status_says = |issuance: Issuance, cause: &str| {
        cluster.behave(|behaviour| behaviour.issuance = issuance);
        project.write("issuer.yaml", ISSUER).run("up --no-wait").exits(0);
        eventually(cause, || {
            project.run("status").exits(2).stdout.contains(cause).then_some(())
        });
    };
    status_says(
        Issuance::IssuerNotReady,
        "its ClusterIssuer ca isn't ready: Failed to register ACME account",
    );
    status_says(
        Issuance::SelfCheckFails,
        "is pending: Waiting for HTTP-01 challenge propagation: wrong status code '404'",
    );
    project
        .run("up --timeout 3s")
        .exits(2)
        .says("Challenge argocd-server-1-1-1 is pending");

    status_says(Issuance::RateLimited, "rateLimited");
    let failed_at = cluster.get("certificates/argocd/argocd-server")["status"]["lastFailureTime"]
        .as_str()
        .unwrap()
        .parse::<jiff::Timestamp>();
    let next = failed_at.unwrap() + jiff::SignedDuration::from_hours(2);
    project
        .run("up")
        .exits(1)
        .says(&format!("hit a rate limit, and the next attempt is at {next}"))
        .says("cmctl renew -n argocd argocd-server");
}
