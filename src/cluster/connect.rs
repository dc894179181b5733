//! From a target to a client for it.

use std::time::Duration;

use anyhow::{Context, Result};
use http::{HeaderMap, HeaderName};
use kube::client::ConfigExt;
use kube::config::AuthInfo;

use super::credentials::Credentials;
use super::providers::Found;
use super::transport::Transport;
use super::{Api, Target};
use crate::progress::Progress;

/// Where a cluster is, and how to know it.
#[derive(Clone, Default)]
pub struct Endpoint {
    pub server: String,
    pub ca_pem: Option<String>,
    pub server_name: Option<String>,
    pub is_insecure: bool,
}

impl Target {
    /// Makes no request to the cluster yet.
    pub async fn connect(&self, progress: &Progress) -> Result<Api> {
        let Found {
            config,
            origin,
            provider,
            login,
        } = self.find(progress).await?;
        let roots = config
            .root_cert
            .iter()
            .flatten()
            .map(|der| pem::Pem::new("CERTIFICATE", der.clone()));
        let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        let endpoint = Endpoint {
            server: config.cluster_url.to_string().trim_end_matches('/').into(),
            ca_pem: Some(roots.map(|root| pem::encode_config(&root, style)).collect::<String>())
                .filter(|ca| !ca.is_empty()),
            server_name: config.tls_server_name.clone(),
            is_insecure: config.accept_invalid_certs,
        };
        let credentials = Credentials::new(provider, login, progress.masker());
        let (http, base_url) = http_client(&config, &endpoint)
            .await
            .with_context(|| format!("can't use {origin}"))?;
        Ok(Api::new(
            Transport::new(http, base_url, credentials, progress.clone()),
            endpoint,
            origin,
        ))
    }
}

/// kube's own client speaks HTTP/1.1, which costs a handshake for each concurrent request. This one shares a
/// connection.
async fn http_client(config: &kube::Config, endpoint: &Endpoint) -> Result<(reqwest::Client, String)> {
    let mut tls = config.rustls_client_config()?;
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let mut builder = reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(crate::USER_AGENT)
        .default_headers(impersonation(&config.auth_info)?)
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
        .http2_initial_stream_window_size(4 << 20)
        .http2_initial_connection_window_size(16 << 20)
        .http2_keep_alive_interval(Duration::from_secs(15))
        .http2_keep_alive_timeout(Duration::from_secs(15))
        .no_proxy();
    if let Some(proxy) = &config.proxy_url {
        builder = builder.proxy(reqwest::Proxy::all(
            proxy.to_string().replace("socks5://", "socks5h://"),
        )?);
    }
    let mut url: url::Url = endpoint.server.parse()?;
    if let Some(name) = &endpoint.server_name {
        let address = format!(
            "{}:{}",
            url.host_str().unwrap_or_default(),
            url.port_or_known_default().unwrap_or(443)
        );
        builder = builder.resolve_to_addrs(name, &tokio::net::lookup_host(address).await?.collect::<Vec<_>>());
        url.set_host(Some(name))?;
    }
    Ok((builder.build()?, url.as_str().trim_end_matches('/').into()))
}

fn impersonation(user: &AuthInfo) -> Result<HeaderMap> {
    let extras = user.impersonate_user_extra.iter().flatten().flat_map(|(key, values)| {
        let key = percent_encoding::utf8_percent_encode(key, percent_encoding::NON_ALPHANUMERIC).to_string();
        values.iter().map(move |value| (format!("extra-{key}"), value))
    });
    let named = user.impersonate.iter().map(|name| ("user".into(), name));
    let named = named.chain(user.impersonate_uid.iter().map(|uid| ("uid".into(), uid)));
    let named = named.chain(
        user.impersonate_groups
            .iter()
            .flatten()
            .map(|group| ("group".into(), group)),
    );
    named
        .chain(extras)
        .map(|(name, value)| Ok((HeaderName::try_from(format!("impersonate-{name}"))?, value.parse()?)))
        .collect()
}
