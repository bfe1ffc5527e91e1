//! Turns a rule's address ranges and node selectors into spans of addresses.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::cluster::Node;
use podwire_model::gates::Block;
use podwire_model::policy::Peer;
use podwire_model::tables::Network;
use podwire_model::{Family, Name, addr};

use crate::spans::{merged, span, without};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum BlockDefinition {
    /// Sorted, and only those that are ranges or nodes.
    Peers(Vec<Peer>),
    /// Every address that a pod could have.
    PodRanges,
}

impl BlockDefinition {
    pub fn block(&self, nodes: &BTreeMap<Name, Node>, network: &Network) -> Block {
        match self {
            BlockDefinition::Peers(peers) => of_peers(peers, nodes, network),
            BlockDefinition::PodRanges => {
                let ranges = routed(network).flat_map(|(_, _, ranges)| ranges);
                let past_gateway =
                    |range: &IpNet| (addr::offset(addr::gateway(*range), 1), range.broadcast());
                Block {
                    spans: merged(ranges.map(past_gateway).filter(|(first, last)| first <= last)),
                    dns: false,
                }
            }
        }
    }
}

/// Each node's name, primary addresses and pod ranges.
fn routed(network: &Network) -> impl Iterator<Item = (&Name, &Vec<IpAddr>, &Vec<IpNet>)> {
    let local = network.local.iter().map(|node| (&node.name, &node.addresses, &node.pod_ranges));
    local.chain(network.peers.iter().map(|node| (&node.name, &node.addresses, &node.pod_ranges)))
}

fn of_peers(peers: &[Peer], nodes: &BTreeMap<Name, Node>, network: &Network) -> Block {
    let selected = |node: &Node| {
        peers.iter().any(|peer| matches!(peer, Peer::Nodes(selector) if selector.matches(&node.labels)))
    };
    let ranges = peers.iter().flat_map(|peer| match peer {
        // An exception narrows its own block, and no other.
        Peer::Block { range, except } => without(&[span(*range)], &merged(except.iter().copied().map(span))),
        _ => Vec::new(),
    });
    let of_nodes = nodes.values().filter(|node| selected(node)).flat_map(|node| &node.addresses);
    let written = Block { spans: merged(ranges.chain(of_nodes.map(|&it| (it, it)))), dns: false };

    // A node reaches pods from its gateway address, so that address goes where the node's own does.
    let (mut inside, mut outside, mut pod_ranges) = (written.spans.clone(), Vec::new(), Vec::new());
    for (name, addresses, ranges) in routed(network) {
        pod_ranges.extend(ranges);
        for gateway in ranges.iter().copied().map(addr::gateway) {
            let own = Family::of(gateway).first(addresses).unwrap_or(gateway);
            let belongs = written.contains(own) || nodes.get(name).is_some_and(selected);
            if belongs { &mut inside } else { &mut outside }.push((gateway, gateway));
        }
    }

    // Without podwire, the cluster's DNS would be pods, on any node.
    let has_all_pods = |family| {
        let ranges = pod_ranges.iter().filter(|&&range| Family::of_range(range) == family);
        let ranges = merged(ranges.map(|&range| span(range)));
        !ranges.is_empty() && without(&ranges, &written.spans).is_empty()
    };
    let dns = network.dns_addresses.iter().any(|&it| written.contains(it) || has_all_pods(Family::of(it)));
    Block { spans: without(&merged(inside), &merged(outside)), dns }
}
