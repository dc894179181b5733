//! Where secrets landed in an object. With these, a run that doesn't know a secret, because it has been rotated or
//! because `status` reads none, can find it in the live object and mask it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::k8s::object::{Kind, ObjectId};
use crate::secrets::masking::Masker;
use crate::support::json::{Fields, visit_scalars};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SecretLocation {
    pub pointer: String,
    pub start: usize,
    pub end: usize,
}

impl SecretLocation {
    /// For an object whose record of secrets is lost.
    pub fn anywhere() -> Self {
        Self {
            pointer: String::new(),
            start: 0,
            end: 0,
        }
    }
}

fn text_at(id: &ObjectId, object: &Value, pointer: &str) -> Option<String> {
    match (
        pointer.strip_prefix("/data/").filter(|_| id.is(Kind::Secret)),
        object.at(pointer),
    ) {
        (Some(key), _) => object.secret_text(key),
        (None, Value::Number(number)) => Some(number.to_string()),
        (None, other) => other.as_str().map(String::from),
    }
}

pub fn find(id: &ObjectId, body: &Value, masker: &Masker) -> Vec<SecretLocation> {
    let mut locations = Vec::new();
    if !id.is(Kind::Crd) {
        visit_scalars(body, "", &mut |pointer, _| {
            let ranges = text_at(id, body, pointer)
                .map(|text| masker.find(&text))
                .unwrap_or_default();
            locations.extend(ranges.into_iter().map(|range| SecretLocation {
                pointer: pointer.into(),
                start: range.start,
                end: range.end,
            }));
        });
    }
    locations
}

pub fn learn(id: &ObjectId, locations: &[SecretLocation], live: &Value, masker: &Masker) {
    for location in locations {
        let text = text_at(id, live, &location.pointer).unwrap_or_default();
        if let Some(secret) = text.get(location.start..location.end) {
            masker.add(secret);
        }
    }
}
