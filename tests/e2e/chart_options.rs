//! A chart's `patches`, `crds_only` and missing dependencies.

use serde_json::json;

use crate::chart_sources::archive;
use crate::convergence::{assert_settled, deployment};
use crate::testbed::{ChartRepository, Cluster, Project, decoded};
use crate::{NO_ARGOCD, assert_needs_consent, config_map, hook_job, rendered, widget_crd};

fn configure<'p>(project: &'p Project, rest: &str) -> &'p Project {
    let secrets = "secrets: {token: {env: TOKEN}}";
    project.write(
        "argoboot.yaml",
        format!("{NO_ARGOCD}{secrets}\ncharts: {{app: {{chart: ./app, {rest}}}}}"),
    )
}

#[test]
fn patches_go_through_kustomize_and_rotate_nothing() {
    let cluster = Cluster::start();
    let mut project = Project::on(&cluster, "");
    project.with_programs(&["kustomize"]).set("TOKEN", "canary: #1");
    let secret = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: generated}\nstringData: {password: {{ randAlphaNum 20 }}}\n";
    let others = config_map("map", "{answer: 'no', octal: '010'}") + &config_map("unwanted", "{}");
    project.chart(
        "app",
        "1.0.0",
        &(deployment("", "", "env: [{name: A, value: a}],") + secret + &others),
    );
    configure(&project, "").up();
    let password = || decoded(&cluster.get("secrets/app/generated"), "password");
    let before = password();

    let env =
        "{spec: {template: {spec: {containers: [{name: main, env: [{name: B, value: '{{ secrets.token }}'}]}]}}}}";
    let patches = format!(
        "patches: [{{target: {{kind: Deployment, name: 'w.*'}}, patch: {env}}}, {{path: drop.yaml}}, \
        {{target: {{kind: ConfigMap, name: map}}, patch: [{{op: add, path: /data/added, value: 'yes'}}]}}]"
    );
    project.write(
        "drop.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: unwanted}\n$patch: delete\n",
    );
    configure(&project, &patches).run("plan").exits(0).never_says("canary");
    project.up().says("2 updated, 1 pruned");
    let container = cluster.get("deployments/app/web")["spec"]["template"]["spec"]["containers"][0].take();
    assert_eq!(
        container["env"],
        json!([{"name": "B", "value": "canary: #1"}, {"name": "A", "value": "a"}])
    );
    assert_eq!(
        cluster.get("configmaps/app/map")["data"],
        json!({"answer": "no", "octal": "010", "added": "yes"})
    );
    assert_eq!(password(), before);
    assert_settled(&cluster, project.with_programs(&[]));

    project
        .with_programs(&["kustomize"])
        .edit("argoboot.yaml", "w.*", "absent");
    cluster.audit.assert_no_writes(|| {
        drop(
            project
                .run("up")
                .exits(1)
                .says("argoboot.yaml:4")
                .says("matches no object"),
        )
    });
}

#[test]
fn crds_only_installs_the_crds_from_both_places_and_runs_no_hook() {
    let cluster = Cluster::start();
    let mut project = Project::on(&cluster, "");
    let templates = widget_crd("") + &deployment("", "", "") + &hook_job("hook", "helm.sh/hook: pre-install");
    project.set("TOKEN", "unused").chart("app", "1.0.0", &templates);
    project.write(
        "app/crds/gadget.yaml",
        widget_crd("").replace("widget", "gadget").replace("Widget", "Gadget"),
    );
    let created = cluster
        .audit
        .changed_during(|| drop(configure(&project, "crds_only: true").up()));
    assert_eq!(
        created
            .iter()
            .filter(|name| name.starts_with("customresourcedefinitions/"))
            .count(),
        2
    );
    assert!(created.iter().all(|name| !name.contains("/app/")), "{created:?}");
    assert_eq!(rendered(&project, "").len(), 2);
    assert_settled(&cluster, &project);

    configure(&project, "").up();
    cluster.get("jobs/app/hook");
    assert_needs_consent(
        &cluster.audit,
        configure(&project, "crds_only: true"),
        "cut down to its CRDs",
    );
}

#[test]
fn missing_dependencies_are_fetched_at_their_locked_versions() {
    let (cluster, repository) = (Cluster::start(), ChartRepository::start(None));
    repository
        .add("c", "1.0.0", archive("1.0.0"))
        .add("c", "1.1.0", archive("1.1.0"));
    let dependency = |version: &str| {
        format!(
            "dependencies:\n- {{name: c, version: {version}, repository: '{}'}}\n",
            repository.url
        )
    };
    let mut project = Project::on(&cluster, "");
    project
        .set("TOKEN", "unused")
        .chart("app", "1.0.0", "")
        .chart("local", "2.0.0", &config_map("local", "{}"));
    project.append(
        "app/Chart.yaml",
        &(dependency("1.x") + "- {name: local, version: 2.0.0, repository: 'file://../local'}\n"),
    );
    cluster
        .audit
        .assert_no_writes(|| drop(configure(&project, "").run("up").exits(1).says("Chart.lock")));

    project.write("app/Chart.lock", dependency("1.0.0")).up();
    assert_eq!(cluster.get("configmaps/app/c")["data"]["version"], "is 1.0.0");
    cluster.get("configmaps/app/local");
    assert!(!project.path("app/charts").exists());
    repository.shelf.lock().unwrap().requests.clear();
    assert_settled(&cluster, &project);
    assert_eq!(repository.shelf.lock().unwrap().requests, []);
    project.write("app/Chart.lock", dependency("1.1.0")).up();
    assert_eq!(cluster.get("configmaps/app/c")["data"]["version"], "is 1.1.0");
}

#[test]
fn patches_leave_other_objects_alone_and_build_on_each_other() {
    let mut project = Project::new("");
    let odd = config_map(
        "odd, annotations: {config.kubernetes.io/local-config: 'true', empty: null}",
        "{}",
    );
    project
        .with_programs(&["kustomize"])
        .chart("app", "1.0.0", &(config_map("map", "{}") + &odd));
    let label = "{target: {kind: ConfigMap, name: map}, patch: {metadata: {labels: {step: one}}}}";
    let by_label = "{target: {labelSelector: step=one}, patch: {data: {step: two}}}";
    let objects = rendered(configure(&project, &format!("patches: [{label}, {by_label}]")), "");
    assert_eq!(objects[0]["data"]["step"], "two");
    assert_eq!(
        objects[1]["metadata"]["annotations"],
        json!({"config.kubernetes.io/local-config": "true", "empty": ""})
    );
}

#[test]
fn only_the_user_can_read_the_folder_that_holds_a_patch() {
    let patch = "{target: {kind: ConfigMap}, patch: {data: {a: b}}}";
    let mut project = Project::new(&format!(
        "{}charts: {{c: {{chart: ./c, patches: [{patch}]}}}}",
        crate::NO_ARGOCD
    ));
    project
        .chart("c", "1.0.0", &crate::config_map("a", "{}"))
        .script("bin/kustomize", "ls -ld . >&2; exit 1");
    let programs = project.path("bin").display().to_string();
    project.set("PATH", &programs).run("render").exits(1).says("drwx------");
}
