//! What an unquoted scalar means in YAML 1.1, and how Go writes numbers.

use std::fmt::{Display, LowerExp};
use std::sync::LazyLock;

use regex::Regex;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resolved {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    /// Read as text, but quoted when written.
    Timestamp,
    Text,
}

pub fn resolve(text: &str) -> Resolved {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Resolved::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Resolved::Bool(true),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Resolved::Bool(false),
        ".nan" | ".NaN" | ".NAN" => Resolved::Float(f64::NAN),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Resolved::Float(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => Resolved::Float(f64::NEG_INFINITY),
        _ if text.starts_with('.') => parse_float(text).unwrap_or(Resolved::Text),
        _ if text.starts_with(|c: char| c.is_ascii_digit() || c == '+' || c == '-') => {
            let digits = text.replace('_', "");
            let number = parse_integer(&digits)
                .map(Resolved::Integer)
                .or_else(|| parse_float(&digits));
            number.unwrap_or_else(|| {
                if is_timestamp(text) {
                    Resolved::Timestamp
                } else {
                    Resolved::Text
                }
            })
        }
        _ => Resolved::Text,
    }
}

/// An integer in Go's syntax, where a leading zero means octal, if it fits in 64 bits.
pub fn parse_integer(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', _, ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    let value = if text.starts_with('-') { -magnitude } else { magnitude };
    (unsigned.len() == text.len() || i64::try_from(value).is_ok()).then_some(value)
}

fn parse_float(text: &str) -> Option<Resolved> {
    text.parse::<f64>()
        .ok()
        .filter(|float| float.is_finite())
        .map(Resolved::Float)
}

fn is_timestamp(text: &str) -> bool {
    static SHAPE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let time = r"(?:[01]?\d|2[0-3]):[0-5]?\d:[0-5]?\d(?:[.,]\d+)?";
        Regex::new(&format!(
            r"(?-u)^(\d{{4}})-(\d\d?)-(\d\d?)(?:[Tt]{time}(?:Z|[+-]\d\d:\d\d)| +{time})?$"
        ))
        .ok()
    });
    let date = || -> Option<jiff::civil::Date> {
        let (_, [year, month, day]) = SHAPE.as_ref()?.captures(text)?.extract();
        jiff::civil::Date::new(year.parse().ok()?, month.parse().ok()?, day.parse().ok()?).ok()
    };
    text.as_bytes().get(4) == Some(&b'-') && date().is_some()
}

/// A float as Go's `%v` prints it: 1000000 is `1e+06`.
pub fn format_float<F: Display + LowerExp>(float: F) -> String {
    let scientific = format!("{float:e}");
    match scientific
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
    {
        Some((digits, power)) if !(-4..6).contains(&power) => format!("{digits}e{power:+03}"),
        Some(_) => float.to_string(),
        None => scientific.replace("-inf", "-Inf").replace("inf", "+Inf"),
    }
}

/// A float as Go's JSON encoder prints it: 1000000 is `1000000`.
pub fn format_json_float(float: f64) -> String {
    match float.abs() {
        size if size >= 1e21 => format!("{float:e}").replace('e', "e+"),
        size if size < 1e-6 && size != 0.0 => format!("{float:e}"),
        _ => float.to_string(),
    }
}
