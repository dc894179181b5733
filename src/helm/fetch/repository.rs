//! Downloads from an HTTP(S) chart repository.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Certificate, Client, StatusCode, header};
use url::Url;

use super::{Download, Remote, cache, choose, digest, index};
use crate::error::with_hint;
use crate::helm::archive::MAX_BYTES;
use crate::retry::Backoff;

pub async fn download(remote: &Remote, wanted: &str) -> Result<Download> {
    let mut builder = Client::builder()
        .user_agent(crate::USER_AGENT)
        .connect_timeout(Duration::from_secs(15))
        .read_timeout(Duration::from_secs(60));
    if let Some(pem) = &remote.ca_pem {
        builder = builder.tls_certs_merge(Certificate::from_pem_bundle(pem).context("ca_file")?);
    }
    let client = builder.build()?;
    let mut index_url = remote.repository.clone();
    index_url.set_path(&format!(
        "{}/index.yaml",
        remote.repository.path().trim_end_matches('/')
    ));

    let index = get(&client, remote, &index_url).await?;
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
        None => get(&client, remote, &url).await?,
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

async fn get(client: &Client, remote: &Remote, url: &Url) -> Result<Vec<u8>> {
    let mut backoff = Backoff::new(Duration::from_secs(4));
    loop {
        let mut request = client.get(url.clone());
        // An index can point anywhere. The client drops the header on a redirect to another host by itself.
        if let Some(login) = remote
            .login
            .as_ref()
            .filter(|_| url.origin() == remote.repository.origin())
        {
            request = request.basic_auth(&login.username, Some(&login.password));
        }
        if url.path().ends_with(".tgz") {
            request = request.header(header::ACCEPT_ENCODING, "identity");
        }
        let error = match async { read(request.send().await?.error_for_status()?).await }.await {
            Ok(Some(body)) => return Ok(body),
            Ok(None) => bail!("{url} is past the limit of 100 MiB"),
            Err(error) => error.without_url(),
        };
        match error.status() {
            Some(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) => {
                bail!(with_hint(
                    format!("{url} answered {status}"),
                    "check the chart's `username` and `password`"
                ))
            }
            Some(status) if !crate::retry::is_transient(status) => bail!("{url} answered {status}"),
            _ if !crate::retry::is_bad_certificate(&error) && backoff.pause(None).await => {}
            _ => return Err(error).with_context(|| format!("can't get {url}")),
        }
    }
}

async fn read(mut response: reqwest::Response) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::with_capacity(response.content_length().unwrap_or(0).min(MAX_BYTES) as usize);
    while let Some(chunk) = response.chunk().await? {
        if (body.len() + chunk.len()) as u64 > MAX_BYTES {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}
