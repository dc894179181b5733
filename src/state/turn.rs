//! A run's turn at the state: the lock, and the version that its next save replaces.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::{Bootstrap, Lock, State};
use crate::cluster::Api;
use crate::support::error::with_hint;

/// It is kept outside the work that a deadline or a signal can cut short, so that it can still be ended.
pub struct Turn {
    bootstrap: Bootstrap,
    held: Option<(Arc<Api>, Lock)>,
    /// Of the state's Secret, as this run last read or wrote it. None if there was none.
    pub version: Option<String>,
    /// What this turn last saved.
    saved: Option<State>,
}

impl Turn {
    pub fn new(bootstrap: Bootstrap) -> Self {
        Self {
            bootstrap,
            held: None,
            version: None,
            saved: None,
        }
    }

    /// Returns whether another run had the lock first.
    pub async fn take(&mut self, api: &Arc<Api>) -> Result<bool> {
        self.release().await;
        let (lock, was_contended) = Lock::acquire(api, &self.bootstrap).await?;
        self.held = Some((api.clone(), lock));
        Ok(was_contended)
    }

    pub fn lock(&self) -> Result<&Lock> {
        Ok(&self.held()?.1)
    }

    fn held(&self) -> Result<&(Arc<Api>, Lock)> {
        self.held
            .as_ref()
            .context("the lock isn't held, which is a fault in argoboot")
    }

    /// Returns false, and saves nothing, if someone else has changed the state since `version`.
    pub async fn save(&mut self, state: &State) -> Result<bool> {
        self.saved = None;
        let (api, lock) = self.held()?;
        let Some(version) = self.bootstrap.write(api, lock, state, self.version.as_deref()).await? else {
            return Ok(false);
        };
        (self.version, self.saved) = (Some(version), Some(state.clone()));
        Ok(true)
    }

    /// For a turn that has saved before. It writes only if there is news.
    pub async fn save_progress(&mut self, state: &State) -> Result<()> {
        let Some((api, lock)) = self
            .held
            .as_ref()
            .filter(|_| self.saved.as_ref().is_some_and(|saved| saved != state))
        else {
            return Ok(());
        };
        // A run that lost the lock must not write, and the one that has it records the same objects.
        if lock.until_confirmed().await.is_err() {
            return Ok(());
        }
        let version = self.bootstrap.write(api, lock, state, self.version.as_deref()).await?;
        ensure!(
            version.is_some(),
            with_hint("someone changed the state during this run", "run it again")
        );
        (self.version, self.saved) = (version, Some(state.clone()));
        Ok(())
    }

    pub async fn delete_state(&mut self) -> Result<()> {
        let (api, lock) = self.held()?;
        self.bootstrap.delete(api, lock).await?;
        (self.version, self.saved) = (None, None);
        Ok(())
    }

    pub async fn release(&mut self) {
        if let Some((_, lock)) = &self.held {
            lock.release().await;
        }
        (self.held, self.saved) = (None, None);
    }

    /// Saves what succeeded, then lets go of the lock. A second call does what the first didn't get to.
    pub async fn end(&mut self, state: &State) -> Result<()> {
        let saved = self.save_progress(state).await;
        self.release().await;
        saved
    }
}
