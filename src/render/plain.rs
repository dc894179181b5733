//! `manifests` and `apps`: objects as the user wrote them.

use anyhow::Result;

use super::hook::{Event, Hook};
use super::{Object, Role};
use crate::config::{Config, Documents};
use crate::error::with_hint;
use crate::json::map_at;
use crate::yaml::{Kind, Node, Numbers};

/// Maps whose values are always text, wherever they stand.
const TEXT_MAPS: [&str; 4] = ["labels", "annotations", "matchLabels", "nodeSelector"];

/// The output of `helm template` has delete and test hooks in it, and applying an uninstaller would run it.
pub fn manifests(config: &Config) -> Result<Vec<Object>> {
    let installs = |event: &Event| {
        matches!(event, Event::PreInstall | Event::PostInstall | Event::PreUpgrade | Event::PostUpgrade)
    };
    let mut all = config.manifests.iter().map(|file| objects(file, |_| Ok(()))).collect::<Result<Vec<_>>>()?.concat();
    all.retain(|object| Hook::of(&object.body).is_none_or(|hook| hook.events.iter().any(installs)));
    Ok(all)
}

pub fn apps(config: &Config) -> Result<Vec<Object>> {
    let mut apps = Vec::new();
    for (entry, file) in config.apps.iter().flat_map(|entry| entry.files.iter().map(move |file| (entry, file))) {
        apps.extend(objects(file, |app| {
            anyhow::ensure!(
                app.id.known_kind().is_argocd_resource(),
                with_hint(
                    format!("{} is not an Application, ApplicationSet or AppProject", app.id),
                    "other objects go under `manifests`"
                )
            );
            if app.id.namespace.is_empty() {
                app.id.namespace = config.namespace().into();
                map_at(&mut app.body, &["metadata"]).insert("namespace".into(), config.namespace().into());
            }
            app.role = Role::RootApp(entry.wait);
            Ok(())
        })?);
    }
    Ok(apps)
}

pub(super) fn objects(file: &Documents, adjust: impl Fn(&mut Object) -> Result<()>) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for mut node in file.nodes.iter().filter(|node| !node.is_null()).cloned() {
        let place = file.source.at(node.at);
        keep_text(&mut node);
        let body = node.into_json(Numbers::Integer).map_err(|error| file.source.error(error))?;
        for mut object in Object::from_document(body, &place.to_string())? {
            object.check_identity()?;
            adjust(&mut object).map_err(|error| place.error(error))?;
            objects.push(object);
        }
    }
    Ok(objects)
}

/// Where Kubernetes takes only text, a scalar that looks like a number or a boolean is kept as typed.
fn keep_text(node: &mut Node) {
    fn as_text(node: &mut Node) {
        match &node.kind {
            Kind::Plain(text) if !node.is_null() && !node.is_merge_key() => node.kind = Kind::Text(text.clone()),
            Kind::Exact(number) => node.kind = Kind::Text(number.to_string()),
            _ => {}
        }
    }
    let holds_text = node.get("kind").and_then(Node::text).is_some_and(|kind| ["ConfigMap", "Secret"].contains(&kind));
    match &mut node.kind {
        Kind::List(items) => items.iter_mut().for_each(keep_text),
        Kind::Map(entries) => {
            for (key, value) in entries {
                match (key.text().unwrap_or_default(), &mut value.kind) {
                    // Chart values, which Helm will read by its own rules.
                    ("valuesObject", _) => continue,
                    ("targetRevision" | "revision", Kind::Plain(text)) if text.contains('.') => as_text(value),
                    ("targetRevision", _) => as_text(value),
                    ("metadata", Kind::Map(fields)) => {
                        fields
                            .iter_mut()
                            .filter(|(k, _)| matches!(k.text(), Some("name" | "namespace")))
                            .for_each(|(_, v)| as_text(v));
                    }
                    ("env" | "parameters", Kind::List(items)) => {
                        items.iter_mut().filter_map(|item| item.get_mut("value")).for_each(as_text);
                    }
                    (name, Kind::Map(pairs))
                        if TEXT_MAPS.contains(&name) || (holds_text && ["data", "stringData"].contains(&name)) =>
                    {
                        pairs.iter_mut().flat_map(|(key, value)| [key, value]).for_each(as_text);
                    }
                    _ => {}
                }
                keep_text(value);
            }
        }
        _ => {}
    }
}
