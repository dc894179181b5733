//! Go's `fmt` verbs, including what it prints for a verb that doesn't fit its argument.

use std::fmt::Write;

use anyhow::{Result, bail, ensure};
use unicode_general_category::{GeneralCategory as Category, get_general_category};

use super::MAX_OUTPUT_BYTES;
use super::value::Value;
use crate::yaml::format_float;

#[derive(Clone, Copy, Default)]
struct Spec {
    verb: char,
    plus: bool,
    minus: bool,
    sharp: bool,
    space: bool,
    zero: bool,
    width: usize,
    precision: Option<usize>,
}

/// Go's own limit on a width or precision.
const MAX_WIDTH: usize = 1_000_000;

pub fn plain(value: &Value) -> Result<String> {
    value.measure()?;
    let mut out = String::new();
    write_value(
        &mut out,
        value,
        Spec {
            verb: 'v',
            ..Spec::default()
        },
    )
    .map(|()| out)
}

pub fn is_printable(c: char) -> bool {
    use Category::{Control, Format, LineSeparator, ParagraphSeparator, PrivateUse, SpaceSeparator, Unassigned};
    matches!(c, ' '..='~')
        || !matches!(
            get_general_category(c),
            Control | Format | LineSeparator | ParagraphSeparator | PrivateUse | SpaceSeparator | Unassigned
        )
}

/// A Go string literal.
pub fn quote(bytes: &[u8], mark: char, ascii_only: bool) -> String {
    let mut out = String::with_capacity(bytes.len() + 2);
    out.push(mark);
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match u32::from(c) {
                _ if c == mark || c == '\\' => out.extend(['\\', c]),
                _ if is_printable(c) && (c.is_ascii() || !ascii_only) => out.push(c),
                code @ 7..=13 => out.extend(['\\', char::from(b"abtnvfr"[code as usize - 7])]),
                code @ ..0x80 => out.push_str(&format!("\\x{code:02x}")),
                code @ ..0x10000 => out.push_str(&format!("\\u{code:04x}")),
                code => out.push_str(&format!("\\U{code:08x}")),
            }
        }
        out.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    out.push(mark);
    out
}

pub fn printf(format: &str, arguments: &[Value]) -> Result<String> {
    let mut out = String::new();
    let mut cursor = Cursor {
        rest: format,
        arguments,
        next: 0,
        is_reordered: false,
    };
    while let Some((text, rest)) = cursor.rest.split_once('%') {
        out.push_str(text);
        cursor.rest = rest;
        let spec = cursor.spec()?;
        match (spec.verb, arguments.get(cursor.next)) {
            ('\0', _) => out.push_str("%!(NOVERB)"),
            ('%', _) => out.push('%'),
            (verb, None) => write!(
                out,
                "%!{verb}({})",
                if cursor.is_reordered { "BADINDEX" } else { "MISSING" }
            )?,
            (verb, Some(value)) => {
                cursor.next += 1;
                value.measure()?;
                match verb {
                    'T' => pad(&mut out, value.type_name(), spec),
                    _ if verb != 'v' && value.is_nil() => write!(out, "%!{verb}(<nil>)")?,
                    _ => write_value(&mut out, value, spec)?,
                }
            }
        }
    }
    out.push_str(cursor.rest);
    if let Some(extra @ [_, ..]) = arguments.get(cursor.next..).filter(|_| !cursor.is_reordered) {
        let described: Result<Vec<String>> = extra.iter().map(typed).collect();
        write!(out, "%!(EXTRA {})", described?.join(", "))?;
    }
    Ok(out)
}

struct Cursor<'a> {
    rest: &'a str,
    arguments: &'a [Value],
    next: usize,
    is_reordered: bool,
}

impl Cursor<'_> {
    fn eat(&mut self, wanted: char) -> bool {
        self.rest.strip_prefix(wanted).map(|rest| self.rest = rest).is_some()
    }

    fn spec(&mut self) -> Result<Spec> {
        let (flags, rest) = self
            .rest
            .split_at(self.rest.find(|c| !"+-# 0".contains(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        let [plus, minus, sharp, space, zero] = ['+', '-', '#', ' ', '0'].map(|flag| flags.contains(flag));
        let width = self.number()?;
        let precision = if self.eat('.') {
            usize::try_from(self.number()?).ok()
        } else {
            None
        };
        self.index();
        let verb = self.rest.chars().next().unwrap_or('\0');
        self.eat(verb);
        let minus = minus || width < 0;
        let (plus, zero) = (plus && verb != 'v', zero && !minus);
        Ok(Spec {
            verb,
            plus,
            minus,
            sharp,
            space,
            zero,
            width: width.unsigned_abs() as usize,
            precision,
        })
    }

    fn index(&mut self) {
        if let Some((digits, rest)) = self.rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            self.next = digits
                .parse::<usize>()
                .ok()
                .and_then(|n| n.checked_sub(1))
                .unwrap_or(self.arguments.len());
            (self.rest, self.is_reordered) = (rest, true);
        }
    }

    fn number(&mut self) -> Result<i64> {
        self.index();
        let number = if self.eat('*') {
            let Some(Value::Int(number) | Value::Int64(number)) = self.arguments.get(self.next) else {
                bail!("`*` needs an integer argument");
            };
            self.next += 1;
            *number
        } else {
            let digits;
            (digits, self.rest) = self
                .rest
                .split_at(self.rest.bytes().take_while(u8::is_ascii_digit).count());
            if digits.is_empty() { 0 } else { digits.parse()? }
        };
        ensure!(
            number.unsigned_abs() <= MAX_WIDTH as u64,
            "a width or precision is past {MAX_WIDTH}"
        );
        Ok(number)
    }
}

fn typed(value: &Value) -> Result<String> {
    Ok(if value.is_nil() {
        "<nil>".into()
    } else {
        format!("{}={}", value.type_name(), plain(value)?)
    })
}

fn write_value(out: &mut String, value: &Value, spec: Spec) -> Result<()> {
    ensure!(out.len() <= MAX_OUTPUT_BYTES, "the text is past the limit of 64 MiB");
    let is_go_syntax = spec.sharp && spec.verb == 'v';
    match (value, spec.verb) {
        (Value::Text(text), _) if is_go_syntax => pad(out, &quote(text.as_bytes(), '"', false), spec),
        (Value::List(_) | Value::Map(_) | Value::Record(_), _) if is_go_syntax => {
            bail!("argoboot doesn't support %#v on a {}", value.kind_name())
        }
        (Value::Absent | Value::Nil, _) => pad(out, "<nil>", spec),
        (Value::Bool(flag), 'v' | 't') => pad(out, &flag.to_string(), spec),
        (Value::Int(n) | Value::Int64(n), 'v' | 'd' | 'x' | 'X' | 'o' | 'O' | 'b' | 'c' | 'q' | 'U') => {
            write_integer(out, *n, spec);
        }
        (Value::Float(float), 'v' | 'e' | 'E' | 'f' | 'F' | 'g' | 'G') => write_float(out, *float, spec)?,
        (Value::Float(_), 'b' | 'x' | 'X') => bail!("argoboot doesn't support %{} on a float", spec.verb),
        (Value::Text(text), 'v' | 's' | 'q' | 'x' | 'X') => write_text(out, text.as_bytes(), spec)?,
        (Value::Binary(bytes), 'v') | (Value::Binary(bytes) | Value::Bytes(bytes), 's' | 'q' | 'x' | 'X') => {
            write_text(out, bytes, spec)?;
        }
        (Value::Bytes(bytes), _) => {
            let numbers: Vec<Value> = bytes.iter().map(|byte| Value::Int(i64::from(*byte))).collect();
            write_all(out, "[", numbers.iter().map(|item| (None, item)), "]", spec)?;
        }
        (Value::List(list), _) => write_all(out, "[", list.items.iter().map(|item| (None, item)), "]", spec)?,
        (Value::Map(map), _) => {
            write_all(
                out,
                "map[",
                map.entries.borrow().iter().map(|(k, v)| (Some(&**k), v)),
                "]",
                spec,
            )?;
        }
        (Value::Record(record), _) => match record.fields.first() {
            Some((_, _, version)) if record.type_name == "common.KubeVersion" => {
                let version = version.printed()?;
                write_text(
                    out,
                    version.split(['-', '+']).next().unwrap_or_default().as_bytes(),
                    spec,
                )?;
            }
            _ => {
                let open = if record.type_name.starts_with('*') { "&{" } else { "{" };
                write_all(
                    out,
                    open,
                    record.fields.iter().map(|(_, _, value)| (None, value)),
                    "}",
                    spec,
                )?;
            }
        },
        (Value::Time(time), 'v' | 's' | 'q') => {
            write_text(
                out,
                time.strftime("%Y-%m-%d %H:%M:%S%.f %z %Z").to_string().as_bytes(),
                spec,
            )?;
        }
        (Value::Version(version), 'v' | 's' | 'q') => write_text(out, version.to_string().as_bytes(), spec)?,
        (_, verb) => {
            write!(out, "%!{verb}({}=", value.type_name())?;
            write_value(
                out,
                value,
                Spec {
                    verb: 'v',
                    sharp: false,
                    ..spec
                },
            )?;
            out.push(')');
        }
    }
    Ok(())
}

fn write_all<'a>(
    out: &mut String,
    open: &str,
    items: impl Iterator<Item = (Option<&'a str>, &'a Value)>,
    close: &str,
    spec: Spec,
) -> Result<()> {
    out.push_str(open);
    for (index, (key, value)) in items.enumerate() {
        out.push_str(if index > 0 { " " } else { "" });
        if let Some(key) = key {
            write_value(out, &key.into(), spec)?;
            out.push(':');
        }
        write_value(out, value, spec)?;
    }
    out.push_str(close);
    Ok(())
}

fn write_text(out: &mut String, bytes: &[u8], spec: Spec) -> Result<()> {
    if let 'x' | 'X' = spec.verb {
        let shown = &bytes[..spec.precision.unwrap_or(usize::MAX).min(bytes.len())];
        let digits = if spec.verb == 'x' {
            hex::encode(shown)
        } else {
            hex::encode_upper(shown)
        };
        pad(out, &digits, spec);
        return Ok(());
    }
    match (std::str::from_utf8(bytes), spec.verb) {
        (Err(_), 'q') => pad(out, &quote(bytes, '"', spec.plus), spec),
        (Err(_), _) => bail!("argoboot doesn't support printing bytes that aren't UTF-8; encode them with b64enc"),
        (Ok(text), verb) => {
            let end = spec
                .precision
                .and_then(|count| text.char_indices().nth(count))
                .map_or(text.len(), |(at, _)| at);
            match &text[..end] {
                text if verb == 'q' => pad(out, &quote(text.as_bytes(), '"', spec.plus), spec),
                text => pad(out, text, spec),
            }
        }
    }
    Ok(())
}

fn write_integer(out: &mut String, number: i64, spec: Spec) {
    let size = number.unsigned_abs();
    let character = || {
        u32::try_from(number)
            .ok()
            .and_then(char::from_u32)
            .unwrap_or('\u{fffd}')
            .to_string()
    };
    let (prefix, digits) = match spec.verb {
        'c' => return pad(out, &character(), spec),
        'q' => return pad(out, &quote(character().as_bytes(), '\'', spec.plus), spec),
        'U' => return pad(out, &format!("U+{number:04X}"), spec),
        'x' => ("0x", format!("{size:x}")),
        'X' => ("0X", format!("{size:X}")),
        'o' => ("0", format!("{size:o}")),
        'O' => ("0o", format!("{size:o}")),
        'b' => ("0b", format!("{size:b}")),
        _ => ("", size.to_string()),
    };
    let prefix = if spec.sharp || spec.verb == 'O' { prefix } else { "" };
    let zeros = "0".repeat(spec.precision.unwrap_or(0).saturating_sub(digits.len()));
    let spec = Spec {
        zero: spec.zero && spec.precision.is_none(),
        ..spec
    };
    pad_number(out, number < 0, &format!("{prefix}{zeros}{digits}"), spec);
}

fn write_float(out: &mut String, float: f64, spec: Spec) -> Result<()> {
    ensure!(spec.precision.unwrap_or(0) <= 1000, "a float's precision is past 1000");
    let size = float.abs();
    let scientific = |places: usize| -> (String, i32) {
        let text = format!("{size:.places$e}");
        let (digits, power) = text.split_once('e').unwrap_or((&text, "0"));
        (digits.to_owned(), power.parse().unwrap_or(0))
    };
    let trimmed = |text: &str| -> String {
        if text.contains('.') {
            text.trim_end_matches('0').trim_end_matches('.')
        } else {
            text
        }
        .to_owned()
    };
    let text = match (spec.verb.to_ascii_lowercase(), spec.precision) {
        _ if !float.is_finite() => {
            pad(out, &format_float(float), spec);
            return Ok(());
        }
        ('f', places) => format!("{size:.*}", places.unwrap_or(6)),
        ('e', places) => {
            let (digits, power) = scientific(places.unwrap_or(6));
            format!("{digits}e{power:+03}")
        }
        (_, None) => format_float(size),
        (_, Some(significant)) => match scientific(significant.max(1) - 1) {
            (digits, power) if power < -4 || power >= significant.max(1) as i32 => {
                format!("{}e{power:+03}", trimmed(&digits))
            }
            (_, power) => trimmed(&format!("{size:.*}", (significant.max(1) as i32 - 1 - power) as usize)),
        },
    };
    let text = if spec.verb.is_ascii_uppercase() {
        text.to_uppercase()
    } else {
        text
    };
    pad_number(out, float.is_sign_negative(), &text, spec);
    Ok(())
}

fn pad_number(out: &mut String, is_negative: bool, digits: &str, spec: Spec) {
    let signs = [(is_negative, "-"), (spec.plus, "+"), (spec.space, " ")];
    let sign = signs
        .into_iter()
        .find(|(applies, _)| *applies)
        .map_or("", |(_, sign)| sign);
    if spec.zero {
        out.push_str(sign);
        pad(
            out,
            digits,
            Spec {
                width: spec.width.saturating_sub(sign.len()),
                ..spec
            },
        );
    } else {
        pad(out, &format!("{sign}{digits}"), spec);
    }
}

fn pad(out: &mut String, text: &str, spec: Spec) {
    let missing = if spec.width == 0 {
        0
    } else {
        spec.width.saturating_sub(text.chars().count())
    };
    let (before, after) = if spec.minus { (0, missing) } else { (missing, 0) };
    out.extend(std::iter::repeat_n(if spec.zero { '0' } else { ' ' }, before));
    out.push_str(text);
    out.extend(std::iter::repeat_n(' ', after));
}
