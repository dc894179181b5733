//! Kubeconfigs, credential plugins, proxies, and access that arrives late.

use std::sync::atomic::Ordering;

use serde_json::{Value, json};

use crate::NO_ARGOCD;
use crate::testbed::server::Reply;
use crate::testbed::{Cluster, Project, proxy};

pub fn plugin(command: &str) -> Value {
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": command, "interactiveMode": "IfAvailable", "installHint": "ask the platform team"}})
}

#[test]
fn a_named_target_never_falls_back_and_lists_are_merged() {
    let cluster = Cluster::start();
    let mut project = Project::on(&cluster, NO_ARGOCD);
    project
        .set("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .set("KUBERNETES_SERVICE_PORT", &cluster.port.to_string());
    let before = cluster.audit.requests().len();
    project
        .run("up --context tset")
        .exits(1)
        .says("there is no context `tset`")
        .says("did you mean `test`?");
    project
        .run("up --kubeconfig absent")
        .exits(1)
        .says("there is no kubeconfig at absent");
    project
        .write("broken", "users: [{name: a, user: {token: s3cr3t-t0ken}\n")
        .run("up --kubeconfig broken")
        .exits(1)
        .never_says("s3cr3t");
    assert_eq!(cluster.audit.requests().len(), before);

    // The first file wins, a missing one is skipped, and a path is relative to its own file.
    let mut second = cluster.kubeconfig(&cluster.url, json!({"tokenFile": "token"}));
    second["current-context"] = "elsewhere".into();
    second["clusters"][0]["cluster"] =
        json!({"server": cluster.url, "certificate-authority": "ca.pem", "tls-server-name": "testbed.internal"});
    project
        .write("first", "current-context: test")
        .write("k/second", second.to_string())
        .write("k/ca.pem", &cluster.identity.ca);
    project
        .set("KUBECONFIG", "first:absent:k/second")
        .write("k/token", "argoboot-token\n");
    assert!(
        project
            .up()
            .stderr
            .starts_with(&format!("Target: context test ({})", cluster.url))
    );
    project
        .edit("k/second", "testbed.internal", "another.internal")
        .run("status")
        .exits(1)
        .says("invalid peer certificate");
}

#[test]
fn proxies_are_used_as_kubectl_uses_them() {
    let (cluster, (server, tunnels)) = (Cluster::start(), proxy::counting());
    let mut project = Project::on(&cluster, NO_ARGOCD);
    let is_proxied = |project: &Project| {
        project.run("status").exits(2);
        tunnels.swap(0, Ordering::SeqCst) > 0
    };
    assert!(is_proxied(project.set("NO_PROXY", "").set("HTTPS_PROXY", &server.url)));
    assert!(!is_proxied(project.set("NO_PROXY", "example.com,127.0.0.0/8")));
    assert!(is_proxied(project.edit(
        ".kube/config",
        "\"server\"",
        &format!("\"proxy-url\":\"{}\",\"server\"", server.url)
    )));
}

#[test]
fn a_burst_of_requests_shares_one_handshake() {
    let (cluster, (server, tunnels)) = (Cluster::start(), proxy::counting());
    let mut project = Project::on(&cluster, &format!("{NO_ARGOCD}\nmanifests: [maps.yaml]\n"));
    let maps: Vec<String> = (0..20)
        .map(|n| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: map, namespace: ns{n}}}}}\n"))
        .collect();
    project.write("maps.yaml", maps.join("---\n"));
    // So far away that every first request starts before a handshake ends.
    let far = proxy::with_latency(cluster.port, std::time::Duration::from_millis(100));
    project.aim_at(&cluster, &far.url.replace("http", "https"));
    project.set("NO_PROXY", "").set("HTTPS_PROXY", &server.url);
    project.run("status").exits(2);
    assert_eq!(tunnels.load(Ordering::SeqCst), 1);
}

#[test]
fn each_way_for_a_plugin_to_fail_has_its_own_message() {
    let cluster = Cluster::start();
    let project = Project::on(&cluster, NO_ARGOCD);
    let with = |command: &str, flags: &str| {
        project.write(
            ".kube/config",
            cluster.kubeconfig(&cluster.url, plugin(command)).to_string(),
        );
        let outcome = project.run(&format!("status -o json {flags}"));
        outcome.json();
        outcome
    };
    let prompting =
        r#"echo "Open https://sso.invalid and enter ABCD" >&2; echo '{"status": {"token": "argoboot-token"}}'"#;
    with(&project.script("prompts", prompting), "")
        .exits(2)
        .says("enter ABCD");
    with(
        &project.script("fails", "echo 'the SSO session has expired' >&2; exit 1"),
        "",
    )
    .exits(1)
    .says("failed (exit status: 1): the SSO session has expired");
    with(&project.script("babbles", "echo s3cr3t-t0ken"), "")
        .exits(1)
        .says("didn't print an ExecCredential")
        .never_says("s3cr3t");
    with(&project.script("hangs", "exec sleep 30"), "--timeout 1s")
        .exits(1)
        .says("hangs: it hasn't answered");
    with("absent", "")
        .exits(1)
        .says("absent is not installed")
        .says("ask the platform team");
}

#[test]
fn short_lived_tokens_are_renewed_during_a_wait() {
    let cluster = Cluster::start();
    // A token is the time at which it expires. The watch is cut every second, so that each token gets used.
    let front = proxy::intercepting(&cluster, |mut request, forward| {
        let expiry: i64 = request.headers["authorization"].strip_prefix("Bearer ")?.parse().ok()?;
        request
            .headers
            .insert("authorization".into(), "Bearer argoboot-token".into());
        request.path = request.path.replace("timeoutSeconds=240", "timeoutSeconds=1");
        if expiry < jiff::Timestamp::now().as_second() {
            Some(Reply::new(401, "{}"))
        } else {
            forward(&request)
        }
    });
    let project = Project::new(&format!("{NO_ARGOCD}wait: [{{secret: default/late}}]"));
    let issue = project.script(
        "issue",
        r#"echo >> calls; echo "{\"status\": {\"token\": \"$(($(date +%s) + 2))\"}}""#,
    );
    project.write(
        ".kube/config",
        cluster.kubeconfig(&front.url, plugin(&issue)).to_string(),
    );
    let calls = || project.read("calls").lines().count() as u64;
    let (started, running) = (std::time::Instant::now(), project.write("calls", "").spawn("up"));
    crate::testbed::eventually("a new token", || (calls() >= 2).then_some(()));
    cluster.create("secrets/default", json!({"metadata": {"name": "late"}}));
    running.finish().exits(0);
    // A token lasts 2 s or more.
    assert!(calls() <= 2 + started.elapsed().as_secs() / 2);
}

#[test]
fn access_that_is_not_live_yet_is_waited_for() {
    let cluster = Cluster::start();
    let project = Project::new(NO_ARGOCD);
    project.write(
        ".kube/config",
        cluster
            .kubeconfig(&cluster.url, json!({"token": "guest-token"}))
            .to_string(),
    );
    cluster.audit.assert_no_writes(|| {
        drop(
            project
                .run("up --timeout 3s")
                .exits(1)
                .says("User \"guest\" cannot get resource \"secrets\""),
        )
    });
    let mut running = project.spawn("up");
    running.wait_to_say("is refused");
    let role = json!({"kind": "ClusterRole", "name": "cluster-admin"});
    cluster.create(
        "clusterrolebindings",
        json!({"metadata": {"name": "guest"}, "roleRef": role, "subjects": [{"kind": "User", "name": "guest"}]}),
    );
    running.finish().exits(0);
}

#[test]
fn discovery_takes_a_resource_with_no_verbs() {
    let cluster = Cluster::start();
    // As an aggregated server lists the parent of a lone subresource.
    let front = proxy::intercepting(&cluster, |request, forward| {
        let text = std::io::read_to_string(forward(&request)?.body).ok()?;
        let made_up = r#""resources":[{"resource":"a","responseKind":{"kind":""},"scope":"Cluster","verbs":null},"#;
        if request.path == "/apis" {
            Some(Reply::new(200, text.replacen(r#""resources":["#, made_up, 1)))
        } else {
            forward(&request)
        }
    });
    let project = Project::new("");
    project.aim_at(&cluster, &front.url);
    project.run("status").exits(2).says("not installed");
}
