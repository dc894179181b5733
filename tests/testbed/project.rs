//! A user's folder, and running programs in it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Cluster, eventually, tools};

pub struct Project {
    folder: TempDir,
    pub environment: Vec<(String, String)>,
    pub binary: PathBuf,
}

pub struct Running {
    pub child: Child,
    outputs: [PathBuf; 2],
}

#[derive(Debug)]
pub struct Outcome {
    /// None if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    pub fn new(config: &str) -> Self {
        // An example is given no path to the binary, and runs as the binary itself.
        let built =
            option_env!("CARGO_BIN_EXE_argoboot").map_or_else(|| std::env::current_exe().unwrap(), PathBuf::from);
        let binary = std::env::var_os("ARGOBOOT_BINARY").map_or(built, PathBuf::from);
        let project = Self {
            folder: tempfile::tempdir().unwrap(),
            environment: Vec::new(),
            binary,
        };
        if !config.is_empty() {
            project.write("argoboot.yaml", config);
        }
        project
    }

    pub fn on(cluster: &Cluster, config: &str) -> Self {
        let project = Self::new(config);
        project.aim_at(cluster, &cluster.url);
        project
    }

    /// `server` is the cluster's URL, or a proxy's.
    pub fn aim_at(&self, cluster: &Cluster, server: &str) {
        self.write(
            ".kube/config",
            cluster
                .kubeconfig(server, json!({"token": "argoboot-token"}))
                .to_string(),
        );
    }

    /// One kubeconfig with a context for each of these. The last is the current one.
    pub fn aim_at_all(&self, clusters: &[(&str, &Cluster)]) {
        let mut config = json!({"apiVersion": "v1", "kind": "Config", "clusters": [], "users": [], "contexts": []});
        for (name, cluster) in clusters {
            let text = cluster
                .kubeconfig(&cluster.url, json!({"token": "argoboot-token"}))
                .to_string();
            let own: Value = serde_json::from_str(&text.replace("\"test\"", &format!("\"{name}\""))).unwrap();
            ["clusters", "users", "contexts"]
                .iter()
                .for_each(|key| config[key].as_array_mut().unwrap().push(own[key][0].clone()));
            config["current-context"] = (*name).into();
        }
        self.write(".kube/config", config.to_string());
    }

    /// The folder is the home folder too.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn script(&self, name: &str, body: &str) -> String {
        self.write(name, format!("#!/bin/sh\nPATH=/usr/bin:/bin\n{body}\n"));
        std::fs::set_permissions(self.path(name), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        self.path(name).display().to_string()
    }

    /// A chart folder with one template.
    pub fn chart(&self, name: &str, version: &str, template: &str) -> &Self {
        self.write(
            &format!("{name}/Chart.yaml"),
            format!("apiVersion: v2\nname: {name}\nversion: {version}\n"),
        );
        self.write(&format!("{name}/templates/all.yaml"), template)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    #[track_caller]
    pub fn edit(&self, name: &str, old: &str, new: &str) -> &Self {
        assert!(self.read(name).contains(old), "{name} has no {old:?}");
        self.write(name, self.read(name).replace(old, new))
    }

    pub fn append(&self, name: &str, text: &str) -> &Self {
        self.write(name, self.read(name) + text)
    }

    pub fn set(&mut self, variable: &str, value: &str) -> &mut Self {
        self.environment.push((variable.into(), value.into()));
        self
    }

    /// Puts these of the testbed's programs, and no others, on the PATH.
    pub fn with_programs(&mut self, programs: &[&str]) -> &mut Self {
        let folder = self.path(".bin");
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir(&folder).unwrap();
        for program in programs {
            std::os::unix::fs::symlink(tools::path(program), folder.join(program.trim_end_matches('3'))).unwrap();
        }
        self.set("PATH", &folder.display().to_string())
    }

    /// Encrypts files in place, and leaves the key where SOPS looks for it.
    pub fn encrypt(&self, flags: &str, files: &[&str]) {
        if !self.path("key.txt").exists() {
            self.tool("age-keygen", "-o key.txt");
            self.write(".config/sops/age/keys.txt", self.read("key.txt"));
        }
        let recipient = self.tool("age-keygen", "-y key.txt").stdout;
        for file in files {
            self.tool(
                "sops",
                &format!("--encrypt --age {recipient} {flags} --in-place {file}"),
            );
        }
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = tools::sealed(program.as_ref(), self.folder.path());
        command.envs(self.environment.iter().cloned());
        command
    }

    pub fn start(&self, command: &mut Command) -> Running {
        static RUNS: AtomicUsize = AtomicUsize::new(0);
        let run = RUNS.fetch_add(1, Ordering::Relaxed);
        std::fs::create_dir_all(self.path(".output")).unwrap();
        let outputs = ["out", "err"].map(|stream| self.path(&format!(".output/{run}.{stream}")));
        let child = command
            .stdout(File::create(&outputs[0]).unwrap())
            .stderr(File::create(&outputs[1]).unwrap())
            .spawn()
            .unwrap();
        Running { child, outputs }
    }

    /// argoboot, with arguments that are split at spaces.
    pub fn spawn(&self, arguments: &str) -> Running {
        self.start(self.command(&self.binary).args(arguments.split_whitespace()))
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        self.spawn(arguments).finish()
    }

    #[track_caller]
    pub fn up(&self) -> Outcome {
        self.run("up --timeout 1m").exits(0)
    }

    /// One of the testbed's programs, which has to succeed.
    #[track_caller]
    pub fn tool(&self, program: &str, arguments: &str) -> Outcome {
        self.start(self.command(tools::path(program)).args(arguments.split_whitespace()))
            .finish()
            .exits(0)
    }
}

impl Running {
    fn so_far(&self) -> Outcome {
        let [stdout, stderr] = self
            .outputs
            .clone()
            .map(|path| String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned());
        Outcome {
            code: None,
            stdout,
            stderr,
        }
    }

    /// Returns once it has said this, and is still running.
    #[track_caller]
    pub fn wait_to_say(&mut self, text: &str) {
        eventually(text, || {
            assert!(
                self.child.try_wait().unwrap().is_none(),
                "it ended before saying {text:?}:\n{}",
                self.so_far()
            );
            self.so_far().stderr.contains(text).then_some(())
        });
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("/bin/sh")
                .args(["-c", &format!("kill -{name} {}", self.child.id())])
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn finish(mut self) -> Outcome {
        Outcome {
            code: self.child.wait().unwrap().code(),
            ..self.so_far()
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
    }
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit status {code}:\n{self}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "expected {text:?} in:\n{self}"
        );
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "didn't expect {text:?} in:\n{self}"
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("stdout is not one JSON document ({error}):\n{self}"))
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let code = self.code.map_or("none".into(), |code| code.to_string());
        write!(
            f,
            "exit status: {code}\n--- stdout\n{}--- stderr\n{}",
            self.stdout, self.stderr
        )
    }
}
