//! Runs the pods of Argo CD and Redis for real, each as a process with its pod's arguments, environment and service
//! account. No container and no root is needed: a pod gets ports of its own, and a folder in place of its mounts.

mod launch;
mod network;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::kube::{address, text};
use super::{Daemon, Kube};
use launch::Launch;
use network::Network;

pub use launch::program_of;

const POLL: Duration = Duration::from_millis(50);
const RESTART_DELAY: Duration = Duration::from_secs(1);

pub struct Pods {
    kube: Kube,
    ca: String,
    pub network: Arc<Network>,
    /// By the pod's UID.
    supervisors: Mutex<BTreeMap<String, Supervisor>>,
    /// Each pod's name and log, in the order that they started. A log outlives its pod.
    logs: Arc<Mutex<Vec<(String, PathBuf)>>>,
    folder: TempDir,
}

struct Supervisor {
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Pods {
    pub fn new(kube: Kube, ca: &str) -> Self {
        Self {
            network: Arc::new(Network::new(kube.clone())),
            kube,
            ca: ca.into(),
            supervisors: Mutex::default(),
            logs: Arc::default(),
            folder: tempfile::tempdir().unwrap(),
        }
    }

    pub fn is_started(&self, pod: &Value) -> bool {
        self.supervisors
            .lock()
            .unwrap()
            .contains_key(text(pod, "/metadata/uid"))
    }

    pub fn start(&self, pod: &Value) {
        let mut supervisors = self.supervisors.lock().unwrap();
        let is_stopped = Arc::<AtomicBool>::default();
        let folder = self.folder.path().join(self.logs.lock().unwrap().len().to_string());
        let launch = Launch::new(pod, folder, &self.kube, &self.ca, &self.network);
        self.logs
            .lock()
            .unwrap()
            .push((text(pod, "/metadata/name").into(), launch.log_path()));
        let running = RunningPod {
            pod: pod.clone(),
            launch,
            kube: self.kube.clone(),
            network: self.network.clone(),
            is_stopped: is_stopped.clone(),
        };
        let thread = Some(std::thread::spawn(move || running.supervise()));
        supervisors.insert(text(pod, "/metadata/uid").into(), Supervisor { is_stopped, thread });
    }

    /// Returns once the processes of all other pods have ended.
    pub fn stop_all_but(&self, uids: &[&str]) {
        self.supervisors
            .lock()
            .unwrap()
            .retain(|uid, _| uids.contains(&uid.as_str()));
    }

    /// The name and log of each pod whose name contains `part`, oldest first.
    pub fn logs(&self, part: &str) -> Vec<(String, String)> {
        let mut found = Vec::new();
        for (name, path) in self.logs.lock().unwrap().iter() {
            if name.contains(part) {
                found.push((name.clone(), std::fs::read_to_string(path).unwrap_or_default()));
            }
        }
        found
    }
}

impl Drop for Pods {
    fn drop(&mut self) {
        self.stop_all_but(&[]);
        // The repo server takes away its own right to list its clones, which would keep the folder from being removed.
        let _ = std::process::Command::new("/bin/chmod")
            .args(["-R", "u+rwx"])
            .arg(self.folder.path())
            .output();
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

struct RunningPod {
    pod: Value,
    launch: Launch,
    kube: Kube,
    network: Arc<Network>,
    is_stopped: Arc<AtomicBool>,
}

impl RunningPod {
    fn supervise(&self) {
        let is_job = self.pod["spec"]["restartPolicy"] != "Always";
        while let Some(code) = self.run_once(is_job) {
            let terminated = json!({"terminated": {"exitCode": code, "reason": "Error"}});
            if is_job {
                let phase = if code == 0 { "Succeeded" } else { "Failed" };
                return self.report(phase, false, terminated, json!({}));
            }
            self.report(
                "Running",
                false,
                json!({"waiting": {"reason": "CrashLoopBackOff"}}),
                terminated,
            );
            let crashed_at = Instant::now();
            while crashed_at.elapsed() < RESTART_DELAY && !self.is_stopped.load(Ordering::SeqCst) {
                std::thread::sleep(POLL);
            }
        }
    }

    /// The exit code, or `None` if the pod was stopped.
    fn run_once(&self, is_job: bool) -> Option<i32> {
        let mut process: Daemon = self.launch.start(&self.kube);
        let mut endpoint = None;
        while !self.is_stopped.load(Ordering::SeqCst) {
            if let Some(code) = process.exit_code() {
                return Some(code);
            }
            if !is_job && endpoint.is_none() && self.launch.passes_probe() {
                endpoint = Some(self.network.add_endpoint(&self.pod, &self.launch.ports));
                self.report("Running", true, json!({"running": {}}), json!({}));
            }
            std::thread::sleep(POLL);
        }
        None
    }

    fn report(&self, phase: &str, is_ready: bool, state: Value, last_state: Value) {
        let container = &self.pod["spec"]["containers"][0];
        let container_status = json!({
            "name": container["name"], "image": container["image"], "imageID": "", "ready": is_ready,
            "restartCount": 0, "state": state, "lastState": last_state,
        });
        let ready = json!({
            "type": "Ready", "status": if is_ready { "True" } else { "False" },
            "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now()),
        });
        let status = json!({"phase": phase, "conditions": [ready], "containerStatuses": [container_status]});
        // A StatefulSet's next pod has the same name.
        let patch = json!({"metadata": {"uid": self.pod["metadata"]["uid"]}, "status": status});
        let _ = self
            .kube
            .try_patch(&format!("{}/status", address("pods", &self.pod)), "kubelet", &patch);
    }
}
