//! Charts for tests, and a repository on loopback that serves them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};

use super::server::{Reply, Server};
use super::tls::Identity;

/// The folder of real charts, which is not part of the project.
pub fn corpus() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(std::env::var("ARGOBOOT_CORPUS").unwrap_or_else(|_| "../shared/corpus".into()))
}

/// `name` is as in `argo-cd-9.4.3`.
pub fn corpus_chart(name: &str) -> String {
    corpus().join(format!("charts/{name}.tgz")).display().to_string()
}

pub fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

pub fn pack(folder: impl AsRef<Path>) -> Vec<u8> {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    // Argo CD looks for the folder that has the chart's name.
    let name = folder.as_ref().file_name().unwrap();
    archive.append_dir_all(name, &folder).unwrap();
    archive.into_inner().unwrap().finish().unwrap()
}

#[derive(Default)]
pub struct Shelf {
    /// Each chart's entries in the index.
    pub entries: BTreeMap<String, String>,
    pub files: BTreeMap<String, Vec<u8>>,
    /// The Authorization header that is required.
    pub login: Option<String>,
    /// Each request's path, and whether it had a login.
    pub requests: Vec<(String, bool)>,
}

pub struct ChartRepository {
    pub url: String,
    pub port: u16,
    pub shelf: Arc<Mutex<Shelf>>,
    _server: Server,
}

impl ChartRepository {
    pub fn start(tls: Option<&Identity>) -> Self {
        let shelf = Arc::<Mutex<Shelf>>::default();
        let shared = shelf.clone();
        let server = Server::http(tls, move |request| {
            let mut shelf = shared.lock().unwrap();
            shelf
                .requests
                .push((request.path.clone(), request.headers.contains_key("authorization")));
            Some(match request.path.as_str() {
                _ if shelf.login.is_some() && shelf.login.as_ref() != request.headers.get("authorization") => {
                    Reply::new(401, "")
                }
                "/index.yaml" => {
                    let entries: String = shelf
                        .entries
                        .iter()
                        .map(|(name, entries)| format!("  {name}:\n{entries}"))
                        .collect();
                    Reply::new(
                        200,
                        format!("apiVersion: v1\nentries:\n{entries}generated: \"2026-01-01T00:00:00Z\"\n"),
                    )
                }
                path => shelf
                    .files
                    .get(path)
                    .map_or(Reply::new(404, ""), |file| Reply::new(200, file.clone())),
            })
        });
        Self {
            url: server.url.clone(),
            port: server.port,
            shelf,
            _server: server,
        }
    }

    pub fn add(&self, name: &str, version: &str, archive: Vec<u8>) -> &Self {
        let (mut shelf, digest) = (self.shelf.lock().unwrap(), hex::encode(Sha256::digest(&archive)));
        let file = format!("{name}-{version}.tgz");
        let entry = format!(
            "  - apiVersion: v2\n    digest: {digest}\n    name: {name}\n    urls:\n    - {file}\n    version: {version}\n"
        );
        shelf.entries.entry(name.into()).or_default().push_str(&entry);
        shelf.files.insert(format!("/{file}"), archive);
        self
    }

    pub fn add_from_corpus(&self, name: &str, version: &str) -> &Self {
        self.add(
            name,
            version,
            std::fs::read(corpus_chart(&format!("{name}-{version}"))).unwrap(),
        )
    }
}
