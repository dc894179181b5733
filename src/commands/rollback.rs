//! `up --rollback-on-failure`: lock again, undo, save the old state, and wait.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::Session;
use super::planning::Survey;
use super::session::Ended;
use crate::apply::dry_run::Extent;
use crate::apply::{Executor, Ledger};
use crate::cluster::{Api, Detail};
use crate::k8s::object::ObjectId;
use crate::plan::rollback::{Failure, Kept};
use crate::plan::{Action, Agreed, Consent, Effect, Plan};
use crate::state::{Lifecycle, State, Turn, secret_location};

const WRITE_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default, Serialize)]
pub struct RolledBack {
    pub restored: Vec<ObjectId>,
    pub removed: Vec<ObjectId>,
    /// Words for each thing that stays as the run left it.
    pub kept: Vec<String>,
    /// Why it didn't end ready.
    pub problem: Option<String>,
}

pub struct Rollback<'r> {
    pub api: &'r Arc<Api>,
    pub failure: Failure<'r>,
    /// What the failed run had read.
    pub survey: &'r Survey,
    pub consent: &'r Consent,
}

impl Rollback<'_> {
    /// `session` has a deadline of its own.
    pub async fn run(&self, session: &Session, turn: &mut Turn) -> RolledBack {
        session.progress.info("Rolling back");
        let mut result = RolledBack::default();
        let ended = session.bounded(self.undo(turn, &mut result)).await;
        turn.release().await;
        let problem = match ended {
            Ok(Ended::Finished(())) => None,
            Ok(Ended::TimedOut(pending)) => {
                let lines: String = pending
                    .iter()
                    .map(|it| format!("\n{}: {}", it.subject, it.reason))
                    .collect();
                Some(format!("it timed out{lines}"))
            }
            Ok(Ended::Signalled(word)) => Some(format!("it was {word}")),
            Err(error) => Some(format!("{error:#}")),
        };
        RolledBack { problem, ..result }
    }

    async fn undo(&self, turn: &mut Turn, result: &mut RolledBack) -> Result<()> {
        let (api, meanwhile) = (self.api, self.failure.state_meanwhile());
        turn.take(api).await?;
        ensure!(
            turn.save(&meanwhile).await?,
            "another run has changed the state since, so nothing was undone"
        );
        let mut survey = self.survey.anew(api, meanwhile, turn.version.clone()).await?;
        let plan = self.agree(&mut survey).await?;

        let ledger = Ledger::of(plan.next.clone());
        let executor = Executor {
            api,
            plan: &plan,
            snapshot: &survey.snapshot,
            lock: Some(turn.lock()?),
            ledger: &ledger,
            patience: WRITE_PATIENCE,
        };
        executor.run_steps(false).await?;
        let kept = kept_by(&plan, &ledger);
        *result = self.describe(&plan, &kept);

        let state = self.failure.state_after(&ledger.take_written(), &kept);
        self.save(turn, &state).await?;
        turn.release().await;
        let failures = ledger.failures.take().len();
        ensure!(failures == 0, "{failures} object(s) couldn't go back");
        self.wait(state).await
    }

    /// Plans until nothing that is left needs a yes. An object that stays can make another's undoing harmful.
    async fn agree(&self, survey: &mut Survey) -> Result<Agreed> {
        let (
            api,
            Failure {
                plan, before, found, ..
            },
        ) = (self.api, self.failure);
        let mut wanted = Vec::new();
        for (_, change) in plan.undoable() {
            wanted.push((change.id.clone(), Detail::Full));
            // An error may quote what is put back.
            if let Some((entry, live)) = found.entry(&change.id).zip(before.if_whole(&change.id)) {
                secret_location::learn(&change.id, &entry.secrets, live, api.progress().masker());
            }
        }
        survey.snapshot.read(api, wanted).await?;

        let mut withheld = Kept::new();
        loop {
            let mut draft = self.failure.draft(survey.facts(), &withheld)?;
            draft = survey.add_stuck_pods(api, draft).await?;
            draft = survey.complete(api, draft).await?;
            // What the server rejects now is still tried, since a webhook that goes first may be the cause.
            let checked = survey.check(api, draft, Extent::ForUp).await?;
            let (count, mut consent) = (withheld.len(), Consent::default());
            for danger in checked.dangers() {
                match self.consent.objection_to_undoing(danger) {
                    Some(reason) => drop(withheld.insert(danger.id.clone(), reason)),
                    None => consent.give([danger.clone()]),
                }
            }
            if withheld.len() == count {
                return checked.agree(&consent);
            }
        }
    }

    async fn save(&self, turn: &mut Turn, state: &State) -> Result<()> {
        let is_adopted = |id: &ObjectId| self.failure.found.entry(id).is_none();
        let has_adopted = state
            .entries()
            .any(|entry| entry.life == Lifecycle::Recovered && is_adopted(&entry.id));
        let is_bare = state.entries().all(|entry| entry.id.known_kind().holds_data());
        // With no state, the next run finds what stays by its label, and knows that what was adopted is running.
        if self.survey.version.is_none() && (is_bare || has_adopted) {
            return turn.delete_state().await;
        }
        ensure!(turn.save(state).await?, "someone changed the state meanwhile");
        Ok(())
    }

    async fn wait(&self, state: State) -> Result<()> {
        let survey = self.survey.anew(self.api, state, None).await?;
        let plan = self.failure.plan.waiting_for(survey.facts())?;
        let executor = Executor {
            api: self.api,
            plan: &plan,
            snapshot: &survey.snapshot,
            lock: None,
            ledger: &Ledger::of(plan.next.clone()),
            patience: Duration::ZERO,
        };
        executor.run_steps(true).await?;
        executor.until_ready().await
    }

    fn describe(&self, plan: &Plan, kept: &Kept) -> RolledBack {
        let (failed, mut result) = (self.failure.plan, RolledBack::default());
        for change in plan.changes().filter(|change| !kept.contains_key(&change.id)) {
            match change.effect {
                Effect::Delete(_) => result.removed.push(change.id.clone()),
                Effect::ReplacePod { .. } => {}
                _ => result.restored.push(change.id.clone()),
            }
        }
        for (id, reason) in kept {
            result.kept.push(format!("{id}: {reason}"));
        }
        for name in &failed.namespaces {
            result.kept.push(format!("Namespace {name}: it may hold data"));
        }
        for unit in failed.units.iter().filter(|unit| unit.due_hooks().next().is_some()) {
            result
                .kept
                .push(format!("whatever the hooks of {} have done", unit.label));
        }
        for retired in &failed.retired {
            result
                .kept
                .push(format!("the adoption of the Helm release {}", retired.release));
        }
        result
    }
}

fn kept_by(plan: &Plan, ledger: &Ledger) -> Kept {
    let mut kept = ledger.failures.borrow().clone();
    for change in plan.changes() {
        if change.action == Action::Keep {
            kept.insert(change.id.clone(), change.reason.clone());
        } else if let Some(reason) = ledger
            .spared
            .borrow()
            .get(&change.id)
            .filter(|_| change.warrant().is_some())
        {
            kept.insert(change.id.clone(), (*reason).into());
        }
    }
    kept
}

impl std::fmt::Display for RolledBack {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let counts = format!("{} restored, {} removed", self.restored.len(), self.removed.len());
        match &self.problem {
            None => write!(f, "Rolled back: {counts}. CRDs and volumes stay.")?,
            Some(problem) => write!(f, "The rollback didn't end ready ({counts}): {problem}")?,
        }
        for words in &self.kept {
            write!(f, "\n  = kept {words}")?;
        }
        Ok(())
    }
}
