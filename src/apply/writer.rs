//! The writes that both `up` and `down` make. Each is sent only while the lock is ours.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::take_fields;
use crate::argocd::HOOK_FINALIZER;
use crate::cluster::{Api, Deletion, Detail, ErrorKind, Gate, Precondition, Propagation, Writes};
use crate::k8s::field_set;
use crate::k8s::object::{Kind, ObjectId};
use crate::net::retry::Backoff;
use crate::plan::dropped;
use crate::plan::patches::Patching;
use crate::ready;
use crate::render::Object;
use crate::state::Lock;
use crate::support::error::with_hint;
use crate::support::json::Fields;

/// For what a controller provides a moment after our write: a CRD's endpoint, or a namespace's default account.
pub const SETTLING: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Writer<'w> {
    pub api: &'w Api,
    pub lock: &'w Lock,
}

impl Writer<'_> {
    pub(super) fn writes(&self) -> Writes<'_> {
        self.api.for_writing(Gate::Permit(self.lock))
    }

    /// Waits out a webhook that isn't up yet, for as long as the run lasts. A denial is final.
    pub async fn apply(&self, object: &Object, detail: Detail) -> Result<Value> {
        let task = self.api.progress().task(&object.id);
        let (mut outage, mut settling) = (Backoff::new(Duration::MAX), Backoff::new(SETTLING));
        loop {
            let error = match self.writes().apply(&object.id, &object.body, detail).await {
                Ok(live) => return Ok(live),
                Err(error) => error,
            };
            let message = object.scrub(&error.message);
            let is_early = match error.kind {
                ErrorKind::NotFound | ErrorKind::NotServed | ErrorKind::LacksPrerequisite => true,
                // A changed CRD's new fields reach its endpoint a moment later.
                ErrorKind::UnknownField => object.id.is_custom() && settling.elapsed() < Duration::from_secs(3),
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

    /// Applies the object over `live`, and checks that what it drops is gone.
    pub async fn update(&self, object: &Object, live: &Value, adopts: bool, detail: Detail) -> Result<Value> {
        self.take_fields(object, live, adopts).await?;
        let applied = self.apply(object, detail).await?;
        let survivors = dropped::survivors(object, live, &applied);
        if field_set::is_leaf(&survivors) {
            return Ok(applied);
        }
        // Somebody has laid claim to them since the object was read.
        let again = Object {
            claimed_fields: Some(survivors),
            ..object.clone()
        };
        self.take_fields(&again, &applied, false).await?;
        let reapplied = self.apply(&again, detail).await?;
        let survivors = dropped::survivors(&again, &applied, &reapplied);
        ensure!(
            field_set::is_leaf(&survivors),
            with_hint(
                format!("{} keeps fields that the config has dropped: {survivors}", object.id),
                "something puts them back; list them under `ignore`, or stop it"
            )
        );
        Ok(reapplied)
    }

    /// Returns the object as the patches leave it.
    pub async fn patch(&self, patching: &Patching) -> Result<Value> {
        let (object, mut live) = (&patching.after, Value::Null);
        for body in &patching.bodies {
            live = match self.writes().merge(&object.id, body).await {
                Ok(live) => live,
                Err(error) => bail!(
                    "{}: can't patch {}: {}",
                    object.source,
                    object.id,
                    object.scrub(&error.message)
                ),
            };
        }
        Ok(live)
    }

    pub async fn take_fields(&self, object: &Object, live: &Value, adopts: bool) -> Result<()> {
        let patch = |live: &Value| take_fields::patch(object, live, adopts);
        let edited = self.writes().edit(&object.id, Some(live), patch).await;
        edited.with_context(|| format!("can't change the field managers of {}", object.id))
    }

    /// `edit` sees the object's metadata, and returns a merge patch, or `None` if there is nothing to do.
    pub async fn edit(&self, id: &ObjectId, edit: impl Fn(&Value) -> Option<Value>) -> Result<()> {
        self.writes()
            .edit(id, None, edit)
            .await
            .with_context(|| format!("can't change {id}"))
    }

    pub async fn edit_finalizers(&self, id: &ObjectId, edit: impl Fn(&mut Vec<Value>)) -> Result<()> {
        let patch = |live: &Value| {
            let mut finalizers = live.items("/metadata/finalizers").to_vec();
            edit(&mut finalizers);
            (finalizers != live.items("/metadata/finalizers")).then(|| json!({"metadata": {"finalizers": finalizers}}))
        };
        self.edit(id, patch).await
    }

    pub async fn delete(
        &self,
        id: &ObjectId,
        precondition: Precondition<'_>,
        propagation: Propagation,
    ) -> Result<Deletion> {
        self.writes()
            .delete(id, precondition, propagation)
            .await
            .with_context(|| format!("can't delete {id}"))
    }

    pub async fn delete_and_wait(&self, id: &ObjectId, uid: Option<&str>, propagation: Propagation) -> Result<()> {
        match self
            .delete(id, uid.map_or(Precondition::None, Precondition::Uid), propagation)
            .await?
        {
            Deletion::Gone | Deletion::Changed | Deletion::NotServed => Ok(()),
            Deletion::Started(live) => self.until_gone(id, live).await,
        }
    }

    /// Deletes `live`, so that the object can be made anew.
    pub async fn make_way_for(&self, object: &Object, live: &Value) -> Result<()> {
        // A StatefulSet's pods can pass to its successor, and go on running, if the selector still finds them.
        let keeps_pods =
            object.id.is(Kind::StatefulSet) && live.at("/spec/selector") == object.body.at("/spec/selector");
        let propagation = if keeps_pods {
            Propagation::Orphan
        } else {
            Propagation::Background
        };
        self.delete_and_wait(&object.id, Some(live.uid()), propagation).await
    }

    pub async fn until_gone(&self, id: &ObjectId, live: Value) -> Result<()> {
        // The sync that would let go of its hook may have been stopped, or its controller may be down.
        if live.items("/metadata/finalizers").contains(&HOOK_FINALIZER.into()) {
            self.edit_finalizers(id, |finalizers| finalizers.retain(|name| name != HOOK_FINALIZER))
                .await?;
        }
        ready::until_gone(self.api, id, live, |_| false).await
    }
}

/// In the foreground, an ApplicationSet stays until its Applications are gone, so a second try still finds them.
pub fn propagation_for(id: &ObjectId) -> Propagation {
    if id.is(Kind::ApplicationSet) {
        Propagation::Foreground
    } else {
        Propagation::Background
    }
}
