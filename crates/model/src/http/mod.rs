//! HTTP from outside: the objects that describe it, and the routes that they are compiled to.
//!
//! The proxy and diagnosis both find a request's route with [`HttpTables::route`].

pub mod gateway;
mod hosts;
pub mod ingress;
pub mod options;
mod path;
pub mod policy;
mod resource;
mod route;
mod site;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::hosts::{HostPattern, Hosts, host_name};
pub use self::path::{BadPath, normalise};
pub use self::resource::Resource;
pub use self::route::*;
pub use self::site::Site;
use crate::{Name, ObjectName, ObjectRef, Problem};

/// Cloning shares all but the maps, so that each version can be handed to the proxy whole.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct HttpTables {
    /// By the port that the process listens on.
    pub listeners: BTreeMap<u16, Listener>,
    pub sites: HashMap<Door, Hosts<Arc<Site>>>,
    /// By server name. Where none fits, an Ingress gets the default and a Gateway no handshake.
    pub certificates: HashMap<Door, Hosts<Arc<Certificate>>>,
    pub default_certificate: Option<Arc<Certificate>>,
    /// The endpoints that get new requests, sorted. Apart from the routes, because they change more often.
    pub backends: HashMap<BackendKey, Arc<[SocketAddr]>>,
    pub problems: BTreeMap<ObjectRef, Vec<Problem>>,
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

/// PEM, as the Secret has it.
#[derive(Clone, PartialEq, Eq)]
pub struct Certificate {
    pub secret: ObjectName,
    pub chain: Vec<u8>,
    pub key: Vec<u8>,
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Certificate({})", self.secret)
    }
}

impl HttpTables {
    /// The most specific host comes first. None means 404.
    pub fn route(&self, door: &Door, request: &impl Request) -> Option<&Arc<Route>> {
        for site in self.sites.get(door)?.matching(request.host()) {
            let route = site.route(request);
            if route.is_some() || !site.falls_through {
                return route;
            }
        }
        None
    }

    /// `server_name` is empty when the client sent none.
    pub fn certificate(&self, door: &Door, server_name: &str) -> Option<&Arc<Certificate>> {
        let named = self.certificates.get(door).and_then(|hosts| hosts.matching(server_name).next());
        named.or(self.default_certificate.as_ref().filter(|_| *door == Door::Ingress))
    }
}
