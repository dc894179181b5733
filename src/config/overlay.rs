//! Lays an environment over the rest of the config: maps merge, null removes and lists append.

use std::collections::HashSet;

use crate::yaml::{self, Kind, Node};

/// Holds two layers that can't be merged until one of them, a template, has been rendered.
const DEFERRED: &str = "\0layers";

/// Expands `<<`, and refuses a key given twice, which would silently lose the first.
pub fn normalise(node: &mut Node) -> Result<(), yaml::Error> {
    match &mut node.kind {
        Kind::List(items) => {
            for item in items {
                normalise(item)?;
            }
        }
        Kind::Map(entries) => {
            for (_, value) in entries.iter_mut() {
                normalise(value)?;
            }
            let (merges, own): (Vec<_>, Vec<_>) = std::mem::take(entries)
                .into_iter()
                .partition(|(key, _)| key.is_merge_key());
            let mut seen: HashSet<String> = HashSet::new();
            for (key, _) in &own {
                let name = key
                    .text()
                    .ok_or_else(|| yaml::Error::new(key.at, "put a `{{ }}` template in quotes"))?;
                if !seen.insert(name.into()) {
                    return Err(yaml::Error::new(key.at, format!("`{name}` is given twice")));
                }
            }
            *entries = own;
            for (_, merged) in merges {
                for (key, value) in merged.into_merged_entries()?.into_iter().rev() {
                    if seen.insert(key.text().unwrap_or_default().into()) {
                        entries.push((key, value));
                    }
                }
            }
        }
        _ => {}
    }
    Ok(())
}

pub fn apply_environment(root: &mut Node, environment: Node) {
    // These are alternatives, so the environment's choice replaces the other and doesn't join it.
    let cluster = environment.get("cluster");
    for (chosen, replaced) in [("eks", "context"), ("context", "eks")] {
        let is_chosen = cluster
            .and_then(|cluster| cluster.get(chosen))
            .is_some_and(|node| !node.is_null());
        if is_chosen && let Some(cluster) = root.get_mut("cluster") {
            cluster.remove(replaced);
        }
    }
    for (name, source) in environment.get("secrets").map_or(&[][..], Node::entries) {
        if ["env", "file", "command", "sops", "aws_secrets_manager", "aws_ssm"]
            .iter()
            .any(|kind| source.get(kind).is_some())
            && let Some(secrets) = root.get_mut("secrets")
            && let Some(name) = name.text()
        {
            secrets.remove(name);
        }
    }
    if !environment.is_null() {
        overlay(root, environment);
    }
}

fn overlay(base: &mut Node, top: Node) {
    let is_template = |node: &Node| node.text().is_some_and(|text| text.contains("{{"));
    let is_collection = |node: &Node| matches!(node.kind, Kind::Map(_) | Kind::List(_));
    if (is_template(base) && is_collection(&top)) || (is_collection(base) && is_template(&top)) {
        let marker = Node {
            kind: Kind::Text(DEFERRED.into()),
            at: top.at,
        };
        let layers = Node {
            at: top.at,
            kind: Kind::List(vec![base.clone(), top]),
        };
        base.kind = Kind::Map(vec![(marker, layers)]);
    } else {
        merge(base, top, overlay);
    }
}

fn merge(base: &mut Node, top: Node, merge_inner: fn(&mut Node, Node)) {
    match (&mut base.kind, top.kind) {
        (Kind::List(below), Kind::List(above)) => below.extend(above),
        (Kind::Map(below), Kind::Map(above)) => {
            for (key, value) in above {
                match below.iter().position(|(name, _)| name.text() == key.text()) {
                    Some(index) if value.is_null() => {
                        below.remove(index);
                    }
                    Some(index) => merge_inner(&mut below[index].1, value),
                    None if value.is_null() => {}
                    None => below.push((key, value)),
                }
            }
        }
        (_, kind) => *base = Node { kind, at: top.at },
    }
}

/// Merges the layers that were waiting for a template.
pub fn finish(node: &mut Node) {
    fn merge_rendered(base: &mut Node, top: Node) {
        merge(base, top, merge_rendered);
    }
    if let Some(Node {
        kind: Kind::List(layers),
        ..
    }) = node.remove(DEFERRED)
    {
        for layer in layers {
            merge_rendered(node, layer);
        }
    } else if let Kind::Map(entries) = &mut node.kind {
        for (_, value) in entries {
            finish(value);
        }
    }
}
