//! Where an Application's manifests come from, as its spec, its last comparison and its last sync each state it.

use serde::Deserialize;
use serde_json::Value;

use crate::support::json::{Fields, visit_scalars};

#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct Sources {
    source: Value,
    sources: Vec<Value>,
}

impl Sources {
    /// Argo CD ignores `source` when there is a list.
    fn all(&self) -> &[Value] {
        if self.sources.is_empty() {
            std::slice::from_ref(&self.source)
        } else {
            &self.sources
        }
    }

    pub fn urls(&self) -> impl Iterator<Item = &str> {
        self.all()
            .iter()
            .map(|source| source.text("/repoURL"))
            .filter(|url| !url.is_empty())
    }

    /// False if either side names none.
    pub fn differ_from(&self, other: &Self) -> bool {
        self.urls().next().is_some() && other.urls().next().is_some() && self.settings() != other.settings()
    }

    /// What survives being copied into a status: no null, no empty field, and numbers only as floats.
    fn settings(&self) -> Vec<(String, Value)> {
        let mut settings = Vec::new();
        for (index, source) in self.all().iter().enumerate() {
            visit_scalars(source, &index.to_string(), &mut |pointer, value| {
                let is_empty = *value == false || *value == 0 || *value == "";
                // In chart values, `false` and `0` mean something.
                if value.is_null() || (is_empty && !pointer.contains("/valuesObject/")) {
                    return;
                }
                settings.push((
                    pointer.to_owned(),
                    value.as_f64().map_or_else(|| value.clone(), Value::from),
                ));
            });
        }
        settings
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sources_differ_only_in_what_argocd_would_act_on() {
        let with = |helm: Value| json!({"repoURL": "a", "helm": helm});
        let values = |values: Value| json!({"source": with(json!({"valuesObject": values}))});
        let plain = json!({"source": with(json!({}))});
        let cases = [
            (
                json!({"source": with(json!({"skipCrds": false}))}),
                plain.clone(),
                false,
            ),
            (json!({"source": with(json!({"skipCrds": true}))}), plain.clone(), true),
            (
                json!({"sources": [with(json!({}))], "source": {"repoURL": ""}}),
                plain.clone(),
                false,
            ),
            (
                json!({"sources": [with(json!({})), with(json!({}))]}),
                plain.clone(),
                true,
            ),
            (values(json!({"off": false})), plain.clone(), true),
            (values(json!({"gone": null})), plain.clone(), false),
            (
                values(json!({"id": 9007199254740993_u64})),
                values(json!({"id": 9007199254740992_u64})),
                false,
            ),
            (values(json!({"id": 1})), values(json!({"id": 2})), true),
            (json!({}), plain, false),
        ];
        for (a, b, expected) in cases {
            let [left, right] = [&a, &b].map(|side| Sources::deserialize(side).unwrap_or_default());
            assert_eq!(left.differ_from(&right), expected, "{a} against {b}");
        }
    }
}
