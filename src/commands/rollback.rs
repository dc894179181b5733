//! `up --rollback-on-failure`: lock again, undo, save the old state, and wait.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::Value;

use super::Session;
use super::planning::Survey;
use super::session::Ended;
use crate::apply::rollback::{self, Undos};
use crate::apply::{Executor, Ledger, Spared, Writer};
use crate::cluster::Api;
use crate::live::{HeadStart, Snapshot};
use crate::object::ObjectId;
use crate::plan::rollback::{Undo, restored_entry};
use crate::plan::{Action, Agreed, Consent, Facts};
use crate::state::{Entry, Lifecycle, State, Turn, UnitId};

#[derive(Default, Serialize)]
pub struct RolledBack {
    pub restored: Vec<ObjectId>,
    pub removed: Vec<ObjectId>,
    /// Words for each thing that stays as the run left it.
    pub kept: Vec<String>,
    /// Why it didn't end ready.
    pub problem: Option<String>,
}

/// A run that has failed.
pub struct Failed<'f> {
    pub api: &'f Arc<Api>,
    pub plan: &'f Agreed,
    /// With each object that the plan changes as it was, whole.
    pub survey: &'f Survey,
    /// The state as the run has left it.
    pub state: State,
    pub consent: &'f Consent,
}

impl Failed<'_> {
    /// `session` has a deadline of its own.
    pub async fn roll_back(self, session: &Session, turn: &mut Turn) -> RolledBack {
        session.progress.info("Rolling back");
        let result = RefCell::new(RolledBack::default());
        let ended = session.bounded(self.undo(turn, &result)).await;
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
        RolledBack {
            problem,
            ..result.into_inner()
        }
    }

    async fn undo(self, turn: &mut Turn, result: &RefCell<RolledBack>) -> Result<()> {
        let (api, bootstrap) = (self.api, self.plan.bootstrap.clone());
        turn.take(api).await?;
        let mut undos = rollback::survey(api, self.plan, &self.survey.snapshot).await?;
        rollback::spare_generated_apps(api, self.plan, &self.survey.snapshot, self.consent, &mut undos).await?;
        let meanwhile = self.plan.state_during_rollback(&self.survey.previous);
        ensure!(
            turn.save(&meanwhile).await?,
            "another run has changed the state since, so nothing was undone"
        );

        let lock = turn.lock()?;
        let spared = Spared::default();
        let steps = rollback::run(Writer { api, lock }, &undos, &self.survey.snapshot, &spared);
        let restored = tokio::select! { biased; Err(lost) = lock.watch() => return Err(lost), done = steps => done? };
        result.replace(self.describe(&undos, &spared));
        let mut state = self.old_state(&undos, &restored);
        let adopted: Vec<&ObjectId> = restored
            .keys()
            .filter(|id| state.entry(id).is_none() && self.state.entry(id).is_some())
            .collect();
        // With no state, the next run finds what was adopted by its label, and knows that it is running.
        if self.survey.version.is_none() && (state.units.is_empty() || !adopted.is_empty()) {
            turn.delete_state().await?;
        } else {
            ensure!(turn.save(&state).await?, "someone changed the state meanwhile");
        }
        for entry in adopted.into_iter().filter_map(|id| self.state.entry(id)) {
            state.put(&UnitId::Recovered, entry.clone());
        }

        let home = self.survey.snapshot.apps.home.clone();
        let snapshot = Snapshot::of_inventory(api, &bootstrap, &state, home, HeadStart::default()).await?;
        let (facts, ledger) = (
            Facts {
                snapshot: &snapshot,
                ..self.survey.facts()
            },
            Ledger::of(state.clone()),
        );
        let plan = self.plan.waiting_for(facts, state)?;
        let executor = Executor {
            api,
            plan: &plan,
            snapshot: &snapshot,
            lock: None,
            ledger: &ledger,
            patience: std::time::Duration::ZERO,
        };
        executor.run_steps(true).await?;
        executor.until_ready().await
    }

    fn describe(&self, undos: &Undos, spared: &Spared) -> RolledBack {
        let mut result = RolledBack::default();
        for (id, undo) in undos {
            match (undo, spared.borrow().get(id)) {
                (Undo::Stay(reason), _) | (_, Some(reason)) => result.kept.push(format!("{id}: {reason}")),
                (Undo::Remove(_), None) => result.removed.push(id.clone()),
                _ => result.restored.push(id.clone()),
            }
        }
        result.kept.extend(
            self.plan
                .namespaces
                .iter()
                .map(|name| format!("Namespace {name}: it may hold data")),
        );
        for unit in self.plan.units.iter().filter(|unit| unit.due_hooks().next().is_some()) {
            result
                .kept
                .push(format!("whatever the hooks of {} have done", unit.label));
        }
        result.kept.extend(
            self.plan
                .retired
                .iter()
                .map(|retired| format!("the adoption of the Helm release {}", retired.release)),
        );
        result
    }

    /// The state from before the run, but for what stays as the run left it.
    fn old_state(&self, undos: &Undos, restored: &BTreeMap<ObjectId, Value>) -> State {
        let mut state = self.survey.previous.clone();
        for (unit, change) in self
            .plan
            .units
            .iter()
            .flat_map(|unit| unit.changes.iter().map(move |change| (unit, change)))
        {
            let (id, before) = (&change.id, self.survey.previous.entry(&change.id));
            let entry = match (restored.get(id), before, undos.get(id)) {
                (Some(live), Some(before), _) => {
                    Some(restored_entry(before, &state, self.survey.snapshot.if_whole(id), live))
                }
                (Some(_), None, _) => None,
                (None, None, Some(Undo::Stay(_))) if self.plan.bootstrap.is_seed(id) => {
                    self.state.entry(id).map(|entry| {
                        // With nothing else installed, `status` mustn't say that all is well.
                        let life = if self.survey.version.is_none() {
                            Lifecycle::Recovered
                        } else {
                            entry.life.clone()
                        };
                        Entry { life, ..entry.clone() }
                    })
                }
                (None, Some(_), Some(Undo::Stay(_))) => self.state.entry(id).cloned(),
                (None, Some(_), None) if change.action == Action::Repair => self.state.entry(id).cloned(),
                _ => None,
            };
            if let Some(entry) = entry {
                state.put(&unit.id, entry);
            }
        }
        state
    }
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
