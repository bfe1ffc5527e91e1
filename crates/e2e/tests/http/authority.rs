//! Issues certificates, and makes clients that trust no others.

use std::sync::Arc;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    pub trust: Arc<ClientConfig>,
}

impl Authority {
    pub fn new() -> Result<Authority> {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(DnType::CommonName, "the tests' authority");
        let issuer = CertifiedIssuer::self_signed(parameters, KeyPair::generate()?)?;
        let mut roots = RootCertStore::empty();
        roots.add(issuer.der().clone())?;
        #[allow(deprecated, reason = "for having no post-quantum key exchange")]
        let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let mut trust = builder
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        // A resumed session would show the certificate of the first.
        trust.resumption = rustls::client::Resumption::disabled();
        Ok(Authority { issuer, trust: trust.into() })
    }

    /// With a new key each time.
    pub fn secret(&self, namespace: &str, name: &str, hosts: &[&str]) -> Result<Value> {
        let key = KeyPair::generate()?;
        let parameters = CertificateParams::new(Vec::from_iter(hosts.iter().map(|host| host.to_string())))?;
        Ok(json!({
            "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls",
            "metadata": {"name": name, "namespace": namespace},
            "stringData": {"tls.crt": parameters.signed_by(&key, &self.issuer)?.pem(), "tls.key": key.serialize_pem()},
        }))
    }
}
