//! One client's connection, and the one to the server that stands for it.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONNECTION;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use hyper::body::Incoming;
use podwire_model::flow::HttpRequest;
use podwire_model::gates::{Outcome, PolicyTables};
use podwire_model::http::BackendProtocol;
use podwire_model::http::policy::Incident;
use tokio::net::TcpStream;
use tokio::sync::{Mutex, Notify};
use tokio::time::timeout;

use super::{Shared, sockets};
use crate::body::{Body, answer};
use crate::client::{self, Ending};
use crate::config::Limits;
use crate::inbound::Inbound;
use crate::linger::Lingering;
use crate::upstream::{Failure, Link, Patience};

/// How long a request may take is for its two ends to say.
const SILENCE: Duration = Duration::from_secs(24 * 3600);
const PATIENCE: Patience =
    Patience { connect: Duration::from_secs(10), send: SILENCE, read: SILENCE, client: SILENCE };
const IDLE: Duration = Duration::from_secs(3600);
/// With this many bytes of distinct paths, an HTTP/2 client is asked to go on with a new connection.
const MOST_REMEMBERED: usize = 64 * 1024;
/// What one costs besides its path.
const REMEMBERED_OVERHEAD: usize = 64;

pub(super) struct Session {
    client: SocketAddr,
    /// What the client dialled, after Service translation.
    server: SocketAddr,
    shared: Arc<Shared>,
    link: Mutex<Option<Link>>,
    allowed: RefCell<Allowed>,
    worn_out: Notify,
}

/// The requests that may still be in progress: over HTTP/1.1 the last, over HTTP/2 all.
#[derive(Default)]
struct Allowed {
    requests: foldhash::HashSet<(Method, Box<str>)>,
    bytes: usize,
}

impl Session {
    pub async fn run(stream: TcpStream, client: SocketAddr, shared: Arc<Shared>) {
        let Ok(server) = stream.local_addr() else { return };
        let Some(_seat) = shared.seats.take(client.ip(), server.ip()) else { return };
        let (link, allowed, worn_out) = Default::default();
        let session = Rc::new(Session { client, server, shared: shared.clone(), link, allowed, worn_out });
        let limits = Limits { idle: IDLE, stall: IDLE, ..Limits::default() };
        let handle = |request| session.clone().handle(request);
        tokio::select! {
            biased;
            () = session.revoked() => {}
            ending = client::serve(Lingering::new(stream), &limits, session.worn_out.notified(), handle) => {
                if ending == Ending::Malformed {
                    session.report(None, false);
                }
            }
        }
    }

    /// Returns at once for a connection to a port without a guard, such as the listener's own.
    async fn revoked(&self) {
        let revokes = |tables: &Arc<PolicyTables>| {
            let denied =
                |(method, path): &(Method, Box<str>)| self.judge(tables, method, path) == Outcome::Denied;
            tables.guard(self.server).is_none() || self.allowed.borrow().requests.iter().any(denied)
        };
        let _ = self.shared.tables.subscribe().wait_for(revokes).await;
    }

    fn judge(&self, tables: &PolicyTables, method: &Method, path: &str) -> Outcome {
        let ruling = tables.judge_request(self.client.ip(), self.server, method.as_str(), path);
        ruling.map_or(Outcome::Denied, |ruling| ruling.outcome)
    }

    async fn handle(self: Rc<Session>, request: Request<Incoming>) -> Response<Body> {
        let http2 = request.version() == Version::HTTP_2;
        let mut request = match Inbound::read(request) {
            Ok(request) => request,
            Err(status) => {
                self.report(None, false);
                let mut response = answer(status);
                if !http2 {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                return response;
            }
        };
        let (method, path) = (&request.method, request.target.path());
        let outcome = self.judge(&self.shared.tables.borrow(), method, path);
        if outcome != Outcome::Allowed {
            self.report(Some(HttpRequest::new(method.as_str(), path)), outcome == Outcome::Audited);
        }
        if outcome == Outcome::Denied {
            return answer(StatusCode::FORBIDDEN);
        }
        if !self.remember(method, path, http2) {
            return answer(StatusCode::SERVICE_UNAVAILABLE);
        }
        let response = match self.forward(&mut request, http2).await {
            // The server may just have closed a connection that was idle.
            Err(failure @ (Failure::Unsent | Failure::Broken)) if failure.allows_repeating(&request) => {
                self.forward(&mut request, http2).await
            }
            response => response,
        };
        response.unwrap_or_else(|failure| answer(failure.status()))
    }

    /// False for a client that has long ignored the request to go.
    fn remember(&self, method: &Method, path: &str, http2: bool) -> bool {
        let Allowed { requests, bytes } = &mut *self.allowed.borrow_mut();
        if !http2 {
            requests.clear();
        } else if *bytes > 4 * MOST_REMEMBERED {
            return false;
        }
        if requests.insert((method.clone(), path.into())) && http2 {
            *bytes += method.as_str().len() + path.len() + REMEMBERED_OVERHEAD;
            if *bytes > MOST_REMEMBERED {
                self.worn_out.notify_one();
            }
        }
        true
    }

    /// In the client's own version of HTTP.
    async fn forward(&self, request: &mut Inbound, http2: bool) -> Result<Response<Body>, Failure> {
        let mut link = {
            let mut kept = self.link.lock().await;
            let link = match kept.take().filter(|link| !link.is_closed()) {
                Some(link) => link,
                None => Box::pin(self.connect(http2)).await?,
            };
            *kept = link.share();
            link
        };
        let response = link.forward(request, PATIENCE).await;
        match &response {
            Ok(_) if !http2 => *self.link.lock().await = Some(link),
            Err(Failure::Unsent) => *self.link.lock().await = None,
            _ => {}
        }
        response
    }

    async fn connect(&self, http2: bool) -> Result<Link, Failure> {
        let dialled = timeout(PATIENCE.connect, sockets::dial(self.client.ip(), self.server)).await;
        let stream = dialled.or(Err(Failure::ConnectTimeout))?.or(Err(Failure::Unreachable))?;
        Link::open(stream, BackendProtocol { http2, tls: false }).await
    }

    fn report(&self, request: Option<HttpRequest>, audited: bool) {
        self.shared.incidents.note(Incident { client: self.client, server: self.server, request, audited });
    }
}
