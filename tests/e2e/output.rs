//! Snapshots of what people read, and how output behaves on a terminal and in a pipe.

use std::process::Stdio;

use serde_json::json;

use crate::testbed::{ChartRepository, Cluster, Outcome, Project, fixture, pack};
use crate::{config_map, mini};

#[track_caller]
fn snapshot(name: &str, outcomes: &[(&str, Outcome)]) {
    let text: Vec<String> = outcomes
        .iter()
        .map(|(command, outcome)| format!("$ argoboot {command}\n{outcome}"))
        .collect();
    let filters = vec![
        (r"127\.0\.0\.1:\d+", "127.0.0.1:PORT"),
        (r"\d+\.\ds", "N.Ns"),
        (r"(?m)^(waiting|ready) .*\n", ""),
        (r"(?m) +$", ""),
    ];
    insta::with_settings!({filters => filters, prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(name, text.join("\n"));
    });
}

#[test]
fn help() {
    let project = Project::new("");
    snapshot(
        "help",
        &["--help", "up --help", "status --help", "upp", "up --wait -o json"]
            .map(|command| (command, project.run(command))),
    );
}

#[test]
fn every_command_has_examples_that_parse() {
    let line = argoboot::cli::command_line();
    for command in line.get_subcommands() {
        let help = Project::new("")
            .run(&format!("{command} --help"))
            .exits(0)
            .says("Examples:")
            .stdout;
        let examples: Vec<&str> = help.lines().filter(|line| line.starts_with("  argoboot ")).collect();
        assert!(!examples.is_empty(), "{command}");
        for example in examples {
            let words = example.split_whitespace().take_while(|word| *word != ">");
            let parsed = line.clone().try_get_matches_from(words).expect(example);
            assert_eq!(parsed.subcommand_name(), Some(command.get_name()));
        }
    }
}

#[test]
fn config_errors() {
    let configs = [
        "argocd:\n  version: 9.4.3\n  namespce: argocd\n",
        "vars: {domain: a}\nargocd:\n  version: 9.4.3\n  values: [{domain: \"{{ vars.domian }}\"}]\n",
        "argocd:\n  version: 9.4.3\n  values: [{template: \"{{ .app.metadata.name }}\"}]\n",
        "argocd:\n  version: {{ vars.version }}\n",
        "argocd:\n  values: values.yaml\n",
        "argocd: {version: 9.4.3, admin_pasword: hunter22}\n",
    ];
    let mut outcomes: Vec<(&str, Outcome)> = configs
        .iter()
        .map(|config| ("render", Project::new(config).run("render")))
        .collect();
    outcomes.push(("render -o json", Project::new(configs[0]).run("render -o json")));
    snapshot("config_errors", &outcomes);
}

#[test]
fn plans_and_reports() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    project.append("argoboot.yaml", "manifests: [m.yaml]\n").write(
        "m.yaml",
        config_map("old", "{}") + &config_map("text", "{script: \"a\\nb\\nc\\n\"}"),
    );
    let mut outcomes: Vec<(&str, Outcome)> = ["plan", "up", "status"]
        .map(|command| (command, project.run(command)))
        .into();
    project.write(
        "values.yaml",
        "global: {domain: argocd.corp.test}\nserver: {env: [{name: A, value: b}]}",
    );
    project.write(
        "m.yaml",
        config_map("new", "{}") + &config_map("text", "{script: \"a\\nB\\nc\\n\"}"),
    );
    cluster.patch(
        "services/argocd/argocd-server",
        "kubectl-edit",
        json!({"spec": {"ports": [{"name": "web", "port": 443}]}}),
    );
    outcomes.extend(
        ["status", "plan", "up", "up", "down", "down --yes", "status -o json"]
            .map(|command| (command, project.run(command))),
    );
    snapshot("plans_and_reports", &outcomes);
}

#[test]
fn init_then_up_works_and_init_overwrites_nothing() {
    let (cluster, repository) = (Cluster::start(), ChartRepository::start(None));
    repository.add("argo-cd", "9.4.3", pack(fixture("mini-argocd")));
    let project = Project::on(&cluster, "");
    project.run("init").exits(0).says("Wrote values.yaml.tera");
    // The one edit: no test may reach the real repository.
    project.edit(
        "argoboot.yaml",
        "  version: 9.4.3",
        &format!("  version: 9.4.3\n  repository: {}", repository.url),
    );
    project.up().never_says("warning");
    assert!(cluster.find("applicationsets/argocd/addons").is_none());
    std::fs::remove_file(project.path("argoboot.yaml")).unwrap();
    project.run("init").exits(1).says("values.yaml.tera already exists");
    assert!(!project.path("argoboot.yaml").exists());

    let project = Project::new("");
    project.run("init --repo git@git.invalid:acme/addons.git").exits(0);
    project.edit(
        "argoboot.yaml",
        "  version: 9.4.3",
        &format!("  version: 9.4.3\n  repository: {}", repository.url),
    );
    let secret = crate::rendered(&project, "--only clusters").remove(0);
    assert_eq!(
        secret["metadata"]["annotations"]["addons_repo_url"],
        "git@git.invalid:acme/addons.git"
    );
    Project::new("").run("completions zsh").exits(0).says("--allow-destroy");
}

#[test]
fn a_closed_pipe_stops_nothing() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    for command in ["render", "up"] {
        let mut child = project
            .command(&project.binary)
            .arg(command)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        drop((child.stdout.take(), child.stderr.take()));
        assert!(child.wait().unwrap().success());
    }
    project.run("status").exits(0);
}

/// Runs argoboot on a pseudo-terminal, and types `input` at it.
#[cfg(target_os = "linux")]
fn on_a_terminal(project: &Project, arguments: &str, input: &str, environment: &[(&str, &str)]) -> Outcome {
    let mut script = project.command("/usr/bin/script");
    script.args([
        "-qec",
        &format!("/bin/stty cols 60 rows 40; {} {arguments}", project.binary.display()),
        "/dev/null",
    ]);
    script
        .env("TERM", "xterm")
        .env("SHELL", "/bin/sh")
        .envs(environment.iter().copied());
    let mut running = project.start(script.stdin(Stdio::piped()));
    let mut keyboard = running.child.stdin.take().unwrap();
    std::io::Write::write_all(&mut keyboard, input.as_bytes()).unwrap();
    running.finish()
}

#[test]
#[cfg(target_os = "linux")]
fn a_terminal_gets_live_lines_colour_and_a_question() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    cluster.behave(|behaviour| behaviour.held_pods = vec!["redis"]);
    on_a_terminal(&project, "up --timeout 4s", "", &[])
        .exits(2)
        .says("waiting for ");
    cluster.behave(|behaviour| behaviour.held_pods.clear());
    on_a_terminal(&project, "up", "", &[]).exits(0).says("\x1b[32m");
    on_a_terminal(&project, "status", "", &[("NO_COLOR", "1")])
        .exits(0)
        .never_says("\x1b[");
    project.edit("argoboot.yaml", "apps: [root.yaml]", "");
    cluster.audit.assert_no_writes(|| {
        drop(
            on_a_terminal(&project, "up", "n\n", &[])
                .exits(1)
                .says("Application argocd/root is removed"),
        )
    });
    on_a_terminal(&project, "up", "yes\n", &[]).exits(0);
    assert!(cluster.find("applications/argocd/root").is_none());
}
