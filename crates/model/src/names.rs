//! The part of the Tables that cluster DNS answers from.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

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

/// All that the records of one Service are made from.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct ServiceNames {
    pub cluster_ips: Vec<IpAddr>,
}
