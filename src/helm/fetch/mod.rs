//! Gets chart archives from HTTP repositories and OCI registries, through a cache.

pub mod dependencies;
mod index;
mod oci;
mod registry;
mod repository;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::semver::{Constraint, Version};
use crate::net::tls::{self, Trust};
use crate::net::web::Web;
use crate::support::cache::{self, digest};
use crate::support::error::with_hint;

#[derive(Clone)]
pub struct Remote {
    pub repository: url::Url,
    pub chart: String,
    /// One version, or a range.
    pub version: String,
    /// What the archive must hash to, if the user said.
    pub digest: Option<String>,
    pub login: Option<Login>,
    pub ca_pem: Option<Vec<u8>>,
}

#[derive(Clone)]
pub struct Login {
    pub username: String,
    pub password: String,
}

/// Exactly one archive.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    pub version: String,
    pub digest: String,
}

struct Download {
    version: String,
    archive: Vec<u8>,
    /// The digest of the OCI manifest, which is the one that `helm push` prints.
    manifest_digest: Option<String>,
}

impl Remote {
    fn web(&self) -> Result<Web> {
        let Some(pem) = &self.ca_pem else {
            return Web::new(Trust::System);
        };
        Web::new(Trust::ForHost {
            host: self.repository.host_str().unwrap_or_default().to_lowercase(),
            roots: tls::certificates(pem).context("can't read `ca_file`")?,
        })
    }

    pub fn allows(&self, version: &str) -> bool {
        choose(&self.version, [version]).is_ok()
    }

    /// The pinned archive if there is a pin, and otherwise the newest one that `version` allows.
    pub async fn fetch(&self, pin: Option<&Pin>) -> Result<(Pin, Vec<u8>)> {
        if let Some((pin, archive)) = pin.and_then(|pin| Some((pin, cache::read(&pin.digest)?))) {
            return Ok((pin.clone(), archive));
        }
        let version = pin.map_or(&self.version, |pin| &pin.version);
        let download = match self.repository.scheme() {
            "oci" => oci::download(self, version).await?,
            _ => repository::download(self, version).await?,
        };
        let found = Pin {
            version: download.version,
            digest: digest(&download.archive),
        };
        if let Some(wanted) = &self.digest {
            let is_wanted = *wanted == found.digest || Some(wanted) == download.manifest_digest.as_ref();
            ensure!(
                is_wanted,
                "the archive's digest is {}, but the config says {wanted}",
                found.digest
            );
        }
        ensure!(
            pin.is_none_or(|pin| pin.digest == found.digest),
            with_hint(
                format!("version {version} is no longer the archive that was installed"),
                "if you trust the new one, pass --upgrade"
            )
        );
        cache::write(&found.digest, &download.archive);
        Ok((found, download.archive))
    }
}

/// The version spelled as wanted, or else the highest that the range allows.
fn choose<'v>(wanted: &str, available: impl IntoIterator<Item = &'v str>) -> Result<&'v str> {
    let mut versions: Vec<(Version, &str)> = available
        .into_iter()
        .filter_map(|v| Some((v.parse().ok()?, v)))
        .collect();
    versions.sort_by(|a, b| b.0.precedence(&a.0));
    let range: Constraint = wanted.parse()?;
    let spelled = versions.iter().find(|(_, text)| *text == wanted);
    if let Some((_, text)) = spelled.or_else(|| versions.iter().find(|(version, _)| range.allows(version))) {
        return Ok(text);
    }
    let newest: Vec<&str> = versions.iter().take(5).map(|(_, text)| *text).collect();
    bail!(with_hint(
        format!("there is no version {wanted}"),
        format!("the newest are {}", newest.join(", "))
    ))
}
