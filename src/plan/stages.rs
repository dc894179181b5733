//! A plan on its way: drafted, checked, and agreed to. Outside `plan/`, each can only be read.

use std::collections::BTreeMap;
use std::ops::Deref;

use anyhow::{Result, bail};
use serde_json::Value;

use super::conflicts::Conflicts;
use super::immutable::Recreations;
use super::review::{self, Review};
use super::{Action, Change, Consent, Danger, Effect, Facts, Plan, Surroundings, consent};
use crate::k8s::object::ObjectId;

/// Decided from the config and the snapshot. The API server hasn't been asked about it, and nothing has judged it.
pub struct Draft {
    pub(super) plan: Plan,
    /// Those that only drafting can see.
    pub(super) dangers: Vec<Danger>,
}

/// What the API server says of a draft.
#[derive(Default)]
pub struct Findings {
    pub recreations: Recreations,
    pub conflicts: Conflicts,
    /// What this identity may not write, with the server's words.
    pub forbidden: Vec<(ObjectId, String)>,
    /// What it would reject, with its words and where the object comes from.
    pub rejections: Vec<Rejection>,
    /// What the server refuses now, and may accept once the earlier steps are done.
    pub doubts: Vec<String>,
    /// Each object as its update would leave it, where a dry run tells exactly that.
    pub outcomes: BTreeMap<ObjectId, Value>,
}

pub struct Rejection {
    pub id: ObjectId,
    pub source: String,
    pub reason: String,
}

/// Finished. The text, the JSON and a saved plan are views of this.
pub struct Checked {
    plan: Plan,
    dangers: Vec<Danger>,
    /// For each update whose object was read whole.
    reviews: BTreeMap<ObjectId, Review>,
    forbidden: Vec<(ObjectId, String)>,
    rejections: Vec<Rejection>,
}

/// Every danger has had a yes. Only this can be carried out.
pub struct Agreed(Checked);

impl Draft {
    pub(super) fn of(plan: Plan) -> Self {
        Self {
            plan,
            dangers: Vec::new(),
        }
    }

    pub fn check(self, facts: Facts<'_>, surroundings: &Surroundings, findings: Findings) -> Result<Checked> {
        let Self { mut plan, mut dangers } = self;
        plan.keep_secrets_of_volumes(facts, &surroundings.dependents);
        dangers.extend(consent::dangers(&plan, facts, surroundings)?);
        for change in plan.units.iter_mut().flat_map(|unit| &mut unit.changes) {
            if let Effect::Delete(warrant) = &mut change.effect
                && let Some(live) = facts.snapshot.metadata(&change.id)?
            {
                warrant.accept_losses_of(live);
            }
        }
        plan.list_leftovers(facts)?;

        let mut reviews = review::foresee(&plan, facts);
        plan.claim_conflicts(&findings.conflicts);
        review::refine(&mut reviews, &plan, facts, &findings);
        dangers.extend(plan.recreate(&findings.recreations, facts.snapshot)?);
        plan.notes.extend(findings.doubts);
        Ok(Checked {
            plan,
            dangers,
            reviews,
            forbidden: findings.forbidden,
            rejections: findings.rejections,
        })
    }
}

impl Plan {
    /// What a release's hooks have left behind goes with the release, after its last hook.
    fn list_leftovers(&mut self, facts: Facts<'_>) -> Result<()> {
        for unit in &mut self.units {
            let mut listed: Vec<Change> = Vec::new();
            for warrant in unit.removal.iter().flat_map(|removal| &removal.leftovers) {
                let id = &warrant.id;
                let is_shown = unit.due_hooks().any(|hook| hook.id == *id) || listed.iter().any(|it| it.id == *id);
                let live = facts.snapshot.metadata(id)?;
                if !is_shown && live.is_some_and(|live| warrant.objection(live).is_none()) {
                    listed.push(Change::new(id, Action::Prune, "a hook left it behind"));
                }
            }
            unit.changes.extend(listed);
        }
        Ok(())
    }
}

impl Checked {
    pub fn dangers(&self) -> &[Danger] {
        &self.dangers
    }

    pub fn review(&self, id: &ObjectId) -> Option<&Review> {
        self.reviews.get(id)
    }

    pub fn forbidden(&self) -> &[(ObjectId, String)] {
        &self.forbidden
    }

    /// `so_far` says what the run has changed by now.
    pub fn refuse_if_rejected(&self, so_far: &str) -> Result<()> {
        if let Some(Rejection { id, source, reason }) = self.rejections.first() {
            bail!("{source}: the API server rejects {id}, so {so_far}: {reason}");
        }
        Ok(())
    }

    pub fn agree(self, consent: &Consent) -> Result<Agreed> {
        if let Some(danger) = consent.lacking(&self.dangers).first() {
            bail!("this needs confirmation: {danger}");
        }
        Ok(Agreed(self))
    }
}

impl Deref for Draft {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.plan
    }
}

impl Deref for Checked {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.plan
    }
}

impl Deref for Agreed {
    type Target = Checked;

    fn deref(&self) -> &Checked {
        &self.0
    }
}
