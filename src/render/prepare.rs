//! Makes an object fit for server-side apply, and leaves out what belongs to controllers.

use anyhow::{Result, bail};
use serde_json::{Map, Value};

use super::ignore::Pattern;
use super::{Object, checks, repeated_items};
use crate::cluster::Discovery;
use crate::config::spec::Ignore;
use crate::k8s::object::{Kind, OWNER_LABEL};
use crate::support::error::with_hint;
use crate::support::json::{self, Fields, map_at};

const SERVER_FIELDS: [&str; 6] = [
    "resourceVersion",
    "uid",
    "generation",
    "creationTimestamp",
    "managedFields",
    "selfLink",
];

#[derive(Clone, Copy)]
pub struct Setting<'s> {
    pub bootstrap: &'s str,
    /// For namespaced objects that name none.
    pub namespace: &'s str,
    pub is_argocd: bool,
    pub ignored: &'s [Ignore],
    pub discovery: &'s Discovery,
}

impl<'s> Setting<'s> {
    /// For objects that no chart's settings apply to.
    pub fn plain(bootstrap: &'s str, namespace: &'s str, discovery: &'s Discovery) -> Self {
        Self {
            bootstrap,
            namespace,
            is_argocd: false,
            ignored: &[],
            discovery,
        }
    }
}

/// Returns warnings.
pub fn prepare(object: &mut Object, setting: &Setting<'_>) -> Result<Vec<String>> {
    object.check_identity()?;
    let Some(resource) = setting.discovery.exact(&object.id) else {
        bail!(unknown_kind(object, setting.discovery))
    };
    let (id, body) = (&mut object.id, &mut object.body);
    let metadata = map_at(body, &["metadata"]);
    metadata.retain(|key, _| key != "namespace" && !SERVER_FIELDS.contains(&key.as_str()));
    if !resource.is_namespaced {
        id.namespace.clear();
    } else {
        if id.namespace.is_empty() {
            id.namespace = setting.namespace.into();
        }
        metadata.insert("namespace".into(), id.namespace.as_str().into());
    }
    map_at(body, &["metadata", "labels"]).insert(OWNER_LABEL.into(), setting.bootstrap.into());

    let kind = id.known_kind();
    let text_maps = [
        "/metadata/labels",
        "/metadata/annotations",
        "/spec/template/metadata/labels",
        "/spec/template/metadata/annotations",
    ];
    let data_maps: &[&str] = if matches!(kind, Kind::Secret | Kind::ConfigMap) {
        &["/data", "/stringData"]
    } else {
        &[]
    };
    for pointer in text_maps.iter().chain(data_maps) {
        if let Some(map) = body.pointer_mut(pointer) {
            as_text_map(map);
        }
    }
    if kind == Kind::Secret {
        fold_string_data(body);
    }
    object.ignored = leave_to_controllers(body, kind);
    for rule in setting.ignored {
        if rule.kind.as_ref().is_none_or(|kind| *kind == id.kind)
            && rule.name.as_ref().is_none_or(|name| *name == id.name)
        {
            object
                .ignored
                .extend(rule.fields.iter().map(|field| Pattern::new(field)));
        }
    }
    for pattern in &object.ignored {
        pattern.remove_from(body);
    }
    match kind {
        Kind::Crd => drop_nulls(&mut body["metadata"]),
        _ => drop_nulls(body),
    }
    let warnings = repeated_items::resolve(object)?;
    object.checks = checks::inferred(object, setting.is_argocd);
    Ok(warnings)
}

fn unknown_kind(object: &Object, discovery: &Discovery) -> anyhow::Error {
    let id = &object.id;
    let nearest = crate::support::suggest::nearest(
        &id.kind,
        discovery.resources.iter().map(|resource| resource.api.kind.as_str()),
    );
    let advice = match discovery
        .resources
        .iter()
        .find(|resource| Some(resource.api.kind.as_str()) == nearest)
    {
        Some(resource) => format!(
            "did you mean {} {}? If not, ",
            resource.api.api_version, resource.api.kind
        ),
        None => String::new(),
    };
    let what = format!("{} {}", id.api_version, id.kind);
    with_hint(
        format!(
            "{}: the cluster doesn't serve {what}, and no CRD in the config adds it",
            object.source
        ),
        format!("{advice}add the chart that has its CRD to `charts`"),
    )
}

fn as_text_map(map: &mut Value) {
    for value in map.as_object_mut().into_iter().flat_map(Map::values_mut) {
        match value {
            Value::Null => *value = "".into(),
            Value::Bool(_) | Value::Number(_) => *value = value.to_string().into(),
            _ => {}
        }
    }
}

/// The server stores `stringData` under `data`, so applied as it is, a removed key would never go away.
pub(super) fn fold_string_data(secret: &mut Value) {
    if let Some(Value::Object(plain)) = json::remove_pointer(secret, "/stringData") {
        let encoded = plain.into_iter().map(|(key, text)| {
            (
                key,
                text.as_str().map_or(text.clone(), |text| json::base64(text).into()),
            )
        });
        map_at(secret, &["data"]).extend(encoded);
    }
    if secret.entries("/data").next().is_none() {
        json::remove_pointer(secret, "/data");
    }
}

/// Removes what is no setting, and returns the fields that a controller fills.
fn leave_to_controllers(body: &mut Value, kind: Kind) -> Vec<Pattern> {
    json::remove_pointer(body, "/status");
    let is_injected = body
        .entries("/metadata/annotations")
        .any(|(key, _)| key.starts_with("cert-manager.io/inject-"));
    let left_out = match kind {
        Kind::Application => Some("/operation"),
        Kind::ClusterRole if body["aggregationRule"].is_object() => Some("/rules"),
        Kind::Service if body.at("/spec/clusterIP") == "" => Some("/spec/clusterIP"),
        _ => None,
    };
    if let Some(pointer) = left_out {
        json::remove_pointer(body, pointer);
    }
    let bundle_holders: Vec<String> = match kind {
        Kind::Webhooks => (0..body.items("/webhooks").len())
            .map(|index| format!("/webhooks/{index}/clientConfig"))
            .collect(),
        Kind::Crd => vec!["/spec/conversion/webhook/clientConfig".into()],
        Kind::ApiService => vec!["/spec".into()],
        _ => Vec::new(),
    };
    let mut filled = Vec::new();
    for holder in bundle_holders {
        let pointer = format!("{holder}/caBundle");
        let text = body.text(&pointer);
        let bundle = data_encoding::BASE64_MIME.decode(text.as_bytes()).unwrap_or_default();
        let is_real = text.len() > 100 || bundle.starts_with(b"-----BEGIN");
        if is_injected || (body.pointer(&pointer).is_some() && !is_real) {
            filled.push(Pattern::new(&pointer));
        }
    }
    filled
}

/// To apply, a null is a claim on the field. In chart values that an object carries, it removes a default, and stays.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(entries) => {
            entries.retain(|_, inner| !inner.is_null());
            for (key, inner) in entries {
                if key != "valuesObject" && key != "values" {
                    drop_nulls(inner);
                }
            }
        }
        Value::Array(items) => {
            for item in items {
                drop_nulls(item);
            }
        }
        _ => {}
    }
}
