//! A certificate's names and dates, and whether the proxy can serve it with its key.

use podwire_model::facts::Certificate;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::prelude::{GeneralName, parse_x509_certificate};

/// The proxy's limit.
const LARGEST_CHAIN: usize = 64 * 1024;
const NO_CHAIN: &str = "tls.crt is not a chain of X.509 certificates in PEM";

pub fn read(chain: &[u8], key: &[u8]) -> Result<Certificate, &'static str> {
    if chain.len() > LARGEST_CHAIN {
        return Err("tls.crt is larger than 64 KiB");
    }
    let chain: Vec<_> = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>().or(Err(NO_CHAIN))?;
    let (_, first) = parse_x509_certificate(chain.first().ok_or(NO_CHAIN)?).or(Err(NO_CHAIN))?;
    let alternatives = first.subject_alternative_name().or(Err(NO_CHAIN))?;
    let key =
        PrivateKeyDer::from_pem_slice(key).or(Err("tls.key is not an unencrypted private key in PEM"))?;
    let key = any_supported_type(&key)
        .or(Err("tls.key is none of RSA with 2048 to 4096 bits, ECDSA with P-256 or P-384, and Ed25519"))?;
    if key.public_key().is_some_and(|key| key.as_ref() != first.public_key().raw) {
        return Err("tls.key is not the key of the first certificate in tls.crt");
    }
    let names = alternatives.iter().flat_map(|it| &it.value.general_names).filter_map(|name| match name {
        GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
        _ => None,
    });
    Ok(Certificate {
        names: names.collect(),
        not_before: first.validity().not_before.timestamp(),
        not_after: first.validity().not_after.timestamp(),
        read_at: jiff::Timestamp::now().as_second(),
    })
}
