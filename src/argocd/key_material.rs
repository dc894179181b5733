//! Keys, certificates and tokens, in the forms that people really hold them.

use anyhow::{Result, bail, ensure};
use data_encoding::BASE64;

use crate::secrets::stand_ins;
use crate::support::error::with_hint;

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64
        .decode(text.split_whitespace().collect::<String>().as_bytes())
        .ok()
}

/// Undoes what CI variables and Windows do to PEM: base64 around it, `\n` spelled out, spaces or CRLF for line ends.
fn as_pem(text: &str) -> String {
    let text = decode(text)
        .and_then(|bytes| String::from_utf8(bytes).ok())
        .unwrap_or_else(|| text.into());
    let text = text.replace("\\r", "").replace("\\n", "\n");
    if text.trim().contains('\n') {
        return text.trim().lines().map(|line| format!("{}\n", line.trim())).collect();
    }
    let lines = text
        .trim()
        .split("-----")
        .enumerate()
        .flat_map(|(index, part)| match index % 2 {
            1 => vec![format!("-----{part}-----\n")],
            _ => part.split_whitespace().map(|line| format!("{line}\n")).collect(),
        });
    lines.collect()
}

pub fn private_key(text: &str) -> Result<String> {
    if stand_ins::is_in(text) {
        return Ok(text.into());
    }
    let key = as_pem(text);
    if key.contains("PUBLIC KEY") || ["ssh-", "ecdsa-", "sk-"].iter().any(|start| key.starts_with(start)) {
        bail!(with_hint(
            "this is a public key",
            "give the private one, the file without .pub"
        ));
    }
    ensure!(
        !key.starts_with("PuTTY"),
        with_hint(
            "this is a PuTTY key",
            "convert it with `puttygen KEY -O private-openssh`"
        )
    );
    ensure!(
        key.contains("PRIVATE KEY-----"),
        with_hint(
            "this is not a private key in PEM form",
            "give the key itself, not its path"
        )
    );
    ensure!(key.contains("-----END "), "the key is cut short: it has no END line");
    let body: String = key.lines().filter(|line| !line.starts_with("-----")).collect();
    let cipher = decode(&body).and_then(|bytes| Some(bytes.strip_prefix(b"openssh-key-v1\0")?.get(4..8)?.to_vec()));
    let is_encrypted =
        key.contains("ENCRYPTED PRIVATE") || key.contains(",ENCRYPTED") || cipher.is_some_and(|name| name != b"none");
    ensure!(
        !is_encrypted,
        with_hint(
            "the key is encrypted, and Argo CD can't ask for a passphrase",
            "give a key that has none"
        )
    );
    Ok(key)
}

pub fn certificates(text: &str) -> Result<String> {
    if stand_ins::is_in(text) {
        return Ok(text.into());
    }
    let bundle = as_pem(text);
    ensure!(
        !bundle.contains("PRIVATE KEY"),
        "this holds a private key, where only certificates belong"
    );
    ensure!(
        bundle.contains("-----BEGIN CERTIFICATE-----"),
        "this is not a certificate in PEM form, or base64 of one"
    );
    Ok(bundle)
}
