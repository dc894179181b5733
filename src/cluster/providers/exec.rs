//! Runs a kubeconfig's credential plugin.

use std::io::{ErrorKind, IsTerminal};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::error::with_hint;
use crate::support::progress::Progress;

const UNATTENDED_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Issued {
    pub token: Option<String>,
    pub expiration_timestamp: Option<jiff::Timestamp>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
}

#[derive(Deserialize)]
struct Reply {
    status: Issued,
}

pub async fn run(plugin: &ExecConfig, progress: &Progress) -> Result<Issued> {
    let program = plugin
        .command
        .as_deref()
        .context("the kubeconfig's exec plugin has no command")?;
    let is_interactive = std::io::stdin().is_terminal() && plugin.interactive_mode != Some(ExecInteractiveMode::Never);
    ensure!(
        is_interactive || plugin.interactive_mode != Some(ExecInteractiveMode::Always),
        "the credential plugin {program} needs a terminal"
    );
    let cluster = plugin.cluster.as_ref().filter(|_| plugin.provide_cluster_info);
    let spec = json!({"interactive": is_interactive, "cluster": cluster});
    let request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});

    let mut command = tokio::process::Command::new(program);
    command
        .args(plugin.args.iter().flatten())
        .env("KUBERNETES_EXEC_INFO", request.to_string());
    command.envs(
        plugin
            .env
            .iter()
            .flatten()
            .filter_map(|pair| pair.get("name").zip(pair.get("value"))),
    );
    command.stdout(Stdio::piped()).kill_on_drop(true);
    if !is_interactive {
        command.stdin(Stdio::null()).stderr(Stdio::piped());
    }
    let mut child = command.spawn().map_err(|error| match error.kind() {
        ErrorKind::NotFound => {
            let advice = plugin
                .install_hint
                .as_deref()
                .unwrap_or("install it, or fix the kubeconfig");
            with_hint(format!("the credential plugin {program} is not installed"), advice)
        }
        _ => anyhow!("can't run the credential plugin {program}: {error}"),
    })?;

    // Sign-in instructions have to show while the plugin is still waiting.
    let (stderr, mut last_words) = (child.stderr.take(), String::new());
    let relay = async {
        let Some(mut lines) = stderr.map(|pipe| BufReader::new(pipe).lines()) else {
            return;
        };
        while let Ok(Some(line)) = lines.next_line().await {
            progress.info(format!("{program}: {line}"));
            last_words = if line.trim().is_empty() {
                std::mem::take(&mut last_words)
            } else {
                line
            };
        }
    };
    let task = progress.task(format!("the credential plugin {program}"));
    if !is_interactive {
        task.pending("it hasn't answered");
    }
    let patience = if is_interactive {
        Duration::from_secs(86_400)
    } else {
        UNATTENDED_TIMEOUT
    };
    let finished = tokio::time::timeout(patience, async { tokio::join!(child.wait_with_output(), relay).0 }).await;
    let output = finished.map_err(|_| anyhow!("the credential plugin {program} didn't answer in 60 s"))??;
    ensure!(
        output.status.success(),
        "the credential plugin {program} failed ({}): {last_words}",
        output.status
    );
    // kubectl takes YAML too.
    let reply = crate::config::Source::inline(program, String::from_utf8_lossy(&output.stdout).into()).first_value();
    let Some(Reply { status }) = reply.ok().and_then(|reply| Reply::deserialize(reply).ok()) else {
        bail!("the credential plugin {program} didn't print an ExecCredential");
    };
    Ok(status)
}
