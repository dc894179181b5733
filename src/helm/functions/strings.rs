//! Building, cutting and testing strings. Positions count bytes, as they do in Go.

use anyhow::{Context, Result};

use super::call::to_text;
use super::{ANY, Call, Function, fits, function};
use crate::helm::template::format;
use crate::helm::template::value::{ListKind, MapKind, Value};

pub const FUNCTIONS: &[Function] = &[
    function("hello", 0..=0, |_| Ok("Hello!".into())),
    function("print", 0..=ANY, |c| Ok(print(c.from(0))?.into())),
    function("println", 0..=ANY, |c| {
        Ok((join(c.from(0).iter().map(|v| Ok(v.printed()?.into())), " ")? + "\n").into())
    }),
    function("printf", 1..=ANY, |c| Ok(format::printf(c.text(0)?, c.from(1))?.into())),
    function("toString", 1..=1, |c| match c.measured(0)? {
        Value::Bytes(bytes) | Value::Binary(bytes) => Ok(Value::from_bytes(bytes.to_vec())),
        other => Ok((*other.printed()?).into()),
    }),
    function("quote", 0..=ANY, |c| {
        words(c, |text| format::quote(text.as_bytes(), '"', false))
    }),
    function("squote", 0..=ANY, |c| words(c, |text| format!("'{text}'"))),
    function("cat", 0..=ANY, |c| words(c, str::to_owned)),
    function("join", 2..=2, |c| {
        Ok(join(texts(c.measured(1)?)?.into_iter().map(Ok), c.text(0)?)?.into())
    }),
    function("toStrings", 1..=1, |c| {
        Ok(Value::list(ListKind::Strings, texts(c.measured(0)?)?))
    }),
    function("sortAlpha", 1..=1, |c| {
        let mut texts = match c.measured(0)? {
            list @ Value::List(_) => texts(list)?,
            other => vec![to_text(other)?.into()],
        };
        texts.sort();
        Ok(Value::list(ListKind::Strings, texts))
    }),
    function("indent", 2..=2, |c| indent("", c.count(0)?, c.text(1)?)),
    function("nindent", 2..=2, |c| indent("\n", c.count(0)?, c.text(1)?)),
    function("repeat", 2..=2, |c| {
        fits(c.count(0)?.saturating_mul(c.text(1)?.len()))?;
        Ok(c.text(1)?.repeat(c.count(0)?).into())
    }),
    function("replace", 3..=3, |c| {
        let (old, new, text) = (c.text(0)?, c.text(1)?, c.text(2)?);
        fits(text.matches(old).count().saturating_mul(new.len()))?;
        Ok(text.replace(old, new).into())
    }),
    function("plural", 3..=3, |c| Ok(c.text(usize::from(c.int(2)? != 1))?.into())),
    function("contains", 2..=2, |c| Ok(c.text(1)?.contains(c.text(0)?).into())),
    function("hasPrefix", 2..=2, |c| Ok(c.text(1)?.starts_with(c.text(0)?).into())),
    function("hasSuffix", 2..=2, |c| Ok(c.text(1)?.ends_with(c.text(0)?).into())),
    function("trim", 1..=1, |c| Ok(c.text(0)?.trim().into())),
    function("trimAll trimall", 2..=2, |c| {
        let unwanted: std::collections::BTreeSet<char> = c.text(0)?.chars().collect();
        Ok(c.text(1)?.trim_matches(|letter| unwanted.contains(&letter)).into())
    }),
    function("trimPrefix", 2..=2, |c| {
        Ok(c.text(1)?.strip_prefix(c.text(0)?).unwrap_or(c.text(1)?).into())
    }),
    function("trimSuffix", 2..=2, |c| {
        Ok(c.text(1)?.strip_suffix(c.text(0)?).unwrap_or(c.text(1)?).into())
    }),
    function("nospace", 1..=1, |c| {
        // Sprig reads each byte as a character here, once the text has any space in it.
        let (text, bytes) = (c.text(0)?, c.bytes(0)?.iter().map(|byte| char::from(*byte)));
        let kept: String = bytes.filter(|letter| !letter.is_whitespace()).collect();
        Ok(if kept.chars().count() == text.len() {
            text.into()
        } else {
            kept.into()
        })
    }),
    function("trunc", 2..=2, |c| {
        let (count, length) = (c.int(0)?, c.bytes(1)?.len() as i64);
        let (start, end) = if count < 0 {
            ((length + count).max(0), length)
        } else {
            (0, count.min(length))
        };
        Ok(Value::from_bytes(cut(c.bytes(1)?, start, end)?.to_vec()))
    }),
    function("substr", 3..=3, |c| {
        let (start, end, length) = (c.int(0)?, c.int(1)?, c.bytes(2)?.len() as i64);
        let end = if start >= 0 && !(0..=length).contains(&end) {
            length
        } else {
            end
        };
        Ok(Value::from_bytes(cut(c.bytes(2)?, start.max(0), end)?.to_vec()))
    }),
    function("abbrev", 2..=2, |c| {
        abbreviate(c.bytes(1)?, 0, c.int(0)?).map(Value::from_bytes)
    }),
    function("abbrevboth", 3..=3, |c| {
        abbreviate(c.bytes(2)?, c.int(0)?, c.int(1)?).map(Value::from_bytes)
    }),
    function("wrap", 2..=2, |c| wrap(c.bytes(1)?, c.int(0)?, "\n", false)),
    function("wrapWith", 3..=3, |c| wrap(c.bytes(2)?, c.int(0)?, c.text(1)?, true)),
    function("splitList", 2..=2, |c| {
        Ok(Value::list(ListKind::Strings, split(c.text(1)?, c.text(0)?, -1)?))
    }),
    function("split", 2..=2, |c| Ok(numbered(split(c.text(1)?, c.text(0)?, -1)?))),
    function("splitn", 3..=3, |c| {
        Ok(numbered(split(c.text(2)?, c.text(0)?, c.int(1)?)?))
    }),
];

/// Go's `Sprint`, which puts a space only between two operands that are not strings.
pub fn print(values: &[Value]) -> Result<String> {
    let (mut out, mut after_text) = (String::new(), true);
    for value in values {
        let is_text = matches!(value, Value::Text(_));
        out.push_str(if after_text || is_text { "" } else { " " });
        out.push_str(&value.printed()?);
        after_text = is_text;
        fits(out.len())?;
    }
    Ok(out)
}

pub fn cut<T>(items: &[T], start: i64, end: i64) -> Result<&[T]> {
    let range = usize::try_from(start).ok().zip(usize::try_from(end).ok());
    range
        .and_then(|(start, end)| items.get(start..end))
        .with_context(|| format!("[{start}:{end}] is out of range"))
}

fn join(parts: impl Iterator<Item = Result<String>>, separator: &str) -> Result<String> {
    let mut out = String::new();
    for (index, part) in parts.enumerate() {
        out.extend([if index > 0 { separator } else { "" }, &part?]);
        fits(out.len())?;
    }
    Ok(out)
}

fn words(call: &Call<'_, '_>, dress: fn(&str) -> String) -> Result<Value> {
    let present = call.from(0).iter().filter(|value| !value.is_nil());
    Ok(join(present.map(|value| Ok(dress(&to_text(value)?))), " ")?.into())
}

fn texts(value: &Value) -> Result<Vec<String>> {
    let items = if let Value::List(list) = value {
        &list.items
    } else {
        std::slice::from_ref(value)
    };
    items
        .iter()
        .filter(|item| !item.is_nil())
        .map(|item| Ok(to_text(item)?.into()))
        .collect()
}

fn indent(prefix: &str, width: usize, text: &str) -> Result<Value> {
    fits(width.saturating_mul(text.matches('\n').count() + 1))?;
    let padding = " ".repeat(width);
    Ok(format!("{prefix}{padding}{}", text.replace('\n', &format!("\n{padding}"))).into())
}

fn split<'a>(text: &'a str, separator: &str, limit: i64) -> Result<Vec<&'a str>> {
    fits(text.matches(separator).count().saturating_mul(32))?;
    let limit = usize::try_from(limit).unwrap_or(usize::MAX);
    if !separator.is_empty() {
        return Ok(text.splitn(limit, separator).collect());
    }
    let starts: Vec<usize> = text.char_indices().map(|(at, _)| at).take(limit).collect();
    let ends = starts.iter().skip(1).copied().chain([text.len()]);
    Ok(starts.iter().zip(ends).map(|(start, end)| &text[*start..end]).collect())
}

fn numbered(parts: Vec<&str>) -> Value {
    Value::map(
        MapKind::Strings,
        parts
            .into_iter()
            .enumerate()
            .map(|(index, part)| (format!("_{index}"), part.into())),
    )
}

fn abbreviate(text: &[u8], offset: i64, width: i64) -> Result<Vec<u8>> {
    let length = text.len() as i64;
    if width < 4 || (offset > 0 && width < 7) || length <= width {
        return Ok(text.to_vec());
    }
    Ok(match offset.min(length - (width - 3)) {
        ..=4 => [cut(text, 0, width - 3)?, b"..."].concat(),
        start if start + width - 3 < length => {
            [b"...", &*abbreviate(cut(text, start, length)?, 0, width - 3)?].concat()
        }
        start => [b"...", cut(text, start, length)?].concat(),
    })
}

fn wrap(mut rest: &[u8], width: i64, separator: &str, breaks_words: bool) -> Result<Value> {
    let (width, separator) = (
        width.max(1) as usize,
        if separator.is_empty() { "\n" } else { separator },
    );
    let mut out = Vec::new();
    while rest.len() > width {
        let (end, next) = match memchr::memrchr(b' ', &rest[..=width]) {
            _ if rest[0] == b' ' => {
                rest = &rest[1..];
                continue;
            }
            Some(space) => (space, space + 1),
            None if breaks_words => (width, width),
            None => match memchr::memchr(b' ', rest) {
                Some(space) => (space, space + 1),
                None => break,
            },
        };
        out.extend([&rest[..end], separator.as_bytes()].concat());
        rest = &rest[next..];
        fits(out.len())?;
    }
    Ok(Value::from_bytes([&out, rest].concat()))
}
