//! `plan` shows all that `up` will do, and `up` reports what it did.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::testbed::{Cluster, Project, items, text};
use crate::{NO_ARGOCD, config_map, hook_job, mini, widget_crd};

/// As the audit log names it.
fn address(object: &Value) -> String {
    let plural = format!("{}s", text(object, "/kind").to_lowercase());
    [&plural[..], text(object, "/namespace"), text(object, "/name")]
        .join("/")
        .replace("//", "/")
}

/// Runs `plan`, then `up`, and compares the plan with the audit log.
#[track_caller]
fn assert_plan_is_true(cluster: &Cluster, project: &Project) -> Value {
    let mut plan = Value::Null;
    let of_plan = cluster
        .audit
        .writes_during(|| plan = project.run("plan -o json").exits(0).json());
    assert!(of_plan.iter().all(|write| write.is_dry_run), "{of_plan:#?}");
    let mut expected: BTreeSet<(&str, String)> = BTreeSet::new();
    for object in items(&plan, "/objects") {
        let verbs: &[&str] = match text(object, "/action") {
            "create" | "update" | "repair" | "adopt" => &["patch"],
            "recreate" => &["delete", "patch"],
            "prune" => &["delete"],
            _ => &[],
        };
        expected.extend(verbs.iter().map(|verb| (*verb, address(object))));
    }
    let hooks: BTreeSet<String> = items(&plan, "/hooks").iter().map(address).collect();
    expected.extend(hooks.iter().map(|hook| ("patch", hook.clone())));

    let mut report = Value::Null;
    let writes = cluster
        .audit
        .writes_during(|| report = project.run("up --allow-destroy -o json").exits(0).json());
    let mut made: BTreeSet<(&str, String)> = BTreeSet::new();
    for write in writes
        .iter()
        .filter(|write| !write.is_dry_run && !write.object.ends_with("/argoboot-default"))
    {
        // A hook's own policy deletes it, and an app may be asked to refresh, which the plan has as a note.
        let is_implied = (write.verb == "delete" && hooks.contains(&write.object))
            || (write.object.starts_with("applications/") && plan["notes"].to_string().contains("refresh"));
        if !is_implied || expected.contains(&(&write.verb, write.object.clone())) {
            made.insert((&write.verb, write.object.clone()));
        }
    }
    assert_eq!(made, expected);
    assert_eq!(
        (&report["summary"], &report["hooks"]),
        (&plan["summary"], &plan["hooks"])
    );
    plan
}

#[test]
fn the_plan_is_what_the_audit_log_then_shows() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    let secret =
        "---\n{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: '{{ randAlphaNum 9 }}'}}\n";
    let hooks = hook_job("before", "helm.sh/hook: pre-delete")
        + &hook_job("after", "helm.sh/hook: post-delete")
        + &config_map("left, annotations: {helm.sh/hook: pre-install}", "{}");
    project.chart("db", "1.0.0", &(hooks + secret));
    project.chart(
        "only",
        "1.0.0",
        &config_map(
            "hook, annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}",
            "{v: '{{ .Chart.Version }}'}",
        ),
    );
    project.append(
        "argoboot.yaml",
        "manifests: [m.yaml]\ncharts:\n  only: {chart: ./only}\n  db: {chart: ./db}\n",
    );
    project.write(
        "m.yaml",
        config_map("leaves", "{}") + &config_map("fixed", "{a: b}\nimmutable: true"),
    );
    assert_plan_is_true(&cluster, &project);

    project
        .edit("db/Chart.yaml", "1.0.0", "1.1.0")
        .edit("only/Chart.yaml", "1.0.0", "1.1.0");
    project.write("m.yaml", config_map("fixed", "{a: c}\nimmutable: true"));
    cluster.delete("deployments/argocd/argocd-server");
    project
        .run("plan")
        .exits(0)
        .says("ConfigMap only/hook (pre-upgrade)")
        .says("data.password");
    let plan = assert_plan_is_true(&cluster, &project);
    assert_eq!(
        [
            &plan["summary"]["recreate"],
            &plan["summary"]["prune"],
            &plan["summary"]["repair"]
        ],
        [1, 1, 1]
    );

    project.edit("argoboot.yaml", "  db: {chart: ./db}\n", "");
    project
        .run("plan")
        .exits(0)
        .says("Job db/before (pre-delete)")
        .says("Job db/after (post-delete)")
        .says("ConfigMap db/left (a hook left it behind)");
    assert_plan_is_true(&cluster, &project);
    assert_eq!(assert_plan_is_true(&cluster, &project)["changed"], false);
}

#[test]
fn the_plan_knows_what_the_server_would_refuse_or_says_that_it_can_not() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    project
        .write("values.yaml", "server: {replicas: -1}")
        .run("plan")
        .exits(1)
        .says("rejects Deployment argocd/argocd-server");

    let project = Project::on(&cluster, &format!("{NO_ARGOCD}manifests: [m.yaml]"));
    let class = "---\n{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: s}, provisioner: a, parameters: {type: gp2}}\n";
    let network = text(&cluster.get("services/default/kubernetes"), "/spec/clusterIP").to_owned();
    let spec = format!("{{clusterIP: {network}1, ports: [{{port: 80}}]}}");
    let service = format!("---\n{{apiVersion: v1, kind: Service, metadata: {{name: s}}, spec: {spec}}}\n");
    project.write("m.yaml", format!("{class}{service}")).up();
    project
        .edit("m.yaml", "gp2", "gp3")
        .edit("m.yaml", &format!("{network}1"), &format!("{network}2"));
    assert_eq!(
        project.run("plan -o json").exits(0).json()["summary"],
        json!({"recreate": 2})
    );

    let quota = "---\n{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {memory: 1Gii}}}\n";
    project
        .append("m.yaml", quota)
        .run("plan")
        .exits(1)
        .says("rejects ResourceQuota argocd/q");

    let rule = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]});
    cluster.create("clusterroles", json!({"metadata": {"name": "reads"}, "rules": [rule]}));
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "reads"});
    cluster.create(
        "clusterrolebindings",
        json!({"metadata": {"name": "reads"}, "roleRef": role, "subjects": [{"kind": "User", "name": "guest"}]}),
    );
    project.edit(".kube/config", "argoboot-token", "guest-token");
    project
        .run("plan")
        .exits(0)
        .says("this identity may not make a dry run of 3 object(s)");
}

#[test]
fn an_object_is_pruned_though_its_version_stops_being_served() {
    let cluster = Cluster::start();
    let project = Project::on(&cluster, &format!("{NO_ARGOCD}manifests: [m.yaml]"));
    let widget = "---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}\n";
    project.write("m.yaml", widget_crd("") + widget).up();
    let second = "    - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}\n";
    project.write(
        "m.yaml",
        widget_crd("").replace("served: true", "served: false") + second,
    );
    let says_pruned = "pruned    Widget argocd/w";
    project.run("up --allow-destroy").exits(0).says(says_pruned);
    let listed = cluster.send(
        reqwest::Method::GET,
        "/apis/example.com/v2/widgets",
        "application/json",
        &Value::Null,
    );
    assert_eq!(listed.unwrap()["items"], json!([]));
}

#[test]
fn objects_that_are_leaving_do_not_count_toward_the_limit() {
    let cluster = Cluster::start();
    let project = Project::on(&cluster, &format!("{NO_ARGOCD}manifests: [m.yaml]"));
    let with = |prefix: &str, count: usize| {
        project.write(
            "m.yaml",
            (0..count)
                .map(|n| config_map(&format!("{prefix}{n}"), "{}"))
                .collect::<String>(),
        )
    };
    with("old", 2).up();
    assert_eq!(
        with("new", 5000).run("plan -o json").exits(0).json()["summary"],
        json!({"create": 5000, "prune": 2})
    );
    with("new", 5001).run("plan").exits(1).says("past the limit of 5000");
}

#[test]
fn the_plan_notes_a_refusal_by_admission_and_hides_what_a_lost_state_knew_to_be_secret() {
    let cluster = Cluster::start();
    let mut project = Project::on(
        &cluster,
        &format!("{NO_ARGOCD}secrets: {{token: {{env: TOKEN}}}}\nmanifests: [m.yaml.tera]"),
    );
    project
        .set("TOKEN", "first-93ab11")
        .write("m.yaml.tera", config_map("c", "\n  k: {{ secrets.token }}"))
        .up();
    cluster.delete("secrets/argocd/argoboot-test");
    project.write("m.yaml.tera", config_map("c", "{k: plain}"));
    project.run("plan").exits(0).says("data.k").never_says("first-93ab11");

    let enforced = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    cluster.patch("namespaces/default", "someone", enforced);
    let spec = "{containers: [{name: a, image: registry.invalid/a}]}";
    project.append(
        "m.yaml.tera",
        &format!("---\napiVersion: v1\nkind: Pod\nmetadata: {{name: p, namespace: default}}\nspec: {spec}\n"),
    );
    project
        .run("plan")
        .exits(0)
        .says("the API server refuses Pod default/p now")
        .says("PodSecurity");
}
