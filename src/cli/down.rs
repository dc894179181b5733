//! `argoboot down`

use std::time::Duration;

use anyhow::Result;

use super::args::{ConsentFlags, Where, parse_duration};
use super::{Context, Exit, Reply};
use crate::commands::down::Down;
use crate::config::Config;
use crate::plan::Consent;
use crate::ui;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    place: Where,
    /// Don't ask first
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    consent: ConsentFlags,
    /// First have Argo CD delete what the root apps deployed
    #[arg(long)]
    cascade: bool,
    /// Give up after this long, and say what is in the way
    #[arg(long, default_value = "10m", value_parser = parse_duration, value_name = "TIME")]
    timeout: Duration,
}

pub async fn run(flags: &Flags, context: &Context<'_>) -> Result<Reply> {
    let target = context.config_in_reach(&flags.place).await?;
    // A config for another bootstrap still says which cluster is meant.
    let is_meant = |config: &&Config| flags.place.locate(Some(config)) == (config.namespace(), Some(config.name()));
    let config = target
        .as_ref()
        .filter(|config| context.has_config(&flags.place) || is_meant(config));
    let (namespace, name) = flags.place.locate(config);
    let session = context.session(target.as_ref(), &context.progress, flags.timeout, false);
    let ask = context.asker(config);
    let removal = Down {
        session: &session,
        namespace,
        name,
        config,
        cascades: flags.cascade,
        is_confirmed: flags.yes,
        consent: Consent::new(&flags.consent.allow_destroy),
        ask: &*ask,
    }
    .run()
    .await?;
    Ok(context.reply(Exit::Done, "", &removal, || ui::removal_text(&removal)))
}
