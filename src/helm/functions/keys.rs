//! Private keys that are generated from a seed and sign without randomness, so that certificates hold still.

use std::num::NonZeroU32;

use anyhow::{Context, Result, bail, ensure};
use crypto_bigint::{BoxedUint, U2048, Uint};
use crypto_primes::hazmat::{SetBits, SmallFactorsSieve, random_odd_integer};
use crypto_primes::{Flavor, is_prime};
use ed25519_dalek::pkcs8::KeypairBytes;
use p256::ecdsa::signature::Signer;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha20Rng;
use rayon::prelude::*;
use rcgen::{KeyPair, PublicKeyData, SignatureAlgorithm, SigningKey};
use rsa::pkcs1::{DecodeRsaPrivateKey, EncodeRsaPrivateKey, LineEnding};
use rsa::pkcs8::{DecodePrivateKey, EncodePrivateKey};

pub struct Key {
    pub pem: String,
    pair: KeyPair,
    /// Signs in place of `pair`, whose ECDSA signatures are randomised.
    ecdsa: Option<p256::ecdsa::SigningKey>,
}

/// The first prime after a random start, so the same one however many cores look for it.
fn prime<const LIMBS: usize>(random: &mut ChaCha20Rng) -> Result<BoxedUint> {
    let bits = NonZeroU32::try_from(Uint::<LIMBS>::BITS)?;
    let start = random_odd_integer::<Uint<LIMBS>, _>(random, bits, SetBits::TwoMsb).map_err(anyhow::Error::msg)?;
    let mut sieve = SmallFactorsSieve::new(start.get(), bits, false).map_err(anyhow::Error::msg)?;
    loop {
        let batch: Vec<Uint<LIMBS>> = sieve.by_ref().take(2 * rayon::current_num_threads()).collect();
        ensure!(!batch.is_empty(), "the search for a prime ran past the size of the key");
        if let Some(prime) = batch
            .into_par_iter()
            .find_first(|candidate| is_prime(Flavor::Any, candidate))
        {
            return Ok(prime.into());
        }
    }
}

/// A key of two primes of `LIMBS` words. `rsa` looks for them on one core, which is most of the time of a render.
pub fn generate_rsa<const LIMBS: usize>(random: &mut ChaCha20Rng) -> Result<String> {
    loop {
        let mut other: ChaCha20Rng = ChaCha20Rng::from_rng(random);
        let (p, q) = rayon::join(|| prime::<LIMBS>(random), || prime::<LIMBS>(&mut other));
        // It refuses the one pair in about 33,000 that shares a factor with the exponent.
        if let Ok(key) = rsa::PrivateKey::from_p_q(p?, q?, 65_537_u32.into()) {
            return Ok(key.to_pkcs1_pem(LineEnding::LF)?.to_string());
        }
    }
}

pub fn generate(kind: &str, random: &mut ChaCha20Rng) -> Result<String> {
    Ok(match kind {
        "" | "rsa" => generate_rsa::<{ U2048::LIMBS }>(random)?,
        "ecdsa" => p256::SecretKey::from_slice(&random.random::<[u8; 32]>())?
            .to_sec1_pem(LineEnding::LF)?
            .to_string(),
        "ed25519" => KeypairBytes {
            secret_key: random.random(),
            public_key: None,
        }
        .to_pkcs8_pem(LineEnding::LF)?
        .to_string(),
        "dsa" => bail!("argoboot doesn't support DSA keys"),
        other => format!("Unknown type {other}"),
    })
}

impl Key {
    pub fn parse(text: &str) -> Result<Self> {
        let block = pem::parse(text).context("the key is not PEM")?;
        let pkcs8: Vec<u8> = match block.tag() {
            "RSA PRIVATE KEY" => rsa::PrivateKey::from_pkcs1_der(block.contents())?
                .to_pkcs8_der()?
                .as_bytes()
                .into(),
            "EC PRIVATE KEY" => p256::SecretKey::from_sec1_der(block.contents())?
                .to_pkcs8_der()?
                .as_bytes()
                .into(),
            _ => block.into_contents(),
        };
        let pair = KeyPair::try_from(pkcs8.as_slice()).context("argoboot supports RSA, P-256 and Ed25519 keys")?;
        if pair.algorithm() == &rcgen::PKCS_ECDSA_P384_SHA384 {
            bail!("argoboot supports RSA, P-256 and Ed25519 keys");
        }
        Ok(Self {
            pem: text.into(),
            pair,
            ecdsa: p256::ecdsa::SigningKey::from_pkcs8_der(&pkcs8).ok(),
        })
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
        let Some(key) = &self.ecdsa else {
            return self.pair.sign(message);
        };
        let signature: p256::ecdsa::DerSignature = key.try_sign(message).map_err(|_| rcgen::Error::RemoteKeyError)?;
        Ok(signature.as_bytes().into())
    }
}
