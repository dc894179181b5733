//! Carries out a plan, and notes each success.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::orphan::ArgoCd;
use super::prepare::{namespace_object, retire};
use super::refresh::Refresher;
use super::remove::Remover;
use super::tree_wait::TreeWait;
use super::{Spared, Writer, cascade, runner, stuck_pods, teardown};
use crate::cluster::{Api, Detail, Propagation};
use crate::k8s::object::{Kind, ObjectId};
use crate::live::{Snapshot, detail_for};
use crate::plan::order::{self, Step};
use crate::plan::patches::Patching;
use crate::plan::{Action, Agreed, Change, Effect, Purpose, UnitPlan};
use crate::ready::tree::Tree;
use crate::ready::{self, Waited};
use crate::render::{Object, hook};
use crate::state::{Check, HookEvent, JobOutcome, Lifecycle, Lock, State, secret_location};
use crate::support::json::Fields;

/// kube-proxy rewrites its rules at most this often. Until then a connection can go to an old pod's address, where
/// nothing answers, and Argo CD takes 20 s to give up on it.
const REROUTING: Duration = Duration::from_secs(1);

/// What a run has really done so far.
pub struct Ledger {
    pub state: RefCell<State>,
    pub spared: Spared,
    /// The Jobs that were waited for.
    pub jobs: RefCell<BTreeMap<ObjectId, JobOutcome>>,
    /// What a rollback couldn't write, with the error.
    pub failures: RefCell<BTreeMap<ObjectId, String>>,
    /// What our writes returned, which is newer than the snapshot.
    written: RefCell<BTreeMap<ObjectId, (Detail, Value)>>,
    argocd: Cell<ArgoCd>,
}

#[derive(Clone, Copy)]
pub struct Executor<'e> {
    pub api: &'e Api,
    pub plan: &'e Agreed,
    pub snapshot: &'e Snapshot,
    /// None to only wait.
    pub lock: Option<&'e Lock>,
    pub ledger: &'e Ledger,
    /// How long `--no-wait` waits for the signing key, and a rollback for one write.
    pub patience: Duration,
}

impl Ledger {
    pub fn of(state: State) -> Self {
        Self {
            state: RefCell::new(state),
            spared: Spared::default(),
            jobs: RefCell::default(),
            failures: RefCell::default(),
            written: RefCell::default(),
            argocd: Cell::new(ArgoCd::Running),
        }
    }

    pub fn take_written(&self) -> BTreeMap<ObjectId, Value> {
        self.written
            .take()
            .into_iter()
            .map(|(id, (_, live))| (id, live))
            .collect()
    }
}

impl Executor<'_> {
    /// Without `waits`, a unit's readiness is waited for only if another needs it.
    pub async fn run_steps(&self, waits: bool) -> Result<()> {
        let discovery = self.api.discovery();
        let graph = order::graph(self.plan, &discovery, waits)?;
        let steps = runner::run(&graph, async |step| match step.object() {
            Some(id) if self.plan.purpose == Purpose::RollBack => {
                self.attempt(step, id).await;
                Ok(())
            }
            _ => self.perform(step).await,
        });
        let Some(lock) = self.lock else { return steps.await };
        let work = async {
            // First, so that no moment comes at which Helm could uninstall what is already ours.
            let writer = Writer { api: self.api, lock };
            try_join_all(self.plan.retired.iter().map(|retirement| retire(writer, retirement))).await?;
            steps.await
        };
        tokio::select! { biased; lost = lock.watch() => lost, done = work => done }
    }

    /// What may depend on the root apps, and the apps themselves.
    pub async fn until_ready(&self) -> Result<()> {
        let checks = order::last_checks(self.plan, &self.api.discovery());
        let apps = self.tree_wait().until_ready(&self.snapshot.apps, self.plan.writes());
        // A later step, such as a hook, may have broken a workload since its own step saw it ready.
        let (has_written, mut again) = (self.plan.changes_cluster(), Vec::new());
        for check in self.plan.units.iter().flat_map(|unit| &unit.checks) {
            if has_written && check.id.known_kind().is_workload() && !checks.contains(check) {
                again.push(self.wait_from(check, &check.id, None));
            }
        }
        tokio::try_join!(
            apps,
            try_join_all(checks.iter().map(|check| self.wait(check))),
            try_join_all(again)
        )?;
        Ok(())
    }

    /// For `--no-wait`.
    pub async fn ask_for_refreshes(&self) -> Result<()> {
        self.tree_wait().only_ask(&self.snapshot.apps).await
    }

    fn tree_wait(&self) -> TreeWait<'_> {
        let written = self.ledger.written.borrow();
        let current = |id: &ObjectId| written.get(id).map(|(_, live)| live).or(self.snapshot.if_read(id));
        TreeWait {
            api: self.api,
            tree: Tree::of(
                &self.ledger.state.borrow(),
                &self.api.discovery(),
                &self.plan.bootstrap.namespace,
                current,
            ),
            refresher: Refresher::new(&self.snapshot.apps, &self.plan.changed_inputs),
            overruled: self.plan.overruled.clone(),
        }
    }

    /// One object that can't go back is no reason to leave the others broken. What holds it up may even be one of them.
    async fn attempt(&self, step: &Step<'_>, id: &ObjectId) {
        let mut work = std::pin::pin!(self.perform(step));
        let failure = tokio::select! {
            result = &mut work => result.err().map(|error| format!("{error:#}")),
            () = tokio::time::sleep(self.patience), if matches!(step, Step::Apply(..)) => {
                let pending = self.api.progress().pending().into_iter().find(|it| it.subject == id.to_string());
                Some(pending.map_or("it took too long".into(), |it| it.reason))
            }
        };
        self.ledger
            .failures
            .borrow_mut()
            .extend(failure.map(|reason| (id.clone(), reason)));
    }

    async fn perform(&self, step: &Step<'_>) -> Result<()> {
        let writer = match (step, self.lock) {
            (Step::Wait(check), _) => return self.wait(check).await,
            (Step::WaitBriefly(check), _) => return self.wait_briefly(check).await,
            (Step::Ripen(crd), _) => return ready::until_ripe(self.api, crd).await,
            (Step::Reroute(workload), _) if self.has_replaced_pods(workload) => {
                tokio::time::sleep(REROUTING).await;
                return Ok(());
            }
            (_, None) => return Ok(()),
            (_, Some(lock)) => Writer { api: self.api, lock },
        };
        let bootstrap = &self.plan.bootstrap;
        let remover = Remover {
            writer,
            snapshot: self.snapshot,
            spared: &self.ledger.spared,
            argocd: self.ledger.argocd.get(),
        };
        match step {
            Step::Milestone | Step::Wait(_) | Step::WaitBriefly(_) | Step::Ripen(_) | Step::Reroute(_) => {}
            // The state's own was made for the lock.
            Step::Namespace(name) if *name == bootstrap.namespace => {}
            Step::Namespace(name) => {
                writer
                    .apply(&namespace_object(name, &bootstrap.name), Detail::Metadata)
                    .await?;
            }
            Step::Apply(change, object) => self.apply(writer, change, object).await?,
            Step::SetKeys(id, keys) => writer.edit(id, |_| Some(json!({"data": keys}))).await?,
            Step::Patch(patching) => self.patch(writer, patching).await?,
            Step::Hooks(unit, event) => self.run_hooks(writer, unit, *event).await?,
            Step::ReplacePod { pod, set } => {
                if !stuck_pods::replace(writer, pod, set).await? {
                    let reason = "it no longer holds up its StatefulSet";
                    self.ledger.spared.borrow_mut().insert((*pod).clone(), reason);
                }
            }
            Step::Prune(warrant) => {
                remover.prune(warrant).await?;
                self.ledger.state.borrow_mut().forget(&warrant.id);
            }
            Step::Remove(warrant) => remover.remove(warrant, Propagation::Background).await?,
            Step::DeleteHooks(unit, event) => writer.run_hooks(&unit.hooks, *event, |_| false).await?,
            Step::Forget(unit) => drop(self.ledger.state.borrow_mut().units.remove(unit)),
            Step::Cascade(planned) => cascade::run(writer, planned, bootstrap).await?,
            Step::StopArgoCd => self.ledger.argocd.set(teardown::stop_argocd(remover, self.plan).await?),
        }
        Ok(())
    }

    fn has_replaced_pods(&self, workload: &ObjectId) -> bool {
        let written = self.ledger.written.borrow();
        let sides = self.snapshot.if_whole(workload).zip(written.get(workload));
        sides.is_some_and(|(before, (_, after))| before.at("/spec/template") != after.at("/spec/template"))
    }

    async fn wait(&self, check: &Check) -> Result<()> {
        let id = check
            .resolved(&self.api.discovery())
            .map_or(check.id.clone(), |resolved| resolved.id);
        let seen = match self.ledger.written.borrow().get(&id) {
            Some((Detail::Full, live)) => Some(live.clone()),
            Some((Detail::Metadata, _)) => None,
            // A write or a hook can undo the readiness of what we don't write. A CRD is too large to read for that.
            None if self.plan.changes_cluster() && !id.is(Kind::Crd) => None,
            None => self.snapshot.if_whole(&id).cloned(),
        };
        if id.is(Kind::Job) {
            return self.wait_for_job(check, &id, seen).await;
        }
        self.wait_from(check, &id, seen).await
    }

    async fn wait_briefly(&self, key: &Check) -> Result<()> {
        if let Ok(waited) = tokio::time::timeout(self.patience, self.wait(key)).await {
            return waited;
        }
        self.api.progress().warn(
            "argocd-server hasn't written server.secretkey yet. Once it has, restart the ApplicationSet controller, \
             or that won't accept webhooks",
        );
        Ok(())
    }

    async fn wait_from(&self, check: &Check, id: &ObjectId, seen: Option<Value>) -> Result<()> {
        let mut waited = ready::wait(self.api, check, seen).await?;
        // Somebody else's hook was deleted before it finished, so only its successor can meet the check.
        while let Waited::Vanished = waited {
            waited = ready::wait(self.api, check, None).await?;
        }
        if let Waited::Failed(reason) = waited {
            bail!("{id} won't become ready by waiting: {reason}");
        }
        Ok(())
    }

    async fn wait_for_job(&self, check: &Check, id: &ObjectId, mut seen: Option<Value>) -> Result<()> {
        if seen.is_none() {
            seen = self.api.get(id, Detail::Full).await?;
        }
        if seen.is_none() && self.ledger.state.borrow().counts_as_done(id) {
            return Ok(());
        }
        self.ledger.jobs.borrow_mut().insert(id.clone(), JobOutcome::Unfinished);
        self.wait_from(check, id, seen).await?;
        self.ledger.jobs.borrow_mut().insert(id.clone(), JobOutcome::Complete);
        Ok(())
    }

    async fn apply(&self, writer: Writer<'_>, change: &Change, object: &Object) -> Result<()> {
        let id = &change.id;
        if change.action == Action::Recreate
            && let Some(live) = self.snapshot.whole(id)?
        {
            writer.make_way_for(object, live).await?;
        }
        let is_looked_at = !object.checks.is_empty() || id.is(Kind::Job) || self.snapshot.if_whole(id).is_some();
        let detail = if is_looked_at && !id.is(Kind::Crd) {
            Detail::Full
        } else {
            detail_for(id, &self.plan.bootstrap)
        };
        let applied = match self.snapshot.if_read(id) {
            Some(live) if change.action != Action::Recreate => {
                writer
                    .update(object, live, change.action == Action::Adopt, detail)
                    .await?
            }
            _ => writer.apply(object, detail).await?,
        };

        let (mut state, masker) = (self.ledger.state.borrow_mut(), self.api.progress().masker());
        if let Some(entry) = state.entry_mut(id)
            && let Lifecycle::Pending { hash } = &entry.life
            && let Effect::Apply(_, probe) = &change.effect
        {
            let probe = probe.clone();
            let fingerprint = probe.fingerprint(&self.plan.next.key, &applied);
            entry.fields = probe.field_names(&applied, masker);
            entry.life = Lifecycle::Applied {
                hash: hash.clone(),
                probe,
                fingerprint,
            };
            entry.uid = Some(applied.uid().into());
            entry.secrets = secret_location::find(id, &object.body, masker);
        }
        if self.plan.bootstrap.is_seed(id) {
            state.forget_old_seeds(&self.plan.bootstrap);
        }
        self.ledger.written.borrow_mut().insert(id.clone(), (detail, applied));
        Ok(())
    }

    async fn patch(&self, writer: Writer<'_>, patching: &Patching) -> Result<()> {
        let (id, live) = (&patching.after.id, writer.patch(patching).await?);
        let records = &mut self.ledger.state.borrow_mut().patches;
        if let Some(index) = records.iter().position(|record| record.id == *id) {
            match &patching.outcome {
                Some((record, hash)) => records[index] = record.clone().applied_to(&live, hash, &self.plan.next.key),
                None => drop(records.remove(index)),
            }
        }
        self.ledger
            .written
            .borrow_mut()
            .insert(id.clone(), (Detail::Full, live));
        Ok(())
    }

    async fn run_hooks(&self, writer: Writer<'_>, unit: &UnitPlan, event: HookEvent) -> Result<()> {
        // Adoption replaces nothing that it can take over as it stands.
        let is_adopted =
            |id: &ObjectId| self.plan.intent.adopts && !hook::runs(id) && self.snapshot.if_read(id).is_some();
        let mut adoptions = Vec::new();
        for (object, _) in hook::for_event(&unit.hooks, event) {
            if let Some(live) = self.snapshot.if_read(&object.id).filter(|_| is_adopted(&object.id)) {
                adoptions.push(writer.take_fields(object, live, true));
            }
        }
        try_join_all(adoptions).await?;
        let is_first = unit.events.first() == Some(&event);
        writer
            .run_hooks(&unit.hooks, event, |id| {
                is_adopted(id) || (is_first && self.snapshot.is_absent(id))
            })
            .await?;

        if !event.is_before_objects() {
            self.accept_patched_webhooks(unit).await?;
        }
        if let Some(record) = self
            .ledger
            .state
            .borrow_mut()
            .units
            .get_mut(&unit.id)
            .and_then(|unit| unit.release.as_mut())
        {
            record.hooks_due.retain(|due| *due != event);
        }
        Ok(())
    }

    /// A chart's last hook often patches its own webhooks, which is not drift.
    async fn accept_patched_webhooks(&self, unit: &UnitPlan) -> Result<()> {
        for Change { id, .. } in unit.changes.iter().filter(|change| change.id.is(Kind::Webhooks)) {
            if let Some(live) = self.api.get(id, Detail::Metadata).await?
                && let Some(entry) = self.ledger.state.borrow_mut().entry_mut(id)
                && let Lifecycle::Applied { probe, fingerprint, .. } = &mut entry.life
            {
                *fingerprint = probe.fingerprint(&self.plan.next.key, &live);
                entry.uid = Some(live.uid().into());
            }
        }
        Ok(())
    }
}
