//! The Authorization header, renewed before it expires and when the server refuses it.

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::Mutex;

use super::providers::Provider;
use crate::masking::Masker;

pub struct Login {
    pub header: Option<String>,
    pub renew_at: Timestamp,
}

pub struct Credentials {
    pub provider: Box<dyn Provider>,
    current: Mutex<Option<Login>>,
    masker: Masker,
}

impl Login {
    fn tell(&self, masker: &Masker) {
        if let Some((_, secret)) = self.header.as_ref().and_then(|header| header.split_once(' ')) {
            masker.add(secret);
        }
    }

    /// Renews at four fifths of the token's life, so that a short-lived token isn't renewed on every request.
    pub fn bearer(token: Option<&str>, expiry: Option<Timestamp>) -> Self {
        let now = Timestamp::now();
        let renew_at = expiry.and_then(|expiry| now.checked_add(now.duration_until(expiry) / 5 * 4).ok());
        Self {
            header: token.map(|token| format!("Bearer {}", token.trim())),
            renew_at: renew_at.unwrap_or(Timestamp::MAX),
        }
    }
}

impl Credentials {
    pub fn new(provider: Box<dyn Provider>, login: Option<Login>, masker: &Masker) -> Self {
        if let Some(login) = &login {
            login.tell(masker);
        }
        Self {
            provider,
            current: Mutex::new(login),
            masker: masker.clone(),
        }
    }

    /// `refused` is a header that the server has just turned down. Concurrent requests share one renewal.
    pub async fn header(&self, refused: Option<&str>) -> Result<Option<String>> {
        let mut current = self.current.lock().await;
        if let Some(login) = current.as_ref()
            && Timestamp::now() < login.renew_at
            && (refused.is_none() || login.header.as_deref() != refused)
        {
            return Ok(login.header.clone());
        }
        let login = self.provider.log_in().await?;
        login.tell(&self.masker);
        Ok(current.insert(login).header.clone())
    }
}
