//! What can be at either end of a connection.

use std::collections::BTreeSet;

use ipnet::IpNet;
use podwire_model::addr::{AddressRange, step};
use podwire_model::facts::{Facts, Pod};
use podwire_model::policy::{DomainPattern, Peer, Policy};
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
    Outside(AddressRange),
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
        for peer in facts.policies.iter().flat_map(Policy::peers) {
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
        ends.insert(End::Outside(AddressRange::new(first, last)));
    }
    Vec::from_iter(ends)
}
