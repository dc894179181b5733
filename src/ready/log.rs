//! What a container's log says of why it ended.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::argocd::ARGOCD_SECRET;
use crate::cluster::{Api, Detail};
use crate::k8s::object::ObjectId;
use crate::secrets::masking::Masker;
use crate::support::json::{Fields, visit_scalars};

const LAST_LINES: usize = 10;
/// A kubelet answers this in place of a log, with a status of 200.
const LOG_IS_GONE: &str = "unable to retrieve container logs";
const FATAL_WORDS: [&str; 4] = ["fatal", "panic", "unknown flag", "flag provided but not defined"];

/// Lines to go below a diagnosis, without the data of any Secret that the pod can read.
pub async fn excerpt(
    api: &Api,
    namespace: &str,
    pod: &Value,
    container: &str,
    is_previous: bool,
    last_words: &str,
) -> String {
    let id = ObjectId::new("v1", "Pod", namespace, pod.name());
    let log = api.log_tail(&id, container, is_previous).await;
    let text = log
        .filter(|log| !log.is_empty() && !log.starts_with(LOG_IS_GONE))
        .unwrap_or_else(|| last_words.into());
    if text.trim().is_empty() {
        return String::new();
    }
    let mut names = BTreeSet::from([ARGOCD_SECRET]);
    visit_scalars(&pod["spec"], "", &mut |pointer, value| {
        let names_secret = ["/secretKeyRef/name", "/secretRef/name", "/secretName", "/secret/name"]
            .iter()
            .any(|end| pointer.ends_with(end));
        if names_secret && let Some(name) = value.as_str() {
            names.insert(name);
        }
    });
    let reads = names
        .into_iter()
        .map(|name| async move { api.get(&ObjectId::secret(namespace, name), Detail::Full).await });
    let Ok(secrets) = futures::future::try_join_all(reads).await else {
        return "\n  Its log is left out, since its Secrets can't be read to mask them".into();
    };
    let known = Masker::default();
    for secret in secrets.iter().flatten() {
        known.add_data_of(secret);
    }
    let masked = known.mask(&text);
    telling_lines(&masked)
        .iter()
        .map(|line| format!("\n  | {line}"))
        .collect()
}

/// The line that says why the program ended, or else the last ones.
fn telling_lines(log: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = log.lines().collect();
    let last = lines.split_off(lines.len().saturating_sub(LAST_LINES));
    if last.iter().any(|line| is_fatal(line)) {
        return last;
    }
    match lines.into_iter().rfind(|line| is_fatal(line)) {
        Some(line) => vec![line],
        None => last,
    }
}

/// Usage text and stack traces are indented, and may well hold these words.
fn is_fatal(line: &str) -> bool {
    let lower = line.to_lowercase();
    !line.starts_with(char::is_whitespace)
        && (line.starts_with("Error: ") || FATAL_WORDS.iter().any(|words| lower.contains(words)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_that_ends_a_program_is_found_behind_usage_text_and_traces() {
        let filler = "      --loglevel string   One of: info|fatal\n".repeat(40);
        for line in [
            "Error: unknown flag: --no-such-flag",
            "flag provided but not defined: -x",
            "panic: runtime error: index out of range",
            r#"time="2027-01-01T00:00:00Z" level=fatal msg="invalid RBAC policy""#,
            r#"{"level":"fatal","msg":"server.secretkey is missing"}"#,
        ] {
            assert_eq!(telling_lines(&format!("starting\n{line}\nUsage:\n{filler}")), [line]);
        }
        assert_eq!(telling_lines(&format!("{filler}the end")).len(), LAST_LINES);
        assert_eq!(
            telling_lines("no config\nfatal: giving up"),
            ["no config", "fatal: giving up"]
        );
    }
}
