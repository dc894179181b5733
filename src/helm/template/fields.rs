//! What `.Name` means on a value: a method, a struct's field or a map's entry.

use anyhow::{Context, Result, bail, ensure};

use super::value::{MapKind, Value};
use crate::helm::functions::{Call, methods};

/// Looks up `name` on `receiver`. `call` holds the arguments, which only a method can take.
pub fn field(receiver: &Value, name: &str, call: &mut Call<'_, '_>) -> Result<Value> {
    if let Some(result) = methods::call(receiver, name, call) {
        return result;
    }
    let no_field = || format!("can't evaluate field {name} in type {}", receiver.type_name());
    let value = match receiver {
        Value::Absent => return Ok(Value::Absent),
        Value::Nil => bail!("nil pointer evaluating interface {{}}.{name}"),
        Value::Map(map) => map
            .entries
            .borrow()
            .get(name)
            .cloned()
            .unwrap_or_else(|| zero_value(map.kind)),
        Value::Record(record) => record
            .fields
            .iter()
            .find(|field| field.0 == name)
            .with_context(no_field)?
            .2
            .clone(),
        _ => bail!(no_field()),
    };
    ensure!(call.arguments.is_empty(), "{name} is not a method but has arguments");
    Ok(value)
}

/// What a map gives for a key that it lacks.
pub fn zero_value(kind: MapKind) -> Value {
    match kind {
        MapKind::Strings => "".into(),
        MapKind::Files => Value::Bytes([].into()),
        _ => Value::Nil,
    }
}
