//! Runs a command for the chosen environment or, with `--all-envs`, for all of them at once.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use futures::future::join_all;

use super::args::Format;
use super::{Body, Context, Exit, Reply};
use crate::config::{Config, Scope};
use crate::support::error::{hint_of, problem, with_hint};
use crate::support::progress::Progress;
use crate::ui::{self, Document, Output, Page};

/// As much as the main thread has.
const STACK_BYTES: usize = 8 << 20;

/// Whether a command talks to the environment's cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Cluster,
    Offline,
}

pub async fn for_each(
    context: &Context<'_>,
    scope: Scope,
    reach: Reach,
    timeout: Duration,
    command: impl AsyncFn(&Config, &Progress) -> Result<Reply> + Sync,
) -> Result<Reply> {
    let file = context.config_file()?;
    let resolve = async |name: Option<&str>| {
        context
            .loading(timeout, file.resolve(name, &context.inputs, scope))
            .await
    };
    if !context.common.all_envs {
        return command(&resolve(context.common.env.as_deref()).await?, &context.progress).await;
    }
    let names = file.environment_names();
    ensure!(!names.is_empty(), "{} has no `environments`", context.path().display());
    let configs = join_all(names.iter().map(|name| async {
        if reach == Reach::Cluster {
            file.require_own_cluster(name)?;
        }
        resolve(Some(name)).await
    }));
    let configs: Vec<Result<Config>> = configs.await;

    // A thread each, since rendering doesn't yield and one environment mustn't hold up another's waits.
    let (runtime, command, configs) = (tokio::runtime::Handle::current(), &command, &configs);
    let replies: Vec<Result<Reply>> = std::thread::scope(|threads| {
        let spawned = names.iter().zip(configs).map(|(name, config)| {
            let runtime = runtime.clone();
            std::thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(threads, move || {
                    let config = config.as_ref().map_err(|error| problem(error, hint_of(error)))?;
                    if let Some(twin) = configs
                        .iter()
                        .flatten()
                        .find(|other| reach == Reach::Cluster && is_twin(config, other))
                    {
                        bail!(with_hint(
                            format!(
                                "it names the same cluster as {}",
                                twin.chosen_environment.as_deref().unwrap_or_default()
                            ),
                            "give it its own"
                        ));
                    }
                    runtime.block_on(command(config, &context.progress.labelled(name)))
                })
        });
        let spawned: Vec<_> = spawned.collect();
        spawned
            .into_iter()
            .map(|thread| thread?.join().map_err(|_| anyhow!("its thread failed"))?)
            .collect()
    });
    summarise(context, &names, replies, reach)
}

fn is_twin(a: &Config, b: &Config) -> bool {
    let (ours, theirs) = (&a.spec.cluster, &b.spec.cluster);
    a.chosen_environment != b.chosen_environment
        && (&ours.context, &ours.eks, a.name(), a.namespace())
            == (&theirs.context, &theirs.eks, b.name(), b.namespace())
}

fn summarise(context: &Context<'_>, names: &[&str], replies: Vec<Result<Reply>>, reach: Reach) -> Result<Reply> {
    let (mut exit, mut documents, mut summary) = (Exit::Done, Vec::new(), String::new());
    let masker = context.progress.masker();
    let width = names.iter().map(|name| name.len()).max().unwrap_or(0);
    for (name, reply) in names.iter().zip(replies) {
        let reply = reply.unwrap_or_else(|error| {
            ui::error(Some(name), &error, masker);
            let gist = format!("error: {}", format!("{error:#}").lines().next().unwrap_or_default());
            let body = match context.common.output {
                Format::Markdown => Body::Markdown(Page::of_error(&error)),
                Format::Text | Format::Json => Body::Json(Document::of_error(&error, masker)),
            };
            Reply {
                exit: Exit::Error,
                body,
                gist,
            }
        });
        exit = exit.max(reply.exit);
        // As comments, where the output is YAML.
        summary += &format!(
            "{}  {name:width$}  {}\n",
            if reach == Reach::Offline { "#" } else { "" },
            reply.gist
        );
        match reply.body {
            Body::Text(output) => ui::show(output.under_heading(name), masker)?,
            Body::Json(document) => documents.push(((*name).to_owned(), document)),
            Body::Markdown(page) => ui::show(page.render(Some(name), names.len(), masker), masker)?,
        }
    }
    let body = match context.common.output {
        Format::Json => Body::Json(Document::by_environment(documents)),
        Format::Markdown => Body::Text(Output::new("")),
        Format::Text => Body::Text(Output::new(summary.trim_end()).under_heading("Summary")),
    };
    Ok(Reply {
        exit,
        body,
        gist: String::new(),
    })
}
