//! Client certificates, credential plugins and OIDC.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use crate::NO_ARGOCD;
use crate::connecting::plugin;
use crate::testbed::server::{Reply, Server};
use crate::testbed::{Cluster, Project, Settings, base64, eventually, proxy};

const WAITS: &str = "wait: [{secret: default/late}]";

/// A cluster, and the CA of its clients with that CA's key.
fn with_client_ca() -> (Cluster, CertifiedIssuer<'static, KeyPair>, String) {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let key_pem = key.serialize_pem();
    let ca = CertifiedIssuer::self_signed(params, key).unwrap();
    (
        Cluster::with(Settings {
            client_ca: Some(ca.pem()),
            ..Settings::default()
        }),
        ca,
        key_pem,
    )
}

#[test]
fn a_client_certificate_of_version_1_works() {
    let (cluster, ca, key) = with_client_ca();
    let project = Project::new(NO_ARGOCD);
    project
        .write("ca.pem", ca.pem())
        .write("ca.key", key)
        .write("empty.cnf", "");
    let subject = "-subj /CN=admin/O=system:masters -config empty.cnf";
    project.tool(
        "openssl",
        &format!("req -x509v1 -newkey rsa:2048 -noenc {subject} -CA ca.pem -CAkey ca.key -keyout me.key -out me.pem"),
    );
    project.tool("openssl", "x509 -in me.pem -text").says("Version: 1 ");
    let user = json!({"client-certificate": "../me.pem", "client-key-data": base64(project.read("me.key"))});
    project.write(".kube/config", cluster.kubeconfig(&cluster.url, user).to_string());
    project.tool("kubectl", "get secrets");
    project.up();
}

#[test]
fn a_plugins_certificate_is_renewed_and_may_come_as_yaml() {
    let (cluster, ca, _) = with_client_ca();
    let project = Project::new(&format!("{NO_ARGOCD}{WAITS}"));
    let life = Duration::from_secs(4);
    let issue = || {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params
            .distinguished_name
            .push(DnType::OrganizationName, "system:masters");
        params.not_after = time::OffsetDateTime::now_utc() + life;
        let (certificate, key) = (
            json!(params.signed_by(&key, &ca).unwrap().pem()),
            json!(key.serialize_pem()),
        );
        let status = format!("status:\n  clientCertificateData: {certificate}\n  clientKeyData: {key}\n");
        project.write(
            "next",
            format!("apiVersion: client.authentication.k8s.io/v1\nkind: ExecCredential\n{status}"),
        );
        std::fs::rename(project.path("next"), project.path("issued")).unwrap();
    };
    let script = project.script("issue", "cat issued; echo >> calls");
    project.write(
        ".kube/config",
        cluster.kubeconfig(&cluster.url, plugin(&script)).to_string(),
    );
    issue();
    let (started, running) = (Instant::now(), project.write("calls", "").spawn("up --timeout 1m"));
    eventually("the first certificate to expire, and be renewed", || {
        issue();
        (started.elapsed() > life && project.read("calls").lines().count() >= 2).then_some(())
    });
    cluster.create("secrets/default", json!({"metadata": {"name": "late"}}));
    running.finish().exits(0);
    issue();
    project.tool("kubectl", "get secrets");
}

#[test]
fn an_oidc_token_is_renewed_and_saved_for_kubectl() {
    let token = |life: i64| {
        let claims = json!({"exp": jiff::Timestamp::now().as_second() + life}).to_string();
        format!("e30.{}.c2ln", data_encoding::BASE64URL_NOPAD.encode(claims.as_bytes()))
    };
    // Each refresh token works once.
    let turn = AtomicUsize::new(0);
    let provider = Server::http(None, move |request| {
        let expected = format!("refresh_token=refresh-{}", turn.load(Ordering::SeqCst));
        Some(if request.path.ends_with("openid-configuration") {
            Reply::json(&json!({"token_endpoint": format!("http://{}/token", request.headers["host"])}))
        } else if String::from_utf8_lossy(&request.body).contains(&expected) {
            let next = format!("refresh-{}", turn.fetch_add(1, Ordering::SeqCst) + 1);
            Reply::json(&json!({"access_token": "a", "id_token": token(3), "refresh_token": next}))
        } else {
            Reply::new(400, "{}")
        })
    });
    let cluster = Cluster::start();
    let front = proxy::intercepting(&cluster, |mut request, forward| {
        let claims =
            data_encoding::BASE64URL_NOPAD.decode(request.headers["authorization"].split('.').nth(1)?.as_bytes());
        let claims: serde_json::Value = serde_json::from_slice(&claims.ok()?).ok()?;
        request
            .headers
            .insert("authorization".into(), "Bearer argoboot-token".into());
        if claims["exp"].as_i64()? < jiff::Timestamp::now().as_second() {
            Some(Reply::new(401, "{}"))
        } else {
            forward(&request)
        }
    });
    let settings = json!({
        "idp-issuer-url": provider.url, "client-id": "cli", "client-secret": "of-the-cli", "id-token": token(-60), "refresh-token": "refresh-0",
    });
    let config = cluster.kubeconfig(
        &front.url,
        json!({"auth-provider": {"name": "oidc", "config": settings}}),
    );
    let project = Project::new(&format!("{NO_ARGOCD}{WAITS}"));
    let running = project
        .write(".kube/config", format!("# kept\n{config}"))
        .spawn("up -v --timeout 1m");
    eventually("the second renewal", || {
        let saved = project.read(".kube/config");
        (!saved.contains("refresh-0") && !saved.contains("refresh-1\"")).then_some(())
    });
    cluster.create("secrets/default", json!({"metadata": {"name": "late"}}));
    running.finish().exits(0).never_says("refresh-");
    let saved = project.read(".kube/config");
    assert!(
        saved.starts_with("# kept") && !saved.contains("refresh-0") && !saved.contains("refresh-1\""),
        "{saved}"
    );
    project.tool("kubectl", "get --raw /version");
}
