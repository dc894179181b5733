//! Finds the testbed's programs, installing each set from conda-forge or Debian the first time that it is needed.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

const NODE_PACKAGES: &str = "containerd runc containernetworking-plugins busybox-static iptables libip4tc2 libip6tc2 \
    libxtables12 libnftnl11 libmnl0 libnetfilter-conntrack3 libnfnetlink0";
/// Unpacked and not installed, Debian's packages need no root and start no service.
const UNPACK_DEBIAN: &str = r#"
mkdir -p "$0/lists/partial" && cd "$0"
apt() { apt-get -qq -o Dir::State::Lists="$0/lists" -o Dir::Cache="$0/lists" "$@"; }
apt update
apt download "$@"
for package in *.deb; do dpkg -x "$package" .; done
rm -r lists ./*.deb
"#;
const PROGRAM_FOLDERS: [&str; 4] = ["bin", "usr/bin", "usr/sbin", "usr/lib/cni"];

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
        _ if program == "etcd" || program.starts_with("kube") => {
            ("kubernetes", "kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd")
        }
        "containerd" | "ctr" | "runc" | "bridge" | "busybox" | "xtables-nft-multi" => ("debian-node", NODE_PACKAGES),
        "docker-registry" => ("debian-registry", "docker-registry"),
        "coredns" => ("coredns", "coredns"),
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

/// Where programs are installed.
pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("target/testbed")
}

/// The user's own programs, which come first.
pub fn given_folder() -> Option<PathBuf> {
    Some(Path::new(env!("CARGO_MANIFEST_DIR")).join(std::env::var_os("ARGOBOOT_TOOLS")?))
}

pub fn given(program: &str) -> Option<PathBuf> {
    Some(given_folder()?.join(program)).filter(|path| path.exists())
}

pub fn path(program: &str) -> PathBuf {
    if let Some(path) = given(program) {
        return path;
    }
    let (set, packages) = set_of(program);
    let prefix = folder().join(&set);
    if !prefix.join("installed").exists() {
        install(program, &set, &packages);
    }
    let name = if program == "helm3" { "helm" } else { program };
    let mut places = PROGRAM_FOLDERS.iter().map(|place| prefix.join(place).join(name));
    places
        .find(|path| path.exists())
        .unwrap_or_else(|| panic!("{prefix:?} has no {name}"))
}

fn install(program: &str, set: &str, packages: &str) {
    let prefix = folder().join(set);
    std::fs::create_dir_all(folder()).unwrap();
    // Held until this returns, against other threads and other test processes.
    let lock = File::create(folder().join(format!("{set}.lock"))).unwrap();
    lock.lock().unwrap();
    if prefix.join("installed").exists() {
        return;
    }
    drop(std::fs::remove_dir_all(&prefix));
    let (installer, launcher, flags) = if set.starts_with("debian") {
        ("apt-get", "/bin/sh", &["-ec", UNPACK_DEBIAN][..])
    } else {
        let flags = &["create", "-y", "-q", "--override-channels", "-c", "conda-forge", "-p"];
        ("micromamba", "micromamba", &flags[..])
    };
    let advice = format!(
        "the testbed needs {program}. With {installer} it fetches {packages}; or put {program} in a folder, and name that in ARGOBOOT_TOOLS"
    );
    run(
        Command::new(launcher)
            .args(flags)
            .arg(&prefix)
            .args(packages.split(' ')),
        &advice,
    );
    if set == "aws" {
        let pip = ["-m", "pip", "install", "-q", "--no-compile", "moto[server]", "awscli"];
        run(Command::new(prefix.join("bin/python")).args(pip), &advice);
    }
    File::create(prefix.join("installed")).unwrap();
}

fn run(command: &mut Command, advice: &str) {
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
    if super::node::is_isolated() {
        // There is no way out, and the usual folder is read-only.
        command.env("TMPDIR", std::env::temp_dir());
    } else {
        command
            .env("HTTP_PROXY", "http://127.0.0.1:1")
            .env("HTTPS_PROXY", "http://127.0.0.1:1")
            .env("NO_PROXY", "127.0.0.1,localhost,127.0.0.0/8");
    }
    command.stdin(std::process::Stdio::null());
    command
}
