//! What would run in containers. Each stand-in writes what the real one does, under the real field manager's name.

mod argocd;
mod cert_manager;
mod kubelet;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::Value;

use super::Kube;
use super::kube::{address, items, path, text};
use super::pods::Pods;
use super::server::Server;
use super::tls::Identity;

const WATCHED: [&str; 6] = [
    "pods",
    "applications",
    "certificates",
    "issuers",
    "clusterissuers",
    "ingresses",
];

#[derive(Clone, Default)]
pub struct Behaviour {
    /// Pods whose names contain one of these don't start.
    pub held_pods: Vec<&'static str>,
    /// Pods whose names contain the key get this status.
    pub pod_status: Option<(&'static str, Value)>,
    pub pod_log: String,
    pub holds_signing_key: bool,
    pub holds_ingress_shim: bool,
    pub issuance: Issuance,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Issuance {
    #[default]
    Prompt,
    /// The Secret gets a temporary certificate, and the real one doesn't come.
    Temporary,
    IssuerNotReady,
    SelfCheckFails,
    RateLimited,
}

/// What a stand-in works with.
struct World {
    kube: Kube,
    behaviour: Behaviour,
    objects: BTreeMap<String, Value>,
    /// What has been done once and for all, such as starting a server.
    done: BTreeSet<String>,
    /// None if Argo CD is a stand-in too.
    real_pods: Option<Arc<Pods>>,
}

pub struct StandIns {
    behaviour: Arc<Mutex<Behaviour>>,
    is_stopped: Arc<AtomicBool>,
    real_pods: Option<Arc<Pods>>,
    reconciler: Option<JoinHandle<()>>,
    _logs: Server,
}

impl World {
    fn all(&self, plural: &str) -> Vec<(String, Value)> {
        let prefix = format!("{plural}/");
        self.objects
            .iter()
            .filter(|(name, _)| name.starts_with(&prefix))
            .map(|(name, object)| (name.clone(), object.clone()))
            .collect()
    }

    fn running(&self, app: &str) -> Vec<Value> {
        let pods = self.all("pods").into_iter().map(|(_, pod)| pod);
        pods.filter(|pod| {
            pod["metadata"]["labels"]["app.kubernetes.io/name"] == app && pod["status"]["phase"] == "Running"
        })
        .collect()
    }

    /// Writes only if that changes something. `part` is empty or `/status`.
    fn ensure(&mut self, name: &str, part: &str, manager: &str, patch: Value) {
        fn holds(object: &Value, patch: &Value) -> bool {
            patch.as_object().map_or(object == patch, |fields| {
                fields.iter().all(|(key, value)| holds(&object[key], value))
            })
        }
        if !self.objects.get(name).is_some_and(|object| holds(object, &patch))
            && let Ok(object) = self.kube.try_patch(&format!("{name}{part}"), manager, &patch)
        {
            self.objects.insert(name.into(), object);
        }
    }
}

impl StandIns {
    pub fn start(kube: Kube, identity: &Identity, with_argocd: bool) -> Self {
        let real_pods = with_argocd.then(|| Arc::new(Pods::new(kube.clone(), &identity.ca)));
        let (behaviour, is_stopped) = (Arc::<Mutex<Behaviour>>::default(), Arc::<AtomicBool>::default());
        let logs = kubelet::register_node(&kube, identity, behaviour.clone());
        let (sender, events) = mpsc::channel();
        for plural in WATCHED {
            let (kube, sender, is_stopped) = (kube.clone(), sender.clone(), is_stopped.clone());
            std::thread::spawn(move || {
                while !is_stopped.load(Ordering::SeqCst) {
                    watch(&kube, plural, &sender);
                    std::thread::sleep(Duration::from_millis(150));
                }
            });
        }
        let (shared, stopped) = (behaviour.clone(), is_stopped.clone());
        let mut world = World {
            kube,
            behaviour: Behaviour::default(),
            objects: BTreeMap::new(),
            done: BTreeSet::new(),
            real_pods: real_pods.clone(),
        };
        let reconciler = std::thread::spawn(move || {
            while !stopped.load(Ordering::SeqCst) {
                for (name, object) in events
                    .recv_timeout(Duration::from_millis(100))
                    .into_iter()
                    .chain(events.try_iter())
                {
                    let version = |object: &Value| {
                        object["metadata"]["resourceVersion"]
                            .as_str()
                            .and_then(|v| v.parse::<u64>().ok())
                    };
                    match object {
                        // A name with no object is a deletion, or a whole kind when its watch starts again.
                        Value::Null => world
                            .objects
                            .retain(|known, _| *known != name && !known.starts_with(&format!("{name}/"))),
                        _ if world
                            .objects
                            .get(&name)
                            .is_some_and(|known| version(known) > version(&object)) => {}
                        _ => drop(world.objects.insert(name, object)),
                    }
                }
                world.behaviour = shared.lock().unwrap().clone();
                kubelet::reconcile(&mut world);
                if !with_argocd {
                    argocd::reconcile(&mut world);
                }
                cert_manager::reconcile(&mut world);
            }
        });
        Self {
            behaviour,
            is_stopped,
            real_pods,
            reconciler: Some(reconciler),
            _logs: logs,
        }
    }

    pub fn real_pods(&self) -> &Pods {
        self.real_pods.as_ref().unwrap()
    }

    pub fn behave(&self, change: impl FnOnce(&mut Behaviour)) {
        change(&mut self.behaviour.lock().unwrap());
    }
}

impl Drop for StandIns {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        // It shares the real pods, which have to be gone before the test ends.
        if let Some(reconciler) = self.reconciler.take() {
            let _ = reconciler.join();
        }
        if std::thread::panicking() && self.real_pods.is_some() {
            for (pod, log) in self.real_pods().logs("") {
                let lines: Vec<&str> = log.lines().collect();
                eprintln!(
                    "--- the end of the log of {pod}\n{}",
                    lines[lines.len().saturating_sub(12)..].join("\n")
                );
            }
        }
    }
}

fn watch(kube: &Kube, plural: &str, sender: &mpsc::Sender<(String, Value)>) -> Option<()> {
    let request = kube.http.get(format!("{}{}?watch=true", kube.url, path(plural)));
    let response = request.bearer_auth(&kube.token).send().ok()?.error_for_status().ok()?;
    sender.send((plural.into(), Value::Null)).ok()?;
    for line in BufReader::new(response).lines() {
        let mut event: Value = serde_json::from_str(&line.ok()?).ok()?;
        (event["type"] != "ERROR").then_some(())?;
        let name = address(plural, &event["object"]);
        sender
            .send((
                name,
                if event["type"] == "DELETED" {
                    Value::Null
                } else {
                    event["object"].take()
                },
            ))
            .ok()?;
    }
    None
}

/// Metadata for something that `owner` controls.
fn owned_by(owner: &Value, name: &str) -> Value {
    let metadata = &owner["metadata"];
    let reference = serde_json::json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"],
        "controller": true, "blockOwnerDeletion": true,
    });
    serde_json::json!({"name": name, "namespace": metadata["namespace"], "ownerReferences": [reference]})
}
