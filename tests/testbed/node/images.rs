//! Images, made here since none can be pulled. Each is BusyBox, with links to the testbed's own programs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::super::{Project, tools};

/// For a pod that only has to run.
pub const IDLE_IMAGE: &str = "registry.invalid/idle:v1";
const ARGOCD_NAMES: &str = "argocd argocd-server argocd-repo-server argocd-application-controller \
    argocd-applicationset-controller argocd-notifications";
/// What cert-manager's images run. They aren't packaged, so only ARGOBOOT_TOOLS can have them.
pub const CERT_MANAGER: [&str; 4] = [
    "cert-manager-controller",
    "cert-manager-webhook",
    "cert-manager-cainjector",
    "cert-manager-startupapicheck",
];
const FILES: [(&str, &str); 3] = [
    (
        "etc/passwd",
        "root:x:0:0::/:/bin/sh\nargocd:x:999:999::/home/argocd:/bin/sh\n",
    ),
    // The chart passes a flag that BusyBox's lacks.
    (
        "bin/cp",
        "#!/bin/sh\n[ \"$1\" = --update=none ] && shift && set -- -n \"$@\"\nexec busybox cp \"$@\"\n",
    ),
    // Without SSO settings, Argo CD only looks for it.
    ("bin/dex", "#!/bin/sh\nexec sleep inf\n"),
];

/// The folders that every container has, each with its place there.
pub fn shared_folders() -> Vec<(PathBuf, &'static str)> {
    let mut folders = vec![
        (tools::folder(), "/opt/testbed"),
        ("/usr/lib".into(), "/usr/lib"),
        ("/usr/lib64".into(), "/usr/lib64"),
    ];
    folders.extend(tools::given_folder().map(|folder| (folder, "/opt/given")));
    folders.retain(|(folder, _)| folder.exists());
    folders
}

fn in_container(program: &Path) -> PathBuf {
    for (folder, place) in shared_folders() {
        if let Ok(rest) = program.strip_prefix(folder) {
            return Path::new(place).join(rest);
        }
    }
    panic!("no container can reach {program:?}")
}

/// Those that the chart uses with its default values.
pub fn names_in(chart: &str) -> BTreeSet<String> {
    let rendered = Project::new("").tool("helm", &format!("template {chart}")).stdout;
    let mut names = BTreeSet::new();
    for line in rendered.lines() {
        if let Some(name) = line.trim_start_matches([' ', '-']).strip_prefix("image: ") {
            names.insert(name.trim_matches('"').into());
        }
    }
    names
}

fn add_file(archive: &mut tar::Builder<Vec<u8>>, path: &str, content: &[u8]) {
    archive.append_data(&mut header(content.len()), path, content).unwrap();
}

fn header(size: usize) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(size as u64);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

fn layer() -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    add_file(
        &mut archive,
        "bin/busybox",
        &std::fs::read(tools::path("busybox")).unwrap(),
    );
    for (path, text) in FILES {
        add_file(&mut archive, path, text.as_bytes());
    }
    let mut links: Vec<(String, PathBuf)> =
        vec![("lib".into(), "usr/lib".into()), ("lib64".into(), "usr/lib64".into())];
    for applet in ["sh", "ln", "sleep", "true", "false"] {
        links.push((format!("bin/{applet}"), "busybox".into()));
    }
    let mut programs = vec![("helm", tools::path("helm3"))];
    programs.extend(["git", "kustomize", "redis-server"].map(|name| (name, tools::path(name))));
    programs.extend(ARGOCD_NAMES.split(' ').map(|name| (name, tools::path("argocd"))));
    programs.extend(
        CERT_MANAGER
            .iter()
            .filter_map(|name| Some((*name, tools::given(name)?))),
    );
    for (name, program) in programs {
        links.push((format!("usr/local/bin/{name}"), in_container(&program)));
    }
    for (path, target) in links {
        let mut link = header(0);
        link.set_entry_type(tar::EntryType::Symlink);
        archive.append_link(&mut link, path, target).unwrap();
    }
    archive.into_inner().unwrap()
}

fn settings_of(image: &str) -> Value {
    let program = image.rsplit('/').next().unwrap().split(':').next().unwrap();
    let git_programs = in_container(&tools::path("git")).with_file_name("../libexec/git-core");
    let environment = [
        "PATH=/usr/local/bin:/bin",
        "ARGOCD_GPG_ENABLED=false",
        &format!("GIT_EXEC_PATH={}", git_programs.display()),
    ];
    let mut settings = json!({"User": "999", "Env": environment});
    match program {
        "redis" => settings["Entrypoint"] = json!(["redis-server"]),
        _ if CERT_MANAGER.contains(&program) => settings["Entrypoint"] = json!([program]),
        _ => settings["Cmd"] = json!(["sh", "-c", "trap exit TERM; sleep inf & wait"]),
    }
    settings
}

/// As `docker save` would write it.
pub fn archive(names: &BTreeSet<String>) -> Vec<u8> {
    let (mut archive, layer, mut manifest) = (tar::Builder::new(Vec::new()), layer(), Vec::new());
    add_file(&mut archive, "layer.tar", &layer);
    let files = json!({"type": "layers", "diff_ids": [format!("sha256:{}", hex::encode(Sha256::digest(&layer)))]});
    let architecture = if cfg!(target_arch = "aarch64") {
        "arm64"
    } else {
        "amd64"
    };
    for (index, name) in names.iter().enumerate() {
        let config = json!({"architecture": architecture, "os": "linux", "config": settings_of(name), "rootfs": files});
        add_file(&mut archive, &format!("{index}.json"), config.to_string().as_bytes());
        manifest.push(json!({"Config": format!("{index}.json"), "RepoTags": [name], "Layers": ["layer.tar"]}));
    }
    add_file(&mut archive, "manifest.json", json!(manifest).to_string().as_bytes());
    archive.into_inner().unwrap()
}
