//! Layering values: a user's files over each other, then over the defaults of a chart and its subcharts.

use anyhow::{Result, bail};
use serde_json::Value;

use super::Chart;
use crate::yaml::{self, Node, Numbers};

pub type Table = serde_json::Map<String, Value>;

/// What a null does when tables are layered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Nulls {
    /// It removes the default below it, and goes with it.
    Remove,
    /// It stays, to act on defaults that come later.
    Keep,
}

pub fn parse(text: &str) -> Result<Table, yaml::Error> {
    from_documents(yaml::parse_documents(&yaml::with_final_newline(text.into()))?)
}

/// The values in a file's documents, later ones winning.
pub fn from_documents(documents: Vec<Node>) -> Result<Table, yaml::Error> {
    let mut values = Table::new();
    for document in documents {
        let at = document.at;
        match document.into_json(Numbers::Float)? {
            Value::Object(table) => overlay(&mut values, table),
            Value::Null => {}
            _ => return Err(yaml::Error::new(at, "values must be a map")),
        }
    }
    Ok(values)
}

/// Maps merge, and anything else replaces.
pub fn overlay(base: &mut Table, top: Table) {
    for (key, value) in top {
        match (base.get_mut(&key), value) {
            (Some(Value::Object(below)), Value::Object(above)) => overlay(below, above),
            (_, value) => {
                base.insert(key, value);
            }
        }
    }
}

pub(super) fn at_path<'a>(table: &'a Table, path: &str) -> Option<&'a Value> {
    let mut keys = path.split('.');
    let first = table.get(keys.next()?)?;
    keys.try_fold(first, |value, key| value.get(key))
}

/// Fills `values` from the defaults of `chart`, and gives each subchart its part and the globals.
pub(super) fn coalesce(chart: &Chart, values: &mut Table, nulls: Nulls) -> Result<()> {
    for (key, mut default) in chart.values.clone() {
        let is_subchart = chart.subcharts.iter().any(|subchart| subchart.metadata.name == key);
        match values.get_mut(&key) {
            Some(Value::Null) if nulls == Nulls::Remove => {
                values.remove(&key);
            }
            Some(Value::Object(given)) => {
                let nulls = if is_subchart { Nulls::Keep } else { nulls };
                drop_nulls(&mut default, nulls);
                if let Value::Object(default) = default {
                    fill(given, default, nulls);
                }
            }
            Some(_) => {}
            None if default.is_null() && nulls == Nulls::Remove => {}
            None => {
                drop_nulls(&mut default, nulls);
                values.insert(key, default);
            }
        }
    }
    for subchart in &chart.subcharts {
        let name = &subchart.metadata.name;
        let globals = values.get("global").cloned().unwrap_or_else(|| Table::new().into());
        let Value::Object(own) = values.entry(name).or_insert_with(|| Table::new().into()) else {
            bail!("the values under {name:?} must be a map, since that is a subchart");
        };
        if let Value::Object(globals) = &globals {
            inherit_globals(own, globals);
        }
        coalesce(subchart, own, nulls)?;
        let theirs = own.get("global").cloned().unwrap_or_default();
        share_deep_globals(&theirs, values);
    }
    spread_deep_globals(chart, values);
    Ok(())
}

/// Helm copies globals only two levels down. A map below that is one object for a chart and all its subcharts, so what
/// any of them adds from its defaults shows in all.
fn share_deep_globals(from: &Value, values: &mut Table) {
    for (key, table) in values
        .get_mut("global")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flatten()
    {
        for (inner, value) in table.as_object_mut().into_iter().flatten() {
            if value.is_object() && from[key][inner].is_object() {
                *value = from[key][inner].clone();
            }
        }
    }
}

fn spread_deep_globals(chart: &Chart, values: &mut Table) {
    let globals = values.get("global").cloned().unwrap_or_default();
    for subchart in &chart.subcharts {
        if let Some(Value::Object(own)) = values.get_mut(&subchart.metadata.name) {
            share_deep_globals(&globals, own);
            spread_deep_globals(subchart, own);
        }
    }
}

/// Adds what `given` lacks from `defaults`.
pub(super) fn fill(given: &mut Table, defaults: Table, nulls: Nulls) {
    for (key, default) in defaults {
        match (given.get_mut(&key), default) {
            (None, default) => {
                given.insert(key, default);
            }
            (Some(Value::Null), default) if nulls == Nulls::Remove && !default.is_null() => {
                given.remove(&key);
            }
            (Some(Value::Object(given)), Value::Object(default)) => fill(given, default, nulls),
            _ => {}
        }
    }
}

fn drop_nulls(value: &mut Value, nulls: Nulls) {
    if let (Value::Object(table), Nulls::Remove) = (value, nulls) {
        table.retain(|_, value| !value.is_null());
        for value in table.values_mut() {
            drop_nulls(value, nulls);
        }
    }
}

/// The parent's globals win, except where one side has a map and the other doesn't.
fn inherit_globals(own: &mut Table, globals: &Table) {
    let Value::Object(own) = own.entry("global").or_insert_with(|| Table::new().into()) else {
        return;
    };
    for (key, inherited) in globals.clone() {
        let value = match (own.remove(&key), inherited) {
            (Some(Value::Object(present)), Value::Object(mut inherited)) => {
                fill(&mut inherited, present, Nulls::Keep);
                Value::Object(inherited)
            }
            (Some(present), inherited) if present.is_object() || inherited.is_object() => present,
            (_, inherited) => inherited,
        };
        own.insert(key, value);
    }
}
