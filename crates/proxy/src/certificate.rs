//! Certificates and keys as Secrets hold them.

use jiff::Timestamp;
use podwire_model::http::Certificate;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::prelude::{ASN1Time, GeneralName, parse_x509_certificate};

/// What clients still take in a handshake, with room for PEM's overhead.
const LARGEST_CHAIN: usize = 64 * 1024;

/// Of the first certificate in a chain.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CertificateFacts {
    /// Its DNS names, in lower case. They are someone else's text.
    pub names: Vec<String>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BadCertificate {
    #[error("tls.crt is larger than {} KiB", LARGEST_CHAIN / 1024)]
    TooLarge,
    #[error("tls.crt is not a chain of X.509 certificates in PEM")]
    Chain,
    #[error("tls.key is not an unencrypted private key in PEM")]
    Key,
    #[error("tls.key is none of RSA with 2048 to 4096 bits, ECDSA with P-256 or P-384, and Ed25519")]
    KeyType,
    #[error("tls.key is not the key of the first certificate in tls.crt")]
    Mismatch,
}

impl CertificateFacts {
    /// `host` is in lower case. A wildcard is covered by the same wildcard.
    pub fn covers(&self, host: &str) -> bool {
        let parent = host.split_once('.').map(|(_, parent)| parent);
        self.names
            .iter()
            .any(|name| name == host || name.strip_prefix("*.").is_some_and(|it| Some(it) == parent))
    }
}

/// Succeeds exactly if the proxy would serve the certificate. It serves an expired one too.
pub fn check_certificate(certificate: &Certificate) -> Result<CertificateFacts, BadCertificate> {
    facts(load(certificate)?.end_entity_cert().or(Err(BadCertificate::Chain))?)
}

pub fn read_chain(pem: &[u8]) -> Result<CertificateFacts, BadCertificate> {
    facts(chain(pem)?.first().ok_or(BadCertificate::Chain)?)
}

pub(crate) fn load(certificate: &Certificate) -> Result<CertifiedKey, BadCertificate> {
    let chain = chain(&certificate.chain)?;
    facts(chain.first().ok_or(BadCertificate::Chain)?)?;
    let key = PrivateKeyDer::from_pem_slice(&certificate.key).or(Err(BadCertificate::Key))?;
    let loaded = CertifiedKey::new(chain, any_supported_type(&key).or(Err(BadCertificate::KeyType))?);
    // rustls's own comparison refuses version 1 certificates, which `openssl x509 -req` still makes.
    let (_, first) = parse_x509_certificate(&loaded.cert[0]).or(Err(BadCertificate::Chain))?;
    if loaded.key.public_key().is_some_and(|key| key.as_ref() != first.public_key().raw) {
        return Err(BadCertificate::Mismatch);
    }
    Ok(loaded)
}

fn chain(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, BadCertificate> {
    if pem.len() > LARGEST_CHAIN {
        return Err(BadCertificate::TooLarge);
    }
    CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().or(Err(BadCertificate::Chain))
}

fn facts(der: &CertificateDer) -> Result<CertificateFacts, BadCertificate> {
    let (_, parsed) = parse_x509_certificate(der).or(Err(BadCertificate::Chain))?;
    let alternatives = parsed.subject_alternative_name().or(Err(BadCertificate::Chain))?;
    let names = alternatives.iter().flat_map(|it| &it.value.general_names).filter_map(|name| match name {
        GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
        _ => None,
    });
    // "Never" is written as the last second of 9999, which is a day more than a Timestamp holds.
    let time = |time: ASN1Time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX);
    let validity = parsed.validity();
    let (not_before, not_after) = (time(validity.not_before), time(validity.not_after));
    Ok(CertificateFacts { names: names.collect(), not_before, not_after })
}
