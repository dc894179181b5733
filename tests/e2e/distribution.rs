//! The installer and the GitHub Action's steps. The release and GitHub's API are stand-ins on loopback.

use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::gitops::with_root_app;
use crate::testbed::server::{Reply, Server};
use crate::testbed::{Cluster, Outcome, Project, tools};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// One of the repository's scripts, with the system's programs and any that the action has installed.
fn script(project: &Project, line: &str, variables: &[(&str, &str)]) -> Outcome {
    let (mut words, added) = (
        line.split(' '),
        std::fs::read_to_string(project.path("path")).unwrap_or_default(),
    );
    let mut command = project.command(Path::new(ROOT).join(words.next().unwrap()));
    let path = format!(
        "{}:/usr/bin:/bin:{}",
        added.trim(),
        tools::path("jq").parent().unwrap().display()
    );
    command
        .args(words)
        .env("PATH", path.trim_start_matches(':'))
        .envs(variables.iter().copied());
    for (name, file) in [
        ("RUNNER_TEMP", ""),
        ("GITHUB_PATH", "path"),
        ("GITHUB_OUTPUT", "outputs"),
        ("GITHUB_STEP_SUMMARY", "summary"),
    ] {
        command.env(name, project.path(file));
    }
    project.start(command.env("GITHUB_ACTION_PATH", ROOT)).finish()
}

/// Serves the archive of the binary under test.
fn release() -> Server {
    let folder = Project::new("");
    let system = if cfg!(target_os = "macos") {
        "apple-darwin"
    } else {
        "unknown-linux-musl"
    };
    let pack = format!(
        "dist/pack.sh {} {}-{system} out",
        folder.binary.display(),
        std::env::consts::ARCH
    );
    script(&folder, &pack, &[]).exits(0);
    Server::http(None, move |request| {
        let name = request.path.rsplit('/').next().unwrap();
        Some(match std::fs::read(folder.path("out").join(name)) {
            Ok(mut bytes) if request.path.starts_with("/tampered/argoboot") => {
                bytes.push(0);
                Reply::new(200, bytes)
            }
            Ok(bytes) => Reply::new(200, bytes),
            Err(_) => Reply::new(404, ""),
        })
    })
}

/// The comments of pull request 7.
fn github(comments: Arc<Mutex<Vec<Value>>>) -> Server {
    Server::http(None, move |request| {
        let mut comments = comments.lock().unwrap();
        let path = request
            .path
            .strip_prefix("/repos/acme/infra/issues/")
            .filter(|_| request.headers["authorization"] == "Bearer its-token");
        Some(match (request.method.as_str(), path?.split('?').next()?) {
            ("GET", "7/comments") if request.path.ends_with("&page=1") => Reply::json(&json!(*comments)),
            ("GET", "7/comments") => Reply::json(&json!([])),
            ("POST", "7/comments") => {
                let id = comments.len();
                comments.push(json!({"id": id, "body": request.json()["body"]}));
                Reply::new(201, "{}")
            }
            ("PATCH", path) => {
                comments[path.strip_prefix("comments/")?.parse::<usize>().ok()?]["body"] =
                    request.json()["body"].clone();
                Reply::new(200, "{}")
            }
            _ => Reply::new(404, ""),
        })
    })
}

#[test]
fn the_installed_archive_plans_comments_and_bootstraps_real_argocd() {
    let (cluster, release) = (Cluster::with_argocd(), release());
    let (project, _git) = with_root_app(&cluster);
    let (tampered, zeros) = (format!("{}/tampered", release.url), "0".repeat(64));
    script(&project, "dist/install.sh", &[])
        .exits(1)
        .says("set ARGOBOOT_RELEASE_URL");
    script(&project, "dist/install.sh", &[("ARGOBOOT_RELEASE_URL", &tampered)])
        .exits(1)
        .says("doesn't match its checksum");
    script(
        &project,
        "action/install.sh",
        &[("RELEASE_URL", &release.url), ("ARGOBOOT_SHA256", &zeros)],
    )
    .exits(1);
    assert!(!project.path(".local").exists() && !project.path("argoboot").exists());
    let own = [
        ("GITHUB_SERVER_URL", release.url.as_str()),
        ("REPOSITORY", "acme/argoboot"),
        ("OWN_VERSION", "v1"),
    ];
    script(&project, "action/install.sh", &own)
        .exits(0)
        .says("Installed argoboot");

    let comments = Arc::new(Mutex::new(vec![json!({"id": 0, "body": "Looks good"})]));
    let api = github(comments.clone());
    let step = |command: &str, arguments: &str, status: i32, outputs: &str| {
        script(
            project.write("outputs", ""),
            "action/run.sh",
            &[("COMMAND", command), ("ARGS", arguments)],
        )
        .exits(status);
        let written = project.read("outputs");
        let report = written
            .strip_prefix(outputs)
            .expect(&written)
            .trim()
            .trim_start_matches("report=");
        let event = [
            ("GITHUB_API_URL", api.url.as_str()),
            ("GITHUB_REPOSITORY", "acme/infra"),
            ("PULL_REQUEST", "7"),
        ];
        if command == "plan" {
            script(
                &project,
                "action/comment.sh",
                &[
                    &event[..],
                    &[("TOKEN", "its-token"), ("KEY", "prod"), ("REPORT", report)],
                ]
                .concat(),
            )
            .exits(0);
        }
    };
    step(
        "plan",
        "--no-secrets\n--out saved --var a=$(id);*",
        0,
        "changed=true\nready=false\n",
    );
    step("status", "", 2, "changed=false\nready=false\n");
    step("up", "--plan saved --timeout 1m", 0, "changed=true\nready=true\n");
    cluster.get("configmaps/default/workload");
    step("plan", "", 0, "changed=false\nready=false\n");
    assert_eq!(project.read("summary").matches("### argoboot: ").count(), 4);
    let comments = comments.lock().unwrap();
    assert!(
        comments.len() == 2 && comments[1]["body"].as_str().unwrap().contains("No changes"),
        "{comments:?}"
    );
}
