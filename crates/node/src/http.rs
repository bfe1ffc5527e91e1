//! Small HTTP servers whose answers need no waiting.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::StatusCode;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;
use tokio::task::{AbortHandle, JoinSet};

/// Anyone can reach the health ports, so connections are few, small and short.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 8192;
const CONNECTION_TIME: Duration = Duration::from_secs(10);

pub type Response = hyper::Response<Full<Bytes>>;

pub fn response(status: StatusCode, content_type: &'static str, body: String) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

pub fn verdict(healthy: bool) -> StatusCode {
    if healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

pub fn not_found() -> Response {
    response(StatusCode::NOT_FOUND, "text/plain", "not found\n".into())
}

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    TcpListener::from_std(socket.into())
}

/// On every address of both families, or of IPv4 where the kernel has no other.
pub fn listen_everywhere(port: u16) -> io::Result<TcpListener> {
    listen((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|_| listen((Ipv4Addr::UNSPECIFIED, port).into()))
}

/// Answers each path on the local addresses that `serves` accepts, until aborted.
pub fn serve(
    listener: TcpListener,
    serves: impl Fn(IpAddr) -> bool + Send + 'static,
    answer: impl Fn(&str) -> Response + Send + Sync + 'static,
) -> AbortHandle {
    let answer = Arc::new(answer);
    let accept = async move {
        let mut connections = JoinSet::new();
        let mut oldest_first = std::collections::VecDeque::<AbortHandle>::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            if !stream.local_addr().is_ok_and(|local| serves(local.ip().to_canonical())) {
                continue;
            }
            while connections.try_join_next().is_some() {}
            oldest_first.retain(|connection| !connection.is_finished());
            // The newcomer wins, so that idle connections cannot keep a probe out.
            if oldest_first.len() >= MAX_CONNECTIONS {
                oldest_first.pop_front().inspect(|oldest| oldest.abort());
            }
            let answer = answer.clone();
            let service = service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(answer(request.uri().path())))
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .max_buf_size(MAX_HEAD_BYTES)
                .serve_connection(TokioIo::new(stream), service);
            oldest_first.push_back(connections.spawn(tokio::time::timeout(CONNECTION_TIME, connection)));
        }
    };
    tokio::spawn(accept).abort_handle()
}
