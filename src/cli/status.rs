//! `argoboot status`

use std::time::Duration;

use anyhow::Result;

use super::args::{Where, parse_duration};
use super::environments::{Reach, for_each};
use super::{Context, Exit, Reply};
use crate::commands::status::{self, Readiness};
use crate::config::{Config, Scope};
use crate::support::progress::Progress;
use crate::ui;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    place: Where,
    /// Block until it is ready
    #[arg(long)]
    wait: bool,
    /// Give up after this long [default: 10m with --wait, else 30s]
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    timeout: Option<Duration>,
}

impl Flags {
    fn timeout(&self) -> Duration {
        self.timeout
            .unwrap_or(Duration::from_secs(if self.wait { 600 } else { 30 }))
    }
}

pub async fn run(flags: &Flags, context: &Context<'_>) -> Result<Reply> {
    if context.has_config(&flags.place) {
        for_each(
            context,
            Scope::Target,
            Reach::Cluster,
            flags.timeout(),
            async |config, progress| check(flags, context, Some(config), progress).await,
        )
        .await
    } else {
        check(flags, context, None, &context.progress).await
    }
}

async fn check(flags: &Flags, context: &Context<'_>, config: Option<&Config>, progress: &Progress) -> Result<Reply> {
    let (namespace, name) = flags.place.locate(config);
    let status = status::run(
        &context.session(config, progress, flags.timeout(), flags.wait),
        namespace,
        name,
        flags.wait,
    )
    .await?;
    let exit = if status.status == Readiness::Ready {
        Exit::Done
    } else {
        Exit::NotReady
    };
    let is_verbose = context.common.verbose;
    let reply = context.reply(exit, status.status, &status, || ui::status_text(&status, is_verbose));
    Ok(context.or_page(reply, || ui::Page::of_status(&status, is_verbose)))
}
