//! What can be at either end of a connection.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};
use podwire_model::facts::{Facts, Pod};
use podwire_model::policy::{Direction, DomainPattern, Peer};
use podwire_model::{Family, Name, ObjectName};

use super::Grouping;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    Workload(Workload),
    /// Cluster DNS, as a server.
    Dns,
    /// As a server, where a policy selects nodes.
    Node(Name),
    /// Addresses of no pod, between which no policy tells.
    Outside(Span),
    /// As a server, for a client that has looked the name up.
    Domain(DomainPattern),
}

impl End {
    pub fn workload(&self) -> Option<&Workload> {
        if let End::Workload(workload) = self { Some(workload) } else { None }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Workload {
    pub namespace: Name,
    pub name: Name,
    pub kind: Name,
}

impl Workload {
    pub fn of(pod: &Pod, grouping: Grouping) -> Workload {
        let owner = if grouping == Grouping::Topmost { &pod.workload } else { &pod.owner };
        Workload { namespace: pod.name.namespace.clone(), name: owner.name.clone(), kind: owner.kind.clone() }
    }
}

/// Addresses of one family. Both ends are included.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub first: IpAddr,
    pub last: IpAddr,
}

impl Span {
    /// The fewest ranges that make it up.
    pub fn ranges(self) -> Vec<IpNet> {
        match (self.first, self.last) {
            (IpAddr::V4(first), IpAddr::V4(last)) => {
                IpSubnets::from(Ipv4Subnets::new(first, last, 0)).collect()
            }
            (IpAddr::V6(first), IpAddr::V6(last)) => {
                IpSubnets::from(Ipv6Subnets::new(first, last, 0)).collect()
            }
            _ => Vec::new(),
        }
    }

    pub(super) fn addresses(self) -> impl Iterator<Item = IpAddr> {
        std::iter::successors(Some(self.first), move |&address| {
            step(address, 1).filter(|_| address < self.last)
        })
    }
}

/// A range where it is one, or else `FIRST-LAST`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ranges()[..] {
            [range] => range.fmt(f),
            _ => write!(f, "{}-{}", self.first, self.last),
        }
    }
}

fn step(address: IpAddr, by: i8) -> Option<IpAddr> {
    Some(match address {
        IpAddr::V4(address) => IpAddr::V4(address.to_bits().checked_add_signed(by.into())?.into()),
        IpAddr::V6(address) => IpAddr::V6(address.to_bits().checked_add_signed(by.into())?.into()),
    })
}

/// The pods that count: those that have not finished, and a template for each workload without one.
pub fn members(facts: &Facts, grouping: Grouping) -> Vec<&Pod> {
    let mut pods: Vec<&Pod> = facts.pods.iter().filter(|pod| !pod.is_finished()).collect();
    let manned: BTreeSet<Workload> = pods.iter().map(|pod| Workload::of(pod, grouping)).collect();
    // A Deployment's old ReplicaSets make no more pods.
    let superseded = |pod: &Pod| {
        let above = ObjectName::new(pod.name.namespace.clone(), pod.workload.name.clone());
        grouping == Grouping::Topmost
            && pod.workload != pod.owner
            && facts.origin(&pod.workload.kind, &above).is_some()
    };
    let templates = facts.workloads.iter().map(|workload| &workload.template);
    pods.extend(templates.filter(|pod| !manned.contains(&Workload::of(pod, grouping)) && !superseded(pod)));
    pods
}

/// The ends of all these clusters together, so that they can be compared.
pub fn of(clusters: &[&Facts], grouping: Grouping) -> Vec<End> {
    let mut ends = BTreeSet::from([End::Dns]);
    let (mut starts, mut selects_nodes) = (BTreeSet::new(), false);
    for facts in clusters {
        for pod in members(facts, grouping) {
            ends.insert(End::Workload(Workload::of(pod, grouping)));
            starts.extend(pod.addresses.iter().map(|&address| Family::of(address).unspecified()));
        }
        let rules = facts.policies.iter().flat_map(|policy| Direction::BOTH.map(|way| policy.rules(way)));
        for peer in rules.flatten().flatten().flat_map(|rule| &rule.peers) {
            match peer {
                Peer::Block { range, except } => {
                    starts.insert(Family::of_range(*range).unspecified());
                    for range in except.iter().chain([range]) {
                        starts.extend(
                            [Some(range.network()), step(range.broadcast(), 1)].into_iter().flatten(),
                        );
                    }
                }
                Peer::Domain(pattern) => drop(ends.insert(End::Domain(pattern.clone()))),
                Peer::Nodes(_) => selects_nodes = true,
                Peer::Pods(_) => {}
            }
        }
    }
    if starts.is_empty() {
        starts.insert(Family::V4.unspecified());
    }
    let nodes = clusters.iter().flat_map(|facts| &facts.nodes).filter(|_| selects_nodes);
    ends.extend(nodes.map(|node| End::Node(node.name.clone())));
    let starts = Vec::from_iter(starts);
    for (at, &first) in starts.iter().enumerate() {
        let before_next = starts.get(at + 1).and_then(|&next| step(next, -1));
        let last = before_next.unwrap_or(IpNet::new_assert(first, 0).broadcast());
        ends.insert(End::Outside(Span { first, last }));
    }
    Vec::from_iter(ends)
}
