//! One connection to a backend, and one request over it.

use std::cell::Cell;
use std::error::Error as _;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::time::Duration;

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Request, Response, StatusCode, Uri, Version};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::TokioIo;
use podwire_model::http::BackendProtocol;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Failure, Patience};
use crate::body::{Body, Download, Source};
use crate::client::Local;
use crate::config::{BUFFER, STREAM_WINDOW, STREAMS};
use crate::hop;
use crate::inbound::Inbound;
use crate::tunnel::Tunnel;
use crate::upload::{Awaits, Sending, Upload};

/// The connection closes when this is dropped and its responses have ended.
pub(crate) enum Link {
    Http1(http1::SendRequest<Sending>),
    Http2 {
        sender: http2::SendRequest<Sending>,
        tls: bool,
        /// At once, as the backend last said.
        most_streams: Rc<Cell<usize>>,
    },
}

impl Link {
    /// `io` is already secured if `protocol` says so.
    pub async fn open(
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        protocol: BackendProtocol,
    ) -> Result<Link, Failure> {
        if protocol.http2 {
            let mut builder = http2::Builder::new(Local);
            builder
                .max_header_list_size(BUFFER as u32)
                .max_send_buf_size(BUFFER)
                .initial_stream_window_size(STREAM_WINDOW)
                // So that slow clients cannot starve the others who share the connection.
                .initial_connection_window_size(STREAMS * STREAM_WINDOW);
            let (sender, mut connection) =
                builder.handshake(TokioIo::new(io)).await.or(Err(Failure::Unreachable))?;
            let most_streams = Rc::new(Cell::new(STREAMS as usize));
            let told = most_streams.clone();
            spawn_local(poll_fn(move |cx| {
                told.set(connection.current_max_send_streams().clamp(1, STREAMS as usize));
                Pin::new(&mut connection).poll(cx)
            }));
            Ok(Link::Http2 { sender, tls: protocol.tls, most_streams })
        } else {
            let mut builder = http1::Builder::new();
            builder.max_buf_size(BUFFER).title_case_headers(true);
            let (sender, connection) =
                builder.handshake(TokioIo::new(io)).await.or(Err(Failure::Unreachable))?;
            spawn_local(connection.with_upgrades());
            Ok(Link::Http1(sender))
        }
    }

    pub fn is_closed(&self) -> bool {
        match self {
            Link::Http1(sender) => sender.is_closed(),
            Link::Http2 { sender, .. } => sender.is_closed(),
        }
    }

    /// Another handle, if the connection takes several requests at once.
    pub fn share(&self) -> Option<Link> {
        match self {
            Link::Http1(_) => None,
            Link::Http2 { sender, tls, most_streams } => {
                Some(Link::Http2 { sender: sender.clone(), tls: *tls, most_streams: most_streams.clone() })
            }
        }
    }

    /// Returns when the response's head is there. After a failure, `request` is fit for another attempt
    /// if [`Failure::allows_repeating`] says so.
    pub async fn forward(
        &mut self,
        request: &mut Inbound,
        patience: Patience,
    ) -> Result<Response<Body>, Failure> {
        let upload = request.body.as_ref();
        let response = match self {
            Link::Http1(sender) => {
                if !sender.is_ready() {
                    timeout(patience.send, sender.ready())
                        .await
                        .or(Err(Failure::Silent))?
                        .or(Err(Failure::Unsent))?;
                }
                let sent = sender.try_send_request(for_http1(request));
                await_head(pin!(sent), upload, patience).await
            }
            Link::Http2 { sender, tls, .. } => {
                let sent = sender.try_send_request(for_http2(request, *tls)?);
                await_head(pin!(sent), upload, patience).await
            }
        };
        relay(response?, request, patience.read)
    }
}

/// The framing comes from what will be sent, never from what a client, filter or route wrote.
fn outbound(inbound: &Inbound) -> Request<Sending> {
    let mut request = Request::new(Sending::new(inbound.body.as_ref()));
    *request.method_mut() = inbound.method.clone();
    let headers = request.headers_mut();
    *headers = inbound.headers.clone();
    headers.remove(TRANSFER_ENCODING);
    let announced = headers.remove(CONTENT_LENGTH).map(|_| 0);
    if let Some(length) = inbound.body.as_ref().map_or(announced, Upload::length) {
        headers.insert(CONTENT_LENGTH, length.into());
    }
    if inbound.takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    request
}

fn for_http1(inbound: &Inbound) -> Request<Sending> {
    let mut request = outbound(inbound);
    *request.uri_mut() = inbound.target.clone();
    let headers = request.headers_mut();
    if inbound.body.as_ref().is_some_and(|body| body.length().is_none()) {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if let Some(upgrade) = &inbound.upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, upgrade.protocol.clone());
    }
    if !headers.contains_key(HOST) {
        *request.version_mut() = Version::HTTP_10;
    }
    request
}

fn for_http2(inbound: &Inbound, tls: bool) -> Result<Request<Sending>, Failure> {
    const BAD: Failure = Failure::Client(StatusCode::BAD_REQUEST);
    let mut request = outbound(inbound);
    let host = request.headers_mut().remove(HOST).ok_or(BAD)?;
    let mut uri = inbound.target.clone().into_parts();
    uri.scheme = Some(if tls { Scheme::HTTPS } else { Scheme::HTTP });
    uri.authority = Some(Authority::try_from(host.as_bytes()).or(Err(BAD))?);
    *request.uri_mut() = Uri::from_parts(uri).or(Err(BAD))?;
    *request.version_mut() = Version::HTTP_2;
    Ok(request)
}

async fn await_head(
    mut sent: impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Sending>>>> + Unpin,
    upload: Option<&Upload>,
    patience: Patience,
) -> Result<Response<Incoming>, Failure> {
    let Some(upload) = upload else {
        return timeout(patience.read, sent).await.or(Err(Failure::Silent))?.map_err(classify);
    };
    loop {
        let (deadline, failure) = match upload.awaits() {
            (Awaits::Client, since) => {
                (since + patience.client, Failure::Client(StatusCode::REQUEST_TIMEOUT))
            }
            (Awaits::Backend, since) => (since + patience.send, Failure::Silent),
            (Awaits::Nobody, since) => (since + patience.read, Failure::Silent),
        };
        let now = Instant::now();
        if deadline <= now {
            return Err(upload.fault().map_or(failure, Failure::Client));
        }
        // The move may pass to someone with less time.
        let soonest = now + patience.client.min(patience.send).min(patience.read);
        if let Ok(result) = timeout_at(deadline.min(soonest), &mut sent).await {
            return match upload.fault() {
                Some(status) => Err(Failure::Client(status)),
                None => result.map_err(classify),
            };
        }
    }
}

fn classify(failed: TrySendError<Request<Sending>>) -> Failure {
    let error = failed.error();
    // Both promise that the backend has not acted on the request.
    let declined = error.source().and_then(|it| it.downcast_ref::<h2::Error>()).is_some_and(|it| {
        let reason = if it.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
        it.is_remote() && it.reason() == Some(reason)
    });
    match failed.message() {
        Some(_) => Failure::Unsent,
        None if declined => Failure::Unsent,
        None if error.is_parse() => Failure::Malformed,
        None => Failure::Broken,
    }
}

fn relay(
    mut response: Response<Incoming>,
    request: &mut Inbound,
    patience: Duration,
) -> Result<Response<Body>, Failure> {
    let upgraded = match response.status() {
        StatusCode::SWITCHING_PROTOCOLS => {
            let client = request.upgrade.take().ok_or(Failure::Malformed)?.client;
            let protocol = response.headers_mut().remove(UPGRADE).ok_or(Failure::Malformed)?;
            Some((protocol, Tunnel { client, backend: hyper::upgrade::on(&mut response), patience }))
        }
        _ => None,
    };
    let (mut head, body) = response.into_parts();
    head.version = Version::HTTP_11;
    hop::strip(&mut head.headers).or(Err(Failure::Malformed))?;
    let source = match upgraded {
        Some((protocol, tunnel)) => {
            head.headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
            head.headers.insert(UPGRADE, protocol);
            Source::Tunnel(Box::new(tunnel))
        }
        None => Source::Backend(Download::new(body, request.body.take(), patience)),
    };
    Ok(Response::from_parts(head, source.into()))
}
