//! Gives an address to each pod and template that has none, because gates are made for addresses.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use podwire_model::Family;
use podwire_model::addr::{AddressRange, gateway};
use podwire_model::facts::{Facts, Pod};

use super::{Grouping, ends};

/// For when the nodes' ranges are full or unknown. The first is the range of a simulated cluster.
const SPARE: [IpNet; 3] = [
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(10, 244, 0, 0)), 16),
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(10, 0, 0, 0)), 8),
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(0xfd00, 0x10, 0x244, 0, 0, 0, 0, 0)), 64),
];
const SOME_NODE: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(192, 168, 77, 10)), IpAddr::V6(Ipv6Addr::new(0xfd00, 0x77, 0, 0, 0, 0, 0, 10))];

/// The pods that count, each with addresses of its own unless it is on the host's network.
pub fn addressed(facts: &Facts, grouping: Grouping) -> Vec<Pod> {
    let mut pods: Vec<Pod> = ends::members(facts, grouping).into_iter().cloned().collect();
    let mut taken: HashSet<IpAddr> = reserved(facts).collect();
    let in_use = |family: &Family| pods.iter().any(|pod| family.first(&pod.addresses).is_some());
    let mut families: Vec<Family> = Family::BOTH.into_iter().filter(in_use).collect();
    if families.is_empty() {
        families.push(Family::V4);
    }
    for pod in pods.iter_mut().filter(|pod| !pod.host_network) {
        pod.core.addresses.retain(|&address| taken.insert(address));
    }
    let free_in = |&family: &Family| {
        let ranges = facts.nodes.iter().flat_map(|node| &node.pod_ranges).chain(&SPARE);
        (ranges.filter(move |&&range| Family::of_range(range) == family))
            .flat_map(|&range| AddressRange::from(range).addresses().skip(2))
    };
    let mut free: Vec<_> = families.iter().map(free_in).collect();
    for (index, pod) in pods.iter_mut().enumerate().filter(|(_, pod)| pod.addresses.is_empty()) {
        // A template has its workload's name, which a pod may have too.
        pod.core.name.name = format!("{}#{index}", pod.name.name).into();
        pod.core.addresses = if pod.host_network {
            let node = facts.nodes.iter().find(|node| node.name == pod.node).or(facts.nodes.first());
            let addresses = node.map_or(&SOME_NODE[..], |node| &node.addresses);
            families
                .iter()
                .filter_map(|family| family.first(addresses).or(family.first(&SOME_NODE)))
                .collect()
        } else {
            free.iter_mut().filter_map(|free| free.find(|&address| taken.insert(address))).collect()
        };
    }
    pods
}

/// The nodes' own addresses and their gateway addresses, which policy treats alike.
pub fn reserved(facts: &Facts) -> impl Iterator<Item = IpAddr> + '_ {
    (facts.nodes.iter())
        .flat_map(|node| node.addresses.iter().copied().chain(node.pod_ranges.iter().copied().map(gateway)))
        .chain(facts.pod_blocks.iter().map(|block| gateway(block.range)))
}
