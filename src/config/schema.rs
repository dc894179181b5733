//! The config's JSON Schema, for editors.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

pub fn json_schema() -> Value {
    let mut schema = SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<super::spec::File>()
        .to_value();
    loosen(&mut schema);
    // A path alone is an entry too.
    for name in ["ObjectSource", "ApplicationFile"] {
        schema["definitions"][name]["pattern"] = ".".into();
    }
    schema
}

/// The types describe a rendered config. As typed, text may look like a number, anything may be a template, and an
/// environment may give any part of an entry or remove it.
fn loosen(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return };
    keywords.remove("required");
    keywords.remove("default");
    let is_text = keywords
        .get("type")
        .is_some_and(|kind| kind == "string" || kind[0] == "string");
    if is_text && !keywords.contains_key("enum") {
        keywords.insert("type".into(), json!(["string", "number", "boolean", "null"]));
    } else if let Some(kind) = keywords
        .get("type")
        .map(|kind| kind.get(0).unwrap_or(kind).clone())
        .filter(|_| !is_text)
    {
        keywords.insert("type".into(), json!([kind, "string", "null"]));
        keywords.insert("pattern".into(), r"\{\{".into());
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties" | "definitions", Value::Object(named)) => {
                for inner in named.values_mut() {
                    loosen(inner);
                }
            }
            ("items" | "additionalProperties", inner) => loosen(inner),
            _ => {}
        }
    }
}
