//! What annotations do to a request and its response.

use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::sync::Arc;

use http::{HeaderMap, Response};
use podwire_model::http::{HttpTables, Route};

use crate::body::Body;
use crate::forwarded::Client;
use crate::inbound::Inbound;
use crate::worker::Worker;

/// What outlives a request. All threads share it.
#[derive(Default)]
pub(crate) struct Filters {}

/// A request that has its route and its forwarded headers.
pub(crate) struct Visit<'a> {
    pub worker: &'a Worker,
    pub tables: &'a HttpTables,
    pub route: &'a Arc<Route>,
    pub client: &'a Client,
    pub request: &'a mut Inbound,
}

/// Lets a request go on. It is dropped when the response, or the WebSocket, ends.
pub(crate) struct Passage {}

impl Filters {
    /// Asked for every request. Only if it holds is anything else here called.
    pub fn wanted(_route: &Route, _client: &Client) -> bool {
        false
    }

    pub async fn on_request(&self, _visit: Visit<'_>) -> ControlFlow<Response<Body>, Passage> {
        ControlFlow::Continue(Passage {})
    }

    /// Called with each new version of the tables.
    pub fn retain(&self, _tables: &HttpTables) {}
}

impl Passage {
    /// A route whose action is taken instead.
    pub fn route(&self) -> Option<&Arc<Route>> {
        None
    }

    /// The endpoint to use, unless it has just proved unreachable.
    pub fn endpoint(&self, _endpoints: &[SocketAddr]) -> Option<SocketAddr> {
        None
    }

    /// For the backend's response and the proxy's own alike. `endpoint` was the last to be tried.
    pub fn on_response(&mut self, _headers: &mut HeaderMap, _endpoint: Option<SocketAddr>) {}
}
