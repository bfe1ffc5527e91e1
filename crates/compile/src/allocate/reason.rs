//! What a Service is told: why it waits, or why it loses an address.
//!
//! A text holds no count that changes, because each new text is a new Event.

use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::{Family, Kind, Name, ObjectName, ObjectRef, Problem, Protocol};

use super::GRACE;

const POOL_ANNOTATION: &str = "metallb.io/address-pool";
const SHARING_ANNOTATION: &str = "metallb.io/allow-shared-ip";
const MOST_POOLS_NAMED: usize = 5;

pub(super) enum Reason {
    NoPools,
    NoneAutomatic,
    NoSuchPool(Name),
    PoolRefused(Name),
    NotAdmitted(Name),
    NamespaceUnknown,
    NoFamily(Vec<Name>, Vec<Family>),
    Full(Vec<Name>, Vec<Family>),
    Unreadable(String),
    WrongFamily(IpAddr),
    /// With a refused pool, which may be the one that is meant to hold it.
    InNoPool(IpAddr, Option<Name>),
    /// The address, its pool, and the pool that is needed.
    TwoPools(IpAddr, Name, Name),
    Unavailable(IpAddr, Obstacle),
    /// As `InNoPool`, of an address that is kept.
    Stranded(IpAddr, Option<Name>),
    OnNode(IpAddr, Name),
    Lapsing(IpAddr, Loss),
    Released(IpAddr, Loss),
}

/// Why an address of a pool is not given.
pub(super) enum Obstacle {
    Buggy(Name),
    Node(Name),
    InnerRange(IpNet),
    ExternalIp(ObjectName),
    Holder((ObjectName, Clash)),
}

/// Why an address is taken away.
pub(super) enum Loss {
    Family,
    OtherAddress(IpAddr),
    OtherPool(Name),
    LeftPool(Name),
    NotAdmitted(Name),
    Buggy(Name),
    Holder((ObjectName, Clash)),
}

/// Why two Services cannot share an address.
pub(super) enum Clash {
    Class,
    NoKeys,
    Keys,
    Policies,
    Selectors,
    Namespaces,
    Port(Protocol, u16),
}

impl Reason {
    pub fn problem(self, service: &ObjectName) -> Problem {
        let reason = match self {
            Reason::Stranded(..) | Reason::OnNode(..) | Reason::Lapsing(..) => "AddressInvalid",
            Reason::Released(..) => "AddressReleased",
            _ => "AllocationFailed",
        };
        let (cause, fix) = self.words();
        ObjectRef::new(Kind::Service, service).problem(reason, cause, fix)
    }

    fn words(self) -> (String, String) {
        match self {
            Reason::NoPools => (
                "there is no address pool".into(),
                "set the chart's value loadBalancer.addresses, or create an IPAddressPool".into(),
            ),
            Reason::NoneAutomatic => (
                "every pool has autoAssign off, or a serviceAllocation that leaves this Service out".into(),
                format!("name a pool in the annotation {POOL_ANNOTATION}, or open one to the Service"),
            ),
            Reason::NoSuchPool(pool) => (
                format!("it asks for the pool {pool}, which does not exist"),
                format!("create that IPAddressPool, or correct the annotation {POOL_ANNOTATION}"),
            ),
            Reason::PoolRefused(pool) => {
                (format!("the pool {pool} is refused"), "correct that pool; its own Event says how".into())
            }
            Reason::NotAdmitted(pool) => (
                format!("the serviceAllocation of the pool {pool} leaves this Service out"),
                "ask for another pool or address, or open that pool to the Service".into(),
            ),
            Reason::NamespaceUnknown => (
                "a pool selects namespaces by label, and this Service's namespace has not been seen".into(),
                "if that lasts, check that the namespace exists and can be read".into(),
            ),
            Reason::NoFamily(pools, families) if families.len() > 1 => (
                format!("it needs IPv4 and IPv6 from one pool, and there are not both in {}", named(&pools)),
                "add the other family to a pool, or set ipFamilyPolicy: PreferDualStack".into(),
            ),
            Reason::NoFamily(pools, families) => (
                format!("there is no {} range in {}", either(&families), named(&pools)),
                "add one, or change the Service's ipFamilies".into(),
            ),
            Reason::Full(pools, families) => (
                format!("no {} address is free in {}", either(&families), named(&pools)),
                format!("add addresses, delete a Service that has one, or share one by {SHARING_ANNOTATION}"),
            ),
            Reason::Unreadable(cause) => (cause, "correct or remove the request".into()),
            Reason::WrongFamily(address) => (
                format!("it asks for {address}, but has no {} ClusterIP", Family::of(address)),
                "remove that address from the request, or add its family to ipFamilies".into(),
            ),
            Reason::InNoPool(address, refused) => (
                format!("it asks for {address}, which is in no pool{}", but_for(refused)),
                "add the address to a pool, or ask for another".into(),
            ),
            Reason::TwoPools(address, pool, needed) => (
                format!("{address} is in the pool {pool}, but its addresses must all come from {needed}"),
                format!(
                    "make the requested addresses and the annotation {POOL_ANNOTATION} agree on one pool"
                ),
            ),
            Reason::Unavailable(address, obstacle) => {
                let (cause, fix) = obstacle.words();
                (format!("it asks for {address}, but {cause}"), format!("ask for another address{fix}"))
            }
            Reason::Stranded(address, refused) => (
                format!(
                    "it keeps {address}, which is in no pool and so is not announced{}",
                    but_for(refused)
                ),
                format!("put the address in a pool, or move the Service by the annotation {POOL_ANNOTATION}"),
            ),
            Reason::OnNode(address, node) => (
                format!("it keeps {address}, which is now also an address of the node {node}"),
                "give the node another address, or take this one out of the pool".into(),
            ),
            Reason::Lapsing(address, loss) => (
                format!("it is about to lose {address}, because {}", loss.words()),
                format!("to keep the address, undo that within {} seconds", GRACE.as_secs()),
            ),
            Reason::Released(address, loss) => (
                format!("it loses {address}, because {}", loss.words()),
                "point its clients at the address that it gets next".into(),
            ),
        }
    }
}

impl Obstacle {
    /// The cause, and a second fix if there is one.
    fn words(self) -> (String, &'static str) {
        match self {
            Obstacle::Buggy(pool) => (format!("the pool {pool} has avoidBuggyIPs"), ", or turn that off"),
            Obstacle::Node(node) => (format!("that is an address of the node {node}"), ""),
            Obstacle::InnerRange(range) => (format!("that is in the pod or Service range {range}"), ""),
            Obstacle::ExternalIp(other) => {
                (format!("that is an external IP of the Service {other}"), ", or remove it there")
            }
            Obstacle::Holder((other, clash)) => {
                let fix = match clash {
                    Clash::Class => "",
                    Clash::NoKeys | Clash::Keys => ", or give both the same value there",
                    Clash::Policies => ", or give both the same policy",
                    Clash::Selectors => ", or use the policy Cluster in both",
                    Clash::Namespaces => ", or name both in the pool's serviceAllocation.namespaces",
                    Clash::Port(..) => " or port",
                };
                (format!("the Service {other} has it, and {}", clash.words()), fix)
            }
        }
    }
}

impl Loss {
    fn words(self) -> String {
        match self {
            Loss::Family => "it has no ClusterIP of that family".into(),
            Loss::OtherAddress(address) => format!("it asks for {address}"),
            Loss::OtherPool(pool) => format!("it asks for an address of the pool {pool}"),
            Loss::LeftPool(pool) => format!("the pool {pool} no longer holds that address"),
            Loss::NotAdmitted(pool) => format!("the serviceAllocation of the pool {pool} leaves it out"),
            Loss::Buggy(pool) => format!("the pool {pool} has avoidBuggyIPs"),
            Loss::Holder((other, clash)) => {
                format!("the older Service {other} has it too, and {}", clash.words())
            }
        }
    }
}

impl Clash {
    fn words(self) -> String {
        match self {
            Clash::Class => "is of another loadBalancerClass".into(),
            Clash::NoKeys => format!("neither has the annotation {SHARING_ANNOTATION}"),
            Clash::Keys => format!("the two differ in the annotation {SHARING_ANNOTATION}"),
            Clash::Policies => "the two differ in externalTrafficPolicy".into(),
            Clash::Selectors => "the two may select different pods under externalTrafficPolicy Local".into(),
            Clash::Namespaces => "the two are in different namespaces".into(),
            Clash::Port(protocol, port) => format!("both use port {port}/{protocol}"),
        }
    }
}

fn named(pools: &[Name]) -> String {
    match pools {
        [pool] => format!("the pool {pool}"),
        _ if pools.len() <= MOST_POOLS_NAMED => format!("the pools {}", pools.join(", ")),
        _ => format!("the pools {} and others", pools[..MOST_POOLS_NAMED].join(", ")),
    }
}

fn either(families: &[Family]) -> String {
    families.iter().map(Family::to_string).collect::<Vec<_>>().join(" or no ")
}

fn but_for(refused: Option<Name>) -> String {
    refused.map(|pool| format!(" (the pool {pool} is refused)")).unwrap_or_default()
}
