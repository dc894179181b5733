//! `vars` and `tf`: data for templates, which arrives as it was typed.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Number, Value};

use super::overlay;
use super::source::{Source, read_file, read_text};
use crate::secrets::masking::Masker;
use crate::support::json::map_at;
use crate::yaml::{Kind, Node};

/// A number or boolean only if it prints back the same, so `no`, `9.10` and `012345678901` stay text.
fn typed(text: &str) -> Value {
    match text {
        "true" | "false" => Value::Bool(text == "true"),
        _ => text
            .parse::<Number>()
            .ok()
            .filter(|number| number.to_string() == text)
            .map_or(text.into(), Value::Number),
    }
}

pub fn from_node(node: &Node) -> Value {
    match &node.kind {
        _ if node.is_null() => Value::Null,
        Kind::Plain(text) => typed(text),
        Kind::Text(text) => text.as_str().into(),
        Kind::Exact(number) => number.clone().into(),
        Kind::List(items) => items.iter().map(from_node).collect(),
        Kind::Map(entries) => entries
            .iter()
            .map(|(k, v)| (k.text().unwrap_or_default(), from_node(v)))
            .collect(),
    }
}

/// Maps merge, and anything else replaces.
pub fn override_with(base: &mut Value, top: &Value) {
    match top {
        Value::Object(entries) if base.is_object() => {
            for (key, value) in entries {
                override_with(&mut base[key], value);
            }
        }
        _ => *base = top.clone(),
    }
}

/// What `--var-file` and then `--var` set.
pub async fn read_overrides(files: &[impl AsRef<Path>], assignments: &[String], masker: &Masker) -> Result<Value> {
    let mut vars = Value::Object(Map::new());
    for path in files {
        let source = super::sops::open(Source::read(path.as_ref())?, masker).await?;
        for mut document in source.parse()?.into_iter().filter(|document| !document.is_null()) {
            overlay::normalise(&mut document).map_err(|error| source.error(error))?;
            let Kind::Map(_) = document.kind else {
                return Err(source
                    .at(document.at)
                    .error(anyhow::anyhow!("a file of variables must be a YAML or JSON map")));
            };
            override_with(&mut vars, &from_node(&document));
        }
    }
    for assignment in assignments {
        let (name, value) = assignment.split_once('=').context("--var takes KEY=VALUE")?;
        let path: Vec<&str> = name.split('.').collect();
        let Some((key, parents)) = path.split_last().filter(|_| !path.contains(&"") && path.len() < 100) else {
            bail!("--var {name:?} is not a usable name");
        };
        map_at(&mut vars, parents).insert((*key).into(), typed(value));
    }
    Ok(vars)
}

/// The values in `terraform output -json`, from a file or from `-`.
pub fn read_terraform_outputs(path: &Path, masker: &Masker) -> Result<Value> {
    let text = if path == Path::new("-") {
        read_text(std::io::stdin())?
    } else {
        read_file(path)?
    };
    let not_outputs = || {
        format!(
            "--tf-outputs {} is not the output of `terraform output -json`",
            path.display()
        )
    };
    let document: Value = serde_json::from_str(&text).with_context(not_outputs)?;
    let mut values = Map::new();
    for (name, output) in document.as_object().with_context(not_outputs)? {
        ensure!(output.get("value").is_some(), not_outputs());
        if output["sensitive"] == true {
            masker.add_all(&output["value"]);
        }
        values.insert(name.clone(), output["value"].clone());
    }
    Ok(values.into())
}
