//! AWS settings from the SDK's standard chain, on the same TLS stack as everything else.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use crate::support::error::with_hint;
use anyhow::{Result, anyhow, ensure};
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_sdk_sts::error::ProvideErrorMetadata;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::{Builder, Connector, tls};
use tokio::sync::OnceCell;

/// Whose credentials to use, and where. Whatever is unset comes from the environment.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Account {
    pub region: Option<String>,
    pub profile: Option<String>,
    pub role_arn: Option<String>,
}

impl Account {
    /// Loaded once for each account, so that a hundred clusters share one set of connections and credentials.
    pub async fn settings(&self) -> Result<SdkConfig> {
        static LOADED: Mutex<BTreeMap<Account, Arc<OnceCell<SdkConfig>>>> = Mutex::new(BTreeMap::new());
        let cell = LOADED
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(self.clone())
            .or_default()
            .clone();
        cell.get_or_try_init(|| Box::pin(self.load())).await.cloned()
    }

    async fn load(&self) -> Result<SdkConfig> {
        let http = Builder::new().build_with_connector_fn(|settings, components| {
            let mut connector = Connector::builder().proxy_config(ProxyConfig::from_env());
            connector.set_connector_settings(settings.cloned());
            connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
            connector
                .tls_provider(tls::Provider::Rustls(tls::rustls_provider::CryptoMode::Ring))
                .build()
        });
        let mut loader = aws_config::defaults(BehaviorVersion::latest()).http_client(http);
        if let Some(region) = &self.region {
            loader = loader.region(Region::new(region.clone()));
        }
        if let Some(profile) = &self.profile {
            loader = loader.profile_name(profile);
        }
        let settings = loader.load().await;
        ensure!(
            settings.region().is_some(),
            with_hint("no AWS region is set", "set `region` in the config, or AWS_REGION")
        );
        let Some(role) = &self.role_arn else {
            return Ok(settings);
        };
        let provider = AssumeRoleProvider::builder(role)
            .session_name("argoboot")
            .configure(&settings)
            .build()
            .await;
        Ok(settings
            .into_builder()
            .credentials_provider(SharedCredentialsProvider::new(provider))
            .build())
    }
}

/// The service's own words, or else the chain of causes. The SDK's debug form would include the raw response.
pub fn explain<E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static>(error: E) -> anyhow::Error {
    match error.code() {
        Some(code) => anyhow!("{code}: {}", error.message().unwrap_or("no message")),
        None => error.into(),
    }
}
