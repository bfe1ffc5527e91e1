//! What a cluster says about load-balancer addresses and BGP, in podwire's resources or in MetalLB's.
//!
//! podwire's own resources have no namespace, and MetalLB's have theirs.

mod bgp;

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

pub use self::bgp::{
    BgpAdvertisement, BgpPeer, Community, CommunityAliases, Password, PeerAsn, PeerSecret, SessionSettings,
};
pub use crate::addr::AddressRange;
use crate::labels::{Labels, Selector};
use crate::{Kind, Name, ObjectName, ObjectRef};

/// The name of the pool, and of its layer-2 advertisement, that the value `loadBalancer.addresses` stands for.
pub const CHART_POOL: &str = "podwire";
pub const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Resource {
    Pool(AddressPool),
    Layer2(L2Advertisement),
    Bgp(BgpAdvertisement),
    Peer(BgpPeer),
    Communities(CommunityAliases),
    Secret(PeerSecret),
}

impl Resource {
    pub fn reference(&self) -> ObjectRef {
        let (kind, name) = match self {
            Resource::Pool(pool) => (Kind::IPAddressPool, &pool.name),
            Resource::Layer2(advertisement) => (Kind::L2Advertisement, &advertisement.name),
            Resource::Bgp(advertisement) => (Kind::BGPAdvertisement, &advertisement.name),
            Resource::Peer(peer) => (Kind::BGPPeer, &peer.name),
            Resource::Communities(aliases) => (Kind::Community, &aliases.name),
            Resource::Secret(secret) => (Kind::Secret, &secret.name),
        };
        ObjectRef { kind, name: name.clone() }
    }
}

/// What a Service of type LoadBalancer asks for.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BalancerRequest {
    pub uid: Name,
    /// The Service's resourceVersion, on which a write to its status depends.
    pub version: Name,
    /// Every address in its status, also those that are not served.
    pub assigned: Vec<IpAddr>,
    /// The entries of its status that have only a name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hostnames: Vec<Name>,
    pub class: Option<Name>,
    pub labels: Labels,
    /// Its `spec.selector`.
    pub selector: Labels,
    /// From `spec.loadBalancerIP` or the annotation. At most one per family.
    pub addresses: Vec<IpAddr>,
    /// Why the requested addresses cannot be read. The Service then gets no other.
    pub unreadable: Option<String>,
    pub pool: Option<Name>,
    pub sharing_key: Option<Name>,
    /// What the annotation that records the pool says now.
    pub allocated_from: Option<Name>,
    /// `ipFamilyPolicy: PreferDualStack`, so one family will do.
    pub one_family_suffices: bool,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressPool {
    pub name: ObjectName,
    /// Seconds since 1970. Of two pools that overlap, the older is used.
    pub created: i64,
    pub labels: Labels,
    pub ranges: Vec<AddressRange>,
    pub auto_assign: bool,
    /// IPv4 addresses that end in .0 or .255 are not handed out.
    pub avoid_buggy_ips: bool,
    pub allocation: Option<ServiceAllocation>,
}

impl AddressPool {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.ranges.iter().any(|range| range.contains(address))
    }
}

/// The Services that a pool is for. An empty list of selectors restricts nothing, here and below.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceAllocation {
    /// Lower first, and none last.
    pub priority: Option<u32>,
    pub namespaces: Vec<Name>,
    pub namespace_selectors: Vec<Selector>,
    pub service_selectors: Vec<Selector>,
}

/// Whether `selectors` is empty, or one of them matches.
pub fn selects(selectors: &[Selector], labels: &Labels) -> bool {
    selectors.is_empty() || selectors.iter().any(|selector| selector.matches(labels))
}

/// What an advertisement applies to.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    pub pools: Vec<Name>,
    pub pool_selectors: Vec<Selector>,
    pub node_selectors: Vec<Selector>,
    pub service_selectors: Vec<Selector>,
}

impl Coverage {
    /// Names and selectors add up, and with neither every pool is covered.
    pub fn has_pool(&self, pool: &AddressPool) -> bool {
        (self.pools.is_empty() && self.pool_selectors.is_empty())
            || self.pools.contains(&pool.name.name)
            || self.pool_selectors.iter().any(|selector| selector.matches(&pool.labels))
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct L2Advertisement {
    pub name: ObjectName,
    pub coverage: Coverage,
    /// Empty leaves the choice to the node.
    pub interfaces: Vec<Name>,
}
