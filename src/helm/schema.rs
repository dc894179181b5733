//! Checks values against each chart's `values.schema.json`.

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;

use super::Chart;

pub fn validate(chart: &Chart, values: &Value) -> Result<()> {
    let name = &chart.metadata.name;
    if let Some(schema) = &chart.content.schema {
        let unusable = |error: &dyn std::fmt::Display| anyhow!("{name}/values.schema.json can't be used: {error}");
        let schema: Value = serde_json::from_slice(schema).map_err(|error| unusable(&error))?;
        let validator = jsonschema::options().with_retriever(Unfetched).build(&schema);
        let validator = match validator {
            Ok(validator) => validator,
            Err(error) if schema["$schema"].is_string() => {
                // An unversioned `$schema` means the newest draft to Helm.
                let mut unversioned = schema.clone();
                unversioned.as_object_mut().map(|schema| schema.remove("$schema"));
                jsonschema::options().with_retriever(Unfetched).build(&unversioned).map_err(|_| unusable(&error))?
            }
            Err(error) => return Err(unusable(&error)),
        };
        // The masked form leaves the offending value out, in case it is a secret.
        let problems: Vec<String> = validator
            .iter_errors(values)
            .take(20)
            .map(|e| format!("\n  at '{}': {}", e.instance_path(), e.masked()))
            .collect();
        ensure!(problems.is_empty(), "the values don't meet the schema of {name}:{}", problems.concat());
    }
    for subchart in &chart.subcharts {
        values.get(&subchart.metadata.name).map_or(Ok(()), |own| validate(subchart, own))?;
    }
    Ok(())
}

/// Rendering makes no requests of its own, so what a remote `$ref` describes is left unchecked.
struct Unfetched;

impl jsonschema::Retrieve for Unfetched {
    fn retrieve(&self, _: &jsonschema::Uri<String>) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        Ok(Value::Bool(true))
    }
}
