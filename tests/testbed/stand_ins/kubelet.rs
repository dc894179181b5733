//! The kubelet. It hands the pods that can really run to `pods`. Any other starts at once, and a Job's succeeds unless
//! its command is `false`. One whose image has the tag `missing` never starts.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::super::pods;
use super::super::server::{Reply, Server};
use super::super::tls::Identity;
use super::{Behaviour, Kube, World, items, path, text};

const NODE: &str = "stand-in";

pub fn register_node(kube: &Kube, identity: &Identity, behaviour: Arc<Mutex<Behaviour>>) -> Server {
    let logs = Server::http(Some(identity), move |_| {
        Some(Reply::new(200, behaviour.lock().unwrap().pod_log.clone()))
    });
    let status = json!({"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": logs.port}}});
    kube.create("nodes", json!({"metadata": {"name": NODE}, "status": status}));
    logs
}

pub fn reconcile(world: &mut World) {
    let all = world.all("pods");
    if let Some(real_pods) = &world.real_pods {
        let staying = all
            .iter()
            .filter(|(_, pod)| pod["metadata"]["deletionTimestamp"].is_null());
        real_pods.stop_all_but(
            &staying
                .map(|(_, pod)| text(pod, "/metadata/uid"))
                .collect::<Vec<&str>>(),
        );
    }
    for (name, pod) in all {
        let fault = world
            .behaviour
            .pod_status
            .clone()
            .filter(|(part, _)| name.contains(part));
        if pod["metadata"]["deletionTimestamp"].is_string() {
            if pod["metadata"]["deletionGracePeriodSeconds"] != 0 {
                remove(world, &name, &pod);
            }
        } else if let Some((_, status)) = fault {
            // Only a pod on a node has a log.
            if status["containerStatuses"].is_array() {
                bind(world, &name, &pod);
            }
            if world.done.insert(format!("{} {status}", pod["metadata"]["uid"])) {
                world.ensure(&name, "/status", "kubelet", json!({"status": status}));
            }
        } else if !is_settled(&pod)
            && !text(&pod, "/spec/containers/0/image").ends_with(":missing")
            && !world.behaviour.held_pods.iter().any(|part| name.contains(part))
        {
            start(world, &name, &pod);
        }
    }
}

/// By its UID, since a StatefulSet's next pod has the same name.
fn remove(world: &World, name: &str, pod: &Value) {
    let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}});
    let _ = world
        .kube
        .send(reqwest::Method::DELETE, &path(name), "application/json", &options);
}

fn bind(world: &World, name: &str, pod: &Value) {
    if pod["spec"]["nodeName"].is_null() {
        let binding = json!({"metadata": {"name": pod["metadata"]["name"]}, "target": {"kind": "Node", "name": NODE}});
        let _ = world
            .kube
            .try_create(&format!("{name}/binding"), "kube-scheduler", &binding);
    }
}

fn is_settled(pod: &Value) -> bool {
    ["Succeeded", "Failed"].contains(&text(pod, "/status/phase"))
        || items(pod, "/status/conditions")
            .iter()
            .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

fn start(world: &mut World, name: &str, pod: &Value) {
    let real_pods = world.real_pods.clone().filter(|_| pods::program_of(pod).is_some());
    if real_pods.as_ref().is_some_and(|real_pods| real_pods.is_started(pod)) {
        return;
    }
    let status = match (missing_secret(world, pod), real_pods) {
        (Some(status), _) => status,
        (None, None) => pretend_to_run(world, pod),
        (None, Some(real_pods)) => {
            // A pod on a node stays until its process has ended.
            bind(world, name, pod);
            return real_pods.start(pod);
        }
    };
    world.ensure(name, "/status", "kubelet", json!({"status": status}));
}

/// The status of a pod whose environment needs a Secret that doesn't exist.
fn missing_secret(world: &World, pod: &Value) -> Option<Value> {
    for container in items(pod, "/spec/containers") {
        for variable in items(container, "/env") {
            let reference = &variable["valueFrom"]["secretKeyRef"];
            let Some(secret) = reference["name"].as_str().filter(|_| reference["optional"] != true) else {
                continue;
            };
            if world
                .kube
                .try_get(&format!("secrets/{}/{secret}", text(pod, "/metadata/namespace")))
                .is_err()
            {
                let waiting = json!({"reason": "CreateContainerConfigError", "message": format!("secret \"{secret}\" not found")});
                let status = json!({"name": container["name"], "image": container["image"], "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": waiting}});
                return Some(json!({"phase": "Pending", "containerStatuses": [status]}));
            }
        }
    }
    None
}

fn pretend_to_run(world: &World, pod: &Value) -> Value {
    let command = items(pod, "/spec/containers/0/command");
    if command.contains(&json!("redis-initial-password")) {
        let secret = json!({"metadata": {"name": "argocd-redis"}, "stringData": {"auth": format!("{:016x}", rand::random::<u64>())}});
        let _ = world.kube.try_create(
            &format!("secrets/{}", text(pod, "/metadata/namespace")),
            "argocd",
            &secret,
        );
    }
    if pod["spec"]["restartPolicy"] != "Always" {
        return json!({"phase": if command == ["false"] { "Failed" } else { "Succeeded" }, "containerStatuses": null});
    }
    // Long ago, so that no minReadySeconds is waited out.
    json!({"phase": "Running", "containerStatuses": null, "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}]})
}
