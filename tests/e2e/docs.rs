//! The docs say what the binary does: their examples run, and the reference misses nothing.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::mini;
use crate::testbed::{ChartRepository, Cluster, Project, base64, decoded, fixture, pack};

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

pub fn read(name: &str) -> String {
    std::fs::read_to_string(path(name)).unwrap()
}

fn pages() -> Vec<String> {
    let mut pages = vec!["README.md".to_owned(), "CHANGELOG.md".to_owned()];
    for folder in ["docs", "docs/guides"] {
        for entry in path(folder).read_dir().unwrap() {
            pages.push(format!("{folder}/{}", entry.unwrap().file_name().display()));
        }
    }
    pages.retain(|name| name.ends_with(".md"));
    pages
}

fn schema() -> Value {
    Project::new("").run("schema").exits(0).json()
}

/// Every `yaml` block that starts with `# argoboot.yaml` is a config, and one that starts with another name is a file
/// for the configs on its page.
fn files_in(page: &str) -> Vec<(&str, &str)> {
    let blocks = page
        .split("```yaml\n")
        .skip(1)
        .map(|block| block.split("```").next().unwrap());
    blocks
        .map(|block| block.strip_prefix("# ").and_then(|b| b.split_once('\n')).expect(block))
        .collect()
}

const EXAMPLE_CHARTS: [(&str, &str); 3] = [
    ("argo-cd", "9.4.3"),
    ("cert-manager", "v1.21.1"),
    ("ingress-nginx", "4.15.1"),
];

fn real_charts() -> ChartRepository {
    let repository = ChartRepository::start(None);
    for (name, version) in EXAMPLE_CHARTS {
        repository.add_from_corpus(name, version);
    }
    repository
}

#[test]
fn every_config_example_fits_the_schema_and_renders() {
    let repository = ChartRepository::start(None);
    for (name, version) in EXAMPLE_CHARTS {
        repository.add(name, version, pack(fixture("mini-argocd")));
    }
    render_every_example(&repository);
}

/// Only the real charts can tell that an example sets a value that they ignore.
#[test]
#[ignore = "needs the corpus"]
fn no_config_example_draws_a_warning_from_the_real_charts() {
    assert_eq!(render_every_example(&real_charts()), "");
}

/// Returns the warnings.
fn render_every_example(repository: &ChartRepository) -> String {
    let validator = jsonschema::validator_for(&schema()).unwrap();
    assert!(
        !validator.is_valid(&json!({"argocd": {"verison": 1}}))
            && !validator.is_valid(&json!({"manifests": "one.yaml"}))
    );
    assert!(validator.is_valid(&serde_saphyr::from_str(&read("bootstrap/argoboot.yaml")).unwrap()));
    let (mut count, mut warnings) = (0, String::new());
    // The guides have tests of their own.
    for page in pages().iter().filter(|page| !page.contains("/guides/")) {
        let text = read(page);
        let blocks = files_in(&text);
        for (_, config) in blocks.iter().filter(|(name, _)| *name == "argoboot.yaml") {
            let document: Value = serde_saphyr::from_str(config).unwrap();
            validator
                .validate(&document)
                .unwrap_or_else(|error| panic!("{page}: {error} at {}", error.instance_path()));
            let project = example(&blocks, document.clone(), &repository.url);
            let environments = document["environments"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(name, _)| format!("-e {name}"));
            for flag in environments.chain([String::new()]) {
                warnings += &project
                    .run(&format!("render --tf-outputs tf.json {flag}"))
                    .exits(0)
                    .stderr;
            }
            count += 1;
        }
    }
    assert!(count >= 5);
    warnings
}

/// The example, with its repositories and secrets at hand.
fn example(files: &[(&str, &str)], mut config: Value, repository: &str) -> Project {
    let project = Project::new("");
    project.write("bootstrap/addons.yaml", read("bootstrap/addons.yaml"));
    for (name, text) in files {
        project.write(name, text);
    }
    let outputs = json!({"cluster_name": {"value": "prod"}, "gitops_metadata": {"value": {"aws_region": "eu-west-1"}}});
    project
        .write("tf.json", outputs.to_string())
        .write("secret", "a-secret")
        .write("ca", crate::testbed::tls::Identity::new("ca").ca);
    project.write("key", crate::testbed::tls::Identity::new("key").key);
    for (name, source) in config
        .get_mut("secrets")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flatten()
    {
        *source =
            json!({"file": name.rsplit('_').next().filter(|kind| ["ca", "key"].contains(kind)).unwrap_or("secret")});
    }
    config["argocd"]["repository"] = repository.into();
    config
        .get_mut("charts")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flatten()
        .for_each(|(_, chart)| chart["repository"] = repository.into());
    project.write("argoboot.yaml", config.to_string());
    project
}

#[test]
#[ignore = "needs the corpus"]
fn the_first_recipe_ends_with_sso_ingress_and_tls() {
    let (page, repository, cluster) = (read("docs/recipes.md"), real_charts(), Cluster::without_webhooks());
    let files = files_in(&page);
    let project = example(&files, serde_saphyr::from_str(files[0].1).unwrap(), &repository.url);
    project.aim_at_all(&[("green", &cluster)]);
    project.up().says("https://argocd.example.com").never_says("a-secret");
    assert_eq!(
        decoded(&cluster.get("secrets/argocd/argocd-secret"), "oidc.clientSecret"),
        "a-secret"
    );
    project.run("status").exits(0).says("argocd-server-tls");
    cluster.audit.assert_no_writes(|| drop(project.up()));
}

#[test]
fn the_documented_rights_are_enough_for_a_spoke_that_registers_itself() {
    let hub = Cluster::start();
    let admin = mini(&hub);
    admin.up();
    let rules = json!([
        {"apiGroups": ["", "coordination.k8s.io"], "resources": ["secrets", "leases"], "verbs": ["*"]},
        {"apiGroups": ["argoproj.io"], "resources": ["applicationsets"], "verbs": ["list"]},
        {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]},
    ]);
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "spoke"}, "rules": rules});
    admin
        .write("role.json", role.to_string())
        .tool("kubectl", "-n argocd create -f role.json");
    admin.tool(
        "kubectl",
        "-n argocd create rolebinding spoke --role spoke --user guest",
    );
    let cluster = json!({"server": "https://old.invalid", "ca": base64(&hub.identity.ca), "token": "its-token"});
    let spoke = Project::on(
        &hub,
        &json!({"name": "a", "argocd": {"install": false}, "clusters": {"a": cluster}}).to_string(),
    );
    spoke.edit(".kube/config", "argoboot-token", "guest-token").up();
    spoke.edit("argoboot.yaml", "old.invalid", "new.invalid").up();
    assert_eq!(decoded(&hub.get("secrets/argocd/a"), "server"), "https://new.invalid");
    spoke.run("status").exits(0);
    spoke.run("down --yes").exits(0);
    assert!(hub.find("secrets/argocd/a").is_none());
}

#[test]
fn the_reference_names_every_key_command_and_flag_and_no_other_flag() {
    let (schema, keys, commands) = (schema(), read("docs/configuration.md"), read("docs/commands.md"));
    for definition in schema["definitions"].as_object().unwrap().values().chain([&schema]) {
        for key in definition["properties"]
            .as_object()
            .into_iter()
            .flat_map(|properties| properties.keys())
        {
            assert!(
                keys.contains(&format!("`{key}`")),
                "docs/configuration.md lacks `{key}`"
            );
        }
    }
    let line = argoboot::cli::command_line();
    line.get_subcommands()
        .for_each(|command| assert!(commands.contains(&format!("`{}", command.get_name())), "{command}"));
    let flags = line
        .get_subcommands()
        .chain([&line])
        .flat_map(clap::Command::get_arguments)
        .filter_map(clap::Arg::get_long);
    let flags: std::collections::BTreeSet<&str> = flags.collect();
    let documented = commands
        .split("--")
        .skip(1)
        .filter_map(|rest| rest.split(|c: char| !c.is_ascii_lowercase() && c != '-').next());
    assert_eq!(
        documented
            .filter(|flag| flag.starts_with(char::is_alphabetic))
            .collect::<std::collections::BTreeSet<&str>>(),
        flags
    );
}

/// As GitHub makes them from a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let prose = page.split("```").step_by(2).flat_map(str::lines);
    let headings = prose.filter_map(|line| line.strip_prefix('#')?.trim_start_matches('#').strip_prefix(' '));
    let is_dropped = |letter: char| !letter.is_alphanumeric() && !" -_".contains(letter);
    headings
        .map(|heading| heading.to_lowercase().replace(is_dropped, "").replace(' ', "-"))
        .collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for page in pages() {
        let text = read(&page);
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                path(&page)
            } else {
                path(&page).with_file_name(file)
            };
            assert!(target.exists(), "{page} links to {link}");
            if !anchor.is_empty() {
                let headings = anchors(&std::fs::read_to_string(target).unwrap());
                assert!(headings.iter().any(|known| known == anchor), "{page} links to {link}");
            }
        }
    }
}

#[test]
fn the_workflows_pass_actionlint() {
    let files = [
        ".github/workflows/ci.yml",
        ".github/workflows/release.yml",
        "docs/examples/github-workflow.yml",
        "docs/examples/github-plan.yml",
        "docs/examples/github-apply.yml",
        "docs/examples/github-drift.yml",
    ];
    Project::new("").tool(
        "actionlint",
        &files.map(|file| path(file).display().to_string()).join(" "),
    );
}

#[test]
fn the_example_job_is_valid_and_the_example_role_is_enough_for_status() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    project.up();
    project
        .write("job.yaml", read("docs/examples/job.yaml"))
        .write("role.yaml", read("docs/examples/status-role.yaml"));
    project.tool("kubectl", "apply -f job.yaml -f role.yaml");
    project.tool(
        "kubectl",
        "create clusterrolebinding guest --clusterrole argoboot-status --user guest",
    );
    project
        .edit(".kube/config", "argoboot-token", "guest-token")
        .run("status --wait")
        .exits(0);
}
