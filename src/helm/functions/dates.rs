//! Times and durations. The local zone is UTC, so that a laptop and a CI runner render the same text.

use std::rc::Rc;

use anyhow::{Context, Result};
use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, Zoned, civil};

use super::call::wrong_type;
use super::{Call, Function, function};
use crate::helm::template::value::Value;

pub const FUNCTIONS: &[Function] = &[
    function("now", 0..=0, |c| Ok(time(now(c)))),
    function("date", 2..=2, |c| format(&any_time(c, 1, "UTC")?, c.text(0)?)),
    function("dateInZone date_in_zone", 3..=3, |c| {
        format(&any_time(c, 1, c.text(2)?)?, c.text(0)?)
    }),
    function("htmlDate", 1..=1, |c| format(&any_time(c, 0, "UTC")?, "2006-01-02")),
    function("htmlDateInZone", 2..=2, |c| {
        format(&any_time(c, 0, c.text(1)?)?, "2006-01-02")
    }),
    function("unixEpoch", 1..=1, |c| {
        Ok(exact_time(c, 0)?.timestamp().as_second().to_string().into())
    }),
    function("dateModify date_modify", 2..=2, |c| {
        Ok(time(
            exact_time(c, 1)?.checked_add(parse_duration(c.text(0)?).unwrap_or_default())?,
        ))
    }),
    function("mustDateModify must_date_modify", 2..=2, |c| {
        Ok(time(exact_time(c, 1)?.checked_add(
            parse_duration(c.text(0)?).context("invalid duration")?,
        )?))
    }),
    function("toDate", 2..=2, |c| {
        parse(c.text(0)?, c.text(1)?).or_else(|_| Ok(time(civil::date(1, 1, 1).to_zoned(TimeZone::UTC)?)))
    }),
    function("mustToDate", 2..=2, |c| parse(c.text(0)?, c.text(1)?)),
    function("ago", 1..=1, |c| {
        Ok(duration(now(c).duration_since(&any_time(c, 0, "UTC")?).as_secs()))
    }),
    function("duration", 1..=1, |c| match c.get(0)? {
        Value::Text(seconds) => Ok(duration(seconds.parse().unwrap_or(0))),
        Value::Int64(seconds) => Ok(duration(*seconds)),
        _ => Ok(duration(0)),
    }),
    function("durationRound", 1..=1, |c| {
        let length = match c.get(0)? {
            Value::Text(text) => parse_duration(text).unwrap_or_default(),
            Value::Int64(nanoseconds) => SignedDuration::from_nanos(*nanoseconds),
            Value::Time(time) => now(c).duration_since(time),
            _ => SignedDuration::ZERO,
        };
        let units = [
            (31_536_000, "y"),
            (2_592_000, "mo"),
            (86_400, "d"),
            (3600, "h"),
            (60, "m"),
            (1, "s"),
        ];
        let unit = units
            .into_iter()
            .find(|(seconds, _)| length.abs() > SignedDuration::from_secs(*seconds));
        Ok(unit.map_or("0s".into(), |(seconds, name)| {
            format!("{}{name}", length.abs().as_secs() / seconds).into()
        }))
    }),
];

/// The parts of Go's reference time and their strftime forms, longer ones before their prefixes.
#[rustfmt::skip]
const LAYOUT_PARTS: [(&str, &str); 34] = [
    ("January", "%B"), ("Jan", "%b"), ("Monday", "%A"), ("Mon", "%a"), ("MST", "%Z"), ("2006", "%Y"), ("_2006", "_%Y"),
    ("002", "%j"), ("__2", "%_j"), ("_2", "%e"), ("01", "%m"), ("02", "%d"), ("03", "%I"), ("04", "%M"), ("05", "%S"),
    ("06", "%y"), ("15", "%H"), ("1", "%-m"), ("2", "%-d"), ("3", "%-I"), ("4", "%-M"), ("5", "%-S"), ("PM", "%p"),
    ("pm", "%P"), ("-07:00:00", "%::z"), ("-07:00", "%:z"), ("-0700", "%z"), ("-07", "%:::z"), ("Z07:00:00", "%::z"),
    ("Z07:00", "%:z"), ("Z0700", "%z"), ("Z07", "%:::z"), ("%", "%%"), ("\n", "%n"),
];

pub fn time(time: Zoned) -> Value {
    Value::Time(Rc::new(time))
}

fn now(call: &Call<'_, '_>) -> Zoned {
    call.host.seed.now.to_zoned(TimeZone::UTC)
}

pub fn exact_time<'a>(call: &Call<'a, '_>, index: usize) -> Result<&'a Zoned> {
    match call.get(index)? {
        Value::Time(time) => Ok(time),
        other => Err(wrong_type("time.Time", other)),
    }
}

/// Anything but a time or an integer means now, even a float from a values file.
fn any_time(call: &Call<'_, '_>, index: usize, zone: &str) -> Result<Zoned> {
    let instant = match call.get(index)? {
        Value::Time(time) => time.timestamp(),
        Value::Int(seconds) | Value::Int64(seconds) => Timestamp::from_second(*seconds)?,
        _ => call.host.seed.now,
    };
    Ok(instant.to_zoned(if zone == "UTC" {
        TimeZone::UTC
    } else {
        TimeZone::get(zone).unwrap_or(TimeZone::UTC)
    }))
}

/// `fraction` gives the form for `.000` or `.999`, from its separator, its digit and their count.
fn to_strftime(mut layout: &str, is_utc: bool, fraction: impl Fn(char, char, usize) -> String) -> String {
    let mut out = String::new();
    while let Some(first) = layout.chars().next() {
        let rest = &layout[first.len_utf8()..];
        let digit = if rest.starts_with('9') { '9' } else { '0' };
        let count = rest.len() - rest.trim_start_matches(digit).len();
        let is_fraction = ".,".contains(first) && count > 0 && !rest[count..].starts_with(|c: char| c.is_ascii_digit());
        let part = LAYOUT_PARTS.iter().find(|(part, _)| {
            let is_in_word = |after: &str| ["Jan", "Mon"].contains(part) && after.starts_with(char::is_lowercase);
            layout.strip_prefix(part).is_some_and(|after| !is_in_word(after))
        });
        let (length, form) = match part {
            _ if is_fraction => (1 + count, fraction(first, digit, count)),
            Some((part, _)) if is_utc && first == 'Z' => (part.len(), "Z".into()),
            Some((part, form)) => (part.len(), (*form).into()),
            None => (first.len_utf8(), first.into()),
        };
        out.push_str(&form);
        layout = &layout[length..];
    }
    out
}

pub fn format(time: &Zoned, layout: &str) -> Result<Value> {
    let digits = format!("{:09}", time.subsec_nanosecond());
    let form = to_strftime(layout, time.offset().seconds() == 0, |separator, digit, count| {
        let text = format!("{separator}{}", &digits[..count.min(9)]);
        if digit == '9' {
            text.trim_end_matches('0').trim_end_matches(separator).into()
        } else {
            text
        }
    });
    Ok(strtime::format(form, time)?.into())
}

fn parse(layout: &str, text: &str) -> Result<Value> {
    // Go reads a fraction after the seconds whether or not the layout has one.
    let form = to_strftime(layout, text.ends_with('Z'), |_, _, _| String::new()).replace("%S", "%S%.f");
    let parts = strtime::parse(form.replace("%Z", "%Q"), text)?;
    let (year, month, day) = (
        parts.year().unwrap_or(0),
        parts.month().unwrap_or(1),
        parts.day().unwrap_or(1),
    );
    let moment = civil::Date::new(year, month, day)?.to_datetime(parts.to_time().unwrap_or_default());
    Ok(time(
        moment.to_zoned(parts.offset().map_or(TimeZone::UTC, TimeZone::fixed))?,
    ))
}

fn parse_duration(text: &str) -> Option<SignedDuration> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    let mut total = SignedDuration::ZERO;
    while !rest.is_empty() && rest != "0" {
        let is_number = |c: char| c.is_ascii_digit() || c == '.';
        let (number, tail) = rest.split_at(rest.find(|c| !is_number(c))?);
        let unit;
        (unit, rest) = tail.split_at(tail.find(is_number).unwrap_or(tail.len()));
        let units = [
            ("ns", 1.0),
            ("us", 1e3),
            ("µs", 1e3),
            ("ms", 1e6),
            ("s", 1e9),
            ("m", 6e10),
            ("h", 3.6e12),
        ];
        let nanoseconds = number.parse::<f64>().ok()? * units.iter().find(|(name, _)| *name == unit)?.1;
        total = total.checked_add(SignedDuration::from_nanos(nanoseconds.round() as i64))?;
    }
    Some(if text.starts_with('-') { -total } else { total })
}

fn duration(seconds: i64) -> Value {
    let (sign, size) = (if seconds < 0 { "-" } else { "" }, seconds.unsigned_abs());
    match (size / 3600, size / 60 % 60, size % 60) {
        (0, 0, s) => format!("{sign}{s}s").into(),
        (0, m, s) => format!("{sign}{m}m{s}s").into(),
        (h, m, s) => format!("{sign}{h}h{m}m{s}s").into(),
    }
}
