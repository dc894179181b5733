//! A real control plane and a real Argo CD: on loopback, with stand-ins for other pods, or on a real node.
//! The tests, the demo and the benchmark share it, and each uses only a part.
#![allow(dead_code, unused_imports)]

mod audit;
mod aws;
mod charts;
mod cluster;
mod control_plane;
mod etcd;
mod git;
mod hub;
mod kube;
pub mod node;
mod pods;
mod pool;
mod process;
mod project;
pub mod proxy;
pub mod server;
mod stand_ins;
mod terraform;
pub mod tls;
pub mod tools;

use std::time::{Duration, Instant};

pub use audit::{Audit, Request};
pub use aws::{Aws, signed_at};
pub use charts::{ChartRepository, corpus, corpus_chart, fixture, pack};
pub use cluster::{Cluster, Runtime};
pub use control_plane::Settings;
pub use git::GitServer;
pub use hub::Tenant;
pub use kube::{Kube, items, kubeconfig, path as api_path, text};
pub use process::{Daemon, free_port};
pub use project::{Outcome, Project, Running};
pub use stand_ins::{Behaviour, Issuance};
pub use terraform::gitops_bridge;

/// Fails the test if `probe` has nothing within a minute.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(
            started.elapsed() < Duration::from_secs(60),
            "gave up waiting for {what}"
        );
        std::thread::sleep(Duration::from_millis(30));
    }
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    data_encoding::BASE64.encode(bytes.as_ref())
}

pub fn decoded(secret: &serde_json::Value, key: &str) -> String {
    let text = secret["data"][key].as_str().unwrap_or_default();
    String::from_utf8(data_encoding::BASE64.decode(text.as_bytes()).unwrap()).unwrap()
}
