//! A release that is read from its Application. What real Argo CD syncs is the oracle.

use serde_json::{Value, json};

use crate::convergence::deployment;
use crate::gitops::{application, await_status};
use crate::testbed::{ChartRepository, Cluster, GitServer, Project, Tenant, fixture, items, pack};
use crate::{NO_ARGOCD, config_map, rendered};

const TEMPLATE: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: '{{ .Release.Name }}-{{ .Chart.Name }}'}
data: {values: {{ toJson .Values | quote }}, namespace: {{ .Release.Namespace }}, found: '{{ len (lookup \"v1\" \"Namespace\" \"\" \"default\") }}'}\n";

fn repository_with_chart() -> ChartRepository {
    let (repository, folder) = (ChartRepository::start(None), Project::new(""));
    folder
        .chart("c", "1.0.0", TEMPLATE)
        .write("c/values.yaml", "a: chart\nb: chart\nc: chart\nd: chart\ngone: chart\n");
    repository.add("c", "1.0.0", pack(folder.path("c")));
    repository
}

/// Installs from the Application, then lets Argo CD sync it, which must find the same objects and change none.
fn assert_same_as_argocd(tenant: &Tenant, files: &[(&str, &str)], sources: Value) {
    let Tenant {
        name,
        project,
        git,
        cluster,
        audit,
    } = tenant;
    let mut app = application(name, git, "", name);
    app["spec"].as_object_mut().unwrap().remove("source");
    let key = if sources.is_array() { "sources" } else { "source" };
    app["spec"][key] = sources;
    git.commit(files);
    for (path, text) in files {
        project.write(path, text);
    }
    project.write("app.yaml", app.to_string());
    project
        .edit(
            "argoboot.yaml",
            "apps: [root.yaml]",
            "charts: {own: {application: {path: app.yaml, root: .}}}",
        )
        .up();
    audit.assert_no_writes(|| drop(project.up()));
    let contents = || {
        let mut contents = Vec::new();
        for plural in ["configmaps", "deployments"] {
            for object in cluster.list(&format!("{plural}/{name}"), "") {
                contents.push(json!([
                    object["metadata"]["name"],
                    object["metadata"]["labels"],
                    object["data"],
                    object["spec"]
                ]));
            }
        }
        contents.retain(|content| content[0] != "kube-root-ca.crt");
        contents
    };
    let installed = contents();

    project.append("argoboot.yaml", "apps: [app.yaml]\n").up();
    let synced = await_status(cluster, name, "/operationState/phase", "Succeeded");
    assert_eq!(contents(), installed);
    assert_eq!(items(&synced, "/status/resources").len(), installed.len());
    audit.assert_no_writes(|| drop(project.up().says("own is handed over")));
}

#[test]
fn values_have_argocds_precedence() {
    let (tenant, repository) = (Tenant::new(), repository_with_chart());
    let parameters = json!([
        {"name": "d", "value": "1", "forceString": true}, {"name": "d", "value": "2"}, {"name": "number", "value": "12"},
        {"name": "list[1].on", "value": "true"}, {"name": r"dotted\.key", "value": "a,b"}, {"name": "set", "value": "{x,y}"},
        {"name": "app", "value": "$ARGOCD_APP_NAME"}, {"name": "gone", "value": "null"},
    ]);
    let helm = json!({
        "releaseName": "named", "valueFiles": ["$git/one.yaml", "$git/absent.yaml", "$git/env/two.yaml"], "ignoreMissingValueFiles": true,
        "values": "ignored: true", "valuesObject": {"c": "object", "d": "object", "big": 12_345_678}, "parameters": parameters,
    });
    let sources = json!([
        {"repoURL": repository.url, "chart": "c", "targetRevision": "1.x", "helm": helm},
        {"repoURL": tenant.git.url, "ref": "git", "path": "extra"},
    ]);
    let extra = config_map("extra", "{}");
    let files = [
        ("one.yaml", "a: one\nb: one\n"),
        ("env/two.yaml", "b: two\nc: two\n"),
        ("extra/map.yaml", &extra),
    ];
    assert_same_as_argocd(&tenant, &files, sources);
}

#[test]
fn an_umbrella_chart_is_read_from_the_checkout() {
    let (tenant, repository) = (Tenant::new(), repository_with_chart());
    let chart = format!(
        "apiVersion: v2\nname: u\nversion: 0.1.0\ndependencies: [{{name: c, version: 1.0.0, repository: '{}'}}]\n",
        repository.url
    );
    let crd = crate::widget_crd("");
    let files = [
        ("u/Chart.yaml", chart.as_str()),
        ("u/values.yaml", "c: {a: umbrella}\n"),
        ("u/crds/skipped.yaml", &crd),
        (
            "u/.argocd-source.yaml",
            "helm: {valuesObject: {c: {a: null, d: override}}}",
        ),
        ("shared.yaml", "c: {b: shared}\n"),
    ];
    let helm = json!({"valueFiles": ["../shared.yaml"], "valuesObject": {"c": {"a": "removed", "c": "inline"}}, "skipCrds": true});
    assert_same_as_argocd(
        &tenant,
        &files,
        json!({"repoURL": tenant.git.url, "path": "u", "helm": helm}),
    );
    assert_eq!(
        tenant.cluster.find("customresourcedefinitions/widgets.example.com"),
        None
    );
}

#[test]
fn a_kustomize_folder_gets_the_applications_own_settings() {
    let mut tenant = Tenant::new();
    tenant.project.with_programs(&["kustomize"]);
    let web = deployment("", "", "");
    let files = [
        (
            "base/kustomization.yaml",
            "resources: [web.yaml]\nconfigMapGenerator: [{name: g, literals: [a=1]}]",
        ),
        ("base/web.yaml", &web),
        (
            "prod/kustomization.yaml",
            "resources: [../base]\nnamePrefix: own-\nimages: [{name: registry.invalid/web, newName: registry.invalid/mirror}]",
        ),
    ];
    let patch =
        json!({"target": {"kind": "Deployment"}, "patch": "- {op: add, path: /spec/minReadySeconds, value: 0}"});
    let settings = json!({
        "namePrefix": "app-", "images": ["registry.invalid/web=*:2"], "commonLabels": {"team": "a"},
        "replicas": [{"name": "web", "count": 2}], "patches": [patch],
    });
    assert_same_as_argocd(
        &tenant,
        &files,
        json!({"repoURL": tenant.git.url, "path": "prod", "kustomize": settings, "directory": {"recurse": false}}),
    );
}

#[test]
fn plain_files_are_chosen_as_argocd_chooses_them() {
    let tenant = Tenant::new();
    let [top, deep, excluded] = ["top", "deep", "excluded"].map(|name| config_map(name, "{a: '{{ b }}'}"));
    let files = [
        ("plain/top.yml", top.as_str()),
        ("plain/a/b/deep.yaml", &deep),
        ("plain/skip/excluded.yaml", &excluded),
        ("plain/README.md", "no object"),
    ];
    let directory = json!({"recurse": true, "exclude": "{skip/*,other.yaml}"});
    assert_same_as_argocd(
        &tenant,
        &files,
        json!({"repoURL": tenant.git.url, "path": "plain", "directory": directory}),
    );
}

#[test]
fn the_self_managed_starter_hands_over_with_no_restart_and_reclaims_what_git_says() {
    let (cluster, git, repository) = (Cluster::with_argocd(), GitServer::start(), ChartRepository::start(None));
    repository.add("mini-argocd", "1.0.0", pack(fixture("mini-argocd")));
    let start = |flags: &str| {
        let project = Project::on(&cluster, "");
        project.run(&format!("init --self-managed{flags}")).exits(0);
        project.edit("argocd.yaml", "https://argoproj.github.io/argo-helm", &repository.url);
        project
            .edit("argocd.yaml", "argo-cd", "mini-argocd")
            .edit("argocd.yaml", "9.4.3", "1.0.0");
        project
    };
    let (inline, project) = (start(""), start(&format!(" --repo {}", git.url)));
    assert_eq!(rendered(&inline, "--only argocd"), rendered(&project, "--only argocd"));
    project.edit("values.yaml", "argocd.example.com", "from.git.invalid");
    git.commit(&[
        ("values.yaml", &project.read("values.yaml")),
        ("bootstrap/a.yaml", &config_map("addon", "{}")),
    ]);
    project.up();
    let revisions = |plural: &str| cluster.list(&format!("{plural}/argocd"), "").len();
    assert_eq!(revisions("replicasets"), revisions("deployments"));
    assert_eq!(
        cluster.get("statefulsets/argocd/argocd-application-controller")["metadata"]["generation"],
        1
    );
    cluster
        .audit
        .assert_no_writes(|| drop(project.up().says("argocd is handed over")));

    cluster.delete("statefulsets/argocd/argocd-application-controller");
    cluster.patch(
        "configmaps/argocd/argocd-cm",
        "kubectl-edit",
        json!({"data": {"url": "https://broken.invalid"}}),
    );
    project.run("up --reclaim --timeout 1m").exits(0);
    assert_eq!(
        cluster.get("configmaps/argocd/argocd-cm")["data"]["url"],
        "https://from.git.invalid"
    );
}

#[test]
fn what_the_checkout_cannot_tell_is_an_error() {
    let project = Project::new(&format!(
        "{NO_ARGOCD}charts: {{a: {{application: {{path: app.yaml, root: .}}}}}}"
    ));
    project.chart("c", "1.0.0", "");
    let own = |helm: Value| json!({"repoURL": "https://git.invalid/own.git", "path": "c", "helm": helm});
    let cases = [
        (
            json!([own(json!({"valueFiles": ["absent.yaml"]}))]),
            "no values file absent.yaml",
        ),
        (
            json!([own(json!({"valueFiles": ["../../up.yaml"]}))]),
            "outside the repository",
        ),
        (
            json!([own(json!({"valueFiles": ["$other/v.yaml"]}))]),
            "no source has `ref: other`",
        ),
        (
            json!([own(json!({"valueFiles": ["https://web.invalid/v.yaml"]}))]),
            "is a URL",
        ),
        (json!([own(json!({})), own(json!({}))]), "second chart"),
        (
            json!([own(json!({})), {"repoURL": "https://git.invalid/other.git", "path": "c"}]),
            "isn't known to be that repository",
        ),
        (
            json!([{"repoURL": "https://git.invalid/own.git", "path": "c", "plugin": {"name": "p"}}]),
            "uses a plugin",
        ),
        (
            json!([{"repoURL": "https://git.invalid/own.git", "path": "c", "targetRevision": "v1.2.3"}]),
            "at v1.2.3",
        ),
    ];
    for (sources, message) in cases {
        let app = json!({"kind": "Application", "metadata": {"name": "a"}, "spec": {"destination": {"namespace": "a"}, "sources": sources}});
        project
            .write("app.yaml", app.to_string())
            .run("render")
            .exits(1)
            .says("app.yaml:1")
            .says(message);
    }
    project.edit("argoboot.yaml", "{application", "{version: 1.0.0, application");
    project
        .run("render")
        .exits(1)
        .says("`version` doesn't go with `application`");
}
