//! Lists, and the built-in functions that take any collection.

use anyhow::{Context, Result, bail, ensure};

use super::call::wrong_type;
use super::strings::cut;
use super::{ANY, Call, Function, fits, function};
use crate::helm::template::fields::zero_value;
use crate::helm::template::value::{ListKind, Value};

pub const FUNCTIONS: &[Function] = &[
    function("len", 1..=1, |c| {
        let value = c.get(0)?;
        Ok(Value::Int(
            value
                .length()
                .with_context(|| format!("{} has no length", value.type_name()))? as i64,
        ))
    }),
    function("index", 1..=ANY, |c| {
        ensure!(!c.get(0)?.is_nil(), "index of untyped nil");
        c.from(1)
            .iter()
            .try_fold(c.get(0)?.clone(), |collection, key| index(&collection, key))
    }),
    function("list tuple", 0..=ANY, |c| Ok(list(c.from(0)))),
    function("append push mustAppend mustPush", 2..=2, |c| {
        Ok(list(c.list(0)?.iter().chain(c.from(1))))
    }),
    function("prepend mustPrepend", 2..=2, |c| {
        Ok(list(c.from(1).iter().chain(c.list(0)?)))
    }),
    function("first mustFirst", 1..=1, |c| {
        Ok(c.list(0)?.first().cloned().unwrap_or(Value::Nil))
    }),
    function("last mustLast", 1..=1, |c| {
        Ok(c.list(0)?.last().cloned().unwrap_or(Value::Nil))
    }),
    function("rest mustRest", 1..=1, |c| {
        Ok(c.list(0)?.split_first().map_or_else(nil_list, |(_, rest)| list(rest)))
    }),
    function("initial mustInitial", 1..=1, |c| {
        Ok(c.list(0)?.split_last().map_or_else(nil_list, |(_, rest)| list(rest)))
    }),
    function("reverse mustReverse", 1..=1, |c| Ok(list(c.list(0)?.iter().rev()))),
    function("compact mustCompact", 1..=1, |c| {
        Ok(list(c.list(0)?.iter().filter(|item| item.is_true())))
    }),
    function("uniq mustUniq", 1..=1, |c| {
        let size = c.get(0)?.measure()?;
        c.host.spend(size / 256 * c.list(0)?.len())?;
        let mut kept: Vec<Value> = Vec::new();
        for item in c.list(0)? {
            if !contains(&kept, item) {
                kept.push(item.clone());
            }
        }
        Ok(list(&kept))
    }),
    function("without mustWithout", 1..=ANY, |c| {
        c.measured(0)?;
        Ok(list(c.list(0)?.iter().filter(|item| !contains(c.from(1), item))))
    }),
    function("has mustHas", 2..=2, |c| match (c.measured(0)?, c.get(1)?) {
        (_, haystack) if haystack.is_nil() => Ok(false.into()),
        (Value::Text(api), Value::List(list)) if list.kind == ListKind::ApiVersions => Ok(c.host.has_api(api).into()),
        (needle, _) => Ok(contains(c.list(1)?, needle).into()),
    }),
    function("concat", 0..=ANY, |c| {
        let lists: Vec<&[Value]> = (0..c.arguments.len())
            .map(|index| c.list(index))
            .collect::<Result<_>>()?;
        let length: usize = lists.iter().map(|list| list.len()).sum();
        fits(length.saturating_mul(size_of::<Value>()))?;
        Ok(if length == 0 {
            nil_list()
        } else {
            list(lists.into_iter().flatten())
        })
    }),
    function("slice mustSlice", 1..=ANY, slice),
    function("chunk mustChunk", 2..=2, |c| {
        ensure!(c.int(0)? > 0, "the size must be above zero");
        Ok(Value::list(ListKind::Any, c.list(1)?.chunks(c.count(0)?).map(list)))
    }),
];

fn list<'a>(items: impl IntoIterator<Item = &'a Value>) -> Value {
    Value::list(ListKind::Any, items.into_iter().cloned())
}

pub fn nil_list() -> Value {
    Value::list(ListKind::Nil, Vec::<Value>::new())
}

fn contains(items: &[Value], needle: &Value) -> bool {
    items.iter().any(|item| item.deep_equals(needle))
}

fn index(collection: &Value, key: &Value) -> Result<Value> {
    let position = || match key {
        Value::Int(at) | Value::Int64(at) => usize::try_from(*at).context("index out of range"),
        other => Err(wrong_type("int", other)),
    };
    let byte = |bytes: &[u8]| {
        Ok(Value::Int(i64::from(
            *bytes.get(position()?).context("index out of range")?,
        )))
    };
    match (collection, key) {
        (Value::Map(map), Value::Text(key)) => {
            Ok(map.entries.borrow().get(key).cloned().unwrap_or(zero_value(map.kind)))
        }
        (Value::Map(_), other) => Err(wrong_type("string", other)),
        (Value::List(list), _) => list.items.get(position()?).cloned().context("index out of range"),
        (Value::Text(text), _) => byte(text.as_bytes()),
        (Value::Bytes(bytes) | Value::Binary(bytes), _) => byte(bytes),
        (other, _) => bail!("can't index item of type {}", other.type_name()),
    }
}

fn slice(call: &mut Call<'_, '_>) -> Result<Value> {
    let Value::List(list) = call.get(0)? else {
        return Err(wrong_type("a list", call.get(0)?));
    };
    if list.items.is_empty() {
        return Ok(Value::Nil);
    }
    let mut bounds = call.from(1).iter().map(super::numbers::to_integer);
    let (start, end) = (
        bounds.next().unwrap_or(0),
        bounds.next().unwrap_or(list.items.len() as i64),
    );
    Ok(Value::list(list.kind, cut(&list.items, start, end)?.iter().cloned()))
}
