//! What one node tells the network around it, by ARP, NDP and BGP, and how that goes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::balancer::{Community, SessionSettings};
use crate::{Name, ObjectName};

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Announcements {
    /// Every balancer address of a Service of podwire's class.
    pub addresses: BTreeMap<IpAddr, Announcement>,
    /// This node's, by the name of the BGPPeer.
    pub sessions: BTreeMap<ObjectName, Session>,
    /// All addresses of all pools: disjoint and sorted.
    pub pool_ranges: Vec<IpNet>,
    /// What routers may send here, though no Service has it: the pools, and Service ranges that are announced.
    pub attracted: Vec<IpNet>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Announcement {
    /// Sorted. More than one when they share the address.
    pub services: Vec<ObjectName>,
    pub pool: Option<ObjectName>,
    pub layer2: Result<Candidacy, Silence>,
    /// Never empty.
    pub bgp: Result<Vec<Offer>, Silence>,
}

/// This node may answer ARP or NDP for an address.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Candidacy {
    /// How many nodes come before it. The first one that lives answers.
    pub rank: usize,
    /// Empty leaves the choice to the node.
    pub interfaces: Vec<Name>,
}

/// Why this node does not announce an address in one way, in the order of asking.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Silence {
    /// Something else gave the address, or its pool is gone or refused.
    NoPool,
    /// No advertisement of that kind covers its pool and Service.
    NoAdvertisement,
    NoEndpoint,
    /// The advertisements select other nodes.
    NotSelected,
    /// The Node has [`crate::balancer::EXCLUDE_LABEL`].
    Excluded,
    /// The Node's condition of that name is true.
    NetworkUnavailable,
    /// The node has no pod range of that family yet, and so no way to pods.
    NoPodRange,
    /// `externalTrafficPolicy: Local`, and the endpoints are on other nodes.
    NoLocalEndpoint,
    /// None of the advertisements' peers is one of this node's.
    NoPeer,
}

/// One route for one peer.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offer {
    pub peer: ObjectName,
    pub prefix: IpNet,
    pub attributes: Arc<Attributes>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Attributes {
    /// Sent to peers of the same AS only.
    pub local_pref: Option<u32>,
    pub communities: BTreeSet<Community>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Session {
    pub settings: SessionSettings,
    /// Why it must not be opened, with the fix: its password's Secret is missing, for one.
    pub obstacle: Option<String>,
    /// The Node's primary address of each family: the next hop for the family that the session is not of.
    pub node_addresses: Vec<IpAddr>,
    pub routes: BTreeMap<IpNet, Arc<Attributes>>,
}

/// Printed by `-o json`, as are the types below.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionReport {
    pub peer: ObjectName,
    pub address: SocketAddr,
    pub state: SessionState,
    /// While it is established.
    pub uptime_seconds: Option<u64>,
    /// What the peer has been sent.
    pub prefixes: Vec<IpNet>,
    /// What it should have and cannot take, for want of a common family or a next hop.
    pub unsent: Vec<IpNet>,
    /// The peer keeps the routes while the agent restarts.
    pub graceful_restart: bool,
    /// With its likely cause and fix. Kept when the session comes up again.
    pub last_error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SessionState {
    Idle,
    Connect,
    OpenSent,
    OpenConfirm,
    Established,
}

/// An address for which this node is a layer-2 candidate, on one link.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Layer2Report {
    pub address: IpAddr,
    /// Absent when the node has no link that it could answer on.
    pub link: Option<Name>,
    /// The link's MAC address.
    pub mac: Option<String>,
    /// This node's kernel answers for the address.
    pub answering: bool,
    /// The MAC address of someone else who answers: the holder, or a rival while this node answers.
    pub other: Option<String>,
}
