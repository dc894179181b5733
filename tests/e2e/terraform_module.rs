//! The module in `terraform/`, under real Terraform and OpenTofu.

use serde_json::json;

use crate::mini;
use crate::testbed::{Cluster, tools};

fn one_apply_does_everything(program: &str) {
    let mut cluster = Cluster::start();
    let mut project = mini(&cluster);
    let main = format!(
        r#"
resource "terraform_data" "cluster" {{ triggers_replace = "first" }}
module "argocd" {{
  source     = {}
  binary     = {}
  cluster_id = terraform_data.cluster.id
  outputs    = {{ metadata = {{ note = "it's $(text)", id = terraform_data.cluster.id }} }}
}}
"#,
        json!(concat!(env!("CARGO_MANIFEST_DIR"), "/terraform")),
        json!(project.binary)
    );
    project.edit(
        "argoboot.yaml",
        "name: green",
        "name: green\n  metadata: '{{ tf.metadata }}'",
    );
    project.append("argoboot.yaml", "secrets: {sso: {env: SSO}}\n").edit(
        "argoboot.yaml",
        "[values.yaml]",
        "[values.yaml, {configs: {secret: {extra: {sso: '{{ secrets.sso }}'}}}}]",
    );
    project
        .set("SSO", "canary-sso")
        .write("main.tf", main)
        .tool(program, "init");
    let run = |arguments: &str| {
        project
            .start(
                project
                    .command(tools::path(program))
                    .args(arguments.split(' '))
                    .arg("-no-color"),
            )
            .finish()
    };

    run("apply -auto-approve")
        .exits(0)
        .says("Ready in")
        .never_says("canary");
    assert_eq!(
        cluster.get("secrets/argocd/green")["metadata"]["annotations"]["note"],
        "it's $(text)"
    );
    assert!(!project.read("terraform.tfstate").contains("canary"));
    run("plan -detailed-exitcode").exits(0);

    cluster.rebuild();
    project.aim_at(&cluster, &cluster.url);
    project.edit("main.tf", "first", "rebuilt");
    run("apply -auto-approve").exits(0);
    cluster.get("deployments/argocd/argocd-server");

    project.write("values.yaml", "server: {replicas: many}");
    run("apply -auto-approve").exits(1).says("rejects");
    project.write("values.yaml", "");
    run("apply -auto-approve").exits(0).says("nothing to change");
    project.edit("main.tf", "note = \"it's $(text)\"", "note = sensitive(\"canary\")");
    run("apply -auto-approve")
        .exits(1)
        .says("A sensitive value")
        .never_says("canary");
}

#[test]
fn under_terraform() {
    one_apply_does_everything("terraform");
}

#[test]
fn under_opentofu() {
    one_apply_does_everything("tofu");
}
