//! One object that should exist.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::hook::Hook;
use super::ignore::Pattern;
use crate::config::spec::AppWait;
use crate::k8s::object::{COPIES, Kind, ObjectId};
use crate::secrets::masking::{MASK, Masker};
use crate::state::Check;
use crate::support::json::{Fields, child_pointer};

#[derive(Clone)]
pub struct Object {
    pub id: ObjectId,
    pub body: Value,
    /// The file or template that it came from.
    pub source: String,
    pub role: Role,
    /// What has to hold for it to count as ready.
    pub checks: Vec<Check>,
    /// The fields that are left to a controller, and so keep their live values.
    pub ignored: Vec<Pattern>,
    /// A set of fields that count as ours though `managedFields` may not say so. Those that the body lacks are removed.
    pub claimed_fields: Option<Value>,
    /// Knows the values that its chart generated.
    pub generated: Option<Masker>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Role {
    Resource,
    /// From a chart's `crds/`, which Helm installs before any hook.
    Prerequisite,
    Hook(Hook),
    RootApp(AppWait),
}

impl Object {
    pub fn new(body: Value, source: impl Into<String>) -> Self {
        Self {
            id: ObjectId::of(&body),
            body,
            source: source.into(),
            role: Role::Resource,
            checks: Vec::new(),
            ignored: Vec::new(),
            claimed_fields: None,
            generated: None,
        }
    }

    /// The objects in a document: itself, or a `List`'s items.
    pub fn from_document(mut body: Value, source: &str) -> Result<Vec<Self>> {
        ensure!(body.is_object(), "{source}: a document must be a Kubernetes object");
        if body.text("/kind").ends_with("List") && body.get("items").is_some() {
            let items = if let Value::Array(items) = body["items"].take() {
                items
            } else {
                Vec::new()
            };
            let lists: Result<Vec<Vec<Self>>> = items
                .into_iter()
                .map(|item| Self::from_document(item, source))
                .collect();
            return Ok(lists?.concat());
        }
        Ok(vec![Self::new(body, source)])
    }

    pub fn check_identity(&self) -> Result<()> {
        for (field, value) in [
            ("apiVersion", &self.id.api_version),
            ("kind", &self.id.kind),
            ("metadata.name", &self.id.name),
        ] {
            ensure!(!value.is_empty(), "{}: an object has no {field}", self.source);
        }
        Ok(())
    }

    /// For showing it.
    pub fn hide_secrets(&mut self, masker: &Masker) {
        if self.id.is(Kind::Secret) {
            for key in ["data", "stringData"] {
                let Some(Value::Object(data)) = self.body.get_mut(key) else {
                    continue;
                };
                for value in data.values_mut() {
                    *value = MASK.into();
                }
            }
            for key in COPIES {
                if let Some(copy) = self.body.pointer_mut(&child_pointer("/metadata/annotations", key)) {
                    *copy = MASK.into();
                }
            }
        }
        masker.mask_value(&mut self.body);
    }

    pub fn hook(&self) -> Option<&Hook> {
        if let Role::Hook(hook) = &self.role {
            Some(hook)
        } else {
            None
        }
    }

    /// Hides what this object holds, if it is a Secret, in text that may quote it.
    pub fn scrub(&self, text: &str) -> String {
        let own = Masker::default();
        if self.id.is(Kind::Secret) {
            own.add_data_of(&self.body);
            own.add_all(&self.body["data"]);
        }
        own.mask(text)
    }
}
