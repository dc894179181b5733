//! A file that a user wrote: YAML, or a stream of JSON objects as `jq` prints it.

use serde_json::Value;

use super::{Error, Kind, Node, Position, parse_documents};

/// Text that is copied from a web page or a chat has these for spaces, and YAML takes them for letters.
const ODD_SPACES: [char; 4] = ['\u{a0}', '\u{2007}', '\u{202f}', '\u{3000}'];

pub fn parse_file(text: &str) -> Result<Vec<Node>, Error> {
    let parsed = parse_documents(text);
    if parsed.is_err()
        && let Some(objects) = json_stream(text)
    {
        return Ok(objects);
    }
    if text.contains(ODD_SPACES)
        && let Some(at) = misplaced_space(text, &parsed)
    {
        let hint = "replace each with an ordinary space";
        return Err(
            Error::new(at, "this line has a no-break space where YAML needs a space").with_hint(Some(hint.into())),
        );
    }
    parsed
}

fn json_stream(text: &str) -> Option<Vec<Node>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut objects, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        let Some(object) = stream.next() else {
            return Some(objects);
        };
        line += text[counted..start].matches('\n').count() as u32;
        counted = start;
        objects.push(Node::from_json(
            object.ok().filter(Value::is_object)?,
            Position { line, column: 1 },
        ));
    }
}

/// Where such a space stands in a line's indentation, or after its `-` or its key.
fn odd_space_in(line: &str) -> Option<u32> {
    let (before, _) = line.split_once(ODD_SPACES)?;
    let start = before.trim_start_matches([' ', '-']);
    let is_key = start
        .strip_suffix(':')
        .is_some_and(|key| !key.contains([' ', '"', '\'']));
    (start.is_empty() || is_key).then(|| before.chars().count() as u32 + 1)
}

/// In quoted text or a `|` block, they are text like any other.
fn misplaced_space(text: &str, parsed: &Result<Vec<Node>, Error>) -> Option<Position> {
    let mut suspects = Vec::new();
    for (line, content) in (1..).zip(text.lines()) {
        suspects.extend(odd_space_in(content).map(|column| Position { line, column }));
    }
    let documents = match parsed {
        Ok(documents) => documents,
        Err(error) => {
            return suspects
                .into_iter()
                .min_by_key(|at| at.line.abs_diff(error.at.line))
                .filter(|at| at.line <= error.at.line + 1);
        }
    };
    let mut found = None;
    for document in documents {
        document.visit(&mut |node| {
            if let Kind::Plain(text) = &node.kind
                && text.contains(ODD_SPACES)
            {
                found = found.or(suspects.iter().find(|at| at.line == node.at.line).copied());
            }
        });
    }
    found
}
