//! What diagnosis may ask an agent to read from its kernel or to try with real packets, and what comes of it.

use std::fmt;
use std::iter;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::gates::Outcome;
use crate::host::Attachment;
use crate::policy::Direction;
use crate::report::{Handling, Status};
use crate::tables::FrontendKey;
use crate::{Family, Name, Protocol};

/// In one request. All of them run at once.
pub const MAX_CHECKS: usize = 128;
/// In one [`Check::Watch`].
pub const MAX_FLOWS: usize = 8;
/// An agent waits no longer for any answer, whatever it is asked.
pub const MAX_WAIT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Check {
    Agent,
    Frontend(FrontendKey),
    /// What the agent's own Tables say at the gate of one of its pods.
    Gate(Direction, Passage),
    /// An agent whose status counts neither host ports nor limits may be too old to understand this.
    Capabilities,
    Route(IpAddr),
    Listeners(Place),
    AllListeners,
    Lookup(Lookup),
    Probe(Probe),
    /// Echo requests of the route's full size that may not be fragmented, and smaller ones if those vanish.
    PathMtu {
        from: Place,
        to: IpAddr,
        wait: Duration,
    },
    /// Follows these packets through the node's firewalls, until they are collected or a few seconds pass.
    Watch {
        token: u64,
        flows: Vec<Flow>,
    },
    Collect {
        token: u64,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Finding {
    /// Why the check could not be made.
    Unchecked(String),
    Agent(Box<Status>),
    Frontend {
        wanted: Handling,
        kernel: Handling,
    },
    Gate {
        outcome: Outcome,
        /// The agent's Tables guard the pod in this direction, and the kernel does not.
        missing: bool,
    },
    Capabilities {
        /// Those that have a host port or a bandwidth limit.
        pods: Vec<Attachment>,
        /// Where each host port leads. The unspecified address stands for all of the node's.
        host_ports: Vec<(FrontendKey, SocketAddr)>,
    },
    Route(NextHop),
    Listeners(Vec<Listener>),
    /// By each pod's first address. A pod whose namespace cannot be entered is left out.
    AllListeners(Vec<(IpAddr, Vec<Listener>)>),
    /// Each name that was tried, in order.
    Lookup(Vec<Tried>),
    Probe(Response),
    PathMtu {
        /// What the kernel takes the path's MTU to be, after any "packet too big".
        mtu: u32,
        /// The largest packet that was answered.
        largest: Option<u32>,
    },
    Watching,
    /// One for each flow.
    Trails(Vec<Vec<Sight>>),
}

/// A network namespace on the agent's node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Place {
    Node,
    /// The pod with this address.
    Pod(IpAddr),
}

/// A connection, as policy sees it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Passage {
    pub client: IpAddr,
    pub server: IpAddr,
    pub port: Option<(Protocol, u16)>,
    /// What the client looked up to get `server`.
    pub names: Vec<Name>,
}

/// The route that the kernel picks for an address.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NextHop {
    pub way: Way,
    /// Of the route. Absent where there is none, or a routing rule refuses the address.
    pub range: Option<IpNet>,
    pub table: u32,
    /// Whether podwire made it.
    pub ours: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Way {
    Local,
    Out { device: String, gateway: Option<IpAddr> },
    Nowhere,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Listener {
    pub protocol: Protocol,
    pub address: SocketAddr,
}

impl Listener {
    /// The IPv6 wildcard is taken to serve IPv4 too, as it does unless a program says otherwise.
    pub fn serves(&self, address: IpAddr) -> bool {
        let bound = self.address.ip().to_canonical();
        bound == address || bound.is_unspecified() && (bound.is_ipv6() || address.is_ipv4())
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.protocol)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lookup {
    pub from: Place,
    pub name: String,
    pub families: Vec<Family>,
    pub resolver: Resolver,
    pub wait: Duration,
}

/// A resolv.conf, but for what the kubelet adds from the node's.
#[derive(Debug, Default, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resolver {
    pub servers: Vec<IpAddr>,
    pub searches: Vec<String>,
    pub ndots: usize,
    pub with_node_servers: bool,
    pub with_node_searches: bool,
}

impl Resolver {
    /// The full names to try, in order and without a final dot.
    pub fn candidates(&self, name: &str) -> Vec<String> {
        if let Some(absolute) = name.strip_suffix('.') {
            return vec![absolute.into()];
        }
        let searched = self.searches.iter().map(|domain| format!("{name}.{}", domain.trim_end_matches('.')));
        match name.matches('.').count() >= self.ndots {
            true => iter::once(name.into()).chain(searched).collect(),
            false => searched.chain([name.into()]).collect(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tried {
    pub name: String,
    pub server: IpAddr,
    pub answer: DnsAnswer,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DnsAnswer {
    /// Empty when the name does not exist, or has no address.
    Addresses(Vec<IpAddr>),
    /// Such as SERVFAIL.
    Failure(String),
    /// Nothing listens there, or there is no route.
    Unreachable(String),
    Silence,
}

/// A TCP handshake, an empty UDP datagram or an ICMP echo request. None carries data for an application.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Probe {
    pub from: Place,
    pub to: IpAddr,
    /// Without one, ICMP.
    pub port: Option<(Protocol, u16)>,
    /// Given for a probe that is watched.
    pub source_port: Option<u16>,
    pub wait: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Response {
    Answered(Duration),
    /// By a reset, or by ICMP "port unreachable".
    Refused,
    /// In the kernel's words, such as "No route to host".
    Unreachable(String),
    Silence,
}

/// The packets of one probe, and the replies to them. What is absent matches anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Flow {
    /// Without one, ICMP.
    pub protocol: Option<Protocol>,
    pub family: Family,
    pub client: Option<IpAddr>,
    pub client_port: Option<u16>,
    pub server: Option<IpAddr>,
    pub server_port: Option<u16>,
}

/// One place at which a node saw a packet of a [`Flow`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sight {
    /// It was on its way back to the client.
    pub reply: bool,
    /// It was inside a tunnel packet.
    pub wrapped: bool,
    pub station: Station,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Station {
    /// From this device, before any firewall.
    Arrived(String),
    /// By the node itself.
    Sent,
    /// Routed towards this device.
    Forwarding(String),
    /// By this device, past every firewall.
    Left(String),
    /// To the node's own sockets, past every firewall.
    Delivered,
    Dropped(Dropper),
}

/// A chain of nftables or iptables-nft.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dropper {
    /// As `nft` spells it: `ip`, `ip6`, `inet`, and so on.
    pub family: String,
    pub table: String,
    pub chain: String,
    /// The rule's handle. Without one, the chain's policy dropped the packet.
    pub rule: Option<u64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_enough_dots_is_tried_as_it_stands_first() {
        let resolver = Resolver { searches: vec!["a.".into(), "b".into()], ndots: 1, ..Resolver::default() };
        assert_eq!(resolver.candidates("web"), ["web.a", "web.b", "web"]);
        assert_eq!(resolver.candidates("web.shop"), ["web.shop", "web.shop.a", "web.shop.b"]);
        assert_eq!(resolver.candidates("web."), ["web"]);
    }
}
