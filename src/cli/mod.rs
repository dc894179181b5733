//! The commands: flags in, a reply out.

mod args;
mod context;
mod down;
mod environments;
mod examples;
mod init;
mod password;
mod plan;
mod render;
mod starter;
mod status;
mod up;

use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use clap::{CommandFactory, Parser};

use crate::secrets::masking::Masker;
use crate::secrets::stand_ins::StandIns;
use crate::support::error::with_hint;
use crate::ui::{self, Display, Document, Output, Page};
use args::{Cli, Command, Format};
use context::Context;

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Exit {
    Done,
    NotReady,
    Error,
}

/// A command's result, in the form that was asked for.
enum Body {
    Text(Output),
    Json(Document),
    Markdown(Page),
}

struct Reply {
    exit: Exit,
    body: Body,
    /// A few words, for the summary of several environments.
    gist: String,
}

/// The commands and their flags, for completions and for checking the docs.
pub fn command_line() -> clap::Command {
    Cli::command()
}

pub fn run() -> ExitCode {
    let masker = Masker::default();
    let (result, format) = match Cli::try_parse() {
        Ok(cli) => (execute(&cli, &masker), cli.common.output),
        Err(usage) => return report_usage(&usage, &masker),
    };
    let exit = result.unwrap_or_else(|error| {
        ui::error(None, &error, &masker);
        let _ = match format {
            Format::Text => Ok(()),
            Format::Json => ui::show(Document::of_error(&error, &masker), &masker),
            Format::Markdown => ui::show(Page::of_error(&error).render(None, 1, &masker), &masker),
        };
        Exit::Error
    });
    ExitCode::from(match exit {
        Exit::Done => 0,
        Exit::Error => 1,
        Exit::NotReady => 2,
    })
}

/// Clap exits with 2 on bad usage, which here means "not ready".
fn report_usage(usage: &clap::Error, masker: &Masker) -> ExitCode {
    ui::usage(usage);
    let words: Vec<String> = std::env::args_os().map(|word| word.to_string_lossy().into()).collect();
    let wants_json = ["-o json", "-ojson", "-o=json", "--output json", "--output=json"]
        .iter()
        .any(|flag| words.join(" ").contains(flag));
    if usage.use_stderr() && wants_json {
        let text = usage.render().to_string();
        let message = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
        let _ = ui::show(Document::of_error(&anyhow!("{message}"), masker), masker);
    }
    ExitCode::from(u8::from(usage.use_stderr()))
}

fn execute(cli: &Cli, masker: &Masker) -> Result<Exit> {
    let _ = crate::net::tls::provider().install_default();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()?;
    let display = Display::start(cli.common.verbose);
    let result = runtime.block_on(async {
        let masker = match &cli.command {
            Command::Plan(plan::Flags { no_secrets: true, .. })
            | Command::Render(render::Flags { no_secrets: true, .. }) => masker.with_stand_ins(StandIns::First),
            _ => masker.clone(),
        };
        let context = Context::new(&cli.common, display.clone(), &masker).await?;
        dispatch(&cli.command, &context).await
    });
    display.clear();
    // A prompt that was interrupted is still reading.
    runtime.shutdown_background();
    let reply = result?;
    match reply.body {
        Body::Text(output) => ui::show(output, masker)?,
        Body::Json(document) => ui::show(document, masker)?,
        Body::Markdown(page) => ui::show(page.render(cli.common.env.as_deref(), 1, masker), masker)?,
    }
    Ok(reply.exit)
}

async fn dispatch(command: &Command, context: &Context<'_>) -> Result<Reply> {
    let allows_all = matches!(
        command,
        Command::Up(_) | Command::Plan(_) | Command::Status(_) | Command::Render(_)
    );
    ensure!(
        allows_all || !context.common.all_envs,
        with_hint(
            "--all-envs works with render, plan, status and up",
            "choose one with -e"
        )
    );
    let has_page = matches!(command, Command::Up(_) | Command::Plan(_) | Command::Status(_));
    ensure!(
        has_page || context.common.output != Format::Markdown,
        "-o markdown works with plan, status and up"
    );
    let plain = |text: &str| Reply {
        exit: Exit::Done,
        body: Body::Text(Output::new(text)),
        gist: String::new(),
    };
    match command {
        Command::Init(flags) => init::run(flags, context).await,
        Command::Up(flags) => up::run(flags, context).await,
        Command::Plan(flags) => plan::run(flags, context).await,
        Command::Status(flags) => status::run(flags, context).await,
        Command::Render(flags) => render::run(flags, context).await,
        Command::Password(flags) => password::run(flags, context).await,
        Command::Down(flags) => down::run(flags, context).await,
        Command::Schema => Ok(plain(&format!("{:#}\n", crate::config::json_schema()))),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut command_line(), "argoboot", &mut script);
            Ok(plain(&String::from_utf8(script)?))
        }
    }
}
