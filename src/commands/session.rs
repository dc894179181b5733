//! One command's dealings with one cluster: connecting, the deadline, signals and consent.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::future::LocalBoxFuture;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::Instant;

use crate::cluster::{Api, Detail, Target};
use crate::k8s::object::OWNER_LABEL;
use crate::state::{Bootstrap, STATE_LABEL, Stored};
use crate::support::error::with_hint;
use crate::support::json::Fields;
use crate::support::progress::{Pending, Progress};

/// Puts a question, under a list of what it is about, to whoever is there. `None` means that nobody is.
pub type Asker = dyn Fn(Vec<String>, String) -> LocalBoxFuture<'static, Option<bool>> + Sync;

#[derive(Clone)]
pub struct Session {
    pub target: Target,
    pub progress: Progress,
    pub deadline: Instant,
    /// Whether to wait out a refusal, for access that was granted a moment ago.
    pub awaits_access: bool,
}

pub enum Ended<T> {
    Finished(T),
    /// With what was being waited for.
    TimedOut(Vec<Pending>),
    /// With a word for the signal.
    Signalled(&'static str),
}

pub fn stopped(signal: &'static str) -> anyhow::Error {
    with_hint(signal, "run it again to go on from here")
}

impl Session {
    pub async fn connect(&self) -> Result<Arc<Api>> {
        let api = self.target.connect(&self.progress).await?;
        self.progress
            .info(format!("Target: {} ({})", api.origin, api.endpoint.server));
        Ok(Arc::new(api))
    }

    /// Discovery and the state, in one round trip.
    pub async fn open(&self, api: &Api, bootstrap: &Bootstrap) -> Result<Option<Stored>> {
        // A little short of the deadline, so that a refusal ends as the error that it is.
        let left = self
            .deadline
            .saturating_duration_since(Instant::now() + Duration::from_secs(1));
        let read = async || tokio::try_join!(bootstrap.read(api), api.discover()).map(|(stored, ())| stored);
        api.first_contact(if self.awaits_access { left } else { Duration::ZERO }, read)
            .await
    }

    /// For a command that may have no config. With no `name`, it is `default`, or else the only one in the namespace.
    pub async fn locate(&self, api: &Api, namespace: &str, name: Option<&str>) -> Result<(Bootstrap, Option<Stored>)> {
        let mut bootstrap = Bootstrap::named(namespace, name);
        let mut stored = self.open(api, &bootstrap).await?;
        if stored.is_none() && name.is_none() {
            let secrets = api
                .list(&bootstrap.secret().named(""), STATE_LABEL, Detail::Metadata)
                .await?;
            let names: Vec<&str> = secrets.iter().filter_map(|secret| secret.label(OWNER_LABEL)).collect();
            if let [only] = names[..] {
                bootstrap.name = only.into();
                stored = bootstrap.read(api).await?;
            } else if !names.is_empty() {
                let message = format!("{namespace} has several bootstraps: {}", names.join(", "));
                bail!(with_hint(message, "choose one with --name"));
            }
        }
        Ok((bootstrap, stored))
    }

    /// Runs `work` until it ends, the deadline passes or a signal comes.
    pub async fn bounded<T>(&self, work: impl Future<Output = Result<T>>) -> Result<Ended<T>> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut work = Box::pin(work);
        tokio::select! {
            result = &mut work => result.map(Ended::Finished),
            () = tokio::time::sleep_until(self.deadline) => Ok(Ended::TimedOut(self.progress.pending())),
            _ = interrupt.recv() => Ok(Ended::Signalled("interrupted")),
            _ = terminate.recv() => Ok(Ended::Signalled("terminated")),
        }
    }

    /// For a command to which a timeout is an error like any other.
    pub async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        match self.bounded(work).await? {
            Ended::Finished(value) => Ok(value),
            Ended::Signalled(word) => Err(stopped(word)),
            Ended::TimedOut(pending) => {
                bail!(
                    "timed out{}",
                    pending
                        .iter()
                        .map(|p| format!("\n  {}: {}", p.subject, p.reason))
                        .collect::<String>()
                )
            }
        }
    }
}
