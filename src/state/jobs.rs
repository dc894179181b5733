//! How the Jobs that `wait` entries name have ended, since the cluster may delete one once it has.

use serde::{Deserialize, Serialize};

use super::{Entry, Lifecycle, State};
use crate::k8s::object::{Kind, ObjectId};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobOutcome {
    Complete,
    /// A run waited for it, and didn't see it succeed.
    Unfinished,
}

impl State {
    fn outcome(&self, id: &ObjectId) -> Option<JobOutcome> {
        self.jobs.iter().find(|(job, _)| job == id).map(|(_, outcome)| *outcome)
    }

    /// Whether the object is a Job that is as it should be when it is gone.
    pub fn may_have_expired(&self, entry: &Entry) -> bool {
        entry.expires && self.outcome(&entry.id) != Some(JobOutcome::Unfinished)
    }

    /// Whether a `wait` entry for `id` is met if the object doesn't exist.
    pub fn counts_as_done(&self, id: &ObjectId) -> bool {
        let has_expired =
            |entry: &Entry| matches!(entry.life, Lifecycle::Applied { .. }) && self.may_have_expired(entry);
        id.is(Kind::Job) && (self.outcome(id) == Some(JobOutcome::Complete) || self.entry(id).is_some_and(has_expired))
    }

    /// Returns whether that makes a difference.
    pub fn note_outcome(&mut self, id: &ObjectId, outcome: JobOutcome) -> bool {
        if self.counts_as_done(id) == (outcome == JobOutcome::Complete) {
            return false;
        }
        self.jobs.retain(|(job, _)| job != id);
        self.jobs.push((id.clone(), outcome));
        true
    }

    /// Keeps those of `previous` that are still waited for, and aren't about to run again.
    pub fn inherit_outcomes(&mut self, previous: &Self) {
        for (id, outcome) in &previous.jobs {
            let is_awaited = self
                .waits
                .iter()
                .any(|check| check.id.name == id.name && check.id.namespace == id.namespace);
            if is_awaited && !self.entry(id).is_some_and(Entry::is_unfinished) {
                self.jobs.push((id.clone(), *outcome));
            }
        }
    }
}
