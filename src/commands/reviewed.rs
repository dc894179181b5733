//! One change in a saved plan: enough to tell whether a later one is the same, and nothing that depends on a secret.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::k8s::object::{Kind, ObjectId};
use crate::plan::Action;
use crate::plan::diff::FieldChange;
use crate::secrets::masking::{MASK, Masker};
use crate::support::json::{Fields, text_of, visit_scalars};

/// A longer old value isn't kept.
const MAX_OLD_VALUE: usize = 200;

/// One change, as a plan has it now.
pub struct Planned<'p> {
    pub id: ObjectId,
    pub action: Action,
    /// What is sent, if anything is.
    pub body: Option<Value>,
    pub fields: &'p [FieldChange],
}

impl Planned<'_> {
    pub fn new(id: &ObjectId, action: Action, body: Option<Value>) -> Self {
        Self {
            id: id.clone(),
            action,
            body,
            fields: &[],
        }
    }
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
    /// Whether a key has a secret in it, and so is masked for the digest.
    masks_keys: bool,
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
            masks_keys: false,
        };
        reviewed.fields = reviewed.known_fields(planned.fields, masker);
        if let Some(body) = &planned.body {
            visit_scalars(body, "", &mut |pointer, scalar| {
                if masker.is_in(scalar) {
                    reviewed.masked.push(pointer.into());
                }
            });
            reviewed.masks_keys = !masker.find(&reviewed.public_part(body, masker).to_string()).is_empty();
            reviewed.digest = Some(reviewed.digest_of(body, masker));
        }
        for text in [&mut reviewed.id.name, &mut reviewed.id.namespace]
            .into_iter()
            .chain(&mut reviewed.open)
            .chain(&mut reviewed.masked)
        {
            *text = masker.mask(text);
        }
        reviewed
    }

    /// The file has no secret in a name either.
    pub fn is_for(&self, id: &ObjectId, masker: &Masker) -> bool {
        self.id.kind == id.kind
            && self.id.group() == id.group()
            && masker.mask(&self.id.to_string()) == masker.mask(&id.to_string())
    }

    fn digest_of(&self, body: &Value, masker: &Masker) -> String {
        let public = self.public_part(body, masker).to_string();
        crate::support::cache::digest(if self.masks_keys { masker.mask(&public) } else { public }.as_bytes())
    }

    fn is_open(&self, pointer: &str) -> bool {
        self.open
            .iter()
            .any(|open| format!("{pointer}/").starts_with(&format!("{open}/")))
    }

    fn known_fields(&self, fields: &[FieldChange], masker: &Masker) -> BTreeMap<String, Option<String>> {
        let mut known = BTreeMap::new();
        for field in fields.iter().filter(|field| !self.is_open(&field.pointer)) {
            let before = text_of(&field.before);
            let is_public = before.len() <= MAX_OLD_VALUE && !before.contains(MASK) && !is_checksum(&field.before);
            known.insert(masker.mask(&field.path), Some(before).filter(|_| is_public));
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
        // The fields of an update are checked below, and a hook by its digest.
        let is_checked = matches!(now.action, Action::Update | Action::Repair) || self.digest.is_some();
        let is_optional = self.action == Action::Unknown && (is_checked || self.is_open(""));
        if now.action != self.action && !is_optional {
            let [was, is] = [self.action, now.action].map(|action| serde_json::json!(action).text("").to_owned());
            return Some(format!("its action was `{was}`, and is `{is}` now"));
        }
        let fields = self.known_fields(now.fields, masker);
        let reviewed: BTreeMap<String, &Option<String>> = self
            .fields
            .iter()
            .map(|(path, before)| (masker.mask(path), before))
            .collect();
        for (path, before) in &fields {
            match (reviewed.get(path), before) {
                (None, _) => return Some(format!("{path} would change too")),
                (Some(Some(was)), Some(is)) if was != is => {
                    return Some(format!("{path} was {was} in the cluster, and is {is} now"));
                }
                _ => {}
            }
        }
        if let Some(path) = reviewed.keys().find(|path| !fields.contains_key(*path)) {
            return Some(format!("{path} would no longer change"));
        }
        let digest = now.body.as_ref().map(|body| self.digest_of(body, masker));
        if self.digest.is_some() && digest != self.digest {
            return Some("the config gives it other content".into());
        }
        None
    }
}
