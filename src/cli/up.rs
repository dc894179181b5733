//! `argoboot up`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::args::{ConsentFlags, IntentFlags, parse_duration};
use super::environments::{Reach, for_each};
use super::{Context, Exit, Reply};
use crate::commands::SavedPlan;
use crate::commands::report::Outcome;
use crate::commands::up::Up;
use crate::config::Scope;
use crate::plan::Consent;
use crate::ui;

#[derive(clap::Args)]
pub struct Flags {
    /// Give up, with exit status 2, after this long
    #[arg(long, default_value = "10m", value_parser = parse_duration, value_name = "TIME")]
    timeout: Duration,
    /// Return once everything is applied. Still waits for hooks, `needs`, and briefly for Argo CD's signing key
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    consent: ConsentFlags,
    /// On a failure or at the timeout, undo this run's changes. That gets a timeout of its own
    #[arg(long, conflicts_with = "no_wait")]
    rollback_on_failure: bool,
    /// Go on only if the changes are those that `plan --out` saved here
    #[arg(long, value_name = "FILE", conflicts_with = "all_envs")]
    plan: Option<PathBuf>,
    #[command(flatten)]
    intent: IntentFlags,
}

pub async fn run(flags: &Flags, context: &Context<'_>) -> Result<Reply> {
    let saved = flags.plan.as_deref().map(SavedPlan::read).transpose()?;
    for_each(
        context,
        Scope::Everything,
        Reach::Cluster,
        flags.timeout,
        async |config, progress| {
            let (session, mut options) = (
                context.session(Some(config), progress, flags.timeout, true),
                context.options(&flags.intent),
            );
            if let Some(saved) = &saved {
                // Whatever a flag adds to the saved plan makes that stale.
                options.intent.adopts |= saved.intent.adopts;
                options.intent.reclaims |= saved.intent.reclaims;
                options.intent.renames |= saved.intent.renames;
                options.upgrades |= saved.upgrades;
            }
            let ask = context.asker(Some(config));
            let up = Up {
                session: &session,
                config,
                options: &options,
                waits: !flags.no_wait,
                consent: Consent::new(&flags.consent.allow_destroy),
                rollback_time: Some(flags.timeout).filter(|_| flags.rollback_on_failure),
                saved: saved.as_ref(),
                ask: &*ask,
            };
            let report = up.run().await?;
            let (exit, gist) = match report.result {
                Outcome::TimedOut => (Exit::NotReady, "not ready"),
                Outcome::Applied => (Exit::Done, "applied"),
                _ => (
                    Exit::Done,
                    if report.changed {
                        "ready, after changes"
                    } else {
                        "ready, with nothing to change"
                    },
                ),
            };
            let seconds = context.started.elapsed().as_secs_f64();
            let is_verbose = context.common.verbose;
            let reply = context.reply(exit, gist, &report, || ui::up_text(&report, is_verbose, seconds));
            Ok(context.or_page(reply, || ui::Page::of_up(&report, is_verbose, seconds)))
        },
    )
    .await
}
