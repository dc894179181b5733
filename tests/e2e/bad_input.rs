//! Each mistake is exit status 1, with its cause and its place, before any write.

use serde_json::json;

use crate::testbed::{ChartRepository, Cluster, Project, corpus_chart, fixture, pack};
use crate::{NO_ARGOCD, config_map, mini};

#[test]
fn mistakes_are_named_and_nothing_is_written() {
    let (cluster, repository) = (Cluster::start(), ChartRepository::start(None));
    repository.add("argo-cd", "1.0.0", pack(fixture("mini-argocd")));
    let remote = |rest: &str| format!("argocd:\n  repository: {}\n  {rest}\n", repository.url);
    let with = |rest: &str| format!("{NO_ARGOCD}{rest}");
    let cases: Vec<(String, &str)> = vec![
        (
            "argocd:\n  verison: 1\n".into(),
            "argoboot.yaml:2: unknown key `verison`",
        ),
        ("argocd: {version: [1\n".into(), "argoboot.yaml:"),
        ("argocd: {}\n".into(), "`version` is missing"),
        (with("name: again\n"), "argoboot.yaml:3: `name` is given twice"),
        (
            with("cluster: {name: '{{ vars.nope }}'}\n"),
            "argoboot.yaml:3: `vars.nope` is not defined",
        ),
        (
            with("cluster: {name: '{% if vars.nope %}a{% endif %}'}\n"),
            "`vars.nope` is not defined",
        ),
        (
            with("secrets: {a: {env: UNSET}}\ncluster: {name: '{{ secrets.a }}'}\n"),
            "argoboot.yaml:3: can't read the secret `a`: the environment variable UNSET",
        ),
        (
            with("manifests: [absent.yaml]\n"),
            "argoboot.yaml:3: can't read absent.yaml",
        ),
        (
            with("manifests: [typo.yaml.tera]\n"),
            "typo.yaml.tera:2: `vars.name` is not defined",
        ),
        (
            with("manifests: [kind.yaml]\n"),
            "kind.yaml:1: the cluster doesn't serve v1 ConfigMapp",
        ),
        (with("manifests: [elsewhere.yaml]\n"), "needs the namespace nowhere"),
        (
            with("manifests: [one.yaml, two.yaml]\n"),
            "ConfigMap argocd/same is defined twice, by one.yaml:2 and by two.yaml:2",
        ),
        (
            with("apps: [one.yaml]\n"),
            "one.yaml:2: ConfigMap same is not an Application",
        ),
        (with("cluster: {context: absent}\n"), "there is no context `absent`"),
        (
            with("cluster: {name: 'arn:aws:eks:eu-west-1:1:cluster/a'}\n"),
            "argoboot.yaml:3: cluster.name",
        ),
        (
            with(&format!("cluster: {{name: a, addons: {{long: {}}}}}\n", "x".repeat(64))),
            "cluster.addons.long",
        ),
        (
            with("clusters: {a: {server: 'lab:6443', token: abcd}}\n"),
            "clusters.a: `server` must be an https:// URL",
        ),
        (
            with("charts: {a: {chart: ./a, needs: [b]}, b: {chart: ./a, needs: [a]}}\n"),
            "a cycle, in which each waits for the next: b -> a -> b",
        ),
        (with("charts: {a: {chart: ./a, needs: [c]}}\n"), "there is no chart `c`"),
        (with("wait: [{kind: Secret}]\n"), "argoboot.yaml:3: wait.0"),
        (remote("version: 9.9.9"), "argoboot.yaml:3: can't get the chart argo-cd"),
        (remote("version: 2.x"), "there is no version 2.x"),
        (remote("version: 1.0.0\n  chart: argocd"), "did you mean `argo-cd`?"),
        (
            remote("version: 1.0.0\n  values: [{server: {env: [{name: REDIS_PASSWORD, value: x$(REDIS_PASSWORD)}]}}]"),
            "has the env entry \"REDIS_PASSWORD\" twice",
        ),
        (
            remote("version: 1.0.0\n  values: [{account: 012345678901}]"),
            "Helm reads account as a number",
        ),
    ];
    let project = Project::on(&cluster, "");
    project
        .write("typo.yaml.tera", "kind: x\nname: {{ vars.name }}")
        .write("kind.yaml", "{apiVersion: v1, kind: ConfigMapp, metadata: {name: a}}");
    project
        .write("one.yaml", config_map("same", "{a: b}"))
        .write("two.yaml", config_map("same", "{a: c}"));
    project
        .write("elsewhere.yaml", config_map("a, namespace: nowhere", "{}"))
        .chart("a", "1.0.0", "");
    cluster.audit.assert_no_writes(|| {
        project.run("up").exits(1).says("there is no argoboot.yaml here");
        for (config, message) in cases {
            project.write("argoboot.yaml", config).run("up").exits(1).says(message);
        }
        project
            .write("argoboot.yaml", b"name: caf\xe9")
            .run("up")
            .exits(1)
            .says("not UTF-8");
        project.run("up --timeout soon").exits(1).says("such as 90s");
    });

    project
        .write("argoboot.yaml", NO_ARGOCD)
        .aim_at(&cluster, "https://127.0.0.1:1");
    project
        .run("up")
        .exits(1)
        .says("can't reach https://127.0.0.1:1")
        .says("refused");
}

#[test]
fn an_object_that_is_not_ours_stops_the_run() {
    let cluster = Cluster::start();
    cluster.create("namespaces", json!({"metadata": {"name": "argocd"}}));
    cluster.create(
        "configmaps/argocd",
        json!({"metadata": {"name": "argocd-cm"}, "data": {"a": "b"}}),
    );
    cluster.create(
        "serviceaccounts/argocd",
        json!({"metadata": {"name": "argocd-redis-secret-init"}}),
    );
    cluster.audit.assert_no_writes(|| {
        mini(&cluster)
            .run("up")
            .exits(1)
            .says("ConfigMap argocd/argocd-cm (created by someone)")
            .says("ServiceAccount argocd/argocd-redis")
            .says("--adopt");
    });
}

#[test]
#[ignore = "needs the corpus"]
fn known_argocd_values_mistakes_are_caught() {
    let cluster = Cluster::start();
    let project = Project::on(
        &cluster,
        &format!(
            "argocd: {{chart: {}, values: [values.yaml]}}",
            corpus_chart("argo-cd-9.4.3")
        ),
    );
    let suspect = "config: {cm: {a: b}}\nconfigs:\n  params:\n    server: {insecure: true}\n  cm: {list: 'a,b'}\nserver:\n  config: {a: b}\n  ingress: {hosts: [a], tls: [{secretName: a}]}\n";
    let outcome = project
        .write("values.yaml", suspect)
        .run("plan")
        .exits(0)
        .says("values.yaml:1: chart 9.4.3 ignores config; did you mean `configs`?");
    let outcome = outcome
        .says("values.yaml:4: configs.params takes flat keys")
        .says("write `server.insecure: ...`")
        .says("ignores server.config");
    assert_eq!(
        outcome
            .says("ignores server.ingress.hosts")
            .says("server.ingress.tls is true or false")
            .stdout
            .matches("warning:")
            .count(),
        5
    );
    project.run("render").exits(0).says("list: a,b");

    let broken = [
        (
            "configs: {secret: {argocdServerAdminPassword: hunter22}}",
            "takes a bcrypt hash",
        ),
        (
            "configs: {credentialTemplates: {gh: {url: 'https://git.invalid', githubAppInstallationID: 12000000}}}",
            "githubAppInstallationID renders as 1.2e+07",
        ),
    ];
    for (values, message) in broken {
        cluster.audit.assert_no_writes(|| {
            drop(
                project
                    .write("values.yaml", values)
                    .run("up")
                    .exits(1)
                    .says(message)
                    .says("values.yaml:1")
                    .never_says("hunter22"),
            )
        });
    }
    // The chart's own CI values are right, so they raise nothing.
    for file in std::fs::read_dir(crate::testbed::corpus().join("values/argo-cd-9.4.3"))
        .unwrap()
        .flatten()
    {
        if !file.file_name().to_string_lossy().starts_with("local") {
            project
                .write("values.yaml", std::fs::read(file.path()).unwrap())
                .run("render")
                .exits(0)
                .never_says("warning:");
        }
    }
}
