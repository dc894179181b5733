//! The writes that both `up` and `down` make: applying an object, deleting one, and running hooks.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::argocd::HOOK_FINALIZER;
use crate::cluster::{Api, Deletion, Detail, ErrorKind, Propagation};
use crate::json::Fields;
use crate::object::{Kind, ObjectId};
use crate::ready::{self, Waited};
use crate::render::Object;
use crate::render::check::Check;
use crate::render::hook::{self, Event, Hook};
use crate::retry::Backoff;
use crate::state::Lock;

/// For what a controller provides a moment after our write: a CRD's endpoint, or a namespace's default account.
const SETTLING: Duration = Duration::from_secs(30);
const MAX_HOOK_RUNS: usize = 3;

#[derive(Clone, Copy)]
pub struct Writer<'w> {
    pub api: &'w Api,
    pub lock: &'w Lock,
}

impl Writer<'_> {
    /// Waits out a webhook that isn't up yet, for as long as the run lasts. A denial is final.
    pub async fn apply(&self, object: &Object, detail: Detail) -> Result<Value> {
        let task = self.api.progress().task(&object.id);
        let (mut outage, mut settling) = (Backoff::new(Duration::MAX), Backoff::new(SETTLING));
        loop {
            self.lock.confirm().await?;
            let error = match self.api.apply(&object.id, &object.body, detail).await {
                Ok(live) => return Ok(live),
                Err(error) => error,
            };
            let message = object.scrub(&error.message);
            let is_early = match error.kind {
                ErrorKind::NotFound | ErrorKind::LacksPrerequisite => true,
                // A changed CRD's new fields reach its endpoint a moment later.
                ErrorKind::UnknownField => {
                    crate::plan::order::is_custom(&object.id) && settling.elapsed() < Duration::from_secs(3)
                }
                _ => false,
            };
            if let ErrorKind::WebhookDown { name: webhook } = &error.kind {
                task.pending(format!(
                    "the webhook {webhook} isn't answering: {}",
                    message.rsplit("\": ").next().unwrap_or_default()
                ));
                outage.pause(None).await;
            } else if !is_early || !settling.pause(None).await {
                bail!("{}: can't apply {}: {message}", object.source, object.id);
            }
        }
    }

    /// `edit` sees the object's metadata, and returns a merge patch, or `None` if there is nothing to do.
    pub async fn edit(&self, id: &ObjectId, edit: impl Fn(&Value) -> Option<Value>) -> Result<()> {
        self.lock.confirm().await?;
        self.api.edit(id, None, edit).await.with_context(|| format!("can't change {id}"))
    }

    pub async fn edit_finalizers(&self, id: &ObjectId, edit: impl Fn(&mut Vec<Value>)) -> Result<()> {
        let patch = |live: &Value| {
            let mut finalizers = live.items("/metadata/finalizers").to_vec();
            edit(&mut finalizers);
            (finalizers != live.items("/metadata/finalizers")).then(|| json!({"metadata": {"finalizers": finalizers}}))
        };
        self.edit(id, patch).await
    }

    pub async fn delete(&self, id: &ObjectId, uid: Option<&str>, propagation: Propagation) -> Result<Deletion> {
        self.lock.confirm().await?;
        self.api.delete(id, uid, propagation).await.with_context(|| format!("can't delete {id}"))
    }

    pub async fn delete_and_wait(&self, id: &ObjectId, uid: Option<&str>, propagation: Propagation) -> Result<()> {
        match self.delete(id, uid, propagation).await? {
            Deletion::Gone => Ok(()),
            Deletion::Started(live) => {
                // The sync that would let go of its hook may have been stopped, or its controller may be down.
                if live.items("/metadata/finalizers").contains(&HOOK_FINALIZER.into()) {
                    self.edit_finalizers(id, |finalizers| finalizers.retain(|name| name != HOOK_FINALIZER)).await?;
                }
                ready::until_gone(self.api, id, live, |_| false).await
            }
        }
    }

    /// In the foreground, an ApplicationSet stays until its Applications are gone, so a second try still finds them.
    pub async fn delete_with_dependents(&self, id: &ObjectId, uid: Option<&str>) -> Result<()> {
        let propagation = if id.is(Kind::ApplicationSet) { Propagation::Foreground } else { Propagation::Background };
        self.delete_and_wait(id, uid, propagation).await
    }

    /// Runs the hooks for `event` in Helm's order. `stays` marks those that needn't be deleted first.
    pub async fn run_hooks(&self, objects: &[Object], event: Event, stays: impl Fn(&ObjectId) -> bool) -> Result<()> {
        let hooks = hook::for_event(objects, event);
        let mut finished: Vec<&(&Object, &Hook)> = Vec::new();
        let mut failure = None;
        'weights: for same_weight in hooks.chunk_by(|a, b| a.1.weight == b.1.weight) {
            // A Job can't be run again in place, whatever its policy says.
            let replaced = same_weight
                .iter()
                .filter(|(object, hook)| (hook.deletes_before || hook::runs(&object.id)) && !stays(&object.id));
            self.delete_hooks(replaced).await?;
            // Those that only have to exist go together, up to the next that has to finish.
            for batch in same_weight.chunk_by(|a, b| !hook::runs(&a.0.id) && !hook::runs(&b.0.id)) {
                let outcomes = try_join_all(batch.iter().map(|(object, _)| self.run_hook(object))).await?;
                if let Some(((object, _), reason)) =
                    batch.iter().zip(outcomes).find_map(|(hook, reason)| Some((hook, reason?)))
                {
                    failure = Some(anyhow!("the {event} hook {} stopped the run: {reason}", object.id));
                    self.delete_hooks(batch.iter().filter(|(_, hook)| hook.deletes_on_failure)).await?;
                    break 'weights;
                }
                finished.extend(batch);
            }
        }
        self.delete_hooks(finished.into_iter().filter(|(_, hook)| hook.deletes_on_success)).await?;
        failure.map_or(Ok(()), Err)
    }

    /// Returns why it failed, if it did.
    async fn run_hook(&self, object: &Object) -> Result<Option<String>> {
        if !hook::runs(&object.id) {
            return self.apply(object, Detail::Metadata).await.map(|_| None);
        }
        for _ in 0..MAX_HOOK_RUNS {
            let created = self.apply(object, Detail::Full).await?;
            match ready::wait(self.api, &Check::own(&object.id), Some(created)).await? {
                Waited::Ready => return Ok(None),
                Waited::Failed(reason) => return Ok(Some(reason)),
                Waited::Vanished => {}
            }
        }
        Ok(Some("something keeps deleting it before it finishes".into()))
    }

    async fn delete_hooks<'h>(&self, hooks: impl Iterator<Item = &'h (&'h Object, &'h Hook)>) -> Result<()> {
        let ids = hooks.map(|(object, _)| &object.id).filter(|id| !id.known_kind().holds_data());
        try_join_all(ids.map(|id| self.delete_and_wait(id, None, Propagation::Background))).await.map(drop)
    }
}
