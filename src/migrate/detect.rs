//! Tells which of the settings read from a cluster are secrets. In doubt, one is.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::argocd::TYPE_LABEL;
use crate::secrets::masking::SHORTEST_PART;
use crate::support::json::{Fields, text_of};
use crate::yaml::{self, Numbers};

/// How often text in text is opened, as with a config file in a manifest in the values.
const MAX_LAYERS: usize = 4;
/// The keys of Argo CD's repository and cluster secrets that hold no credential.
const PUBLIC_KEYS: &str = "url type name project server namespaces clusterResources shard enableOCI insecure enableLfs";
const SECRET_ENDINGS: &str = "password passwd passphrase pass pwd secret secretid token privatekey apikey accesskey \
    certkey keydata bindpw credential credentials bitbucketuuid authorization headers licensekey signingkey \
    encryptionkey accountkey routingkey servicekey integrationkey authkey agekey dsn connectionstring";

/// Credentials inside other text. Each has what stands before it, which names it, and then itself.
static EMBEDDED: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let name = r"[\w.-]*(?i:secret|secret[_-]?id|password|passwd|token|bindpw|api[_-]?key|sig)";
    let patterns = [
        format!(r#"(?m)^[ -]*({name})"?: +["']?([^\s"'$|>{{\[][^\n]*?)["']?,? *$"#),
        format!(r#"({name})=([^\s"'$&,;{{(][^\s"'&,;]*)"#),
        r"(://)[^/:@\s]*:([^/@\s$]+)@".into(),
        r"(https?://)([\w-]{16,})@".into(),
        r#"(Bearer|Basic) ([^\s"'$]{8,})"#.into(),
        r#"(hooks)\.slack\.com/(?:services|workflows)/([\w/]+)"#.into(),
        r#"(webhook)(?:\.office\.com|s)/([\w@-]{16,}/[\w@/-]{16,})"#.into(),
        r"()\b((?:gh[pousr]_|github_pat_|glpat-|xox[abeps]-|hv[sb]\.|sk[-_]|AKIA|ASIA|AIza|GOCSPX-|AGE-SECRET-KEY-)[\w-]{16,})".into(),
        r"()\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)".into(),
        r"()(\$2[aby]\$\d\d\$[\w./]{53})".into(),
    ];
    patterns.iter().filter_map(|pattern| Regex::new(pattern).ok()).collect()
});

/// Where a scalar stands.
pub struct Place<'p> {
    pub path: &'p [&'p str],
    /// Whether all that stands there is a secret.
    is_in_secret: bool,
}

pub enum Finding {
    Whole,
    /// Each with a word for it.
    Parts(Vec<(String, String)>),
}

#[derive(Default)]
pub struct Detector {
    /// What Terraform's state marks as sensitive.
    pub sensitive: Vec<String>,
    /// The data of the Secrets that the chart made.
    secret_data: Vec<String>,
}

fn is_secret_key(key: &str) -> bool {
    let key = key.to_lowercase().replace(['_', '-', '.'], "");
    let names_one = key.starts_with("existing") || key.contains("pullsecret") || key.ends_with("bypass");
    let is_key = ["secretkey", "secretaccesskey"]
        .iter()
        .any(|ending| key.ends_with(ending));
    !names_one && (is_key || SECRET_ENDINGS.split_whitespace().any(|ending| key.ends_with(ending)))
}

/// One long word that switches between upper case, lower case and digits more often than names do.
fn looks_random(text: &str) -> bool {
    let class = |c: &u8| (c.is_ascii_uppercase(), c.is_ascii_digit());
    let is_word = text
        .bytes()
        .all(|c| c.is_ascii_alphanumeric() || b"+/=_-~".contains(&c));
    let switches = text
        .as_bytes()
        .windows(2)
        .filter(|pair| class(&pair[0]) != class(&pair[1]))
        .count();
    let is_mixed = text.contains(|c: char| c.is_ascii_uppercase()) && text.contains(|c: char| c.is_ascii_digit());
    is_word && is_mixed && (20..200).contains(&text.len()) && switches * 5 >= text.len() * 2
}

/// Visits each scalar. The `value` beside a `name`, as in an environment variable, goes by that name, and an
/// argument by the flag before it.
pub fn visit(value: &mut Value, path: &[&str], is_in_secret: bool, visitor: &mut dyn FnMut(&mut Value, Place<'_>)) {
    match value {
        Value::Object(entries) => {
            let is_secret_object = entries.get("kind").is_some_and(|kind| kind == "Secret");
            let name = entries.get("name").and_then(Value::as_str).map(String::from);
            for (key, inner) in entries {
                // A Secret's data, and the chart's sections that become one.
                let holds_secrets = (is_secret_object && ["data", "stringData"].contains(&key.as_str()))
                    || (path.last() == Some(&"secret") && ["extra", "items"].contains(&key.as_str()))
                    || (path.ends_with(&["certificateSecret"]) && key == "key");
                let step = name.as_deref().filter(|_| key == "value").unwrap_or(key);
                visit(inner, &[path, &[step]].concat(), is_in_secret || holds_secrets, visitor);
            }
        }
        Value::Array(items) => {
            let mut flag: Option<String> = None;
            for item in items {
                let own_flag = item.as_str().filter(|text| text.starts_with("--")).map(String::from);
                match flag.filter(|flag| own_flag.is_none() && !flag.contains('=')) {
                    Some(flag) => visit(item, &[path, &[&flag]].concat(), is_in_secret, visitor),
                    None => visit(item, path, is_in_secret, visitor),
                }
                flag = own_flag;
            }
        }
        Value::String(_) | Value::Number(_) => visitor(value, Place { path, is_in_secret }),
        _ => {}
    }
}

impl Detector {
    pub fn learn_secret(&mut self, secret: &Value) {
        let is_public =
            |key: &str| secret.label(TYPE_LABEL).is_some() && PUBLIC_KEYS.split(' ').any(|public| public == key);
        for (key, _) in secret.entries("/data").filter(|(key, _)| !is_public(key)) {
            self.secret_data.extend(secret.secret_text(key));
            self.secret_data.push(secret["data"][key].text("").into());
        }
        for (_, text) in secret.entries("/stringData").filter(|(key, _)| !is_public(key)) {
            self.secret_data.push(text_of(text));
        }
    }

    pub fn examine(&self, text: &str, place: &Place<'_>) -> Finding {
        self.examine_layer(text, place, MAX_LAYERS)
    }

    fn examine_layer(&self, text: &str, place: &Place<'_>, layers_left: usize) -> Finding {
        // `$name` is Argo CD's own reference. Elsewhere, a `$` is only how a password starts.
        let path = place.path;
        let takes_references =
            path.starts_with(&["configs", "cm"]) || path.starts_with(&["notifications", "notifiers"]);
        let is_variable = text.starts_with("$(") && text.ends_with(')');
        let is_reference = (is_variable || (text.starts_with('$') && takes_references)) && !place.is_in_secret;
        if text.trim().is_empty() || (is_reference && !self.sensitive.iter().any(|known| known == text)) {
            return Finding::Parts(Vec::new());
        }
        if self.is_secret(text, place) {
            return Finding::Whole;
        }

        let mut parts: Vec<(String, String)> = Vec::new();
        let mut is_whole = false;
        match yaml::parse_documents(text).and_then(as_values) {
            Ok(mut documents) if layers_left > 0 && documents.iter().any(|it| it.is_object() || it.is_array()) => {
                for document in &mut documents {
                    visit(document, path, false, &mut |scalar, inner| {
                        let inner_text = text_of(scalar);
                        match self.examine_layer(&inner_text, &inner, layers_left - 1) {
                            Finding::Whole => {
                                parts.push((inner.path.last().copied().unwrap_or_default().into(), inner_text))
                            }
                            Finding::Parts(found) => parts.extend(found),
                        }
                    });
                }
            }
            // A chart's template code can keep a manifest from being read.
            _ => {
                is_whole = text.contains("PRIVATE KEY-----")
                    || (text.contains("kind") && text.contains("Secret") && text.contains('\n'))
            }
        }
        for found in EMBEDDED.iter().flat_map(|pattern| pattern.captures_iter(text)) {
            let (_, [name, secret]) = found.extract();
            let name = match name {
                "" => path.last().copied().unwrap_or_default(),
                _ if name.ends_with("://") => "url_password",
                _ => name,
            };
            if !["true", "false"].contains(&secret) && !name.to_lowercase().starts_with("existing") {
                parts.push((name.into(), secret.into()));
            }
        }
        for known in self
            .sensitive
            .iter()
            .filter(|known| known.len() >= 8 && looks_unlike_a_name(known) && text.contains(*known))
        {
            parts.push(("sensitive".into(), known.clone()));
        }
        // One that is escaped or folded in the text can't be cut out of it.
        if is_whole || parts.iter().any(|(_, secret)| !text.contains(secret)) {
            return Finding::Whole;
        }
        Finding::Parts(parts)
    }

    fn is_secret(&self, text: &str, place: &Place<'_>) -> bool {
        let is_in_data = |data: &String| {
            data.trim() == text.trim() || (text.len() >= 8 && data.contains(text.trim()) && !is_name_or_address(text))
        };
        place.is_in_secret
            || place.path.last().is_some_and(|key| is_secret_key(key))
            || looks_random(text)
            || self.sensitive.iter().any(|known| known == text)
            || (text.len() >= SHORTEST_PART && self.secret_data.iter().any(is_in_data))
    }
}

/// A whole file of values may be marked sensitive, and then its names and hosts aren't to be cut out of other text.
fn looks_unlike_a_name(text: &str) -> bool {
    text.contains(|c: char| !c.is_ascii_lowercase() && !"-./:".contains(c)) || (text.len() >= 12 && !text.contains('.'))
}

fn is_name_or_address(text: &str) -> bool {
    text.starts_with("argocd") || text.starts_with("argo-cd") || text == crate::argocd::IN_CLUSTER
}

fn as_values(documents: Vec<yaml::Node>) -> Result<Vec<Value>, yaml::Error> {
    documents
        .into_iter()
        .map(|node| node.into_json(Numbers::Integer))
        .collect()
}
