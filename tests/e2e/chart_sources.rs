//! HTTP repositories, OCI registries, versions, digests and the cache.

use sha2::{Digest, Sha256};

use crate::testbed::server::{Reply, Server};
use crate::testbed::tls::Identity;
use crate::testbed::{ChartRepository, Cluster, Daemon, Project, base64, eventually, free_port, pack};
use crate::{NO_ARGOCD, config_map};

pub fn archive(version: &str) -> Vec<u8> {
    let folder = Project::new("");
    folder.chart("c", version, &config_map("c", "{version: 'is {{ .Chart.Version }}'}"));
    pack(folder.path("c"))
}

pub fn configure<'p>(project: &'p Project, repository: &str, rest: &str) -> &'p Project {
    project.write(
        "argoboot.yaml",
        format!("{NO_ARGOCD}charts: {{c: {{repository: '{repository}', {rest}}}}}"),
    )
}

#[test]
fn a_version_resolves_once_and_stays_until_upgrade() {
    let (cluster, repository) = (Cluster::start(), ChartRepository::start(None));
    repository
        .add("c", "v1.2.3", archive("v1.2.3"))
        .add("c", "1.2.4-rc.1", archive("1.2.4-rc.1"))
        .add("c", "1.3.0", archive("1.3.0"));
    let project = Project::on(&cluster, "");
    project.write(
        ".config/helm/repositories.yaml",
        "repositories: [{name: stale, url: 'http://127.0.0.1:1'}]",
    );
    configure(&project, &repository.url, "version: 1.2.x").up();
    repository.add("c", "1.2.9", archive("1.2.9"));
    repository.shelf.lock().unwrap().requests.clear();
    cluster.audit.assert_no_writes(|| {
        for version in ["1.2.3", "v1.2.3", "1.2.x"] {
            configure(&project, &repository.url, &format!("version: {version}")).up();
        }
    });
    assert_eq!(repository.shelf.lock().unwrap().requests, []);
    project
        .run("up --upgrade")
        .exits(0)
        .says("the chart goes from v1.2.3 to 1.2.9");

    // The same version with other content, met by a repair that has no cache.
    repository.shelf.lock().unwrap().entries.clear();
    repository.add("c", "1.2.9", archive("1.2.9+republished"));
    std::fs::remove_dir_all(project.path(".cache")).unwrap();
    cluster.delete("configmaps/c/c");
    cluster.audit.assert_no_writes(|| {
        drop(
            project
                .run("up")
                .exits(1)
                .says("no longer the archive that was installed"),
        )
    });
}

#[test]
fn logins_private_cas_and_digests_are_honoured() {
    let (identity, chart) = (Identity::new("private"), archive("1.0.0"));
    let (repository, elsewhere) = (
        ChartRepository::start(Some(&identity)),
        ChartRepository::start(Some(&identity)),
    );
    repository.add("c", "1.0.0", chart.clone()).shelf.lock().unwrap().login =
        Some(format!("Basic {}", base64("me:pass word")));
    elsewhere.add("c", "1.0.0", chart.clone());
    let project = Project::new("");
    project.write("ca.pem", &identity.ca);
    let render = |url: &str, rest: &str| {
        drop(std::fs::remove_dir_all(project.path(".cache")));
        configure(&project, url, &format!("version: 1.0.0, {rest}")).run("render")
    };
    let login = "ca_file: ca.pem, username: me, password: pass word";
    render(&repository.url, "").exits(1).says("invalid peer certificate");
    render(&repository.url, "ca_file: ca.pem")
        .exits(1)
        .says("401")
        .says("`username` and `password`");
    render(
        &repository.url,
        &format!("{login}, digest: {}", hex::encode(Sha256::digest(&chart))),
    )
    .exits(0)
    .says("is 1.0.0");
    render(&repository.url, &format!("{login}, digest: 'sha256:00'"))
        .exits(1)
        .says("but the config says sha256:00");

    // Neither a link nor a redirect takes the login to another server.
    let target = elsewhere.url.clone();
    let redirecting = Server::http(Some(&identity), move |request| {
        Some(Reply::new(302, "").with("location", &format!("{target}{}", request.path)))
    });
    render(&redirecting.url, login).exits(0);
    repository
        .shelf
        .lock()
        .unwrap()
        .entries
        .values_mut()
        .for_each(|entry| *entry = entry.replace("- c-1", &format!("- {}/c-1", elsewhere.url)));
    render(&repository.url, login).exits(0);
    let requests = elsewhere.shelf.lock().unwrap().requests.clone();
    assert!(
        requests.len() == 3 && requests.iter().all(|(_, had_login)| !had_login),
        "{requests:?}"
    );

    elsewhere
        .shelf
        .lock()
        .unwrap()
        .files
        .insert("/c-1.0.0.tgz".into(), archive("6.6.6"));
    render(&repository.url, login).exits(1).says("doesn't match the digest");
    let served = Sha256::digest(&elsewhere.shelf.lock().unwrap().files["/c-1.0.0.tgz"]);
    render(&repository.url, &format!("{login}, digest: {}", hex::encode(served)))
        .exits(0)
        .says("is 6.6.6");
}

#[test]
fn the_cache_survives_concurrent_runs_and_damage() {
    let (repository, project) = (ChartRepository::start(None), Project::new(""));
    configure(
        &project,
        &repository.add("c", "1.0.0", archive("1.0.0")).url,
        "version: 1.0.0",
    );
    let runs: Vec<_> = (0..6).map(|_| project.spawn("render")).collect();
    runs.into_iter()
        .for_each(|run| drop(run.finish().exits(0).says("is 1.0.0")));
    let cached: Vec<_> = std::fs::read_dir(project.path(".cache/argoboot/charts"))
        .unwrap()
        .flatten()
        .collect();
    assert_eq!(cached.len(), 1);
    std::fs::write(cached[0].path(), "damaged").unwrap();
    project.run("render").exits(0).says("is 1.0.0");
    repository.shelf.lock().unwrap().files.clear();
    project.run("render").exits(0).says("is 1.0.0");
}

/// Debian's docker-registry. With a `password`, it wants a login and speaks TLS.
fn registry(project: &Project, port: u16, password: Option<&str>) -> Daemon {
    let mut config = serde_json::json!({"version": "0.1", "storage": {"filesystem": {"rootdirectory": "registry"}}, "http": {"addr": format!("127.0.0.1:{port}")}});
    if let Some(password) = password {
        project.write("htpasswd", format!("me:{}\n", bcrypt::hash(password, 4).unwrap()));
        config["auth"] = serde_json::json!({"htpasswd": {"realm": "test", "path": "htpasswd"}});
        config["http"]["tls"] = serde_json::json!({"certificate": "tls.crt", "key": "tls.key"});
    }
    project.write("registry.yaml", config.to_string());
    let daemon = Daemon::with_flags("docker-registry", "serve registry.yaml", &project.path(""));
    eventually("the registry", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).ok()
    });
    daemon
}

#[test]
#[ignore = "needs Debian's docker-registry"]
fn oci_charts_are_pulled_with_each_kind_of_login() {
    let (cluster, identity, port) = (Cluster::start(), Identity::new("registry"), free_port());
    let (project, url) = (Project::on(&cluster, ""), format!("oci://127.0.0.1:{port}/charts"));
    project
        .write("tls.crt", &identity.certificate)
        .write("tls.key", &identity.key)
        .write("ca.pem", &identity.ca);
    let open = registry(&project, port, None);
    for version in ["v1.0.0", "1.1.0+build.5"] {
        project
            .write("c.tgz", archive(version))
            .tool("helm", &format!("push c.tgz {url} --plain-http"));
    }
    configure(&project, &url, "version: 1.0.0")
        .run("render")
        .exits(0)
        .says("is v1.0.0");
    configure(&project, &url, "version: ^1")
        .run("render")
        .exits(0)
        .says("is 1.1.0+build.5");
    configure(&project, &url, "version: 3.0.0")
        .run("render")
        .exits(1)
        .says("there is no version 3.0.0");

    drop(open);
    let private = registry(&project, port, Some("first"));
    configure(&project, &url, "version: ^1, ca_file: ca.pem")
        .run("render")
        .exits(1)
        .says("Not authorized");
    project.write(
        ".docker/config.json",
        format!(
            r#"{{"auths": {{"127.0.0.1:{port}": {{"auth": "{}"}}}}}}"#,
            base64("me:first")
        ),
    );
    project.run("render").exits(0);
    std::fs::remove_dir_all(project.path(".docker")).unwrap();
    project.tool(
        "helm",
        &format!("registry login 127.0.0.1:{port} --ca-file ca.pem -u me -p first"),
    );
    project.run("render").exits(0);
    configure(
        &project,
        &url,
        "version: ^1, ca_file: ca.pem, username: me, password: first",
    )
    .up();

    // A rotated password is no change, and neither status nor down needs the registry.
    drop(private);
    cluster
        .audit
        .assert_no_writes(|| drop(project.edit("argoboot.yaml", "first", "second").up()));
    project.run("status").exits(0);
    project.run("down --yes").exits(0);
}

#[test]
fn a_stale_stored_login_does_not_break_a_public_chart() {
    let chart = archive("1.0.0");
    let digest = format!("sha256:{}", hex::encode(Sha256::digest(&chart)));
    let layer = serde_json::json!({"mediaType": "application/vnd.cncf.helm.chart.content.v1.tar+gzip", "digest": digest, "size": chart.len()});
    let manifest = serde_json::json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json", "config": layer, "layers": [layer]});
    // As public ECR does, its token service refuses an expired login that it doesn't need.
    let server = Server::http(None, move |request| {
        let challenge = format!(
            "Bearer realm=\"http://{}/token\",service=\"test\"",
            request.headers["host"]
        );
        Some(
            match (
                request.path.as_str(),
                request.headers.get("authorization").map(String::as_str),
            ) {
                (path, None) if path.starts_with("/token") => Reply::json(&serde_json::json!({"token": "anonymous"})),
                (path, Some("Bearer anonymous")) if path.contains("/manifests/") => Reply::json(&manifest),
                (_, Some("Bearer anonymous")) => Reply::new(200, chart.clone()),
                _ => Reply::new(401, "{}").with("www-authenticate", &challenge),
            },
        )
    });
    let project = Project::new("");
    project.write(
        ".docker/config.json",
        format!(
            r#"{{"auths": {{"127.0.0.1:{}": {{"auth": "{}"}}}}}}"#,
            server.port,
            base64("AWS:expired")
        ),
    );
    configure(&project, &format!("oci://127.0.0.1:{}", server.port), "version: 1.0.0")
        .run("render")
        .exits(0)
        .says("is 1.0.0");
}
