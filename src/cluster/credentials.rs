//! The Authorization header, renewed before it expires and when the server refuses it.

use anyhow::{Context, Result, bail};
use jiff::{SignedDuration, Timestamp};
use kube::config::{AuthInfo, ExecConfig};
use secrecy::ExposeSecret;
use tokio::sync::Mutex;

use super::{eks, exec};
use crate::error::with_hint;
use crate::json::base64;
use crate::progress::Progress;

enum Issuer {
    Fixed(Option<String>),
    /// The kubelet rotates a pod's token in place.
    File(String),
    Plugin(Box<ExecConfig>, Progress),
    Eks(Box<eks::Cluster>),
}

struct Header {
    value: Option<String>,
    renew_at: Timestamp,
}

pub struct Credentials {
    issuer: Issuer,
    current: Mutex<Option<Header>>,
}

impl Header {
    /// Renews at four fifths of the token's life, so that a short-lived token isn't renewed on every request.
    fn bearer(token: Option<&str>, expiry: Option<Timestamp>) -> Self {
        token.inspect(|token| crate::masking::known().add(token));
        let now = Timestamp::now();
        let renew_at = expiry.and_then(|expiry| now.checked_add(now.duration_until(expiry) / 5 * 4).ok());
        Self {
            value: token.map(|token| format!("Bearer {}", token.trim())),
            renew_at: renew_at.unwrap_or(Timestamp::MAX),
        }
    }
}

impl Credentials {
    pub fn for_eks(cluster: eks::Cluster) -> Self {
        Self { issuer: Issuer::Eks(Box::new(cluster)), current: Mutex::default() }
    }

    /// Takes the plugin out of `user`, and puts in the client certificate if the plugin gives one.
    pub async fn for_user(user: &mut AuthInfo, progress: &Progress) -> Result<Self> {
        let (provider, mut current) = (user.auth_provider.take(), None);
        let issuer =
            match (user.exec.take(), &user.token_file, &user.token, user.username.as_ref().zip(user.password.as_ref()))
            {
                (_, Some(path), _, _) => Issuer::File(path.clone()),
                (_, _, Some(token), _) => Issuer::Fixed(Some(format!("Bearer {}", token.expose_secret().trim()))),
                (_, _, _, Some((name, password))) => {
                    Issuer::Fixed(Some(format!("Basic {}", base64(format!("{name}:{}", password.expose_secret())))))
                }
                (Some(plugin), ..) => {
                    let issued = exec::run(&plugin, progress).await?;
                    if let Some((certificate, key)) = issued.client_certificate_data.zip(issued.client_key_data) {
                        (user.client_certificate_data, user.client_key_data) =
                            (Some(base64(certificate)), Some(base64(key).into()));
                    }
                    current = Some(Header::bearer(issued.token.as_deref(), issued.expiration_timestamp));
                    Issuer::Plugin(Box::new(plugin), progress.clone())
                }
                _ => match provider.as_ref().map(|provider| (&provider.name, provider.config.get("id-token"))) {
                    Some((name, None)) => {
                        bail!(with_hint(format!("the `{name}` auth provider isn't supported"), "use its exec plugin"))
                    }
                    other => Issuer::Fixed(other.and_then(|(_, token)| token).map(|token| format!("Bearer {token}"))),
                },
            };
        Ok(Self { issuer, current: Mutex::new(current) })
    }

    /// `refused` is a header that the server has just turned down. Concurrent requests share one renewal.
    pub async fn header(&self, refused: Option<&str>) -> Result<Option<String>> {
        let mut current = self.current.lock().await;
        let is_good = |header: &&Header| {
            Timestamp::now() < header.renew_at && (refused.is_none() || header.value.as_deref() != refused)
        };
        if let Some(header) = current.as_ref().filter(is_good) {
            return Ok(header.value.clone());
        }
        let header = match &self.issuer {
            Issuer::Fixed(value) => Header { value: value.clone(), renew_at: Timestamp::MAX },
            Issuer::File(path) => {
                let token = std::fs::read_to_string(path).with_context(|| format!("can't read the token in {path}"))?;
                Header::bearer(Some(&token), Some(Timestamp::now() + SignedDuration::from_mins(1)))
            }
            Issuer::Plugin(plugin, progress) => {
                let issued = exec::run(plugin, progress).await?;
                Header::bearer(issued.token.as_deref(), issued.expiration_timestamp)
            }
            Issuer::Eks(cluster) => {
                let (token, expiry) = Box::pin(cluster.token()).await?;
                Header::bearer(Some(&token), Some(expiry))
            }
        };
        Ok(current.insert(header).value.clone())
    }

    pub fn eks(&self) -> Option<&eks::Cluster> {
        if let Issuer::Eks(cluster) = &self.issuer { Some(cluster) } else { None }
    }
}
