//! What one node must do, as the compiler works it out. Appliers and diagnosis both read this.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::announce::Announcements;
use crate::gates::{PolicyDelta, PolicyTables};
use crate::names::{NameChange, Names};
use crate::takeover::Lease;
use crate::{Family, Mac, Name, ObjectName, ObjectRef, Problem, Protocol, addr};

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Tables {
    pub network: Network,
    pub frontends: BTreeMap<FrontendKey, Arc<Frontend>>,
    pub cluster_ips: BTreeMap<IpAddr, ClusterIpOwner>,
    /// By `healthCheckNodePort`.
    pub health_checks: BTreeMap<u16, HealthCheck>,
    pub names: Names,
    pub policy: PolicyTables,
    pub announcements: Announcements,
    pub problems: BTreeMap<ObjectRef, Vec<Problem>>,
}

/// The part of the Tables that grows with the nodes, not with the Services.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Network {
    /// Absent until this node's Node object is known.
    pub local: Option<LocalNode>,
    /// The other nodes that are routed, by name.
    pub peers: Vec<Peer>,
    /// Disjoint and sorted.
    pub service_ranges: Vec<IpNet>,
    /// Where this agent answers as the cluster's DNS. Empty while DNS is off or has no address.
    pub dns_addresses: Vec<IpAddr>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct LocalNode {
    pub name: Name,
    /// The primary address of each family.
    pub addresses: Vec<IpAddr>,
    pub pod_ranges: Vec<IpNet>,
    /// No new pod may start here, because a pod range of this node was refused.
    pub contested: bool,
    pub leaving: bool,
    /// Of a tunnel device that was adopted.
    pub tunnel_mac: Option<Mac>,
}

impl LocalNode {
    pub fn gateways(&self) -> impl Iterator<Item = IpAddr> + '_ {
        self.pod_ranges.iter().copied().map(addr::gateway)
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Peer {
    pub name: Name,
    /// The primary address of each family.
    pub addresses: Vec<IpAddr>,
    pub pod_ranges: Vec<IpNet>,
    /// The MTU of its uplink, once its agent has told.
    pub mtu: Option<u32>,
    /// Of a tunnel device that was adopted.
    pub tunnel_mac: Option<Mac>,
    /// No agent has spoken for it yet.
    pub unmoved: bool,
    /// Its agent has taken it over from another network, and has yet to finish.
    pub moving: bool,
    /// flannel's, while it is unmoved or moving.
    pub lease: Option<Lease>,
}

/// Where a client connects. A NodePort has the unspecified address of its family.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FrontendKey {
    pub address: IpAddr,
    pub protocol: Protocol,
    pub port: u16,
}

impl FrontendKey {
    pub fn family(&self) -> Family {
        Family::of(self.address)
    }

    pub fn is_node_port(&self) -> bool {
        self.address.is_unspecified()
    }
}

impl fmt::Display for FrontendKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", SocketAddr::new(self.address, self.port), self.protocol)
    }
}

/// In order of precedence, where two claim one key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum FrontendKind {
    /// The cluster DNS address. Its backends are other agents, used only while this one is away.
    #[serde(rename = "DNS")]
    Dns,
    #[serde(rename = "ClusterIP")]
    ClusterIp,
    NodePort,
    LoadBalancer,
    #[serde(rename = "ExternalIP")]
    ExternalIp,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frontend {
    pub service: ObjectName,
    pub port_name: Name,
    pub kind: FrontendKind,
    /// For every client, unless `outside` says otherwise.
    pub action: Action,
    /// Under `externalTrafficPolicy: Local`, for clients that are neither this node nor one of its pods.
    /// They keep their source address.
    pub outside: Option<Action>,
    /// Whether this node's pods are masqueraded too. Other clients of `action` always are.
    pub masquerade_pods: bool,
    /// The only sources that may connect, disjoint and sorted. Empty admits all.
    pub sources: Vec<IpNet>,
    /// Seconds for which a client stays with its backend.
    pub affinity: Option<u32>,
    /// Every backend that an open flow may stay with, whatever policies and hints prefer.
    pub serving: Backends,
}

/// Sorted and distinct.
pub type Backends = Arc<[SocketAddr]>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "verdict", content = "backends", rename_all = "camelCase")]
pub enum Action {
    /// To one of these, with equal odds. Never empty.
    Forward(Backends),
    /// The Service has no usable endpoint.
    Reject,
    /// A Local policy, and the usable endpoints are all on other nodes.
    Drop,
}

impl Action {
    pub fn backends(&self) -> &[SocketAddr] {
        match self {
            Action::Forward(backends) => backends,
            Action::Reject | Action::Drop => &[],
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClusterIpOwner {
    /// Ports that no frontend has are rejected.
    Podwire,
    /// Left alone, though it lies in a Service range.
    OtherProxy,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct HealthCheck {
    pub service: ObjectName,
    /// Ready endpoints on this node.
    pub local_endpoints: usize,
}

/// What one compilation changed in the Tables.
#[derive(Debug, Default)]
pub struct Delta {
    pub network: bool,
    pub frontends: Vec<Edit<FrontendKey, Arc<Frontend>>>,
    pub cluster_ips: Vec<Edit<IpAddr, ClusterIpOwner>>,
    pub health_checks: Vec<Edit<u16, HealthCheck>>,
    pub names: Vec<NameChange>,
    pub policy: PolicyDelta,
    pub announcements: bool,
    /// Problems that were not there before.
    pub problems: BTreeSet<Problem>,
}

/// `before` and `after` differ.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Edit<K, V> {
    pub key: K,
    pub before: Option<V>,
    pub after: Option<V>,
}
