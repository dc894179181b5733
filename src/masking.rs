//! Knows every secret value that this process has read, in each form that it could turn up in.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use serde_json::Value;

use crate::json::{Fields, base64};

pub const MASK: &str = "(secret)";
/// Anything shorter turns up in ordinary words, so it is masked only where it is a whole value.
const SHORTEST_PART: usize = 4;

#[derive(Default)]
pub struct Secrets {
    forms: BTreeSet<String>,
    searcher: Option<AhoCorasick>,
}

/// The secrets from the config's sources. `ui` masks these in all that it prints.
pub fn known() -> MutexGuard<'static, Secrets> {
    static KNOWN: Mutex<Secrets> = Mutex::new(Secrets {
        forms: BTreeSet::new(),
        searcher: None,
    });
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Secrets {
    pub fn add(&mut self, value: &str) {
        let value = value.trim();
        if value.is_empty() || !self.forms.insert(value.into()) {
            return;
        }
        self.searcher = None;
        let quoted = Value::from(value).to_string();
        let escaped = &quoted[1..quoted.len() - 1];
        self.forms.extend([
            escaped.into(),
            escaped
                .replace('<', "\\u003c")
                .replace('>', "\\u003e")
                .replace('&', "\\u0026"),
            value.replace('\'', "''"),
            form_urlencoded::byte_serialize(value.as_bytes()).collect(),
            base64(value),
        ]);
        // Inside longer base64, a value has one of three spellings, less the characters shared with its neighbours.
        for skipped in 0..3 {
            let inner = value.as_bytes().get(skipped..).unwrap_or_default();
            let form = base64(&inner[..inner.len() / 3 * 3]);
            if form.len() >= 8 {
                self.forms.insert(form);
            }
        }
        // Indenting splits a value into lines, and `toYaml` folds it at spaces.
        let pieces = value.lines().map(str::trim).chain(value.split_whitespace());
        self.forms.extend(
            pieces
                .filter(|piece| piece.len() >= 8 && !piece.contains("-----"))
                .map(String::from),
        );
        if let Ok(document @ Value::Object(_)) = serde_json::from_str(value) {
            crate::json::visit_scalars(&document, "", &mut |_, field| {
                if let Some(text) = field.as_str()
                    && text.len() >= 8
                {
                    self.forms.insert(text.into());
                }
            });
        }
    }

    /// Adds each string and number in `value`.
    pub fn add_all(&mut self, value: &Value) {
        crate::json::visit_scalars(value, "", &mut |_, scalar| match scalar {
            Value::String(text) => self.add(text),
            Value::Number(number) => self.add(&number.to_string()),
            _ => {}
        });
    }

    pub fn add_data_of(&mut self, secret: &Value) {
        for (key, _) in secret.entries("/data") {
            if let Some(text) = secret.secret_text(key) {
                self.add(&text);
            }
        }
    }

    /// Where secrets stand in `text`, in order and without overlaps.
    pub fn find(&mut self, text: &str) -> Vec<Range<usize>> {
        if self.forms.is_empty() {
            return Vec::new();
        }
        if self.searcher.is_none() {
            let parts = self.forms.iter().filter(|form| form.len() >= SHORTEST_PART);
            self.searcher = AhoCorasick::builder()
                .kind(Some(AhoCorasickKind::NoncontiguousNFA))
                .build(parts)
                .ok();
        }
        let mut found: Vec<Range<usize>> = match &self.searcher {
            Some(searcher) if !self.forms.contains(text) => {
                searcher.find_overlapping_iter(text).map(|m| m.range()).collect()
            }
            _ => std::iter::once(0..text.len()).collect(),
        };
        found.sort_by_key(|range| range.start);
        found.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        found
    }

    pub fn mask(&mut self, text: &str) -> String {
        let mut masked = text.to_owned();
        for range in self.find(text).into_iter().rev() {
            masked.replace_range(range, MASK);
        }
        masked
    }

    /// Masks strings before they are quoted or folded into something that would no longer match.
    pub fn mask_value(&mut self, value: &mut Value) {
        match value {
            _ if self.forms.is_empty() => {}
            Value::String(text) => *text = self.mask(text),
            Value::Number(number)
                if number.to_string().len() >= SHORTEST_PART && self.forms.contains(&number.to_string()) =>
            {
                *value = MASK.into();
            }
            Value::Array(items) => {
                for item in items {
                    self.mask_value(item);
                }
            }
            Value::Object(entries) => {
                for entry in entries.values_mut() {
                    self.mask_value(entry);
                }
            }
            _ => {}
        }
    }
}
