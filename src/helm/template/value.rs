//! Values with Go's types, since charts can observe them: maps are shared and mutable, and numbers have kinds.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Result, ensure};
use serde_json::Value as Json;

use super::{MAX_OUTPUT_BYTES, format};
use crate::helm::semver::Version;

const MAX_DEPTH: usize = 500;

#[derive(Clone)]
pub enum Value {
    /// No value at all. Its fields are absent too, which is why `(.Values.no).b` works.
    Absent,
    /// A nil held in a map or list. Asking for its fields is an error.
    Nil,
    Bool(bool),
    Int(i64),
    Int64(i64),
    Float(f64),
    Text(Rc<str>),
    /// A string that isn't UTF-8.
    Binary(Rc<[u8]>),
    /// Go's `[]byte`.
    Bytes(Rc<[u8]>),
    List(Rc<List>),
    Map(Rc<Map>),
    Record(Rc<Record>),
    Time(Rc<jiff::Zoned>),
    Version(Rc<Version>),
}

pub struct List {
    pub items: Vec<Value>,
    pub kind: ListKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListKind {
    Any,
    Strings,
    Ints,
    /// An empty list that is written as `null`.
    Nil,
    ApiVersions,
}

pub type Entries = BTreeMap<Rc<str>, Value>;

pub struct Map {
    /// Shared, because Go can see one map under two types.
    pub entries: Rc<RefCell<Entries>>,
    pub kind: MapKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MapKind {
    Any,
    Strings,
    Values,
    Files,
    /// An empty map that is written as `null`.
    Nil,
}

/// A Go struct. Each field has a name in templates and a name in JSON.
pub struct Record {
    pub type_name: &'static str,
    pub fields: Vec<(&'static str, &'static str, Value)>,
}

impl Value {
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(|error| Self::Binary(error.into_bytes().into()), Self::from)
    }

    pub fn list(kind: ListKind, items: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self::List(Rc::new(List {
            items: items.into_iter().map(|item| item.into().stored()).collect(),
            kind,
        }))
    }

    pub fn map<K: Into<Rc<str>>>(kind: MapKind, entries: impl IntoIterator<Item = (K, Value)>) -> Self {
        let entries = entries
            .into_iter()
            .map(|(key, value)| (key.into(), value.stored()))
            .collect();
        Self::Map(Rc::new(Map {
            entries: Rc::new(RefCell::new(entries)),
            kind,
        }))
    }

    pub fn record(type_name: &'static str, fields: Vec<(&'static str, &'static str, Value)>) -> Self {
        Self::Record(Rc::new(Record { type_name, fields }))
    }

    /// The value as a map or list holds it.
    pub fn stored(self) -> Self {
        if matches!(self, Self::Absent) { Self::Nil } else { self }
    }

    /// `.Capabilities`, or its `.APIVersions`.
    pub fn holds_api_list(&self) -> bool {
        match self {
            Self::List(list) => list.kind == ListKind::ApiVersions,
            Self::Record(record) => record.fields.iter().any(|(_, _, value)| value.holds_api_list()),
            _ => false,
        }
    }

    pub fn is_nil(&self) -> bool {
        matches!(self, Self::Absent | Self::Nil)
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::Absent | Self::Nil => false,
            Self::Bool(flag) => *flag,
            Self::Int(whole) | Self::Int64(whole) => *whole != 0,
            Self::Float(float) => *float != 0.0,
            _ => self.length() != Some(0),
        }
    }

    pub fn length(&self) -> Option<usize> {
        match self {
            Self::Text(text) => Some(text.len()),
            Self::Binary(bytes) | Self::Bytes(bytes) => Some(bytes.len()),
            Self::List(list) => Some(list.items.len()),
            Self::Map(map) => Some(map.entries.borrow().len()),
            _ => None,
        }
    }

    /// What `%v` prints.
    pub fn printed(&self) -> Result<Cow<'_, str>> {
        match self {
            Self::Text(text) => Ok(Cow::Borrowed(text)),
            _ => format::plain(self).map(Cow::Owned),
        }
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Absent | Self::Nil => "<nil>",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Int64(_) => "int64",
            Self::Float(_) => "float64",
            Self::Text(_) | Self::Binary(_) => "string",
            Self::Bytes(_) => "[]uint8",
            Self::List(list) => match list.kind {
                ListKind::Any | ListKind::Nil => "[]interface {}",
                ListKind::Strings => "[]string",
                ListKind::Ints => "[]int",
                ListKind::ApiVersions => "common.VersionSet",
            },
            Self::Map(map) => match map.kind {
                MapKind::Any | MapKind::Nil => "map[string]interface {}",
                MapKind::Strings => "map[string]string",
                MapKind::Values => "common.Values",
                MapKind::Files => "engine.files",
            },
            Self::Record(record) => record.type_name,
            Self::Time(_) => "time.Time",
            Self::Version(_) => "*semver.Version",
        }
    }

    pub fn kind_name(&self) -> &'static str {
        match self {
            Self::Absent | Self::Nil => "invalid",
            Self::List(_) | Self::Bytes(_) => "slice",
            Self::Map(_) => "map",
            _ if self.type_name().starts_with('*') => "ptr",
            Self::Record(_) | Self::Time(_) => "struct",
            _ => self.type_name(),
        }
    }

    /// Roughly the bytes that writing the value out would take. Whatever walks a value calls this first, because a
    /// map can contain itself, and shared parts can make a small value expand without bound.
    pub fn measure(&self) -> Result<usize> {
        let mut total = 0;
        self.add_size(&mut total, 0).map(|()| total)
    }

    fn add_size(&self, total: &mut usize, depth: usize) -> Result<()> {
        *total += 16 + depth + self.length().unwrap_or(0);
        ensure!(
            depth <= MAX_DEPTH,
            "a value contains itself, or nests past the limit of {MAX_DEPTH} levels"
        );
        ensure!(*total <= MAX_OUTPUT_BYTES, "a value is past the limit of 64 MiB");
        match self {
            Self::List(list) => {
                for item in &list.items {
                    item.add_size(total, depth + 1)?;
                }
            }
            Self::Map(map) => {
                for (key, value) in map.entries.borrow().iter() {
                    *total += key.len();
                    value.add_size(total, depth + 1)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Go's `reflect.DeepEqual`, on values that were measured.
    pub fn deep_equals(&self, other: &Self) -> bool {
        match (self, other) {
            _ if self.type_name() != other.type_name() => false,
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::Binary(a), Self::Binary(b)) => a == b,
            (Self::List(a), Self::List(b)) => {
                a.items.len() == b.items.len() && a.items.iter().zip(&b.items).all(|(a, b)| a.deep_equals(b))
            }
            (Self::Map(a), Self::Map(b)) => {
                let (a, b) = (a.entries.borrow(), b.entries.borrow());
                a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| a.0 == b.0 && a.1.deep_equals(b.1))
            }
            _ => self.printed().ok() == other.printed().ok(),
        }
    }

    pub fn to_json(&self) -> Result<Json> {
        self.measure()?;
        Ok(self.to_json_unchecked())
    }

    fn to_json_unchecked(&self) -> Json {
        match self {
            Self::Absent | Self::Nil => Json::Null,
            Self::Bool(flag) => Json::Bool(*flag),
            Self::Int(whole) | Self::Int64(whole) => Json::from(*whole),
            Self::Float(float) => Json::from(*float),
            Self::Text(text) => Json::from(&**text),
            Self::Binary(bytes) => Json::from(String::from_utf8_lossy(bytes)),
            Self::Bytes(bytes) => Json::from(data_encoding::BASE64.encode(bytes)),
            Self::List(list) if list.kind == ListKind::Nil => Json::Null,
            Self::List(list) => list.items.iter().map(Self::to_json_unchecked).collect(),
            Self::Map(map) if map.kind == MapKind::Nil => Json::Null,
            Self::Map(map) => map
                .entries
                .borrow()
                .iter()
                .map(|(k, v)| (&**k, v.to_json_unchecked()))
                .collect(),
            Self::Record(record) => record
                .fields
                .iter()
                .map(|(_, k, v)| (*k, v.to_json_unchecked()))
                .collect(),
            Self::Time(time) => Json::from(
                time.strftime("%Y-%m-%dT%H:%M:%S%.f%:z")
                    .to_string()
                    .replace("+00:00", "Z"),
            ),
            Self::Version(version) => Json::from(version.to_string()),
        }
    }
}

impl From<&Json> for Value {
    fn from(json: &Json) -> Self {
        match json {
            Json::Null => Self::Nil,
            Json::Bool(flag) => Self::Bool(*flag),
            Json::Number(n) => n
                .as_i64()
                .map_or_else(|| Self::Float(n.as_f64().unwrap_or_default()), Self::Int64),
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => Self::list(ListKind::Any, items),
            Json::Object(entries) => Self::map(MapKind::Any, entries.iter().map(|(k, v)| (k.as_str(), v.into()))),
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

/// A loop in a template can nest values deeper than the stack, so they are dropped without recursion.
fn drop_flat(mut pending: Vec<Value>) {
    while let Some(value) = pending.pop() {
        match value {
            Value::List(mut list) => {
                if let Some(list) = Rc::get_mut(&mut list) {
                    pending.append(&mut list.items);
                }
            }
            Value::Map(map) if Rc::strong_count(&map) == 1 => pending.extend(map.take_if_last()),
            _ => {}
        }
    }
}

impl Drop for List {
    fn drop(&mut self) {
        drop_flat(std::mem::take(&mut self.items));
    }
}

impl Drop for Map {
    fn drop(&mut self) {
        drop_flat(self.take_if_last());
    }
}

impl Map {
    fn take_if_last(&self) -> Vec<Value> {
        if Rc::strong_count(&self.entries) == 1 {
            self.entries.take().into_values().collect()
        } else {
            Vec::new()
        }
    }
}
