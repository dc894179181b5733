//! argocd-server, the application controller and the ApplicationSet controller. Each acts only while its pod runs.

use serde_json::{Value, json};

use super::super::{base64, decoded};
use super::{World, items, owned_by, text};

const SERVER: &str = "argocd-server";
const CONTROLLER: &str = "argocd-application-controller";
const SET_CONTROLLER: &str = "argocd-applicationset-controller";
const REFRESH: &str = "argocd.argoproj.io/refresh";
const FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";

pub fn reconcile(world: &mut World) {
    for pod in world.running(SERVER) {
        let uid = text(&pod, "/metadata/uid");
        if !world.behaviour.holds_signing_key
            && !world.done.contains(uid)
            && start_server(world, text(&pod, "/metadata/namespace")).is_some()
        {
            world.done.insert(uid.into());
        }
    }
    if !world.running(CONTROLLER).is_empty() {
        for (name, app) in world.all("applications") {
            if app["metadata"]["annotations"][REFRESH].is_string() {
                world.ensure(&name, "", CONTROLLER, json!({"metadata": {"annotations": {REFRESH: null}}}));
            }
        }
        world.all("applications").into_iter().for_each(|(name, app)| sync(world, &name, &app));
        world.all("applicationsets").into_iter().for_each(|(name, set)| generate(world, &name, &set));
    }
}

/// Fills in what argocd-secret lacks, once for each process.
fn start_server(world: &World, namespace: &str) -> Option<()> {
    let name = format!("secrets/{namespace}/argocd-secret");
    let secret = world.kube.find(&name)?;
    let put = |data: Value| world.kube.try_patch(&name, SERVER, &json!({"data": data})).ok();
    if decoded(&secret, "admin.password").is_empty() {
        let password = format!("{:016x}", rand::random::<u64>());
        drop(world.kube.try_delete(&format!("secrets/{namespace}/argocd-initial-admin-secret")));
        let initial =
            json!({"metadata": {"name": "argocd-initial-admin-secret"}, "stringData": {"password": password}});
        world.kube.try_create(&format!("secrets/{namespace}"), SERVER, &initial).ok()?;
        let now = format!("{:.0}", jiff::Timestamp::now());
        put(json!({"admin.password": base64(bcrypt::hash(password, 4).unwrap()), "admin.passwordMtime": base64(now)}))?;
    }
    if decoded(&secret, "server.secretkey").is_empty() {
        let identity = super::Identity::new("Argo CD");
        let key = base64(base64(rand::random::<[u8; 32]>()));
        put(
            json!({"server.secretkey": key, "tls.crt": base64(identity.certificate), "tls.key": base64(identity.key)}),
        )?;
    }
    let project = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": {"name": "default"}, "spec": {"sourceRepos": ["*"]}});
    drop(world.kube.try_create(&format!("appprojects/{namespace}"), SERVER, &project));
    Some(())
}

/// What an Application deploys is one ConfigMap in `default`, named `APP-workload`.
fn sync(world: &mut World, name: &str, app: &Value) {
    let workload = format!("{}-workload", text(app, "/metadata/name"));
    let (spec, finalizers) = (&app["spec"], items(app, "/metadata/finalizers"));
    if app["metadata"]["deletionTimestamp"].is_string() {
        if finalizers.contains(&json!(FINALIZER)) && !world.behaviour.holds_app_deletion {
            drop(world.kube.try_delete(&format!("configmaps/default/{workload}")));
            let others: Vec<&Value> = finalizers.iter().filter(|finalizer| *finalizer != FINALIZER).collect();
            drop(world.kube.try_patch(name, CONTROLLER, &json!({"metadata": {"finalizers": others}})));
        }
        return;
    }
    if spec["source"]["directory"] == json!({"recurse": false}) {
        return world.ensure(name, "", CONTROLLER, json!({"spec": {"source": {"directory": null}}}));
    }
    let compared = json!({"source": spec["source"], "destination": spec["destination"]});
    let status = |sync: &str, health: &str| json!({"sync": {"status": sync, "comparedTo": compared}, "health": {"status": health}, "conditions": null});
    if !app["status"].is_null() && app["status"]["sync"]["comparedTo"] != compared {
        return world.ensure(name, "", CONTROLLER, json!({"status": null}));
    }
    let patch = if let Some(broken) = &world.behaviour.app_status {
        let mut status = status("Unknown", "Healthy");
        status["conditions"] = broken.clone();
        json!({"status": status})
    } else if spec["syncPolicy"]["automated"].is_null() {
        json!({"status": status("OutOfSync", "Missing")})
    } else if app["operation"].is_null() && app["status"]["sync"]["status"] != "Synced" {
        let metadata = json!({"name": workload, "annotations": {"argocd.argoproj.io/tracking-id": format!("{}:/ConfigMap:default/{workload}", text(app, "/metadata/name"))}});
        drop(world.kube.try_create("configmaps/default", "argocd-controller", &json!({"metadata": metadata})));
        json!({"operation": {"initiatedBy": {"automated": true}, "sync": {"revision": "abc123"}}, "status": status("OutOfSync", "Progressing")})
    } else {
        json!({"operation": if world.behaviour.keeps_operation { &app["operation"] } else { &Value::Null }, "status": status("Synced", "Healthy")})
    };
    world.ensure(name, "", CONTROLLER, patch);
}

/// The cluster generator only, with `matchLabels`. Each Application is named `SET-CLUSTER`.
fn generate(world: &mut World, name: &str, set: &Value) {
    if set["metadata"]["deletionTimestamp"].is_string() {
        // In this order the controller deletes them itself, orphaned or not.
        let children = world
            .all("applications")
            .into_iter()
            .filter(|(child, _)| child.contains(&format!("/{}-", text(set, "/metadata/name"))));
        children
            .filter(|_| set["spec"]["strategy"]["deletionOrder"] == "Reverse")
            .for_each(|(child, _)| drop(world.kube.try_delete(&child)));
        return;
    }
    let condition = |kind: &str, holds: bool, reason: &str, message: &str| json!({"type": kind, "status": if holds { "True" } else { "False" }, "reason": reason, "message": message});
    if let Some(error) = world.behaviour.app_set_error {
        let conditions = [condition("ErrorOccurred", true, "ApplicationGenerationFromParamsError", error)];
        return world.ensure(name, "/status", SET_CONTROLLER, json!({"status": {"conditions": conditions}}));
    }
    let labels =
        set["spec"]["generators"][0]["clusters"]["selector"]["matchLabels"].as_object().cloned().unwrap_or_default();
    let clusters = world
        .all("secrets")
        .into_iter()
        .filter(|(_, secret)| labels.iter().all(|(key, value)| secret["metadata"]["labels"][key] == *value));
    let wanted: Vec<String> =
        clusters.map(|(_, secret)| format!("{}-{}", text(set, "/metadata/name"), decoded(&secret, "name"))).collect();
    let apps = format!("applications/{}", text(set, "/metadata/namespace"));
    for child in wanted.iter().filter(|child| !world.objects.contains_key(&format!("{apps}/{child}"))) {
        let mut metadata = owned_by(set, child);
        if set["spec"]["syncPolicy"]["preserveResourcesOnDeletion"] != true {
            metadata["finalizers"] = json!([FINALIZER]);
        }
        let app = json!({"apiVersion": set["apiVersion"], "kind": "Application", "metadata": metadata, "spec": set["spec"]["template"]["spec"]});
        // The cache may be behind a deletion of the set.
        if world.kube.find(name).is_some_and(|set| set["metadata"]["deletionTimestamp"].is_null()) {
            drop(world.kube.try_create(&apps, SET_CONTROLLER, &app));
        }
    }
    for (child, app) in world.all("applications") {
        if app["metadata"]["ownerReferences"][0]["uid"] == set["metadata"]["uid"]
            && !wanted.iter().any(|wanted| app["metadata"]["name"] == *wanted)
        {
            drop(world.kube.try_delete(&child));
        }
    }
    let message = "All applications have been generated successfully";
    let conditions = ["ErrorOccurred", "ResourcesUpToDate"]
        .map(|kind| condition(kind, kind != "ErrorOccurred", "ApplicationSetUpToDate", message));
    world.ensure(name, "/status", SET_CONTROLLER, json!({"status": {"conditions": conditions}}));
}
