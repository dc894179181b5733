//! `up`: plan, ask, lock, apply, save, and wait.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use tokio::time::Instant;

use super::login::Login;
use super::planning::{Survey, make_plan};
use super::report::{Outcome, Report};
use super::rollback::{Failed, RolledBack};
use super::session::{Ended, stopped};
use super::{Asker, NOTHING_CHANGED, Options, SavedPlan, Session};
use crate::apply::dry_run::Extent;
use crate::apply::{Executor, Ledger, Writer, prepare, reclaim};
use crate::argocd::Home;
use crate::cluster::{Api, Detail};
use crate::config::Config;
use crate::error::{hint_of, problem, with_hint};
use crate::live::{self, Snapshot};
use crate::object::ObjectId;
use crate::plan::{Agreed, Checked, Consent, Danger, Plan, danger};
use crate::render::cluster_view;
use crate::state::{Bootstrap, Lock, State};

/// How long saving the state may take once the run itself is over.
const WIND_DOWN: Duration = Duration::from_secs(10);
const BRIEF_WAIT: Duration = Duration::from_secs(30);

pub struct Up<'u> {
    pub session: &'u Session,
    pub config: &'u Config,
    pub options: &'u Options,
    pub waits: bool,
    pub consent: Consent,
    /// How long a rollback may take, if there is to be one on failure.
    pub rollback_time: Option<Duration>,
    /// The only plan that may be carried out.
    pub saved: Option<&'u SavedPlan>,
    pub ask: &'u Asker,
}

/// What outlives the work when a deadline or a signal cuts it short.
struct Run {
    api: OnceCell<Arc<Api>>,
    lock: OnceCell<Lock>,
    report: RefCell<Option<Report>>,
    ledger: Ledger,
    /// Set once the run begins to carry it out.
    plan: OnceCell<(Agreed, Survey)>,
    /// Where the state is and at which version, while it has changes to save.
    unsaved: RefCell<Option<(Bootstrap, String)>>,
    is_released: Cell<bool>,
}

impl Up<'_> {
    pub async fn run(&self) -> Result<Report> {
        let (api, lock, plan, report, unsaved, is_released) = Default::default();
        let mut run = Run {
            api,
            lock,
            plan,
            report,
            ledger: Ledger::empty(),
            unsaved,
            is_released,
        };
        let ended = self.session.bounded(self.converge(&run)).await;
        if !matches!(tokio::time::timeout(WIND_DOWN, run.finish()).await, Ok(Ok(()))) {
            self.session
                .progress
                .warn("couldn't save the state; the next run will repeat the steps of this one");
        }
        if !matches!(tokio::time::timeout(WIND_DOWN, self.note_jobs(&run)).await, Ok(Ok(()))) {
            self.session
                .progress
                .warn("couldn't record how the Jobs that were waited for ended");
        }
        let report = run.report.take();
        // A later run can't print these, since Terraform's marks go as each object is adopted.
        if let (Err(_) | Ok(Ended::Signalled(_)), Some(blocks)) =
            (&ended, report.as_ref().and_then(|report| report.terraform.as_ref()))
        {
            let warning = "the adoption has begun, so Terraform must forget these whatever happens next";
            self.session.progress.warn(format!("{warning}:\n{blocks}"));
        }
        let mut rollback = None;
        if matches!(ended, Err(_) | Ok(Ended::TimedOut(_))) {
            rollback = self.roll_back(&mut run).await;
        }
        let ended = ended.map_err(|error| match &rollback {
            Some(rollback) => problem(format!("{error:#}\n{rollback}"), hint_of(&error)),
            None => error,
        })?;
        let mut report = match ended {
            Ended::Finished(()) => report.context("the run made no report")?,
            Ended::Signalled(word) => return Err(stopped(word)),
            Ended::TimedOut(pending) => {
                let mut report = report.unwrap_or_else(|| Report::empty(self.config));
                report.mark_unfinished(&run.ledger.state.borrow(), pending);
                report.rollback = rollback;
                report
            }
        };
        report.mark_spared(&run.ledger.spared.borrow());
        Ok(report)
    }

    async fn roll_back(&self, run: &mut Run) -> Option<RolledBack> {
        let session = Session {
            deadline: Instant::now() + self.rollback_time?,
            ..self.session.clone()
        };
        let (plan, survey) = run.plan.take().filter(|(plan, _)| plan.changes_cluster())?;
        let state = run.ledger.state.borrow().clone();
        Some(
            Failed {
                api: run.api.get()?,
                plan,
                survey,
                state,
                consent: &self.consent,
            }
            .roll_back(&session)
            .await,
        )
    }

    async fn converge(&self, run: &Run) -> Result<()> {
        let connected = self.session.connect().await?;
        let api = run.api.get_or_init(|| connected);
        let (plan, mut survey) = self.settle_plan(api, run).await?;
        if self.rollback_time.is_some() {
            let wanted = plan.undoable().map(|(_, change)| (change.id.clone(), Detail::Full));
            survey.snapshot.read(api, wanted.collect()).await?;
        }
        let (plan, survey) = run.plan.get_or_init(|| (plan, survey));
        let outcome = if self.waits { Outcome::Ready } else { Outcome::Applied };
        run.report.replace(Some(Report::of(
            api,
            plan,
            survey.facts(),
            self.config,
            self.options,
            outcome,
        )?));
        run.ledger.state.replace(plan.next.clone());

        let lock = run.lock.get().filter(|_| plan.writes());
        let executor = Executor {
            api,
            plan,
            snapshot: &survey.snapshot,
            lock,
            ledger: &run.ledger,
            patience: BRIEF_WAIT.min(self.session.deadline.saturating_duration_since(Instant::now()) / 2),
        };
        if lock.is_none() {
            run.finish().await?;
        }
        executor.run_steps(self.waits).await?;

        // What is left only waits, so other runs needn't.
        let saving = async {
            if plan.changes_cluster() {
                self.note_own_lookups(api, run).await?;
            }
            run.finish().await
        };
        let waiting = async {
            if self.waits {
                executor.until_ready().await
            } else {
                executor.ask_for_refreshes().await
            }
        };
        let (saved, waited, ()) = tokio::join!(saving, waiting, self.note_login(api, run, plan));
        // Argo CD may have changed its own settings meanwhile.
        if plan.units.iter().any(|unit| unit.handed_over_to.is_some()) {
            self.note_login(api, run, plan).await;
        }
        saved.and(waited)
    }

    /// What was read for the plan is out of date after a write. If this read fails, the report only says less.
    async fn note_login(&self, api: &Api, run: &Run, plan: &Plan) {
        if !plan.changes_cluster() {
            return;
        }
        let mut snapshot = Snapshot::empty(&plan.bootstrap.name, Home::of_config(self.config));
        let _ = snapshot
            .read_objects(api, live::wanted_for_login(&plan.bootstrap, &plan.next))
            .await;
        if let Some(report) = run.report.borrow_mut().as_mut() {
            report.argocd = Login::of(plan, self.config, &snapshot);
        }
    }

    /// Plans until a plan holds under the lock, with the inventory saved. A plan that writes nothing takes no lock.
    async fn settle_plan(&self, api: &Arc<Api>, run: &Run) -> Result<(Agreed, Survey)> {
        let mut agreed = self.consent.clone();
        let mut stopped: BTreeSet<ObjectId> = BTreeSet::new();
        let mut unchecked = self.saved;
        loop {
            let (draft, mut survey) = make_plan(self.session, api, self.config, self.options).await?;
            survey.show_warnings(api);
            if let Some(mismatch) = &draft.mismatch {
                bail!(with_hint(
                    mismatch,
                    "check the context and -e; if you mean it, pass --rename"
                ));
            }
            let extent = if unchecked.is_some() {
                Extent::Everything
            } else {
                Extent::ForUp
            };
            let plan = survey.check(api, draft, extent).await?;
            plan.refuse_if_rejected(NOTHING_CHANGED)?;
            if let Some(saved) = unchecked {
                saved.refuse_if_stale(api, &plan, &self.config.masker).await?;
                let confirmed = plan
                    .dangers()
                    .iter()
                    .filter(|danger| saved.confirms(danger, &self.config.masker));
                agreed.give(confirmed.cloned());
            }
            if let Some((id, reason)) = plan.forbidden().first() {
                bail!("can't apply {id}: {reason}");
            }
            self.get_consent(&plan, &mut agreed).await?;
            let plan = plan.agree(&agreed)?;
            if !plan.writes() {
                return Ok((plan, survey));
            }

            let had_lock = run.lock.get().is_some();
            let Some(lock) = run.take_lock(api, &survey).await? else {
                continue;
            };
            // A saved plan has to hold under the lock. After that, this run's own first writes change it.
            if unchecked.is_some() && !had_lock {
                continue;
            }
            unchecked = None;
            if !survey.unregistered.is_empty() {
                try_join_all(
                    survey
                        .unregistered
                        .iter()
                        .map(|cluster| prepare::register(cluster, lock)),
                )
                .await?;
                continue;
            }
            // A sync may write until it has stopped, so the plan is made again afterwards.
            let syncing: Vec<ObjectId> = plan.overruled.difference(&stopped).cloned().collect();
            if !syncing.is_empty() {
                let (writer, home) = (Writer { api, lock }, &survey.snapshot.apps.home);
                try_join_all(syncing.iter().map(|id| reclaim::stop_syncs(writer, home, id))).await?;
                stopped.extend(syncing);
                continue;
            }
            if let Some(version) = plan
                .bootstrap
                .write(api, lock, &plan.next, survey.version.as_deref())
                .await?
            {
                if plan.changes_cluster() {
                    run.ledger.state.replace(plan.next.clone());
                    run.unsaved.replace(Some((plan.bootstrap.clone(), version)));
                }
                return Ok((plan, survey));
            }
        }
    }

    async fn get_consent(&self, plan: &Checked, consent: &mut Consent) -> Result<()> {
        let is_unreviewed = |danger: &&Danger| {
            self.saved
                .is_some_and(|saved| !saved.has_danger(danger, &self.config.masker))
        };
        if let Some(danger) = plan.dangers().iter().find(is_unreviewed) {
            bail!("the saved plan is stale, since this now needs confirmation: {danger}");
        }
        let new = consent.lacking(plan.dangers());
        if new.is_empty() {
            return Ok(());
        }
        let points: Vec<String> = new.iter().map(Danger::to_string).collect();
        match (self.ask)(
            points.clone(),
            "This could take workloads down or lose data. Go on?".into(),
        )
        .await
        {
            Some(true) => consent.give(new),
            Some(false) => bail!("stopped before any change"),
            None => bail!(with_hint(
                format!(
                    "this could take workloads down or lose data, so nothing was changed:\n  {}",
                    points.join("\n  ")
                ),
                format!("if you mean it, pass {}", danger::flags_for(&new))
            )),
        }
        Ok(())
    }

    /// The waits end after the lock is given back, so this takes it once more.
    async fn note_jobs(&self, run: &Run) -> Result<()> {
        let outcomes = run.ledger.jobs.take();
        let note = |state: &mut State| {
            let mut has_changed = false;
            for (id, outcome) in &outcomes {
                has_changed |= state.note_outcome(id, *outcome);
            }
            has_changed
        };
        let is_news = note(&mut run.ledger.state.borrow_mut());
        let Some(api) = run.api.get().filter(|_| is_news) else {
            return Ok(());
        };
        let bootstrap = Bootstrap::of(self.config);
        let (lock, _) = Lock::acquire(api, &bootstrap).await?;
        let saving = async {
            if let Some(mut stored) = bootstrap.read(api).await?
                && note(&mut stored.state)
            {
                bootstrap
                    .write(api, &lock, &stored.state, Some(&stored.version))
                    .await?;
            }
            Ok(())
        };
        let saved = saving.await;
        lock.release().await;
        saved
    }

    /// A chart may look up what this run has just made. If that changes none of its objects, the new answers are saved,
    /// so that a rerun needn't render it.
    async fn note_own_lookups(&self, api: &Api, run: &Run) -> Result<()> {
        let state = run.ledger.state.borrow().clone();
        let Some(lock) = run.lock.get() else { return Ok(()) };
        if cluster_view::changed_lookups(api, &state).await?.is_empty() {
            return Ok(());
        }
        run.save().await?;
        let options = Options {
            intent: Default::default(),
            upgrades: false,
            ..self.options.clone()
        };
        match make_plan(self.session, api, self.config, &options).await {
            Ok((plan, survey)) if !plan.changes_cluster() => {
                plan.bootstrap
                    .write(api, lock, &plan.next, survey.version.as_deref())
                    .await?;
            }
            _ => {
                let note = "a chart looks up something that this run has changed; run `up` again to apply what follows from that";
                if let Some(report) = run.report.borrow_mut().as_mut() {
                    report.notes.push(note.into());
                }
            }
        }
        Ok(())
    }
}

impl Run {
    /// Returns `None` if another run had the lock first, in which case the plan is out of date.
    async fn take_lock(&self, api: &Arc<Api>, survey: &Survey) -> Result<Option<&Lock>> {
        if let Some(lock) = self.lock.get() {
            return Ok(Some(lock));
        }
        if survey
            .snapshot
            .is_absent(&ObjectId::namespace(&survey.bootstrap.namespace))
        {
            prepare::make_home(api, &survey.bootstrap).await?;
        }
        let (lock, was_contended) = Lock::acquire(api, &survey.bootstrap).await?;
        let lock = self.lock.get_or_init(|| lock);
        Ok(if was_contended { None } else { Some(lock) })
    }

    async fn save(&self) -> Result<()> {
        let (unsaved, state) = (self.unsaved.borrow().clone(), self.ledger.state.borrow().clone());
        let (Some(api), Some(lock), Some((bootstrap, version))) = (self.api.get(), self.lock.get(), unsaved) else {
            return Ok(());
        };
        // A run that lost the lock must not write, and the one that has it records the same objects.
        if lock.until_confirmed().await.is_err() {
            return Ok(());
        }
        let written = bootstrap.write(api, lock, &state, Some(&version)).await;
        self.unsaved.take();
        if written?.is_none() {
            bail!(with_hint("someone changed the state during this run", "run it again"));
        }
        Ok(())
    }

    /// Saves what succeeded, then lets go of the lock. A second call does what the first didn't get to.
    async fn finish(&self) -> Result<()> {
        let Some(lock) = self.lock.get().filter(|_| !self.is_released.get()) else {
            return Ok(());
        };
        let saved = self.save().await;
        lock.release().await;
        self.is_released.set(true);
        saved
    }
}
