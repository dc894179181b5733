//! A kubeconfig's user.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::BoxFuture;
use jiff::{SignedDuration, Timestamp};
use kube::config::AuthInfo;
use secrecy::ExposeSecret;
use tokio::sync::Mutex;

use super::oidc::Oidc;
use super::{Habits, Provider, exec};
use crate::cluster::credentials::Login;
use crate::net::tls::Identity;
use crate::support::error::with_hint;
use crate::support::json::base64;
use crate::support::progress::Progress;

/// The kubelet rotates a pod's token in place.
const TOKEN_FILE_LIFE: SignedDuration = SignedDuration::from_mins(1);

pub struct User {
    settings: AuthInfo,
    oidc: Option<Mutex<Oidc>>,
    progress: Progress,
}

/// A kubeconfig gives a certificate or a key as base64, or as the path of a file.
fn inline_or_file(data: Option<&str>, path: Option<&String>) -> Result<Option<Vec<u8>>> {
    match (
        data.filter(|data| !data.is_empty()),
        path.filter(|path| !path.is_empty()),
    ) {
        (Some(data), _) => Ok(Some(
            data_encoding::BASE64.decode(data.split_whitespace().collect::<String>().as_bytes())?,
        )),
        (None, Some(path)) => Ok(Some(std::fs::read(path).with_context(|| format!("can't read {path}"))?)),
        (None, None) => Ok(None),
    }
}

impl User {
    /// `files` are the kubeconfigs, in which a renewed OIDC token is saved.
    pub fn new(settings: AuthInfo, files: Vec<PathBuf>, progress: &Progress) -> Result<Self> {
        let has_other_login = settings.token.is_some() || settings.token_file.is_some() || settings.exec.is_some();
        let oidc = match settings.auth_provider.clone().filter(|_| !has_other_login) {
            Some(provider) if provider.name == "oidc" => Some(Mutex::new(Oidc {
                settings: provider.config,
                files,
            })),
            Some(provider) => bail!(with_hint(
                format!("the `{}` auth provider isn't supported", provider.name),
                "use its exec plugin"
            )),
            None => None,
        };
        Ok(Self {
            settings,
            oidc,
            progress: progress.clone(),
        })
    }

    async fn log_in_without_own_certificate(&self) -> Result<Login> {
        let user = &self.settings;
        if let Some(path) = &user.token_file {
            let token = std::fs::read_to_string(path).with_context(|| format!("can't read the token in {path}"))?;
            return Ok(Login::bearer(Some(&token), Some(Timestamp::now() + TOKEN_FILE_LIFE)));
        }
        if let Some(token) = &user.token {
            return Ok(Login::bearer(Some(token.expose_secret()), None));
        }
        if let Some((name, password)) = user.username.as_ref().zip(user.password.as_ref()) {
            let header = Some(format!(
                "Basic {}",
                base64(format!("{name}:{}", password.expose_secret()))
            ));
            return Ok(Login {
                header,
                ..Login::bearer(None, None)
            });
        }
        if let Some(plugin) = &user.exec {
            let issued = exec::run(plugin, &self.progress).await?;
            let mut login = Login::bearer(
                issued.token.as_deref().filter(|token| !token.is_empty()),
                issued.expiration_timestamp,
            );
            if let Some((certificate, key)) = issued.client_certificate_data.zip(issued.client_key_data) {
                login.identity = Some(Identity {
                    certificate: certificate.into(),
                    key: key.into(),
                });
            }
            return Ok(login);
        }
        let Some(oidc) = &self.oidc else {
            return Ok(Login::bearer(None, None));
        };
        let (token, expiry) = oidc.lock().await.token(&self.progress).await?;
        Ok(Login::bearer(Some(&token), expiry))
    }

    fn own_certificate(&self) -> Result<Option<Identity>> {
        let user = &self.settings;
        let certificate = inline_or_file(
            user.client_certificate_data.as_deref(),
            user.client_certificate.as_ref(),
        )?;
        let key = inline_or_file(
            user.client_key_data.as_ref().map(ExposeSecret::expose_secret),
            user.client_key.as_ref(),
        )?;
        match (certificate, key) {
            (Some(certificate), Some(key)) => Ok(Some(Identity { certificate, key })),
            (None, None) => Ok(None),
            _ => bail!("a client certificate and its key go together"),
        }
    }
}

impl Provider for User {
    fn log_in(&self) -> BoxFuture<'_, Result<Login>> {
        Box::pin(async move {
            let mut login = self.log_in_without_own_certificate().await?;
            if login.identity.is_none() {
                login.identity = self.own_certificate()?;
            }
            Ok(login)
        })
    }

    fn habits(&self) -> Habits {
        Habits {
            silence: Duration::from_secs(3),
            refusal: Duration::from_secs(20),
            hint_if_silent: None,
            hint_if_refused: "check that the credentials are current, and that their user has the rights",
        }
    }
}
