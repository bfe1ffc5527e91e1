//! What an Ingress's annotations ask for. All text here has been checked to be fit for where it goes.

mod annotations;
mod template;
mod users;

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub use self::annotations::{Annotations, Finding, Objection, Place, TlsRedirect, Verdict};
pub use self::template::{Piece, Template, Url};
pub use self::users::{HashScheme, PasswordHash, Users};
use super::{Route, TextMatch};
use crate::{Name, ObjectName};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Options {
    /// In bytes.
    pub body_limit: Option<u64>,
    pub timeouts: Timeouts,
    pub redirect_to_tls: bool,
    /// Only clients in these ranges, and in none of `denied`, are served.
    pub allowed: Option<Arc<[IpNet]>>,
    pub denied: Arc<[IpNet]>,
    pub limits: Option<Box<RateLimits>>,
    pub cors: Option<Box<Cors>>,
    /// Where a request for `/` is sent.
    pub app_root: Option<Name>,
    /// With its status. No request reaches the backend.
    pub redirect: Option<Box<(u16, Url)>>,
    pub basic_auth: Option<Box<BasicAuth>>,
    pub external_auth: Option<Box<ExternalAuth>>,
    pub affinity: Option<Box<Affinity>>,
    #[serde(skip)]
    pub canary: Option<Box<Canary>>,
    /// Replaces the whole path.
    pub rewrite: Option<Template>,
    /// Set on the request. Names are in lower case.
    pub headers: Vec<(Name, String)>,
    /// The backend is spoken to with TLS if the client used it.
    pub tls_as_client: bool,
}

/// In seconds. Those for reading and sending are of silence, not of the whole exchange.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeouts {
    pub connect: u32,
    pub read: u32,
    pub send: u32,
}

/// For each client address, over all routes of the Ingress. Zero is no limit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RateLimits {
    pub per_second: u32,
    pub per_minute: u32,
    /// A client may be ahead of a rate by so many times that rate.
    pub burst_multiplier: u32,
    /// Requests in progress.
    pub connections: u32,
    pub exempt: Arc<[IpNet]>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cors {
    /// None allows all. They are in lower case, and a `*` in one stands for one label.
    pub origins: Option<Vec<Name>>,
    pub methods: String,
    pub headers: String,
    pub exposed: String,
    pub credentials: bool,
    pub max_age: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BasicAuth {
    pub secret: ObjectName,
    pub realm: String,
    #[serde(skip)]
    pub users: Users,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExternalAuth {
    pub url: Url,
    pub method: Name,
    /// Where a client goes instead of getting 401.
    pub signin: Option<Url>,
    /// The parameter of `signin` that says where the client was going. None if `signin` has it already.
    pub return_parameter: Option<Name>,
    /// Taken from the service's answer, and never from the client. In lower case.
    pub response_headers: Vec<Name>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Affinity {
    pub cookie: Name,
    /// None is the route's own.
    pub path: Option<Name>,
    /// Those that are the same for every client, each after `; `.
    pub attributes: String,
    /// Also without TLS.
    pub secure: bool,
    /// A client stays with the canary, or away from it.
    pub binds_canary: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Canary {
    pub rule: CanaryRule,
    pub route: Arc<Route>,
}

/// The first that has a say decides. The default takes no request.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CanaryRule {
    /// In lower case.
    pub header: Option<Name>,
    /// Without it, the header says `always` or `never`, like the cookie.
    pub header_value: Option<TextMatch>,
    pub cookie: Option<Name>,
    pub weight: u32,
    pub total: u32,
}

/// ingress-nginx's defaults.
impl Default for Options {
    fn default() -> Options {
        Options {
            body_limit: Some(1 << 20),
            timeouts: Timeouts { connect: 5, read: 60, send: 60 },
            redirect_to_tls: false,
            allowed: None,
            denied: Arc::default(),
            limits: None,
            cors: None,
            app_root: None,
            redirect: None,
            basic_auth: None,
            external_auth: None,
            affinity: None,
            canary: None,
            rewrite: None,
            headers: Vec::new(),
            tls_as_client: false,
        }
    }
}

impl Options {
    /// For a route that is not an Ingress's.
    pub fn plain() -> Options {
        Options { body_limit: None, ..Options::default() }
    }

    /// Whether the source ranges let this client in.
    pub fn admits(&self, client: IpAddr) -> bool {
        let holds = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&client));
        self.allowed.as_deref().is_none_or(holds) && !holds(&self.denied)
    }
}
