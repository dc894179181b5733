//! Reads secrets from their sources, each only if a template uses it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::files::program_path;
use super::renderer::Renderer;
use super::sops;
use super::source::{Source, read_file, read_text, resolve_path};
use super::spec::SecretSource;
use crate::net::aws::{self, Account};
use crate::support::error::problem;
use crate::support::json::text_of;
use crate::support::program;

/// Each SOPS file as JSON, so that one with many keys is decrypted once.
#[derive(Default)]
pub struct Decrypted(Mutex<BTreeMap<PathBuf, Arc<OnceCell<String>>>>);

impl Decrypted {
    async fn get(&self, path: PathBuf) -> Result<String> {
        let cell = self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(path.clone())
            .or_default()
            .clone();
        cell.get_or_try_init(|| sops::read(&path, true)).await.cloned()
    }
}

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
            self.sops.is_some(),
            self.aws_secrets_manager.is_some(),
            self.aws_ssm.is_some(),
        ];
        ensure!(
            given.iter().filter(|is_given| **is_given).count() == 1,
            "give one of env, file, command, sops, aws_secrets_manager and aws_ssm"
        );
        Ok(())
    }

    fn account_for(&self, id: &str, account: &Account) -> Account {
        let region = self
            .region
            .as_deref()
            .or(id.strip_prefix("arn:").and_then(|arn| arn.split(':').nth(2)));
        Account {
            region: region.map(String::from).or(account.region.clone()),
            ..account.clone()
        }
    }

    async fn decrypt(&self, path: &str, renderer: &Renderer) -> Result<String> {
        let path = resolve_path(&renderer.folder, path);
        match self.key {
            Some(_) => renderer.decrypted.get(path).await,
            None => sops::read(&path, false).await,
        }
    }

    pub(super) async fn read(&self, renderer: &Renderer) -> Result<String> {
        let (folder, masker) = (&renderer.folder, &renderer.context.masker);
        let text = if let Some(name) = &self.env {
            // The standard error would quote a value that isn't UTF-8.
            std::env::var(name).map_err(|_| anyhow!("the environment variable {name} is not set"))?
        } else if let Some(path) = &self.file {
            let text = read_file(&resolve_path(folder, path))?;
            if sops::is_encrypted_in_any_format(&Source::secret(path, text.clone())) {
                self.decrypt(path, renderer).await?
            } else {
                text
            }
        } else if let Some(path) = &self.sops {
            self.decrypt(path, renderer).await?
        } else if let Some(id) = &self.aws_secrets_manager {
            let read = from_secrets_manager(id, self.account_for(id, &renderer.account)).await;
            read.with_context(|| format!("can't get {id} from Secrets Manager"))?
        } else if let Some(id) = &self.aws_ssm {
            let read = from_parameter_store(id, self.account_for(id, &renderer.account)).await;
            read.with_context(|| format!("can't get {id} from Systems Manager"))?
        } else {
            run(self.command.as_deref().unwrap_or_default(), renderer).await?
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

/// A key may have dots itself, or name a path with them.
fn field(json: &str, key: &str) -> Result<String> {
    let Ok(document @ Value::Object(_)) = serde_json::from_str(json) else {
        bail!("it is not a JSON object, so it has no `key`")
    };
    let (mut holder, mut rest) = (&document, key);
    loop {
        if let Some(value) = holder.get(rest) {
            return Ok(if value.is_null() { String::new() } else { text_of(value) });
        }
        let mut splits = rest.match_indices('.').map(|(at, _)| (&rest[..at], &rest[at + 1..]));
        let Some((inner, after)) = splits.find_map(|(step, after)| Some((holder.get(step)?, after))) else {
            let known = holder.as_object().into_iter().flatten().map(|(name, _)| name.as_str());
            return Err(problem(
                format!("it has no key `{key}`"),
                crate::support::suggest::hint(rest, known),
            ));
        };
        (holder, rest) = (inner, after);
    }
}

async fn from_parameter_store(name: &str, account: Account) -> Result<String> {
    let client = aws_sdk_ssm::Client::new(&account.settings().await?);
    let reply = Box::pin(client.get_parameter().name(name).with_decryption(true).send())
        .await
        .map_err(aws::explain)?;
    Ok(reply
        .parameter
        .and_then(|parameter| parameter.value)
        .unwrap_or_default())
}

async fn from_secrets_manager(id: &str, account: Account) -> Result<String> {
    let client = aws_sdk_secretsmanager::Client::new(&account.settings().await?);
    let secret = Box::pin(client.get_secret_value().secret_id(id).send())
        .await
        .map_err(aws::explain)?;
    match (secret.secret_string, secret.secret_binary) {
        (Some(text), _) => Ok(text),
        (None, binary) => read_text(binary.as_ref().map_or(&[][..], AsRef::as_ref)),
    }
}

async fn run(command: &[String], renderer: &Renderer) -> Result<String> {
    let (name, arguments) = command.split_first().context("the command is empty")?;
    let finished = program::run(&program_path(name), arguments, &renderer.folder, &[]).await?;
    let text = read_text(finished.stdout.as_slice())?;
    if finished.has_failed() {
        renderer.context.masker.add(&text);
    }
    finished.output()?;
    Ok(text
        .strip_suffix("\r\n")
        .or(text.strip_suffix('\n'))
        .unwrap_or(&text)
        .into())
}
