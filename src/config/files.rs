//! The values, manifests and apps that the config names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::renderer::{Renderer, is_template};
use super::source::{Source, resolve_path};
use super::tags;
use crate::yaml::{Kind, Node};

const MAX_FOLDER_DEPTH: usize = 32;

/// The rendered documents of one file, or of one inline map.
pub struct Documents {
    pub source: Arc<Source>,
    pub nodes: Vec<Node>,
}

/// For each entry of a list in the config, the documents that it names.
pub type Listed = Vec<Vec<Documents>>;

/// Reads several lists together, so that all the secrets in their templates are read at once.
pub async fn load(lists: Vec<Option<&Node>>, renderer: &mut Renderer) -> Result<Vec<Listed>> {
    let read_list = |list: Option<&Node>| match list.map(|list| &list.kind) {
        Some(Kind::List(entries)) => entries.iter().map(|entry| read_entry(entry, renderer)).collect(),
        _ => Ok(Listed::new()),
    };
    let mut listed: Vec<Listed> = lists.into_iter().map(read_list).collect::<Result<_>>()?;
    let templates = listed
        .iter()
        .flatten()
        .flatten()
        .filter(|file| file.nodes.is_empty() && is_template(&file.source));
    let code: String = templates.map(|file| tags::rewrite(&file.source.text).code).collect();
    renderer.read_secrets(&code).await?;
    for file in listed
        .iter_mut()
        .flatten()
        .flatten()
        .filter(|file| file.nodes.is_empty())
    {
        file.nodes = renderer.render_file(&file.source)?;
    }
    Ok(listed)
}

fn read_entry(entry: &Node, renderer: &Renderer) -> Result<Vec<Documents>> {
    let Some(path) = entry.text() else {
        return Ok(vec![Documents {
            source: renderer.source.clone(),
            nodes: vec![entry.clone()],
        }]);
    };
    let read = || -> Result<Vec<Documents>> {
        let paths = expand(&resolve_path(&renderer.folder, path), 0)?;
        ensure!(
            !paths.is_empty(),
            "the folder {path} has no .yaml, .yml, .json or .tera files"
        );
        paths
            .iter()
            .map(|path| {
                Ok(Documents {
                    source: Source::read(path)?,
                    nodes: Vec::new(),
                })
            })
            .collect()
    };
    read().map_err(|error| renderer.source.at(entry.at).error(error))
}

/// A file itself, or the files under a folder in order of name.
fn expand(path: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let is_wanted = depth == 0 || ["yaml", "yml", "json", "tera"].iter().any(|known| extension == *known);
        return Ok(if is_wanted { vec![path.to_owned()] } else { Vec::new() });
    }
    ensure!(
        depth < MAX_FOLDER_DEPTH,
        "{} nests past the limit of {MAX_FOLDER_DEPTH} folders",
        path.display()
    );
    let entries = path.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut entries = entries.with_context(|| format!("can't read {}", path.display()))?;
    entries.retain(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    entries.sort_by_key(std::fs::DirEntry::file_name);
    Ok(entries
        .iter()
        .map(|entry| expand(&entry.path(), depth + 1))
        .collect::<Result<Vec<_>>>()?
        .concat())
}
