//! A canary is absent from every output and from the state, whatever happens to it.

use serde_json::json;

use crate::diagnoses::crash_loop;
use crate::testbed::{Cluster, Project, base64, eventually, text};
use crate::{NO_ARGOCD, config_map, mini, stored_state};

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

const DSN: &str = "postgres://admin:canary-pw-77@db.internal/x?a=qz";
const PHRASE: &str =
    "ca na ry \"is\" a bird who sang an old air as it sat in a pit and so we all ran up to the top of it";

/// Each is the value of a key that must show nothing of the secret.
const MADE_BY_TERA: [&str; 12] = [
    "{{ tf.token | upper | reverse }}",
    "{{ tf['token'][2:] | reverse }}",
    "{{ vars.held | lower | reverse }}",
    "{{ vars.nested.held | b64_encode | b64_encode }}",
    "{% set p = secrets.dsn | split(pat=':') %}{{ p[2] }}",
    "{% set p = secrets.dsn | split(pat='=') %}{% set q = p %}x{{ q[1] }}x",
    "{% for part in secrets.dsn | split(pat='@') %}{{ part | reverse }}/{% endfor %}",
    "{% for c in secrets.dsn %}{{ c }}.{% endfor %}",
    "{% set all %}a{{ secrets.dsn }}{% endset %}{{ all | reverse }}",
    "{{ [c for c in secrets.dsn | split(pat='a')] | join(sep='_') }}",
    "{{ ('x' ~ cluster.metadata.held) | reverse }}",
    "{{ secrets.phrase | json_encode | json_encode }}",
];
const MADE_BY_HELM: [&str; 8] = [
    "{{ splitList \"\" .Values.dsn | join \"-\" | quote }}",
    "{{ toYaml (dict \"a\" .Values.phrase) | quote }}",
    "{{ .Values.phrase | toJson | toJson | quote }}",
    "{{ .Values.dsn | b64enc | b64enc }}",
    "{{ .Values.dsn | replace \"a\" \"4\" | quote }}",
    "{{ index (splitList \":\" .Values.dsn) 2 | quote }}",
    "{{ (urlParse .Values.dsn).userinfo | quote }}",
    "{{ .Values.dsn | sha256sum }}",
];

#[test]
fn whatever_is_made_of_a_secret_is_a_secret() {
    let config = "secrets: {dsn: {env: DSN}, phrase: {env: PHRASE}}
vars: {held: 'x{{ secrets.dsn }}', nested: {held: '{{ tf.token }}', open: visible}, list: [{held: '{{ tf.token }}', open: visible}]}
cluster: {name: c, metadata: {held: '{{ secrets.dsn }}'}}
manifests: [m.yaml.tera]
charts: {c: {chart: ./c, values: [{dsn: '{{ secrets.dsn }}', phrase: '{{ secrets.phrase }}'}]}}
";
    let mut project = Project::new(&format!("{NO_ARGOCD}{config}"));
    project.set("DSN", DSN).set("PHRASE", PHRASE);
    project.write(
        "tf.json",
        r#"{"token": {"value": "canary-from-terraform", "sensitive": true}}"#,
    );
    let shown = |in_tera: &str, in_helm: &str| {
        let map = |name: &str, value: &str| config_map(name, &format!("\n  made: {value}"));
        project
            .write("m.yaml.tera", map("tera", in_tera))
            .chart("c", "1.0.0", &map("helm", in_helm));
        let list = project.run("render -o json --tf-outputs tf.json").exits(0).json();
        [1, 0].map(|index| text(&list["items"][index], "/data/made").to_owned())
    };
    let is_hidden = |text: &str| {
        text.contains("(secret)") && text.replace("(secret)", "").matches(char::is_alphanumeric).count() <= 1
    };
    for code in MADE_BY_TERA {
        let [made, _] = shown(code, "a");
        assert!(is_hidden(&made), "{code} shows {made}");
    }
    for code in MADE_BY_HELM {
        let [_, made] = shown("a", code);
        assert!(is_hidden(&made), "{code} shows {made}");
    }
    let kept = shown(
        "{{ vars.nested.open | upper }}",
        "{{ printf \"before %s after\" .Values.dsn | trim | quote }}",
    );
    assert_eq!(kept, ["VISIBLE", "before (secret) after"]);
    for code in [
        "{% for entry in vars.list %}{{ entry.open | default(value='x') }}{% endfor %}",
        "{% set d = vars.nested %}{{ d.open | lower }}",
        "{{ 'visible' if secrets.dsn else 'no' }}",
        "{% component c(a, l=[true, false]) %}{{ a }}{% endcomponent %}visible",
    ] {
        assert_eq!(shown(code, "visible"), ["visible"; 2], "{code}");
    }
    assert_eq!(
        shown("{{ 'ConfigMap visibility ' ~ secrets.dsn }}", "visibility")[1],
        "visibility"
    );
    project.write("m.yaml.tera", "{{ throw(message=secrets.dsn[20:29]) }}");
    project.run("render --tf-outputs tf.json").exits(1).never_says("pw-77");

    project.write(
        "m.yaml.tera",
        "{{ secrets.dsn | split(pat=':') | last | reverse | int }}",
    );
    project
        .run("render --tf-outputs tf.json")
        .exits(1)
        .says("m.yaml.tera:1")
        .never_says("77-wp");
}

#[test]
fn neither_a_copy_of_a_secret_nor_the_old_side_after_a_lost_state_is_shown() {
    let cluster = Cluster::start();
    let config =
        "secrets: {a: {file: a}}\nmanifests: [m.yaml]\ncluster: {name: c, metadata: {token: '{{ secrets.a }}'}}";
    let project = Project::on(&cluster, &format!("{NO_ARGOCD}{config}"));
    let exported = |value: &str| {
        let mut secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": {"a": value}});
        secret["metadata"]["annotations"] =
            json!({"kubectl.kubernetes.io/last-applied-configuration": secret.to_string()});
        secret.to_string()
    };
    project
        .write("a", "canary-old")
        .write("m.yaml", exported("canary-1"))
        .up();
    project.run("render").exits(0).never_says("canary");
    project.write("m.yaml", exported("canary-2"));
    project.edit("argoboot.yaml", "{{ secrets.a }}", "open");
    project.run("plan").exits(0).says("last-applied").never_says("canary");
    cluster.delete("secrets/argocd/argoboot-test");
    project
        .run("plan")
        .exits(0)
        .says("token: (secret) -> open")
        .never_says("canary");
}
