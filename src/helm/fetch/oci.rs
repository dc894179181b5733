//! Downloads from an OCI registry.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use docker_credential::DockerCredential;
use etcetera::BaseStrategy;
use futures::TryStreamExt;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};

use super::{Download, Remote, cache, choose, digest};
use crate::error::with_hint;
use crate::helm::archive::MAX_BYTES;
use crate::helm::semver::Constraint;

const CHART_LAYERS: [&str; 2] = [
    "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
    "application/tar+gzip",
];
const TAGS_PER_PAGE: usize = 1000;

pub async fn download(remote: &Remote, wanted: &str) -> Result<Download> {
    let registry = remote.repository.authority().to_owned();
    let logins: Vec<RegistryAuth> = match &remote.login {
        Some(login) => vec![RegistryAuth::Basic(login.username.clone(), login.password.clone())],
        // A stored login may have expired, which must not break a public chart.
        None => stored_login(&registry)
            .into_iter()
            .chain([RegistryAuth::Anonymous])
            .collect(),
    };
    let protocol = if speaks_plain_http(remote).await {
        ClientProtocol::Http
    } else {
        ClientProtocol::Https
    };
    let mut first_failure = None;
    for login in &logins {
        // A client remembers the login that it was first given.
        match pull(&client(remote, protocol.clone())?, remote, login, wanted).await {
            Ok(download) => return Ok(download),
            Err(error) => first_failure = first_failure.or(Some(error)),
        }
    }
    Err(first_failure.unwrap_or_else(|| anyhow!("no login to try")))
}

/// As for Docker, only a registry on this machine may.
async fn speaks_plain_http(remote: &Remote) -> bool {
    let host = remote
        .repository
        .host_str()
        .unwrap_or_default()
        .trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback());
    let probe = async {
        let client = reqwest::Client::builder()
            .tls_certs_only([])
            .no_proxy()
            .timeout(Duration::from_secs(5))
            .build()?;
        client
            .get(format!("http://{}/v2/", remote.repository.authority()))
            .send()
            .await
    };
    is_local
        && remote.ca_pem.is_none()
        && probe
            .await
            .is_ok_and(|reply| [200, 401].contains(&reply.status().as_u16()))
}

fn client(remote: &Remote, protocol: ClientProtocol) -> Result<Client> {
    let roots = pem::parse_many(remote.ca_pem.as_deref().unwrap_or_default())
        .context("ca_file")?
        .into_iter();
    Ok(Client::try_from(ClientConfig {
        protocol,
        extra_root_certificates: roots
            .map(|root| Certificate {
                encoding: CertificateEncoding::Der,
                data: root.into_contents(),
            })
            .collect(),
        connect_timeout: Some(Duration::from_secs(15)),
        read_timeout: Some(Duration::from_secs(60)),
        user_agent: crate::USER_AGENT,
        ..ClientConfig::default()
    })?)
}

/// What `helm registry login` stored, or else `docker login`.
fn stored_login(registry: &str) -> Option<RegistryAuth> {
    let registry = if ["docker.io", "registry-1.docker.io"].contains(&registry) {
        "https://index.docker.io/v1/"
    } else {
        registry
    };
    let folders = etcetera::base_strategy::choose_native_strategy();
    let default = || Some(folders.ok()?.config_dir().join("helm/registry/config.json"));
    let helm_file = std::env::var_os("HELM_REGISTRY_CONFIG")
        .map(PathBuf::from)
        .or_else(default);
    let from_helm =
        helm_file.and_then(|path| docker_credential::get_credential_from_reader(File::open(path).ok()?, registry).ok());
    match from_helm.or_else(|| docker_credential::get_credential(registry).ok())? {
        DockerCredential::UsernamePassword(username, password) => Some(RegistryAuth::Basic(username, password)),
        DockerCredential::IdentityToken(_) => None,
    }
}

async fn pull(client: &Client, remote: &Remote, login: &RegistryAuth, wanted: &str) -> Result<Download> {
    let path = format!("{}/{}", remote.repository.path().trim_matches('/'), remote.chart);
    // A tag can't hold `+`, so Helm writes `_`.
    let tagged = |version: &str| {
        let registry = remote.repository.authority().into();
        Reference::with_tag(registry, path.trim_start_matches('/').into(), version.replace('+', "_"))
    };
    let mut version = wanted.to_owned();
    let direct = match wanted.parse::<Constraint>()?.exact() {
        Some(_) => client.pull_image_manifest(&tagged(wanted), login).await.ok(),
        None => None,
    };
    let (manifest, manifest_digest) = match direct {
        Some(found) => found,
        None => {
            let tags = tags(client, &tagged("latest"), login).await?;
            let versions: Vec<String> = tags.iter().map(|tag| tag.replace('_', "+")).collect();
            version = choose(wanted, versions.iter().map(String::as_str))?.into();
            client.pull_image_manifest(&tagged(&version), login).await?
        }
    };
    let layer = manifest
        .layers
        .iter()
        .find(|layer| CHART_LAYERS.contains(&layer.media_type.as_str()));
    let layer = layer.with_context(|| format!("{} is not a Helm chart", tagged(&version)))?;
    let mut archive = cache::read(&layer.digest).unwrap_or_default();
    if archive.is_empty() {
        let mut chunks = client.pull_blob_stream(&tagged(&version), layer).await?;
        while let Some(chunk) = chunks.try_next().await? {
            archive.extend_from_slice(&chunk);
            ensure!(
                archive.len() as u64 <= MAX_BYTES,
                "the archive is past the limit of 100 MiB"
            );
        }
    }
    ensure!(
        digest(&archive) == layer.digest,
        "the archive doesn't match the digest in its manifest"
    );
    Ok(Download {
        version,
        archive,
        manifest_digest: Some(manifest_digest),
    })
}

/// Registries cap pages at sizes of their own, so only a page with nothing new ends the list.
async fn tags(client: &Client, chart: &Reference, login: &RegistryAuth) -> Result<Vec<String>> {
    let mut tags = client.list_tags(chart, login, Some(TAGS_PER_PAGE), None).await?.tags;
    while let Some(last) = tags.last().filter(|_| tags.len() >= 50) {
        let page = match client.list_tags(chart, login, Some(TAGS_PER_PAGE), Some(last)).await {
            // ECR refuses a tag here, and wants a token of its own. Its pages are as long as we ask.
            Err(_) if tags.len() < TAGS_PER_PAGE && chart.registry().contains("ecr") => break,
            page => {
                page.map_err(|error| with_hint(format!("can't list all its tags: {error}"), "give an exact version"))?
                    .tags
            }
        };
        if page.last().is_none_or(|tag| tags.contains(tag)) {
            break;
        }
        tags.extend(page);
    }
    Ok(tags)
}
