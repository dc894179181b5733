//! The kubelet: pods start at once, a Job's pod succeeds, and logs are served.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::super::server::{Reply, Server};
use super::super::tls::Identity;
use super::{Behaviour, Kube, World, items, text};

const NODE: &str = "stand-in";

pub fn register_node(kube: &Kube, identity: &Identity, behaviour: Arc<Mutex<Behaviour>>) -> Server {
    let logs = Server::http(Some(identity), move |_| Some(Reply::new(200, behaviour.lock().unwrap().pod_log.clone())));
    let status = json!({"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": logs.port}}});
    kube.create("nodes", json!({"metadata": {"name": NODE}, "status": status}));
    logs
}

pub fn reconcile(world: &mut World) {
    for (name, pod) in world.all("pods") {
        let fault = world.behaviour.pod_status.clone().filter(|(part, _)| name.contains(part));
        if pod["metadata"]["deletionTimestamp"].is_string() {
            if pod["metadata"]["deletionGracePeriodSeconds"] != 0 {
                drop(world.kube.try_delete(&name));
            }
        } else if let Some((_, status)) = fault {
            // Only a pod on a node has a log.
            if pod["spec"]["nodeName"].is_null() && status["containerStatuses"].is_array() {
                let binding =
                    json!({"metadata": {"name": pod["metadata"]["name"]}, "target": {"kind": "Node", "name": NODE}});
                drop(world.kube.try_create(&format!("{name}/binding"), "kube-scheduler", &binding));
            }
            if world.done.insert(format!("{} {status}", pod["metadata"]["uid"])) {
                world.ensure(&name, "/status", "kubelet", json!({"status": status}));
            }
        } else if !is_settled(&pod) && !world.behaviour.held_pods.iter().any(|part| name.contains(part)) {
            let status = start(world, &pod);
            world.ensure(&name, "/status", "kubelet", json!({"status": status}));
        }
    }
}

fn is_settled(pod: &Value) -> bool {
    ["Succeeded", "Failed"].contains(&text(pod, "/status/phase"))
        || items(pod, "/status/conditions")
            .iter()
            .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

fn start(world: &World, pod: &Value) -> Value {
    let namespace = text(pod, "/metadata/namespace");
    for container in items(pod, "/spec/containers") {
        let references = items(container, "/env").iter().map(|variable| &variable["valueFrom"]["secretKeyRef"]);
        let mut required = references
            .filter(|reference| reference["optional"] != true)
            .filter_map(|reference| reference["name"].as_str());
        if let Some(secret) =
            required.find(|secret| world.kube.find(&format!("secrets/{namespace}/{secret}")).is_none())
        {
            let waiting =
                json!({"reason": "CreateContainerConfigError", "message": format!("secret \"{secret}\" not found")});
            let status = json!({"name": container["name"], "image": container["image"], "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": waiting}});
            return json!({"phase": "Pending", "containerStatuses": [status]});
        }
        if items(container, "/command").contains(&json!("redis-initial-password")) {
            let secret = json!({"metadata": {"name": "argocd-redis"}, "stringData": {"auth": format!("{:016x}", rand::random::<u64>())}});
            drop(world.kube.try_create(&format!("secrets/{namespace}"), "argocd", &secret));
        }
    }
    if pod["spec"]["restartPolicy"] != "Always" {
        return json!({"phase": "Succeeded", "containerStatuses": null});
    }
    // Long ago, so that no minReadySeconds is waited out.
    json!({"phase": "Running", "containerStatuses": null, "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}]})
}
