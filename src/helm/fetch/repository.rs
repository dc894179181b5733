//! Downloads from an HTTP(S) chart repository.

use anyhow::{Context, Result, ensure};
use reqwest::{RequestBuilder, header};
use url::Url;

use super::{Download, Remote, cache, choose, digest, index};
use crate::net::web::{Answer, Web};
use crate::support::error::with_hint;

pub async fn download(remote: &Remote, wanted: &str) -> Result<Download> {
    let web = remote.web()?;
    let mut index_url = remote.repository.clone();
    index_url.set_path(&format!(
        "{}/index.yaml",
        remote.repository.path().trim_end_matches('/')
    ));

    let index = get(&web, remote, &index_url, "gzip").await?.decoded()?;
    let entries = index::entries(&String::from_utf8_lossy(&index), &remote.chart, wanted)?;
    drop(index);
    let version = choose(wanted, entries.iter().filter_map(|entry| entry.version.as_deref()))?;
    let entry = entries.iter().find(|entry| entry.version.as_deref() == Some(version));
    let link = entry
        .and_then(|entry| entry.urls.as_ref()?.first())
        .context("its index gives no URL for the chart")?;
    let listed = entry
        .and_then(|entry| entry.digest.as_deref())
        .filter(|digest| !digest.is_empty());
    let listed = listed.map(|digest| format!("sha256:{}", digest.trim_start_matches("sha256:")));

    let mut url = index_url.join(link)?;
    if !link.contains("://") {
        url.set_query(index_url.query());
    }
    if url.scheme() == "oci" {
        // Another host, which gets neither the login nor the CA.
        let (path, _) = link.rsplit_once('/').context("its index gives a bad OCI URL")?;
        let registry = Remote {
            repository: path.parse()?,
            login: None,
            ca_pem: None,
            ..remote.clone()
        };
        return super::oci::download(&registry, version).await;
    }
    let archive = match listed.as_deref().and_then(cache::read) {
        Some(archive) => archive,
        None => get(&web, remote, &url, "identity").await?.bytes()?,
    };
    let found = digest(&archive);
    // Real indexes are sometimes wrong, and a digest in the config is the better evidence.
    ensure!(
        remote.digest.is_some() || listed.is_none_or(|listed| listed == found),
        with_hint(
            "the archive doesn't match the digest in the repository's index",
            format!("if you trust it, set `digest: {found}`")
        )
    );
    Ok(Download {
        version: version.into(),
        archive,
        manifest_digest: None,
    })
}

async fn get(web: &Web, remote: &Remote, url: &Url, encoding: &str) -> Result<Answer> {
    let mut request: RequestBuilder = web.get(url.clone()).header(header::ACCEPT_ENCODING, encoding);
    // An index can point anywhere. The client drops the header on a redirect to another host by itself.
    if let Some(login) = remote
        .login
        .as_ref()
        .filter(|_| url.origin() == remote.repository.origin())
    {
        request = request.basic_auth(&login.username, Some(&login.password));
    }
    let answer = web.send(request).await?;
    ensure!(
        !answer.is_refusal(),
        with_hint(
            format!("{url} answered {}", answer.status),
            "check the chart's `username` and `password`"
        )
    );
    Ok(answer)
}
