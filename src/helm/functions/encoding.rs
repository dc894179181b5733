//! JSON, YAML, TOML, base64 and escaping.

use std::io;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use data_encoding::{BASE32, BASE64};
use serde::Serialize;
use serde_json::Value as Json;
use serde_json::ser::{CompactFormatter, Formatter, Serializer};

use super::{ANY, Call, Function, function, paths, strings, toml_text};
use crate::helm::template::format::is_printable;
use crate::helm::template::value::{ListKind, MapKind, Value};
use crate::yaml::{self, Dialect, Numbers};

/// How Helm starts an error for YAML of the wrong type.
const VIA_YAML: &str = "error unmarshaling JSON: while decoding JSON: ";

pub const FUNCTIONS: &[Function] = &[
    function("toYaml mustToYaml", 1..=1, |c| to_yaml(c.measured(0)?, Dialect::Folded)),
    function("toYamlPretty", 1..=1, |c| to_yaml(c.measured(0)?, Dialect::Pretty)),
    function("fromYaml", 1..=1, |c| Ok(as_map(parse_yaml(c), VIA_YAML))),
    function("fromYamlArray", 1..=1, |c| Ok(as_list(parse_yaml(c), VIA_YAML))),
    function("toJson mustToJson", 1..=1, |c| Ok(escape_html(&to_json(c)?).into())),
    function("toRawJson mustToRawJson", 1..=1, |c| Ok(to_json(c)?.into())),
    function("toPrettyJson mustToPrettyJson", 1..=1, |c| {
        Ok(escape_html(&indent_json(&to_json(c)?)).into())
    }),
    function("fromJson", 1..=1, |c| Ok(as_map(parse_json(c.text(0)?), ""))),
    function("fromJsonArray", 1..=1, |c| Ok(as_list(parse_json(c.text(0)?), ""))),
    function("mustFromJson", 1..=1, |c| Ok((&parse_json(c.text(0)?)?).into())),
    function("toToml mustToToml", 1..=1, |c| {
        Ok(toml_text::write(&c.measured(0)?.to_json()?)?.into())
    }),
    function("fromToml", 1..=1, |c| {
        Ok(as_map(toml::from_str(c.text(0)?).map_err(Into::into), ""))
    }),
    function("b64enc", 1..=1, |c| Ok(BASE64.encode(c.bytes(0)?).into())),
    function("b64dec", 1..=1, |c| {
        Ok(decode_base64(&c.text(0)?.replace(['\r', '\n'], "")))
    }),
    function("b32enc", 1..=1, |c| Ok(BASE32.encode(c.bytes(0)?).into())),
    function("b32dec", 1..=1, |c| Ok(Value::from_bytes(BASE32.decode(c.bytes(0)?)?))),
    function("urlquery", 0..=ANY, |c| {
        Ok(paths::escape(&escaper_input(c)?, " ").replace(' ', "+").into())
    }),
    function("html", 0..=ANY, |c| {
        let entities = [
            ('&', "&amp;"),
            ('<', "&lt;"),
            ('>', "&gt;"),
            ('"', "&#34;"),
            ('\'', "&#39;"),
            ('\0', "\u{fffd}"),
        ];
        Ok(entities
            .iter()
            .fold(escaper_input(c)?, |text, (letter, entity)| {
                text.replace(*letter, entity)
            })
            .into())
    }),
    function("js", 0..=ANY, |c| {
        let escape = |letter: char| match letter {
            '\\' | '\'' | '"' => format!("\\{letter}"),
            _ if "<>&=".contains(letter) || (!is_printable(letter) && letter != '\x7f') => {
                format!("\\u{:04X}", u32::from(letter))
            }
            _ => letter.to_string(),
        };
        Ok(escaper_input(c)?.chars().map(escape).collect::<String>().into())
    }),
];

fn escaper_input(call: &Call<'_, '_>) -> Result<String> {
    let values: Vec<Value> = call
        .from(0)
        .iter()
        .map(|v| if v.is_nil() { "<no value>".into() } else { v.clone() })
        .collect();
    strings::print(&values)
}

pub fn to_yaml(value: &Value, dialect: Dialect) -> Result<Value> {
    let text = yaml::emit(&value.to_json()?, dialect);
    // Helm's own result for these is an empty string or changed text, neither of which anyone means.
    let is_mangled = dialect == Dialect::Folded && ["\\x7F", "\\x8", "\\x9", "\\N"].iter().any(|e| text.contains(e));
    ensure!(
        !is_mangled || !value.printed()?.contains(|c| ('\x7f'..='\u{9f}').contains(&c)),
        "argoboot doesn't support the control characters U+007F to U+009F here"
    );
    Ok(text.strip_suffix('\n').unwrap_or(&text).into())
}

fn parse_yaml(call: &mut Call<'_, '_>) -> Result<Json> {
    let parsed = yaml::parse_value(call.text(0)?, Numbers::Float).context("error converting YAML to JSON")?;
    // Aliases can make the result much larger than the text.
    call.host.spend(crate::support::json::count_nodes(&parsed))?;
    Ok(parsed)
}

fn parse_json(text: &str) -> Result<Json> {
    fn floats(value: &mut Json) {
        match value {
            Json::Number(number) => *value = number.as_f64().into(),
            Json::Array(items) => {
                for item in items {
                    floats(item);
                }
            }
            Json::Object(entries) => {
                for entry in entries.values_mut() {
                    floats(entry);
                }
            }
            _ => {}
        }
    }
    let mut value: Json = serde_json::from_str(text)?;
    floats(&mut value);
    Ok(value)
}

/// Helm reports a failure to parse in the result, under `Error`, and charts test for that key.
fn as_map(parsed: Result<Json>, prefix: &str) -> Value {
    let message = match parsed {
        Ok(Json::Null) => return Value::map::<&str>(MapKind::Any, []),
        Ok(map @ Json::Object(_)) => return (&map).into(),
        Ok(other) => prefix.to_owned() + &mismatch(&other, "map[string]interface {}"),
        Err(error) => format!("{error:#}"),
    };
    Value::map(MapKind::Any, [("Error", message.into())])
}

fn as_list(parsed: Result<Json>, prefix: &str) -> Value {
    let message = match parsed {
        Ok(Json::Null) => return Value::list(ListKind::Any, Vec::<Value>::new()),
        Ok(list @ Json::Array(_)) => return (&list).into(),
        Ok(other) => prefix.to_owned() + &mismatch(&other, "[]interface {}"),
        Err(error) => format!("{error:#}"),
    };
    Value::list(ListKind::Any, [message])
}

fn mismatch(found: &Json, wanted: &str) -> String {
    let found = match found {
        Json::Array(_) => "array",
        Json::Object(_) => "object",
        Json::Number(_) => "number",
        Json::Bool(_) => "bool",
        _ => "string",
    };
    format!("json: cannot unmarshal {found} into Go value of type {wanted}")
}

/// Sprig returns the error as the decoded text.
fn decode_base64(text: &str) -> Value {
    let config = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
    GeneralPurpose::new(&base64::alphabet::STANDARD, config)
        .decode(text)
        .map_or_else(
            |_| {
                let foreign = text.find(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c));
                format!(
                    "illegal base64 data at input byte {}",
                    foreign.unwrap_or(text.len() / 4 * 4)
                )
                .into()
            },
            Value::from_bytes,
        )
}

struct GoFloats;

impl Formatter for GoFloats {
    fn write_f64<W: ?Sized + io::Write>(&mut self, writer: &mut W, value: f64) -> io::Result<()> {
        CompactFormatter.write_number_str(writer, &yaml::format_json_float(value))
    }
}

fn to_json(call: &mut Call<'_, '_>) -> Result<String> {
    let value = call.measured(0)?;
    if let Value::Record(record) = value {
        bail!(
            "argoboot doesn't support a whole {} as JSON; pass its fields",
            record.type_name
        );
    }
    let mut bytes = Vec::new();
    value
        .to_json()?
        .serialize(&mut Serializer::with_formatter(&mut bytes, GoFloats))?;
    Ok(String::from_utf8(bytes)?
        .replace('\u{2028}', "\\u2028")
        .replace('\u{2029}', "\\u2029"))
}

fn escape_html(json: &str) -> String {
    json.replace('<', "\\u003c")
        .replace('>', "\\u003e")
        .replace('&', "\\u0026")
}

/// Indents compact JSON, leaving its numbers as they are written.
fn indent_json(compact: &str) -> String {
    let (mut out, mut depth) = (String::new(), 0);
    let (mut in_string, mut is_escaped, mut previous) = (false, false, ' ');
    for c in compact.chars() {
        if !in_string {
            let (after_open, is_close) = ("[{".contains(previous), "]}".contains(c));
            depth = depth + usize::from(after_open) - usize::from(is_close);
            if after_open != is_close || previous == ',' {
                out.extend(["\n", &"  ".repeat(depth)]);
            }
            out.push_str(if previous == ':' { " " } else { "" });
        }
        out.push(c);
        in_string ^= c == '"' && !is_escaped;
        (is_escaped, previous) = (c == '\\' && !is_escaped, c);
    }
    out
}
