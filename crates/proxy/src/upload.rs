//! A request's body on its way to a backend. Its beginning is kept, so that it can be sent to another.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::StatusCode;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::Instant;

use crate::BoxError;
use crate::config::BUFFER;

/// A frame may hold on to a whole read buffer, however short it is.
const MOST_KEPT_FRAMES: usize = 8;

#[derive(Clone)]
pub(crate) struct Upload(Rc<RefCell<State>>);

/// Whose move it is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Awaits {
    Client,
    Backend,
    Nobody,
}

struct State {
    source: Incoming,
    length: Option<u64>,
    limit: u64,
    received: u64,
    /// Every frame so far, or nothing.
    kept: Option<Vec<Frame<Bytes>>>,
    ended: bool,
    fault: Option<StatusCode>,
    /// The only attempt that may still read.
    attempt: u8,
    progress: (Awaits, Instant),
}

/// The body of one attempt.
pub(crate) struct Sending {
    upload: Option<Upload>,
    attempt: u8,
    frames: usize,
}

impl Upload {
    pub fn new(source: Incoming) -> Upload {
        Upload(Rc::new(RefCell::new(State {
            length: source.size_hint().exact(),
            source,
            limit: u64::MAX,
            received: 0,
            kept: Some(Vec::new()),
            ended: false,
            fault: None,
            attempt: 0,
            progress: (Awaits::Backend, Instant::now()),
        })))
    }

    /// As the client announced it.
    pub fn length(&self) -> Option<u64> {
        self.0.borrow().length
    }

    /// False if it is announced to be longer.
    pub fn limit_to(&self, bytes: u64) -> bool {
        self.0.borrow_mut().limit = bytes;
        self.length().is_none_or(|length| length <= bytes)
    }

    /// What the client did wrong.
    pub fn fault(&self) -> Option<StatusCode> {
        self.0.borrow().fault
    }

    /// And since when.
    pub fn awaits(&self) -> (Awaits, Instant) {
        self.0.borrow().progress
    }

    pub fn can_repeat(&self) -> bool {
        self.0.borrow().kept.is_some()
    }
}

impl State {
    fn poll_client(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Poll::Ready(next) = Pin::new(&mut self.source).poll_frame(cx) else {
            if self.progress.0 != Awaits::Client {
                self.progress = (Awaits::Client, Instant::now());
            }
            return Poll::Pending;
        };
        let frame = next.transpose().inspect_err(|_| self.fault = Some(StatusCode::BAD_REQUEST))?;
        self.received += frame.as_ref().and_then(Frame::data_ref).map_or(0, |data| data.len() as u64);
        if self.received > self.limit {
            self.fault = Some(StatusCode::PAYLOAD_TOO_LARGE);
            return Poll::Ready(Some(Err("the request's body is too large".into())));
        }
        self.ended = frame.as_ref().is_none_or(Frame::is_trailers) || self.source.is_end_stream();
        // hyper checks this too. Bytes beyond the length would be a request of their own to the backend.
        if self.length.is_some_and(|length| self.received > length || self.ended && self.received < length) {
            self.fault = Some(StatusCode::BAD_REQUEST);
            return Poll::Ready(Some(Err("the request's body is not of its length".into())));
        }
        match (&mut self.kept, &frame) {
            (Some(kept), Some(frame)) if kept.len() < MOST_KEPT_FRAMES && self.received <= BUFFER as u64 => {
                kept.push(copy(frame));
            }
            (kept, Some(_)) => *kept = None,
            (_, None) => {}
        }
        Poll::Ready(frame.map(Ok))
    }
}

fn copy(frame: &Frame<Bytes>) -> Frame<Bytes> {
    match frame.trailers_ref() {
        Some(trailers) => Frame::trailers(trailers.clone()),
        None => Frame::data(frame.data_ref().cloned().unwrap_or_default()),
    }
}

impl Sending {
    /// Starts from the beginning, and cuts off the attempt before.
    pub fn new(upload: Option<&Upload>) -> Sending {
        let attempt = upload.map_or(0, |upload| {
            let mut state = upload.0.borrow_mut();
            state.attempt += 1;
            state.progress = (Awaits::Backend, Instant::now());
            state.attempt
        });
        Sending { upload: upload.cloned(), attempt, frames: 0 }
    }
}

impl Body for Sending {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let Some(upload) = &this.upload else { return Poll::Ready(None) };
        let mut state = upload.0.borrow_mut();
        if state.attempt != this.attempt {
            return Poll::Ready(Some(Err("the request went to another backend".into())));
        }
        let next = match state.kept.as_ref().and_then(|kept| kept.get(this.frames)) {
            Some(frame) => Some(Ok(copy(frame))),
            None if state.ended => None,
            None => ready!(state.poll_client(cx)),
        };
        this.frames += 1;
        let done = state.ended && state.kept.as_ref().is_none_or(|kept| this.frames >= kept.len());
        state.progress = (if done { Awaits::Nobody } else { Awaits::Backend }, Instant::now());
        drop(state);
        if done {
            this.upload = None;
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.upload.is_none()
    }

    /// The headers give the length.
    fn size_hint(&self) -> SizeHint {
        if self.is_end_stream() { SizeHint::with_exact(0) } else { SizeHint::default() }
    }
}
