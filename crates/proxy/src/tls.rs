//! TLS towards clients, with the certificate chosen by SNI at each handshake, and towards backends.

use std::sync::{Arc, Weak};
use std::{fmt, io};

use foldhash::HashMap;
use parking_lot::Mutex;
use podwire_model::ObjectName;
use podwire_model::http::{Certificate, Door, host_name};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{CipherSuite, ClientConfig, DigitallySignedStruct, ServerConfig, SignatureScheme};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::server::Shared;

/// Keys are parsed at their first handshake, so that new tables cost nothing here.
pub(crate) struct Keys {
    /// By where the certificate lies in memory.
    loaded: Mutex<HashMap<usize, Loaded>>,
    self_signed: Arc<CertifiedKey>,
}

struct Loaded {
    /// Keeps another certificate from getting the same place.
    source: Weak<Certificate>,
    key: Option<Arc<CertifiedKey>>,
}

impl Keys {
    pub fn new() -> io::Result<Keys> {
        let key = rcgen::KeyPair::generate().map_err(io::Error::other)?;
        let mut parameters =
            rcgen::CertificateParams::new(["ingress.local".into()]).map_err(io::Error::other)?;
        parameters.distinguished_name.push(rcgen::DnType::CommonName, "podwire default certificate");
        let chain = parameters.self_signed(&key).map_err(io::Error::other)?.pem().into();
        let certificate =
            Certificate { secret: ObjectName::default(), chain, key: key.serialize_pem().into() };
        Ok(Keys {
            loaded: Mutex::default(),
            self_signed: certificate.load().map_err(io::Error::other)?.into(),
        })
    }

    fn get(&self, certificate: &Arc<Certificate>) -> Option<Arc<CertifiedKey>> {
        let place = Arc::as_ptr(certificate).addr();
        if let Some(loaded) = self.loaded.lock().get(&place) {
            return loaded.key.clone();
        }
        let key = certificate.load().map(Arc::new);
        let key =
            key.inspect_err(|why| tracing::warn!("Secret {} is not served: {why}", certificate.secret)).ok();
        self.loaded.lock().insert(place, Loaded { source: Arc::downgrade(certificate), key: key.clone() });
        key
    }

    pub fn forget_unused(&self) {
        self.loaded.lock().retain(|_, loaded| loaded.source.strong_count() > 0);
    }
}

struct Resolver {
    shared: Arc<Shared>,
    door: Door,
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (tables, keys) = (self.shared.tables(), &self.shared.keys);
        let name = host_name(hello.server_name().unwrap_or_default());
        let named = tables.certificate(&self.door, &name).and_then(|it| keys.get(it));
        if named.is_some() || self.door != Door::Ingress {
            return named;
        }
        let default = tables.default_certificate.as_ref().and_then(|it| keys.get(it));
        Some(default.unwrap_or_else(|| keys.self_signed.clone()))
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.door.fmt(f)
    }
}

fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "for having no post-quantum key exchange, which the docs say")]
    let mut provider = ring::default_provider();
    // As strong as the key exchange, and faster than AES-256.
    provider.cipher_suites.sort_by_key(|it| it.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    provider.into()
}

pub(crate) fn acceptor(shared: Arc<Shared>, door: Door) -> Result<TlsAcceptor, rustls::Error> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(Resolver { shared, door }));
    config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
    config.ticketer = ring::Ticketer::new()?;
    Ok(Arc::new(config).into())
}

#[derive(Clone)]
pub(crate) struct Connectors {
    pub http1: TlsConnector,
    pub http2: TlsConnector,
}

impl Connectors {
    pub fn new() -> Result<Connectors, rustls::Error> {
        let http1 = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyServer))
            .with_no_client_auth();
        let mut http2 = http1.clone();
        http2.alpn_protocols = vec![b"h2".into()];
        Ok(Connectors { http1: Arc::new(http1).into(), http2: Arc::new(http2).into() })
    }
}

/// As in ingress-nginx: a pod's certificate rarely names its address, and an Ingress names no authority.
/// With any certificate accepted, a signature by its key would prove nothing.
#[derive(Debug)]
struct AnyServer;

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
