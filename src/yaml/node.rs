//! The parsed tree, and its conversion to JSON.

use serde_json::{Map, Number, Value};

use super::{Error, Resolved, format_float, resolve};

/// A line and a column, both counted from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub kind: Kind,
    pub at: Position,
}

#[derive(Clone, Debug)]
pub enum Kind {
    /// An unquoted scalar as typed. Whoever reads it decides whether it is text.
    Plain(String),
    Text(String),
    /// A number that a template put in. It keeps its digits even where Helm would make a float of it.
    Exact(Number),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

/// How unquoted numbers are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Numbers {
    /// All as floats, as Helm reads values.
    Float,
    /// Whole numbers as integers, as Kubernetes reads manifests.
    Integer,
}

impl Node {
    pub fn from_json(value: Value, at: Position) -> Self {
        let kind = match value {
            Value::Null => Kind::Plain("null".into()),
            Value::Bool(flag) => Kind::Plain(flag.to_string()),
            Value::Number(number) => Kind::Exact(number),
            Value::String(text) => Kind::Text(text),
            Value::Array(items) => Kind::List(items.into_iter().map(|item| Self::from_json(item, at)).collect()),
            Value::Object(entries) => Kind::Map(
                entries
                    .into_iter()
                    .map(|(k, v)| {
                        (
                            Self {
                                kind: Kind::Text(k),
                                at,
                            },
                            Self::from_json(v, at),
                        )
                    })
                    .collect(),
            ),
        };
        Self { kind, at }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Plain(text) | Kind::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.kind, Kind::Plain(text) if resolve(text) == Resolved::Null)
    }

    pub fn is_merge_key(&self) -> bool {
        matches!(&self.kind, Kind::Plain(text) if text == "<<")
    }

    pub fn entries(&self) -> &[(Node, Node)] {
        match &self.kind {
            Kind::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries()
            .iter()
            .find(|(name, _)| name.text() == Some(key))
            .map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        let Kind::Map(entries) = &mut self.kind else {
            return None;
        };
        entries
            .iter_mut()
            .find(|(name, _)| name.text() == Some(key))
            .map(|(_, value)| value)
    }

    pub fn remove(&mut self, key: &str) -> Option<Node> {
        let Kind::Map(entries) = &mut self.kind else {
            return None;
        };
        let index = entries.iter().position(|(name, _)| name.text() == Some(key))?;
        Some(entries.remove(index).1)
    }

    /// Visits this node and all below it, keys included, parents first.
    pub fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Node)) {
        visitor(self);
        match &self.kind {
            Kind::List(items) => {
                for item in items {
                    item.visit(visitor);
                }
            }
            Kind::Map(entries) => {
                for (key, value) in entries {
                    key.visit(visitor);
                    value.visit(visitor);
                }
            }
            _ => {}
        }
    }

    /// Rewrites every scalar, keys included. What `change` puts in is not visited again.
    pub fn rewrite_scalars<E>(&mut self, change: &mut impl FnMut(&mut Node) -> Result<(), E>) -> Result<(), E> {
        match &mut self.kind {
            Kind::List(items) => {
                for item in items {
                    item.rewrite_scalars(change)?;
                }
            }
            Kind::Map(entries) => {
                for (key, value) in entries {
                    key.rewrite_scalars(change)?;
                    value.rewrite_scalars(change)?;
                }
            }
            _ => change(self)?,
        }
        Ok(())
    }

    /// The maps that a `<<` key with this value merges in, weakest first.
    pub fn into_merged_entries(self) -> Result<Vec<(Node, Node)>, Error> {
        match self.kind {
            Kind::Map(entries) => Ok(entries),
            Kind::List(maps) => {
                let merged: Result<Vec<_>, _> = maps.into_iter().rev().map(Node::into_merged_entries).collect();
                Ok(merged?.concat())
            }
            _ => Err(Error::new(self.at, "`<<` merges a map or a list of maps")),
        }
    }

    pub fn into_json(self, numbers: Numbers) -> Result<Value, Error> {
        Ok(match self.kind {
            Kind::Text(text) => Value::String(text),
            Kind::Exact(number) => Value::Number(number),
            Kind::Plain(text) => match resolve(&text) {
                Resolved::Text | Resolved::Timestamp => Value::String(text),
                Resolved::Null => Value::Null,
                Resolved::Bool(flag) => Value::Bool(flag),
                Resolved::Integer(whole) if numbers == Numbers::Integer => Number::from_i128(whole).into(),
                Resolved::Integer(whole) => Value::from(whole as f64),
                Resolved::Float(float) if !float.is_finite() => {
                    return Err(Error::new(
                        self.at,
                        format!("{text} is not a finite number; quote it if it is text"),
                    ));
                }
                Resolved::Float(float) if numbers == Numbers::Integer && float.fract() == 0.0 && float.abs() < 9e18 => {
                    Value::from(float as i64)
                }
                Resolved::Float(float) => Value::from(float),
            },
            Kind::List(items) => items
                .into_iter()
                .map(|item| item.into_json(numbers))
                .collect::<Result<_, _>>()?,
            Kind::Map(entries) => {
                let mut map = Map::new();
                insert_entries(&mut map, entries, numbers)?;
                Value::Object(map)
            }
        })
    }

    fn into_key(self) -> Result<String, Error> {
        match self.kind {
            Kind::Text(text) => Ok(text),
            Kind::Exact(number) => Ok(number.to_string()),
            Kind::Plain(text) => match resolve(&text) {
                Resolved::Text | Resolved::Timestamp => Ok(text),
                Resolved::Bool(flag) => Ok(flag.to_string()),
                Resolved::Integer(whole) => Ok(whole.to_string()),
                Resolved::Float(float) => Ok(format_float(float as f32)),
                Resolved::Null => Err(Error::new(self.at, "a key can't be null or empty")),
            },
            _ => Err(Error::new(
                self.at,
                "a key must be a scalar; if this is a `{{ }}` template, put it in quotes",
            )),
        }
    }
}

/// Later entries win, merged ones included, because that is what Helm's YAML library does.
fn insert_entries(map: &mut Map<String, Value>, entries: Vec<(Node, Node)>, numbers: Numbers) -> Result<(), Error> {
    for (key, value) in entries {
        if key.is_merge_key() {
            insert_entries(map, value.into_merged_entries()?, numbers)?;
        } else {
            map.insert(key.into_key()?, value.into_json(numbers)?);
        }
    }
    Ok(())
}
