//! Regular expressions in Go's syntax.

use std::rc::Rc;

use anyhow::Result;
use regex::{Regex, RegexBuilder};

use super::lists::nil_list;
use super::{Call, Function, fits, function};
use crate::helm::template::value::{ListKind, Value};

pub const FUNCTIONS: &[Function] = &[
    function("regexMatch", 2..=2, |c| {
        let text = c.text(0).and(c.text(1))?;
        Ok(pattern(c).is_ok_and(|regex| regex.is_match(text)).into())
    }),
    function("mustRegexMatch", 2..=2, |c| Ok(pattern(c)?.is_match(c.text(1)?).into())),
    function("regexFind mustRegexFind", 2..=2, |c| {
        Ok(pattern(c)?.find(c.text(1)?).map_or("", |m| m.as_str()).into())
    }),
    function("regexFindAll mustRegexFindAll", 3..=3, |c| {
        let found: Vec<&str> = pattern(c)?
            .find_iter(c.text(1)?)
            .take(limit(c)?)
            .map(|m| m.as_str())
            .collect();
        Ok(if found.is_empty() {
            nil_list()
        } else {
            Value::list(ListKind::Strings, found)
        })
    }),
    function("regexReplaceAll mustRegexReplaceAll", 3..=3, |c| replace(c, c.text(2)?)),
    function("regexReplaceAllLiteral mustRegexReplaceAllLiteral", 3..=3, |c| {
        replace(c, &c.text(2)?.replace('$', "$$"))
    }),
    function("regexSplit mustRegexSplit", 3..=3, split),
    function("regexQuoteMeta", 1..=1, |c| {
        let escaped = c
            .text(0)?
            .chars()
            .flat_map(|letter| [r"\.+*?()|[]{}^$".contains(letter).then_some('\\'), Some(letter)]);
        Ok(escaped.flatten().collect::<String>().into())
    }),
];

fn limit(call: &Call<'_, '_>) -> Result<usize> {
    Ok(usize::try_from(call.int(2)?).unwrap_or(usize::MAX))
}

fn pattern(call: &mut Call<'_, '_>) -> Result<Rc<Regex>> {
    let source = call.text(0)?;
    if let Some(known) = call.host.patterns.get(source) {
        return Ok(known.clone());
    }
    call.host.spend(5_000)?;
    let regex = Rc::new(RegexBuilder::new(&translate(source)).octal(true).build()?);
    call.host.patterns.insert(source.into(), regex.clone());
    Ok(regex)
}

fn replace(call: &mut Call<'_, '_>, replacement: &str) -> Result<Value> {
    let (regex, text) = (pattern(call)?, call.text(1)?);
    fits(
        regex
            .find_iter(text)
            .count()
            .saturating_add(text.len() * usize::from(replacement.contains('$')))
            .saturating_mul(replacement.len())
            / 8,
    )?;
    Ok((*regex.replace_all(text, replacement)).into())
}

/// Unlike Rust's split, an empty match at either end makes no empty piece.
fn split(call: &mut Call<'_, '_>) -> Result<Value> {
    let (regex, text, limit) = (pattern(call)?, call.text(1)?, limit(call)?);
    if limit == 0 {
        return Ok(nil_list());
    }
    let (mut pieces, mut start, mut last_match) = (Vec::new(), 0, 0);
    for found in regex.find_iter(text).take(limit) {
        if pieces.len() + 1 >= limit {
            break;
        }
        if found.end() != 0 {
            pieces.push(&text[start..found.start()]);
        }
        (last_match, start) = (found.start(), found.end());
    }
    if last_match != text.len() || (text.is_empty() && !regex.as_str().is_empty()) {
        pieces.push(&text[start..]);
    }
    Ok(Value::list(ListKind::Strings, pieces))
}

/// In Go, `\d`, `\s`, `\w` and `\b` are ASCII, a class has no nesting or set operators, and a stray `{` is literal.
pub fn translate(source: &str) -> String {
    let (mut out, mut rest, mut in_class) = (String::new(), source, false);
    while let Some(c) = rest.chars().next() {
        let through = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        let (length, replacement): (usize, Option<String>) = match (c, rest[c.len_utf8()..].chars().next()) {
            ('\\', Some('Q')) => {
                let quoted = &rest[2..through("\\E")];
                (
                    through("\\E"),
                    Some(regex::escape(quoted.strip_suffix("\\E").unwrap_or(quoted))),
                )
            }
            ('\\', Some('p' | 'P' | 'x')) if rest[2..].starts_with('{') => (through("}"), None),
            ('\\', Some(name @ ('d' | 'D' | 's' | 'S' | 'w' | 'W'))) => {
                let members = class_members(&rest[1..2]).unwrap_or_default();
                // After a class, a dash is only a dash.
                let has_dash = in_class && rest[1 + name.len_utf8()..].starts_with('-');
                let spelled = if in_class {
                    format!("{members}{}", if has_dash { "\\-" } else { "" })
                } else {
                    format!("[{members}]")
                };
                (2 + usize::from(has_dash), Some(spelled))
            }
            ('\\', Some(boundary @ ('b' | 'B'))) => (2, Some(format!("(?-u:\\{boundary})"))),
            ('\\', Some(bracket @ ('<' | '>'))) => (2, Some(bracket.into())),
            ('\\', Some(escaped)) => (1 + escaped.len_utf8(), None),
            ('[', Some(':')) if in_class && rest.contains(":]") => {
                (through(":]"), class_members(&rest[..through(":]")]).map(String::from))
            }
            ('[' | '&' | '~', _) if in_class => (1, Some(format!("\\{c}"))),
            ('[', _) => {
                in_class = true;
                (
                    ["[^]", "[]", "[^", "["]
                        .iter()
                        .find(|open| rest.starts_with(**open))
                        .map_or(1, |open| open.len()),
                    None,
                )
            }
            (']', _) => {
                in_class = false;
                (1, None)
            }
            ('{', _) if !in_class && !is_repetition(rest) => (1, Some("\\{".into())),
            _ => (c.len_utf8(), None),
        };
        out.push_str(replacement.as_deref().unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    out
}

/// Spelled out, since the schema validator reads a class inside a class as JavaScript does.
fn class_members(name: &str) -> Option<&'static str> {
    Some(match name {
        "d" | "[:digit:]" => "0-9",
        "D" => "\\x00-/:-\u{10ffff}",
        "s" => r"\t\n\f\r ",
        "S" => "\\x00-\\x08\\x0b\\x0e-\\x1f!-\u{10ffff}",
        "w" | "[:word:]" => "0-9A-Za-z_",
        "W" => "\\x00-/:-@\\x5b-\\x5e`\\x7b-\u{10ffff}",
        "[:alpha:]" => "A-Za-z",
        "[:alnum:]" => "0-9A-Za-z",
        "[:lower:]" => "a-z",
        "[:upper:]" => "A-Z",
        "[:xdigit:]" => "0-9A-Fa-f",
        "[:space:]" => r"\t-\r ",
        _ => return None,
    })
}

fn is_repetition(text: &str) -> bool {
    let bounds = &text[1..];
    bounds.starts_with(|c: char| c.is_ascii_digit())
        && bounds
            .trim_start_matches(|c: char| c.is_ascii_digit() || c == ',')
            .starts_with('}')
}
