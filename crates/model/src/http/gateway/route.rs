//! HTTPRoutes and GRPCRoutes, which differ only in how they are written.

use serde::{Deserialize, Serialize};

use super::Fault;
use crate::http::{HeaderEdits, HostPattern, Match, Redirect};
use crate::{Name, ObjectName, ObjectRef};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub origin: ObjectRef,
    /// Seconds since 1970.
    pub created: i64,
    /// Only those that are Gateways.
    pub parents: Vec<Parent>,
    /// `Any` if it names none, and so empty only if none is valid.
    pub hosts: Vec<HostPattern>,
    pub rules: Vec<Rule>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parent {
    pub gateway: ObjectName,
    /// A status must repeat the reference as it was written.
    pub names_namespace: bool,
    pub section: Option<Name>,
    pub port: Option<u16>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    /// Never empty. One that cannot be read is widened, so it takes at least what was meant.
    pub matches: Vec<(Rank, Match)>,
    pub request_headers: HeaderEdits,
    pub redirect: Option<Redirect>,
    pub backends: Vec<Backend>,
    /// It asks for what podwire cannot do, so its requests are refused.
    pub closed: Option<Fault>,
}

/// Of a match as it was written. The greater goes first.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    pub exact: bool,
    pub pattern: bool,
    /// The length of the path, or of the gRPC service as one.
    pub path: usize,
    /// One for an HTTP method, or the length of a gRPC method.
    pub method: usize,
    pub headers: usize,
    pub query: usize,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backend {
    pub weight: u32,
    /// A Service and its port.
    pub target: Result<(ObjectName, u16), Fault>,
}

impl Route {
    pub fn services(&self) -> impl Iterator<Item = &ObjectName> {
        let backends = self.rules.iter().flat_map(|rule| &rule.backends);
        backends.filter_map(|backend| backend.target.as_ref().ok()).map(|(service, _)| service)
    }
}
