//! What `render` prints.

use rayon::prelude::*;
use serde_json::{Value, json};

use super::{Document, Output};
use crate::json::child_pointer;
use crate::masking::{MASK, Masker};
use crate::object::{COPIES, Kind};
use crate::render::Object;
use crate::yaml::{Dialect, emit};

fn hide_secrets(object: &mut Object, masker: &Masker) {
    if object.id.is(Kind::Secret) {
        for key in ["data", "stringData"] {
            let Some(Value::Object(data)) = object.body.get_mut(key) else {
                continue;
            };
            for value in data.values_mut() {
                *value = MASK.into();
            }
        }
        for key in COPIES {
            if let Some(copy) = object.body.pointer_mut(&child_pointer("/metadata/annotations", key)) {
                *copy = MASK.into();
            }
        }
    }
    masker.mask_value(&mut object.body);
}

/// With no `masker`, secrets are shown.
pub fn as_yaml(objects: Vec<Object>, masker: Option<&Masker>) -> Output {
    let documents = objects.into_par_iter().map(|mut object| {
        if let Some(masker) = masker {
            hide_secrets(&mut object, masker);
        }
        format!(
            "---\n# Source: {}\n{}",
            object.source.replace('\n', " "),
            emit(&object.body, Dialect::Unfolded)
        )
    });
    let text = documents.collect::<Vec<String>>().concat();
    if masker.is_some() {
        Output::new(text)
    } else {
        Output::verbatim(text)
    }
}

pub fn as_list(mut objects: Vec<Object>, masker: Option<&Masker>) -> Document {
    if let Some(masker) = masker {
        for object in &mut objects {
            hide_secrets(object, masker);
        }
    }
    let mut list = json!({"apiVersion": "v1", "kind": "List"});
    list["items"] = objects.into_iter().map(|object| object.body).collect();
    Document(list)
}
