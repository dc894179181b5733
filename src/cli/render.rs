//! `argoboot render`

use std::time::Duration;

use anyhow::Result;

use super::args::Format;
use super::environments::{Reach, for_each};
use super::{Body, Context, Exit, Reply};
use crate::commands::render;
use crate::config::Scope;
use crate::ui::objects;

/// It has no `--timeout`, since each download and program has a limit of its own.
const TIME_LIMIT: Duration = Duration::from_secs(86_400);

#[derive(clap::Args)]
pub struct Flags {
    /// Only this part: a chart's name, argocd, manifests, patches, repositories, clusters or apps
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// The Kubernetes version that charts see
    #[arg(long, value_name = "VERSION", default_value = crate::helm::DEFAULT_KUBE_VERSION)]
    kube_version: String,
    /// Print secrets, and the data of Secrets
    #[arg(long)]
    show_secrets: bool,
    /// Read no secret
    #[arg(long, conflicts_with = "show_secrets")]
    pub(super) no_secrets: bool,
}

pub async fn run(flags: &Flags, context: &Context<'_>) -> Result<Reply> {
    for_each(
        context,
        Scope::Everything,
        Reach::Offline,
        TIME_LIMIT,
        async |config, progress| {
            let work = render::run(config, &flags.kube_version, &flags.only, progress);
            let chosen = context.session(None, progress, TIME_LIMIT, false).in_time(work).await?;
            let gist = format!("{} objects", chosen.len());
            let masker = Some(&config.masker).filter(|_| !flags.show_secrets);
            let body = match context.common.output {
                Format::Text | Format::Markdown => Body::Text(objects::as_yaml(chosen, masker)),
                Format::Json => Body::Json(objects::as_list(chosen, masker)),
            };
            Ok(Reply {
                exit: Exit::Done,
                body,
                gist,
            })
        },
    )
    .await
}
