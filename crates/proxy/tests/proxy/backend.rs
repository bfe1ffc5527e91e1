//! Backends: one that behaves, and one that a test plays by hand.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Map, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::client::{AnyBody, Wire};
use crate::harness::{provider, soon};

/// Speaks HTTP/1.1 and HTTP/2. It echoes the body under `/echo` and the bytes after an upgrade, and
/// otherwise describes the request. When dropped, it shuts down as a good server does.
pub struct Backend {
    pub address: SocketAddr,
    _running: watch::Sender<()>,
}

impl Backend {
    pub async fn start() -> Backend {
        Backend::with(false).await
    }

    pub async fn with(tls: bool) -> Backend {
        let Puppet { listener, address } = Puppet::start().await;
        let (_running, mut stopped) = watch::channel(());
        let tls = tls.then(acceptor);
        tokio::spawn(async move {
            loop {
                let (stream, from) = tokio::select! {
                    accepted = listener.accept() => accepted.unwrap(),
                    _ = stopped.changed() => return,
                };
                stream.set_nodelay(true).unwrap();
                let (ends, stopped) = ([from, address], stopped.clone());
                match &tls {
                    Some(tls) => tokio::spawn(serve(tls.accept(stream).await.unwrap(), ends, stopped)),
                    None => tokio::spawn(serve(stream, ends, stopped)),
                };
            }
        });
        Backend { address, _running }
    }
}

fn acceptor() -> TlsAcceptor {
    let made = rcgen::generate_simple_self_signed(["elsewhere".into()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let config =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
    let config = config.with_no_client_auth().with_single_cert(vec![made.cert.into()], key);
    Arc::new(config.unwrap()).into()
}

async fn serve(
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ends: [SocketAddr; 2],
    mut stopped: watch::Receiver<()>,
) {
    let builder = Builder::new(TokioExecutor::new());
    let service = service_fn(move |request| respond(request, ends));
    let mut connection = pin!(builder.serve_connection_with_upgrades(TokioIo::new(io), service));
    tokio::select! {
        _ = &mut connection => return,
        _ = stopped.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

async fn respond(mut request: Request<Incoming>, ends: [SocketAddr; 2]) -> hyper::Result<Response<AnyBody>> {
    let whole = |text: String| Full::new(Bytes::from(text)).map_err(|it: Infallible| match it {}).boxed();
    if let Some(protocol) = request.headers_mut().remove("upgrade") {
        tokio::spawn(async move {
            let (mut from, mut to) =
                tokio::io::split(TokioIo::new(hyper::upgrade::on(request).await.unwrap()));
            tokio::io::copy(&mut from, &mut to).await
        });
        let response =
            Response::builder().status(StatusCode::SWITCHING_PROTOCOLS).header("upgrade", protocol);
        return Ok(response.header("connection", "upgrade").body(whole(String::new())).unwrap());
    }
    let (head, body) = request.into_parts();
    if head.uri.path() == "/echo" {
        return Ok(Response::new(body.map_err(Into::into).boxed()));
    }
    let values = |name| {
        Vec::from_iter(head.headers.get_all(name).iter().map(|it| it.as_bytes().escape_ascii().to_string()))
    };
    let headers =
        Map::from_iter(head.headers.keys().map(|name| (name.to_string(), values(name).join("|").into())));
    let seen = json!({
        "from": ends[0], "backend": ends[1], "version": format!("{:?}", head.version), "headers": headers,
        "method": head.method.as_str(), "target": head.uri.to_string(),
        "body": String::from_utf8_lossy(&body.collect().await?.to_bytes()),
    });
    Ok(Response::new(whole(seen.to_string())))
}

pub struct Puppet {
    pub listener: TcpListener,
    pub address: SocketAddr,
}

impl Puppet {
    pub async fn start() -> Puppet {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Puppet { address: listener.local_addr().unwrap(), listener }
    }

    pub async fn accept(&self) -> Wire {
        Wire(soon(self.listener.accept()).await.unwrap().0)
    }

    /// A new connection, on which a request's head has been read.
    pub async fn asked(&self) -> Wire {
        let mut wire = self.accept().await;
        wire.head().await;
        wire
    }
}
