//! A rollback loses no data, forgets nothing that it keeps, and goes on past what can't go back.

use serde_json::{Value, json};

use crate::convergence::{assert_settled, deployment};
use crate::testbed::{Cluster, Project, eventually};
use crate::{NO_ARGOCD, config_map, hook_job, stored_state, widget_crd};

const ROLL_BACK: &str = "up --rollback-on-failure --allow-destroy";
const TEMPLATE: &str = "c/templates/all.yaml";
/// Generated once, and then found again.
pub const PASSWORD: &str = r#"---
{{ $old := lookup "v1" "Secret" "c" "db" }}
apiVersion: v1
kind: Secret
metadata: {name: db}
data: {password: {{ if $old }}{{ $old.data.password }}{{ else }}{{ randAlphaNum 16 | b64enc }}{{ end }} }
"#;

pub fn database(replicas: u32, when_scaled: &str) -> String {
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let pod =
        json!({"terminationGracePeriodSeconds": 0, "containers": [{"name": "db", "image": "registry.invalid/db"}]});
    let set = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": {
        "replicas": replicas, "podManagementPolicy": "Parallel", "selector": {"matchLabels": {"app": "db"}},
        "persistentVolumeClaimRetentionPolicy": {"whenScaled": when_scaled},
        "template": {"metadata": {"labels": {"app": "db"}}, "spec": pod},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
    }});
    format!("---\n{set:#}\n")
}

pub fn failing_hook() -> String {
    crate::gitops::job("check", "false", "helm.sh/hook: 'post-install,post-upgrade'")
}

/// The UIDs of the claims that aren't being deleted.
pub fn claims(cluster: &Cluster) -> Vec<Value> {
    let mut claims = cluster.list("persistentvolumeclaims/c", "");
    claims.retain(|claim| claim["metadata"]["deletionTimestamp"].is_null());
    claims.iter().map(|claim| claim["metadata"]["uid"].clone()).collect()
}

fn with_chart(cluster: &Cluster, template: &str) -> Project {
    let project = Project::on(cluster, &format!("{NO_ARGOCD}charts: {{c: {{chart: ./c}}}}\n"));
    project.chart("c", "1.0.0", template);
    project
}

#[test]
fn a_stateful_set_is_not_scaled_back_off_its_claims() {
    let cluster = Cluster::start();
    let project = with_chart(&cluster, &database(3, "Retain"));
    project.up();
    project.write(TEMPLATE, database(1, "Retain")).up();
    project.write(TEMPLATE, database(1, "Delete")).up();
    let before = claims(&cluster);
    assert_eq!(before.len(), 3);

    project.write(TEMPLATE, database(3, "Delete") + &failing_hook());
    project
        .run(ROLL_BACK)
        .exits(1)
        .says("kept StatefulSet c/db: undoing it could lose data");
    assert_eq!(cluster.get("statefulsets/c/db")["spec"]["replicas"], 3);
    assert_eq!(claims(&cluster), before);
    project.run("status").exits(2);
    project.write(TEMPLATE, database(1, "Delete"));
    crate::assert_needs_consent(&cluster.audit, &project, "goes from 3 replicas to 1");
}

#[test]
fn a_new_object_that_has_come_to_own_a_claim_stays_in_the_inventory() {
    let cluster = Cluster::start();
    let base = widget_crd("") + &config_map("settings", "{}");
    let project = with_chart(&cluster, &base);
    project.up();
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    cluster.create(
        "persistentvolumeclaims/c",
        json!({"metadata": {"name": "old"}, "spec": spec}),
    );

    let widget = "---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: w, finalizers: [example.com/x]}}\n";
    project.append(
        TEMPLATE,
        &format!("{widget}{}", hook_job("held", "helm.sh/hook: post-upgrade")),
    );
    cluster.behave(|behaviour| behaviour.held_pods = vec!["held"]);
    let running = project.spawn(&format!("{ROLL_BACK} --timeout 4s"));
    let made = eventually("the widget", || cluster.find("widgets/c/w"));
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Widget", "name": "w", "uid": made["metadata"]["uid"]});
    cluster.patch(
        "persistentvolumeclaims/c/old",
        "operator",
        json!({"metadata": {"ownerReferences": [owner]}}),
    );
    running
        .finish()
        .exits(2)
        .says("kept Widget c/w: undoing it could lose data");

    assert!(cluster.get("widgets/c/w")["metadata"]["deletionTimestamp"].is_null());
    project.write(TEMPLATE, base);
    crate::assert_needs_consent(&cluster.audit, &project, "PersistentVolumeClaim c/old, which it owns");
    project.run("down --yes").exits(1).says("--allow-destroy=Widget/c/w");
}

#[test]
fn a_password_stays_while_its_volume_does() {
    let cluster = Cluster::start();
    let working = PASSWORD.to_owned() + &database(1, "Retain");
    let project = with_chart(&cluster, &(working.clone() + &failing_hook()));
    project.run(ROLL_BACK).exits(1).says("kept Secret c/db: a volume");
    let (password, volumes) = (cluster.get("secrets/c/db")["data"].take(), claims(&cluster));
    assert_eq!((cluster.find("statefulsets/c/db"), volumes.len()), (None, 1));
    project.run("status").exits(2);

    let config = project.write(TEMPLATE, working).read("argoboot.yaml");
    project.up();
    project.run("down --yes").exits(0).says("kept Secret c/db");
    // With no state, it goes by the labels.
    Project::on(&cluster, "name: test\nargocd: {version: 9.4.3}")
        .run("down --yes")
        .exits(0)
        .says("kept Secret c/db");
    project.up();
    project
        .write("argoboot.yaml", NO_ARGOCD)
        .run("up --allow-destroy")
        .exits(0);
    assert_settled(&cluster, &project);
    project.write("argoboot.yaml", config).up();
    assert_eq!(
        (cluster.get("secrets/c/db")["data"].take(), claims(&cluster)),
        (password, volumes)
    );
}

#[test]
fn what_cannot_go_back_holds_nothing_else_up() {
    let cluster = Cluster::start();
    let working = config_map("settings", "{a: one}") + &deployment("strategy: {type: Recreate},", "", "");
    let failing = config_map("settings", "{a: two}\nimmutable: true")
        + &deployment("", "", "").replace("invalid/web", "invalid/bad")
        + &failing_hook();
    let project = with_chart(&cluster, &working);
    project.up();
    let (web, settings) = (
        || cluster.get("deployments/c/web")["spec"].take(),
        || cluster.get("configmaps/c/settings")["data"]["a"].take(),
    );
    let before = web();

    let outcome = project
        .write(TEMPLATE, &failing)
        .run("up --rollback-on-failure")
        .exits(1);
    outcome
        .says("Rolled back: 1 restored")
        .says("which takes --allow-destroy=ConfigMap/c/settings");
    assert_eq!((web(), settings()), (before.clone(), json!("two")));

    project
        .write(TEMPLATE, &working)
        .run("up --allow-destroy")
        .exits(0)
        .says("recreated");
    project
        .write(TEMPLATE, &failing)
        .run(ROLL_BACK)
        .exits(1)
        .says("Rolled back: 2 restored");
    assert_eq!((web(), settings()), (before, json!("one")));
    assert_settled(&cluster, project.write(TEMPLATE, &working));
}

#[test]
fn an_object_that_the_server_refuses_is_reported_and_the_rest_go_back() {
    let cluster = Cluster::start();
    let maps = |value: &str| {
        ["a", "b"]
            .map(|name| config_map(name, &format!("{{k: {value}}}")))
            .concat()
    };
    let project = with_chart(&cluster, &maps("one"));
    project.up();
    let front = crate::testbed::proxy::intercepting(&cluster, |request, forward| {
        let is_old =
            request.path.contains("configmaps/a") && String::from_utf8_lossy(&request.body).contains("\"one\"");
        if is_old {
            let status = json!({"kind": "Status", "code": 400, "message": "the policy says no"});
            return Some(crate::testbed::server::Reply::new(400, status.to_string()));
        }
        forward(&request)
    });
    project.aim_at(&cluster, &front.url);
    let outcome = project
        .write(TEMPLATE, maps("two") + &failing_hook())
        .run(ROLL_BACK)
        .exits(1);
    outcome.says("1 object(s) couldn't go back").says("the policy says no");
    assert_eq!(cluster.get("configmaps/c/b")["data"]["k"], "one");
    project.aim_at(&cluster, &cluster.url);
    project.write(TEMPLATE, maps("one")).up().says("1 updated");
}

#[test]
fn the_work_of_a_run_that_came_between_is_left_alone() {
    let cluster = Cluster::start();
    cluster.create("configmaps/default", json!({"metadata": {"name": "theirs"}}));
    let project = with_chart(&cluster, &config_map("settings", "{a: one}"));
    project.up();
    project
        .append("argoboot.yaml", "wait: [{secret: absent}]\n")
        .write(TEMPLATE, config_map("settings", "{a: two}"));
    let mut running = project.spawn(&format!("{ROLL_BACK} --timeout 7s"));
    running.wait_to_say("absent");
    let patch = "patches: [{target: {kind: ConfigMap, name: theirs, namespace: default}, patch: {data: {b: one}}}]";
    project.append("argoboot.yaml", patch).run("up --no-wait").exits(0);
    running.finish().exits(2).says("another run has changed the state");
    assert!(stored_state(&cluster, "test").contains("theirs"));
}

#[test]
fn a_seed_and_a_hooks_secret_stay_with_the_volume_too() {
    let cluster = Cluster::start();
    let plain =
        "---\n{apiVersion: v1, kind: Secret, metadata: {name: plain}, stringData: {a: '{{ randAlphaNum 16 }}'}}\n";
    let of_hook = PASSWORD.replace("{name: db}", "{name: db, annotations: {helm.sh/hook: pre-install}}");
    let project = with_chart(&cluster, &format!("{plain}{of_hook}{}", database(1, "Retain")));
    let passwords = || ["plain", "db"].map(|name| cluster.get(&format!("secrets/c/{name}"))["data"].take());
    project.up();
    let (before, config) = (passwords(), project.read("argoboot.yaml"));

    project.run("down --yes").exits(0).says("kept Secret c/db");
    project.up();
    assert_eq!(passwords(), before);
    project
        .write("argoboot.yaml", NO_ARGOCD)
        .run("up --allow-destroy")
        .exits(0);
    project.write("argoboot.yaml", config).up();
    assert_eq!(passwords(), before);
}

#[test]
fn a_new_volumes_password_stays_in_an_old_secret() {
    let cluster = Cluster::start();
    let secret =
        |data: &str| format!("---\n{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, stringData: {{{data}}}}}\n");
    let project = with_chart(&cluster, &secret("a: one"));
    project.up();
    let failing = secret("a: two, password: canary") + &database(1, "Retain") + &failing_hook();
    project
        .write(TEMPLATE, failing)
        .run(ROLL_BACK)
        .exits(1)
        .says("Rolled back");
    let expected = json!({"a": crate::testbed::base64("one"), "password": crate::testbed::base64("canary")});
    assert_eq!(cluster.get("secrets/c/s")["data"], expected);
}

#[test]
fn a_write_that_a_dead_webhook_holds_up_does_not_keep_a_workload_broken() {
    let cluster = Cluster::start();
    let working = config_map("settings", "{k: one}") + &deployment("", "", "");
    let project = with_chart(&cluster, &working);
    project.up();
    let front = crate::testbed::proxy::intercepting(&cluster, |request, forward| {
        if request.path.contains("configmaps/settings") && String::from_utf8_lossy(&request.body).contains("\"one\"") {
            let status = json!({"kind": "Status", "code": 500, "message": "failed calling webhook \"guard\": connection refused"});
            return Some(crate::testbed::server::Reply::new(500, status.to_string()));
        }
        forward(&request)
    });
    project.aim_at(&cluster, &front.url);
    let failing = working
        .replace("k: one", "k: two")
        .replace("invalid/web", "invalid/bad")
        + &failing_hook();
    let outcome = project
        .write(TEMPLATE, failing)
        .run(&format!("{ROLL_BACK} --timeout 1m"));
    outcome
        .exits(1)
        .says("kept ConfigMap c/settings: the webhook guard isn't answering");
    let web = cluster.get("deployments/c/web");
    assert_eq!(
        web["spec"]["template"]["spec"]["containers"][0]["image"],
        "registry.invalid/web"
    );
}

#[test]
fn a_job_that_had_expired_is_not_run_again_after_a_rollback() {
    let cluster = Cluster::start();
    let job = |command: &str, seconds: u32| {
        crate::gitops::job("migrate", command, "").replace(
            "backoffLimit",
            &format!("ttlSecondsAfterFinished: {seconds}, backoffLimit"),
        )
    };
    let project = Project::on(
        &cluster,
        &format!("{NO_ARGOCD}manifests: [all.yaml]\nwait: [{{kind: Job, name: migrate}}]\n"),
    );
    project.write("all.yaml", job("true", 1)).up();
    eventually("the Job to expire", || {
        cluster.find("jobs/argocd/migrate").is_none().then_some(())
    });
    project
        .write("all.yaml", job("false", 60))
        .run(ROLL_BACK)
        .exits(1)
        .says("1 removed");
    assert_settled(&cluster, project.write("all.yaml", job("true", 1)));
}

#[test]
fn encrypted_values_stay_hidden_through_a_saved_plan_and_its_rollback() {
    let cluster = Cluster::start();
    let mut project = Project::on(
        &cluster,
        &format!("{NO_ARGOCD}charts: {{c: {{chart: ./c, values: [v.yaml]}}}}"),
    );
    let map = |name: &str| config_map(name, "{k: '{{ .Values.token }}'}");
    project.with_programs(&["sops"]).chart("c", "1.0.0", &map("old"));
    project.write("v.yaml", "token: canary-one").encrypt("", &["v.yaml"]);
    project.up();
    project.write("v.yaml", "token: canary-two").encrypt("", &["v.yaml"]);
    project.write(TEMPLATE, map("old") + &map("new") + &failing_hook());
    for flags in ["-v", "-o json", "-o markdown", "-v --no-secrets --out saved"] {
        project.run(&format!("plan {flags}")).exits(0).never_says("canary");
    }
    let outcome = project.run("up -v --plan saved --rollback-on-failure").exits(1);
    outcome.says("Rolled back: 1 restored, 1 removed").never_says("canary");
    assert_eq!(cluster.get("configmaps/c/old")["data"]["k"], "canary-one");
    assert!(!(stored_state(&cluster, "test") + &project.read("saved")).contains("canary"));
}
