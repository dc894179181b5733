//! A kubeconfig's `oidc` auth provider: an ID token, and the means to get the next one.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use data_encoding::{BASE64, BASE64URL_NOPAD};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::net::tls::{self, Trust};
use crate::net::web::Web;
use crate::support::error::with_hint;
use crate::support::json::Fields;
use crate::support::progress::Progress;

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
/// As for kubectl, a token that is about to expire counts as expired.
const MARGIN: SignedDuration = SignedDuration::from_secs(10);

pub struct Oidc {
    pub settings: HashMap<String, String>,
    /// The kubeconfigs that were read.
    pub files: Vec<PathBuf>,
}

fn expiry_of(token: &str) -> Option<Timestamp> {
    let claims: Value =
        serde_json::from_slice(&BASE64URL_NOPAD.decode(token.split('.').nth(1)?.as_bytes()).ok()?).ok()?;
    Timestamp::from_second(claims["exp"].as_f64()? as i64).ok()
}

impl Oidc {
    fn setting(&self, key: &str) -> &str {
        self.settings.get(key).map_or("", String::as_str)
    }

    /// The token, and when it expires.
    pub async fn token(&mut self, progress: &Progress) -> Result<(String, Option<Timestamp>)> {
        for key in [REFRESH_TOKEN, "client-secret"] {
            progress.masker().add(self.setting(key));
        }
        let has_expired = expiry_of(self.setting(ID_TOKEN)).is_some_and(|expiry| Timestamp::now() + MARGIN > expiry);
        if has_expired || self.setting(ID_TOKEN).is_empty() {
            ensure!(
                !self.setting(REFRESH_TOKEN).is_empty(),
                with_hint(
                    "the kubeconfig's OIDC token has expired, and it has no refresh token",
                    "log in again"
                )
            );
            let issued = self.refresh().await.context("can't renew the OIDC token")?;
            self.keep(&issued, progress);
        }
        Ok((self.setting(ID_TOKEN).into(), expiry_of(self.setting(ID_TOKEN))))
    }

    async fn refresh(&self) -> Result<Value> {
        let trust = match (
            self.setting("idp-certificate-authority-data"),
            self.setting("idp-certificate-authority"),
        ) {
            ("", "") => Trust::System,
            ("", path) => Trust::Only(tls::certificates(
                crate::config::read_file(Path::new(path))?.as_bytes(),
            )?),
            (data, _) => Trust::Only(tls::certificates(&BASE64.decode(data.as_bytes())?)?),
        };
        let web = Web::new(trust)?;
        let issuer = self.setting("idp-issuer-url").trim_end_matches('/');
        let discovery = web
            .send(web.get(format!("{issuer}/.well-known/openid-configuration").parse()?))
            .await?;
        let endpoint: url::Url = discovery.json()?.text("/token_endpoint").parse()?;

        // Providers differ in where they take the client's secret.
        let (client, secret) = (self.setting("client-id"), self.setting("client-secret"));
        let grant = [
            ("grant_type", "refresh_token"),
            ("refresh_token", self.setting(REFRESH_TOKEN)),
        ];
        let escaped = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let mut reply = web
            .send(
                web.post_form(endpoint.clone(), &grant)
                    .basic_auth(escaped(client), Some(escaped(secret))),
            )
            .await?;
        if reply.status.is_client_error() {
            let form = [&grant[..], &[("client_id", client), ("client_secret", secret)]].concat();
            reply = web.send(web.post_form(endpoint, &form)).await?;
        }
        let issued = reply.json().map_err(|error| with_hint(error, "log in again"))?;
        ensure!(!issued.text("/id_token").is_empty(), "the provider gave no ID token");
        Ok(issued)
    }

    /// A provider may take each refresh token only once, so kubectl would be locked out unless the new one is saved.
    fn keep(&mut self, issued: &Value, progress: &Progress) {
        for (key, new) in [
            (ID_TOKEN, issued.text("/id_token")),
            (REFRESH_TOKEN, issued.text("/refresh_token")),
        ] {
            let old = self.setting(key).to_owned();
            if new.is_empty() || new == old {
                continue;
            }
            self.settings.insert(key.into(), new.into());
            for path in self.files.iter().filter(|_| !old.is_empty()) {
                if let Err(error) = replace_token(path, &old, new) {
                    progress.warn(format!(
                        "can't save the renewed OIDC {key} in {}: {error}",
                        path.display()
                    ));
                }
            }
        }
    }
}

/// Changes only the token, so that the file keeps its comments and its layout.
fn replace_token(path: &Path, old: &str, new: &str) -> Result<()> {
    let (path, pattern) = (
        path.canonicalize()?,
        format!(r#"(-token"?:\s*)["']?{}["']?([\s,}}]|$)"#, regex::escape(old)),
    );
    let text = std::fs::read_to_string(&path)?;
    let changed = regex::Regex::new(&pattern)?.replace_all(&text, |found: &regex::Captures<'_>| {
        format!("{}{}{}", &found[1], Value::from(new), &found[2])
    });
    if changed != text {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().context("it has no folder")?)?;
        file.write_all(changed.as_bytes())?;
        file.as_file().set_permissions(path.metadata()?.permissions())?;
        file.persist(&path)?;
    }
    Ok(())
}
