//! Maps. `set`, `unset` and the merges change their first argument, wherever else it is held.

use std::rc::Rc;

use anyhow::{Result, ensure};

use super::call::{to_text, wrong_type};
use super::{ANY, Call, Function, function};
use crate::helm::template::value::{Entries, ListKind, Map, MapKind, Value};

pub const FUNCTIONS: &[Function] = &[
    function("dict", 0..=ANY, |c| {
        let mut entries = Entries::new();
        for pair in c.from(0).chunks(2) {
            entries.insert(
                to_text(&pair[0])?.into(),
                pair.get(1).cloned().unwrap_or_else(|| "".into()),
            );
        }
        Ok(Value::map(MapKind::Any, entries))
    }),
    function("get", 2..=2, |c| {
        Ok(c.map(0)?
            .entries
            .borrow()
            .get(c.text(1)?)
            .cloned()
            .unwrap_or_else(|| "".into()))
    }),
    function("hasKey", 2..=2, |c| {
        Ok(c.map(0)?.entries.borrow().contains_key(c.text(1)?).into())
    }),
    function("set", 3..=3, |c| {
        let map = c.map(0)?;
        ensure!(map.kind != MapKind::Nil, "assignment to entry in nil map");
        map.entries
            .borrow_mut()
            .insert(c.text(1)?.into(), c.get(2)?.clone().stored());
        Ok(Value::Map(map))
    }),
    function("unset", 2..=2, |c| {
        c.map(0)?.entries.borrow_mut().remove(c.text(1)?);
        c.map(0).map(Value::Map)
    }),
    function("pluck", 1..=ANY, |c| {
        let key = c.text(0)?;
        Ok(Value::list(
            ListKind::Any,
            c.maps(1)?
                .iter()
                .filter_map(|map| map.entries.borrow().get(key).cloned()),
        ))
    }),
    // Go gives keys and values in a random order. Sorted is one of those, and it holds still.
    function("keys", 0..=ANY, |c| {
        let maps = c.maps(0)?;
        Ok(Value::list(
            ListKind::Strings,
            maps.iter()
                .flat_map(|m| m.entries.borrow().clone().into_keys())
                .map(Value::Text),
        ))
    }),
    function("values", 1..=1, |c| {
        Ok(Value::list(ListKind::Any, c.map(0)?.entries.borrow().values().cloned()))
    }),
    function("pick", 1..=ANY, |c| select(c, true)),
    function("omit", 1..=ANY, |c| select(c, false)),
    function("merge mustMerge", 1..=ANY, |c| merge(c, false)),
    function("mergeOverwrite mustMergeOverwrite", 1..=ANY, |c| merge(c, true)),
    function("deepCopy mustDeepCopy", 1..=1, |c| {
        ensure!(!c.get(0)?.is_nil(), "can't copy nil");
        c.measured(0).map(deep_copy)
    }),
    function("dig", 3..=ANY, |c| {
        let last = c.arguments.len() - 1;
        let mut found = c.get(last)?.clone();
        for index in 0..last - 1 {
            let next = match &found {
                Value::Map(map) => map.entries.borrow().get(c.text(index)?).cloned(),
                other => return Err(wrong_type("map[string]interface {}", other)),
            };
            let Some(next) = next else {
                return c.get(last - 1).cloned();
            };
            found = next;
        }
        Ok(found)
    }),
];

fn select(call: &Call<'_, '_>, keeps_named: bool) -> Result<Value> {
    let names: Vec<&str> = (1..call.arguments.len())
        .map(|index| call.text(index))
        .collect::<Result<_>>()?;
    let entries = call.map(0)?.entries.borrow().clone();
    Ok(Value::map(
        MapKind::Any,
        entries
            .into_iter()
            .filter(|(key, _)| names.contains(&&**key) == keeps_named),
    ))
}

fn deep_copy(value: &Value) -> Value {
    match value {
        Value::List(list) => Value::list(list.kind, list.items.iter().map(deep_copy)),
        Value::Map(map) => Value::map(
            map.kind,
            map.entries.borrow().iter().map(|(k, v)| (k.clone(), deep_copy(v))),
        ),
        other => other.clone(),
    }
}

fn merge(call: &mut Call<'_, '_>, overwrites: bool) -> Result<Value> {
    let mut target = call.map(0)?;
    for source in call.maps(1)? {
        if target.kind == MapKind::Nil && source.kind != MapKind::Nil {
            target = Rc::new(Map {
                entries: Default::default(),
                kind: MapKind::Any,
            });
        }
        merge_into(call, &target, &source, overwrites, 0)?;
    }
    Ok(Value::Map(target))
}

/// `false`, `0` and `""` in the target count as unset, and what is taken from the source is shared, not copied.
fn merge_into(call: &mut Call<'_, '_>, target: &Map, source: &Map, overwrites: bool, depth: usize) -> Result<()> {
    ensure!(depth < 500, "a map contains itself");
    let incoming = source.entries.borrow().clone();
    call.host.spend(incoming.len() + 1)?;
    for (key, value) in incoming {
        let present = target.entries.borrow().get(&key).cloned();
        let takes = match (&present, &value) {
            (_, Value::Nil) => overwrites,
            (Some(Value::Map(inner)), Value::Map(from)) if inner.kind != MapKind::Nil => {
                if !Rc::ptr_eq(inner, from) {
                    merge_into(call, inner, from, overwrites, depth + 1)?;
                }
                inner.entries.borrow().is_empty()
            }
            _ => overwrites || !present.as_ref().is_some_and(Value::is_true),
        };
        if takes {
            target.entries.borrow_mut().insert(key, value);
        }
    }
    Ok(())
}
