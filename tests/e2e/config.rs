//! Templates, environments and files as people save them, through `render`.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::testbed::{Project, fixture};
use crate::{NO_ARGOCD, config_map, rendered};

fn named(objects: &[Value], name: &str) -> Value {
    objects
        .iter()
        .find(|object| object["metadata"]["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {objects:?}"))
        .clone()
}

#[test]
fn a_value_stays_one_value() {
    let pieces = [
        "a: b",
        "no",
        "012345678901",
        "{{ x }}",
        "{% raw %}",
        "\n",
        "\r\n",
        "  ",
        "- ",
        "'",
        "\"",
        "\\",
        "#",
        "é",
        "---",
        "null",
        "9.10",
        "&a",
        "*a",
    ];
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    for _ in 0..40 {
        let value: String = (0..random.random_range(1..4))
            .map(|_| *pieces.choose(&mut random).unwrap())
            .collect::<String>()
            + ["", "x"].choose(&mut random).unwrap();
        if value.trim().is_empty() {
            continue;
        }
        let config = format!(
            "{NO_ARGOCD}secrets: {{s: {{env: S}}}}\nmanifests: [m.yaml.tera]\ncluster: {{name: c, metadata: {{whole: '{{{{ vars.v }}}}'}}}}
charts: {{probe: {{chart: ./probe, values: [{{inline: '<{{{{ secrets.s }}}}>'}}, v.yaml.tera]}}}}"
        );
        let mut project = Project::new(&config);
        project
            .set("S", &value)
            .write("vars.json", json!({"v": value}).to_string())
            .write("v.yaml.tera", "file: {{ vars.v }}\n");
        project.chart("probe", "1.0.0", &config_map("chart", "{{ toJson .Values }}"));
        project.write(
            "m.yaml.tera",
            config_map(
                "m",
                "\n  bare: {{ secrets.s }}\n  quoted: \"<{{ vars.v }}>\"\n  block: |-\n    key: {{ vars.v }}",
            ),
        );
        let objects = rendered(&project, "--var-file vars.json");
        assert_eq!(
            named(&objects, "m")["data"],
            json!({"bare": value, "quoted": format!("<{value}>"), "block": format!("key: {value}")})
        );
        assert_eq!(
            named(&objects, "chart")["data"],
            json!({"inline": format!("<{value}>"), "file": value})
        );
        assert_eq!(named(&objects, "c")["metadata"]["annotations"]["whole"], value);
    }
}

#[test]
fn the_cluster_secret_has_the_gitops_bridge_shape_and_keeps_text_as_typed() {
    let project = Project::new(&format!(
        "{NO_ARGOCD}vars: {{account: 012345678901, version: 9.10, template: '{{{{ x }}}}'}}
cluster:
  name: green
  addons: {{enable_cert_manager: true, shard: 3, on: off, left_out: null, enable_argocd: false}}
  metadata: {{id: 012345678901, account: '{{{{ vars.account }}}}', version: '{{{{ vars.version }}}}', template: '{{{{ vars.template }}}}'}}"
    ));
    let secret = named(&rendered(&project, ""), "green");
    let labels = json!({
        "argocd.argoproj.io/secret-type": "cluster", "cluster_name": "green", "environment": "dev",
        "enable_argocd": "false", "enable_cert_manager": "true", "shard": "3", "on": "off",
    });
    let annotations = json!({"cluster_name": "green", "environment": "dev", "id": "012345678901", "account": "012345678901", "version": "9.10", "template": "{{ x }}"});
    assert_eq!(
        secret["metadata"],
        json!({"name": "green", "namespace": "argocd", "labels": labels, "annotations": annotations})
    );
    assert_eq!(
        secret["stringData"],
        json!({"name": "green", "server": "https://kubernetes.default.svc", "config": r#"{"tlsClientConfig":{"insecure":false}}"#})
    );
}

#[test]
fn environments_variables_and_terraform_outputs_layer() {
    let mut project = Project::new(&format!(
        "{NO_ARGOCD}vars: {{a: file, b: file, c: {{x: 1, y: 1}}, host: 'argocd.{{{{ env }}}}.{{{{ vars.b }}}}'}}
secrets:
  unused: {{env: UNSET}}
  token: {{env: UNSET}}
cluster: {{name: base, context: base, addons: {{kept: 1, removed: 1}}, metadata: '{{{{ tf.metadata }}}}'}}
charts: {{probe: {{chart: ./probe, values: [{{first: 1, vars: '{{{{ vars }}}}', token: '{{{{ secrets.token }}}}', where: '{{{{ cluster.name }}}}'}}]}}}}
environments:
  prod:
    secrets: {{token: {{command: [./print, 'two words; $HOME'], key: field}}}}
    cluster: {{name: prod, eks: {{name: prod}}, addons: {{removed: null}}, metadata: {{extra: here}}}}
    charts: {{probe: {{values: [{{second: '{{{{ tf.id }}}}'}}]}}}}"
    ));
    project.script("print", r#"echo "{\"field\": \"$1\"}""#);
    project.chart(
        "probe",
        "1.0.0",
        &config_map(
            "chart",
            "{all: {{ toJson .Values | quote }}, id: {{ quote .Values.second }}}",
        ),
    );
    project
        .set("UNUSED", "")
        .write("vars.yaml", "a: var-file\nb: var-file\nc: {y: 2}\n");
    project.write(
        "tf.json",
        json!({"metadata": {"value": {"vpc": "vpc-1", "count": 2}}, "id": {"value": 12345678}}).to_string(),
    );
    let objects = rendered(
        &project,
        "-e prod --var-file vars.yaml --var b=flag --var c.z=true --tf-outputs tf.json",
    );

    let values: Value = serde_json::from_str(named(&objects, "chart")["data"]["all"].as_str().unwrap()).unwrap();
    let vars = json!({"a": "var-file", "b": "flag", "c": {"x": 1, "y": 2, "z": true}, "host": "argocd.prod.flag"});
    assert_eq!(
        values,
        json!({"first": 1, "second": 12345678, "vars": vars, "token": "two words; $HOME", "where": "prod"})
    );
    assert_eq!(named(&objects, "chart")["data"]["id"], "12345678");
    let metadata = &named(&objects, "prod")["metadata"];
    assert_eq!(
        metadata["annotations"],
        json!({"cluster_name": "prod", "environment": "prod", "vpc": "vpc-1", "count": "2", "extra": "here"})
    );
    assert_eq!(
        (&metadata["labels"]["kept"], &metadata["labels"]["removed"]),
        (&json!("1"), &Value::Null)
    );
    project.run("render -e prd").exits(1).says("did you mean `prod`?");
    project
        .run("render -e prod")
        .exits(1)
        .says("`tf.metadata` is not defined")
        .says("--tf-outputs");
}

#[test]
fn files_give_the_same_result_however_they_were_saved() {
    let files = [
        (
            "argoboot.yaml",
            format!(
                "vars:\n  who: \"Zoë 日本\"\nargocd:\n  chart: {}\n  values: [a.yaml, b.yaml.tera]\nmanifests:\n  - m.yaml\n",
                fixture("mini-argocd")
            ),
        ),
        (
            "a.yaml",
            "# café\nconfigs:\n  cm:\n    script: |\n      première\n      seconde\n".into(),
        ),
        (
            "b.yaml.tera",
            "{% if vars.who %}\nconfigs:\n  cm:\n    who: {{ vars.who }}\n{% endif %}\n".into(),
        ),
        ("m.yaml", config_map("m", "\n  text: |\n    é\n    b")),
    ];
    let result = |save: fn(&str) -> String| {
        let project = Project::new("");
        for (name, text) in &files {
            project.write(name, save(text));
        }
        rendered(&project, "")
    };
    let clean = result(str::to_owned);
    assert_eq!(named(&clean, "argocd-cm")["data"]["who"], "Zoë 日本");
    assert_eq!(result(|text| text.replace('\n', "\r\n")), clean);
    assert_eq!(result(|text| format!("\u{feff}{text}")), clean);
    assert_eq!(result(|text| text.trim_end().into()), clean);
}

#[test]
fn repositories_take_keys_as_people_hold_them() {
    let key = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAE\nbm9uZQAAAAAAAAAB\n-----END OPENSSH PRIVATE KEY-----\n";
    let project = Project::new(&format!(
        "{NO_ARGOCD}secrets: {{key: {{file: ~/key}}, token: {{file: token}}}}
repositories:
  ssh: {{url: 'git@git.invalid:acme/addons.git', ssh_key: '{{{{ secrets.key }}}}'}}
  org: {{url: 'https://git.invalid/acme', prefix: true, username: bot, password: '{{{{ secrets.token }}}}'}}
  app: {{url: 'https://git.invalid/a.git', github_app: {{id: 012345, installation_id: 12000000, private_key: '{{{{ secrets.key }}}}'}}}}
  charts: {{url: 'oci://registry.invalid/charts', type: helm}}
  images: {{url: registry.invalid/manifests, type: oci}}"
    ));
    project.write("token", "tok3n\r\n");
    for form in [
        key.into(),
        key.trim().into(),
        key.replace('\n', "\r\n"),
        key.replace('\n', "\\n"),
        key.replace('\n', " "),
        crate::testbed::base64(key),
    ] {
        assert_eq!(
            named(&rendered(project.write("key", &form), ""), "repo-ssh")["stringData"]["sshPrivateKey"],
            key,
            "{form}"
        );
    }
    let objects = rendered(&project, "");
    let data = |name: &str| named(&objects, name)["stringData"].clone();
    assert_eq!(
        data("repo-org"),
        json!({"type": "git", "url": "https://git.invalid/acme", "username": "bot", "password": "tok3n"})
    );
    assert_eq!(
        named(&objects, "repo-org")["metadata"]["labels"]["argocd.argoproj.io/secret-type"],
        "repo-creds"
    );
    assert_eq!(
        (
            &data("repo-app")["githubAppID"],
            &data("repo-app")["githubAppInstallationID"]
        ),
        (&json!("012345"), &json!("12000000"))
    );
    assert_eq!(
        data("repo-charts"),
        json!({"type": "helm", "name": "charts", "url": "registry.invalid/charts", "enableOCI": "true"})
    );
    assert_eq!(data("repo-images")["url"], "oci://registry.invalid/manifests");

    let encrypted = key.replace("BG5vbmUAAAAE", "CmFlczI1Ni1j");
    for (form, message) in [
        ("ssh-ed25519 AAAAC3Nza me@host", "a public key"),
        (&encrypted, "is encrypted"),
        ("~/.ssh/id", "not its path"),
    ] {
        project
            .write("key", form)
            .run("render")
            .exits(1)
            .says("repositories.app.github_app.private_key")
            .says(message);
    }
}

#[test]
fn secret_sources_are_read_at_once() {
    let project = Project::new(&format!(
        "{NO_ARGOCD}secrets: {{a: {{command: [./meet, a, b]}}, b: {{command: [./meet, b, a]}}}}\ncluster: {{name: c, metadata: {{both: '{{{{ secrets.a }}}}{{{{ secrets.b }}}}'}}}}"
    ));
    // Each finishes only once the other has started.
    project.script(
        "meet",
        "touch $1.started; for i in $(seq 200); do [ -e $2.started ] && echo met && exit; sleep 0.05; done; exit 1",
    );
    assert_eq!(rendered(&project, "")[0]["metadata"]["annotations"]["both"], "metmet");
}
