//! Checks values against each chart's `values.schema.json`.

use anyhow::{Result, anyhow, ensure};
use jsonschema::PatternOptions;
use jsonschema::error::ValidationErrorKind;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;

use super::Chart;
use super::functions::translate_pattern;

const NOT_IN_A_URI: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'<')
    .add(b'>')
    .add(b'[')
    .add(b']')
    .add(b'{')
    .add(b'}')
    .add(b'|')
    .add(b'"')
    .add(b'^');

pub fn validate(chart: &Chart, values: &Value) -> Result<()> {
    let name = &chart.metadata.name;
    if let Some(schema) = &chart.content.schema {
        let unusable = |error: &dyn std::fmt::Display| anyhow!("{name}/values.schema.json can't be used: {error}");
        let mut schema: Value = serde_json::from_slice(schema).map_err(|error| unusable(&error))?;
        let mut ids = Vec::new();
        crate::support::json::visit_scalars(&schema, "", &mut |pointer, id| {
            if pointer.ends_with("/$id") {
                ids.push(id.to_string());
            }
        });
        let mut is_partial = false;
        adapt(&mut schema, &ids, &mut is_partial);
        // Formats are left unchecked, because the validator's are stricter than Helm's.
        let options = jsonschema::options()
            .should_validate_formats(false)
            .with_pattern_options(PatternOptions::regex());
        let validator = options.build(&schema).map_err(|error| unusable(&error))?;
        let values = with_whole_numbers(values);
        // With a part of the schema missing, too much can match.
        let is_real = |kind: &ValidationErrorKind| {
            !is_partial
                || !matches!(
                    kind,
                    ValidationErrorKind::OneOfMultipleValid { .. } | ValidationErrorKind::Not { .. }
                )
        };
        // The masked form leaves the offending value out, in case it is a secret.
        let errors = validator
            .iter_errors(&values)
            .filter(|error| is_real(error.kind()))
            .take(20);
        let problems: String = errors
            .map(|error| format!("\n  at '{}': {}", error.instance_path(), error.masked()))
            .collect();
        ensure!(
            problems.is_empty(),
            "the values don't meet the schema of {name}:{problems}"
        );
    }
    for subchart in &chart.subcharts {
        values
            .get(&subchart.metadata.name)
            .map_or(Ok(()), |own| validate(subchart, own))?;
    }
    Ok(())
}

/// Helm reads 3 as a float, and its validator still takes it for an integer under every draft.
fn with_whole_numbers(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(with_whole_numbers).collect(),
        Value::Object(entries) => entries
            .iter()
            .map(|(key, inner)| (key.as_str(), with_whole_numbers(inner)))
            .collect(),
        other => other
            .as_f64()
            .filter(|float| float.fract() == 0.0 && float.abs() < 9e15)
            .map_or(other.clone(), |whole| (whole as i64).into()),
    }
}

/// Rewrites what Helm's validator takes and ours doesn't. Rendering makes no requests, so a `$ref` to another
/// document is dropped, and `is_partial` is set.
fn adapt(schema: &mut Value, ids: &[String], is_partial: &mut bool) {
    let keywords = match schema {
        Value::Object(keywords) => keywords,
        Value::Array(schemas) => {
            for inner in schemas {
                adapt(inner, ids, is_partial);
            }
            return;
        }
        _ => return,
    };
    keywords.retain(|keyword, value| match (keyword.as_str(), value.as_str()) {
        ("$ref", Some(target)) => {
            let document = target.split('#').next().unwrap_or_default();
            let is_here =
                document.is_empty() || ids.iter().any(|id| id.trim_end_matches(['"', '#']).ends_with(document));
            *is_partial |= !is_here;
            is_here
        }
        // An unversioned one means the newest draft.
        ("$schema", Some(dialect)) => dialect.contains("draft"),
        ("contentEncoding" | "contentMediaType", Some(_)) => false,
        _ => true,
    });
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("$ref" | "$id", Value::String(uri)) => *uri = utf8_percent_encode(uri, NOT_IN_A_URI).to_string(),
            ("pattern", Value::String(pattern)) => *pattern = translate_pattern(pattern),
            ("const" | "enum" | "default" | "examples", _) => {}
            (keyword @ ("properties" | "patternProperties" | "definitions" | "$defs"), Value::Object(named)) => {
                for inner in named.values_mut() {
                    adapt(inner, ids, is_partial);
                }
                if keyword == "patternProperties" {
                    *named = std::mem::take(named)
                        .into_iter()
                        .map(|(pattern, inner)| (translate_pattern(&pattern), inner))
                        .collect();
                }
            }
            (_, inner) => adapt(inner, ids, is_partial),
        }
    }
}
