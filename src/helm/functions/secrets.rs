//! Follows secrets through a chart's functions, so that what it makes of one is masked too.

use crate::helm::template::value::Value;
use crate::secrets::masking::Masker;

/// Deep enough for a parsed URL or document, and safe for a map that contains itself.
const MAX_DEPTH: usize = 8;
/// A shorter one is a suffix for a name.
const SHORTEST_GENERATED: usize = 6;
/// These say what a value is, and nothing of what it holds.
const DESCRIBING: [&str; 2] = ["kindOf", "typeOf"];

fn collect_texts(value: &Value, depth: usize, texts: &mut Vec<String>) {
    match value {
        Value::Text(text) => texts.push(text.to_string()),
        Value::Binary(bytes) | Value::Bytes(bytes) => texts.push(String::from_utf8_lossy(bytes).into_owned()),
        Value::List(list) if depth > 0 => {
            for item in &list.items {
                collect_texts(item, depth - 1, texts);
            }
        }
        Value::Map(map) if depth > 0 => {
            for entry in map.entries.borrow().values() {
                collect_texts(entry, depth - 1, texts);
            }
        }
        _ => {}
    }
}

pub fn note_generated(masker: &Masker, result: &Value) {
    let mut made = Vec::new();
    collect_texts(result, MAX_DEPTH, &mut made);
    for text in made.iter().filter(|text| text.len() >= SHORTEST_GENERATED) {
        masker.add_derived(text);
    }
}

/// A map or a list that is passed on or written out keeps its secrets as they are, so only text is followed.
pub fn follow(masker: &Masker, function: &str, arguments: &[Value], result: &Value) {
    let count = |texts: &[String]| texts.iter().map(|text| masker.find(text).len()).sum::<usize>();
    let (mut given, mut made) = (Vec::new(), Vec::new());
    for argument in arguments {
        collect_texts(argument, usize::from(function == "join"), &mut given);
    }
    let secrets_given = count(&given);
    if secrets_given == 0 || DESCRIBING.contains(&function) {
        return;
    }
    let has_container = arguments
        .iter()
        .any(|argument| matches!(argument, Value::Map(_) | Value::List(_)));
    collect_texts(result, if has_container { 0 } else { MAX_DEPTH }, &mut made);
    if function.starts_with("from") && count(&made) > 0 {
        return;
    }
    // A piece that is left of a secret may be found by itself, and hide that the rest no longer is.
    let length = |texts: &[String]| {
        texts
            .iter()
            .flat_map(|text| masker.find(text))
            .map(|range| range.len())
            .sum::<usize>()
    };
    if count(&made) >= secrets_given && length(&made) >= length(&given) {
        return;
    }
    for text in made.iter().filter(|text| !given.contains(text)) {
        masker.add_derived(text);
    }
}
