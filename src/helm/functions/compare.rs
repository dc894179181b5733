//! Comparison, emptiness and types.

use std::cmp::Ordering;

use anyhow::{Result, bail};

use super::call::wrong_type;
use super::{ANY, Call, Function, function};
use crate::helm::template::value::Value;

pub const FUNCTIONS: &[Function] = &[
    function("eq", 2..=ANY, |c| {
        for other in c.from(1) {
            if equals(c.get(0)?, other)? {
                return Ok(true.into());
            }
        }
        Ok(false.into())
    }),
    function("ne", 2..=2, |c| Ok((!equals(c.get(0)?, c.get(1)?)?).into())),
    function("lt", 2..=2, |c| Ok(order(c)?.is_lt().into())),
    function("le", 2..=2, |c| Ok(order(c)?.is_le().into())),
    function("gt", 2..=2, |c| Ok(order(c)?.is_gt().into())),
    function("ge", 2..=2, |c| Ok(order(c)?.is_ge().into())),
    function("not empty", 1..=1, |c| Ok((!c.get(0)?.is_true()).into())),
    function("default", 1..=ANY, |c| {
        Ok(c.from(1)
            .first()
            .filter(|given| given.is_true())
            .unwrap_or(c.get(0)?)
            .clone())
    }),
    function("coalesce", 0..=ANY, |c| {
        Ok(c.from(0).iter().find(|v| v.is_true()).cloned().unwrap_or(Value::Nil))
    }),
    function("all", 0..=ANY, |c| Ok(c.from(0).iter().all(Value::is_true).into())),
    function("any", 0..=ANY, |c| Ok(c.from(0).iter().any(Value::is_true).into())),
    function("ternary", 3..=3, |c| match c.get(2)? {
        Value::Bool(condition) => c.get(usize::from(!condition)).cloned(),
        other => Err(wrong_type("bool", other)),
    }),
    function("deepEqual", 2..=2, |c| {
        Ok(c.measured(0)?.deep_equals(c.measured(1)?).into())
    }),
    function("typeOf", 1..=1, |c| Ok(c.get(0)?.type_name().into())),
    function("typeIs", 2..=2, |c| Ok((c.text(0)? == c.get(1)?.type_name()).into())),
    function("typeIsLike", 2..=2, |c| {
        let name = c.get(1)?.type_name();
        Ok([name, name.trim_start_matches('*')].contains(&c.text(0)?).into())
    }),
    function("kindOf", 1..=1, |c| Ok(c.get(0)?.kind_name().into())),
    function("kindIs", 2..=2, |c| Ok((c.text(0)? == c.get(1)?.kind_name()).into())),
    function("call", 1..=ANY, |c| {
        bail!("non-function of type {}", c.get(0)?.type_name())
    }),
];

fn equals(a: &Value, b: &Value) -> Result<bool> {
    match (a, b) {
        _ if a.is_nil() || b.is_nil() => Ok(a.is_nil() && b.is_nil()),
        (Value::Bool(a), Value::Bool(b)) => Ok(a == b),
        (Value::Time(a), Value::Time(b)) => Ok(a == b),
        _ => compare(a, b).map(Ordering::is_eq),
    }
}

fn order(call: &Call<'_, '_>) -> Result<Ordering> {
    compare(call.get(0)?, call.get(1)?)
}

/// A number from a values file is a float, and Go refuses to compare that with an integer.
fn compare(a: &Value, b: &Value) -> Result<Ordering> {
    Ok(match (a, b) {
        (Value::Int(a) | Value::Int64(a), Value::Int(b) | Value::Int64(b)) => a.cmp(b),
        (Value::Float(a), Value::Float(b)) => a.partial_cmp(b).unwrap_or(Ordering::Greater),
        (Value::Text(a), Value::Text(b)) => a.cmp(b),
        (Value::Binary(a), Value::Binary(b)) => a.cmp(b),
        (Value::Binary(a), Value::Text(b)) => (**a).cmp(b.as_bytes()),
        (Value::Text(a), Value::Binary(b)) => a.as_bytes().cmp(b),
        _ => bail!(
            "incompatible types for comparison: {} and {}",
            a.type_name(),
            b.type_name()
        ),
    })
}
