//! The resources of the Gateway API.

mod entrance;
mod route;
mod status;

use serde::{Deserialize, Serialize};

pub use self::entrance::*;
pub use self::route::*;
pub use self::status::*;
use super::HostPattern;
use crate::labels::Selector;
use crate::{Kind, Name, ObjectName, ObjectRef, Problem};

pub const GROUP: &str = "gateway.networking.k8s.io";
pub const CONTROLLER: &str = "podwire.io/ingress";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Resource {
    Class(GatewayClass, Stored),
    Gateway(Gateway, Stored),
    Route(Route, Stored),
    Grant(Grant),
}

/// What it takes to write an object's status. Apart from the rest, so that such a write compiles nothing.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    pub version: Name,
    pub generation: i64,
    /// As JSON text, which is a tenth of the size of a tree.
    pub status: String,
}

/// Becomes a [`Problem`] only if the object turns out to be podwire's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// As the Gateway API names it.
    pub reason: Name,
    pub cause: String,
    pub fix: String,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GatewayClass {
    pub name: Name,
    pub controller: Name,
    pub refused: Option<Fault>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gateway {
    pub name: ObjectName,
    /// Seconds since 1970.
    pub created: i64,
    pub class: Name,
    pub listeners: Vec<Listener>,
    /// None of it is served.
    pub refused: Option<Fault>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listener {
    pub name: Name,
    pub port: u16,
    /// Whether it is HTTPS or HTTP. Nothing for any other protocol.
    pub tls: Option<bool>,
    pub host: HostPattern,
    /// The first is served.
    pub certificates: Vec<ObjectName>,
    /// Those whose routes may attach.
    pub namespaces: Selector,
    /// Of the routes that may attach.
    pub kinds: Vec<Kind>,
    /// It is not served.
    pub refused: Option<Fault>,
    /// A certificate is not a Secret, so it is not served either.
    pub bad_certificate: Option<Fault>,
    /// It also allows kinds that podwire does not serve.
    pub bad_kinds: Option<Fault>,
}

/// A ReferenceGrant, without the kinds that podwire has no use for.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub name: ObjectName,
    /// With their namespace.
    pub from: Vec<(Kind, Name)>,
    /// With a name, or else all of the kind.
    pub to: Vec<(Kind, Option<Name>)>,
}

impl Resource {
    pub fn reference(&self) -> ObjectRef {
        let (kind, name) = match self {
            Resource::Class(class, _) => (Kind::GatewayClass, ObjectName::global(class.name.clone())),
            Resource::Gateway(gateway, _) => (Kind::Gateway, gateway.name.clone()),
            Resource::Route(route, _) => return route.origin.clone(),
            Resource::Grant(grant) => (Kind::ReferenceGrant, grant.name.clone()),
        };
        ObjectRef { kind, name }
    }

    /// Those that it names, whether or not it may use them.
    pub fn secrets(&self) -> Vec<ObjectName> {
        let Resource::Gateway(gateway, _) = self else { return Vec::new() };
        gateway.listeners.iter().flat_map(|listener| listener.certificates.clone()).collect()
    }
}

impl Fault {
    pub fn new(reason: &str, cause: impl Into<String>, fix: impl Into<String>) -> Fault {
        Fault { reason: reason.into(), cause: cause.into(), fix: fix.into() }
    }

    pub fn of(self, object: &ObjectRef) -> Problem {
        Problem { object: object.clone(), reason: self.reason, cause: self.cause, fix: self.fix }
    }
}

impl Grant {
    /// `to` is in the grant's namespace.
    pub fn permits(&self, from: &ObjectRef, kind: Kind, to: &str) -> bool {
        self.from.iter().any(|(kind, namespace)| *kind == from.kind && *namespace == from.name.namespace)
            && self.to.iter().any(|(it, name)| *it == kind && name.as_ref().is_none_or(|name| name == to))
    }
}
