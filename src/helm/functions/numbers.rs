//! Arithmetic and conversions. What isn't a number converts to zero, and integers wrap, as in Go.

use anyhow::{Context, Result, ensure};
use bigdecimal::{BigDecimal, RoundingMode, Zero};

use super::call::wrong_type;
use super::{ANY, Call, Function, fits, function};
use crate::helm::template::value::{ListKind, Value};
use crate::yaml::parse_integer;

pub const FUNCTIONS: &[Function] = &[
    function("int", 1..=1, |c| Ok(Value::Int(to_integer(c.get(0)?)))),
    function("int64", 1..=1, |c| Ok(Value::Int64(to_integer(c.get(0)?)))),
    function("float64", 1..=1, |c| Ok(Value::Float(to_float(c.get(0)?)))),
    function("atoi", 1..=1, |c| {
        Ok(Value::Int(c.text(0)?.parse::<i128>().map_or(0, saturate)))
    }),
    function("toDecimal", 1..=1, |c| {
        Ok(Value::Int64(i64::from_str_radix(&c.get(0)?.printed()?, 8).unwrap_or(0)))
    }),
    function("add", 0..=ANY, |c| Ok(fold_integers(c, i64::wrapping_add))),
    function("add1", 1..=1, |c| {
        Ok(Value::Int64(to_integer(c.get(0)?).wrapping_add(1)))
    }),
    function("sub", 2..=2, |c| Ok(fold_integers(c, i64::wrapping_sub))),
    function("mul", 1..=ANY, |c| Ok(fold_integers(c, i64::wrapping_mul))),
    function("div", 2..=2, |c| divide(c, i64::wrapping_div)),
    function("mod", 2..=2, |c| divide(c, i64::wrapping_rem)),
    function("max biggest", 1..=ANY, |c| Ok(fold_integers(c, i64::max))),
    function("min", 1..=ANY, |c| Ok(fold_integers(c, i64::min))),
    function("maxf", 1..=ANY, |c| {
        Ok(Value::Float(c.from(0).iter().map(to_float).fold(f64::NAN, f64::max)))
    }),
    function("minf", 1..=ANY, |c| {
        Ok(Value::Float(c.from(0).iter().map(to_float).fold(f64::NAN, f64::min)))
    }),
    function("addf", 0..=ANY, |c| fold_decimals(c.from(0), |a, b| Some(a + b))),
    function("add1f", 1..=1, |c| {
        fold_decimals(&[c.get(0)?.clone(), Value::Int(1)], |a, b| Some(a + b))
    }),
    function("subf", 1..=ANY, |c| fold_decimals(c.from(0), |a, b| Some(a - b))),
    function("mulf", 1..=ANY, |c| fold_decimals(c.from(0), |a, b| Some(a * b))),
    function("divf", 1..=ANY, |c| {
        fold_decimals(c.from(0), |a, b| {
            (!b.is_zero()).then(|| (a / b).with_scale_round(16, RoundingMode::HalfUp))
        })
    }),
    function("floor", 1..=1, |c| Ok(Value::Float(to_float(c.get(0)?).floor()))),
    function("ceil", 1..=1, |c| Ok(Value::Float(to_float(c.get(0)?).ceil()))),
    function("round", 2..=ANY, |c| {
        let threshold = match c.from(2).first() {
            None => 0.5,
            Some(number @ (Value::Float(_) | Value::Int(_))) => to_float(number),
            Some(other) => return Err(wrong_type("float64", other)),
        };
        let scale = 10f64.powf(c.int(1)? as f64);
        let scaled = to_float(c.get(0)?) * scale;
        Ok(Value::Float(
            if scaled.fract() >= threshold {
                scaled.ceil()
            } else {
                scaled.floor()
            } / scale,
        ))
    }),
    function("until", 1..=1, |c| {
        integer_list(steps(0, c.int(0)?, c.int(0)?.signum())?)
    }),
    function("untilStep", 3..=3, |c| {
        integer_list(steps(c.int(0)?, c.int(1)?, c.int(2)?)?)
    }),
    function("seq", 0..=ANY, |c| {
        let (start, step, end) = match c.arguments.len() {
            1 => (1, None, c.int(0)?),
            2 => (c.int(0)?, None, c.int(1)?),
            3 => (c.int(0)?, Some(c.int(1)?), c.int(2)?),
            _ => return Ok("".into()),
        };
        let direction = if end < start { -1 } else { 1 };
        let numbers = steps(start, end.wrapping_add(direction), step.unwrap_or(direction))?;
        Ok(numbers
            .iter()
            .map(i64::to_string)
            .collect::<Vec<String>>()
            .join(" ")
            .into())
    }),
];

fn saturate(number: i128) -> i64 {
    number.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

pub fn to_integer(value: &Value) -> i64 {
    match value {
        Value::Int(number) | Value::Int64(number) => *number,
        Value::Float(float) => *float as i64,
        Value::Bool(flag) => i64::from(*flag),
        Value::Text(text) => {
            let is_zeros = |fraction: &str| !fraction.is_empty() && fraction.bytes().all(|digit| digit == b'0');
            let whole = text
                .rsplit_once('.')
                .filter(|(_, fraction)| is_zeros(fraction))
                .map_or(&**text, |(whole, _)| whole);
            let is_grouped = !whole.starts_with('_') && !whole.ends_with('_') && !whole.contains("__");
            parse_integer(&whole.replace('_', ""))
                .filter(|_| is_grouped)
                .and_then(|n| n.try_into().ok())
                .unwrap_or(0)
        }
        _ => 0,
    }
}

fn to_float(value: &Value) -> f64 {
    match value {
        Value::Float(float) => *float,
        Value::Text(text) => text.parse().unwrap_or_else(|_| {
            if text.contains('_') {
                to_integer(value) as f64
            } else {
                0.0
            }
        }),
        other => to_integer(other) as f64,
    }
}

fn fold_integers(call: &Call<'_, '_>, combine: fn(i64, i64) -> i64) -> Value {
    Value::Int64(call.from(0).iter().map(to_integer).reduce(combine).unwrap_or(0))
}

fn divide(call: &Call<'_, '_>, combine: fn(i64, i64) -> i64) -> Result<Value> {
    ensure!(to_integer(call.get(1)?) != 0, "integer divide by zero");
    Ok(fold_integers(call, combine))
}

/// Sprig does float arithmetic in decimal, so that 0.1 + 0.2 is 0.3.
fn fold_decimals(values: &[Value], combine: fn(BigDecimal, BigDecimal) -> Option<BigDecimal>) -> Result<Value> {
    let mut total: Option<BigDecimal> = None;
    for value in values {
        let next: BigDecimal = format!("{:e}", to_float(value))
            .parse()
            .context("the number is not finite")?;
        let combined = match total {
            Some(total) => combine(total, next).context("division by zero")?,
            None => next,
        };
        ensure!(
            combined.digits() < 10_000 && combined.fractional_digit_count().abs() < 10_000,
            "too many digits"
        );
        total = Some(combined);
    }
    Ok(Value::Float(
        total.unwrap_or_default().to_scientific_notation().parse()?,
    ))
}

fn steps(start: i64, stop: i64, step: i64) -> Result<Vec<i64>> {
    if step == 0 || (stop < start) != (step < 0) {
        return Ok(Vec::new());
    }
    let count = start.abs_diff(stop).div_ceil(step.unsigned_abs());
    fits(usize::try_from(count)?.saturating_mul(size_of::<Value>()))?;
    Ok((0..count as i64)
        .map(|index| start.wrapping_add(index.wrapping_mul(step)))
        .collect())
}

fn integer_list(numbers: Vec<i64>) -> Result<Value> {
    Ok(Value::list(ListKind::Ints, numbers.into_iter().map(Value::Int)))
}
