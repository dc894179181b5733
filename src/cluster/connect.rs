//! From a target to a client for it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use http::{HeaderMap, HeaderName};
use kube::client::ConfigExt;
use kube::config::AuthInfo;

use super::credentials::Credentials;
use super::transport::Transport;
use super::{Api, eks, kubeconfig};
use crate::config::spec::Eks;
use crate::progress::Progress;

/// A new EKS endpoint times out for a while after the cluster is ACTIVE.
const EKS_FIRST_CONTACT: Duration = Duration::from_secs(120);
const FIRST_CONTACT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub enum Target {
    Kubeconfig { file: Option<PathBuf>, context: Option<String> },
    Eks(Eks),
}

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
        let (mut config, origin, eks) = match self {
            Self::Kubeconfig { file, context } => {
                let (config, origin) = kubeconfig::load(file.as_deref(), context.as_deref()).await?;
                (config, origin, None)
            }
            Self::Eks(eks) => {
                let cluster = eks::describe(&eks.name, &eks.account(), progress).await?;
                (
                    eks_config(&cluster).await?,
                    format!("EKS cluster {} in {}", cluster.name, cluster.region),
                    Some(cluster),
                )
            }
        };
        let roots = config.root_cert.iter().flatten().map(|der| pem::Pem::new("CERTIFICATE", der.clone()));
        let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        let endpoint = Endpoint {
            server: config.cluster_url.to_string().trim_end_matches('/').into(),
            ca_pem: Some(roots.map(|root| pem::encode_config(&root, style)).collect::<String>())
                .filter(|ca| !ca.is_empty()),
            server_name: config.tls_server_name.clone(),
            is_insecure: config.accept_invalid_certs,
        };
        let (first_contact, credentials) = match eks {
            Some(cluster) => (EKS_FIRST_CONTACT, Credentials::for_eks(cluster)),
            None => (FIRST_CONTACT, Credentials::for_user(&mut config.auth_info, progress).await?),
        };
        let (http, base_url) = http_client(&config, &endpoint).await.with_context(|| format!("can't use {origin}"))?;
        Ok(Api::new(Transport::new(http, base_url, credentials, first_contact, progress.clone()), endpoint, origin))
    }
}

/// By way of a kubeconfig, so that HTTPS_PROXY and NO_PROXY apply in the same way.
async fn eks_config(cluster: &eks::Cluster) -> Result<kube::Config> {
    let kubeconfig = serde_json::from_value(serde_json::json!({
        "current-context": "eks",
        "contexts": [{"name": "eks", "context": {"cluster": "eks"}}],
        "clusters": [{"name": "eks", "cluster": {
            "server": cluster.endpoint,
            "certificate-authority-data": crate::json::base64(&cluster.ca_pem),
        }}],
    }))?;
    Ok(kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?)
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
        builder = builder.proxy(reqwest::Proxy::all(proxy.to_string().replace("socks5://", "socks5h://"))?);
    }
    let mut url: url::Url = endpoint.server.parse()?;
    if let Some(name) = &endpoint.server_name {
        let address = format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(443));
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
    let named = named.chain(user.impersonate_groups.iter().flatten().map(|group| ("group".into(), group)));
    named
        .chain(extras)
        .map(|(name, value)| Ok((HeaderName::try_from(format!("impersonate-{name}"))?, value.parse()?)))
        .collect()
}
