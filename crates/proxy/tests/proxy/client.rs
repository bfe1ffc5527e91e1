//! Clients: one that behaves, and a bare socket.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::harness::{PLAIN, TLS, provider, soon};

type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub type AnyBody = BoxBody<Bytes, BoxError>;

/// One connection. It never reconnects.
pub enum Client {
    Http1(http1::SendRequest<AnyBody>),
    Http2(http2::SendRequest<AnyBody>),
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Answer {
    /// What a `Backend` saw.
    pub fn seen(&self) -> Value {
        assert_eq!(self.status, 200, "{:?}", self.body);
        serde_json::from_slice(&self.body).unwrap()
    }
}

impl Client {
    pub async fn plain() -> Client {
        Client::connect(false, false).await
    }

    pub async fn connect(http2: bool, tls: bool) -> Client {
        if !tls {
            return Client::over(Wire::to(PLAIN).await.0, http2).await;
        }
        let protocol = if http2 { "h2" } else { "http/1.1" };
        let stream = handshake(TLS, "web", protocol).await.unwrap();
        assert_eq!(stream.get_ref().1.alpn_protocol(), Some(protocol.as_bytes()));
        Client::over(stream, http2).await
    }

    pub async fn over(io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, http2: bool) -> Client {
        if http2 {
            let (sender, connection) =
                http2::handshake(TokioExecutor::new(), TokioIo::new(io)).await.unwrap();
            tokio::spawn(connection);
            Client::Http2(sender)
        } else {
            let (sender, connection) = http1::handshake(TokioIo::new(io)).await.unwrap();
            tokio::spawn(connection);
            Client::Http1(sender)
        }
    }

    /// The request has a whole URL.
    pub async fn send<B>(&mut self, request: Request<B>) -> hyper::Result<Response<Incoming>>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Sync + 'static,
    {
        let mut request = request.map(|body| body.map_err(Into::into).boxed());
        match self {
            Client::Http1(sender) => {
                let url = request.uri().clone();
                request.headers_mut().insert("host", url.authority().unwrap().as_str().parse().unwrap());
                *request.uri_mut() = url.path_and_query().unwrap().clone().into();
                sender.ready().await?;
                soon(sender.send_request(request)).await
            }
            Client::Http2(sender) => soon(sender.send_request(request)).await,
        }
    }

    pub async fn ask(&mut self, request: http::request::Builder, body: impl Into<Bytes>) -> Answer {
        let (head, body) =
            self.send(request.body(Full::new(body.into())).unwrap()).await.unwrap().into_parts();
        let body = soon(body.collect()).await.unwrap().to_bytes();
        Answer { status: head.status.as_u16(), headers: head.headers, body }
    }

    pub async fn get(&mut self, url: &str) -> Answer {
        self.ask(Request::get(url), "").await
    }
}

pub struct Wire(pub TcpStream);

impl Wire {
    pub async fn to(port: u16) -> Wire {
        let stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Wire(stream)
    }

    /// A new connection to the proxy that has sent `text`.
    pub async fn saying(text: impl AsRef<[u8]>) -> Wire {
        let mut wire = Wire::to(PLAIN).await;
        wire.say(text).await;
        wire
    }

    pub async fn websocket(host: &str) -> Wire {
        let request =
            format!("GET / HTTP/1.1\r\nHost: {host}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
        let mut wire = Wire::saying(request).await;
        let head = wire.head().await;
        assert!(head.starts_with("HTTP/1.1 101") && head.contains("Upgrade: websocket"), "{head}");
        wire
    }

    pub async fn say(&mut self, text: impl AsRef<[u8]>) {
        soon(self.0.write_all(text.as_ref())).await.unwrap();
    }

    pub async fn until(&mut self, end: &str) -> String {
        String::from_utf8(self.skip_past(end.as_bytes()).await).unwrap()
    }

    pub async fn skip_past(&mut self, end: &[u8]) -> Vec<u8> {
        let mut read = Vec::new();
        while !read.ends_with(end) {
            let byte = soon(self.0.read_u8()).await;
            read.push(byte.unwrap_or_else(|why| panic!("{why} after {}", read.escape_ascii())));
        }
        read
    }

    pub async fn head(&mut self) -> String {
        self.until("\r\n\r\n").await
    }

    pub async fn status(&mut self) -> u16 {
        self.head().await[9..12].parse().unwrap()
    }

    pub async fn expect_echo(&mut self) {
        self.say("are you there?").await;
        assert_eq!(self.until("?").await, "are you there?");
    }

    /// All until the other side closes or resets.
    pub async fn rest(&mut self) -> String {
        let mut read = Vec::new();
        let _ = soon(self.0.read_to_end(&mut read)).await;
        String::from_utf8_lossy(&read).into()
    }
}

/// `name` may be an address, which is not sent.
pub async fn handshake(port: u16, name: &str, protocol: &str) -> std::io::Result<TlsStream<TcpStream>> {
    let config =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
    let config = config.dangerous().with_custom_certificate_verifier(Arc::new(Trusting));
    let mut config = config.with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    let name = ServerName::try_from(name.to_string()).unwrap();
    soon(TlsConnector::from(Arc::new(config)).connect(name, Wire::to(port).await.0)).await
}

/// Takes any certificate whose key signs the handshake.
#[derive(Debug)]
struct Trusting;

fn algorithms() -> rustls::crypto::WebPkiSupportedAlgorithms {
    provider().signature_verification_algorithms
}

impl ServerCertVerifier for Trusting {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls12_signature(message, certificate, signed, &algorithms())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signed, &algorithms())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        algorithms().supported_schemes()
    }
}
