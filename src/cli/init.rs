//! `argoboot init`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use serde_json::json;

use super::{Context, Exit, Reply, starter};
use crate::config::ARGOCD;
use crate::migrate::import;
use crate::support::error::with_hint;
use crate::ui::Output;

const FIRST_STEPS: &str = "read the config, then run `argoboot plan` and `argoboot up`";

#[derive(clap::Args)]
pub struct Flags {
    /// The Git repository that the root ApplicationSet deploys from
    #[arg(long, value_name = "URL", conflicts_with = "from_cluster")]
    repo: Option<String>,
    /// Write an Application by which Argo CD manages itself, and install from that
    #[arg(long, conflicts_with = "from_cluster")]
    self_managed: bool,
    /// Describe the Argo CD that is running, for `up --adopt`
    #[arg(long)]
    from_cluster: bool,
    /// With --from-cluster: Argo CD's namespace
    #[arg(short, long, default_value = ARGOCD, requires = "from_cluster")]
    namespace: String,
    /// With --from-cluster: Terraform's state, for what it marks as sensitive [default: terraform.tfstate]
    #[arg(long, value_name = "PATH", requires = "from_cluster")]
    tf_state: Option<PathBuf>,
}

pub async fn run(flags: &Flags, context: &Context<'_>) -> Result<Reply> {
    let folder = context.path().parent().unwrap_or(Path::new(""));
    let (imported, next) = if flags.from_cluster {
        let session = context.session(None, &context.progress, Duration::from_secs(120), false);
        let read = async {
            import::run(
                &*session.connect().await?,
                &flags.namespace,
                context.common.context.as_deref(),
                flags.tf_state.as_deref(),
            )
            .await
        };
        (session.in_time(read).await?, "argoboot plan --adopt")
    } else if flags.self_managed {
        (starter::self_managed(flags.repo.as_deref(), folder)?, FIRST_STEPS)
    } else {
        (starter::plain(flags.repo.as_deref())?, FIRST_STEPS)
    };
    let others = imported.files.into_iter().map(|(path, text)| (folder.join(path), text));
    let files: Vec<(PathBuf, String)> = std::iter::once((context.path().into(), imported.config))
        .chain(others)
        .collect();
    for (path, _) in &files {
        ensure!(
            path.symlink_metadata().is_err(),
            with_hint(
                format!("{} already exists, so nothing was written", path.display()),
                "use an empty folder"
            )
        );
    }
    for (path, text) in &files {
        create(path, text).with_context(|| format!("can't write {}", path.display()))?;
    }
    let paths: Vec<String> = files.iter().map(|(path, _)| path.display().to_string()).collect();
    let lines = paths
        .iter()
        .map(|path| format!("Wrote {path}\n"))
        .chain(imported.notes.iter().map(|note| format!("note: {note}\n")));
    let text = format!("{}Next: {next}\n", lines.collect::<String>());
    Ok(context.reply(
        Exit::Done,
        "",
        &json!({"files": paths, "notes": imported.notes}),
        || Output::new(text),
    ))
}

fn create(path: &Path, text: &str) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    std::fs::File::create_new(path)?.write_all(text.as_bytes())
}
