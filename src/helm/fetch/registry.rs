//! Requests to an OCI registry, logged in as its challenges ask.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use docker_credential::DockerCredential;
use etcetera::BaseStrategy;
use reqwest::{StatusCode, header};
use url::Url;

use super::Remote;
use crate::net::web::{Answer, Web};
use crate::support::error::with_hint;
use crate::support::json::{Fields, base64};

const DOCKER_HUB: [&str; 2] = ["docker.io", "registry-1.docker.io"];

pub struct Registry {
    web: Web,
    /// Of the chart's repository, with a final slash.
    pub url: Url,
    scope: String,
    /// Those that haven't been refused yet. `None` is anonymous.
    logins: Vec<Option<DockerCredential>>,
    authorization: Option<String>,
}

impl Registry {
    pub async fn open(remote: &Remote) -> Result<Self> {
        let authority = remote.repository.authority();
        let logins = match &remote.login {
            Some(login) => vec![Some(DockerCredential::UsernamePassword(
                login.username.clone(),
                login.password.clone(),
            ))],
            // A stored login may have expired, which must not break a public chart.
            None => stored_login(authority).into_iter().map(Some).chain([None]).collect(),
        };
        let web = remote.web()?;
        let scheme = if speaks_plain_http(&web, remote).await {
            "http"
        } else {
            "https"
        };
        let host = if DOCKER_HUB.contains(&authority) {
            DOCKER_HUB[1]
        } else {
            authority
        };
        let name = format!("{}/{}", remote.repository.path().trim_matches('/'), remote.chart);
        let name = name.trim_start_matches('/');
        Ok(Self {
            web,
            url: format!("{scheme}://{host}/v2/{name}/").parse()?,
            scope: format!("repository:{name}:pull"),
            logins,
            authorization: None,
        })
    }

    /// Some registries let anyone see `/v2/`, so it is the challenge to this very request that is answered.
    pub async fn get(&mut self, url: Url, accept: &str) -> Result<Answer> {
        ensure!(url.origin() == self.url.origin(), "the registry points to another host");
        let (mut challenge, mut has_logged_in) = (String::new(), false);
        loop {
            let mut request = self.web.get(url.clone()).header(header::ACCEPT, accept);
            if let Some(authorization) = &self.authorization {
                request = request.header(header::AUTHORIZATION, authorization);
            }
            let answer = self.web.send(request).await?;
            if !answer.is_refusal() {
                return Ok(answer);
            }
            if answer.status == StatusCode::UNAUTHORIZED && !answer.header(header::WWW_AUTHENTICATE).is_empty() {
                challenge = answer.header(header::WWW_AUTHENTICATE).into();
            }
            if has_logged_in {
                self.logins.remove(0);
            }
            self.authorization = self.answer(&challenge).await?;
            if self.authorization.is_none() {
                let hint = "give `username` and `password`, or run `helm registry login`";
                bail!(with_hint(
                    format!("Not authorized: {url} answered {}", answer.status),
                    hint
                ));
            }
            has_logged_in = true;
        }
    }

    /// The Authorization header from the first login that gets one.
    async fn answer(&mut self, challenge: &str) -> Result<Option<String>> {
        let scheme = challenge.split(' ').next().unwrap_or_default().to_lowercase();
        while let Some(login) = self.logins.first() {
            let authorization = match (scheme.as_str(), login) {
                ("bearer", _) => self
                    .token(challenge, login.as_ref())
                    .await?
                    .map(|token| format!("Bearer {token}")),
                ("basic", Some(DockerCredential::UsernamePassword(name, password))) => {
                    Some(format!("Basic {}", base64(format!("{name}:{password}"))))
                }
                _ => None,
            };
            if authorization.is_some() {
                return Ok(authorization);
            }
            self.logins.remove(0);
        }
        Ok(None)
    }

    /// None if the token service refuses the login.
    async fn token(&self, challenge: &str, login: Option<&DockerCredential>) -> Result<Option<String>> {
        let mut realm: Url = parameter(challenge, "realm")
            .parse()
            .context("the registry names no token service")?;
        ensure!(
            realm.scheme() == "https" || self.url.scheme() == "http",
            "the registry's token service doesn't use HTTPS"
        );
        let fields = [
            ("service", parameter(challenge, "service")),
            ("scope", self.scope.as_str()),
        ];
        let request = if let Some(DockerCredential::IdentityToken(token)) = login {
            let grant = [
                ("grant_type", "refresh_token"),
                ("refresh_token", token),
                ("client_id", "argoboot"),
            ];
            self.web.post_form(realm, &[&fields[..], &grant].concat())
        } else {
            realm.query_pairs_mut().extend_pairs(fields);
            match login {
                Some(DockerCredential::UsernamePassword(name, password)) => {
                    self.web.get(realm).basic_auth(name, Some(password))
                }
                _ => self.web.get(realm),
            }
        };
        let answer = self.web.send(request).await?;
        if answer.is_refusal() || answer.status == StatusCode::BAD_REQUEST {
            return Ok(None);
        }
        let issued = answer.json()?;
        let mut tokens = [issued.text("/token"), issued.text("/access_token")].into_iter();
        Ok(tokens.find(|token| !token.is_empty()).map(String::from))
    }
}

/// As in `Bearer realm="https://...",service=name`.
fn parameter<'c>(challenge: &'c str, name: &str) -> &'c str {
    let Some((_, rest)) = challenge.split_once(&format!("{name}=")) else {
        return "";
    };
    match rest.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next().unwrap_or_default(),
        None => rest.split(',').next().unwrap_or_default().trim(),
    }
}

/// As for Docker, only a registry on this machine may.
async fn speaks_plain_http(web: &Web, remote: &Remote) -> bool {
    let host = remote
        .repository
        .host_str()
        .unwrap_or_default()
        .trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback());
    let Ok(url) = format!("http://{}/v2/", remote.repository.authority()).parse() else {
        return false;
    };
    if !is_local || remote.ca_pem.is_some() {
        return false;
    }
    // Go's servers answer plain HTTP on a TLS port with status 400.
    let probe = web.get(url).timeout(Duration::from_secs(5)).send().await;
    probe.is_ok_and(|reply| reply.status() != StatusCode::BAD_REQUEST)
}

/// What `helm registry login` stored, or else `docker login`.
fn stored_login(registry: &str) -> Option<DockerCredential> {
    let registry = if DOCKER_HUB.contains(&registry) {
        "https://index.docker.io/v1/"
    } else {
        registry
    };
    let file = helm_logins().and_then(|path| File::open(path).ok());
    let from_helm = file.and_then(|file| docker_credential::get_credential_from_reader(file, registry).ok());
    from_helm.or_else(|| docker_credential::get_credential(registry).ok())
}

fn helm_logins() -> Option<PathBuf> {
    let variable = |name: &str| {
        std::env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    if let Some(file) = variable("HELM_REGISTRY_CONFIG") {
        return Some(file);
    }
    let home = match (variable("HELM_CONFIG_HOME"), variable("XDG_CONFIG_HOME")) {
        (Some(home), _) => home,
        (None, Some(folder)) => folder.join("helm"),
        (None, None) => etcetera::base_strategy::choose_native_strategy()
            .ok()?
            .config_dir()
            .join("helm"),
    };
    Some(home.join("registry/config.json"))
}
