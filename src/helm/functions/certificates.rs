//! `genCA` and its family.

use anyhow::{Context, Result};
use data_encoding::BASE64;
use rand::RngExt;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyUsagePurpose, SanType,
};

use super::call::wrong_type;
use super::crypto::SLOW_STEPS;
use super::keys::{self, Key};
use super::{Call, Function, function};
use crate::helm::template::value::Value;

pub const FUNCTIONS: &[Function] = &[
    function("genPrivateKey", 1..=1, |c| {
        c.host.spend(SLOW_STEPS * 4)?;
        Ok(keys::generate(c.text(0)?, &mut c.host.random()?)?.into())
    }),
    function("genCA genCAWithKey", 2..=3, |c| {
        let mut params = params(c, 1)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let key = key(c, 2)?;
        Ok(certificate(params.self_signed(&key)?.pem(), key.pem))
    }),
    function("genSelfSignedCert genSelfSignedCertWithKey", 4..=5, |c| {
        let key = key(c, 4)?;
        Ok(certificate(leaf_params(c)?.self_signed(&key)?.pem(), key.pem))
    }),
    function("genSignedCert genSignedCertWithKey", 5..=6, |c| {
        let Value::Record(authority) = c.get(4)? else {
            return Err(wrong_type("sprig.certificate", c.get(4)?));
        };
        let [(_, _, Value::Text(ca_certificate)), (_, _, Value::Text(ca_key))] = &authority.fields[..] else {
            return Err(wrong_type("sprig.certificate", c.get(4)?));
        };
        let issuer = Issuer::from_ca_cert_pem(ca_certificate, Key::parse(ca_key)?)?;
        let mut params = leaf_params(c)?;
        params.use_authority_key_identifier_extension = true;
        let key = key(c, 5)?;
        Ok(certificate(params.signed_by(&key, &issuer)?.pem(), key.pem))
    }),
    function("buildCustomCert", 2..=2, |c| {
        let decode = |index: usize| -> Result<String> {
            let text = String::from_utf8(BASE64.decode(c.text(index)?.replace(['\r', '\n'], "").as_bytes())?)?;
            pem::parse(&text).context("expected PEM").map(|_| text)
        };
        Ok(certificate(decode(0)?, decode(1)?))
    }),
];

fn certificate(certificate: String, key: String) -> Value {
    Value::record(
        "sprig.certificate",
        vec![("Cert", "Cert", certificate.into()), ("Key", "Key", key.into())],
    )
}

/// The key given at `index`, or a new one.
fn key(call: &mut Call<'_, '_>, index: usize) -> Result<Key> {
    call.host.spend(SLOW_STEPS)?;
    if index < call.arguments.len() {
        Key::parse(call.text(index)?)
    } else {
        Key::parse(&keys::generate_rsa::<{ crypto_bigint::U1024::LIMBS }>(
            &mut call.host.random()?,
        )?)
    }
}

fn params(call: &mut Call<'_, '_>, days_index: usize) -> Result<CertificateParams> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, call.text(0)?);
    params.serial_number = Some(call.host.random()?.random::<[u8; 16]>().to_vec().into());
    let now = call.host.seed.now.as_second();
    let end = now.saturating_add(call.int(days_index)?.saturating_mul(86_400)).max(0);
    params.not_before = time::OffsetDateTime::from_unix_timestamp(now)?;
    params.not_after = time::OffsetDateTime::from_unix_timestamp(end)?;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyEncipherment];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    Ok(params)
}

fn leaf_params(call: &mut Call<'_, '_>) -> Result<CertificateParams> {
    let mut params = params(call, 3)?;
    params.is_ca = IsCa::ExplicitNoCa;
    let items = |index: usize| {
        if call.get(index)?.is_nil() {
            Ok(&[][..])
        } else {
            call.list(index)
        }
    };
    for name in items(2)? {
        params
            .subject_alt_names
            .push(SanType::DnsName(name.printed()?.as_ref().try_into()?));
    }
    for address in items(1)? {
        params.subject_alt_names.push(SanType::IpAddress(
            address.printed()?.parse().context("error parsing ip")?,
        ));
    }
    Ok(params)
}
