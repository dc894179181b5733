//! Files that real SOPS has encrypted with age.

use crate::convergence::assert_settled;
use crate::testbed::{Cluster, Project, decoded};
use crate::{NO_ARGOCD, config_map, stored_state};

#[test]
fn every_encrypted_file_is_decrypted_in_memory_and_its_values_are_secrets() {
    let cluster = Cluster::start();
    let config = "secrets: {a: {sops: source.yaml, key: git.token}, b: {sops: source.env, key: B}}
charts: {c: {chart: ./c, namespace: argocd, values: [values.json]}}
manifests: [objects.yaml, uses.yaml.tera, built]
";
    let mut project = Project::on(&cluster, &format!("{NO_ARGOCD}{config}"));
    let secret = |name: &str| {
        format!("---\napiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\nstringData: {{a: canary-{name}}}\n")
    };
    project
        .chart(
            "c",
            "1.0.0",
            &config_map(
                "chart",
                "{a: {{ .Values.a | upper }}, own: {{ .Values.own }}, open: {{ .Values.b_unencrypted }} }",
            ),
        )
        .write("c/values.yaml", "own: canary-own")
        .write("values.json", r#"{"a": "canary-values", "b_unencrypted": "visible"}"#)
        .write("source.yaml", "git: {token: canary-source}")
        .write("source.env", "B=canary-dotenv")
        .write("vars.yaml", "list:\n  # why\n  - canary-var")
        .write(
            "objects.yaml",
            secret("whole") + &config_map("second", "{a: canary-second}"),
        )
        .write(
            "uses.yaml.tera",
            config_map("uses", "{a: '{{ secrets.a }} {{ secrets.b }} {{ vars.list[0] }}'}"),
        )
        .write("built/kustomization.yaml", "resources: [secret.yaml]\nnamePrefix: p-")
        .write("built/secret.yaml", secret("built"));
    project.encrypt(
        "",
        &[
            "c/values.yaml",
            "values.json",
            "source.yaml",
            "source.env",
            "vars.yaml",
            "objects.yaml",
        ],
    );
    project.encrypt("--encrypted-regex ^stringData$", &["built/secret.yaml"]);

    let up = "up -v --var-file vars.yaml";
    cluster.audit.assert_no_writes(|| {
        project
            .with_programs(&["kustomize"])
            .run(up)
            .exits(1)
            .says("sops is not installed");
        project
            .with_programs(&["kustomize", "sops"])
            .write(".config/sops/age/keys.txt", "");
        project
            .run(up)
            .exits(1)
            .says("can't decrypt vars.yaml")
            .says("SOPS_AGE_KEY_FILE");
    });
    let key_file = project.path("key.txt").display().to_string();
    project.set("SOPS_AGE_KEY_FILE", &key_file);
    for command in ["render --var-file vars.yaml", "plan --var-file vars.yaml", up] {
        project
            .run(command)
            .exits(0)
            .never_says("canary")
            .never_says("CANARY")
            .never_says("ENC[");
    }
    project
        .run("render --var-file vars.yaml")
        .says("open: visible")
        .says("kind: Secret")
        .says("name: whole");
    let data = |name: &str| cluster.get(&format!("configmaps/argocd/{name}"))["data"].take();
    assert_eq!(
        [&data("chart")["a"], &data("chart")["own"], &data("second")["a"]],
        ["CANARY-VALUES", "canary-own", "canary-second"]
    );
    assert_eq!(data("uses")["a"], "canary-source canary-dotenv canary-var");
    assert_eq!(decoded(&cluster.get("secrets/argocd/whole"), "a"), "canary-whole");
    assert_eq!(decoded(&cluster.get("secrets/argocd/p-built"), "a"), "canary-built");
    assert!(!stored_state(&cluster, "test").contains("canary"));

    // Encrypted anew, it is the same content.
    project.write("values.json", r#"{"a": "canary-values", "b_unencrypted": "visible"}"#);
    project.encrypt("", &["values.json"]);
    project.append("argoboot.yaml", "vars: {list: [canary-var]}\n");
    assert_settled(&cluster, &project);
}

#[test]
fn no_other_way_in_lets_ciphertext_through() {
    let config = "secrets: {a: {file: a.env, key: A}}\ncharts: {c: {chart: ./c, values: [{a: '{{ secrets.a }}'}]}}\n";
    let mut project = Project::new(&format!("{NO_ARGOCD}{config}"));
    project.with_programs(&["sops", "kustomize"]).chart(
        "c",
        "1.0.0",
        &config_map("c", "{a: {{ .Values.a }}, b: {{ .Values.sub.b }} }"),
    );
    project
        .write("c/charts/sub/Chart.yaml", "apiVersion: v2\nname: sub\nversion: 1.0.0\n")
        .write("c/charts/sub/values.yaml", "b: canary-b");
    project
        .write("a.env", "A=canary-a")
        .write("built/b.env", "B=canary-b")
        .write("built/map.yaml", config_map("map", "{}"));
    project.encrypt(
        "",
        &["a.env", "built/b.env", "built/map.yaml", "c/charts/sub/values.yaml"],
    );
    assert_eq!(
        crate::rendered(&project, "")[0]["data"],
        serde_json::json!({"a": "canary-a", "b": "canary-b"})
    );
    project.run("render").exits(0).never_says("canary");

    project.append("argoboot.yaml", "manifests: [built]");
    for (kustomization, message) in [
        ("secretGenerator: [{name: g, envs: [b.env]}]", "still encrypted"),
        ("secretGenerator: [{name: g, files: [b.env]}]", "still encrypted"),
        ("resources: [map.yaml]", "encrypted_regex"),
    ] {
        project
            .write("built/kustomization.yaml", kustomization)
            .run("render")
            .exits(1)
            .says(message);
    }
}
