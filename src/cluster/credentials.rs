//! The login, renewed before it expires and when the server refuses it.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::Mutex;

use super::connection::Connection;
use super::providers::Provider;
use crate::net::tls::Identity;
use crate::secrets::masking::Masker;

pub struct Login {
    /// The Authorization header.
    pub header: Option<String>,
    pub identity: Option<Identity>,
    pub renew_at: Timestamp,
}

/// A login, and a connection that presents its client certificate.
pub struct Access {
    pub login: Login,
    pub connection: Connection,
}

pub struct Credentials {
    pub provider: Box<dyn Provider>,
    config: kube::Config,
    current: Mutex<Option<Arc<Access>>>,
    masker: Masker,
}

impl Login {
    /// Renews at four fifths of the token's life, so that a short-lived token isn't renewed on every request.
    pub fn bearer(token: Option<&str>, expiry: Option<Timestamp>) -> Self {
        let now = Timestamp::now();
        let renew_at = expiry.and_then(|expiry| now.checked_add(now.duration_until(expiry) / 5 * 4).ok());
        Self {
            header: token.map(|token| format!("Bearer {}", token.trim())),
            identity: None,
            renew_at: renew_at.unwrap_or(Timestamp::MAX),
        }
    }
}

impl Credentials {
    pub fn new(config: kube::Config, provider: Box<dyn Provider>, masker: &Masker) -> Self {
        Self {
            provider,
            config,
            current: Mutex::default(),
            masker: masker.clone(),
        }
    }

    /// `refused` is one that the server has just turned down. Concurrent requests share one renewal.
    pub async fn current(&self, refused: Option<&Arc<Access>>) -> Result<Arc<Access>> {
        let mut current = self.current.lock().await;
        if let Some(access) = current.as_ref()
            && Timestamp::now() < access.login.renew_at
            && refused.is_none_or(|refused| !Arc::ptr_eq(refused, access))
        {
            return Ok(access.clone());
        }
        let login = self.provider.log_in().await?;
        // A token that is written in the kubeconfig may be as short as a word.
        if let Some((_, token)) = login.header.as_ref().and_then(|header| header.split_once(' '))
            && token.len() >= 8
        {
            self.masker.add(token);
        }
        // A connection keeps the certificate that it was opened with.
        let connection = match current.as_ref().filter(|old| old.login.identity == login.identity) {
            Some(old) => old.connection.clone(),
            None => Connection::new(&self.config, login.identity.as_ref())?,
        };
        Ok(current.insert(Arc::new(Access { login, connection })).clone())
    }
}
