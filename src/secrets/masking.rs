//! The secrets that a command has come across, and where they stand in text.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use serde_json::Value;

use crate::secrets::stand_ins::StandIns;
use crate::support::json::{Fields, base64, visit_scalars};

pub const MASK: &str = "(secret)";
/// Anything shorter turns up in ordinary words, so it is masked only where it is a whole value.
pub const SHORTEST_PART: usize = 4;
/// From this length on, a secret is found whatever has been done to its case, spaces, quotes and escapes.
const SHORTEST_LOOSE: usize = 8;
/// Forms are searched for one by one until there are this many new ones, so that adding one stays cheap.
const MAX_UNINDEXED: usize = 64;

/// Clones share what they know. Each command has one, and all that it prints goes through it.
#[derive(Clone, Default)]
pub struct Masker {
    known: Arc<Mutex<Known>>,
    /// For a command that reads no secret.
    stand_ins: Option<StandIns>,
}

#[derive(Default)]
struct Known {
    forms: BTreeSet<String>,
    /// Each form that is long enough to search for, and its skeleton.
    needles: Vec<(String, Vec<u8>)>,
    /// Of the first needles.
    index: Option<AhoCorasick>,
}

/// Folding, indenting and quoting add and remove only these.
fn is_dressing(byte: u8) -> bool {
    byte <= b' ' || matches!(byte, b'\\' | b'"' | b'\'')
}

fn skeleton(text: &str) -> Vec<u8> {
    let kept = text.bytes().filter(|byte| !is_dressing(*byte));
    kept.map(|byte| byte.to_ascii_lowercase()).collect()
}

impl Known {
    fn insert(&mut self, form: &str) {
        if self.forms.insert(form.into()) && skeleton(form).len() >= SHORTEST_PART {
            self.needles.push((form.into(), skeleton(form)));
        }
    }

    /// Each needle that the skeleton has, and where.
    fn search(&mut self, haystack: &[u8]) -> Vec<(usize, Range<usize>)> {
        let indexed = |known: &Self| known.index.as_ref().map_or(0, AhoCorasick::patterns_len);
        if self.needles.len() - indexed(self) > MAX_UNINDEXED {
            let mut builder = AhoCorasick::builder();
            builder.kind(Some(AhoCorasickKind::NoncontiguousNFA));
            self.index = builder.build(self.needles.iter().map(|(_, needle)| needle)).ok();
        }
        let mut found = Vec::new();
        for hit in self
            .index
            .iter()
            .flat_map(|index| index.find_overlapping_iter(haystack))
        {
            found.push((hit.pattern().as_usize(), hit.range()));
        }
        for (number, (_, needle)) in self.needles.iter().enumerate().skip(indexed(self)) {
            for start in memchr::memmem::find_iter(haystack, needle) {
                found.push((number, start..start + needle.len()));
            }
        }
        found
    }
}

impl Masker {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Shares what this one knows, and tells whoever would read a secret to use a stand-in.
    pub fn with_stand_ins(&self, stand_ins: StandIns) -> Self {
        Self {
            known: self.known.clone(),
            stand_ins: Some(stand_ins),
        }
    }

    pub fn stand_ins(&self) -> Option<StandIns> {
        self.stand_ins
    }

    pub fn is_empty(&self) -> bool {
        self.known().forms.is_empty()
    }

    /// For what is made of a secret. The words in it may be ordinary ones, so only the whole counts.
    pub fn add_derived(&self, value: &str) {
        let (value, mut known) = (value.trim(), self.known());
        if value.is_empty() || known.forms.contains(value) {
            return;
        }
        let quoted = Value::from(value).to_string();
        let escaped = &quoted[1..quoted.len() - 1];
        let as_go_escapes = escaped
            .replace('<', "\\u003c")
            .replace('>', "\\u003e")
            .replace('&', "\\u0026");
        let as_in_url: String = form_urlencoded::byte_serialize(value.as_bytes()).collect();
        for form in [
            value,
            escaped,
            &as_go_escapes,
            &value.replace('\'', "''"),
            &as_in_url,
            &base64(value),
        ] {
            known.insert(form);
        }
        // Inside longer base64, a value has one of three spellings, less the characters shared with its neighbours.
        for skipped in 0..3 {
            let inner = value.as_bytes().get(skipped..).unwrap_or_default();
            let form = base64(&inner[..inner.len() / 3 * 3]);
            if form.len() >= SHORTEST_LOOSE {
                known.insert(&form);
            }
        }
    }

    pub fn add(&self, value: &str) {
        self.add_derived(value);
        let (value, mut known) = (value.trim(), self.known());
        // A log or an error may quote only a part.
        for piece in value.lines().map(str::trim).chain(value.split_whitespace()) {
            if piece.len() >= SHORTEST_LOOSE && !piece.contains("-----") {
                known.insert(piece);
            }
        }
        if let Ok(document @ Value::Object(_)) = serde_json::from_str(value) {
            visit_scalars(&document, "", &mut |_, field| {
                if let Some(text) = field.as_str().filter(|text| text.len() >= SHORTEST_LOOSE) {
                    known.insert(text);
                }
            });
        }
    }

    /// Adds each string and number in `value`.
    pub fn add_all(&self, value: &Value) {
        visit_scalars(value, "", &mut |_, scalar| match scalar {
            Value::String(text) => self.add(text),
            Value::Number(number) => self.add(&number.to_string()),
            _ => {}
        });
    }

    pub fn add_data_of(&self, secret: &Value) {
        for (key, _) in secret.entries("/data") {
            if let Some(text) = secret.secret_text(key) {
                self.add(&text);
            }
        }
    }

    /// Where secrets stand in `text`, in order and without overlaps.
    pub fn find(&self, text: &str) -> Vec<Range<usize>> {
        let mut known = self.known();
        if known.forms.is_empty() {
            return Vec::new();
        }
        if known.forms.contains(text) {
            return std::iter::once(0..text.len()).collect();
        }
        let hits = known.search(&skeleton(text));
        if hits.is_empty() {
            return Vec::new();
        }
        let offsets: Vec<usize> = (0..text.len())
            .filter(|at| !is_dressing(text.as_bytes()[*at]))
            .collect();
        let mut found: Vec<Range<usize>> = Vec::new();
        for (number, hit) in hits {
            let (range, (form, _)) = (offsets[hit.start]..offsets[hit.end - 1] + 1, &known.needles[number]);
            let core = form.trim_matches(|c: char| u8::try_from(c).is_ok_and(is_dressing));
            if hit.len() >= SHORTEST_LOOSE || text.get(range.clone()) == Some(core) {
                found.push(range);
            }
        }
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

    /// Whether any string or number in `value` has a secret in it.
    pub fn is_in(&self, value: &Value) -> bool {
        let mut is_found = false;
        visit_scalars(value, "", &mut |_, scalar| match scalar {
            Value::String(text) if !is_found => is_found = !self.find(text).is_empty(),
            Value::Number(number) if !is_found => is_found = !self.find(&number.to_string()).is_empty(),
            _ => {}
        });
        is_found
    }

    pub fn mask(&self, text: &str) -> String {
        let (mut masked, mut copied) = (String::new(), 0);
        for range in self.find(text) {
            masked.extend([text.get(copied..range.start).unwrap_or_default(), MASK]);
            copied = range.end;
        }
        masked + text.get(copied..).unwrap_or_default()
    }

    /// Masks strings before they are cut or put into a form that would no longer match.
    pub fn mask_value(&self, value: &mut Value) {
        match value {
            _ if self.is_empty() => {}
            Value::String(text) => *text = self.mask(text),
            Value::Number(number) => {
                let text = number.to_string();
                if text.len() >= SHORTEST_PART && self.known().forms.contains(&text) {
                    *value = MASK.into();
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.mask_value(item);
                }
            }
            Value::Object(entries) => {
                for (key, mut entry) in std::mem::take(entries) {
                    self.mask_value(&mut entry);
                    // A short secret may happen to be a field's name, such as `name`.
                    let is_long = key.len() > SHORTEST_LOOSE;
                    entries.insert(if is_long { self.mask(&key) } else { key }, entry);
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_however_it_is_folded_or_quoted() {
        let (masker, secret) = (Masker::default(), "an \"odd\" pass\nof é few <bits>");
        masker.add(secret);
        let once = Value::from(secret).to_string();
        let twice = Value::from(once.as_str()).to_string();
        for form in [secret.replace(' ', "\n    "), once, twice, secret.to_ascii_uppercase()] {
            let masked = masker.mask(&format!("before {form} after"));
            assert_eq!(masked.replace(['"', '\\'], ""), "before (secret) after", "{form}");
        }
    }

    #[test]
    fn a_short_secret_is_found_only_as_it_is() {
        let masker = Masker::default();
        for number in 0..200 {
            masker.add(&format!("filler-{number}-filler"));
            masker.add("ab");
            masker.add("name");
            assert_eq!(
                masker.mask("a name, a Name, na me, cab"),
                "a (secret), a Name, na me, cab"
            );
            assert_eq!(masker.mask("ab"), MASK);
            assert_eq!(masker.mask(&format!("x filler-{number}-filler")), "x (secret)");
        }
    }
}
