//! `up`: plan, ask, lock, apply, save, and wait.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, timeout};

use super::approval::Approval;
use super::login::Login;
use super::planning::{Survey, make_plan};
use super::report::{Outcome, Report};
use super::rollback::{Rollback, RolledBack};
use super::session::{Ended, stopped};
use super::{Asker, Options, SavedPlan, Session};
use crate::apply::{Executor, Ledger};
use crate::argocd::Home;
use crate::cluster::{Api, Detail};
use crate::config::Config;
use crate::live::{self, Snapshot};
use crate::plan::rollback::Failure;
use crate::plan::{Agreed, Consent, Plan};
use crate::render::cluster_view;
use crate::state::{Bootstrap, State, Turn};
use crate::support::error::{hint_of, problem};

/// How long saving the state may take once the run itself is over.
const WIND_DOWN: Duration = Duration::from_secs(10);
const BRIEF_WAIT: Duration = Duration::from_secs(30);
const LOOKUP_CHANGED: &str =
    "a chart looks up something that this run has changed; run `up` again to apply what follows from that";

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
    turn: Turn,
    consent: Consent,
    /// Set once there is a plan to carry out.
    work: Option<Work>,
}

struct Work {
    api: Arc<Api>,
    plan: Agreed,
    survey: Survey,
    ledger: Ledger,
    report: Report,
}

impl Up<'_> {
    pub async fn run(&self) -> Result<Report> {
        let mut run = Run {
            turn: Turn::new(Bootstrap::of(self.config)),
            consent: self.consent.clone(),
            work: None,
        };
        let ended = self.session.bounded(self.converge(&mut run)).await;
        let rollback = self.wind_down(&mut run, &ended).await;
        let ended = ended.map_err(|error| match &rollback {
            Some(rollback) => problem(format!("{error:#}\n{rollback}"), hint_of(&error)),
            None => error,
        })?;

        let (mut report, ledger) = match run.work {
            Some(work) => (work.report, work.ledger),
            None => (Report::empty(self.config), Ledger::of(State::empty())),
        };
        match ended {
            Ended::Finished(()) => {}
            Ended::Signalled(word) => return Err(stopped(word)),
            Ended::TimedOut(pending) => report.mark_unfinished(&ledger.state.borrow(), pending),
        }
        report.rollback = rollback;
        report.mark_spared(&ledger.spared.borrow());
        Ok(report)
    }

    async fn converge(&self, run: &mut Run) -> Result<()> {
        let api = self.session.connect().await?;
        let mut approval = Approval {
            up: self,
            api: &api,
            turn: &mut run.turn,
            consent: &mut run.consent,
        };
        let (plan, mut survey) = approval.obtain().await?;
        if self.rollback_time.is_some() {
            let wanted = plan.undoable().map(|(_, change)| (change.id.clone(), Detail::Full));
            survey.snapshot.read(&api, wanted.collect()).await?;
        }
        let outcome = if self.waits { Outcome::Ready } else { Outcome::Applied };
        let work = run.work.insert(Work {
            report: Report::of(&api, &plan, survey.facts(), self.config, self.options, outcome)?,
            ledger: Ledger::of(plan.next.clone()),
            api,
            plan,
            survey,
        });
        self.carry_out(work, &mut run.turn).await
    }

    async fn carry_out(&self, work: &mut Work, turn: &mut Turn) -> Result<()> {
        let Work {
            api,
            plan,
            survey,
            ledger,
            report,
        } = work;
        let waiter = Executor {
            api,
            plan,
            snapshot: &survey.snapshot,
            lock: None,
            ledger,
            patience: BRIEF_WAIT.min(self.session.deadline.saturating_duration_since(Instant::now()) / 2),
        };
        let lock = if plan.writes() {
            Some(turn.lock()?)
        } else {
            turn.release().await;
            None
        };
        Executor { lock, ..waiter }.run_steps(self.waits).await?;

        // What is left only waits, so other runs needn't.
        let saving = async {
            let mut state = ledger.state.borrow().clone();
            if plan.changes_cluster() && !self.note_own_lookups(api, turn, &mut state).await? {
                report.notes.push(LOOKUP_CHANGED.into());
            }
            ledger.state.replace(state.clone());
            turn.end(&state).await
        };
        let waiting = async {
            if self.waits {
                waiter.until_ready().await
            } else {
                waiter.ask_for_refreshes().await
            }
        };
        let (saved, waited, ()) = tokio::join!(saving, waiting, self.note_login(api, plan, &mut report.argocd));
        // Argo CD may have changed its own settings meanwhile.
        if plan.units.iter().any(|unit| unit.handed_over_to.is_some()) {
            self.note_login(api, plan, &mut report.argocd).await;
        }
        saved.and(waited)
    }

    /// What was read for the plan is out of date after a write. If this read fails, the report only says less.
    async fn note_login(&self, api: &Api, plan: &Plan, login: &mut Option<Login>) {
        if !plan.changes_cluster() {
            return;
        }
        let mut snapshot = Snapshot::empty(&plan.bootstrap.name, Home::of_config(self.config));
        let _ = snapshot
            .read_objects(api, live::wanted_for_login(&plan.bootstrap, &plan.next))
            .await;
        *login = Login::of(plan, self.config, &snapshot);
    }

    /// A chart may look up what this run has just made. If that changes none of its objects, `state` gets the new
    /// answers, so that a rerun needn't render it. Returns false if it may change some.
    async fn note_own_lookups(&self, api: &Api, turn: &mut Turn, state: &mut State) -> Result<bool> {
        if cluster_view::changed_lookups(api, state).await?.is_empty() {
            return Ok(true);
        }
        turn.save_progress(state).await?;
        let options = Options {
            intent: Default::default(),
            upgrades: false,
            ..self.options.clone()
        };
        match make_plan(self.session, api, self.config, &options).await {
            Ok((draft, _)) if !draft.changes_cluster() => *state = draft.next.clone(),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Saves what succeeded and lets go of the lock, however the run ended. Rolls back if that is due.
    async fn wind_down(&self, run: &mut Run, ended: &Result<Ended<()>>) -> Option<RolledBack> {
        let progress = &self.session.progress;
        let Some(work) = &run.work else {
            run.turn.release().await;
            return None;
        };
        let state = work.ledger.state.borrow().clone();
        if !matches!(timeout(WIND_DOWN, run.turn.end(&state)).await, Ok(Ok(()))) {
            progress.warn("couldn't save the state; the next run will repeat the steps of this one");
        }
        // A later run can't print these, since Terraform's marks go as each object is adopted.
        if let (Err(_) | Ok(Ended::Signalled(_)), Some(blocks)) = (ended, &work.report.terraform) {
            progress.warn(format!(
                "the adoption has begun, so Terraform must forget these whatever happens next:\n{blocks}"
            ));
        }

        let mut rollback = None;
        let has_failed = matches!(ended, Err(_) | Ok(Ended::TimedOut(_))) && work.plan.changes_cluster();
        if let Some(time) = self.rollback_time.filter(|_| has_failed) {
            let session = Session {
                deadline: Instant::now() + time,
                ..self.session.clone()
            };
            let undoing = Rollback {
                api: &work.api,
                failure: Failure {
                    plan: &work.plan,
                    before: &work.survey.snapshot,
                    found: &work.survey.previous,
                    left: &state,
                },
                survey: &work.survey,
                consent: &run.consent,
            };
            rollback = Some(undoing.run(&session, &mut run.turn).await);
            for (_, change) in work.plan.undoable() {
                work.ledger.jobs.borrow_mut().remove(&change.id);
            }
        }
        if !matches!(timeout(WIND_DOWN, note_jobs(work, &mut run.turn)).await, Ok(Ok(()))) {
            progress.warn("couldn't record how the Jobs that were waited for ended");
        }
        run.turn.release().await;
        rollback
    }
}

/// The waits end after the lock is given back, so this takes it once more.
async fn note_jobs(work: &Work, turn: &mut Turn) -> Result<()> {
    let outcomes = work.ledger.jobs.take();
    let note = |state: &mut State| {
        let mut has_changed = false;
        for (id, outcome) in &outcomes {
            has_changed |= state.note_outcome(id, *outcome);
        }
        has_changed
    };
    if !note(&mut work.ledger.state.borrow_mut()) {
        return Ok(());
    }
    turn.take(&work.api).await?;
    if let Some(mut stored) = work.plan.bootstrap.read(&work.api).await?
        && note(&mut stored.state)
    {
        turn.version = Some(stored.version);
        turn.save(&stored.state).await?;
    }
    Ok(())
}
