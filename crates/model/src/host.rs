//! The links and routes of one node, and the constants that all nodes agree on.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::capabilities::{Bandwidth, HostPort};
use crate::{Family, Mac, Name, ObjectName};

pub const TUNNEL_DEVICE: &str = "podwire0";
/// flannel's devices. On a node that was taken over the first stands in for [`TUNNEL_DEVICE`], and the
/// second carries IPv6 to the nodes that have yet to move.
pub const FLANNEL_DEVICE: &str = "flannel.1";
pub const FLANNEL_IPV6_DEVICE: &str = "flannel-v6.1";
pub const TUNNEL_PORT: u16 = 8472;
pub const TUNNEL_VNI: u32 = 1;
/// The link group of every pod's veth on the host, by which rules tell a pod's packets.
pub const POD_LINK_GROUP: u32 = 0x7077;
/// The `proto` of every route that is podwire's to repair and to remove.
pub const ROUTE_PROTOCOL: u8 = 112;
/// The Node annotation in which an agent tells its peers the MTU of its uplink.
pub const MTU_ANNOTATION: &str = "podwire.io/mtu";

pub fn is_tunnel(device: &str) -> bool {
    [TUNNEL_DEVICE, FLANNEL_DEVICE, FLANNEL_IPV6_DEVICE].contains(&device)
}

/// Bytes that VXLAN adds in front of a packet: IP, UDP, VXLAN and the inner Ethernet header.
pub fn tunnel_overhead(underlay: Family) -> u32 {
    match underlay {
        Family::V4 => 50,
        Family::V6 => 70,
    }
}

/// The device that holds the node's primary address.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Uplink {
    pub name: String,
    pub index: u32,
    pub mtu: u32,
    pub ethernet: bool,
    /// The tunnel's local end: the node's IPv4 address, or else its IPv6 address.
    pub address: IpAddr,
    /// The ranges that are reached on this link without a router.
    pub on_link: Vec<IpNet>,
}

impl Uplink {
    pub fn reaches(&self, address: IpAddr) -> bool {
        self.on_link.iter().any(|range| range.contains(&address))
    }
}

/// All that joins this node's pods to the other nodes' pods.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fabric {
    pub uplink: Uplink,
    pub tunnel_mtu: u32,
    pub pod_mtu: u32,
    /// This node's own. The tunnel device holds the gateway address of each.
    pub pod_ranges: Vec<IpNet>,
    pub routes: Vec<PeerRoute>,
    /// Delivered locally, though no link has them.
    pub dns_addresses: Vec<IpAddr>,
    pub adopted: Adopted,
}

impl Fabric {
    pub fn tunnel_mac(&self) -> Mac {
        self.adopted.tunnel_mac.unwrap_or(Mac::of_tunnel(self.uplink.address))
    }

    /// Whether the route leads through [`Adopted::ipv6_tunnel`].
    pub fn takes_ipv6_tunnel(&self, route: &PeerRoute) -> bool {
        route.tunnel && route.via.is_ipv6() && self.adopted.ipv6_tunnel.is_some()
    }
}

/// What a node keeps of the network that it had before.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Adopted {
    pub tunnel_mac: Option<Mac>,
    /// flanneld may still run, and use the tunnel devices too.
    pub shares_tunnels: bool,
    /// This node's end of [`FLANNEL_IPV6_DEVICE`].
    pub ipv6_tunnel: Option<(IpAddr, Mac)>,
    /// The ranges that the old pods' bridge has a route for.
    pub bridged: Vec<IpNet>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PeerRoute {
    pub node: Name,
    pub range: IpNet,
    /// The tunnel's far end, or the next hop: the peer's address, or a router's.
    pub via: IpAddr,
    pub tunnel: bool,
    /// The largest pod packet that both nodes can carry.
    pub mtu: u32,
    /// Of a far end that was adopted.
    #[serde(skip)]
    pub mac: Option<Mac>,
    /// The link on which the kernel reaches a peer that is not on the uplink's.
    #[serde(skip)]
    pub link: Option<u32>,
}

impl PeerRoute {
    pub fn tunnel_mac(&self) -> Mac {
        self.mac.unwrap_or(Mac::of_tunnel(self.via))
    }
}

/// One interface of one pod on this node.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attachment {
    pub container_id: String,
    /// The interface's name inside the pod.
    pub interface: String,
    /// Unknown when the runtime is not a kubelet's.
    pub pod: Option<ObjectName>,
    pub pod_uid: Option<String>,
    /// The host's end of the veth pair.
    pub link: String,
    pub link_index: u32,
    pub mtu: u32,
    /// One per family.
    pub addresses: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_ports: Vec<HostPort>,
    #[serde(default, skip_serializing_if = "Bandwidth::is_unlimited")]
    pub bandwidth: Bandwidth,
}

impl Attachment {
    /// Whether it has a host port or a bandwidth limit.
    pub fn has_capabilities(&self) -> bool {
        !self.host_ports.is_empty() || !self.bandwidth.is_unlimited()
    }
}
