//! Methods on `.Files`, `.Values`, `.Capabilities`, versions and times.

use std::cmp::Ordering;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use globset::GlobBuilder;
use jiff::Zoned;

use super::call::{to_text, wrong_type};
use super::encoding::to_yaml;
use super::{Call, dates, paths};
use crate::helm::semver::Version;
use crate::helm::template::value::{ListKind, Map, MapKind, Value};
use crate::yaml::Dialect;

/// The method's result, or `None` if `receiver` has no method of that name.
pub fn call(receiver: &Value, name: &str, call: &mut Call<'_, '_>) -> Option<Result<Value>> {
    match (receiver, name) {
        (Value::Map(map), _) if map.kind == MapKind::Files => on_files(map, name, call).transpose(),
        (Value::Map(map), _) if map.kind == MapKind::Values => on_values(receiver, name, call).transpose(),
        (Value::List(list), "Has") if list.kind == ListKind::ApiVersions => {
            Some(call.text(0).map(|api| call.host.has_api(api).into()))
        }
        (Value::Record(_) | Value::Time(_) | Value::Version(_), "String") => {
            Some(receiver.printed().map(|t| (*t).into()))
        }
        (Value::Record(record), "GitVersion") => Some(Ok(record.fields.iter().find(|f| f.0 == "Version")?.2.clone())),
        (Value::Version(version), _) => Some(on_version(version, name, call)),
        (Value::Time(time), _) => Some(on_time(time, name, call)),
        _ => None,
    }
}

fn on_files(files: &Map, name: &str, call: &mut Call<'_, '_>) -> Result<Option<Value>> {
    let files = files.entries.borrow();
    let bytes = |value: Option<&Value>| {
        if let Some(Value::Bytes(bytes)) = value {
            bytes.clone()
        } else {
            Rc::default()
        }
    };
    let by_base_name = |encode: fn(&[u8]) -> Value| {
        let entries = files
            .iter()
            .map(|(path, content)| (paths::base(path), encode(&bytes(Some(content)))));
        to_yaml(&Value::map(MapKind::Any, entries), Dialect::Folded)
    };
    let value = match name {
        "Get" => Value::from_bytes(bytes(files.get(call.text(0)?)).to_vec()),
        "GetBytes" => Value::Bytes(bytes(files.get(call.text(0)?))),
        "Lines" => {
            let content = Value::Bytes(bytes(files.get(call.text(0)?)));
            Value::list(ListKind::Strings, to_text(&content)?.split_terminator('\n'))
        }
        "Glob" => {
            call.host.spend(5_000)?;
            // In Helm, `**` crosses folders wherever it stands. In globset it does so only as a whole segment.
            let pattern = call.text(0)?.replace("**", "\u{1}");
            let glob = GlobBuilder::new(&pattern)
                .literal_separator(true)
                .empty_alternates(true)
                .build()?;
            let regex = regex::bytes::Regex::new(&glob.regex().replace('\u{1}', ".*"))?;
            let matching = files.iter().filter(|(path, _)| regex.is_match(path.as_bytes()));
            Value::map(
                MapKind::Files,
                matching.map(|(path, content)| (path.clone(), content.clone())),
            )
        }
        "AsConfig" => by_base_name(|bytes| Value::from_bytes(bytes.to_vec()))?,
        "AsSecrets" => by_base_name(|bytes| data_encoding::BASE64.encode(bytes).into())?,
        _ => return Ok(None),
    };
    call.host.spend(value.length().unwrap_or(0) / 32)?;
    Ok(Some(value))
}

fn on_values(values: &Value, name: &str, call: &Call<'_, '_>) -> Result<Option<Value>> {
    Ok(Some(match name {
        "AsMap" => values.clone(),
        "YAML" => format!("{}\n", to_yaml(values, Dialect::Folded)?.printed()?).into(),
        "Table" | "PathValue" => call
            .text(0)?
            .split('.')
            .try_fold(values.clone(), |table, key| match table {
                Value::Map(map) => map
                    .entries
                    .borrow()
                    .get(key)
                    .cloned()
                    .with_context(|| format!("{key:?} is not set")),
                _ => bail!("{key:?} is not in a table"),
            })?,
        _ => return Ok(None),
    }))
}

fn on_version(version: &Version, name: &str, call: &Call<'_, '_>) -> Result<Value> {
    let order = || -> Result<Ordering> {
        let Value::Version(other) = call.get(0)? else {
            return Err(wrong_type("*semver.Version", call.get(0)?));
        };
        Ok(version.precedence(other))
    };
    let [major, minor, patch] = version.numbers;
    let next = |numbers: [u64; 3]| -> Result<Value> {
        Ok(Value::Version(Rc::new(
            numbers.map(|number| number.to_string()).join(".").parse()?,
        )))
    };
    Ok(match name {
        "Major" => Value::Int64(major as i64),
        "Minor" => Value::Int64(minor as i64),
        "Patch" => Value::Int64(patch as i64),
        "Prerelease" => version.prerelease.as_str().into(),
        "Metadata" => version.metadata.as_str().into(),
        "Original" => version.original.as_str().into(),
        "Compare" => Value::Int(order()? as i64),
        "Equal" => order()?.is_eq().into(),
        "LessThan" => order()?.is_lt().into(),
        "LessThanEqual" => order()?.is_le().into(),
        "GreaterThan" => order()?.is_gt().into(),
        "GreaterThanEqual" => order()?.is_ge().into(),
        "IncMajor" => next([major.wrapping_add(1), 0, 0])?,
        "IncMinor" => next([major, minor.wrapping_add(1), 0])?,
        "IncPatch" => next([major, minor, patch.wrapping_add(version.prerelease.is_empty().into())])?,
        _ => bail!("argoboot doesn't support {name} on a version"),
    })
}

fn on_time(time: &Zoned, name: &str, call: &Call<'_, '_>) -> Result<Value> {
    Ok(match name {
        "Format" => dates::format(time, call.text(0)?)?,
        "UTC" | "Local" => dates::time(time.with_time_zone(jiff::tz::TimeZone::UTC)),
        "Unix" => Value::Int64(time.timestamp().as_second()),
        "UnixMilli" => Value::Int64(time.timestamp().as_millisecond()),
        "UnixNano" => Value::Int64(time.timestamp().as_nanosecond() as i64),
        "Year" => Value::Int(time.year().into()),
        "YearDay" => Value::Int(time.day_of_year().into()),
        "Day" => Value::Int(time.day().into()),
        "Hour" => Value::Int(time.hour().into()),
        "Minute" => Value::Int(time.minute().into()),
        "Second" => Value::Int(time.second().into()),
        "IsZero" => (time.datetime() == jiff::civil::datetime(1, 1, 1, 0, 0, 0, 0)).into(),
        "Before" => (time < dates::exact_time(call, 0)?).into(),
        "After" => (time > dates::exact_time(call, 0)?).into(),
        "Equal" => (time == dates::exact_time(call, 0)?).into(),
        _ => bail!("argoboot doesn't support {name} on a time"),
    })
}
