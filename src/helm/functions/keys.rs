//! Private keys that are generated from a seed and sign without randomness, so that certificates hold still.

use anyhow::{Context, Result, bail};
use ed25519_dalek::pkcs8::KeypairBytes;
use p256::ecdsa::signature::Signer;
use rand::RngExt;
use rand_chacha::ChaCha20Rng;
use rcgen::{KeyPair, PublicKeyData, SignatureAlgorithm, SigningKey};
use rsa::pkcs1::{DecodeRsaPrivateKey, EncodeRsaPrivateKey, LineEnding};
use rsa::pkcs8::{DecodePrivateKey, EncodePrivateKey};

pub struct Key {
    pub pem: String,
    pair: KeyPair,
    /// Signs in place of `pair`, whose ECDSA signatures are randomised.
    ecdsa: Option<p256::ecdsa::SigningKey>,
}

pub fn generate_rsa(random: &mut ChaCha20Rng, bits: usize) -> Result<String> {
    Ok(rsa::PrivateKey::new(random, bits)?.to_pkcs1_pem(LineEnding::LF)?.to_string())
}

pub fn generate(kind: &str, random: &mut ChaCha20Rng) -> Result<String> {
    Ok(match kind {
        "" | "rsa" => generate_rsa(random, 4096)?,
        "ecdsa" => p256::SecretKey::from_slice(&random.random::<[u8; 32]>())?.to_sec1_pem(LineEnding::LF)?.to_string(),
        "ed25519" => {
            KeypairBytes { secret_key: random.random(), public_key: None }.to_pkcs8_pem(LineEnding::LF)?.to_string()
        }
        "dsa" => bail!("argoboot doesn't support DSA keys"),
        other => format!("Unknown type {other}"),
    })
}

impl Key {
    pub fn parse(text: &str) -> Result<Self> {
        let block = pem::parse(text).context("the key is not PEM")?;
        let pkcs8: Vec<u8> = match block.tag() {
            "RSA PRIVATE KEY" => rsa::PrivateKey::from_pkcs1_der(block.contents())?.to_pkcs8_der()?.as_bytes().into(),
            "EC PRIVATE KEY" => p256::SecretKey::from_sec1_der(block.contents())?.to_pkcs8_der()?.as_bytes().into(),
            _ => block.into_contents(),
        };
        let pair = KeyPair::try_from(pkcs8.as_slice()).context("argoboot supports RSA, P-256 and Ed25519 keys")?;
        if pair.algorithm() == &rcgen::PKCS_ECDSA_P384_SHA384 {
            bail!("argoboot supports RSA, P-256 and Ed25519 keys");
        }
        Ok(Self { pem: text.into(), pair, ecdsa: p256::ecdsa::SigningKey::from_pkcs8_der(&pkcs8).ok() })
    }
}

impl PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        self.pair.der_bytes()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.pair.algorithm()
    }
}

impl SigningKey for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        let Some(key) = &self.ecdsa else { return self.pair.sign(message) };
        let signature: p256::ecdsa::DerSignature = key.try_sign(message).map_err(|_| rcgen::Error::RemoteKeyError)?;
        Ok(signature.as_bytes().into())
    }
}
