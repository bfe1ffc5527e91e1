//! How objects are named, and how a fault in one is told.

use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};

/// Short names are stored inline, which matters with 100,000 Services.
pub type Name = compact_str::CompactString;

/// The namespace is empty for an object of the whole cluster.
#[derive(Debug, Default, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectName {
    pub namespace: Name,
    pub name: Name,
}

impl ObjectName {
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> ObjectName {
        ObjectName { namespace: namespace.into(), name: name.into() }
    }

    pub fn global(name: impl Into<Name>) -> ObjectName {
        ObjectName::new("", name)
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.namespace.is_empty() {
            write!(f, "{}/", Printable(&self.namespace))?;
        }
        Printable(&self.name).fmt(f)
    }
}

/// The kinds that the compiler reads, spelled as Kubernetes spells them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    Node,
    Namespace,
    Pod,
    Service,
    EndpointSlice,
    ServiceCIDR,
    NetworkPolicy,
    ClusterNetworkPolicy,
    IPAddressPool,
    L2Advertisement,
    BGPAdvertisement,
    BGPPeer,
    Community,
    Secret,
    PodPool,
    PodBlock,
    Ingress,
    IngressClass,
    GatewayClass,
    Gateway,
    HTTPRoute,
    GRPCRoute,
    ReferenceGrant,
    HTTPPolicy,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectRef {
    pub kind: Kind,
    #[serde(flatten)]
    pub name: ObjectName,
}

impl ObjectRef {
    pub fn new(kind: Kind, name: &ObjectName) -> ObjectRef {
        ObjectRef { kind, name: name.clone() }
    }

    /// Of an object of the whole cluster.
    pub fn global(kind: Kind, name: &str) -> ObjectRef {
        ObjectRef { kind, name: ObjectName::global(name) }
    }

    pub fn problem(self, reason: &str, cause: impl Into<String>, fix: impl Into<String>) -> Problem {
        Problem { object: self, reason: reason.into(), cause: cause.into(), fix: fix.into() }
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// An object, or a part of one, that was refused.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Problem {
    pub object: ObjectRef,
    /// One word in CamelCase; it becomes the reason of the Event.
    pub reason: Name,
    pub cause: String,
    pub fix: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}; {}", self.object, Printable(&self.cause), Printable(&self.fix))
    }
}

/// Shows someone else's text so that it can neither steer a terminal nor forge a log line.
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '"' | '\'' | '\\' => f.write_char(c),
            _ => write!(f, "{}", c.escape_debug()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_text_is_not() {
        assert_eq!(Printable("a\n\x1b[2J\u{202e}é\"").to_string(), r#"a\n\u{1b}[2J\u{202e}é""#);
    }
}
