//! Parser events to a tree, within limits.

use std::borrow::Cow;
use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use granit_parser::{Event, Marker, Options, Parser, ScalarStyle, ScanError, Tag};

use super::{Error, Kind, Node, Position, lenient};

pub const MAX_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 200;
/// What anchors and aliases may copy in one file, counting a node as 32 bytes plus its text.
const MAX_ALIAS_BYTES: usize = 32 << 20;

/// A finished node, with what copying it would cost.
#[derive(Clone)]
struct Measured {
    node: Node,
    bytes: usize,
    depth: usize,
}

/// A list or map that has begun and not ended.
struct Open {
    is_map: bool,
    anchor: usize,
    at: Position,
    children: Vec<Node>,
    bytes: usize,
    depth: usize,
}

/// What parsing a text again, after each fault that Helm would overlook, may add up to.
const MAX_REREAD_BYTES: usize = 64 << 20;

enum Fault {
    Syntax(ScanError),
    Other(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

pub fn parse_documents(text: &str) -> Result<Vec<Node>, Error> {
    parse_up_to(text, usize::MAX)
}

pub(super) fn parse_up_to(text: &str, count: usize) -> Result<Vec<Node>, Error> {
    if text.len() > MAX_BYTES {
        return Err(Error::new(
            Position { line: 1, column: 1 },
            "the YAML is past the limit of 64 MiB",
        ));
    }
    let (mut text, mut reread) = (Cow::Borrowed(text.trim_start_matches('\u{feff}')), 0);
    loop {
        let error = match build(&text, count) {
            Ok(documents) => return Ok(documents),
            Err(Fault::Other(error)) => return Err(error),
            Err(Fault::Syntax(error)) => error,
        };
        reread += text.len().max(64 << 10);
        text = lenient::mend(&text, &error)
            .filter(|_| reread <= MAX_REREAD_BYTES)
            .ok_or_else(|| scan_error(&error))?
            .into();
    }
}

fn build(text: &str, count: usize) -> Result<Vec<Node>, Fault> {
    let mut options = Options::default();
    options.block_scalar_eof_without_line_feed = true;
    options.block_scalar_indent_at_least_one = true;
    let mut documents: Vec<Node> = Vec::new();
    let mut open: Vec<Open> = Vec::new();
    let mut anchors: HashMap<usize, Measured> = HashMap::new();
    let mut copied_bytes: usize = 0;
    let mut copy = |measured: &Measured, at: Position| -> Result<Measured, Error> {
        copied_bytes += measured.bytes;
        if copied_bytes > MAX_ALIAS_BYTES {
            return Err(Error::new(at, "aliases expand past the limit of 32 MiB"));
        }
        Ok(measured.clone())
    };

    for event in Parser::new_from_str_with_options(text, options) {
        let (event, span) = event.map_err(Fault::Syntax)?;
        let at = position(&span.start);
        let (finished, anchor) = match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                let bytes = 32 + value.len();
                let kind = scalar(value.into_owned(), style, tag.as_deref(), at)?;
                (
                    Measured {
                        node: Node { kind, at },
                        bytes,
                        depth: 0,
                    },
                    anchor_id,
                )
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                let is_map = matches!(event, Event::MappingStart { .. });
                open.push(Open {
                    is_map,
                    anchor: anchor_id,
                    at,
                    children: Vec::new(),
                    bytes: 32,
                    depth: 0,
                });
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => match open.pop() {
                Some(collection) => close(collection),
                None => continue,
            },
            Event::Alias { anchor_id, .. } => {
                let target = anchors
                    .get(&anchor_id)
                    .ok_or_else(|| Error::new(at, "an anchor contains itself"))?;
                (copy(target, at)?, 0)
            }
            _ => continue,
        };
        if open.len() + finished.depth > MAX_DEPTH {
            return Err(too_deep(at).into());
        }
        if anchor != 0 {
            anchors.insert(anchor, copy(&finished, at)?);
        }
        match open.last_mut() {
            Some(parent) => {
                parent.bytes += finished.bytes;
                parent.depth = parent.depth.max(finished.depth);
                parent.children.push(finished.node);
            }
            None => documents.push(finished.node),
        }
        if documents.len() == count {
            break;
        }
    }
    Ok(documents)
}

fn close(collection: Open) -> (Measured, usize) {
    let kind = if collection.is_map {
        let mut entries = Vec::with_capacity(collection.children.len() / 2);
        let mut children = collection.children.into_iter();
        while let (Some(key), Some(value)) = (children.next(), children.next()) {
            entries.push((key, value));
        }
        Kind::Map(entries)
    } else {
        Kind::List(collection.children)
    };
    let node = Node {
        kind,
        at: collection.at,
    };
    (
        Measured {
            node,
            bytes: collection.bytes,
            depth: collection.depth + 1,
        },
        collection.anchor,
    )
}

fn scalar(text: String, style: ScalarStyle, tag: Option<&Tag>, at: Position) -> Result<Kind, Error> {
    let Some(tag) = tag else {
        return Ok(if matches!(style, ScalarStyle::Plain { .. }) {
            Kind::Plain(text)
        } else {
            Kind::Text(text)
        });
    };
    match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() {
        Some("int" | "float" | "bool" | "null") => Ok(Kind::Plain(text)),
        Some("binary") => BASE64_STANDARD
            .decode(text.split_whitespace().collect::<String>())
            .map(|bytes| Kind::Text(String::from_utf8_lossy(&bytes).into_owned()))
            .map_err(|_| Error::new(at, "the !!binary value is not base64")),
        _ => Ok(Kind::Text(text)),
    }
}

fn scan_error(error: &ScanError) -> Error {
    let at = position(error.marker());
    // The parser has a nesting limit of its own, which a run of opening brackets meets before ours.
    if error.info().contains("recursion limit") {
        too_deep(at)
    } else {
        Error::new(at, error.info())
    }
}

fn too_deep(at: Position) -> Error {
    Error::new(at, format!("the YAML nests past the limit of {MAX_DEPTH} levels"))
}

fn position(marker: &Marker) -> Position {
    Position {
        line: marker.line() as u32,
        column: marker.col() as u32 + 1,
    }
}
