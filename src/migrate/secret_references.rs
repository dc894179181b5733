//! Finds the secrets in settings read from a cluster, and puts references in their place.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use crate::yaml::{self, Dialect};

/// Survives YAML emission as plain text, and then becomes a Tera expression.
const MARK: &str = "ARGOBOOT0SECRET0";

/// A literal in embedded YAML such as `oidc.config`, or the password in a URL. `$name` is Argo CD's own reference.
static EMBEDDED: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let in_yaml =
        r#"(?m)(^[ -]*[\w.-]*(?i:secret|password|token|bindpw|apikey)"?: +["']?)([^\s"'$|>{\[][^\n]*?)(["']?,? *$)"#;
    Regex::new(&format!(
        r#"{in_yaml}|(://[^/:@\s]+:)([^/@\s$]+)(@)|((?:Bearer|Basic) )([^\s"'$]{{8,}})()"#
    ))
    .ok()
});

#[derive(Default)]
pub struct References {
    /// Each secret's name in the config, and where its value was.
    pub found: Vec<(String, String)>,
}

fn is_secret_key(key: &str) -> bool {
    let key = key.to_lowercase().replace(['_', '-', '.'], "");
    let names_one =
        key.starts_with("existing") || key.contains("pullsecret") || key.ends_with("secretkey") && key.len() > 15;
    let endings = [
        "password",
        "passwd",
        "secret",
        "token",
        "privatekey",
        "apikey",
        "accesskey",
        "certkey",
        "keydata",
        "bindpw",
        "credentials",
        "bitbucketuuid",
        "authorization",
    ];
    !names_one && endings.iter().any(|ending| key.ends_with(ending))
}

/// Embedded YAML with a secret that spans lines. The whole text is then the secret.
fn has_secret_block(text: &str) -> bool {
    text.lines()
        .filter_map(|line| line.split_once(": "))
        .any(|(key, value)| is_secret_key(key.trim()) && value.starts_with(['|', '>']))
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
        self.walk(value, origin, &[], false);
    }

    fn walk(&mut self, value: &mut Value, origin: &str, path: &[&str], is_secret: bool) {
        let (key, place) = (path.last().copied().unwrap_or_default(), || {
            format!("{} in {origin}", path.join("."))
        });
        // Elsewhere, a `$` is only how a password starts.
        let takes_references = path.starts_with(&["configs", "cm"])
            || path.starts_with(&["notifications", "notifiers"])
            || path.contains(&"env");
        match value {
            Value::Object(entries) => {
                let is_secret_object = entries.get("kind").is_some_and(|kind| kind == "Secret");
                let name = entries
                    .get("name")
                    .and_then(Value::as_str)
                    .filter(|name| is_secret_key(name))
                    .map(String::from);
                for (key, inner) in entries {
                    // A Secret's data, and the chart's sections that become one.
                    let holds_secrets = (is_secret_object && ["data", "stringData"].contains(&key.as_str()))
                        || (path.last() == Some(&"secret") && ["extra", "items"].contains(&key.as_str()))
                        || (path.ends_with(&["certificateSecret"]) && key == "key");
                    let named = name.as_deref().filter(|_| key == "value");
                    self.walk(
                        inner,
                        origin,
                        &[path, &[named.unwrap_or(key)]].concat(),
                        is_secret || holds_secrets,
                    );
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.walk(item, origin, path, is_secret);
                }
            }
            Value::Number(_) if is_secret || is_secret_key(key) => *value = self.add(key, &place()).into(),
            Value::String(text) if text.is_empty() || (text.starts_with('$') && takes_references && !is_secret) => {}
            Value::String(text)
                if is_secret || is_secret_key(key) || text.contains("PRIVATE KEY-----") || has_secret_block(text) =>
            {
                *text = self.add(key, &place())
            }
            Value::String(text) => {
                let replace = |found: &Captures<'_>| {
                    let (_, [before, _, after]) = found.extract();
                    let label = if before.starts_with("://") {
                        "url_password"
                    } else {
                        before
                    };
                    format!("{before}{}{after}", self.add(label, &format!("inside {}", place())))
                };
                *text = EMBEDDED
                    .as_ref()
                    .map_or(text.clone(), |pattern| pattern.replace_all(text, replace).into_owned());
            }
            _ => {}
        }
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
