//! One change in a saved plan: enough to tell whether a later one is the same, and nothing that depends on a secret.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json::{Fields, text_of, visit_scalars};
use crate::masking::{MASK, Masker};
use crate::object::{Kind, ObjectId};
use crate::plan::Action;
use crate::plan::diff::FieldChange;

/// A longer old value isn't kept.
const MAX_OLD_VALUE: usize = 200;

/// One change, as a plan has it now.
pub struct Planned<'p> {
    pub id: &'p ObjectId,
    pub action: Action,
    /// What is sent, if anything is.
    pub body: Option<Value>,
    pub fields: &'p [FieldChange],
}

#[derive(Serialize, Deserialize)]
pub struct Reviewed {
    #[serde(flatten)]
    pub id: ObjectId,
    /// `unknown` if a secret decides whether it is made.
    pub action: Action,
    /// The fields that change, each with its old value if that can be shown.
    fields: BTreeMap<String, Option<String>>,
    /// Pointers to the fields that couldn't be foreseen, and so may have any value.
    open: Vec<String>,
    /// Pointers to the texts that have a secret in them.
    masked: Vec<String>,
    /// The SHA-256 of the rest of the object.
    digest: Option<String>,
}

/// A chart's checksum may be over a Secret.
fn is_checksum(value: &Value) -> bool {
    value
        .as_str()
        .is_some_and(|text| text.len() == 64 && hex::decode(text).is_ok())
}

impl Reviewed {
    pub fn new(planned: &Planned<'_>, open: &[String], masker: &Masker) -> Self {
        let mut reviewed = Self {
            id: planned.id.clone(),
            action: planned.action,
            fields: BTreeMap::new(),
            open: open.to_vec(),
            masked: Vec::new(),
            digest: None,
        };
        reviewed.fields = reviewed.known_fields(planned.fields);
        if let Some(body) = &planned.body {
            visit_scalars(body, "", &mut |pointer, scalar| {
                if masker.is_in(scalar) {
                    reviewed.masked.push(pointer.into());
                }
            });
            let public = reviewed.public_part(body, masker).to_string();
            // A secret may be in a key.
            reviewed.digest = Some(crate::cache::digest(public.as_bytes())).filter(|_| masker.find(&public).is_empty());
        }
        reviewed
    }

    fn is_open(&self, pointer: &str) -> bool {
        self.open
            .iter()
            .any(|open| format!("{pointer}/").starts_with(&format!("{open}/")))
    }

    fn known_fields(&self, fields: &[FieldChange]) -> BTreeMap<String, Option<String>> {
        let mut known = BTreeMap::new();
        for field in fields.iter().filter(|field| !self.is_open(&field.pointer)) {
            let before = text_of(&field.before);
            let is_public = before.len() <= MAX_OLD_VALUE && !before.contains(MASK) && !is_checksum(&field.before);
            known.insert(field.path.clone(), Some(before).filter(|_| is_public));
        }
        known
    }

    fn public_part(&self, body: &Value, masker: &Masker) -> Value {
        let (mut public, mut blank) = (body.clone(), self.open.clone());
        visit_scalars(body, "", &mut |pointer, scalar| {
            let is_data = self.id.is(Kind::Secret) && pointer.contains("/data/");
            if is_data || (pointer.contains("/annotations/") && is_checksum(scalar)) {
                blank.push(pointer.into());
            }
        });
        for pointer in &self.masked {
            if let Some(scalar) = public.pointer_mut(pointer) {
                *scalar = masker.mask(&text_of(scalar)).into();
            }
        }
        for pointer in blank {
            if let Some(field) = public.pointer_mut(&pointer) {
                *field = Value::Null;
            }
        }
        public
    }

    /// Words for how the change to this object differs now.
    pub fn difference(&self, now: &Planned<'_>, masker: &Masker) -> Option<String> {
        let is_optional = self.action == Action::Unknown && (now.action != Action::Recreate || self.is_open(""));
        if now.action != self.action && !is_optional {
            let [was, is] = [self.action, now.action].map(|action| serde_json::json!(action).text("").to_owned());
            return Some(format!("its action was `{was}`, and is `{is}` now"));
        }
        let fields = self.known_fields(now.fields);
        for (path, before) in &fields {
            match (self.fields.get(path), before) {
                (None, _) => return Some(format!("{path} would change too")),
                (Some(Some(was)), Some(is)) if was != is => {
                    return Some(format!("{path} was {was} in the cluster, and is {is} now"));
                }
                _ => {}
            }
        }
        if let Some(path) = self.fields.keys().find(|path| !fields.contains_key(*path)) {
            return Some(format!("{path} would no longer change"));
        }
        let digest = now
            .body
            .as_ref()
            .map(|body| crate::cache::digest(self.public_part(body, masker).to_string().as_bytes()));
        if self.digest.is_some() && digest != self.digest {
            return Some("the config gives it other content".into());
        }
        None
    }
}
