//! Builds with the `kustomize` program, or else with the one inside kubectl.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use super::source::{Source, read_text};
use crate::support::error::with_hint;
use crate::support::json::Fields;
use crate::support::program;

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// The kustomization file in `folder`, if it has one.
pub fn file_in(folder: &Path) -> Option<PathBuf> {
    FILE_NAMES
        .iter()
        .map(|name| folder.join(name))
        .find(|path| path.is_file())
}

/// The local files that the kustomization in `folder`, or a base of it, lists as resources.
pub fn resource_files(folder: &Path) -> BTreeSet<PathBuf> {
    let (mut found, mut pending) = (BTreeSet::new(), vec![folder.to_owned()]);
    while let Some(path) = pending.pop() {
        // A remote base is no path here.
        let Ok(path) = path.canonicalize() else { continue };
        if found.insert(path.clone())
            && let Some(file) = file_in(&path)
            && let Ok(kustomization) = Source::read(&file).and_then(|source| source.first_value())
        {
            for key in ["/resources", "/bases", "/components"] {
                pending.extend(kustomization.items(key).iter().map(|entry| path.join(entry.text(""))));
            }
        }
    }
    found.retain(|path| path.is_file());
    found
}

/// `input` is what `/dev/stdin` gives.
pub async fn build(folder: &Path, options: &[String], input: &[u8]) -> Result<String> {
    let (program, command) = if program::exists("kustomize") {
        ("kustomize", "build")
    } else if program::exists("kubectl") {
        ("kubectl", "kustomize")
    } else {
        bail!(with_hint(
            "this needs Kustomize, and neither kustomize nor kubectl is installed",
            "install one of them"
        ));
    };
    let mut arguments = vec![command, ".", "--enable-helm"];
    arguments.extend(options.iter().map(String::as_str));
    read_text(
        program::run(program, &arguments, folder, input)
            .await?
            .output()?
            .as_slice(),
    )
}

/// For files that may hold a secret. It is removed when dropped.
pub fn private_folder() -> Result<TempDir> {
    let folder = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o700))
        .tempdir();
    folder.context("can't make a folder for Kustomize")
}
