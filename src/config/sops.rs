//! Files that SOPS has encrypted. The `sops` program decrypts them, through pipes.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::source::{Source, read_text};
use crate::secrets::masking::Masker;
use crate::secrets::stand_ins::StandIns;
use crate::support::error::with_hint;
use crate::support::json::{Fields, text_of, visit_scalars};
use crate::support::program;
use crate::yaml::{self, Dialect, Kind, Node, Numbers};

const CIPHERTEXT: &str = "ENC[AES256_GCM,";
/// These say which object it is, and SOPS encrypts them too unless it is told not to.
const IDENTITY: [&str; 5] = ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace", "/type"];

fn has_metadata(document: &Node) -> bool {
    // The operator that reads this kind does the decrypting, in the cluster.
    let is_for_operator = document.get("kind").and_then(Node::text) == Some("SopsSecret");
    document.get("sops").is_some_and(|sops| sops.get("mac").is_some()) && !is_for_operator
}

pub fn may_be_encrypted(text: &str) -> bool {
    text.contains(CIPHERTEXT)
}

/// In any of SOPS's formats: dotenv and INI too.
pub fn is_encrypted_in_any_format(file: &Arc<Source>) -> bool {
    let is_metadata = |line: &str| line.starts_with("sops_mac=") || line.trim() == "[sops]";
    is_encrypted(file) || (may_be_encrypted(&file.text) && file.text.lines().any(is_metadata))
}

pub fn is_encrypted(file: &Arc<Source>) -> bool {
    may_be_encrypted(&file.text) && file.parse().is_ok_and(|documents| documents.iter().any(has_metadata))
}

/// The file as it would be in clear. Any that SOPS hasn't encrypted is returned as it is.
pub async fn open(file: Arc<Source>, masker: &Masker) -> Result<Arc<Source>> {
    if !is_encrypted(&file) {
        return Ok(file);
    }
    if let Some(stand_ins) = masker.stand_ins() {
        let mut text = String::new();
        for (index, document) in file.parse()?.into_iter().enumerate() {
            let body = with_stand_ins(document, &format!("{} {index}", file.name), stand_ins, masker)?;
            text += &format!("---\n{}", yaml::emit(&body, Dialect::Unfolded));
        }
        return Ok(Source::secret(&file.name, text));
    }
    let format = if file.text.trim_start().starts_with('{') {
        "json"
    } else {
        "yaml"
    };
    let text = run(
        &["--input-type", format, "--output-type", "yaml", "/dev/stdin"],
        &file.text,
    )
    .await;
    let clear = Source::secret(
        &file.name,
        text.with_context(|| format!("can't decrypt {}", file.name))?,
    );
    for (encrypted, decrypted) in file.parse()?.into_iter().zip(clear.parse()?) {
        learn(encrypted, decrypted, masker).map_err(|error| clear.error(error))?;
    }
    Ok(clear)
}

/// For the output of Kustomize, in which each object is encrypted by itself. Kustomize reorders keys and adds some, which
/// breaks the checksum over all of them. Each value is still authenticated, with its path.
pub async fn open_each(documents: Vec<Node>, file: &Arc<Source>, masker: &Masker) -> Result<Vec<Node>> {
    let opened = documents.into_iter().map(|document| async move {
        if !has_metadata(&document) {
            refuse_generated_ciphertext(&document)?;
            return Ok(document);
        }
        let (at, body) = (document.at, document.clone().into_json(Numbers::Integer)?);
        ensure!(
            !may_be_encrypted(body.text("/kind")),
            with_hint(
                format!(
                    "{} has an object whose kind and name are encrypted, so Kustomize can't work on it",
                    file.name
                ),
                "encrypt it with `encrypted_regex: ^(data|stringData)$`"
            )
        );
        if let Some(stand_ins) = masker.stand_ins() {
            return Ok(Node::from_json(
                with_stand_ins(document, body.name(), stand_ins, masker)?,
                at,
            ));
        }
        let arguments = [
            "--ignore-mac",
            "--input-type",
            "json",
            "--output-type",
            "json",
            "/dev/stdin",
        ];
        let text = run(&arguments, &body.to_string()).await;
        let text = text.with_context(|| {
            format!(
                "can't decrypt {} {} from {}",
                body.text("/kind"),
                body.name(),
                file.name
            )
        })?;
        let clear = Node::from_json(serde_json::from_str(&text).context("sops printed no JSON")?, at);
        learn(document, clear.clone(), masker)?;
        Ok(clear)
    });
    try_join_all(opened).await
}

/// A generator takes an encrypted file for its data, and nothing can be decrypted afterwards.
fn refuse_generated_ciphertext(document: &Node) -> Result<()> {
    let kind = document.get("kind").and_then(Node::text).unwrap_or_default();
    if !["Secret", "ConfigMap"].contains(&kind) {
        return Ok(());
    }
    let body = document.clone().into_json(Numbers::Integer)?;
    for (key, value) in body.entries("/data") {
        // A ConfigMap may carry a whole encrypted file, for a pod to decrypt.
        let is_ciphertext = value.text("").starts_with(CIPHERTEXT)
            || (kind == "Secret" && body.secret_text(key).is_some_and(|text| may_be_encrypted(&text)));
        ensure!(
            !is_ciphertext,
            with_hint(
                format!(
                    "{key} in the {kind} {} is still encrypted, as Kustomize's generators know no SOPS",
                    body.name()
                ),
                "encrypt a whole manifest, and list that under `resources`"
            )
        );
    }
    Ok(())
}

/// For the `sops` source of a secret. SOPS tells the file's format by its name.
pub async fn read(path: &Path, as_json: bool) -> Result<String> {
    let path = std::path::absolute(path)?;
    ensure!(path.is_file(), "there is no file {}", path.display());
    let format: &[&str] = if as_json { &["--output-type", "json"] } else { &[] };
    run(&[format, &[&path.to_string_lossy()]].concat(), "").await
}

async fn run(arguments: &[&str], input: &str) -> Result<String> {
    ensure!(
        program::exists("sops"),
        with_hint("sops is not installed", "install it, from https://getsops.io")
    );
    let finished = program::run(
        "sops",
        &[&["--decrypt"], arguments].concat(),
        Path::new(""),
        input.as_bytes(),
    )
    .await?;
    let hint = "check that `sops --decrypt` can open it here: it may need SOPS_AGE_KEY_FILE, or a cloud login";
    read_text(finished.output().map_err(|error| with_hint(error, hint))?.as_slice())
}

/// The document as it would be in clear, with a stand-in for each value. Its keys aren't encrypted.
fn with_stand_ins(mut document: Node, label: &str, stand_ins: StandIns, masker: &Masker) -> Result<Value> {
    document.remove("sops");
    let identity = [
        document.get("kind"),
        document.get("metadata").and_then(|metadata| metadata.get("name")),
    ];
    // Which object it is can't be told, so one with an unknown name takes its place.
    if document.get("apiVersion").is_some()
        && identity
            .into_iter()
            .flatten()
            .filter_map(Node::text)
            .any(may_be_encrypted)
    {
        let name = stand_ins.text(label);
        masker.add(&name);
        return Ok(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}));
    }
    document.rewrite_scalars(&mut |scalar| {
        if let Some(ciphertext) = scalar.text().filter(|text| text.starts_with(CIPHERTEXT)) {
            let (kind, text) = (
                ciphertext.rsplit("type:").next().unwrap_or_default(),
                stand_ins.text(ciphertext),
            );
            masker.add(&text);
            scalar.kind = stand_ins
                .scalar(kind.trim_end_matches(']'))
                .map_or(Kind::Text(text), |word| Kind::Plain(word.into()));
        }
        anyhow::Ok(())
    })?;
    Ok(document.into_json(Numbers::Integer)?)
}

fn learn(encrypted: Node, decrypted: Node, masker: &Masker) -> Result<(), yaml::Error> {
    let (encrypted, decrypted) = (
        encrypted.into_json(Numbers::Integer)?,
        decrypted.into_json(Numbers::Integer)?,
    );
    let is_object = decrypted.get("apiVersion").is_some();
    visit_scalars(&decrypted, "", &mut |pointer, value: &Value| {
        // SOPS stores a comment in a list as an item, which moves the others.
        let list = pointer.split('/').take_while(|step| step.parse::<usize>().is_err());
        let was_encrypted = text_of(encrypted.at(&list.collect::<Vec<&str>>().join("/"))).contains(CIPHERTEXT);
        let was_clear = encrypted.at(pointer) == value;
        if was_encrypted && !was_clear && !(is_object && IDENTITY.contains(&pointer)) {
            masker.add_all(value);
        }
    });
    Ok(())
}
