//! A function's arguments, checked as strictly as Go checks them.

use std::borrow::Cow;
use std::rc::Rc;

use anyhow::{Error, Result, anyhow};

use super::Host;
use crate::helm::template::value::{Map, MapKind, Value};

pub struct Call<'a, 'w> {
    pub host: &'a mut Host<'w>,
    pub arguments: &'a [Value],
}

pub fn wrong_type(expected: &str, value: &Value) -> Error {
    anyhow!("wrong type for value; expected {expected}; got {}", value.type_name())
}

impl<'a> Call<'a, '_> {
    pub fn get(&self, index: usize) -> Result<&'a Value> {
        self.arguments
            .get(index)
            .ok_or_else(|| anyhow!("an argument is missing"))
    }

    pub fn from(&self, index: usize) -> &'a [Value] {
        self.arguments.get(index..).unwrap_or_default()
    }

    /// An argument that will be walked whole, paid for by its size.
    pub fn measured(&mut self, index: usize) -> Result<&'a Value> {
        let value = self.get(index)?;
        self.host.spend(value.measure()? / 32).map(|()| value)
    }

    pub fn text(&self, index: usize) -> Result<&'a str> {
        match self.get(index)? {
            Value::Text(text) => Ok(text),
            Value::Binary(_) => Err(anyhow!("argoboot doesn't support bytes that aren't UTF-8 here")),
            other => Err(wrong_type("string", other)),
        }
    }

    /// A string argument that need not be UTF-8.
    pub fn bytes(&self, index: usize) -> Result<&'a [u8]> {
        match self.get(index)? {
            Value::Binary(bytes) => Ok(bytes),
            _ => self.text(index).map(str::as_bytes),
        }
    }

    pub fn int(&self, index: usize) -> Result<i64> {
        match self.get(index)? {
            Value::Int(number) => Ok(*number),
            other => Err(wrong_type("int", other)),
        }
    }

    pub fn count(&self, index: usize) -> Result<usize> {
        usize::try_from(self.int(index)?).map_err(|_| anyhow!("the count is negative"))
    }

    pub fn list(&self, index: usize) -> Result<&'a [Value]> {
        match self.get(index)? {
            Value::List(list) => Ok(&list.items),
            other => Err(wrong_type("a list", other)),
        }
    }

    pub fn map(&self, index: usize) -> Result<Rc<Map>> {
        match self.get(index)? {
            Value::Map(map) if !matches!(map.kind, MapKind::Strings | MapKind::Files) => Ok(map.clone()),
            Value::Absent => Ok(Rc::new(Map {
                entries: Default::default(),
                kind: MapKind::Nil,
            })),
            other => Err(wrong_type("map[string]interface {}", other)),
        }
    }

    pub fn maps(&self, first: usize) -> Result<Vec<Rc<Map>>> {
        (first..self.arguments.len()).map(|index| self.map(index)).collect()
    }
}

/// Any value as text, as Sprig's `toString` makes it.
pub fn to_text(value: &Value) -> Result<Cow<'_, str>> {
    match value {
        Value::Bytes(bytes) => Ok(Cow::Borrowed(std::str::from_utf8(bytes)?)),
        other => other.printed(),
    }
}
