//! A source that is a folder of plain files.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use globset::Glob;

use super::model::Directory;
use crate::config::files::{Documents, Reader, entries_of};
use crate::config::{read_file, sops};
use crate::support::error::with_hint;

const SKIP_MARK: &str = "+argocd:skip-file-rendering";

pub fn files_in(folder: &Path, recurses: bool, depth: usize) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in entries_of(folder, depth)? {
        if !path.is_dir() {
            files.push(path);
        } else if recurses && !path.is_symlink() && !path.ends_with(".git") {
            files.extend(files_in(&path, true, depth + 1)?);
        }
    }
    Ok(files)
}

/// As for Argo CD, `*` crosses folders, and a pattern that can't be read matches nothing.
fn matches(pattern: &str, path: &Path) -> bool {
    Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(path))
}

pub async fn read(folder: &Path, settings: &Directory, reader: Reader<'_>) -> Result<Vec<Documents>> {
    let mut paths = Vec::new();
    for path in files_in(folder, settings.recurse, 0)? {
        let (inside, extension) = (path.strip_prefix(folder)?, path.extension().unwrap_or_default());
        let is_chosen =
            (settings.include.is_empty() || matches(&settings.include, inside)) && !matches(&settings.exclude, inside);
        ensure!(
            !is_chosen || extension != "jsonnet",
            with_hint(
                format!("{} is Jsonnet, which argoboot can't run", inside.display()),
                "print it with a `command` under `manifests`"
            )
        );
        if is_chosen
            && ["yaml", "yml", "json"].iter().any(|known| extension == *known)
            && is_manifest(&read_file(&path)?)
        {
            paths.push(path);
        }
    }
    try_join_all(paths.iter().map(|path| reader.untemplated_file(path))).await
}

/// Argo CD passes over other YAML, such as a file of values.
fn is_manifest(text: &str) -> bool {
    let has_keys = ["apiVersion", "kind"].iter().all(|key| text.contains(key))
        && (text.contains("metadata") || sops::may_be_encrypted(text));
    has_keys && !text.contains(SKIP_MARK)
}
