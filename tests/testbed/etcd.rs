//! etcd, and reaching under the API server to its keys.

use std::collections::BTreeMap;
use std::path::Path;

use reqwest::blocking::Client;
use serde_json::{Value, json};

use super::{Daemon, base64, free_port, items, text};

pub struct Etcd {
    pub port: u16,
    http: Client,
    _process: Daemon,
}

/// Each value and its revision, by its key. Keys and values are in base64, as etcd's JSON has them.
pub struct Contents(BTreeMap<String, (String, String)>);

impl Etcd {
    pub fn start(folder: &Path, http: &Client) -> Self {
        let port = free_port();
        let (clients, peers) = (
            format!("http://127.0.0.1:{port}"),
            format!("http://127.0.0.1:{}", free_port()),
        );
        let flags = format!(
            "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={clients} --advertise-client-urls={clients} --listen-peer-urls={peers}
             --initial-advertise-peer-urls={peers} --initial-cluster=default={peers} --election-timeout=500"
        );
        Self {
            port,
            http: http.clone(),
            _process: Daemon::with_flags("etcd", &flags, folder),
        }
    }

    fn call(&self, method: &str, body: Value) -> Value {
        let request = self.http.post(format!("http://127.0.0.1:{}/v3/kv/{method}", self.port));
        let response = request.body(body.to_string()).send().unwrap();
        serde_json::from_str(&response.error_for_status().unwrap().text().unwrap()).unwrap()
    }

    pub fn put(&self, key: &str, value: &str) {
        self.call("put", json!({"key": base64(key), "value": base64(value)}));
    }

    fn read(&self, is_keys_only: bool) -> Contents {
        let mut contents = BTreeMap::new();
        let range = json!({"key": base64("/registry/"), "range_end": base64("/registry0"), "keys_only": is_keys_only});
        for entry in items(&self.call("range", range), "/kvs") {
            let (value, revision) = (text(entry, "/value"), text(entry, "/mod_revision"));
            contents.insert(text(entry, "/key").into(), (value.into(), revision.into()));
        }
        Contents(contents)
    }

    pub fn contents(&self) -> Contents {
        self.read(false)
    }

    /// Returns whether anything differed. The API server and the controllers see these writes as they do any others.
    pub fn go_back_to(&self, wanted: &mut Contents) -> bool {
        let Contents(now) = self.read(true);
        let mut deletions = Vec::new();
        for key in now.keys().filter(|key| !wanted.0.contains_key(*key)) {
            deletions.push(json!({"request_delete_range": {"key": key}}));
        }
        let mut has_differed = !deletions.is_empty();
        // The most that one transaction may hold.
        for some in deletions.chunks(128) {
            self.call("txn", json!({"success": some}));
        }
        for (key, (value, revision)) in &mut wanted.0 {
            if now.get(key).is_none_or(|(_, current)| current != revision) {
                let reply = self.call("put", json!({"key": key, "value": value}));
                *revision = text(&reply, "/header/revision").into();
                has_differed = true;
            }
        }
        has_differed
    }
}
