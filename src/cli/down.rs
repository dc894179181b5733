//! `argoboot down`

use std::time::Duration;

use anyhow::Result;

use super::args::{Where, parse_duration};
use super::{Context, Exit, Reply};
use crate::commands::down::Down;
use crate::ui;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    place: Where,
    /// Don't ask first
    #[arg(short, long)]
    yes: bool,
    /// First have Argo CD delete what the root apps deployed
    #[arg(long)]
    cascade: bool,
    /// Give up after this long, and say what is in the way
    #[arg(long, default_value = "10m", value_parser = parse_duration, value_name = "TIME")]
    timeout: Duration,
}

pub async fn run(flags: &Flags, context: &Context<'_>) -> Result<Reply> {
    let config = context.target_config(&flags.place).await?;
    let (config, (namespace, name)) = (config.as_ref(), flags.place.locate(config.as_ref()));
    let (session, ask) = (
        context.session(config, &context.progress, flags.timeout, false),
        context.asker(config),
    );
    let removal = Down {
        session: &session,
        namespace,
        name,
        config,
        cascades: flags.cascade,
        is_confirmed: flags.yes,
        ask: &*ask,
    }
    .run()
    .await?;
    Ok(context.reply(Exit::Done, "", &removal, || ui::removal_text(&removal)))
}
