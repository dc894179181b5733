//! A source's `kustomize` settings. Argo CD edits them into the kustomization file, so that is done to a copy.

use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use super::model::{AppSource, Kustomize};
use super::{Variables, directory};
use crate::config::files::{Documents, Reader, entries_of};
use crate::config::{Source, kustomize};
use crate::support::json::{Fields, map_at, without_zeros};

pub(super) async fn build(
    root: &Path,
    folder: &Path,
    source: &AppSource,
    variables: &Variables,
    reader: Reader<'_>,
) -> Result<Vec<Documents>> {
    let Some(settings) = &source.kustomize else {
        return reader.kustomization(folder, &source.path).await;
    };
    let file = kustomize::file_in(folder).with_context(|| format!("{} has no kustomization file", source.path))?;
    let mut kustomization = Source::read(&file)?.first_value()?;
    edit(&mut kustomization, settings, variables, folder)?;

    let mirror = kustomize::private_folder()?;
    copy_in_place(root, folder, mirror.path())?;
    std::fs::write(mirror.path().join(file.strip_prefix(root)?), kustomization.to_string())?;
    reader
        .kustomization(&mirror.path().join(folder.strip_prefix(root)?), &source.path)
        .await
}

/// Copies `folder`, with links to all that is around it, so that its bases are found.
fn copy_in_place(root: &Path, folder: &Path, mirror: &Path) -> Result<()> {
    std::fs::create_dir_all(mirror.join(folder.strip_prefix(root)?))?;
    for parent in folder.ancestors().skip(1).take_while(|parent| parent.starts_with(root)) {
        for neighbour in entries_of(parent, 0)?
            .into_iter()
            .filter(|path| !folder.starts_with(path))
        {
            symlink(&neighbour, mirror.join(neighbour.strip_prefix(root)?))?;
        }
    }
    for file in directory::files_in(folder, true, 0)? {
        let copy = mirror.join(file.strip_prefix(root)?);
        std::fs::create_dir_all(copy.parent().unwrap_or(mirror))?;
        std::fs::copy(&file, copy)?;
    }
    Ok(())
}

fn edit(kustomization: &mut Value, settings: &Kustomize, variables: &Variables, folder: &Path) -> Result<()> {
    let fields = map_at(kustomization, &[]);
    for (key, text) in [
        ("namePrefix", &settings.name_prefix),
        ("nameSuffix", &settings.name_suffix),
        ("namespace", &settings.namespace),
    ] {
        if let Some(text) = text.as_deref().filter(|text| !text.is_empty()) {
            fields.insert(key.into(), text.into());
        }
    }
    for image in &settings.images {
        let mut entry = image_entry(&variables.substitute(image)?);
        let known = fields.get("images").map_or(&[][..], |images| images.items(""));
        let before = known
            .iter()
            .find(|other| other["name"] == entry["name"])
            .unwrap_or(&Value::Null);
        // A star keeps what the kustomization says.
        for (key, value) in map_at(&mut entry, &[]).iter_mut().filter(|(_, value)| *value == "*") {
            *value = before[key].clone();
        }
        add_to_list(fields, "images", without_zeros(&entry));
    }
    for replicas in &settings.replicas {
        let count: u32 = replicas
            .count
            .parse()
            .context("a `count` of replicas must be a whole number")?;
        add_to_list(fields, "replicas", json!({"name": replicas.name, "count": count}));
    }
    for patch in &settings.patches {
        add_to_list(fields, "patches", patch.clone());
    }
    for component in &settings.components {
        if !settings.ignore_missing_components || folder.join(component).exists() {
            add_to_list(fields, "components", component.as_str().into());
        }
    }
    let mut labels = Map::new();
    for (key, text) in &settings.common_labels {
        labels.insert(key.clone(), variables.substitute(text)?.into());
    }
    if !labels.is_empty() {
        let (in_selectors, in_templates) = (!settings.label_without_selector, settings.label_include_templates);
        add_to_list(
            fields,
            "labels",
            json!({"pairs": labels, "includeSelectors": in_selectors, "includeTemplates": in_templates}),
        );
    }
    for (key, text) in &settings.common_annotations {
        let text = if settings.common_annotations_envsubst {
            variables.substitute(text)?
        } else {
            text.clone()
        };
        map_at(kustomization, &["commonAnnotations"]).insert(key.clone(), text.into());
    }
    Ok(())
}

/// An entry with a name replaces any other of that name.
fn add_to_list(fields: &mut Map<String, Value>, key: &str, entry: Value) {
    let mut entries = fields.get(key).and_then(Value::as_array).cloned().unwrap_or_default();
    entries.retain(|other| *other != entry && (entry["name"].is_null() || other["name"] != entry["name"]));
    entries.push(entry);
    fields.insert(key.into(), entries.into());
}

/// From `[OLD=]NAME[:TAG][@DIGEST]`.
fn image_entry(text: &str) -> Value {
    let (old, new) = text.split_once('=').unwrap_or(("", text));
    let (rest, digest) = new.split_once('@').unwrap_or((new, ""));
    let (name, tag) = rest
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .unwrap_or((rest, ""));
    let (matched, renamed) = if old.is_empty() { (name, "") } else { (old, name) };
    without_zeros(&json!({"name": matched, "newName": renamed, "newTag": tag, "digest": digest}))
}
