//! Certificates and keys as Secrets hold them. The proxy, the compiler and diagnosis all judge them here.

use std::fmt;

use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::prelude::{GeneralName, parse_x509_certificate};

use self::BadCertificate::{Chain, Key, KeyType, Mismatch, TooLarge};
use crate::{ObjectName, facts};

/// What clients still take in a handshake, with room for PEM's overhead.
const LARGEST_CHAIN: usize = 64 * 1024;

/// PEM, as the Secret has it.
#[derive(Clone, PartialEq, Eq)]
pub struct Certificate {
    pub secret: ObjectName,
    pub chain: Vec<u8>,
    pub key: Vec<u8>,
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

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Certificate({})", self.secret)
    }
}

impl Certificate {
    /// What the proxy serves, also when it has expired. An RSA key takes a millisecond.
    pub fn load(&self) -> Result<CertifiedKey, BadCertificate> {
        Ok(self.parse(0)?.0)
    }

    /// Succeeds exactly if [`Certificate::load`] does. `now` is in seconds since 1970.
    pub fn facts(&self, now: i64) -> Result<facts::Certificate, BadCertificate> {
        Ok(self.parse(now)?.1)
    }

    fn parse(&self, read_at: i64) -> Result<(CertifiedKey, facts::Certificate), BadCertificate> {
        if self.chain.len() > LARGEST_CHAIN {
            return Err(TooLarge);
        }
        let chain: Vec<_> =
            CertificateDer::pem_slice_iter(&self.chain).collect::<Result<_, _>>().or(Err(Chain))?;
        let (_, first) = parse_x509_certificate(chain.first().ok_or(Chain)?).or(Err(Chain))?;
        let alternatives = first.subject_alternative_name().or(Err(Chain))?;
        let key = PrivateKeyDer::from_pem_slice(&self.key).or(Err(Key))?;
        let key = any_supported_type(&key).or(Err(KeyType))?;
        // rustls's own comparison refuses version 1 certificates, which `openssl x509 -req` still makes.
        if key.public_key().is_some_and(|key| key.as_ref() != first.public_key().raw) {
            return Err(Mismatch);
        }
        let names =
            alternatives.iter().flat_map(|it| &it.value.general_names).filter_map(|name| match name {
                GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
                _ => None,
            });
        let (not_before, not_after) =
            (first.validity().not_before.timestamp(), first.validity().not_after.timestamp());
        let facts = facts::Certificate { names: names.collect(), not_before, not_after, read_at };
        Ok((CertifiedKey::new(chain, key), facts))
    }
}
