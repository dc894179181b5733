//! What may lose data or an address needs a yes, and what is harmless doesn't.

use serde_json::json;

use crate::testbed::{Cluster, Project, corpus_chart, eventually};
use crate::{NO_ARGOCD, assert_needs_consent, config_map, hook_job, mini, real, widget_crd};

fn stateful_set(replicas: u32, policy: &str) -> String {
    let pod = "{metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: registry.invalid/db}]}}";
    format!(
        "---\n{{apiVersion: apps/v1, kind: StatefulSet, metadata: {{name: db}}, spec: {{replicas: {replicas}, \
         persistentVolumeClaimRetentionPolicy: {{{policy}}}, selector: {{matchLabels: {{app: db}}}}, template: {pod}}}}}\n"
    )
}

fn service(kind: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: Service, metadata: {{name: web}}, spec: {{type: {kind}, ports: [{{port: 80}}]}}}}\n"
    )
}

fn widget(name: &str) -> String {
    format!("---\n{{apiVersion: example.com/v1, kind: Widget, metadata: {{name: {name}}}}}\n")
}

/// `m.yaml` has these, beside a ConfigMap that stays.
fn with_manifests(cluster: &Cluster, objects: &str) -> Project {
    let project = Project::on(cluster, &format!("{NO_ARGOCD}manifests: [m.yaml]"));
    project.write("m.yaml", config_map("stays", "{}") + objects).up();
    project
}

#[test]
fn removing_renaming_or_moving_a_release() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    let base = project.read("argoboot.yaml");
    let with = |charts: &str| project.write("argoboot.yaml", format!("{base}charts: {{{charts}}}"));
    project.chart(
        "c",
        "1.0.0",
        &(config_map("main", "{}") + &hook_job("wipe", "helm.sh/hook: pre-delete")),
    );
    with("c: {chart: ./c}").up();
    for charts in ["", "c: {chart: ./c, namespace: other}", "d: {chart: ./c}"] {
        assert_needs_consent(
            &cluster.audit,
            with(charts),
            "the release c/c is removed, renamed or moved, with its delete hooks",
        );
    }

    // Another config, which has the default name too.
    let other = Project::on(&cluster, &base);
    other
        .write("values.yaml", "")
        .write("root.yaml", project.read("root.yaml"));
    assert_needs_consent(&cluster.audit, &other, "the release c/c is removed");
    cluster.delete("secrets/argocd/argoboot-default");
    assert_needs_consent(&cluster.audit, &other, "the state was lost");
}

#[test]
#[ignore = "needs the corpus"]
fn another_release_name_or_an_older_chart_for_argocd() {
    let cluster = Cluster::start();
    let project = real(&cluster);
    project
        .edit("root.yaml", "automated: {}", "automated: {enabled: false}")
        .run("up --no-wait")
        .exits(0);
    project.edit("argoboot.yaml", "  values:", "  release: other\n  values:");
    assert_needs_consent(
        &cluster.audit,
        &project,
        "the release argocd/argocd is removed, renamed or moved",
    );
    project.edit("argoboot.yaml", "  release: other\n", "");
    project.edit(
        "argoboot.yaml",
        &corpus_chart("argo-cd-9.4.3"),
        &corpus_chart("argo-cd-7.8.28"),
    );
    assert_needs_consent(&cluster.audit, &project, "v1alpha1.spec.syncPolicy.automated.enabled");
}

#[test]
fn deleting_what_holds_data_or_an_address() {
    let cluster = Cluster::start();
    let parts = [
        stateful_set(1, ""),
        service("LoadBalancer"),
        widget("held"),
        widget("owner"),
        widget("plain"),
        config_map("c", "{}"),
    ];
    let project = with_manifests(&cluster, &(widget_crd("") + &parts.concat()));
    cluster.patch(
        "widgets/argocd/held",
        "an-operator",
        json!({"metadata": {"finalizers": ["example.com/cleanup"]}}),
    );
    let owned_by = |owner: &serde_json::Value| json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]}]);
    let metadata = json!({"name": "between", "ownerReferences": owned_by(&cluster.get("widgets/argocd/owner"))});
    let between = cluster.create("configmaps/argocd", json!({"metadata": metadata}));
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    cluster.create(
        "persistentvolumeclaims/argocd",
        json!({"metadata": {"name": "data", "ownerReferences": owned_by(&between)}, "spec": spec}),
    );

    let whole = project.read("m.yaml");
    let messages = [
        "StatefulSet argocd/db is removed, and it may hold data",
        "Service argocd/web is removed, and its load balancer's address is lost",
        "Widget argocd/held is removed, and its finalizer",
        "Widget argocd/owner is removed, and PersistentVolumeClaim argocd/data, which it owns, goes with it",
    ];
    for (part, message) in parts.iter().zip(messages) {
        assert_needs_consent(
            &cluster.audit,
            project.write("m.yaml", whole.replace(part, "")),
            message,
        );
    }
    project.write("m.yaml", whole.replace(&parts[4..].concat(), ""));
    assert_eq!(
        cluster.audit.changed_during(|| drop(project.up())),
        ["configmaps/argocd/c", "widgets/argocd/plain"]
    );
    let message = "PersistentVolumeClaim argocd/data, which it owns";
    cluster
        .audit
        .assert_no_writes(|| drop(project.run("down --yes").exits(1).says(message)));
}

#[test]
fn a_write_that_discards_an_address_claims_or_fields() {
    let cluster = Cluster::start();
    let crd = widget_crd("size: {type: integer}, paused: {type: boolean}");
    let project = with_manifests(
        &cluster,
        &[service("LoadBalancer"), stateful_set(1, "whenScaled: Delete"), crd].concat(),
    );
    let whole = project.read("m.yaml");
    let cases = [
        (
            "LoadBalancer",
            "ClusterIP",
            "loses its load balancer's address, because spec.type changes",
        ),
        (", paused: {type: boolean}", "", "drops v1.paused"),
        ("served: true", "served: false", "drops the version v1"),
    ];
    for (old, new, message) in cases {
        assert_needs_consent(
            &cluster.audit,
            project.write("m.yaml", whole.replace(old, new)),
            message,
        );
    }
    project
        .write("m.yaml", whole.replace("paused:", "added: {type: string}, paused:"))
        .up();

    cluster.patch("statefulsets/argocd/db", "someone", json!({"spec": {"replicas": 3}}));
    assert_needs_consent(&cluster.audit, &project, "goes from 3 replicas to 1");
    cluster.delete("secrets/argocd/argoboot-test");
    assert_needs_consent(&cluster.audit, &project, "goes from 3 replicas to 1");
    project.run("up --allow-destroy").exits(0);
    assert_eq!(cluster.get("statefulsets/argocd/db")["spec"]["replicas"], 1);
}

#[test]
fn reclaiming_a_service_that_git_made_a_load_balancer() {
    let cluster = Cluster::start();
    let project = with_manifests(&cluster, &service("ClusterIP").replace("type: ClusterIP, ", ""));
    cluster.patch(
        "services/argocd/web",
        "argocd-controller",
        json!({"spec": {"type": "LoadBalancer"}}),
    );
    cluster.audit.assert_only_dry_runs(|| {
        drop(
            project
                .run("up --reclaim")
                .exits(1)
                .says("loses its load balancer's address"),
        )
    });
}

#[test]
fn down_asks_apart_about_a_stateful_set_that_deletes_its_volumes() {
    let cluster = Cluster::start();
    let project = Project::on(
        &cluster,
        &format!(
            "argocd: {{chart: {}}}\nmanifests: [m.yaml]",
            crate::testbed::fixture("mini-argocd")
        ),
    );
    project.write("m.yaml", stateful_set(1, "whenDeleted: Delete")).up();
    let refuses = || {
        cluster
            .audit
            .assert_no_writes(|| drop(project.run("down --yes").exits(1).says("deletes its volumes")))
    };
    refuses();
    cluster.delete("secrets/argocd/argoboot-default");
    refuses();
    project
        .run("down --yes --allow-destroy")
        .exits(0)
        .says("not every volume")
        .never_says("volumes stay");
    eventually("the StatefulSet to go", || {
        cluster.find("statefulsets/argocd/db").is_none().then_some(())
    });
}

#[test]
fn a_file_that_has_become_empty() {
    let cluster = Cluster::start();
    let project = Project::on(&cluster, &format!("{NO_ARGOCD}manifests: [files]"));
    project
        .write("files/always.yaml", "# Nothing yet\n")
        .write("files/a.yaml", config_map("a", "{}"));
    project
        .write("files/b.yaml", config_map("b", "{}") + &config_map("c", "{}"))
        .up();
    for text in [
        "",
        "\u{feff}---\r\n# Source: chart\r\n",
        "{apiVersion: v1, kind: List, items: []}",
    ] {
        let message = "a.yaml is now empty, so these are deleted: ConfigMap argocd/a";
        assert_needs_consent(&cluster.audit, project.write("files/a.yaml", text), message);
    }
    project
        .write("files/a.yaml", config_map("a", "{}"))
        .write("files/b.yaml", config_map("b", "{}"));
    assert_eq!(
        cluster.audit.changed_during(|| drop(project.up())),
        ["configmaps/argocd/c"]
    );

    project.write("files/a.yaml", "").write("files/b.yaml", "");
    assert_needs_consent(&cluster.audit, &project, "is now empty");
}

#[test]
fn a_flag_confirms_one_object_and_a_refusal_prints_the_rest() {
    let cluster = Cluster::start();
    let project = Project::on(&cluster, &format!("{NO_ARGOCD}manifests: [all.yaml]\n"));
    let frozen = |value: &str| {
        ["a", "b"]
            .map(|name| config_map(name, &format!("{{k: {value}}}\nimmutable: true")))
            .concat()
    };
    project.write("all.yaml", frozen("one")).up();
    project.write("all.yaml", frozen("two"));
    let [a, b] = ["a", "b"].map(|name| format!("--allow-destroy=ConfigMap/argocd/{name}"));
    let harm = project.run("plan -o json").exits(0).json()["harms"][0].take();
    assert_eq!([&harm["name"], &harm["harm"]], ["a", "recreation"]);

    cluster.audit.assert_only_dry_runs(|| {
        project.run("up").exits(1).says(&format!("pass {a} {b}"));
        project.run(&format!("up {a}")).exits(1).says(&b).never_says(&a);
        project.run("up --allow-destroy=").exits(1).says("KIND/NAMESPACE/NAME");
        project.run(&format!("plan --out saved {a}")).exits(0);
        project.run("up --plan saved").exits(1).says(&b).never_says(&a);
    });
    project.run(&format!("up --plan saved {b}")).exits(0);
    assert_eq!(cluster.get("configmaps/argocd/a")["data"]["k"], "two");
}
