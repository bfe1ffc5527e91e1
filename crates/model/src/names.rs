//! The part of the Tables that cluster DNS answers from.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

pub use crate::cluster::NamedPort;
use crate::{Name, ObjectName};

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Names {
    pub services: BTreeMap<ObjectName, Arc<ServiceNames>>,
    pub namespaces: BTreeSet<Name>,
    /// Each pod's addresses; filled only for `podRecords: verified`.
    pub pods: BTreeMap<ObjectName, Vec<IpAddr>>,
}

/// The new state of one entry of [`Names`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NameChange {
    Service(ObjectName, Option<Arc<ServiceNames>>),
    Namespace(Name, bool),
    Pod(ObjectName, Option<Vec<IpAddr>>),
}

/// All that the records of one Service are made from. Records are made when they are asked for,
/// which takes a fraction of the memory of storing them.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct ServiceNames {
    /// Empty for headless and ExternalName Services.
    pub cluster_ips: Vec<IpAddr>,
    /// In lower case, without a final dot.
    pub external_name: Option<Box<str>>,
    pub ports: Box<[NamedPort]>,
    /// The ready endpoints, in order of their ports.
    pub groups: Box<[EndpointGroup]>,
}

impl ServiceNames {
    /// An endpoint that is in several groups comes once for each.
    pub fn endpoints(&self) -> impl Iterator<Item = &NamedEndpoint> {
        self.groups.iter().flat_map(|group| &group.endpoints)
    }
}

/// Endpoints that have the same ports. Both lists are sorted and have no repeats.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EndpointGroup {
    pub ports: Box<[NamedPort]>,
    pub endpoints: Box<[NamedEndpoint]>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct NamedEndpoint {
    pub address: IpAddr,
    /// Boxed, because few endpoints have one.
    pub hostname: Option<Box<Name>>,
}
