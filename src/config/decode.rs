//! Reads typed settings from a YAML tree. Where text is wanted, a scalar is taken as typed, and each error has a line.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};

use crate::yaml::{self, Kind, Node, Numbers, Position, Resolved};

pub fn decode<T: DeserializeOwned>(node: &Node) -> Result<T, yaml::Error> {
    T::deserialize(Reader(node))
}

impl de::Error for yaml::Error {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::new(Position::default(), message.to_string())
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Self::custom(format!("unknown key `{key}`"))
            .with_hint(crate::support::suggest::hint(key, known.iter().copied()))
    }

    fn unknown_variant(word: &str, known: &'static [&'static str]) -> Self {
        Self::custom(format!("`{word}` is not allowed here"))
            .with_hint(crate::support::suggest::hint(word, known.iter().copied()))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::custom(format!("`{key}` is missing"))
    }
}

#[derive(Clone, Copy)]
struct Reader<'n>(&'n Node);

impl Reader<'_> {
    /// Gives an error this node's position, unless a node inside has given it one.
    fn locate<T>(self, result: Result<T, yaml::Error>) -> Result<T, yaml::Error> {
        result.map_err(|error| {
            if error.at.line == 0 {
                yaml::Error { at: self.0.at, ..error }
            } else {
                error
            }
        })
    }

    fn expected(self, what: &str) -> yaml::Error {
        let found = match &self.0.kind {
            _ if self.0.is_null() => "nothing",
            Kind::List(_) => "a list",
            Kind::Map(_) => "a map",
            _ => "a single value",
        };
        yaml::Error::new(self.0.at, format!("expected {what}, found {found}"))
    }

    fn text(self) -> Result<String, yaml::Error> {
        match &self.0.kind {
            Kind::Exact(number) => Ok(number.to_string()),
            _ => self
                .0
                .text()
                .filter(|_| !self.0.is_null())
                .map(String::from)
                .ok_or_else(|| self.expected("text")),
        }
    }
}

impl<'de> IntoDeserializer<'de, yaml::Error> for Reader<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> de::Deserializer<'de> for Reader<'_> {
    type Error = yaml::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        self.locate(
            self.0
                .clone()
                .into_json(Numbers::Float)?
                .deserialize_any(visitor)
                .map_err(de::Error::custom),
        )
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        self.locate(visitor.visit_string(self.text()?))
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        self.deserialize_string(visitor)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        match self.0.text().map(yaml::resolve) {
            Some(Resolved::Bool(flag)) => visitor.visit_bool(flag),
            _ => Err(yaml::Error::new(self.0.at, "expected true or false")),
        }
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        match self.text()?.parse() {
            Ok(number) => visitor.visit_u32(number),
            Err(_) => Err(yaml::Error::new(self.0.at, "expected a whole number, from 0")),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        if self.0.is_null() {
            visitor.visit_none()
        } else {
            self.locate(visitor.visit_some(self))
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        let items: &[Node] = match &self.0.kind {
            Kind::List(items) => items,
            _ if self.0.is_null() => &[],
            _ => return Err(self.expected("a list, such as [a, b]")),
        };
        self.locate(visitor.visit_seq(SeqDeserializer::new(items.iter().map(Reader))))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        if !matches!(self.0.kind, Kind::Map(_)) && !self.0.is_null() {
            return Err(self.expected("a map of keys and values"));
        }
        self.locate(visitor.visit_map(MapDeserializer::new(
            self.0.entries().iter().map(|(k, v)| (Reader(k), Reader(v))),
        )))
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Self::Error> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Self::Error> {
        self.locate(visitor.visit_enum(self.text()?.into_deserializer()))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u64 f32 f64 char str bytes byte_buf unit unit_struct newtype_struct tuple tuple_struct ignored_any
    }
}
