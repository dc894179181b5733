//! A Git repository on loopback, served by `git http-backend`, with a login if a test wants one.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use super::server::{Incoming, Reply, Server};
use super::{Project, base64, node, tools};

pub struct GitServer {
    pub url: String,
    /// The Authorization header that is required.
    login: Arc<Mutex<Option<String>>>,
    _server: Server,
    folder: Project,
}

impl GitServer {
    pub fn start() -> Self {
        let folder = Project::new("");
        folder.write("repo/README", "").tool("git", "init -q -b main repo");
        let login = Arc::<Mutex<Option<String>>>::default();
        let (required, root) = (login.clone(), folder.path(""));
        let server = Server::http(None, move |request| {
            let required = required.lock().unwrap().clone();
            if required.is_some() && required.as_ref() != request.headers.get("authorization") {
                return Some(Reply::new(401, "").with("www-authenticate", "Basic realm=\"git\""));
            }
            run_backend(&root, &request)
        });
        let host = if node::is_isolated() {
            node::ADDRESS
        } else {
            "127.0.0.1"
        };
        let git = Self {
            url: format!("http://{host}:{}/repo", server.port),
            login,
            _server: server,
            folder,
        };
        git.commit(&[]);
        git
    }

    pub fn require_login(&self, username: &str, password: &str) {
        *self.login.lock().unwrap() = Some(format!("Basic {}", base64(format!("{username}:{password}"))));
    }

    /// Writes these files, each a path and its text, and returns the new commit.
    pub fn commit(&self, files: &[(&str, &str)]) -> String {
        for (path, text) in files {
            self.folder.write(&format!("repo/{path}"), text);
        }
        self.folder.tool("git", "-C repo add -A");
        self.folder.tool(
            "git",
            "-C repo -c user.name=test -c user.email=test@invalid commit -q --allow-empty -m change",
        );
        self.folder.tool("git", "-C repo rev-parse HEAD").stdout.trim().into()
    }

    /// Commits a chart, from a folder or an archive, at `path`.
    pub fn commit_chart(&self, path: &str, chart: &str) {
        let archive = std::fs::read(chart).unwrap_or_else(|_| super::pack(chart));
        let unpacked = self.folder.path("unpacked");
        tar::Archive::new(flate2::read::GzDecoder::new(&archive[..]))
            .unpack(&unpacked)
            .unwrap();
        let inner = unpacked.read_dir().unwrap().next().unwrap().unwrap().path();
        std::fs::rename(inner, self.folder.path(&format!("repo/{path}"))).unwrap();
        self.commit(&[]);
    }

    pub fn remove(&self, path: &str) -> String {
        self.folder.tool("git", &format!("-C repo rm -q -r {path}"));
        self.commit(&[])
    }
}

/// One CGI call.
fn run_backend(root: &Path, request: &Incoming) -> Option<Reply> {
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
    let mut backend: Command = tools::sealed(tools::path("git"), root);
    backend
        .arg("http-backend")
        .env("GIT_PROJECT_ROOT", root)
        .env("GIT_HTTP_EXPORT_ALL", "1");
    backend
        .env("REQUEST_METHOD", &request.method)
        .env("PATH_INFO", path)
        .env("QUERY_STRING", query);
    let passed_on = [
        ("content-type", "CONTENT_TYPE"),
        ("content-encoding", "HTTP_CONTENT_ENCODING"),
        ("git-protocol", "GIT_PROTOCOL"),
    ];
    for (header, variable) in passed_on {
        if let Some(value) = request.headers.get(header) {
            backend.env(variable, value);
        }
    }
    let mut child = backend
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    let _ = child.stdin.take()?.write_all(&request.body);
    let output = child.wait_with_output().ok()?.stdout;

    let end_of_head = output.windows(4).position(|bytes| bytes == b"\r\n\r\n")?;
    let mut reply = Reply::new(200, &output[end_of_head + 4..]);
    for line in String::from_utf8_lossy(&output[..end_of_head]).lines() {
        match line.split_once(": ")? {
            ("Status", status) => reply.status = status[..3].parse().ok()?,
            ("Content-Length", _) => {}
            (name, value) => reply = reply.with(name, value),
        }
    }
    Some(reply)
}
