//! The units that aren't charts. These are cheap enough to build on each run.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};

use super::hook::Hook;
use super::{Object, Role};
use crate::argocd::spoke::Accesses;
use crate::argocd::{clusters, repositories};
use crate::config::{Config, Documents, Manifest};
use crate::state::{HookEvent, UnitId};
use crate::support::error::with_hint;
use crate::support::json::{Fields, map_at};
use crate::yaml::{Kind, Node};

pub type Sections = Vec<(UnitId, Vec<Object>)>;

pub fn all(config: &Config, spokes: &Accesses) -> Result<Sections> {
    for name in UnitId::SECTIONS.map(String::from) {
        if config.spec.charts.contains_key(&name) {
            let hint = format!("use another key, with `release: {name}`");
            return Err(config
                .place(&["charts", &name])
                .error(with_hint(anyhow!("`{name}` names a section"), hint)));
        }
    }
    let as_objects = |manifests: Vec<Manifest>| -> Vec<Object> {
        manifests
            .into_iter()
            .map(|manifest| Object::new(manifest.body, manifest.place.to_string()))
            .collect()
    };
    let mut sections = vec![
        (UnitId::Manifests, manifests(config)?),
        (UnitId::Repositories, as_objects(repositories::secrets(config)?)),
        (UnitId::Clusters, as_objects(clusters::secrets(config, spokes)?)),
        (UnitId::Apps, apps(config)?),
    ];
    sections.retain(|(_, objects)| !objects.is_empty());
    Ok(sections)
}

/// The names of the files that have no object, by section.
pub fn empty_files(config: &Config) -> BTreeMap<UnitId, Vec<String>> {
    let mut files: Vec<(UnitId, &Documents)> = config.manifests.iter().map(|file| (UnitId::Manifests, file)).collect();
    for (key, spec) in config.releases() {
        let unit = UnitId::Release(super::release::identity(key, spec));
        files.extend(config.contents(key).objects.iter().map(|file| (unit.clone(), file)));
    }
    let apps = config
        .apps
        .iter()
        .flat_map(|entry| &entry.files)
        .map(|file| (UnitId::Apps, file));
    // kubectl prints an empty List when it finds nothing.
    let is_empty = |node: &Node| {
        node.is_null()
            || node
                .get("items")
                .is_some_and(|items| items.is_null() || matches!(&items.kind, Kind::List(items) if items.is_empty()))
    };
    let mut empty: BTreeMap<UnitId, Vec<String>> = BTreeMap::new();
    for (section, file) in files
        .into_iter()
        .chain(apps)
        .filter(|(_, file)| file.nodes.iter().all(is_empty))
    {
        // The rest of the path depends on where the command is run.
        let name = file.source.name.rsplit('/').next().unwrap_or_default();
        empty.entry(section).or_default().push(name.into());
    }
    empty
}

fn objects_in(manifest: Manifest) -> Result<Vec<Object>> {
    let objects = Object::from_document(manifest.body, &manifest.place.to_string())?;
    // A hook with a `generateName` gets its name later.
    let is_hook = |object: &&Object| {
        ["helm.sh/hook", "argocd.argoproj.io/hook"]
            .iter()
            .any(|key| object.body.annotation(key).is_some())
    };
    for object in objects.iter().filter(|object| !is_hook(object)) {
        object.check_identity()?;
    }
    Ok(objects)
}

pub fn objects_of(files: &[Documents]) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for file in files {
        for manifest in file.manifests()? {
            objects.extend(objects_in(manifest)?);
        }
    }
    Ok(objects)
}

fn manifests(config: &Config) -> Result<Vec<Object>> {
    let mut objects = objects_of(&config.manifests)?;
    // The output of `helm template` has delete and test hooks in it, and applying an uninstaller would run it.
    let installs = |event: &HookEvent| HookEvent::INSTALL.contains(event) || HookEvent::UPGRADE.contains(event);
    objects.retain(|object| Hook::of(&object.body).is_none_or(|hook| hook.events.iter().any(installs)));
    Ok(objects)
}

fn apps(config: &Config) -> Result<Vec<Object>> {
    let mut apps = Vec::new();
    for entry in &config.apps {
        for file in &entry.files {
            for manifest in file.manifests()? {
                let place = manifest.place.clone();
                for app in objects_in(manifest)? {
                    let app = root_app(app, config.namespace()).map_err(|error| place.error(error))?;
                    apps.push(Object {
                        role: Role::RootApp(entry.wait),
                        ..app
                    });
                }
            }
        }
    }
    Ok(apps)
}

fn root_app(mut app: Object, default_namespace: &str) -> Result<Object> {
    if !app.id.known_kind().is_argocd_resource() {
        let message = format!("{} is not an Application, ApplicationSet or AppProject", app.id);
        return Err(with_hint(message, "other objects go under `manifests`"));
    }
    if app.id.namespace.is_empty() {
        app.id.namespace = default_namespace.into();
        map_at(&mut app.body, &["metadata"]).insert("namespace".into(), default_namespace.into());
    }
    Ok(app)
}
