//! HTTP from outside: the objects that describe it, and the routes that they are compiled to.
//!
//! The proxy and diagnosis both find a request's route with [`HttpTables::route`].

mod certificate;
pub mod gateway;
mod hosts;
pub mod ingress;
pub mod options;
mod path;
pub mod policy;
mod resource;
mod route;
mod shared_map;
mod site;

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

pub use self::certificate::{BadCertificate, Certificate};
pub use self::hosts::{HostPattern, Hosts, host_name};
pub use self::path::{BadPath, decoded, normalise, other_readings};
pub use self::resource::Resource;
pub use self::route::*;
pub use self::shared_map::SharedMap;
pub use self::site::Site;
use crate::{Name, ObjectName, ObjectRef, Printable, Problem};

/// Where the process listens for Ingresses, behind the ports 80 and 443 of its Service.
pub const HTTP_PORT: u16 = 8080;
pub const TLS_PORT: u16 = 8443;

/// A clone copies no route, host or backend, so that each version can be handed to the proxy whole.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct HttpTables {
    /// By the port that the process listens on.
    pub listeners: BTreeMap<u16, Listener>,
    pub sites: HashMap<Door, Hosts<Arc<Site>>>,
    /// From an Ingress that has only a default backend, for what no Ingress's site takes.
    pub default_route: Option<Arc<Route>>,
    /// By server name. Where none fits, an Ingress gets the default and a Gateway no handshake.
    pub certificates: HashMap<Door, Hosts<Arc<Certificate>>>,
    pub default_certificate: Option<Arc<Certificate>>,
    /// The endpoints that get new requests, sorted. Apart from the routes, because they change more often.
    pub backends: SharedMap<BackendKey, Arc<[SocketAddr]>>,
    pub problems: Arc<BTreeMap<ObjectRef, Vec<Problem>>>,
}

/// Routes that share an address.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Door {
    Ingress,
    /// A Gateway's listeners on one port.
    Gateway(ObjectName, u16),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listener {
    pub door: Door,
    pub tls: bool,
    /// What clients dial.
    pub public_port: u16,
}

/// One port of a Service.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BackendKey {
    pub service: ObjectName,
    pub port: BackendPort,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum BackendPort {
    Number(u16),
    Name(Name),
}

impl fmt::Display for BackendPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            BackendPort::Number(number) => number.fmt(f),
            BackendPort::Name(name) => Printable(name).fmt(f),
        }
    }
}

impl HttpTables {
    /// The most specific host comes first. None means 404.
    pub fn route(&self, door: &Door, request: &impl Request) -> Option<&Arc<Route>> {
        let route = self.route_as_written(door, request)?;
        // Many servers take `/admin%2Fx` or `/admin;a/x` for `/admin/x`, which no more open route may lead to.
        let agrees = |path: &String| {
            self.route_as_written(door, &WithPath(request, path)).is_some_and(|it| Arc::ptr_eq(route, it))
        };
        other_readings(request.path()).iter().all(agrees).then_some(route)
    }

    fn route_as_written(&self, door: &Door, request: &impl Request) -> Option<&Arc<Route>> {
        for site in self.sites.get(door).into_iter().flat_map(|hosts| hosts.matching(request.host())) {
            let found = site.route(request);
            match keeper(site.routes_among_patterns(), request.path(), found).or(found) {
                None if site.falls_through => {}
                None => break,
                route => return route,
            }
        }
        self.default_route.as_ref().filter(|_| *door == Door::Ingress)
    }

    /// `server_name` is empty when the client sent none.
    pub fn certificate(&self, door: &Door, server_name: &str) -> Option<&Arc<Certificate>> {
        let named = self.certificates.get(door).and_then(|hosts| hosts.matching(server_name).next());
        named.or(self.default_certificate.as_ref().filter(|_| *door == Door::Ingress))
    }
}

struct WithPath<'a, R>(&'a R, &'a str);

impl<R: Request> Request for WithPath<'_, R> {
    fn host(&self) -> &str {
        self.0.host()
    }

    fn path(&self) -> &str {
        self.1
    }

    fn method(&self) -> &str {
        self.0.method()
    }

    fn query(&self) -> &str {
        self.0.query()
    }

    fn header(&self, name: &str) -> Option<&[u8]> {
        self.0.header(name)
    }
}
