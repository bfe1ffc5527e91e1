//! What is known of a request. When it ends, in whatever way, it is logged and counted.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use http::header::{HOST, USER_AGENT};
use http::{HeaderValue, Request, StatusCode, Version};
use podwire_model::Kind;
use podwire_model::http::Route;

use crate::access_log::Line;
use crate::filters::Passage;
use crate::forwarded::Client;
use crate::upstream::Failure;
use crate::worker::Worker;

/// nginx's status for a client that left before the answer.
const CLIENT_LEFT: u16 = 499;

pub(crate) struct Record {
    worker: Rc<Worker>,
    began: Instant,
    /// Begun at once, since filters may change the request.
    line: Option<Line>,
    pub route: Option<Arc<Route>>,
    pub passage: Option<Box<Passage>>,
    /// The last that was tried.
    pub endpoint: Option<SocketAddr>,
    pub status: Option<StatusCode>,
    pub failure: Option<Failure>,
    /// Of the response's body.
    pub bytes: u64,
}

impl Record {
    pub fn begin<B>(worker: &Rc<Worker>, client: &Client, request: &Request<B>) -> Box<Record> {
        worker.requests.update(|count| count + 1);
        Box::new(Record {
            worker: worker.clone(),
            began: Instant::now(),
            line: worker.log.is_some().then(|| describe(client, request)),
            route: None,
            passage: None,
            endpoint: None,
            status: None,
            failure: None,
            bytes: 0,
        })
    }

    pub fn identify(&mut self, request_id: &[u8]) {
        if let Some(line) = &mut self.line {
            line.text("id", request_id);
        }
    }
}

/// The query is left out, because it often holds tokens.
fn describe<B>(client: &Client, request: &Request<B>) -> Line {
    let header = |name| request.headers().get(name).map_or(&b""[..], HeaderValue::as_bytes);
    let protocol = match request.version() {
        Version::HTTP_10 => "HTTP/1.0",
        Version::HTTP_2 => "HTTP/2",
        _ => "HTTP/1.1",
    };
    let mut line = Line::new();
    line.word("client", client.address_text.as_bytes());
    line.word("scheme", client.scheme().as_bytes());
    line.word("protocol", protocol.as_bytes());
    line.text("method", request.method().as_str().as_bytes());
    line.text("host", request.uri().authority().map_or(header(HOST), |it| it.as_str().as_bytes()));
    line.text("path", request.uri().path().as_bytes());
    line.text("agent", header(USER_AGENT));
    line
}

impl Drop for Record {
    fn drop(&mut self) {
        let took = self.began.elapsed();
        let status = self.status.map_or(CLIENT_LEFT, |it| it.as_u16());
        let origin = self.route.as_ref().map(|route| &route.origin);
        self.worker.requests.update(|count| count - 1);
        self.worker.tally.borrow_mut().request(origin, status, self.failure, self.bytes, took);

        let (Some(mut line), Some(log)) = (self.line.take(), &self.worker.log) else { return };
        line.number("status", status.into());
        line.number("bytes", self.bytes);
        line.number("micros", took.as_micros() as u64);
        if let Some(origin) = origin {
            match origin.kind {
                Kind::Ingress => line.word("kind", b"Ingress"),
                Kind::HTTPRoute => line.word("kind", b"HTTPRoute"),
                other => line.word("kind", other.to_string().as_bytes()),
            }
            line.text("namespace", origin.name.namespace.as_bytes());
            line.text("name", origin.name.name.as_bytes());
        }
        if let Some(endpoint) = self.endpoint {
            line.address("endpoint", endpoint);
        }
        if let Some(failure) = self.failure {
            line.word("error", failure.label().as_bytes());
        }
        log.borrow_mut().add(&line);
    }
}
