//! Which nodes' pod ranges are safe to route.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::addr::{gateway, overlap};
use podwire_model::cluster::Node;
use podwire_model::tables::{ClusterIpOwner, LocalNode, Peer};
use podwire_model::takeover::{Lease, TAKEOVER_ANNOTATION, TUNNEL_MAC_ANNOTATION};
use podwire_model::{Family, Kind, Name, ObjectRef, Problem};

const REJOIN: &str =
    "correct the other one, or delete this Node and let it register again with a free podCIDR";

#[derive(Debug, Default)]
pub(crate) struct Routed {
    pub local: Option<LocalNode>,
    pub peers: Vec<Peer>,
    pub problems: Vec<Problem>,
}

pub(crate) fn route(
    nodes: &BTreeMap<Name, Node>,
    this_node: &Name,
    service_ranges: &[IpNet],
    cluster_ips: &BTreeMap<IpAddr, ClusterIpOwner>,
) -> Routed {
    let mut routed = Routed::default();
    let holders = address_holders(nodes, &mut routed.problems);
    let hidden_by = |range: IpNet| {
        let span = range.network()..=range.broadcast();
        // A cloud controller that lists every device's address lists the gateway's too.
        let mut covered = holders.range(span.clone()).filter(|&(&address, _)| address != gateway(range));
        if let Some((address, holder)) = covered.next() {
            Some(format!("the address {address} of Node {holder}"))
        } else if let Some(other) = service_ranges.iter().find(|&&other| overlap(range, other)) {
            Some(format!("the Service range {other}"))
        } else {
            cluster_ips.range(span).next().map(|(address, _)| format!("the ClusterIP {address}"))
        }
    };
    // A range that is refused anyway is nobody's rival, or one Node with 10.0.0.0/8 would cut off all others.
    let claims = nodes.values().flat_map(|node| node.pod_ranges.iter().map(|&range| (range, &node.name)));
    let rivals = overlapping(claims.filter(|&(range, _)| hidden_by(range).is_none()).collect());
    let own_addresses = nodes.get(this_node).map(primary_addresses).unwrap_or_default();

    for node in nodes.values() {
        let is_local = node.name == *this_node;
        let mut pod_ranges = Vec::new();
        let mut contested = false;
        for &range in &node.pod_ranges {
            let hidden = hidden_by(range);
            let rival = rivals
                .get(&(&node.name, range))
                .map(|(name, other)| format!("podCIDR {other} of Node {name}"));
            // A range that only another node's overlaps harms nothing here, so running pods keep it.
            if hidden.is_none() && (is_local || rival.is_none()) {
                pod_ranges.push(range);
            }
            if let Some(what) = hidden.or(rival) {
                contested = true;
                let cause = format!("podCIDR {range} overlaps {what}, so it is not routed");
                routed.problems.push(problem(node, "PodRangeOverlap", cause, REJOIN));
            }
        }
        let (name, addresses) = (node.name.clone(), primary_addresses(node));
        let tunnel_mac = node.annotations.get(TUNNEL_MAC_ANNOTATION).and_then(|text| text.parse().ok());
        if is_local {
            let leaving = node.leaving;
            routed.local = Some(LocalNode { name, addresses, pod_ranges, contested, leaving, tunnel_mac });
        } else if !pod_ranges.is_empty() && !addresses.iter().any(|address| own_addresses.contains(address)) {
            let moving = node.annotations.get(TAKEOVER_ANNOTATION).is_some();
            let (mtu, unmoved) = (node.mtu, node.mtu.is_none() && !moving);
            let lease = (unmoved || moving).then(|| Lease::of(&node.annotations)).flatten();
            routed.peers.push(Peer { name, addresses, pod_ranges, mtu, tunnel_mac, unmoved, moving, lease });
        }
    }
    routed
}

fn primary_addresses(node: &Node) -> Vec<IpAddr> {
    Family::BOTH.into_iter().filter_map(|family| family.first(&node.addresses)).collect()
}

/// Two nodes with one address are reported, yet both are routed: mostly one is a replaced machine's
/// leftover object, and the other must work.
fn address_holders<'a>(
    nodes: &'a BTreeMap<Name, Node>,
    problems: &mut Vec<Problem>,
) -> BTreeMap<IpAddr, &'a Name> {
    let mut holders = BTreeMap::new();
    for node in nodes.values() {
        for address in primary_addresses(node) {
            let holder = *holders.entry(address).or_insert(&node.name);
            if *holder != node.name {
                let cause = format!("its address {address} is also the address of Node {holder}");
                let fix = "delete the Node that is gone, or give each kubelet its own --node-ip";
                problems.push(problem(node, "NodeAddressShared", cause, fix));
            }
        }
    }
    for node in nodes.values() {
        for &address in &node.addresses {
            holders.entry(address).or_insert(&node.name);
        }
    }
    holders
}

type Claim<'a> = (&'a Name, IpNet);

/// For each pod range that overlaps another, one of those others.
fn overlapping(claims: BTreeSet<(IpNet, &Name)>) -> BTreeMap<Claim<'_>, Claim<'_>> {
    let mut rivals = BTreeMap::new();
    // Ranges either nest or are apart, and in sorted order the outer one comes first.
    let mut outer: Option<Claim> = None;
    for (range, name) in claims {
        match outer {
            Some(around) if around.1.contains(&range) => {
                rivals.entry(around).or_insert((name, range));
                rivals.insert((name, range), around);
            }
            _ => outer = Some((name, range)),
        }
    }
    rivals
}

fn problem(node: &Node, reason: &str, cause: String, fix: &str) -> Problem {
    ObjectRef::global(Kind::Node, &node.name).problem(reason, cause, fix)
}
