//! Finds the testbed's programs, installing each set from conda-forge the first time that it is needed.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The version of Argo CD that the testbed runs.
pub fn argocd_version() -> String {
    std::env::var("ARGOBOOT_ARGOCD").unwrap_or_else(|_| "3.3.2".into())
}

/// The folder of a program's set, and the set's packages.
fn set_of(program: &str) -> (String, String) {
    let (set, packages) = match program {
        "argocd" => {
            return (
                format!("argocd-{}", argocd_version()),
                format!("argocd-cli={}", argocd_version()),
            );
        }
        "redis-server" | "git" | "kustomize" | "openssl" => ("argocd-helpers", "redis-server git kustomize openssl"),
        "etcd" | "kube-apiserver" | "kube-controller-manager" | "kubectl" => {
            ("kubernetes", "kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd")
        }
        "sops" | "age-keygen" => ("sops", "go-sops age"),
        "helm" => ("helm-4", "kubernetes-helm=4.2.0"),
        "helmfile" => ("helmfile", "helmfile=1.5.2 kubernetes-helm=4.2.0"),
        "helm3" => ("helm-3", "kubernetes-helm=3.19.0"),
        "terraform" => (
            "terraform",
            "terraform terraform-provider-helm=3.1.2 terraform-provider-kubernetes",
        ),
        "moto_server" | "aws" | "python" => ("aws", "python=3.12 pip"),
        "tofu" => ("opentofu", "opentofu"),
        "jq" | "curl" => ("scripts", "jq curl"),
        "actionlint" => ("actionlint", "actionlint"),
        other => panic!("{other} is not one of the testbed's programs"),
    };
    (set.into(), packages.into())
}

pub fn path(program: &str) -> PathBuf {
    let given = std::env::var_os("ARGOBOOT_TOOLS").map(|folder| Path::new(&folder).join(program));
    if let Some(path) = given.filter(|path| path.exists()) {
        return path;
    }
    let (set, packages) = set_of(program);
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/testbed");
    let prefix = root.join(&set);
    std::fs::create_dir_all(&root).unwrap();
    // Held until this returns, against other threads and other test processes.
    let lock = File::create(root.join(format!("{set}.lock"))).unwrap();
    lock.lock().unwrap();
    if !prefix.join("installed").exists() {
        drop(std::fs::remove_dir_all(&prefix));
        let mut create = Command::new("micromamba");
        create
            .args(["create", "-y", "-q", "--override-channels", "-c", "conda-forge", "-p"])
            .arg(&prefix)
            .args(packages.split(' '));
        install(create, program, &packages);
        if set == "aws" {
            let mut pip = Command::new(prefix.join("bin/python"));
            pip.args(["-m", "pip", "install", "-q", "moto[server]", "awscli"]);
            install(pip, program, "moto[server] awscli");
        }
        File::create(prefix.join("installed")).unwrap();
    }
    prefix
        .join("bin")
        .join(if program == "helm3" { "helm" } else { program })
}

fn install(mut command: Command, program: &str, packages: &str) {
    let advice = format!(
        "the testbed needs {program}. Install micromamba, which then fetches {packages}, or put {program} in a folder and name that in ARGOBOOT_TOOLS"
    );
    let output = command.output().unwrap_or_else(|_| panic!("{advice}"));
    assert!(
        output.status.success(),
        "{advice}\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

/// A command that inherits nothing, and can't find its way off loopback.
pub fn sealed(program: impl AsRef<std::ffi::OsStr>, home: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("HOME", home)
        .env("PATH", "")
        .env("TZ", "UTC")
        .current_dir(home);
    command
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
        .env("CHECKPOINT_DISABLE", "1");
    command
        .env("HTTP_PROXY", "http://127.0.0.1:1")
        .env("HTTPS_PROXY", "http://127.0.0.1:1")
        .env("NO_PROXY", "127.0.0.1,localhost,127.0.0.0/8");
    command.stdin(std::process::Stdio::null());
    command
}
