//! Where a release's chart comes from, and getting its files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use sha2::{Digest, Sha256};

use crate::config::spec::{Chart as Settings, RepositoryType};
use crate::config::{ARGOCD, Config, Source, read_file, sops};
use crate::helm::fetch::{Login, Pin, Remote, dependencies};
use crate::helm::semver::Constraint;
use crate::helm::{Chart, Files};
use crate::support::cache::{digest, full_digest};
use crate::support::error::with_hint;

pub const ARGO_REPOSITORY: &str = "https://argoproj.github.io/argo-helm";
const ARGO_CHART: &str = "argo-cd";
/// The name of the empty chart that stands in for a release of plain objects.
pub const NO_CHART: &str = "manifests";

pub enum ChartSource {
    Remote(Box<Remote>),
    Local(PathBuf),
    None,
}

impl ChartSource {
    pub fn of(config: &Config, key: &str, spec: &Settings) -> Result<Self> {
        if config.contents(key).has_no_chart {
            return Ok(Self::None);
        }
        let chart = spec
            .chart
            .as_deref()
            .unwrap_or(if key == ARGOCD { ARGO_CHART } else { key });
        let (repository, chart) = match chart.rsplit_once('/').filter(|_| chart.starts_with("oci://")) {
            Some(reference) => reference,
            None if chart.contains("://") => bail!(with_hint(
                "`chart` is a name or a path",
                "the URL goes under `repository`"
            )),
            None => {
                let looks_like_path = chart.starts_with(['.', '/', '~']) || chart.ends_with(".tgz");
                // A bare name is a folder only when nothing says otherwise, so that a stray folder can't replace a chart.
                let is_folder = spec.chart.is_some()
                    && (chart.contains('/') || spec.version.is_none())
                    && spec.repository.is_none();
                if looks_like_path || (is_folder && (chart.contains('/') || config.resolve_path(chart).exists())) {
                    return Ok(Self::Local(config.resolve_path(chart)));
                }
                let default = (key == ARGOCD).then_some(ARGO_REPOSITORY);
                (
                    spec.repository
                        .as_deref()
                        .or(default)
                        .context("give a `repository`, or a path as `chart`")?,
                    chart,
                )
            }
        };
        let version = spec
            .version
            .clone()
            .ok_or_else(|| with_hint("`version` is missing", "pin the chart, as in `version: 9.4.3`"))?;
        version.parse::<Constraint>()?;
        let repository = url::Url::parse(repository)
            .ok()
            .filter(|url| ["https", "http", "oci"].contains(&url.scheme()));
        let repository = repository.context("`repository` must be an https:// or oci:// URL")?;
        ensure!(
            !repository.authority().contains('@'),
            with_hint("the repository's URL holds a login", "use `username` and `password`")
        );
        let mut remote = Remote {
            repository,
            chart: chart.into(),
            version,
            digest: spec.digest.as_deref().map(full_digest),
            login: None,
            ca_pem: None,
        };
        add_own_access(&mut remote, config, spec)?;
        if spec.application.is_some() {
            add_argocds_login(&mut remote, config);
        }
        Ok(Self::Remote(Box::new(remote)))
    }

    /// The chart's digest and files. A local chart's may still lack what `complete` adds.
    pub async fn fetch(&self, spec: &Settings, pin: Option<&Pin>) -> Result<(String, Files)> {
        match self {
            Self::Remote(remote) => {
                let fetched = remote
                    .fetch(pin)
                    .await
                    .and_then(|(pin, archive)| Ok((pin.digest, Chart::unpack(&archive)?)));
                fetched.with_context(|| describe(remote))
            }
            Self::Local(path) => {
                read_local(path, spec).with_context(|| format!("can't read the chart {}", path.display()))
            }
            Self::None => {
                let metadata = format!("apiVersion: v2\nname: {NO_CHART}\nversion: 0.0.0\n");
                Ok((String::new(), Files::from([("Chart.yaml".into(), metadata.into())])))
            }
        }
    }

    /// What only a render needs, and a rerun doesn't: a local chart's dependencies, and its values in clear.
    pub async fn complete(&self, files: &mut Files, config: &Config, spec: &Settings) -> Result<()> {
        let Self::Local(path) = self else { return Ok(()) };
        let mut remotes =
            dependencies::remote(files).with_context(|| format!("can't read the chart {}", path.display()))?;
        let is_one_host = remotes
            .windows(2)
            .all(|pair| pair[0].repository.authority() == pair[1].repository.authority());
        for remote in &mut remotes {
            // A login is for one host, which `repository` has to name if there are several.
            if spec
                .repository
                .as_deref()
                .map_or(is_one_host, |own| is_same_url(own, remote.repository.as_str()))
            {
                add_own_access(remote, config, spec)?;
            }
            add_argocds_login(remote, config);
        }
        let downloads = remotes
            .iter()
            .map(|remote| async { remote.fetch(None).await.with_context(|| describe(remote)) });
        for (remote, (pin, archive)) in remotes.iter().zip(try_join_all(downloads).await?) {
            files.insert(format!("charts/{}-{}.tgz", remote.chart, pin.version), archive);
        }
        for (name, values) in files
            .iter_mut()
            .filter(|(name, _)| Path::new(name).ends_with("values.yaml"))
        {
            let file = Source::inline(
                &path.join(name).display().to_string(),
                String::from_utf8_lossy(values).into(),
            );
            if sops::is_encrypted(&file) {
                *values = sops::open(file, &config.masker).await?.text.clone().into();
            }
        }
        Ok(())
    }
}

fn describe(remote: &Remote) -> String {
    format!("can't get the chart {} from {}", remote.chart, remote.repository)
}

fn bare(url: &str) -> &str {
    url.trim().trim_start_matches("oci://").trim_end_matches('/')
}

fn is_same_url(a: &str, b: &str) -> bool {
    bare(a) == bare(b)
}

fn add_own_access(remote: &mut Remote, config: &Config, spec: &Settings) -> Result<()> {
    ensure!(
        spec.username.is_some() == spec.password.is_some(),
        "`username` and `password` go together"
    );
    if let Some((username, password)) = spec.username.clone().zip(spec.password.as_ref()) {
        remote.login = Some(Login {
            username,
            password: password.expose_line().into(),
        });
    }
    if let Some(path) = &spec.ca_file {
        remote.ca_pem = Some(read_file(&config.resolve_path(path))?.into_bytes());
    }
    Ok(())
}

/// The one under `repositories` with which Argo CD will get the same chart.
fn add_argocds_login(remote: &mut Remote, config: &Config) {
    let url = format!("{}/{}/", bare(remote.repository.as_str()), remote.chart);
    for repository in config
        .spec
        .repositories
        .values()
        .filter(|repository| repository.r#type != RepositoryType::Git)
    {
        if let Some((username, password)) = repository.username.clone().zip(repository.password.as_ref())
            && url.starts_with(&format!("{}/", bare(&repository.url)))
        {
            remote.login.get_or_insert(Login {
                username,
                password: password.expose_line().into(),
            });
        }
    }
}

fn read_local(path: &Path, spec: &Settings) -> Result<(String, Files)> {
    let mut files = Chart::read_files(path)?;
    if let Some(wanted) = &spec.digest {
        ensure!(path.is_file(), "a folder has no digest");
        let found = digest(&std::fs::read(path)?);
        ensure!(
            found == full_digest(wanted),
            "its digest is {found}, but the config says {wanted}"
        );
    }
    if path.is_dir() {
        dependencies::add_local(&mut files, path, 0)?;
    }
    let mut hasher = Sha256::new();
    for part in files.iter().flat_map(|(name, content)| [name.as_bytes(), content]) {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    Ok((format!("sha256:{}", hex::encode(hasher.finalize())), files))
}
