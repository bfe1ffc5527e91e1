//! What diagnosis knows of routes and HTTP policy. Of a Secret, that is never a key or a password.

use serde::{Deserialize, Serialize};

use crate::http::Resource;
use crate::http::ingress::{Ingress, IngressClass};
use crate::http::policy::HttpPolicy;
use crate::{ObjectName, Problem};

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Http {
    /// Of any class; by kind, then by name. No Secret is among them, and no header that a route sets has a value.
    pub resources: Vec<Resource>,
    /// Those that routes name, unless they are known to be absent.
    pub secrets: Vec<Secret>,
    /// Apart from the others, whose kinds an earlier podwire must know to open a bundle.
    pub problems: Vec<Problem>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Secret {
    pub name: ObjectName,
    /// Why it was not read. It may then be absent too. Already printable.
    pub unknown: Option<String>,
    /// If it has `tls.crt` and `tls.key`: the certificate, or why the proxy cannot use them.
    pub certificate: Option<Result<Certificate, String>>,
    /// If it has `auth`.
    pub logins: Option<Logins>,
}

/// The first of a chain. Times are in seconds since 1970.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate {
    /// In lower case.
    pub names: Vec<String>,
    pub not_before: i64,
    pub not_after: i64,
    /// Its dates are held against this, so that a bundle tells the same on any day.
    pub read_at: i64,
}

/// The lines of an htpasswd file.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Logins {
    pub any_usable: bool,
    pub unusable: u32,
}

impl Http {
    pub fn is_empty(&self) -> bool {
        *self == Http::default()
    }

    pub fn ingresses(&self) -> impl Iterator<Item = &Ingress> {
        self.resources.iter().filter_map(|it| if let Resource::Ingress(it) = it { Some(it) } else { None })
    }

    pub fn classes(&self) -> impl Iterator<Item = &IngressClass> {
        self.resources.iter().filter_map(|it| if let Resource::Class(it) = it { Some(it) } else { None })
    }

    pub fn policies(&self) -> impl Iterator<Item = &HttpPolicy> {
        self.resources.iter().filter_map(|it| if let Resource::Policy(it) = it { Some(it) } else { None })
    }

    pub fn secret(&self, name: &ObjectName) -> Option<&Secret> {
        self.secrets.binary_search_by(|secret| secret.name.cmp(name)).ok().map(|at| &self.secrets[at])
    }
}

impl Certificate {
    /// `host` is in lower case. A wildcard is covered by the same wildcard.
    pub fn covers(&self, host: &str) -> bool {
        let parent = host.split_once('.').map(|(_, parent)| parent);
        self.names.iter().any(|it| it == host || it.strip_prefix("*.").is_some_and(|it| Some(it) == parent))
    }
}
