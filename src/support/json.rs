//! Short ways to read loosely typed objects.

use serde_json::{Map, Value};

/// Lookups by JSON pointer, where a missing or mistyped field reads as empty.
pub trait Fields {
    fn at(&self, pointer: &str) -> &Value;

    fn text(&self, pointer: &str) -> &str {
        self.at(pointer).as_str().unwrap_or_default()
    }

    fn number(&self, pointer: &str) -> i64 {
        self.at(pointer).as_i64().unwrap_or_default()
    }

    fn items(&self, pointer: &str) -> &[Value] {
        self.at(pointer).as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self, pointer: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.at(pointer).as_object().into_iter().flatten()
    }

    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.at("/metadata/labels")[key].as_str()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.at("/metadata/annotations")[key].as_str()
    }

    fn is_being_deleted(&self) -> bool {
        self.at("/metadata/deletionTimestamp").is_string()
    }

    fn is_owned_by(&self, owner: &Value) -> bool {
        let references = self.items("/metadata/ownerReferences");
        references.iter().any(|reference| reference["uid"] == owner.uid())
    }

    /// The status condition of this type, or null.
    fn condition(&self, name: &str) -> &Value {
        self.items("/status/conditions")
            .iter()
            .find(|condition| condition["type"] == name)
            .unwrap_or(&Value::Null)
    }

    fn has_condition(&self, name: &str) -> bool {
        self.condition(name)["status"] == "True"
    }

    /// One key of a Secret, decoded. Empty counts as missing.
    fn secret_bytes(&self, key: &str) -> Option<Vec<u8>> {
        data_encoding::BASE64_MIME
            .decode(self.at("/data")[key].as_str()?.as_bytes())
            .ok()
            .filter(|bytes| !bytes.is_empty())
    }

    fn secret_text(&self, key: &str) -> Option<String> {
        String::from_utf8(self.secret_bytes(key)?).ok()
    }
}

impl Fields for Value {
    fn at(&self, pointer: &str) -> &Value {
        self.pointer(pointer).unwrap_or(&Value::Null)
    }
}

/// The map at `path`, made where it is missing or is something else.
pub fn map_at<'v>(value: &'v mut Value, path: &[&str]) -> &'v mut Map<String, Value> {
    match (value, path.split_first()) {
        (Value::Object(map), None) => map,
        (Value::Object(map), Some((key, rest))) => map_at(map.entry(*key).or_insert(Value::Null), rest),
        (other, _) => {
            *other = Map::new().into();
            map_at(other, path)
        }
    }
}

pub fn child_pointer(parent: &str, key: &str) -> String {
    format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
}

pub fn remove_pointer(value: &mut Value, pointer: &str) -> Option<Value> {
    let (parent, key) = pointer.rsplit_once('/')?;
    value
        .pointer_mut(parent)?
        .as_object_mut()?
        .remove(&key.replace("~1", "/").replace("~0", "~"))
}

/// A string as it is, and anything else as JSON.
pub fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

pub fn count_nodes(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(count_nodes).sum::<usize>(),
        Value::Object(entries) => 1 + entries.values().map(count_nodes).sum::<usize>(),
        _ => 1,
    }
}

/// Visits each scalar with its JSON pointer.
pub fn visit_scalars<'v>(value: &'v Value, pointer: &str, visitor: &mut impl FnMut(&str, &'v Value)) {
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                visit_scalars(item, &format!("{pointer}/{index}"), visitor);
            }
        }
        Value::Object(entries) => {
            for (key, entry) in entries {
                visit_scalars(entry, &child_pointer(pointer, key), visitor);
            }
        }
        scalar => visitor(pointer, scalar),
    }
}

/// The value less what Go leaves out when it writes a struct back: nulls, zeros, `false`, and what is empty.
pub fn without_zeros(value: &Value) -> Value {
    match value {
        Value::Object(entries) => {
            let kept = entries
                .iter()
                .map(|(k, v)| (k.clone(), without_zeros(v)))
                .filter(|(_, v)| !v.is_null());
            Some(kept.collect::<Map<String, Value>>())
                .filter(|kept| !kept.is_empty())
                .into()
        }
        Value::Array(items) if !items.is_empty() => items.iter().map(without_zeros).collect(),
        zero if zero.is_array() || *zero == false || *zero == 0 || *zero == "" => Value::Null,
        other => other.clone(),
    }
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    data_encoding::BASE64.encode(bytes.as_ref())
}

pub fn gzip(bytes: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut packed = Vec::new();
    std::io::copy(
        &mut flate2::read::GzEncoder::new(bytes, flate2::Compression::default()),
        &mut packed,
    )?;
    Ok(packed)
}

/// Reads gzipped JSON of up to 64 MiB.
pub fn from_gzip<T: serde::de::DeserializeOwned>(packed: &[u8]) -> anyhow::Result<T> {
    let unpacked = std::io::Read::take(flate2::read::GzDecoder::new(packed), 64 << 20);
    Ok(serde_json::from_reader(std::io::BufReader::new(unpacked))?)
}
