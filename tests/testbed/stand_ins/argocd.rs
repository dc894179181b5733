//! Argo CD, for the tests whose outcome doesn't depend on it. It does just enough for `up` to end: the server writes a
//! signing key, and the controller calls every Application Synced and Healthy.

use serde_json::json;

use super::super::{base64, decoded};
use super::{World, text};

const SERVER: &str = "argocd-server";
const CONTROLLER: &str = "argocd-application-controller";

pub fn reconcile(world: &mut World) {
    for pod in world.running(SERVER) {
        let uid = text(&pod, "/metadata/uid");
        if !world.behaviour.holds_signing_key
            && !world.done.contains(uid)
            && write_signing_key(world, text(&pod, "/metadata/namespace")).is_some()
        {
            world.done.insert(uid.into());
        }
    }
    if world.running(CONTROLLER).is_empty() {
        return;
    }
    let status = json!({"sync": {"status": "Synced"}, "health": {"status": "Healthy"}});
    let answer = json!({"metadata": {"annotations": {"argocd.argoproj.io/refresh": null}}, "status": status});
    for (name, _) in world.all("applications") {
        world.ensure(&name, "", CONTROLLER, answer.clone());
    }
}

fn write_signing_key(world: &World, namespace: &str) -> Option<()> {
    let name = format!("secrets/{namespace}/argocd-secret");
    if decoded(&world.kube.try_get(&name).ok()?, "server.secretkey").is_empty() {
        let key = base64(base64(rand::random::<[u8; 32]>()));
        world
            .kube
            .try_patch(&name, SERVER, &json!({"data": {"server.secretkey": key}}))
            .ok()?;
    }
    Some(())
}
