//! Each test breaks a stand-in, and finds the cause in what argoboot says.

use serde_json::{Value, json};

use crate::mini;
use crate::testbed::{Cluster, Project, eventually};

pub fn container_status(state: Value, last: Value) -> Value {
    let status = json!({"name": "server", "image": "registry.invalid/argocd:v1", "imageID": "", "ready": false, "restartCount": 3, "state": state, "lastState": last});
    json!({"phase": "Pending", "conditions": [{"type": "Ready", "status": "False"}], "containerStatuses": [status]})
}

pub fn crash_loop() -> Value {
    container_status(
        json!({"waiting": {"reason": "CrashLoopBackOff"}}),
        json!({"terminated": {"exitCode": 2, "reason": "Error"}}),
    )
}

fn status_says(project: &Project, cause: &str) {
    eventually(cause, || project.run("status").stdout.contains(cause).then_some(()));
}

#[test]
fn a_deployment_is_followed_to_its_pod() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    let waiting = |reason: &str, message: &str| {
        container_status(json!({"waiting": {"reason": reason, "message": message}}), json!({}))
    };
    let set = |status: Value| cluster.behave(|behaviour| behaviour.pod_status = Some(("argocd-server", status)));

    let unschedulable = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/1 nodes are available: 1 Insufficient cpu."});
    set(json!({"phase": "Pending", "conditions": [unschedulable]}));
    let mut running = project.spawn("up");
    running.wait_to_say("it is unschedulable: 0/1 nodes are available: 1 Insufficient cpu.");
    let node = cluster.get("nodes/stand-in");
    cluster.delete("nodes/stand-in");
    running.wait_to_say("the cluster has no nodes yet");
    cluster.create(
        "nodes",
        json!({"metadata": {"name": "stand-in"}, "status": node["status"]}),
    );
    running.signal("INT");
    running.finish().exits(1).says("interrupted");

    set(waiting("ImagePullBackOff", "Back-off pulling image: not found"));
    status_says(
        &project,
        "ImagePullBackOff for registry.invalid/argocd:v1: Back-off pulling image: not found",
    );
    let report = project.run("up --timeout 3s -o json").exits(2).json();
    assert_eq!(report["result"], "timed-out");
    assert!(report["pending"].to_string().contains("ImagePullBackOff"), "{report}");

    cluster.behave(|behaviour| behaviour.pod_log = "starting\nfatal: \x1b[31mredis refused the connection\n".into());
    set(crash_loop());
    status_says(&project, "CrashLoopBackOff (exit code 2 Error)");
    project
        .run("status")
        .exits(2)
        .says("| fatal: redis refused the connection");

    set(waiting("ContainerCreating", ""));
    let pod = cluster
        .list("pods/argocd", "app.kubernetes.io/name=argocd-server")
        .remove(0);
    let about =
        json!({"kind": "Pod", "namespace": "argocd", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]});
    cluster.create("events/argocd", json!({"metadata": {"name": "mount"}, "involvedObject": about, "type": "Warning", "reason": "FailedMount", "message": "secret \"tls\" not found"}));
    status_says(&project, "FailedMount: secret \"tls\" not found");

    set(waiting("InvalidImageName", "couldn't parse image name"));
    project
        .run("up")
        .exits(1)
        .says("won't become ready by waiting")
        .says("InvalidImageName");
}

#[test]
fn a_missing_secret_and_a_quota_are_named() {
    let cluster = Cluster::start();
    let project = mini(&cluster);
    project.up();
    project.write(
        "values.yaml",
        "server: {env: [{name: A, valueFrom: {secretKeyRef: {name: sso, key: a}}}]}",
    );
    project
        .run("up --timeout 6s")
        .exits(2)
        .says("CreateContainerConfigError: secret \"sso\" not found");

    cluster.create(
        "resourcequotas/argocd",
        json!({"metadata": {"name": "tight"}, "spec": {"hard": {"count/pods": "9", "limits.cpu": "1"}}}),
    );
    cluster.patch(
        "resourcequotas/argocd/tight/status",
        "quota",
        json!({"status": {"hard": {"limits.cpu": "1"}, "used": {"limits.cpu": "0"}}}),
    );
    cluster
        .list("pods/argocd", "app.kubernetes.io/name=argocd-server")
        .iter()
        .for_each(|pod| cluster.delete(&format!("pods/argocd/{}", pod["metadata"]["name"].as_str().unwrap())));
    status_says(&project, "failed quota: tight");
}

#[test]
fn a_failed_hook_shows_its_log() {
    let cluster = Cluster::start();
    let mut failed = container_status(json!({"terminated": {"exitCode": 20, "reason": "Error"}}), json!({}));
    (failed["phase"], failed["containerStatuses"][0]["name"]) = ("Failed".into(), "init".into());
    cluster.behave(|behaviour| {
        (behaviour.pod_status, behaviour.pod_log) = (Some(("secret-init", failed)), "secrets is forbidden\n".into())
    });
    mini(&cluster)
        .run("up")
        .exits(1)
        .says("the pre-install hook Job argocd/argocd-redis-secret-init")
        .says("exit code 20")
        .says("| secrets is forbidden");
    assert!(cluster.find("deployments/argocd/argocd-server").is_none());
}

#[test]
fn status_tells_the_standings_apart_with_read_only_rights_and_no_config() {
    let cluster = Cluster::start();
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
    cluster.create("clusterroles", json!({"metadata": {"name": "reader"}, "rules": rules}));
    let role = json!({"kind": "ClusterRole", "name": "reader"});
    cluster.create(
        "clusterrolebindings",
        json!({"metadata": {"name": "reader"}, "roleRef": role, "subjects": [{"kind": "User", "name": "guest"}]}),
    );
    let (project, reader) = (mini(&cluster), Project::new(""));
    for folder in [&reader, &project] {
        folder.write(
            "guest",
            cluster
                .kubeconfig(&cluster.url, json!({"token": "guest-token"}))
                .to_string(),
        );
    }
    let standing = |expected: &str, code: i32| {
        let status = || reader.run("status -n argocd -o json --kubeconfig guest");
        eventually(expected, || {
            Some(status()).filter(|outcome| outcome.json()["status"] == expected)
        })
        .exits(code);
    };
    standing("not-installed", 2);
    project.run("plan --kubeconfig guest").exits(0);
    cluster.behave(|behaviour| behaviour.held_pods = vec!["argocd-server"]);
    let mut running = project.spawn("up");
    running.wait_to_say("Deployment argocd/argocd-server");
    reader
        .run("status --kubeconfig guest")
        .exits(2)
        .says("is running `up` now");
    running.signal("TERM");
    running.finish().exits(1);
    assert!(cluster.find("leases/argocd/argoboot-default").is_none());
    standing("interrupted", 2);
    project.run("up --no-wait").exits(0);
    standing("not-ready", 2);
    reader
        .run("status --kubeconfig guest --wait --timeout 1s")
        .exits(2)
        .says("0/1 ready");
    let waiting = reader.spawn("status --kubeconfig guest --wait");
    cluster.behave(|behaviour| behaviour.held_pods.clear());
    waiting.finish().exits(0);
    cluster.patch("configmaps/argocd/argocd-cm", "someone", json!({"data": {"url": "x"}}));
    standing("drifted", 2);
    cluster.delete("services/argocd/argocd-server");
    standing("missing", 2);
    project
        .run("plan --kubeconfig guest --detailed-exitcode")
        .exits(2)
        .says("2 to repair");
}

#[test]
fn a_crd_whose_watch_is_slow_is_not_said_to_be_absent() {
    let cluster = Cluster::start();
    let project = crate::convergence::with_manifests(&cluster, &crate::widget_crd(""));
    let server = crate::testbed::proxy::intercepting(&cluster, |request, forward| {
        if request.path.contains("fieldSelector=metadata.name%3Dwidgets") {
            std::thread::sleep(std::time::Duration::from_secs(2));
        }
        forward(&request)
    });
    project.aim_at(&cluster, &server.url);
    project.write("all.yaml", crate::widget_crd("size: {type: string}"));
    project.up().says("reading its status").never_says("doesn't exist");
}

#[test]
fn a_hook_job_that_is_deleted_while_it_runs_does_not_meet_a_wait() {
    let cluster = Cluster::start();
    cluster.behave(|behaviour| behaviour.held_pods = vec!["migrate"]);
    let project = Project::on(
        &cluster,
        &format!("{}wait: [{{kind: Job, name: default/migrate}}]", crate::NO_ARGOCD),
    );
    project.write("job.yaml", crate::hook_job("migrate", "helm.sh/hook: post-install"));
    project.tool("kubectl", "create -f job.yaml");
    let mut running = project.spawn("up --timeout 6s");
    running.wait_to_say("it hasn't finished");
    project.tool("kubectl", "delete job migrate");
    running.finish().exits(2);
    project.run("status").exits(2);
}
