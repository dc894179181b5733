//! Runs a chart's hooks as Helm does.

use anyhow::{Result, bail};
use futures::future::try_join_all;

use super::Writer;
use crate::argocd::redis;
use crate::cluster::{Detail, Propagation};
use crate::k8s::object::ObjectId;
use crate::ready::{self, Waited};
use crate::render::Object;
use crate::render::hook::{self, Hook};
use crate::state::{Check, HookEvent};

const MAX_HOOK_RUNS: usize = 3;

impl Writer<'_> {
    /// Runs the hooks for `event` in Helm's order. `stays` marks those that needn't be deleted first.
    pub async fn run_hooks(
        &self,
        objects: &[Object],
        event: HookEvent,
        stays: impl Fn(&ObjectId) -> bool,
    ) -> Result<()> {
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
                if let Some(((object, _), reason)) = batch
                    .iter()
                    .zip(outcomes)
                    .find_map(|(hook, reason)| Some((hook, reason?)))
                {
                    failure = Some(format!("the {event} hook {} stopped the run: {reason}", object.id));
                    self.delete_hooks(batch.iter().filter(|(_, hook)| hook.deletes_on_failure))
                        .await?;
                    break 'weights;
                }
                finished.extend(batch);
            }
        }
        self.delete_hooks(finished.into_iter().filter(|(_, hook)| hook.deletes_on_success))
            .await?;
        if let Some(message) = failure {
            bail!(message);
        }
        Ok(())
    }

    /// Returns why it failed, if it did.
    async fn run_hook(&self, object: &Object) -> Result<Option<String>> {
        if object.hook().is_some_and(|hook| hook.is_redis_password) {
            return self.create_redis_password(object).await.map(|()| None);
        }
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

    /// A create, since one that somebody has made meanwhile may be in use already.
    async fn create_redis_password(&self, empty: &Object) -> Result<()> {
        let mut secret = empty.clone();
        secret.body["data"] = redis::new_password();
        match self.writes().put_exclusively(&secret.body).await {
            Err(error) if !error.is_conflict() => bail!("can't create {}: {}", secret.id, secret.scrub(&error.message)),
            _ => Ok(()),
        }
    }

    async fn delete_hooks<'h>(&self, hooks: impl Iterator<Item = &'h (&'h Object, &'h Hook)>) -> Result<()> {
        let ids = hooks
            .map(|(object, _)| &object.id)
            .filter(|id| !id.known_kind().holds_data());
        try_join_all(ids.map(|id| self.delete_and_wait(id, None, Propagation::Background))).await?;
        Ok(())
    }
}
