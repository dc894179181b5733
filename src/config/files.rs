//! The values, manifests and apps that the config names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;

use super::renderer::{Renderer, is_template};
use super::source::{Source, read_text, resolve_path};
use super::spec::ObjectSource;
use super::{Place, download, kustomize, sops, tags};
use crate::secrets::masking::Masker;
use crate::support::program;
use crate::yaml::Node;

const MAX_FOLDER_DEPTH: usize = 32;

/// The documents of one file, one inline map, or one program's output.
pub struct Documents {
    pub source: Arc<Source>,
    pub nodes: Vec<Node>,
}

/// What reading files needs from the config.
#[derive(Clone, Copy)]
pub struct Reader<'r> {
    pub folder: &'r Path,
    pub kustomize_options: &'r [String],
    pub masker: &'r Masker,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Holding {
    Values,
    Objects,
}

impl Reader<'_> {
    /// Decrypted and parsed. A template has no documents until `render_templates`.
    pub async fn file(self, path: &Path) -> Result<Documents> {
        let source = sops::open(Source::read(path)?, self.masker).await?;
        let nodes = if is_template(&source) {
            Vec::new()
        } else {
            source.parse()?
        };
        Ok(Documents { source, nodes })
    }

    /// For a file that Argo CD reads too, which knows no Tera.
    pub async fn untemplated_file(self, path: &Path) -> Result<Documents> {
        self.text(Source::read(path)?).await
    }

    /// What it builds, and then its files that are blank, which Kustomize passes over. `name` is what errors call it.
    pub async fn kustomization(self, folder: &Path, name: &str) -> Result<Vec<Documents>> {
        let text = kustomize::build(folder, self.kustomize_options, &[]).await;
        let source = Source::secret(
            &format!("{name} (as built)"),
            text.with_context(|| format!("can't build {name}"))?,
        );
        let nodes = sops::open_each(source.parse()?, &source, self.masker).await?;
        let mut all = vec![Documents { source, nodes }];
        let says_nothing = |line: &str| line.is_empty() || line == "---" || line.starts_with('#');
        for path in kustomize::resource_files(folder) {
            if std::fs::read_to_string(&path).is_ok_and(|text| text.lines().map(str::trim).all(says_nothing)) {
                all.push(Documents {
                    source: Source::read(&path)?,
                    nodes: Vec::new(),
                });
            }
        }
        Ok(all)
    }

    async fn text(self, source: Arc<Source>) -> Result<Documents> {
        let source = sops::open(source, self.masker).await?;
        Ok(Documents {
            nodes: source.parse()?,
            source,
        })
    }

    /// One entry of `values`.
    pub async fn values(self, entry: &Node, config: &Arc<Source>) -> Result<Vec<Documents>> {
        let Some(path) = entry.text() else {
            return Ok(vec![Documents {
                source: config.clone(),
                nodes: vec![entry.clone()],
            }]);
        };
        self.path(path, Holding::Values)
            .await
            .map_err(|error| config.at(entry.at).error(error))
    }

    /// One entry of `manifests` or `apps`.
    pub async fn objects(self, entry: &ObjectSource, place: Place) -> Result<Vec<Documents>> {
        let read = async {
            if let Some((url, sha256)) = entry.url.as_ref().zip(entry.sha256.as_ref()) {
                Ok(vec![
                    self.text(download::pinned(url, sha256, self.masker).await?).await?,
                ])
            } else if let Some(command) = &entry.command {
                Ok(vec![self.text(self.output_of(command).await?).await?])
            } else {
                self.path(entry.path.as_deref().unwrap_or_default(), Holding::Objects)
                    .await
            }
        };
        read.await.map_err(|error| place.error(error))
    }

    async fn output_of(self, command: &[String]) -> Result<Arc<Source>> {
        let (name, arguments) = command.split_first().context("the command is empty")?;
        let output = program::run(&program_path(name), arguments, self.folder, &[])
            .await?
            .output()?;
        Ok(Source::secret(
            &format!("the output of {name}"),
            read_text(output.as_slice())?,
        ))
    }

    async fn path(self, path: &str, holding: Holding) -> Result<Vec<Documents>> {
        let paths = expand(&resolve_path(self.folder, path), holding, 0)?;
        ensure!(
            !paths.is_empty(),
            "the folder {path} has no .yaml, .yml, .json or .tera files"
        );
        let reads = paths.iter().map(|path| async move {
            if path.is_dir() {
                self.kustomization(path, &path.display().to_string()).await
            } else {
                Ok(vec![self.file(path).await?])
            }
        });
        Ok(try_join_all(reads).await?.into_iter().flatten().collect())
    }
}

/// With `~` as the home folder.
pub fn program_path(program: &str) -> String {
    resolve_path(Path::new(""), program).to_string_lossy().into_owned()
}

/// All together, so that the secrets in them are read at once.
pub async fn render_templates<'d>(
    files: impl Iterator<Item = &'d mut Documents>,
    renderer: &mut Renderer,
) -> Result<()> {
    let templates: Vec<&mut Documents> = files
        .filter(|file| file.nodes.is_empty() && is_template(&file.source))
        .collect();
    let code: String = templates
        .iter()
        .map(|file| tags::rewrite(&file.source.text).code)
        .collect();
    renderer.read_secrets(&code).await?;
    for file in templates {
        file.nodes = renderer.render_file(&file.source)?;
    }
    Ok(())
}

/// A file itself, or the files under a folder in order of name. A folder that Kustomize builds stands for itself.
fn expand(path: &Path, holding: Holding, depth: usize) -> Result<Vec<PathBuf>> {
    let folder = if path.is_dir() {
        path.to_owned()
    } else {
        path.with_file_name(".")
    };
    let is_kustomization = |file: PathBuf| path.is_dir() || file.file_name() == path.file_name();
    if holding == Holding::Objects
        && (depth == 0 || path.is_dir())
        && kustomize::file_in(&folder).is_some_and(is_kustomization)
    {
        return Ok(vec![folder]);
    }
    if !path.is_dir() {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let is_wanted = depth == 0 || ["yaml", "yml", "json", "tera"].iter().any(|known| extension == *known);
        return Ok(if is_wanted { vec![path.to_owned()] } else { Vec::new() });
    }
    let mut found = Vec::new();
    for entry in entries_of(path, depth)? {
        if !entry
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
        {
            found.extend(expand(&entry, holding, depth + 1)?);
        }
    }
    Ok(found)
}

/// In order of name. `depth` is how many folders down it is.
pub fn entries_of(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    ensure!(
        depth < MAX_FOLDER_DEPTH,
        "{} nests past the limit of {MAX_FOLDER_DEPTH} folders",
        folder.display()
    );
    let entries = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.with_context(|| format!("can't read {}", folder.display()))?;
    let mut paths: Vec<PathBuf> = entries.iter().map(std::fs::DirEntry::path).collect();
    paths.sort();
    Ok(paths)
}
