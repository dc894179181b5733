//! The first half of `up`: a plan that has every yes it needs, and that holds under the lock.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use futures::future::try_join_all;

use super::planning::{Survey, make_plan};
use super::up::Up;
use super::{NOTHING_CHANGED, SavedPlan};
use crate::apply::dry_run::Extent;
use crate::apply::{Writer, prepare, reclaim};
use crate::cluster::Api;
use crate::k8s::object::ObjectId;
use crate::plan::{Agreed, Checked, Consent, Danger, danger};
use crate::state::Turn;
use crate::support::error::with_hint;

const ONLY_PREPARED: &str = "no object of the config was changed, though spokes were registered or syncs stopped";

pub struct Approval<'a> {
    pub up: &'a Up<'a>,
    pub api: &'a Arc<Api>,
    pub turn: &'a mut Turn,
    pub consent: &'a mut Consent,
}

impl Approval<'_> {
    /// If the plan writes, the lock is held and the inventory saved. One that doesn't takes no lock.
    pub async fn obtain(&mut self) -> Result<(Agreed, Survey)> {
        let saved = self.up.saved;
        let (plan, survey) = self.agree(saved, NOTHING_CHANGED).await?;
        if !plan.writes() {
            return Ok((plan, survey));
        }

        if survey
            .snapshot
            .is_absent(&ObjectId::namespace(&plan.bootstrap.namespace))
        {
            prepare::make_home(self.api, &plan.bootstrap).await?;
        }
        let was_contended = self.turn.take(self.api).await?;
        // The save fails if a run has come and gone since the state was read.
        let may_hold = !was_contended && saved.is_none() && !plan.needs_preparing();
        if may_hold && self.save_inventory(&plan, &survey).await? {
            return Ok((plan, survey));
        }

        drop((plan, survey));
        let (mut plan, mut survey) = self.agree(saved, NOTHING_CHANGED).await?;
        if plan.needs_preparing() {
            self.prepare(&plan, &survey).await?;
            (plan, survey) = self.agree(None, ONLY_PREPARED).await?;
        }
        ensure!(
            !plan.writes() || self.save_inventory(&plan, &survey).await?,
            with_hint("someone changed the state while this run had the lock", "run it again")
        );
        Ok((plan, survey))
    }

    /// Plans, checks and asks. `so_far` says what the run has changed by now.
    async fn agree(&mut self, pinned: Option<&SavedPlan>, so_far: &str) -> Result<(Agreed, Survey)> {
        let (up, api) = (self.up, self.api);
        let (draft, mut survey) = make_plan(up.session, api, up.config, up.options).await?;
        for warning in &draft.warnings {
            api.progress().warn(warning);
        }
        if let Some(mismatch) = &draft.mismatch {
            bail!(with_hint(
                mismatch,
                "check the context and -e; if you mean it, pass --rename"
            ));
        }
        let extent = if pinned.is_some() {
            Extent::Everything
        } else {
            Extent::ForUp
        };
        let plan = survey.check(api, draft, extent).await?;
        plan.refuse_if_rejected(so_far)?;
        if let Some(saved) = pinned {
            saved.refuse_if_stale(api, &plan, &up.config.masker).await?;
        }
        if let Some((id, reason)) = plan.forbidden().first() {
            bail!("can't apply {id}: {reason}");
        }
        self.ask_about(&plan, so_far).await?;
        Ok((plan.agree(self.consent)?, survey))
    }

    async fn ask_about(&mut self, plan: &Checked, so_far: &str) -> Result<()> {
        if let Some(saved) = self.up.saved {
            let masker = &self.up.config.masker;
            for danger in plan.dangers() {
                ensure!(
                    saved.has_danger(danger, masker),
                    "the saved plan is stale, since this now needs confirmation: {danger}"
                );
                if saved.confirms(danger, masker) {
                    self.consent.give([danger.clone()]);
                }
            }
        }
        let lacking = self.consent.lacking(plan.dangers());
        if lacking.is_empty() {
            return Ok(());
        }
        let points: Vec<String> = lacking.iter().map(Danger::to_string).collect();
        match (self.up.ask)(
            points.clone(),
            "This could take workloads down or lose data. Go on?".into(),
        )
        .await
        {
            Some(true) => self.consent.give(lacking),
            Some(false) if so_far == NOTHING_CHANGED => bail!("stopped before any change"),
            Some(false) => bail!("stopped, so {so_far}"),
            None => bail!(with_hint(
                format!(
                    "this could take workloads down or lose data, so {so_far}:\n  {}",
                    points.join("\n  ")
                ),
                format!("if you mean it, pass {}", danger::flags_for(&lacking))
            )),
        }
        Ok(())
    }

    /// A spoke's secret needs its token, and a sync may write until it has stopped. So a new plan follows these writes.
    async fn prepare(&self, plan: &Agreed, survey: &Survey) -> Result<()> {
        let (lock, home) = (self.turn.lock()?, &survey.snapshot.apps.home);
        try_join_all(
            survey
                .unregistered
                .iter()
                .map(|cluster| prepare::register(cluster, lock)),
        )
        .await?;
        let writer = Writer { api: self.api, lock };
        try_join_all(plan.overruled.iter().map(|id| reclaim::stop_syncs(writer, home, id))).await?;
        Ok(())
    }

    async fn save_inventory(&mut self, plan: &Agreed, survey: &Survey) -> Result<bool> {
        self.turn.version = survey.version.clone();
        self.turn.save(&plan.next).await
    }
}
