//! Manifests from a URL, pinned by their digest.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::source::{Source, read_text};
use crate::net::tls::Trust;
use crate::net::web::Web;
use crate::secrets::masking::Masker;
use crate::support::cache;
use crate::support::error::with_hint;

pub async fn pinned(url: &str, sha256: &str, masker: &Masker) -> Result<Arc<Source>> {
    let mut url: url::Url = url.parse().context("`url` is not a URL")?;
    // A query is often a token or a signature.
    for secret in url.password().into_iter().chain(url.query()) {
        masker.add(secret);
    }
    ensure!(
        ["https", "http"].contains(&url.scheme()),
        "`url` must start with https://"
    );
    let wanted = cache::full_digest(sha256);
    let mut content = cache::read(&wanted);
    if content.is_none() {
        let web = Web::new(Trust::System)?;
        let bytes = web.send(web.get(url.clone())).await?.decoded()?;
        let found = cache::digest(&bytes);
        let hint = format!(
            "if you trust what is there now, set `sha256: {}`",
            found.trim_start_matches("sha256:")
        );
        ensure!(
            found == wanted,
            with_hint(format!("{url} doesn't match its `sha256`"), hint)
        );
        if !may_hold_secrets(&bytes) {
            cache::write(&found, &bytes);
        }
        content = Some(bytes);
    }
    url.set_query(None);
    Ok(Source::inline(
        url.as_str(),
        read_text(content.unwrap_or_default().as_slice())?,
    ))
}

/// The cache is no place for the data of a Secret. Upstream manifests have only empty ones.
fn may_hold_secrets(bytes: &[u8]) -> bool {
    let mut has_data = false;
    for document in crate::yaml::parse_file(&String::from_utf8_lossy(bytes)).unwrap_or_default() {
        document.visit(&mut |node| {
            let is_filled = |key: &str| node.get(key).is_some_and(|data| !data.entries().is_empty());
            has_data |= node.get("kind").and_then(|kind| kind.text()) == Some("Secret")
                && (is_filled("data") || is_filled("stringData"));
        });
    }
    has_data
}
