//! From a target to a client for it.

use anyhow::{Context, Result};

use super::credentials::Credentials;
use super::providers::Found;
use super::transport::Transport;
use super::{Api, Target};
use crate::support::progress::Progress;

/// Where a cluster is, and how to know it.
#[derive(Clone, Default)]
pub struct Endpoint {
    pub server: String,
    pub ca_pem: Option<String>,
    pub server_name: Option<String>,
    pub is_insecure: bool,
    /// The one in the kubeconfig. One from the environment is this machine's own.
    pub proxy_url: Option<String>,
}

impl Target {
    /// Makes no request to the cluster yet.
    pub async fn connect(&self, progress: &Progress) -> Result<Api> {
        let Found {
            config,
            origin,
            provider,
            own_proxy,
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
            proxy_url: own_proxy,
        };
        let credentials = Credentials::new(config, provider, progress.masker());
        // Now, so that a plugin asks its questions before anything else is going on.
        credentials
            .current(None)
            .await
            .with_context(|| format!("can't use {origin}"))?;
        let transport = Transport::new(endpoint.server.clone(), credentials, progress.clone());
        Ok(Api::new(transport, endpoint, origin))
    }
}
