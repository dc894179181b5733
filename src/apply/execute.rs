//! Carries out a plan's steps, and notes each success for the state.

use std::cell::RefCell;

use anyhow::{Result, bail};
use futures::future::try_join_all;
use serde_json::json;

use crate::apply::refresh::Refresher;
use crate::apply::remove::Remover;
use crate::apply::tree_wait::AppWait;
use crate::apply::writer::Writer;
use crate::cluster::{Api, Detail, Propagation};
use crate::json::Fields;
use crate::live::snapshot::{Live, may_be_input};
use crate::migrate::adopt;
use crate::object::{Kind, OWNER_LABEL, ObjectId};
use crate::plan::model::{Action, Change, Plan, UnitPlan};
use crate::plan::order::{Step, is_custom};
use crate::ready::tree::Tree;
use crate::ready::{self, Waited};
use crate::render::Object;
use crate::render::check::Check;
use crate::render::hook::{self, Event};
use crate::state::{Lock, State, secret_location};

pub struct Executor<'e> {
    pub api: &'e Api,
    pub plan: &'e Plan,
    /// None for a plan that writes nothing.
    pub lock: Option<&'e Lock>,
    pub state: &'e RefCell<State>,
    /// What our writes returned, which is newer than what the plan read.
    pub written: RefCell<Live>,
}

pub fn namespace_object(name: &str, bootstrap: &str) -> Object {
    let metadata = json!({"name": name, "labels": {OWNER_LABEL: bootstrap}});
    Object::new(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}), "the config")
}

impl Executor<'_> {
    pub async fn perform(&self, step: &Step<'_>) -> Result<()> {
        let writer = match (step, self.lock) {
            (Step::Wait(check), _) => return self.wait(check).await,
            (Step::Milestone, _) | (_, None) => return Ok(()),
            (_, Some(lock)) => Writer { api: self.api, lock },
        };
        match step {
            Step::Milestone | Step::Wait(_) => Ok(()),
            // The state's own was made for the lock.
            Step::Namespace(name) if *name == self.plan.address.namespace => Ok(()),
            Step::Namespace(name) => {
                writer.apply(&namespace_object(name, &self.plan.address.name), Detail::Metadata).await.map(drop)
            }
            Step::Apply(change, object) => self.apply(writer, change, object).await,
            Step::SetKeys(id, keys) => writer.edit(id, |_| Some(json!({"data": keys}))).await,
            Step::Hooks(unit, event) => self.run_hooks(writer, unit, *event).await,
            Step::Prune(unit) => {
                // A finalizer may need the project, the Secret or the controller that is about to go too.
                let is_finalised = |id: &&ObjectId| is_custom(id) && !id.is(Kind::AppProject);
                let (first, rest): (Vec<&ObjectId>, Vec<&ObjectId>) =
                    unit.with(Action::Prune).map(|change| &change.id).partition(is_finalised);
                try_join_all(first.into_iter().map(|id| self.prune(writer, id))).await?;
                try_join_all(rest.into_iter().map(|id| self.prune(writer, id))).await.map(drop)
            }
            Step::RemoveReleases => {
                let leaving = self.plan.units.iter().filter(|unit| unit.is_leaving).map(|unit| unit.name.as_str());
                let remover =
                    Remover { writer, address: &self.plan.address, state: &self.plan.next, live: &self.plan.live };
                remover.remove_units(leaving.clone().collect()).await?;
                leaving.for_each(|name| drop(self.state.borrow_mut().units.remove(name)));
                Ok(())
            }
        }
    }

    /// For after the last write.
    pub fn app_wait(&self) -> AppWait<'_> {
        let (plan, written) = (self.plan, self.written.borrow());
        let current = |id: &ObjectId| written.get(id).or(plan.live.get(id));
        AppWait {
            api: self.api,
            tree: Tree::of(&self.state.borrow(), &self.api.discovery(), &plan.address.namespace, current),
            refresher: Refresher::new(&plan.live.apps, &plan.changed_inputs()),
            overruled: plan.overruled(),
        }
    }

    pub async fn wait(&self, check: &Check) -> Result<()> {
        let id = check.resolved(&self.api.discovery()).map_or(check.id.clone(), |resolved| resolved.id);
        let seen = {
            let written = self.written.borrow();
            // Our writes can undo the readiness of what we don't write, such as a Certificate made from our Ingress.
            let is_stale = written.get(&id).is_some() || (self.lock.is_some() && self.plan.next.entry(&id).is_none());
            if is_stale { written.get_full(&id) } else { self.plan.live.get_full(&id) }.cloned()
        };
        match ready::wait(self.api, check, seen).await? {
            Waited::Failed(reason) => bail!("{id} won't become ready by waiting: {reason}"),
            Waited::Ready | Waited::Vanished => Ok(()),
        }
    }

    async fn apply(&self, writer: Writer<'_>, change: &Change, object: &Object) -> Result<()> {
        let (id, live) = (&change.id, self.plan.live.get(&change.id));
        match (change.action, live) {
            (Action::Adopt, _) => self.take_fields(writer, id).await?,
            (Action::Recreate, Some(live)) => {
                // A StatefulSet's pods can pass to its successor, and go on running, if the selector still finds them.
                let keeps_pods =
                    id.is(Kind::StatefulSet) && live.at("/spec/selector") == object.body.at("/spec/selector");
                let propagation = if keeps_pods { Propagation::Orphan } else { Propagation::Background };
                writer.delete_and_wait(id, Some(live.uid()), propagation).await?;
            }
            _ => {}
        }
        let entry = self.plan.next.entry(id);
        let needs_content = entry.is_some_and(|entry| entry.probe.needs_content() || !entry.checks.is_empty())
            || self.plan.live.get_full(id).is_some()
            || may_be_input(id, &self.plan.address.namespace);
        let detail = if needs_content && !id.is(Kind::Crd) { Detail::Full } else { Detail::Metadata };
        let applied = writer.apply(object, detail).await?;
        self.record(id, &applied);
        self.state
            .borrow_mut()
            .entry_mut(id)
            .into_iter()
            .for_each(|entry| entry.secrets = secret_location::find(id, &object.body));
        self.written.borrow_mut().set(id.clone(), detail, Some(applied));
        Ok(())
    }

    async fn take_fields(&self, writer: Writer<'_>, id: &ObjectId) -> Result<()> {
        writer.lock.confirm().await?;
        let edit = |live: &serde_json::Value| Some(json!({"metadata": adopt::take_fields(id, live)?}));
        self.api
            .edit(id, self.plan.live.get(id), edit)
            .await
            .map_err(|error| anyhow::anyhow!("can't adopt {id}: {error}"))
    }

    fn record(&self, id: &ObjectId, live: &serde_json::Value) {
        if let Some(entry) = self.state.borrow_mut().entry_mut(id) {
            entry.uid = Some(live.uid().into());
            entry.fingerprint = Some(entry.probe.fingerprint(&self.plan.next.key, live));
        }
    }

    async fn run_hooks(&self, writer: Writer<'_>, unit: &UnitPlan, event: Event) -> Result<()> {
        let live = &self.plan.live;
        // Adoption replaces nothing that it can take over as it stands.
        let is_adopted = |id: &ObjectId| self.plan.options.adopt && !hook::runs(id) && live.get(id).is_some();
        let adopted =
            hook::for_event(&unit.hooks, event).into_iter().map(|(object, _)| &object.id).filter(|id| is_adopted(id));
        try_join_all(adopted.map(|id| self.take_fields(writer, id))).await?;
        let is_first = unit.events.first() == Some(&event);
        writer.run_hooks(&unit.hooks, event, |id| is_adopted(id) || (is_first && live.is_known_absent(id))).await?;

        // A chart's last hook often patches its own webhooks, which is not drift.
        for change in unit.changes.iter().filter(|change| {
            change.id.is(Kind::Webhooks) && !event.is_before_objects() && change.action != Action::Prune
        }) {
            self.api.get(&change.id, Detail::Metadata).await?.inspect(|live| self.record(&change.id, live));
        }
        let mut state = self.state.borrow_mut();
        state
            .units
            .get_mut(&unit.name)
            .and_then(|unit| unit.release.as_mut())
            .into_iter()
            .for_each(|r| r.hooks_due.retain(|due| *due != event));
        Ok(())
    }

    async fn prune(&self, writer: Writer<'_>, id: &ObjectId) -> Result<()> {
        let uid = self.plan.live.get(id).map(|live| live.uid());
        if is_custom(id) {
            writer.delete_with_dependents(id, uid).await?;
        } else {
            writer.delete(id, uid, Propagation::Background).await?;
        }
        let mut state = self.state.borrow_mut();
        state.forget(id);
        state.units.retain(|_, unit| !unit.objects.is_empty() || unit.release.is_some());
        Ok(())
    }
}
