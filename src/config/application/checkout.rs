//! The Git work tree that stands for an Application's repository.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::model::AppSource;
use crate::config::Config;
use crate::config::spec::ApplicationFile;
use crate::support::error::with_hint;
use crate::support::program;

pub struct Checkout {
    /// None if the file is in no work tree.
    root: Option<PathBuf>,
    /// The repositories that it is a checkout of, or none if it can be taken for any.
    remotes: BTreeSet<String>,
    /// How many repositories the Application reads from Git.
    wanted: usize,
}

/// The part of a Git URL that names the repository, whatever the protocol and the host's alias.
fn repository_path(url: &str) -> Option<String> {
    let path = match url.trim().split_once("://") {
        Some(("file", _)) => return None,
        Some((_, rest)) => rest.split_once('/')?.1,
        None => url.trim().split_once(':')?.1,
    };
    Some(path.trim_matches('/').trim_end_matches(".git").to_lowercase())
}

fn remotes_of(root: &Path) -> BTreeSet<String> {
    let settings = std::fs::read_to_string(root.join(".git/config")).unwrap_or_default();
    let urls = settings
        .lines()
        .filter_map(|line| line.trim().strip_prefix("url")?.trim_start().strip_prefix('='));
    urls.filter_map(repository_path).collect()
}

/// A branch moves, and a pull request's checkout is of another, so only these can be held against the files.
fn is_commit_or_version(revision: &str) -> bool {
    let is_commit = revision.len() >= 7 && revision.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_version = revision
        .trim_start_matches('v')
        .split('.')
        .filter(|part| part.parse::<u64>().is_ok())
        .count()
        >= 2;
    is_commit || revision.starts_with("refs/tags/") || (is_version && !revision.contains(['*', 'x']))
}

impl Checkout {
    pub fn new(config: &Config, entry: &ApplicationFile, sources: &[&AppSource]) -> Self {
        let in_git = sources.iter().filter(|source| source.remote_chart().is_none());
        let wanted: BTreeSet<Option<String>> = in_git.map(|source| repository_path(&source.repo_url)).collect();
        let root = match &entry.root {
            Some(root) => config.resolve_path(root).join(".").canonicalize().ok(),
            None => {
                let file = config.resolve_path(&entry.path).canonicalize().unwrap_or_default();
                file.ancestors()
                    .skip(1)
                    .find(|folder| folder.join(".git").exists())
                    .map(Path::to_owned)
            }
        };
        let is_vouched_for = entry.root.is_some() && wanted.len() == 1;
        let remotes = root
            .as_deref()
            .filter(|_| !is_vouched_for)
            .map(remotes_of)
            .unwrap_or_default();
        Self {
            root,
            remotes,
            wanted: wanted.len(),
        }
    }

    pub fn root(&self) -> Result<&Path> {
        let hint = "name the repository's top folder, as in `application: {path: ..., root: .}`";
        self.root
            .as_deref()
            .ok_or_else(|| with_hint("this source is in Git, and there is no checkout to read it from", hint))
    }

    /// `path` starts at `base`, or with a slash at the top of the repository.
    pub async fn resolve(&self, source: &AppSource, base: &Path, path: &str) -> Result<PathBuf> {
        let root = self.root()?;
        let is_ours = repository_path(&source.repo_url).is_some_and(|name| self.remotes.contains(&name));
        ensure!(
            is_ours || (self.remotes.is_empty() && self.wanted == 1),
            with_hint(
                format!(
                    "this source is in {}, and the checkout isn't known to be that repository",
                    source.repo_url
                ),
                "if it is the Application's only one, name its checkout with `root`"
            )
        );
        let mut inside = PathBuf::new();
        for part in base.join(path).components() {
            match part {
                Component::Normal(name) => inside.push(name),
                Component::ParentDir if !inside.pop() => bail!("{path} is outside the repository"),
                _ => {}
            }
        }
        let found = root.join(&inside);
        ensure!(
            found.canonicalize().ok().is_none_or(|real| real.starts_with(root)),
            "{path} is a link to outside the repository"
        );

        let revision = source.target_revision.as_str();
        if is_commit_or_version(revision) && !revision.starts_with('-') {
            let arguments = ["diff", "--quiet", revision, "--", &found.to_string_lossy()];
            ensure!(
                program::run("git", &arguments, root, &[])
                    .await
                    .is_ok_and(|finished| !finished.has_failed()),
                with_hint(
                    format!(
                        "Argo CD will sync {path} at {revision}, and `git diff` doesn't show that the checkout has the same"
                    ),
                    "check that revision out, or name a checkout of it with `root`"
                )
            );
        }
        Ok(found)
    }
}
