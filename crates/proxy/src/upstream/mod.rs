//! Backends: which endpoint gets a request, over which connection, and when another is tried.

mod balance;
mod decode;
pub(crate) mod http1;
mod link;
mod pool;

use std::net::SocketAddr;
use std::time::Duration;

use http::{Response, StatusCode};
use podwire_model::Name;
use podwire_model::http::BackendProtocol;
use podwire_model::http::options::Timeouts;
use smallvec::SmallVec;

pub(crate) use self::balance::Balancer;
pub(crate) use self::link::Link;
pub(crate) use self::pool::{Lease, Pool};
use crate::body::{Body, Source};
use crate::config::Limits;
use crate::inbound::Inbound;
use crate::worker::Worker;

const ATTEMPTS: usize = 4;
/// No server closes an idle connection this soon, so a request that cannot be repeated is safe on it.
const SURELY_OPEN: Duration = Duration::from_millis(500);

/// What a connection leads to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Peer {
    pub address: SocketAddr,
    pub protocol: BackendProtocol,
    /// For SNI. Endpoints get none.
    pub server_name: Option<Name>,
}

/// How long each party may be silent.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Patience {
    pub connect: Duration,
    pub send: Duration,
    pub read: Duration,
    pub client: Duration,
}

impl Patience {
    pub fn new(timeouts: Timeouts, limits: &Limits) -> Patience {
        let [connect, send, read] =
            [timeouts.connect, timeouts.send, timeouts.read].map(|it| Duration::from_secs(it.max(1).into()));
        Patience { connect, send, read, client: limits.stall }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Failure {
    NoEndpoint,
    Unreachable,
    ConnectTimeout,
    /// The backend closed or declined before it could have acted.
    Unsent,
    /// The backend closed or reset, and may have acted.
    Broken,
    Silent,
    Malformed,
    Client(StatusCode),
    Overloaded,
}

impl Failure {
    pub fn status(self) -> StatusCode {
        match self {
            Failure::NoEndpoint | Failure::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
            Failure::ConnectTimeout | Failure::Silent => StatusCode::GATEWAY_TIMEOUT,
            Failure::Client(status) => status,
            _ => StatusCode::BAD_GATEWAY,
        }
    }

    /// For the access log and the metrics.
    pub fn label(self) -> &'static str {
        match self {
            Failure::NoEndpoint => "no_endpoint",
            Failure::Unreachable => "connect_failed",
            Failure::ConnectTimeout => "connect_timeout",
            Failure::Unsent | Failure::Broken => "backend_closed",
            Failure::Silent => "backend_timeout",
            Failure::Malformed => "bad_response",
            Failure::Client(_) => "bad_request",
            Failure::Overloaded => "overloaded",
        }
    }

    /// Whether sending the request again cannot make it take effect twice.
    pub fn allows_repeating(self, request: &Inbound) -> bool {
        let harmless = match self {
            Failure::Unreachable | Failure::ConnectTimeout | Failure::Unsent => true,
            Failure::Broken => request.method.is_idempotent(),
            _ => false,
        };
        harmless && request.body.as_ref().is_none_or(|body| body.can_repeat())
    }
}

impl Worker {
    /// Sends the request to whom `choose` names, and asks it again for each further attempt.
    pub async fn send(
        &self,
        request: &mut Inbound,
        timeouts: Timeouts,
        mut choose: impl FnMut() -> Option<Peer>,
    ) -> Result<Response<Body>, Failure> {
        let patience = Patience::new(timeouts, &self.shared.limits);
        let repeatable = request.method.is_idempotent() && request.body.is_none();
        let mut idle_at_most = if repeatable { None } else { Some(SURELY_OPEN) };
        let mut unreachable = SmallVec::<[SocketAddr; 1]>::new();
        let mut failure = Failure::NoEndpoint;
        for attempt in 0..ATTEMPTS {
            let Some(peer) = choose().filter(|peer| !unreachable.contains(&peer.address)) else { break };
            if attempt > 0 {
                self.tally.borrow_mut().retries += 1;
                // What happened to one idle connection has likely happened to all.
                idle_at_most = Some(Duration::ZERO);
            }
            let lease = match self.pool.reuse(&peer, idle_at_most) {
                Some(lease) => Ok(lease),
                None => Box::pin(self.pool.connect(&peer, patience.connect)).await,
            };
            failure = match lease {
                Ok(mut lease) => match lease.link().forward(request, patience).await {
                    Ok(mut response) => {
                        if let Source::Backend(download) = &mut response.body_mut().source {
                            download.lease = Some(lease);
                        }
                        return Ok(response);
                    }
                    Err(failure @ Failure::Client(_)) => failure,
                    Err(failure) => {
                        lease.retire();
                        failure
                    }
                },
                Err(failure) => {
                    self.balancer.shun(peer.address);
                    unreachable.push(peer.address);
                    failure
                }
            };
            if !failure.allows_repeating(request) {
                break;
            }
        }
        Err(failure)
    }
}
