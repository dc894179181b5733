//! Reads secrets from their sources, each only if a template uses it.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use super::source::{read_file, read_text, resolve_path};
use super::spec::SecretSource;
use crate::aws::{self, Account};
use crate::error::problem;
use crate::masking::Masker;

/// Long enough to unlock a password manager.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);

/// Whether template `code` may read `secrets.NAME`. Any use of `secrets` that names none may read them all.
pub fn is_used(code: &str, name: &str) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut uses = code
        .match_indices("secrets")
        .filter(|(at, _)| !code[..*at].ends_with(|c| is_word(c) || ".\"'".contains(c)));
    uses.any(|(at, word)| {
        let rest = &code[at + word.len()..];
        let quoted = |quote: char| {
            rest.strip_prefix('[')?
                .strip_prefix(quote)?
                .split_once(quote)
                .filter(|(_, after)| after.starts_with(']'))
        };
        match (rest.strip_prefix('.'), quoted('"').or(quoted('\''))) {
            (Some(named), _) => named.split(|c| !is_word(c)).next() == Some(name),
            (None, Some((named, _))) => named == name,
            (None, None) => !rest.starts_with(is_word),
        }
    })
}

impl SecretSource {
    pub(super) fn check(&self) -> Result<()> {
        let given = [
            self.env.is_some(),
            self.file.is_some(),
            self.command.is_some(),
            self.aws_secrets_manager.is_some(),
        ];
        ensure!(
            given.iter().filter(|is_given| **is_given).count() == 1,
            "give one of env, file, command and aws_secrets_manager"
        );
        Ok(())
    }

    pub(super) async fn read(&self, folder: &Path, account: &Account, masker: &Masker) -> Result<String> {
        let text = match self {
            Self { env: Some(name), .. } => {
                // The standard error would quote a value that isn't UTF-8.
                std::env::var(name).map_err(|_| anyhow!("the environment variable {name} is not set"))?
            }
            Self { file: Some(path), .. } => read_file(&resolve_path(folder, path))?,
            Self {
                aws_secrets_manager: Some(id),
                ..
            } => {
                let region = self
                    .region
                    .as_deref()
                    .or(id.strip_prefix("arn:").and_then(|arn| arn.split(':').nth(2)));
                let account = Account {
                    region: region.map(String::from).or(account.region.clone()),
                    ..account.clone()
                };
                from_secrets_manager(id, &account)
                    .await
                    .with_context(|| format!("can't get {id} from Secrets Manager"))?
            }
            _ => run(self.command.as_deref().unwrap_or_default(), folder, masker).await?,
        };
        let text = match &self.key {
            Some(key) => field(&text, key)?,
            None => text,
        };
        // CI systems pass a secret that doesn't exist as an empty one.
        ensure!(!text.trim().is_empty(), "it is empty");
        masker.add(&text);
        Ok(text)
    }
}

fn field(json: &str, key: &str) -> Result<String> {
    let Ok(Value::Object(fields)) = serde_json::from_str(json) else {
        bail!("it is not a JSON object, so it has no `key`")
    };
    match fields.get(key) {
        Some(Value::String(text)) => Ok(text.clone()),
        Some(other) => Ok(other.to_string()),
        None => Err(problem(
            format!("it has no key `{key}`"),
            crate::suggest::hint(key, fields.keys().map(String::as_str)),
        )),
    }
}

async fn from_secrets_manager(id: &str, account: &Account) -> Result<String> {
    let client = aws_sdk_secretsmanager::Client::new(&account.settings().await?);
    let secret = Box::pin(client.get_secret_value().secret_id(id).send())
        .await
        .map_err(aws::explain)?;
    match (secret.secret_string, secret.secret_binary) {
        (Some(text), _) => Ok(text),
        (None, binary) => read_text(binary.as_ref().map_or(&[][..], AsRef::as_ref)),
    }
}

async fn run(command: &[String], folder: &Path, masker: &Masker) -> Result<String> {
    let (program, arguments) = command.split_first().context("the command is empty")?;
    let path = if program.contains('/') {
        std::path::absolute(resolve_path(folder, program))?
    } else {
        program.into()
    };
    let mut process = tokio::process::Command::new(path);
    process
        .args(arguments)
        .current_dir(folder.join("."))
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let output = tokio::time::timeout(COMMAND_TIMEOUT, process.output()).await;
    let output = output
        .with_context(|| format!("{program} didn't finish in 2 minutes"))?
        .with_context(|| format!("can't run {program}"))?;
    let text = read_text(output.stdout.as_slice())?;
    if !output.status.success() {
        masker.add(&text);
        bail!(
            "{program} failed ({}): {}",
            output.status,
            String::from_utf8_lossy(&output.stderr).trim()
        );
    }
    Ok(text
        .strip_suffix("\r\n")
        .or(text.strip_suffix('\n'))
        .unwrap_or(&text)
        .into())
}
