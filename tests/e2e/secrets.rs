//! A canary is absent from every output, the state and the cache, whatever happens to it.

use crate::diagnoses::crash_loop;
use crate::testbed::{Cluster, base64, eventually};
use crate::{mini, stored_state};

const OLD: &str = "canary-0ld \"quoted\" <7f3a9>";
const NEW: &str = "canary-n3w\nsecond-line-b81c2";
/// A secret of the chart's own, which came from no source.
const IN_A_SECRET: &str = "plain-data-5e1d";

const VALUES: &str = r#"
configs:
  cm:
    oidc.config: |
      name: SSO
      clientSecret: {{ secrets.canary }}
    encoded: x{{ ("ab" ~ secrets.canary) | b64_encode }}
    shouted: {{ secrets.canary | upper }}
    terraform: {{ tf.sensitive }}
  secret:
    extra: {from.source: {{ secrets.canary }}, typed: plain-data-5e1d}
server:
  env: [{name: TOKEN, value: {{ secrets.canary }}}]
"#;

#[test]
fn a_secret_never_shows_through_create_rotate_fail_and_remove() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    project
        .edit("argoboot.yaml", "values.yaml", "values.yaml.tera")
        .append("argoboot.yaml", "secrets: {canary: {file: canary}}\n");
    project.write("values.yaml.tera", VALUES).write(
        "tf.json",
        r#"{"sensitive": {"value": "canary-from-terraform", "sensitive": true}}"#,
    );
    let is_clean = |text: &str| {
        let encoded = [OLD, NEW, IN_A_SECRET].map(|secret| [base64(secret), base64(format!("ab{secret}"))]);
        let forms = ["canary-", "CANARY-", "7f3a9", "b81c2", IN_A_SECRET]
            .into_iter()
            .chain(encoded.iter().flatten().map(|form| &form[4..16]));
        forms
            .into_iter()
            .for_each(|form| assert!(!text.contains(form), "{form} is in:\n{text}"));
    };
    let run = |command: &str, code: i32| {
        let outcome = project.run(&format!("{command} -v --tf-outputs tf.json")).exits(code);
        is_clean(&outcome.to_string());
        cluster
            .find("secrets/argocd/argoboot-default")
            .inspect(|_| is_clean(&stored_state(&cluster, "default")));
        outcome
    };
    let converge =
        || ["render", "render -o json", "plan", "plan -o json", "up", "status"].map(|command| run(command, 0));

    project.write("canary", OLD);
    converge();
    project
        .run("render --show-secrets --tf-outputs tf.json")
        .exits(0)
        .says("canary-0ld");
    project.write("canary", NEW);
    run("plan", 0)
        .says("data[\"from.source\"]: (secret) -> (secret)")
        .says("oidc.config");
    converge();

    // The server quotes a bad value, and so does a log. `status` has no secrets of its own to go by.
    project.append("values.yaml.tera", "  selector: {bad: {{ secrets.canary }}}\n");
    run("up", 1).says("Invalid value");
    run("up -o json", 1).json();
    cluster.behave(|behaviour| {
        (behaviour.pod_status, behaviour.pod_log) = (
            Some(("argocd-server", crash_loop())),
            format!("bad token {NEW} or {IN_A_SECRET}\n"),
        )
    });
    std::fs::remove_file(project.path("canary")).unwrap();
    let status = eventually("the log", || {
        Some(project.run("status")).filter(|status| status.stdout.contains("bad token"))
    });
    is_clean(&status.to_string());
    cluster.behave(|behaviour| behaviour.pod_status = None);

    // Removed, by a run that stops short of the write.
    project.write("values.yaml.tera", "");
    cluster.behave(|behaviour| behaviour.held_pods = vec!["secret-init"]);
    run("up --timeout 2s", 2);
    cluster.behave(|behaviour| behaviour.held_pods.clear());
    run("plan", 0).says("- data[\"oidc.config\"]: (secret)");
    converge();
    run("down --yes", 0);
}
