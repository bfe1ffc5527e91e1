//! What was seen on the nodes themselves.

use std::collections::BTreeMap;
use std::net::IpAddr;

use podwire_model::Name;
use podwire_model::host::Attachment;
use podwire_model::inspection::{Inspection, Seen};
use podwire_model::probe::Listener;
use podwire_model::report::Status;
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct Observed {
    /// In seconds since 1970. Files do not say when they were true.
    pub at: Option<i64>,
    pub nodes: BTreeMap<Name, NodeView>,
}

/// What is absent was not asked for.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeView {
    pub status: Option<Seen<Status>>,
    pub inspection: Option<Seen<Inspection>>,
    /// The pods that have a host port or a bandwidth limit.
    pub capable: Option<Seen<Vec<Attachment>>>,
    pub paths: Option<Seen<Vec<Path>>>,
    /// By each pod's first address.
    pub listeners: Option<Seen<BTreeMap<IpAddr, Vec<Listener>>>>,
}

impl NodeView {
    pub fn status(&self) -> Option<&Status> {
        self.status.as_ref()?.as_ref().ok()
    }

    pub fn inspection(&self) -> Option<&Inspection> {
        self.inspection.as_ref()?.as_ref().ok()
    }
}

/// From one node to another.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Path {
    pub peer: Name,
    /// To the peer's gateway address, which is the way that pods' packets take.
    pub inner: Reach,
    /// To the peer's own address.
    pub outer: Reach,
}

/// What came of echo requests to an address.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Reach {
    pub address: IpAddr,
    /// What the sender takes the path's MTU to be.
    pub mtu: u32,
    /// The largest packet that was answered.
    pub largest: Option<u32>,
}
