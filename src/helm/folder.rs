//! Reads a chart folder, leaving out what its `.helmignore` names.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use globset::{GlobBuilder, GlobMatcher};

use super::Files;
use super::archive::Allowance;

const MAX_DEPTH: usize = 64;

struct Rule {
    glob: GlobMatcher,
    /// In Helm this ignores everything else, unlike git's `!`.
    is_negated: bool,
    folders_only: bool,
    whole_path: bool,
}

pub fn read(root: &Path) -> Result<Files> {
    let ignore_file = root.join(".helmignore");
    let text = if ignore_file.exists() {
        fs::read_to_string(ignore_file)?
    } else {
        String::new()
    };
    let lines = text
        .trim_start_matches('\u{feff}')
        .lines()
        .map(str::trim)
        .chain(["templates/.?*"]);
    let rules: Result<Vec<Rule>> = lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(rule)
        .collect();
    let mut files = Files::new();
    walk(
        root,
        "",
        &rules.context(".helmignore")?,
        &mut files,
        &mut Allowance::default(),
    )?;
    Ok(files)
}

fn rule(line: &str) -> Result<Rule> {
    ensure!(!line.contains("**"), "Helm doesn't support `**` in {line:?}");
    let pattern = line.trim_start_matches('!').trim_end_matches('/');
    Ok(Rule {
        glob: GlobBuilder::new(pattern.trim_start_matches('/'))
            .literal_separator(true)
            .build()?
            .compile_matcher(),
        is_negated: line.starts_with('!'),
        folders_only: line.ends_with('/'),
        whole_path: pattern.contains('/'),
    })
}

fn walk(folder: &Path, prefix: &str, rules: &[Rule], files: &mut Files, allowance: &mut Allowance) -> Result<()> {
    ensure!(
        prefix.matches('/').count() < MAX_DEPTH,
        "{prefix} nests past the limit of {MAX_DEPTH} folders"
    );
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let path = format!("{prefix}{name}");
        let metadata = fs::metadata(entry.path()).with_context(|| path.clone())?;
        let matches = |rule: &Rule| {
            (metadata.is_dir() || !rule.folders_only) && rule.glob.is_match(if rule.whole_path { &path } else { &name })
        };
        if rules.iter().any(|rule| matches(rule) != rule.is_negated) {
            continue;
        }
        allowance.take(metadata.len())?;
        if metadata.is_dir() {
            walk(&entry.path(), &format!("{path}/"), rules, files, allowance)?;
        } else {
            ensure!(metadata.is_file(), "{path} is not a regular file");
            files.insert(path.clone(), fs::read(entry.path()).context(path)?);
        }
    }
    Ok(())
}
