//! Which servers to trust, by the rules of Go's TLS library, and so of kubectl and Helm.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::ParsedExtension;
use x509_parser::x509::X509Version;

#[derive(Clone, Debug)]
pub enum Trust {
    System,
    /// These certificates, and no others.
    Only(Vec<CertificateDer<'static>>),
    /// `roots` alone for this host. For any other, such as one that it redirects to, the system's too.
    ForHost {
        host: String,
        roots: Vec<CertificateDer<'static>>,
    },
    Anything,
}

/// A client certificate and its key, in PEM.
#[derive(Clone, PartialEq)]
pub struct Identity {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    provider: Arc<CryptoProvider>,
    /// Loading the system's certificates is slow, and a pod may have none.
    system: OnceLock<Result<rustls_platform_verifier::Verifier, Error>>,
}

pub fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    ensure!(!found.is_empty(), "it has no certificate in PEM form");
    Ok(found)
}

pub fn client_config(trust: Trust, identity: Option<&Identity>) -> Result<ClientConfig> {
    let provider = Arc::new(provider());
    let verifier = Verifier {
        trust,
        provider: provider.clone(),
        system: OnceLock::new(),
    };
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let Some(Identity { certificate, key }) = identity else {
        return Ok(builder.with_no_client_auth());
    };
    let chain = certificates(certificate).context("can't read the client certificate")?;
    let key = PrivateKeyDer::from_pem_slice(key).context("can't read the client certificate's key")?;
    // It is the server's to judge. rustls would parse it, and refuse one of X.509 version 1.
    let certified = CertifiedKey::new(chain, provider.key_provider.load_private_key(key)?);
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified))))
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it starts faster and is easier to build"
)]
pub fn provider() -> CryptoProvider {
    ring::default_provider()
}

fn parse<'c>(der: &'c CertificateDer<'_>) -> Option<X509Certificate<'c>> {
    x509_parser::parse_x509_certificate(der)
        .ok()
        .map(|(_, certificate)| certificate)
}

/// What Go asks of each certificate in a chain, the root included.
fn is_usable(certificate: &X509Certificate<'_>) -> bool {
    let is_for_servers = match certificate.extended_key_usage() {
        Ok(Some(usage)) => usage.value.any || usage.value.server_auth,
        Ok(None) => true,
        Err(_) => false,
    };
    let mut critical = certificate.extensions().iter().filter(|extension| extension.critical);
    is_for_servers
        && certificate.validity().is_valid()
        && !critical.any(|extension| {
            matches!(
                extension.parsed_extension(),
                ParsedExtension::UnsupportedExtension { .. }
            )
        })
}

fn may_sign(certificate: &X509Certificate<'_>) -> bool {
    let has_usage = certificate
        .key_usage()
        .is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()));
    is_usable(certificate) && has_usage && (certificate.is_ca() || certificate.version() == X509Version::V1)
}

/// rustls drops a root's own limit.
fn max_intermediates(root: &X509Certificate<'_>) -> usize {
    let limit = root
        .basic_constraints()
        .ok()
        .flatten()
        .and_then(|constraints| constraints.value.path_len_constraint);
    limit.map_or(usize::MAX, |limit| limit as usize)
}

/// Go accepts two things that rustls doesn't: a certificate that is itself a root, and one that is marked as a CA.
fn is_root_or_next_to_one(presented: &CertificateDer<'_>, roots: &[CertificateDer<'static>]) -> bool {
    let Some(leaf) = parse(presented).filter(is_usable) else {
        return false;
    };
    let is_issuer = |root: X509Certificate<'_>| {
        may_sign(&root)
            && matches!(root.name_constraints(), Ok(None))
            && root.subject() == leaf.issuer()
            && leaf.verify_signature(Some(root.public_key())).is_ok()
    };
    let signature = &leaf.signature_algorithm.algorithm;
    let is_weak = *signature == x509_parser::oid_registry::OID_PKCS1_SHA1WITHRSA
        || *signature == x509_parser::oid_registry::OID_SHA1_WITH_RSA;
    roots.iter().any(|root| root == presented)
        || (leaf.is_ca() && !is_weak && roots.iter().filter_map(parse).any(is_issuer))
}

impl Verifier {
    fn verify_with(&self, roots: &[CertificateDer<'static>], chain: Chain<'_>) -> Result<(), Error> {
        let parsed = ParsedCertificate::try_from(chain.leaf)?;
        if !is_root_or_next_to_one(chain.leaf, roots) {
            let mut outcome = Err(Error::InvalidCertificate(CertificateError::UnknownIssuer));
            let signers = chain
                .intermediates
                .iter()
                .filter(|der| parse(der).is_some_and(|it| may_sign(&it)));
            let signers: Vec<CertificateDer<'_>> = signers.cloned().collect();
            for root in roots {
                let Some(longest) = parse(root).filter(may_sign).map(|root| max_intermediates(&root)) else {
                    continue;
                };
                let mut anchor = RootCertStore::empty();
                anchor.add_parsable_certificates([root.clone()]);
                let (allowed, algorithms) = (
                    &signers[..longest.min(signers.len())],
                    self.provider.signature_verification_algorithms.all,
                );
                outcome = outcome.or_else(|_| {
                    verify_server_cert_signed_by_trust_anchor(&parsed, &anchor, allowed, chain.now, algorithms)
                });
            }
            outcome?;
        }
        verify_server_name(&parsed, chain.name)
    }

    fn verify_with_system(&self, chain: Chain<'_>) -> Result<(), Error> {
        let system = self
            .system
            .get_or_init(|| rustls_platform_verifier::Verifier::new(self.provider.clone()));
        let system = system
            .as_ref()
            .map_err(|_| Error::InvalidCertificate(CertificateError::UnknownIssuer))?;
        match system.verify_server_cert(chain.leaf, chain.intermediates, chain.name, &[], chain.now) {
            Err(_) if parse(chain.leaf).is_some_and(|leaf| leaf.is_ca()) => {
                self.verify_with(&rustls_native_certs::load_native_certs().certs, chain)
            }
            other => other.map(|_| ()),
        }
    }
}

/// What a server has presented.
#[derive(Clone, Copy)]
struct Chain<'c> {
    leaf: &'c CertificateDer<'c>,
    intermediates: &'c [CertificateDer<'c>],
    name: &'c ServerName<'c>,
    now: UnixTime,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let chain = Chain {
            leaf,
            intermediates,
            name,
            now,
        };
        match &self.trust {
            Trust::Anything => {}
            Trust::System => self.verify_with_system(chain)?,
            Trust::Only(roots) => self.verify_with(roots, chain)?,
            Trust::ForHost { host, roots } if name.to_str() == host.trim_matches(['[', ']']) => {
                self.verify_with(roots, chain)?
            }
            Trust::ForHost { roots, .. } => self
                .verify_with(roots, chain)
                .or_else(|_| self.verify_with_system(chain))?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if let Trust::Anything = self.trust {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, leaf, signed, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if let Trust::Anything = self.trust {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, leaf, signed, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
