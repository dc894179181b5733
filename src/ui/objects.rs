//! What `render` prints.

use rayon::prelude::*;
use serde_json::{Value, json};

use super::{Document, Output};
use crate::masking::{self, MASK};
use crate::object::Kind;
use crate::render::Object;
use crate::yaml::{Dialect, emit};

fn hide_secrets(object: &mut Object) {
    if object.id.is(Kind::Secret) {
        for key in ["data", "stringData"] {
            let Some(Value::Object(data)) = object.body.get_mut(key) else {
                continue;
            };
            for value in data.values_mut() {
                *value = MASK.into();
            }
        }
    }
    masking::known().mask_value(&mut object.body);
}

pub fn as_yaml(objects: Vec<Object>, shows_secrets: bool) -> Output {
    let documents = objects.into_par_iter().map(|mut object| {
        if !shows_secrets {
            hide_secrets(&mut object);
        }
        format!(
            "---\n# Source: {}\n{}",
            object.source.replace('\n', " "),
            emit(&object.body, Dialect::Unfolded)
        )
    });
    let text = documents.collect::<Vec<String>>().concat();
    // A secret can be a key too.
    if shows_secrets {
        Output(text)
    } else {
        Output::masked(&text)
    }
}

pub fn as_list(mut objects: Vec<Object>, shows_secrets: bool) -> Document {
    if !shows_secrets {
        for object in &mut objects {
            hide_secrets(object);
        }
    }
    let mut list = json!({"apiVersion": "v1", "kind": "List"});
    list["items"] = objects.into_iter().map(|object| object.body).collect();
    Document(list)
}
