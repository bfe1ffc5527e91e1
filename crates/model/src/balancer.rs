//! What a cluster says about load-balancer addresses and BGP, in podwire's resources or in MetalLB's.
//!
//! podwire's own resources have no namespace, and MetalLB's have theirs.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Subnets, Ipv6Subnets};
use serde::{Deserialize, Serialize};

use crate::labels::{Labels, Selector};
use crate::{Family, Kind, Name, ObjectName, ObjectRef};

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

/// Written as a CIDR or as `first-last`. Both ends are of one family, and in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct AddressRange {
    first: IpAddr,
    last: IpAddr,
}

impl AddressRange {
    pub fn first(self) -> IpAddr {
        self.first
    }

    pub fn last(self) -> IpAddr {
        self.last
    }

    pub fn family(self) -> Family {
        Family::of(self.first)
    }

    pub fn contains(self, address: IpAddr) -> bool {
        (self.first..=self.last).contains(&address)
    }

    pub fn overlaps(self, other: AddressRange) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    /// The range of unspecified, loopback, link-local or multicast addresses that it overlaps.
    pub fn special_part(self) -> Option<AddressRange> {
        let special =
            ["0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "::/127", "fe80::/10", "ff00::/8"];
        special.into_iter().filter_map(|text| text.parse().ok()).find(|&special| self.overlaps(special))
    }

    /// The fewest CIDRs that hold exactly these addresses.
    pub fn networks(self) -> Vec<IpNet> {
        match (self.first, self.last) {
            (IpAddr::V4(first), IpAddr::V4(last)) => {
                Ipv4Subnets::new(first, last, 0).map(IpNet::V4).collect()
            }
            (IpAddr::V6(first), IpAddr::V6(last)) => {
                Ipv6Subnets::new(first, last, 0).map(IpNet::V6).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl From<IpNet> for AddressRange {
    fn from(range: IpNet) -> AddressRange {
        AddressRange { first: range.network(), last: range.broadcast() }
    }
}

impl FromStr for AddressRange {
    type Err = String;

    fn from_str(text: &str) -> Result<AddressRange, String> {
        if let Ok(range) = text.trim().parse::<IpNet>() {
            return Ok(range.into());
        }
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first), Ok(last)) if Family::of(first) != Family::of(last) => {
                Err(format!("the ends of {text:?} are of two families"))
            }
            (Ok(first), Ok(last)) if first > last => Err(format!("{text:?} ends before it begins")),
            (Ok(first), Ok(last)) => Ok(AddressRange { first, last }),
            _ => Err(format!("{text:?} is not written like 192.0.2.0/28 or 192.0.2.10-192.0.2.20")),
        }
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.networks()[..] {
            [range] => range.fmt(f),
            _ => write!(f, "{}-{}", self.first, self.last),
        }
    }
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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BgpAdvertisement {
    pub name: ObjectName,
    pub coverage: Coverage,
    pub aggregation_length: u8,
    pub aggregation_length_v6: u8,
    pub local_pref: Option<u32>,
    pub communities: Vec<Community>,
    /// Communities that are given by a name from [`CommunityAliases`].
    pub community_aliases: Vec<Name>,
    /// Empty means all.
    pub peers: Vec<Name>,
}

/// Written as `65535:65282`, or as `large:1:2:3`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Community {
    Standard(u16, u16),
    Large(u32, u32, u32),
}

impl FromStr for Community {
    type Err = String;

    fn from_str(text: &str) -> Result<Community, String> {
        let parsed = || match text.split(':').collect::<Vec<_>>()[..] {
            [asn, value] => Some(Community::Standard(asn.parse().ok()?, value.parse().ok()?)),
            ["large", asn, a, b] => {
                Some(Community::Large(asn.parse().ok()?, a.parse().ok()?, b.parse().ok()?))
            }
            _ => None,
        };
        parsed().ok_or_else(|| format!("{text:?} is not a community such as 65000:100 or large:65000:1:2"))
    }
}

impl fmt::Display for Community {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Community::Standard(asn, value) => write!(f, "{asn}:{value}"),
            Community::Large(asn, a, b) => write!(f, "large:{asn}:{a}:{b}"),
        }
    }
}

macro_rules! serialized_as_text {
    ($($type:ty),*) => {$(
        impl TryFrom<String> for $type {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$type> for String {
            fn from(value: $type) -> String {
                value.to_string()
            }
        }
    )*};
}
serialized_as_text!(AddressRange, Community);

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommunityAliases {
    pub name: ObjectName,
    pub aliases: Vec<(Name, Community)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BgpPeer {
    pub name: ObjectName,
    pub node_selectors: Vec<Selector>,
    pub session: SessionSettings,
    /// Holds the password, which `session` then lacks.
    pub password_secret: Option<ObjectName>,
}

/// All that a session is opened with. A change to it ends the session.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionSettings {
    pub address: SocketAddr,
    pub my_asn: u32,
    pub peer_asn: PeerAsn,
    pub source_address: Option<IpAddr>,
    pub router_id: Option<std::net::Ipv4Addr>,
    /// Zero, or at least 3.
    pub hold_seconds: u16,
    /// Without one, a third of the hold time that is agreed on.
    pub keepalive_seconds: Option<u16>,
    /// The longest wait between two attempts to connect.
    pub connect_seconds: Option<u16>,
    pub password: Option<Password>,
    pub ebgp_multihop: bool,
    pub graceful_restart: bool,
    /// Only routes of the session's own family are announced.
    pub own_family_only: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum PeerAsn {
    Exactly(u32),
    /// Any but the node's own.
    External,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Password(pub String);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

/// A Secret that some peer names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerSecret {
    pub name: ObjectName,
    pub password: Password,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lb_2_ranges_are_cidrs_or_two_ends() {
        let text = |range: &str| range.parse::<AddressRange>().map(|range| range.to_string());
        assert_eq!(text("192.0.2.7/28").as_deref(), Ok("192.0.2.0/28"));
        assert_eq!(text(" 192.0.2.10 - 192.0.2.20").as_deref(), Ok("192.0.2.10-192.0.2.20"));
        assert_eq!(text("2001:db8::1").as_deref(), Ok("2001:db8::1/128"));
        assert_eq!(text("0.0.0.0/0").as_deref(), Ok("0.0.0.0/0"));
        assert_eq!(text("::/0").as_deref(), Ok("::/0"));
        for bad in ["", "192.0.2.20-192.0.2.10", "192.0.2.1-2001:db8::1", "192.0.2.10-20", "192.0.2.0/33"] {
            assert!(text(bad).is_err_and(|error| error.contains(bad)), "{bad}");
        }
    }

    #[test]
    fn communities_are_standard_or_large() {
        assert_eq!("65535:65282".parse(), Ok(Community::Standard(65535, 65282)));
        assert_eq!("large:4200000000:1:2".parse(), Ok(Community::Large(4_200_000_000, 1, 2)));
        assert!(["65536:1", "1:2:3", "no-export"].iter().all(|bad| bad.parse::<Community>().is_err()));
    }
}
