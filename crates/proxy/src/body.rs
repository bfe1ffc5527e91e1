//! A response's body on its way to the client, and whatever must last as long as it does.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use tokio::time::{Instant, Sleep, sleep};

use crate::BoxError;
use crate::client::Busy;
use crate::record::Record;
use crate::tunnel::Tunnel;
use crate::upload::Upload;
use crate::upstream::http1::Exchange;
use crate::upstream::{Failure, Lease};

type Next = Option<Result<Frame<Bytes>, BoxError>>;

#[derive(Default)]
pub(crate) struct Body {
    pub source: Source,
    pub record: Option<Box<Record>>,
    pub busy: Option<Busy>,
}

#[derive(Default)]
pub(crate) enum Source {
    #[default]
    Empty,
    Fixed(Bytes),
    Backend(Download),
    /// Follows a 101, once hyper has let go of the connection.
    Tunnel(Box<Tunnel>),
}

pub(crate) enum Feed {
    Http1(Exchange),
    Http2(Incoming),
}

pub(crate) struct Download {
    feed: Feed,
    /// While it moves, the backend is not silent.
    upload: Option<Upload>,
    patience: Duration,
    silence: Option<Pin<Box<Sleep>>>,
    waiting: bool,
    pub lease: Option<Lease>,
}

/// The proxy's own answer. It tells nothing of the cluster.
pub(crate) fn answer(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(Body::default());
    *response.status_mut() = status;
    if status.as_u16() >= 300 && status != StatusCode::NOT_MODIFIED {
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        response.body_mut().source = Source::Fixed(format!("{status}\n").into());
    }
    response
}

impl From<Source> for Body {
    fn from(source: Source) -> Body {
        Body { source, record: None, busy: None }
    }
}

impl Download {
    pub fn new(feed: Feed, upload: Option<Upload>, patience: Duration) -> Download {
        Download { feed, upload, patience, silence: None, waiting: false, lease: None }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Failure>> {
        let next = match &mut self.feed {
            Feed::Http1(exchange) => exchange.poll_frame(cx),
            Feed::Http2(body) => {
                Pin::new(body).poll_frame(cx).map(|next| next.transpose().or(Err(Failure::Broken)))
            }
        };
        if next.is_ready() {
            self.waiting = false;
            return next;
        }
        let silence = self.silence.get_or_insert_with(|| Box::pin(sleep(self.patience)));
        if !std::mem::replace(&mut self.waiting, true) {
            silence.as_mut().reset(Instant::now() + self.patience);
        }
        loop {
            ready!(silence.as_mut().poll(cx));
            match self.upload.as_ref().map(|upload| upload.awaits().1 + self.patience) {
                Some(later) if later > Instant::now() => silence.as_mut().reset(later),
                _ => return Poll::Ready(Err(Failure::Silent)),
            }
        }
    }
}

impl Body {
    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        Poll::Ready(match &mut self.source {
            Source::Empty | Source::Tunnel(_) => None,
            Source::Fixed(bytes) => {
                Some(std::mem::take(bytes)).filter(|it| !it.is_empty()).map(Frame::data).map(Ok)
            }
            // An error makes hyper break the response off, so that the client cannot take it for whole.
            Source::Backend(download) => ready!(download.poll(cx)).transpose().map(|next| {
                next.map_err(|failure| {
                    self.record.iter_mut().for_each(|record| record.failure = Some(failure));
                    failure.label().into()
                })
            }),
        })
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Next> {
        let next = self.poll_source(cx);
        // The last frame too may have to wait for an HTTP/2 client's window.
        if let Some(busy) = &mut self.busy {
            busy.awaits_client(next.is_ready());
        }
        if let (Poll::Ready(Some(Ok(frame))), Some(record)) = (&next, &mut self.record) {
            record.bytes += frame.data_ref().map_or(0, |data| data.len() as u64);
        }
        next
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Empty | Source::Tunnel(_) => true,
            Source::Fixed(bytes) => bytes.is_empty(),
            Source::Backend(Download { feed: Feed::Http1(exchange), .. }) => exchange.remaining() == Some(0),
            Source::Backend(Download { feed: Feed::Http2(body), .. }) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Empty | Source::Tunnel(_) => SizeHint::with_exact(0),
            Source::Fixed(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Source::Backend(Download { feed: Feed::Http1(exchange), .. }) => {
                exchange.remaining().map_or_else(SizeHint::default, SizeHint::with_exact)
            }
            Source::Backend(Download { feed: Feed::Http2(body), .. }) => body.size_hint(),
        }
    }
}
