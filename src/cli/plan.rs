//! `argoboot plan`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::args::{ConsentFlags, IntentFlags, parse_duration};
use super::environments::{Reach, for_each};
use super::{Context, Exit, Reply};
use crate::config::Scope;
use crate::plan::Consent;
use crate::{commands, ui};

const CONSENT_HELP: &str = "With --out: confirm this plan's destructive changes now, or those of one KIND/NAMESPACE/NAME, so that `up --plan` doesn't ask";

#[derive(clap::Args)]
#[command(mut_arg("allow_destroy", |flag| flag.requires("out").help(CONSENT_HELP)))]
pub struct Flags {
    /// Exit with 2 if there are changes
    #[arg(long)]
    detailed_exitcode: bool,
    /// Read no secret, and show what depends on one as unknown
    #[arg(long)]
    pub(super) no_secrets: bool,
    /// Save the plan, for `up --plan`
    #[arg(long, value_name = "FILE", conflicts_with = "all_envs")]
    out: Option<PathBuf>,
    #[command(flatten)]
    consent: ConsentFlags,
    /// Give up after this long
    #[arg(long, default_value = "10m", value_parser = parse_duration, value_name = "TIME")]
    timeout: Duration,
    #[command(flatten)]
    intent: IntentFlags,
}

pub async fn run(flags: &Flags, context: &Context<'_>) -> Result<Reply> {
    for_each(
        context,
        Scope::Everything,
        Reach::Cluster,
        flags.timeout,
        async |config, progress| {
            // A plan can follow the making of an EKS cluster just as `up` does.
            let session = context.session(Some(config), progress, flags.timeout, config.spec.cluster.eks.is_some());
            let twin = context.loading(flags.timeout, context.twin_of(config)).await?;
            let options = context.options(&flags.intent);
            let (mut report, saved) =
                commands::plan::run(&session, config, twin.as_ref(), &options, flags.out.is_some()).await?;
            if let Some((mut saved, path)) = saved.zip(flags.out.as_ref()) {
                saved.confirm(&Consent::new(&flags.consent.allow_destroy));
                saved.write(path)?;
                let consent = if saved.is_confirmed() {
                    ", without asking for confirmation"
                } else {
                    ""
                };
                report
                    .notes
                    .push(format!("`up --plan {}` will apply this plan{consent}", path.display()));
            }
            let exit = if report.changed && flags.detailed_exitcode {
                Exit::NotReady
            } else {
                Exit::Done
            };
            let gist = if report.changed {
                "changes pending"
            } else {
                "no changes"
            };
            let reply = context.reply(exit, gist, &report, || ui::plan_text(&report, context.common.verbose));
            Ok(context.or_page(reply, || ui::Page::of_plan(&report, context.common.verbose)))
        },
    )
    .await
}
