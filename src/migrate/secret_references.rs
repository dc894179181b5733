//! Puts references in place of the secrets in settings that were read from a cluster.

use serde_json::Value;

use super::detect::{self, Detector, Finding};
use crate::yaml::{self, Dialect};

/// Survives YAML emission as plain text, and then becomes a Tera expression.
const MARK: &str = "ARGOBOOT0SECRET0";

#[derive(Default)]
pub struct References {
    /// Each secret's name in the config, and where its value was.
    pub found: Vec<(String, String)>,
    pub detector: Detector,
}

impl References {
    /// A placeholder for a secret that was at `place`.
    pub fn add(&mut self, label: &str, place: &str) -> String {
        let words: Vec<String> = label
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|w| !w.is_empty())
            .map(str::to_lowercase)
            .collect();
        let base = words
            .join("_")
            .trim_start_matches(|c: char| c.is_ascii_digit() || c == '_')
            .to_owned();
        let base = if base.is_empty() { "value".into() } else { base };
        let mut names = std::iter::once(base.clone()).chain((2..).map(|n| format!("{base}_{n}")));
        let name = names
            .find(|name| self.found.iter().all(|(taken, _)| taken != name))
            .unwrap_or(base);
        self.found.push((name.clone(), place.into()));
        format!("{MARK}{name}{MARK}")
    }

    /// `origin` says what `value` is, for telling the user where to find each secret.
    pub fn replace(&mut self, value: &mut Value, origin: &str) {
        detect::visit(value, &[], false, &mut |scalar, place| {
            let (text, key) = (
                crate::support::json::text_of(scalar),
                place.path.last().copied().unwrap_or_default(),
            );
            let words = format!("{} in {origin}", place.path.join("."));
            match self.detector.examine(&text, &place) {
                Finding::Whole => *scalar = self.add(key, &words).into(),
                Finding::Parts(parts) if parts.is_empty() => {}
                Finding::Parts(parts) => *scalar = self.replace_parts(&text, parts, &words).into(),
            }
        });
    }

    fn replace_parts(&mut self, text: &str, mut parts: Vec<(String, String)>, place: &str) -> String {
        // The longest first, since one may hold another.
        parts.sort_by_key(|(_, secret)| std::cmp::Reverse(secret.len()));
        let mut text = text.to_owned();
        for (label, secret) in parts {
            // Every second piece is the name in a reference.
            let mut pieces: Vec<String> = text.split(MARK).map(String::from).collect();
            if pieces.iter().step_by(2).any(|piece| piece.contains(&secret)) {
                let reference = self.add(&label, format!("{label} inside {place}").trim_start());
                for piece in pieces.iter_mut().step_by(2) {
                    *piece = piece.replace(&secret, &reference);
                }
                text = pieces.join(MARK);
            }
        }
        text
    }
}

/// A file's name and text: a template if `value` holds references, and plain YAML otherwise.
pub fn to_file(stem: &str, value: &Value) -> (String, String) {
    let text = yaml::emit(value, Dialect::Unfolded);
    if text.contains(MARK) {
        (format!("{stem}.yaml.tera"), as_template(&text))
    } else {
        (format!("{stem}.yaml"), text)
    }
}

/// Text that Tera leaves as it is, but for its references.
pub fn as_template(text: &str) -> String {
    let pieces = text.split(MARK).enumerate().map(|(index, piece)| match piece {
        name if index % 2 == 1 => format!("{{{{ secrets.{name} }}}}"),
        piece if ["{{", "{%", "{#"].iter().any(|open| piece.contains(open)) || piece.ends_with('{') => {
            format!("{{% raw %}}{piece}{{% endraw %}}")
        }
        piece => piece.into(),
    });
    pieces.collect()
}
