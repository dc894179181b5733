//! The top-level `patches`: fields on objects that aren't ours.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::prepare::fold_string_data;
use crate::cluster::Discovery;
use crate::config::Config;
use crate::config::spec::PatchTarget;
use crate::k8s::object::{Kind, ObjectId};
use crate::k8s::strategic_merge;
use crate::support::error::with_hint;
use crate::support::json::{self, Fields};

/// All that the config sets on one object.
pub struct Target {
    pub id: ObjectId,
    /// In order, and without the fields that name the object.
    pub bodies: Vec<Value>,
    /// Where the first of them stands.
    pub source: String,
}

/// With no `discovery`, each target is as the config names it.
pub fn all(config: &Config, discovery: Option<&Discovery>) -> Result<Vec<Target>> {
    let mut targets: Vec<Target> = Vec::new();
    for patch in &config.patches {
        for body in patch.bodies()? {
            let (id, body) = read(patch.target.as_ref(), body, discovery).map_err(|error| patch.place.error(error))?;
            match targets.iter_mut().find(|target| target.id == id) {
                Some(target) => target.bodies.push(body),
                None => targets.push(Target {
                    id,
                    bodies: vec![body],
                    source: patch.place.to_string(),
                }),
            }
        }
    }
    Ok(targets)
}

fn read(target: Option<&PatchTarget>, mut body: Value, discovery: Option<&Discovery>) -> Result<(ObjectId, Value)> {
    ensure!(
        body.is_object(),
        with_hint(
            "a JSON 6902 patch can't be repeated safely on a live object",
            "write the fields as a map, with null for one that should go"
        )
    );
    ensure!(
        body.get(strategic_merge::DIRECTIVE).is_none(),
        "a patch never deletes or replaces its object"
    );
    let mut id = named(target, &body)?;
    if let Some(discovery) = discovery {
        id = served(&id, discovery)?;
    }
    for pointer in ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"] {
        json::remove_pointer(&mut body, pointer);
    }
    if body.entries("/metadata").next().is_none() {
        json::remove_pointer(&mut body, "/metadata");
    }
    ensure!(
        body.get("status").is_none(),
        "`status` belongs to the object's controller"
    );
    ensure!(body.entries("").next().is_some(), "this patch sets nothing");
    ensure!(
        !id.is_custom() || !strategic_merge::has_directive(&body),
        with_hint(
            "a custom resource takes no `$patch`",
            "use null for a field, or give the whole list"
        )
    );
    if id.is(Kind::Secret) && body.get("stringData").is_some() {
        fold_string_data(&mut body);
    }
    Ok((id, body))
}

/// A kind with a group and no version is written `KIND.GROUP`, as for `wait`.
fn named(target: Option<&PatchTarget>, body: &Value) -> Result<ObjectId> {
    let id = match target.cloned() {
        None => ObjectId::of(body),
        Some(target) if target.label_selector.is_some() || target.annotation_selector.is_some() => {
            bail!(with_hint("only a chart's patches take a selector", "name each object"))
        }
        Some(target) => {
            let kind = target.kind.unwrap_or_default();
            let (api_version, kind) = match (target.group.filter(|group| !group.is_empty()), target.version) {
                (Some(group), Some(version)) => (format!("{group}/{version}"), kind),
                (Some(group), None) => (String::new(), format!("{kind}.{group}")),
                (None, _) => (String::new(), kind),
            };
            ObjectId::new(
                &api_version,
                &kind,
                &target.namespace.unwrap_or_default(),
                &target.name.unwrap_or_default(),
            )
        }
    };
    ensure!(
        !id.kind.is_empty() && !id.name.is_empty(),
        with_hint("this patch names no object", "give it `target: {kind: ..., name: ...}`")
    );
    Ok(id)
}

fn served(id: &ObjectId, discovery: &Discovery) -> Result<ObjectId> {
    let resource = discovery
        .find(id)
        .with_context(|| format!("the cluster serves no {}", id.kind))?;
    ensure!(
        !resource.is_namespaced || !id.namespace.is_empty(),
        with_hint(
            format!("a {} is in a namespace", id.kind),
            "add `namespace` to `target`"
        )
    );
    let namespace = if resource.is_namespaced { &id.namespace } else { "" };
    Ok(ObjectId::new(
        &resource.api.api_version,
        &resource.api.kind,
        namespace,
        &id.name,
    ))
}
