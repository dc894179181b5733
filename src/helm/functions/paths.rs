//! Paths and URLs, by Go's lexical rules. The `url` crate normalises what these must leave as typed.

use anyhow::{Result, ensure};
use percent_encoding::percent_decode_str;

use super::call::wrong_type;
use super::{Call, Function, function};
use crate::helm::template::value::{MapKind, Value};

pub const FUNCTIONS: &[Function] = &[
    function("base osBase", 1..=1, |c| Ok(base(c.text(0)?).into())),
    function("dir osDir", 1..=1, |c| {
        Ok(clean(c.text(0)?.trim_end_matches(|letter| letter != '/')).into())
    }),
    function("clean osClean", 1..=1, |c| Ok(clean(c.text(0)?).into())),
    function("ext osExt", 1..=1, |c| {
        let name = c.text(0)?.rsplit('/').next().unwrap_or_default();
        Ok(name.rfind('.').map_or("", |dot| &name[dot..]).into())
    }),
    function("isAbs osIsAbs", 1..=1, |c| Ok(c.text(0)?.starts_with('/').into())),
    function("urlParse", 1..=1, |c| parse_url(c.text(0)?)),
    function("urlJoin", 1..=1, join_url),
];

pub fn base(path: &str) -> &str {
    match path.trim_end_matches('/').rsplit('/').next() {
        _ if path.is_empty() => ".",
        Some("") | None => "/",
        Some(name) => name,
    }
}

fn clean(path: &str) -> String {
    let root = if path.starts_with('/') { "/" } else { "" };
    let mut kept: Vec<&str> = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if kept.last().is_some_and(|last| *last != "..") || !root.is_empty() => {
                kept.pop();
            }
            _ => kept.push(part),
        }
    }
    if kept.is_empty() && root.is_empty() {
        ".".into()
    } else {
        format!("{root}{}", kept.join("/"))
    }
}

/// Percent-encodes all but unreserved characters and those in `kept`.
pub fn escape(text: &str, kept: &str) -> String {
    let is_kept = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) || kept.as_bytes().contains(&byte);
    text.bytes()
        .map(|byte| {
            if is_kept(byte) {
                char::from(byte).to_string()
            } else {
                format!("%{byte:02X}")
            }
        })
        .collect()
}

fn unescape(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn user_info(text: &str) -> String {
    text.splitn(2, ':')
        .map(|part| escape(&unescape(part), "$&+,;="))
        .collect::<Vec<String>>()
        .join(":")
}

fn parse_url(url: &str) -> Result<Value> {
    let (rest, fragment) = url.split_once('#').unwrap_or((url, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_scheme = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    let (scheme, rest) = rest
        .split_once(':')
        .filter(|(scheme, _)| is_scheme(scheme))
        .unwrap_or(("", rest));
    let (opaque, authority, path) = match rest.strip_prefix("//") {
        Some(rest) => rest
            .find('/')
            .map_or(("", rest, ""), |slash| ("", &rest[..slash], &rest[slash..])),
        None if !scheme.is_empty() && !rest.starts_with('/') => (rest, "", ""),
        None => ("", "", rest),
    };
    let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (name, port) = host
        .rsplit_once(':')
        .filter(|_| !host.ends_with(']'))
        .unwrap_or((host, ""));
    let has_stray_colon = path.split('/').next().is_some_and(|first| first.contains(':'));
    let is_valid = port.bytes().all(|digit| digit.is_ascii_digit()) && !host.contains(' ') && !has_stray_colon;
    ensure!(is_valid && !url.contains(char::is_control), "unable to parse url");
    let parts: [(&str, Value); 8] = [
        ("scheme", scheme.to_ascii_lowercase().into()),
        ("host", host.into()),
        ("hostname", name.trim_matches(['[', ']']).into()),
        ("path", unescape(path).into()),
        ("query", query.into()),
        ("opaque", opaque.into()),
        ("fragment", unescape(fragment).into()),
        ("userinfo", user_info(user).into()),
    ];
    Ok(Value::map(MapKind::Any, parts))
}

fn join_url(call: &mut Call<'_, '_>) -> Result<Value> {
    let map = call.map(0)?;
    let part = |name: &str| match map.entries.borrow().get(name) {
        None => Ok(String::new()),
        Some(Value::Text(text)) => Ok(text.to_string()),
        Some(other) => Err(wrong_type("string", other)),
    };
    let dressed = |before: &str, text: &str, after: &str| {
        if text.is_empty() {
            String::new()
        } else {
            [before, text, after].concat()
        }
    };
    let (scheme, host, path) = (part("scheme")?, part("host")?, escape(&part("path")?, "$&+,/:;=@"));
    let authority = dressed("", &user_info(&part("userinfo")?), "@") + &escape(&host, "!$&'()*+,;=:[]<>\"");
    let middle = match part("opaque")? {
        opaque if !opaque.is_empty() => opaque,
        _ if authority.is_empty() && (scheme.is_empty() || path.is_empty()) => path,
        _ if host.is_empty() || path.starts_with('/') => format!("//{authority}{path}"),
        _ => format!("//{authority}{}", dressed("/", &path, "")),
    };
    let fragment = escape(&part("fragment")?, "$&+,/:;=?@!()*");
    Ok([
        dressed("", &scheme, ":"),
        middle,
        dressed("?", &part("query")?, ""),
        dressed("#", &fragment, ""),
    ]
    .concat()
    .into())
}
