//! Ingresses, their classes and the Secrets that they name.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub use super::gateway::CONTROLLER;
use super::options::Annotations;
use super::{BackendKey, HostPattern};
use crate::settings::IngressSettings;
use crate::{Kind, Name, ObjectName, ObjectRef};

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ingress {
    pub name: ObjectName,
    /// Seconds since 1970. Of two Ingresses that claim one path or certificate, the older keeps it.
    pub created: i64,
    pub class: ClassChoice,
    pub rules: Vec<Rule>,
    pub default_backend: Option<BackendKey>,
    pub tls: Vec<Tls>,
    pub annotations: Annotations,
    /// The addresses and host names in its status.
    pub addresses: Vec<Name>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClassChoice {
    #[default]
    Unset,
    /// `spec.ingressClassName`.
    Field(Name),
    /// `kubernetes.io/ingress.class`, where there is no such field.
    Annotation(Name),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub host: HostPattern,
    pub paths: Vec<Path>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Path {
    /// As written. Begins with a slash.
    pub text: String,
    pub kind: PathKind,
    /// None if it names no port of a Service.
    pub backend: Option<BackendKey>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum PathKind {
    Exact,
    Prefix,
    /// Acts as `Prefix`.
    ImplementationSpecific,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tls {
    /// Empty for those of the rules.
    pub hosts: Vec<HostPattern>,
    /// None for the default certificate.
    pub secret: Option<ObjectName>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct IngressClass {
    pub name: Name,
    pub controller: Name,
    pub is_default: bool,
}

#[derive(Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret {
    pub name: ObjectName,
    /// Of [`Secret::KEYS`] only.
    pub data: BTreeMap<Name, Vec<u8>>,
}

/// Says which Ingresses are podwire's.
#[derive(Debug, Clone)]
pub struct Classes {
    own: Name,
    taken_over: Vec<Name>,
    known: BTreeMap<Name, IngressClass>,
}

impl Ingress {
    pub fn reference(&self) -> ObjectRef {
        ObjectRef { kind: Kind::Ingress, name: self.name.clone() }
    }

    pub fn secrets(&self) -> Vec<ObjectName> {
        let certificates = self.tls.iter().filter_map(|tls| tls.secret.as_ref());
        certificates.chain(self.annotations.secret()).cloned().collect()
    }

    pub fn backends(&self) -> impl Iterator<Item = &BackendKey> {
        let paths = self.rules.iter().flat_map(|rule| &rule.paths);
        paths.filter_map(|path| path.backend.as_ref()).chain(&self.default_backend)
    }
}

impl ClassChoice {
    pub fn name(&self) -> Option<&Name> {
        match self {
            ClassChoice::Unset => None,
            ClassChoice::Field(name) | ClassChoice::Annotation(name) => Some(name),
        }
    }
}

impl Secret {
    pub const CHAIN: &str = "tls.crt";
    pub const KEY: &str = "tls.key";
    pub const USERS: &str = "auth";
    pub const KEYS: [&str; 3] = [Secret::CHAIN, Secret::KEY, Secret::USERS];
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secret({}, {:?})", self.name, self.data.keys())
    }
}

impl IngressSettings {
    pub fn may_read(&self, secret: &ObjectName) -> bool {
        self.secret_namespaces.is_empty() || self.secret_namespaces.contains(&secret.namespace)
    }

    pub fn default_secret(&self) -> Option<ObjectName> {
        let (namespace, name) = self.default_certificate.as_ref()?.split_once('/')?;
        Some(ObjectName::new(namespace, name))
    }
}

impl Classes {
    pub fn new(settings: &IngressSettings) -> Classes {
        let (own, taken_over) = (settings.class_name.clone(), settings.take_over.clone());
        Classes { own, taken_over, known: BTreeMap::new() }
    }

    pub fn set(&mut self, name: Name, class: Option<IngressClass>) {
        match class {
            Some(class) => self.known.insert(name, class),
            None => self.known.remove(&name),
        };
    }

    pub fn serves(&self, choice: &ClassChoice) -> bool {
        match choice.name() {
            Some(name) => self.is_ours(name),
            None => self.known.values().any(|class| class.is_default && self.is_ours(&class.name)),
        }
    }

    /// A name from the settings needs no IngressClass, so deleting one takes no route down.
    fn is_ours(&self, name: &Name) -> bool {
        self.taken_over.contains(name)
            || self.known.get(name).map_or(*name == self.own, |class| class.controller == CONTROLLER)
    }
}
