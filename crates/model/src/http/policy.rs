//! Policy by HTTP method and path: the resource, the guards that it is compiled to, and their judge.

mod briefing;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::briefing::{Briefing, Dispatch, Incident};
use crate::gates::{Id, Outcome, PolicyTables};
use crate::labels::Selector;
use crate::policy::Peer;
use crate::{Family, Kind, Name, ObjectName, ObjectRef};

/// Where the kernel hands connections to the guard. On loopback, so that no pod can dial it.
pub fn guard_address(family: Family) -> SocketAddr {
    const PORT: u16 = 10458;
    match family {
        Family::V4 => (Ipv4Addr::LOCALHOST, PORT).into(),
        Family::V6 => (Ipv6Addr::LOCALHOST, PORT).into(),
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HttpPolicy {
    pub name: ObjectName,
    /// Within its own namespace.
    pub pods: Selector,
    /// Absent where they could not be read. Every TCP port of the pods is then closed.
    pub ports: Option<Vec<TcpPort>>,
    pub rules: Vec<HttpRule>,
}

impl HttpPolicy {
    pub fn reference(&self) -> ObjectRef {
        ObjectRef { kind: Kind::HTTPPolicy, name: self.name.clone() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum TcpPort {
    Number(u16),
    Named(Name),
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HttpRule {
    /// Its place in the manifest's list, from zero.
    pub index: usize,
    /// Empty for any client.
    pub peers: Vec<Peer>,
    pub requests: Requests,
}

/// Those with one of the methods and one of the paths. An empty list matches all.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requests {
    pub methods: Vec<Name>,
    pub paths: Vec<PathRule>,
}

/// As [`super::normalise`] gives it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum PathRule {
    Exact(String),
    /// Of whole segments. Has no final slash, so it is empty for every path.
    Prefix(String),
}

impl Requests {
    pub fn include(&self, method: &str, path: &str) -> bool {
        let has_path = |rule: &PathRule| match rule {
            PathRule::Exact(exact) => path == exact,
            PathRule::Prefix(prefix) => path
                .strip_prefix(prefix.as_str())
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/')),
        };
        (self.methods.is_empty() || self.methods.iter().any(|it| it == method))
            && (self.paths.is_empty() || self.paths.iter().any(has_path))
    }
}

/// `GET, HEAD on /healthz, /api/...`
impl fmt::Display for Requests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let paths = self.paths.iter().map(|path| match path {
            PathRule::Exact(exact) => exact.clone(),
            PathRule::Prefix(prefix) => format!("{prefix}/..."),
        });
        let or = |list: String, all: &str| if list.is_empty() { all.into() } else { list };
        let (methods, paths) = (self.methods.join(", "), paths.collect::<Vec<_>>().join(", "));
        write!(f, "{} on {}", or(methods, "any method"), or(paths, "any path"))
    }
}

/// What the policies that select one port of a pod allow there. All else is denied.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guard {
    pub port: u16,
    /// Also those without a rule.
    pub policies: Vec<ObjectRef>,
    pub permits: Vec<Arc<Permit>>,
    /// The requests that it denies are reported and let through.
    pub audit: bool,
}

/// A rule, with its clients as groups and blocks of the [`PolicyTables`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permit {
    pub policy: ObjectRef,
    pub index: usize,
    pub clients: Vec<Clients>,
    pub requests: Requests,
}

/// `HTTPPolicy shop/api rules[0]`
impl fmt::Display for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} rules[{}]", self.policy, self.index)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Clients {
    Anyone,
    Group(Id),
    Block(Id),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HttpRuling<'a> {
    pub outcome: Outcome,
    pub guard: &'a Guard,
    /// The first that allows the request.
    pub permit: Option<&'a Permit>,
}

impl PolicyTables {
    /// Of a TCP port, after Service translation.
    pub fn guard(&self, server: SocketAddr) -> Option<&Guard> {
        self.subjects.get(&server.ip())?.guards.iter().find(|guard| guard.port == server.port())
    }

    pub fn guarded_ports(&self) -> impl Iterator<Item = SocketAddr> {
        self.subjects.iter().flat_map(|(&address, subject)| {
            subject.guards.iter().map(move |guard| SocketAddr::new(address, guard.port))
        })
    }

    /// The guard's rules that are for this client.
    pub fn permits_for<'a>(&self, guard: &'a Guard, client: IpAddr) -> impl Iterator<Item = &'a Permit> {
        let has = move |clients: &Clients| match clients {
            Clients::Anyone => true,
            Clients::Group(id) => {
                self.groups.get(id).is_some_and(|it| it.members_at(client).next().is_some())
            }
            Clients::Block(id) => self.blocks.get(id).is_some_and(|it| it.contains(client)),
        };
        guard.permits.iter().map(|permit| &**permit).filter(move |permit| permit.clients.iter().any(has))
    }

    /// Absent for a port that has no guard. `path` is as [`super::normalise`] gives it.
    ///
    /// The pod itself and its own node never meet the guard, so callers do not ask about them.
    pub fn judge_request(
        &self,
        client: IpAddr,
        server: SocketAddr,
        method: &str,
        path: &str,
    ) -> Option<HttpRuling<'_>> {
        let guard = self.guard(server)?;
        let permit = self.permits_for(guard, client).find(|permit| permit.requests.include(method, path));
        let outcome = match permit {
            Some(_) => Outcome::Allowed,
            None if guard.audit => Outcome::Audited,
            None => Outcome::Denied,
        };
        Some(HttpRuling { outcome, guard, permit })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_of_whole_segments_and_all_is_case_sensitive() {
        let paths = vec![PathRule::Prefix("/api".into()), PathRule::Exact("/up".into())];
        let requests = Requests { methods: vec!["GET".into()], paths };
        for path in ["/api", "/api/", "/api/a/b", "/up"] {
            assert!(requests.include("GET", path), "{path}");
        }
        for path in ["/", "/apis", "/api%2Fa", "/api;a", "/API", "/up/"] {
            assert!(!requests.include("GET", path), "{path}");
        }
        assert!(!requests.include("get", "/api") && !requests.include("HEAD", "/api"));
        assert_eq!(requests.to_string(), "GET on /api/..., /up");
    }
}
