//! What `render` prints.

use rayon::prelude::*;
use serde_json::{Value, json};

use super::{Document, Output};
use crate::masking::{self, MASK};
use crate::object::Kind;
use crate::render::Object;
use crate::yaml::{Dialect, emit};

fn hide_secrets(object: &mut Object) {
    for key in ["data", "stringData"].into_iter().filter(|_| object.id.is(Kind::Secret)) {
        let values =
            object.body.get_mut(key).and_then(Value::as_object_mut).into_iter().flat_map(|data| data.values_mut());
        values.for_each(|value| *value = MASK.into());
    }
    masking::known().mask_value(&mut object.body);
}

pub fn as_yaml(objects: Vec<Object>, shows_secrets: bool) -> Output {
    let documents = objects.into_par_iter().map(|mut object| {
        if !shows_secrets {
            hide_secrets(&mut object);
        }
        format!("---\n# Source: {}\n{}", object.source.replace('\n', " "), emit(&object.body, Dialect::Unfolded))
    });
    let text = documents.collect::<Vec<String>>().concat();
    // A secret can be a key too.
    if shows_secrets { Output(text) } else { Output::masked(&text) }
}

pub fn as_list(mut objects: Vec<Object>, shows_secrets: bool) -> Document {
    objects.iter_mut().filter(|_| !shows_secrets).for_each(hide_secrets);
    let mut list = json!({"apiVersion": "v1", "kind": "List"});
    list["items"] = objects.into_iter().map(|object| object.body).collect();
    Document(list)
}
