//! HTTP/1.1 towards a backend, driven by the task of the client that waits for it.
//!
//! hyper's client would do, but it runs a task for each connection, and the channels to and from that
//! task cost a fifth of a small request. The parser is the same.

use std::cell::RefCell;
use std::io::Write;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Bytes, BytesMut};
use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, Method, Response, StatusCode};
use hyper::body::{Body, Frame};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use super::Failure;
use super::decode::{self, Framing};
use crate::config::BUFFER;
use crate::forwarded::Introduction;
use crate::inbound::Inbound;
use crate::upload::Sending;

/// The room for an ordinary message, and the most that an idle connection keeps.
const SMALL: usize = 4096;

pub(crate) trait Io: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Io for T {}

pub(crate) struct Connection {
    pub io: Box<dyn Io>,
    pub input: BytesMut,
    output: Vec<u8>,
    /// Of `output`.
    written: usize,
}

/// Where a connection lies between requests. It comes back only if both messages were whole.
#[derive(Clone)]
pub(crate) struct Berth(Rc<RefCell<Option<Box<Connection>>>>);

/// One request and its response. Dropping it before their end closes the connection.
pub(crate) struct Exchange {
    connection: Option<Box<Connection>>,
    /// Absent if the connection is not fit for another request.
    berth: Option<Berth>,
    /// Absent once all is sent, or the backend takes no more.
    sending: Option<Sending>,
    chunked: bool,
    asks_for_head: bool,
    reached_backend: bool,
    framing: Framing,
    /// The body has outgrown the small buffer.
    large: bool,
}

impl Berth {
    pub fn new(io: impl Io + 'static) -> Berth {
        let connection =
            Connection { io: Box::new(io), input: BytesMut::new(), output: Vec::new(), written: 0 };
        Berth(Rc::new(RefCell::new(Some(Box::new(connection)))))
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_none()
    }

    /// A backend that has closed, or has said something unasked, is of no further use. This costs no
    /// system call while nothing has come.
    pub fn is_closed(&self) -> bool {
        let mut cx = Context::from_waker(Waker::noop());
        let mut connection = self.0.borrow_mut();
        connection.take_if(|it| it.poll_fill(&mut cx, SMALL).is_ready());
        connection.is_none()
    }

    pub fn begin(&self, request: &Inbound) -> Result<Exchange, Failure> {
        let mut connection = self.0.take().ok_or(Failure::Unsent)?;
        let chunked = request.body.as_ref().is_some_and(|body| body.length().is_none());
        write_head(request, chunked, &mut connection.output);
        Ok(Exchange {
            connection: Some(connection),
            berth: Some(self.clone()),
            sending: Some(Sending::new(request.body.as_ref())),
            chunked,
            asks_for_head: request.method == Method::HEAD,
            reached_backend: false,
            framing: Framing::UntilClose,
            large: false,
        })
    }
}

/// `Method`, `Uri` and `HeaderMap` admit no byte that could end a line.
fn write_head(request: &Inbound, chunked: bool, out: &mut Vec<u8>) {
    let target = request.target.path_and_query().map_or("/", |it| it.as_str());
    // Only HTTP/1.0 may leave the host out.
    let version =
        if chunked || request.headers.contains_key(HOST) { " HTTP/1.1\r\n" } else { " HTTP/1.0\r\n" };
    for part in [request.method.as_str(), " ", target, version] {
        out.extend_from_slice(part.as_bytes());
    }
    for (name, value) in request.headers.iter().filter(|(name, _)| !is_framing(name)) {
        write_field(name, value.as_bytes(), out);
    }
    for (name, value) in request.introduction.iter().flat_map(Introduction::fields) {
        out.extend_from_slice(name.1.as_bytes());
        write_value(value, out);
    }
    if chunked {
        out.extend_from_slice(b"Transfer-Encoding: chunked\r\n");
    } else if let Some(length) = request.length() {
        write_field(&CONTENT_LENGTH, itoa::Buffer::new().format(length).as_bytes(), out);
    }
    if request.takes_trailers {
        out.extend_from_slice(b"TE: trailers\r\n");
    }
    if let Some(upgrade) = &request.upgrade {
        for part in [b"Connection: upgrade\r\nUpgrade: ", upgrade.protocol.as_bytes(), b"\r\n"] {
            out.extend_from_slice(part);
        }
    }
    out.extend_from_slice(b"\r\n");
}

fn is_framing(name: &HeaderName) -> bool {
    name == CONTENT_LENGTH || name == TRANSFER_ENCODING
}

/// With capitals, which careless servers depend on.
fn write_field(name: &HeaderName, value: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(name.as_str().as_bytes());
    for word in out[start..].split_mut(|&byte| byte == b'-') {
        word.iter_mut().take(1).for_each(u8::make_ascii_uppercase);
    }
    write_value(value, out);
}

fn write_value(value: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(b": ");
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}

impl Connection {
    /// False at the end. Many servers end TLS without its closing alert.
    fn poll_fill(&mut self, cx: &mut Context<'_>, room: usize) -> Poll<Result<bool, Failure>> {
        self.input.reserve(room);
        Poll::Ready(match ready!(pin!(self.io.read_buf(&mut self.input)).poll(cx)) {
            Ok(length) => Ok(length > 0),
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Ok(false),
            Err(_) => Err(Failure::Broken),
        })
    }
}

impl Exchange {
    /// Sends what can be sent now.
    fn send(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        let (Some(connection), Some(body)) = (&mut self.connection, &mut self.sending) else { return Ok(()) };
        let Connection { io, output, written, .. } = &mut **connection;
        let outcome = loop {
            while output.len() < SMALL && !body.is_end_stream() {
                let Poll::Ready(next) = Pin::new(&mut *body).poll_frame(cx) else { break };
                let frame = next.transpose().or(Err(Failure::Client(StatusCode::BAD_REQUEST)))?;
                write_frame(frame, self.chunked, body.is_end_stream(), output);
            }
            if output.is_empty() {
                break Pin::new(io).poll_flush(cx).map_ok(|()| body.is_end_stream());
            }
            match Pin::new(&mut *io).poll_write(cx, &output[*written..]) {
                Poll::Ready(Ok(0)) => break Poll::Ready(Err(std::io::ErrorKind::WriteZero.into())),
                Poll::Ready(Ok(length)) => *written += length,
                other => break other.map_ok(|_| false),
            }
            self.reached_backend = true;
            if *written == output.len() {
                output.clear();
                *written = 0;
            }
        };
        match outcome {
            Poll::Ready(Ok(true)) => self.sending = None,
            Poll::Ready(Err(_)) if !self.reached_backend => return Err(Failure::Unsent),
            // A backend that refuses the body may have said why.
            Poll::Ready(Err(_)) => (self.sending, self.berth) = (None, None),
            Poll::Ready(Ok(false)) | Poll::Pending => {}
        }
        Ok(())
    }

    /// Informational responses are passed over. The final one takes the memory of `spent`, the request's
    /// headers, and hyper then uses it for the client's next request.
    pub fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        spent: &mut HeaderMap,
    ) -> Poll<Result<Response<()>, Failure>> {
        self.send(cx)?;
        let connection = self.connection.as_mut().ok_or(Failure::Broken)?;
        loop {
            let interim = |status: StatusCode| matches!(status.as_u16(), 100 | 102..200);
            let spare = |status| if interim(status) { HeaderMap::new() } else { std::mem::take(spent) };
            match decode::head(&mut connection.input, spare)? {
                Some(head) if interim(head.status()) => {}
                Some(mut head) => {
                    self.framing = Framing::of(&mut head, self.asks_for_head)?;
                    self.berth.take_if(|_| !decode::keeps_alive(&head));
                    self.return_if_done();
                    return Poll::Ready(Ok(head));
                }
                None if ready!(connection.poll_fill(cx, SMALL))? => {}
                None => return Poll::Ready(Err(Failure::Broken)),
            }
        }
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Failure>> {
        self.send(cx)?;
        while let (Some(connection), false) = (&mut self.connection, self.framing == Framing::Done) {
            if let Some(frame) = self.framing.next(&mut connection.input)? {
                self.return_if_done();
                return Poll::Ready(Ok(Some(frame)));
            }
            let room = if self.large { BUFFER / 2 } else { SMALL };
            if self.framing != Framing::Done && !ready!(connection.poll_fill(cx, room))? {
                if self.framing != Framing::UntilClose {
                    return Poll::Ready(Err(Failure::Broken));
                }
                (self.framing, self.berth) = (Framing::Done, None);
            }
            self.large |= connection.input.len() >= SMALL;
        }
        self.return_if_done();
        Poll::Ready(Ok(None))
    }

    /// How much of the body is to come, if that is known.
    pub fn remaining(&self) -> Option<u64> {
        match self.framing {
            Framing::Done => Some(0),
            Framing::Length(length) => Some(length),
            _ => None,
        }
    }

    pub fn into_connection(self) -> Option<Box<Connection>> {
        self.connection
    }

    fn return_if_done(&mut self) {
        if self.framing == Framing::Done
            && self.sending.is_none()
            && let Some(berth) = self.berth.take()
            && let Some(mut connection) = self.connection.take().filter(|it| it.input.is_empty())
        {
            connection.output.shrink_to(SMALL);
            if self.large {
                connection.input = BytesMut::new();
            }
            berth.0.replace(Some(connection));
        }
    }
}

/// Under a length, [`Sending`] sees to it that the frames add up to it.
fn write_frame(frame: Option<Frame<Bytes>>, chunked: bool, last: bool, out: &mut Vec<u8>) {
    let data = frame.as_ref().and_then(Frame::data_ref).map_or(&[][..], |data| data);
    if !chunked {
        return out.extend_from_slice(data);
    }
    if !data.is_empty() {
        let _ = write!(out, "{:x}\r\n", data.len());
        out.extend_from_slice(data);
        out.extend_from_slice(b"\r\n");
    }
    // Without trailers: they have passed no check, and some servers take them for headers.
    if last {
        out.extend_from_slice(b"0\r\n\r\n");
    }
}
