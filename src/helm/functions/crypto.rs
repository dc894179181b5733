//! Digests, password hashes and encryption.

use aes::Aes256;
use anyhow::{Context, Result, anyhow, ensure};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use data_encoding::BASE64;
use hmac::{Hmac, KeyInit, Mac};
use rand::RngExt;
use sha2::{Digest, Sha256, Sha512};

use super::{Call, Function, function};
use crate::helm::template::value::Value;

/// What a deliberately slow operation counts for against the limit on steps.
pub const SLOW_STEPS: usize = 300_000;

pub const FUNCTIONS: &[Function] = &[
    function("sha1sum", 1..=1, |c| {
        Ok(hex::encode(sha1::Sha1::digest(c.bytes(0)?)).into())
    }),
    function("sha256sum", 1..=1, |c| {
        Ok(hex::encode(Sha256::digest(c.bytes(0)?)).into())
    }),
    function("sha512sum", 1..=1, |c| {
        Ok(hex::encode(Sha512::digest(c.bytes(0)?)).into())
    }),
    function("adler32sum", 1..=1, |c| {
        Ok(adler2::adler32_slice(c.bytes(0)?).to_string().into())
    }),
    function("bcrypt", 1..=1, |c| Ok(bcrypt(c, 0)?.into())),
    function("htpasswd", 2..=2, |c| {
        ensure!(!c.text(0)?.contains(':'), "a user name can't contain `:`");
        Ok(format!("{}:{}", c.text(0)?, bcrypt(c, 1)?).into())
    }),
    function("encryptAES", 2..=2, |c| {
        if c.bytes(1)?.is_empty() {
            return Ok("".into());
        }
        let iv: [u8; 16] = c.host.random()?.random();
        let cipher = cbc::Encryptor::<Aes256>::new(&aes_key(c)?.into(), &iv.into());
        Ok(BASE64
            .encode(&[&iv[..], &cipher.encrypt_padded_vec::<Pkcs7>(c.bytes(1)?)].concat())
            .into())
    }),
    function("decryptAES", 2..=2, |c| {
        let bytes = BASE64.decode(c.bytes(1)?)?;
        if bytes.is_empty() {
            return Ok("".into());
        }
        let (iv, body) = bytes.split_first_chunk::<16>().context("the text is too short")?;
        let plain = cbc::Decryptor::<Aes256>::new(&aes_key(c)?.into(), iv.into()).decrypt_padded_vec::<Pkcs7>(body);
        plain
            .map(Value::from_bytes)
            .map_err(|_| anyhow!("the password is wrong"))
    }),
    function("derivePassword", 5..=5, derive_password),
];

fn bcrypt(call: &mut Call<'_, '_>, index: usize) -> Result<String> {
    call.host.spend(SLOW_STEPS)?;
    ensure!(call.bytes(index)?.len() <= 72, "bcrypt takes at most 72 bytes");
    let hash = bcrypt::hash_with_salt(call.bytes(index)?, 10, call.host.random()?.random())?;
    Ok(hash.format_for_version(bcrypt::Version::TwoA))
}

fn aes_key(call: &Call<'_, '_>) -> Result<[u8; 32]> {
    let password = call.bytes(0)?;
    Ok(std::array::from_fn(|index| password.get(index).copied().unwrap_or(0)))
}

/// The Master Password algorithm, whose templates and alphabets these are.
fn derive_password(call: &mut Call<'_, '_>) -> Result<Value> {
    call.host.spend(SLOW_STEPS)?;
    let templates: Vec<&str> = match call.text(1)? {
        "maximum" => "anoxxxxxxxxxxxxxxxxx axxxxxxxxxxxxxxxxxno",
        "long" => {
            "CvcvnoCvcvCvcv CvcvCvcvnoCvcv CvcvCvcvCvcvno CvccnoCvcvCvcv CvccCvcvnoCvcv CvccCvcvCvcvno CvcvnoCvccCvcv \
             CvcvCvccnoCvcv CvcvCvccCvcvno CvcvnoCvcvCvcc CvcvCvcvnoCvcc CvcvCvcvCvccno CvccnoCvccCvcv CvccCvccnoCvcv \
             CvccCvccCvcvno CvcvnoCvccCvcc CvcvCvccnoCvcc CvcvCvccCvccno CvccnoCvcvCvcc CvccCvcvnoCvcc CvccCvcvCvccno"
        }
        "medium" => "CvcnoCvc CvcCvcno",
        "short" => "Cvcn",
        "basic" => "aaanaaan aannaaan aaannaaa",
        "pin" => "nnnn",
        other => return Ok(format!("cannot find password template {other}").into()),
    }
    .split(' ')
    .collect();
    let scoped = |text: &[u8]| {
        [
            b"com.lyndir.masterpassword",
            &(text.len() as u32).to_be_bytes()[..],
            text,
        ]
        .concat()
    };
    let mut key = [0; 64];
    scrypt::scrypt(
        call.bytes(2)?,
        &scoped(call.bytes(3)?),
        &scrypt::Params::new(15, 8, 2)?,
        &mut key,
    )?;
    let mac = Hmac::<Sha256>::new_from_slice(&key)?.chain_update(scoped(call.bytes(4)?));
    let seed = mac
        .chain_update(u32::try_from(call.int(0)?)?.to_be_bytes())
        .finalize()
        .into_bytes();
    let letters = templates[usize::from(seed[0]) % templates.len()]
        .chars()
        .zip(&seed[1..])
        .map(|(class, byte)| {
            let alphabet: &[u8] = match class {
                'C' => b"BCDFGHJKLMNPQRSTVWXYZ",
                'v' => b"aeiou",
                'c' => b"bcdfghjklmnpqrstvwxyz",
                'a' => b"AEIOUaeiouBCDFGHJKLMNPQRSTVWXYZbcdfghjklmnpqrstvwxyz",
                'n' => b"0123456789",
                'o' => b"@&%?,=[]_:-+*$#!'^~;()/.",
                _ => b"AEIOUaeiouBCDFGHJKLMNPQRSTVWXYZbcdfghjklmnpqrstvwxyz0123456789!@#$%^&*()",
            };
            char::from(alphabet[usize::from(*byte) % alphabet.len()])
        });
    Ok(letters.collect::<String>().into())
}
