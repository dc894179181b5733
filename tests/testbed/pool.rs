//! Control planes that tests use one after another. Starting one takes seconds of CPU, and emptying it takes none.

use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde_json::Value;

use super::control_plane::{ControlPlane, Settings};
use super::etcd::Contents;
use super::{eventually, items, text};

/// Time for a controller to act on what was deleted, such as by making a pod again.
const SETTLING: Duration = Duration::from_millis(100);

static IDLE: Mutex<Vec<Reusable>> = Mutex::new(Vec::new());

pub struct Reusable {
    pub plane: ControlPlane,
    new_contents: Contents,
    new_groups: Vec<String>,
    /// An idle one is never dropped, so this removes its folder when the tests end.
    _janitor: Child,
}

fn api_groups(plane: &ControlPlane) -> Vec<String> {
    let discovery = plane.kube.send(reqwest::Method::GET, "/apis", "", &Value::Null);
    let mut names = Vec::new();
    for group in items(&discovery.unwrap(), "/groups") {
        names.push(text(group, "/name").into());
    }
    names
}

impl Reusable {
    /// Empty, and for the caller alone.
    pub fn take(settings: Settings) -> Self {
        let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(index) = idle.iter().position(|other| other.plane.settings == settings) {
            return idle.remove(index);
        }
        drop(idle);
        let plane = ControlPlane::start(settings);
        let janitor = Command::new("/bin/sh")
            .args(["-c", r#"trap '' INT; read _; sleep 0.2; rm -rf "$0""#])
            .arg(plane.folder())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        Self {
            new_contents: plane.etcd.contents(),
            new_groups: api_groups(&plane),
            plane,
            _janitor: janitor.unwrap(),
        }
    }

    /// Leaves exactly the objects that it had when it was new.
    pub fn empty(&mut self) {
        eventually("the cluster to be empty", || {
            if self.plane.etcd.go_back_to(&mut self.new_contents) {
                std::thread::sleep(SETTLING);
                return None;
            }
            (api_groups(&self.plane) == self.new_groups).then_some(())
        });
    }

    pub fn give_back(mut self) {
        // These belong to one test.
        if self.plane.settings.token_webhook.is_some() || self.plane.settings.client_ca.is_some() {
            return;
        }
        self.empty();
        std::fs::write(self.plane.audit_log(), "").unwrap();
        IDLE.lock().unwrap_or_else(PoisonError::into_inner).push(self);
    }
}
