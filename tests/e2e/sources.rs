//! Objects from Kustomize, a URL and a command.

use sha2::{Digest, Sha256};

use crate::convergence::assert_settled;
use crate::testbed::server::{Reply, Server};
use crate::testbed::{Cluster, Project, eventually};
use crate::{NO_ARGOCD, assert_needs_consent, config_map, rendered};

#[test]
fn a_kustomization_is_built_by_kustomize_or_else_by_kubectl() {
    let cluster = Cluster::start();
    let mut project = Project::on(
        &cluster,
        &format!("{NO_ARGOCD}manifests: [infra]\nenvironments: {{e: {{manifests: [base]}}}}"),
    );
    let overlay = "resources: [../../base]\nnamePrefix: p-\nconfigMapGenerator: [{name: g, literals: [a=1]}]";
    project
        .write("base/kustomization.yaml", "resources: [map.yaml]")
        .write("base/map.yaml", config_map("map", "{answer: 'no'}"))
        .write("infra/overlay/kustomization.yaml", overlay)
        .write("infra/plain.yaml", config_map("plain", "{}"));
    cluster
        .audit
        .assert_no_writes(|| drop(project.run("up").exits(1).says("neither kustomize nor kubectl")));
    let with_kubectl = rendered(project.with_programs(&["kubectl"]), "");
    assert_eq!(rendered(project.with_programs(&["kustomize"]), ""), with_kubectl);
    assert_eq!((with_kubectl.len(), rendered(&project, "-e e").len()), (3, 4));
    project.up();
    assert_eq!(cluster.get("configmaps/argocd/p-map")["data"]["answer"], "no");
    assert_settled(&cluster, &project);

    project
        .edit("infra/overlay/kustomization.yaml", "a=1", "a=2")
        .up()
        .says("1 created, 1 pruned");
    project.edit("base/kustomization.yaml", "map.yaml", "absent.yaml");
    cluster.audit.assert_no_writes(|| {
        drop(
            project
                .run("up")
                .exits(1)
                .says("argoboot.yaml:3: can't build")
                .says("absent.yaml"),
        )
    });
}

#[test]
fn a_url_is_pinned_and_then_needed_no_more() {
    let (cluster, text) = (Cluster::start(), config_map("downloaded", "{}"));
    let sha256 = hex::encode(Sha256::digest(&text));
    let server = Server::http(None, move |_| Some(Reply::new(200, text.clone())));
    let (project, url) = (
        Project::on(&cluster, ""),
        format!("{}/all.yaml?sig=canary-signature", server.url),
    );
    let with = |entry: &str| project.write("argoboot.yaml", format!("{NO_ARGOCD}manifests: [{entry}]"));
    cluster.audit.assert_no_writes(|| {
        with(&format!("'{url}'")).run("up").exits(1).says("has to be pinned");
        with(&format!("{{url: '{url}'}}"))
            .run("up")
            .exits(1)
            .says("`url` and `sha256` go together");
        let wrong = with(&format!("{{url: '{url}', sha256: {}}}", "0".repeat(64))).run("up");
        wrong
            .exits(1)
            .says(&format!("set `sha256: {sha256}`"))
            .never_says("canary");
    });
    with(&format!("{{url: '{url}', sha256: {sha256}}}")).up();
    cluster.get("configmaps/argocd/downloaded");
    drop(server);
    assert_settled(&cluster, &project);
}

#[test]
fn a_commands_output_is_applied_and_its_failure_or_silence_deletes_nothing() {
    let cluster = Cluster::start();
    let project = Project::on(
        &cluster,
        &format!("{NO_ARGOCD}manifests: [{{command: [./show, '$(a) b']}}]"),
    );
    project.script(
        "show",
        &format!("cat <<END\n{}END", config_map("shown", "{given: '$1'}")),
    );
    project.up();
    assert_eq!(cluster.get("configmaps/argocd/shown")["data"]["given"], "$(a) b");
    assert_settled(&cluster, &project);

    project.script("show", "echo 'no such environment' >&2; exit 3");
    cluster.audit.assert_no_writes(|| {
        drop(
            project
                .run("up")
                .exits(1)
                .says("failed (exit status: 3): no such environment"),
        )
    });
    project.script("show", "");
    assert_needs_consent(&cluster.audit, &project, "is now empty");
    project.script("show", "yes");
    project.run("render").exits(1).says("past the limit of 64 MiB");
    project
        .append("argoboot.yaml", "\nsecrets: {a: {file: a}}")
        .write("a", "canary-word");
    project
        .edit("argoboot.yaml", "$(a)", "{{ secrets.a }}")
        .run("render")
        .exits(1)
        .says("a secret in its arguments");
}

#[test]
fn a_command_that_hangs_ends_with_the_run() {
    for (arguments, message) in [
        ("plan --timeout 2s", "timed out"),
        ("up", "terminated"),
        ("render", "terminated"),
    ] {
        let project = Project::new(&format!("{NO_ARGOCD}manifests: [{{command: [./hang]}}]"));
        project.script("hang", "echo $$ > new; /bin/mv new pid; exec /bin/sleep 60");
        let running = project.spawn(arguments);
        let pid = eventually("the command", || std::fs::read_to_string(project.path("pid")).ok());
        if message == "terminated" {
            running.signal("TERM");
        }
        running.finish().exits(1).says(message);
        let is_asleep = || std::fs::read(format!("/proc/{}/cmdline", pid.trim())).is_ok_and(|line| !line.is_empty());
        std::thread::sleep(std::time::Duration::from_millis(200));
        assert!(!is_asleep(), "{arguments}");
    }
}

#[test]
fn a_file_that_is_emptied_under_kustomize_needs_a_yes() {
    let cluster = Cluster::start();
    let mut project = Project::on(&cluster, &format!("{NO_ARGOCD}manifests: [overlay]"));
    project
        .with_programs(&["kustomize"])
        .write("overlay/kustomization.yaml", "resources: [../base]")
        .write("base/kustomization.yaml", "resources: [a.yaml, b.yaml, c.yaml]");
    for name in ["a", "b", "c"] {
        project.write(&format!("base/{name}.yaml"), config_map(name, "{}"));
    }
    project.up();
    project
        .edit("base/kustomization.yaml", ", c.yaml", "")
        .up()
        .says("1 pruned");
    assert_needs_consent(
        &cluster.audit,
        project.write("base/b.yaml", "\n"),
        "b.yaml is now empty",
    );
    project
        .run("up --allow-destroy=Section/manifests")
        .exits(0)
        .says("1 pruned");
}
