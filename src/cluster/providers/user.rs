//! A kubeconfig's user.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use jiff::{SignedDuration, Timestamp};
use kube::config::{AuthInfo, ExecConfig};
use secrecy::ExposeSecret;

use super::{Habits, Provider, exec};
use crate::cluster::credentials::Login;
use crate::error::with_hint;
use crate::json::base64;
use crate::progress::Progress;

pub enum User {
    /// The Authorization header, unless a client certificate does without one.
    Fixed(Option<String>),
    /// The kubelet rotates a pod's token in place.
    TokenFile(String),
    Plugin(Box<ExecConfig>, Progress),
}

impl User {
    /// Takes the plugin out of `user` and runs it, since it may give a client certificate, which is put in.
    pub async fn take_from(user: &mut AuthInfo, progress: &Progress) -> Result<(Self, Option<Login>)> {
        let (plugin, provider) = (user.exec.take(), user.auth_provider.take());
        if let Some(path) = &user.token_file {
            return Ok((Self::TokenFile(path.clone()), None));
        }
        if let Some(token) = &user.token {
            return Ok((
                Self::Fixed(Some(format!("Bearer {}", token.expose_secret().trim()))),
                None,
            ));
        }
        if let Some((name, password)) = user.username.as_ref().zip(user.password.as_ref()) {
            let pair = base64(format!("{name}:{}", password.expose_secret()));
            return Ok((Self::Fixed(Some(format!("Basic {pair}"))), None));
        }
        if let Some(plugin) = plugin {
            let issued = exec::run(&plugin, progress).await?;
            if let Some((certificate, key)) = issued.client_certificate_data.zip(issued.client_key_data) {
                user.client_certificate_data = Some(base64(certificate));
                user.client_key_data = Some(base64(key).into());
            }
            let login = Login::bearer(issued.token.as_deref(), issued.expiration_timestamp);
            return Ok((Self::Plugin(Box::new(plugin), progress.clone()), Some(login)));
        }
        let Some(provider) = provider else {
            return Ok((Self::Fixed(None), None));
        };
        match provider.config.get("id-token") {
            Some(token) => Ok((Self::Fixed(Some(format!("Bearer {token}"))), None)),
            None => Err(with_hint(
                format!("the `{}` auth provider isn't supported", provider.name),
                "use its exec plugin",
            )),
        }
    }
}

impl Provider for User {
    fn log_in(&self) -> BoxFuture<'_, Result<Login>> {
        Box::pin(async move {
            match self {
                Self::Fixed(header) => Ok(Login {
                    header: header.clone(),
                    renew_at: Timestamp::MAX,
                }),
                Self::TokenFile(path) => {
                    let token =
                        std::fs::read_to_string(path).with_context(|| format!("can't read the token in {path}"))?;
                    Ok(Login::bearer(
                        Some(&token),
                        Some(Timestamp::now() + SignedDuration::from_mins(1)),
                    ))
                }
                Self::Plugin(plugin, progress) => {
                    let issued = exec::run(plugin, progress).await?;
                    Ok(Login::bearer(issued.token.as_deref(), issued.expiration_timestamp))
                }
            }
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
