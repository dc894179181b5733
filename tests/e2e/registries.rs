//! What real registries and web servers do, each tried with Helm too.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::chart_sources::{archive, configure};
use crate::testbed::server::{Incoming, Reply, Server};
use crate::testbed::{Project, base64};

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// Serves `c` 1.0.0, unless `guard` answers first.
fn registry(guard: impl Fn(&Incoming) -> Option<Reply> + Send + Sync + 'static) -> Server {
    const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
    let (chart, config) = (archive("1.0.0"), br#"{"name": "c", "version": "1.0.0"}"#.to_vec());
    let describe = |kind: &str, bytes: &[u8]| json!({"mediaType": format!("application/vnd.cncf.helm.{kind}"), "digest": digest(bytes), "size": bytes.len()});
    let manifest = json!({
        "schemaVersion": 2, "mediaType": MANIFEST,
        "config": describe("config.v1+json", &config), "layers": [describe("chart.content.v1.tar+gzip", &chart)],
    })
    .to_string();
    Server::http(None, move |request| {
        let content = [&chart, &config]
            .into_iter()
            .find(|blob| request.path.ends_with(&digest(blob)));
        Some(match content {
            _ if request.path == "/v2/" => Reply::json(&json!({})),
            _ if let Some(reply) = guard(&request) => reply,
            Some(blob) => Reply::new(200, blob.clone()),
            None if request.path.contains("last=") => Reply::json(&json!({"tags": ["1.0.0"]})),
            None if request.path.contains("/tags/") => {
                Reply::json(&json!({"tags": ["0.1.0"]})).with("link", "</v2/c/tags/list?last=opaque>; rel=\"next\"")
            }
            None => Reply::new(200, manifest.clone())
                .with("content-type", MANIFEST)
                .with("docker-content-digest", &digest(manifest.as_bytes())),
        })
    })
}

#[track_caller]
fn both_pull(project: &Project, server: &Server) {
    let url = format!("oci://127.0.0.1:{}", server.port);
    configure(project, &url, "version: ^1")
        .run("render")
        .exits(0)
        .says("is 1.0.0");
    project.tool("helm", &format!("pull {url}/c --version ^1 --plain-http"));
}

#[test]
fn a_blob_that_is_throttled_is_asked_for_again() {
    let count = AtomicUsize::new(0);
    let server = registry(move |request| {
        let is_throttled = request.path.contains("/blobs/") && count.fetch_add(1, Ordering::SeqCst) == 0;
        is_throttled.then(|| Reply::new(429, "{}").with("retry-after", "1"))
    });
    both_pull(&Project::new(""), &server);
}

#[test]
fn an_identity_token_under_helms_own_home_answers_a_challenge_on_the_repositorys_path() {
    let server = registry(|request| {
        let form = String::from_utf8_lossy(&request.body);
        if request.path.starts_with("/token") {
            let is_known =
                request.method == "POST" && form.contains("refresh_token=from-az") && form.contains("repository%3Ac");
            return Some(if is_known {
                Reply::json(&json!({"access_token": "granted"}))
            } else {
                Reply::new(401, "{}")
            });
        }
        let challenge = format!(
            "Bearer realm=\"http://{}/token\",service=\"acr\"",
            request.headers["host"]
        );
        let is_granted = request
            .headers
            .get("authorization")
            .is_some_and(|login| login == "Bearer granted");
        (!is_granted).then(|| Reply::new(401, "{}").with("www-authenticate", &challenge))
    });
    let mut project = Project::new("");
    let login = json!({"auth": base64("00000000-0000-0000-0000-000000000000:"), "identitytoken": "from-az"});
    project.write(
        "own/registry/config.json",
        json!({"auths": {format!("127.0.0.1:{}", server.port): login}}).to_string(),
    );
    let url = format!("oci://127.0.0.1:{}", server.port);
    configure(&project, &url, "version: 1.0.0")
        .run("render")
        .exits(1)
        .says("helm registry login");
    both_pull(project.set("HELM_CONFIG_HOME", "own"), &server);
}

#[test]
fn an_archive_that_is_called_gzip_encoded_keeps_its_digest() {
    let chart = archive("1.0.0");
    let entry =
        json!({"apiVersion": "v2", "name": "c", "version": "1.0.0", "urls": ["c.tgz"], "digest": digest(&chart)[7..]});
    let index = json!({"apiVersion": "v1", "entries": {"c": [entry]}}).to_string();
    let server = Server::http(None, move |request| {
        let mut packed = Vec::new();
        std::io::copy(
            &mut flate2::read::GzEncoder::new(index.as_bytes(), Default::default()),
            &mut packed,
        )
        .ok()?;
        Some(match (request.path.as_str(), request.headers.get("accept-encoding")) {
            ("/c.tgz", _) => Reply::new(200, chart.clone()).with("content-encoding", "gzip"),
            (_, Some(encoding)) if encoding == "gzip" => Reply::new(200, packed).with("content-encoding", "gzip"),
            _ => Reply::new(200, index.clone()),
        })
    });
    let project = Project::new("");
    configure(&project, &server.url, "version: 1.0.0")
        .run("render")
        .exits(0)
        .says("is 1.0.0");
    project.tool("helm", &format!("pull c --repo {}", server.url));
}
