//! What `render` prints.

use rayon::prelude::*;
use serde_json::json;

use super::{Document, Output};
use crate::render::Object;
use crate::secrets::masking::Masker;
use crate::yaml::{Dialect, emit};

/// With no `masker`, secrets are shown.
pub fn as_yaml(objects: Vec<Object>, masker: Option<&Masker>) -> Output {
    let documents = objects.into_par_iter().map(|mut object| {
        if let Some(masker) = masker {
            object.hide_secrets(masker);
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
            object.hide_secrets(masker);
        }
    }
    let mut list = json!({"apiVersion": "v1", "kind": "List"});
    list["items"] = objects.into_iter().map(|object| object.body).collect();
    Document(list)
}
