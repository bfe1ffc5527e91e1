//! One connection to a backend, and one request over it.

use std::cell::Cell;
use std::error::Error as _;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TE, UPGRADE};
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Request, Response, StatusCode, Uri, Version};

use hyper::client::conn::{TrySendError, http2};
use hyper_util::rt::TokioIo;
use podwire_model::http::BackendProtocol;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout, timeout_at};

use super::http1::{Berth, Exchange};
use super::{Failure, Patience};
use crate::body::{Body, Download, Feed, Source};
use crate::client::Local;
use crate::config::{BUFFER, STREAM_WINDOW, STREAMS};
use crate::hop;
use crate::inbound::Inbound;
use crate::tunnel::Tunnel;
use crate::upload::{Awaits, Sending, Upload};

/// The connection closes when this is dropped and its responses have ended.
pub(crate) enum Link {
    Http1(Berth),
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
            Ok(Link::Http1(Berth::new(io)))
        }
    }

    pub fn is_closed(&self) -> bool {
        match self {
            Link::Http1(berth) => berth.is_closed(),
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

    /// Returns when the response's head is there, and may use up the request's headers. After a failure,
    /// `request` is fit for another attempt if [`Failure::allows_repeating`] says so.
    pub async fn forward(
        &mut self,
        request: &mut Inbound,
        patience: Patience,
    ) -> Result<Response<Body>, Failure> {
        match self {
            Link::Http1(berth) => {
                let mut exchange = berth.begin(request)?;
                let head = poll_fn(|cx| exchange.poll_head(cx, &mut request.headers));
                let head = await_head(head, request.body.as_ref(), patience).await?;
                if head.status() == StatusCode::SWITCHING_PROTOCOLS {
                    return switch(head, exchange, request, patience.read);
                }
                relay(head.map(|()| Feed::Http1(exchange)), request, patience.read)
            }
            Link::Http2 { sender, tls, .. } => {
                request.gather_headers();
                let sent = sender.try_send_request(for_http2(request, *tls)?);
                let sent = Box::pin(async { sent.await.map_err(classify) });
                let response = await_head(sent, request.body.as_ref(), patience).await?;
                relay(response.map(Feed::Http2), request, patience.read)
            }
        }
    }
}

fn for_http2(inbound: &Inbound, tls: bool) -> Result<Request<Sending>, Failure> {
    const BAD: Failure = Failure::Client(StatusCode::BAD_REQUEST);
    let mut headers = inbound.headers.clone();
    let host = headers.remove(HOST).ok_or(BAD)?;
    match inbound.length() {
        Some(length) => headers.insert(CONTENT_LENGTH, length.into()),
        None => headers.remove(CONTENT_LENGTH),
    };
    if inbound.takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    let mut uri = inbound.target.clone().into_parts();
    uri.scheme = Some(if tls { Scheme::HTTPS } else { Scheme::HTTP });
    uri.authority = Some(Authority::try_from(host.as_bytes()).or(Err(BAD))?);

    let mut request = Request::new(Sending::new(inbound.body.as_ref()));
    *request.method_mut() = inbound.method.clone();
    *request.uri_mut() = Uri::from_parts(uri).or(Err(BAD))?;
    *request.version_mut() = Version::HTTP_2;
    *request.headers_mut() = headers;
    Ok(request)
}

async fn await_head<T>(
    mut sent: impl Future<Output = Result<T, Failure>> + Unpin,
    upload: Option<&Upload>,
    patience: Patience,
) -> Result<T, Failure> {
    let Some(upload) = upload else {
        return timeout(patience.read, sent).await.or(Err(Failure::Silent))?;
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
            return upload.fault().map_or(result, |status| Err(Failure::Client(status)));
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
    response: Response<Feed>,
    request: &mut Inbound,
    patience: Duration,
) -> Result<Response<Body>, Failure> {
    let mut response =
        response.map(|feed| Source::Backend(Download::new(feed, request.body.clone(), patience)).into());
    *response.version_mut() = Version::HTTP_11;
    hop::strip(response.headers_mut()).or(Err(Failure::Malformed))?;
    Ok(response)
}

/// Only to a protocol that the client offered, none of which is HTTP.
fn switch(
    mut head: Response<()>,
    exchange: Exchange,
    request: &mut Inbound,
    patience: Duration,
) -> Result<Response<Body>, Failure> {
    let offer = request.upgrade.take().ok_or(Failure::Malformed)?;
    let backend = exchange.into_connection().ok_or(Failure::Malformed)?;
    let headers = head.headers_mut();
    let is_offered = |name: &[u8]| {
        !name.is_empty() && hop::tokens(offer.protocol.as_bytes()).any(|it| it.eq_ignore_ascii_case(name))
    };
    if !headers.get_all(UPGRADE).iter().flat_map(|it| hop::tokens(it.as_bytes())).all(is_offered) {
        return Err(Failure::Malformed);
    }
    let (client, protocol) = (offer.client, headers.remove(UPGRADE).ok_or(Failure::Malformed)?);
    hop::strip(headers).or(Err(Failure::Malformed))?;
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, protocol);
    *head.version_mut() = Version::HTTP_11;
    Ok(head.map(|()| Source::Tunnel(Box::new(Tunnel { client, backend, patience })).into()))
}
