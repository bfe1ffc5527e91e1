//! Pod, Service and node ranges that overlap.

use std::collections::BTreeMap;

use ipnet::IpNet;
use podwire_model::addr::overlap;
use podwire_model::host::is_tunnel;
use podwire_model::inspection::Inspection;
use podwire_model::{Kind, Name, Problem};

use super::casebook::Casebook;
use super::{Fault, Finding, Layer, Patient};
use crate::Fix;

const REASONS: [&str; 2] = ["PodRangeOverlap", "NodeAddressShared"];

/// Whether one of the compiler's problems is told here.
pub fn tells_of(problem: &Problem) -> bool {
    problem.object.kind == Kind::Node && REASONS.contains(&problem.reason.as_str())
}

pub fn check(patient: &Patient, book: &mut Casebook) {
    let flag = |name: &str| -> Vec<IpNet> {
        let ranges = patient.address_flags.get(name).into_iter().flat_map(|list| list.split(','));
        ranges.filter_map(|range| range.trim().parse().ok()).collect()
    };
    let services = IpNet::aggregate(
        &[patient.tables.network.service_ranges.clone(), flag("service-cluster-ip-range")].concat(),
    );
    if patient.ran() {
        book.counted(Layer::Node, "ranges of", patient.nodes.len(), "node");
        between_nodes(patient, book);
        with_node_addresses(patient, book, &services);
        for pods in flag("cluster-cidr") {
            if let Some(other) = services.iter().find(|&&other| overlap(pods, other)) {
                let cause = format!("the cluster's pod range {pods} overlaps its Service range {other}");
                let finding = Finding::warning(Fault::RangeOverlap, cause, replan());
                book.add(finding.seen(format_args!("kube-controller-manager has --cluster-cidr={pods}")));
            }
        }
    }
    let pods: BTreeMap<IpNet, &Name> =
        patient.all_pod_ranges().map(|(range, node)| (range, &node.name)).collect();
    for (node, inspection) in patient.inspections() {
        with_links(book, node, inspection, &services, Some(&pods).filter(|_| patient.has_podwire));
    }
    if !patient.has_cluster {
        book.counted(Layer::Node, "own ranges of", patient.inspections().count(), "node");
    }
}

fn replan() -> Fix {
    Fix::command(
        "move one of the two; this shows the plan, and with --suggest proposes another",
        ["podwire", "plan"],
    )
}

/// The compiler tells an overlap once for each of its two nodes.
fn between_nodes(patient: &Patient, book: &mut Casebook) {
    let mut entries = BTreeMap::new();
    for problem in patient.tables.problems.values().flatten().filter(|problem| tells_of(problem)) {
        let node = &problem.object.name.name;
        let overlap = problem.cause.trim_end_matches(", so it is not routed");
        let rival = overlap.rsplit_once(" of Node ").map(|(_, rival)| rival);
        if let Some(&entry) = rival.and_then(|rival| entries.get(&(rival, Some(node.as_str())))) {
            book.blame_for_node(node, entry);
            book.follows(entry, Layer::Route, "pod ranges are not routed", "Node", node);
            continue;
        }
        let entry = if problem.reason == REASONS[0] {
            // Of two rivals, the one with fewer pods is the cheaper to replace.
            let rival = rival.filter(|_| overlap.contains("overlaps podCIDR"));
            let leaver = rival
                .filter(|rival| patient.pods_on(rival).len() <= patient.pods_on(node).len())
                .unwrap_or(node);
            let summary =
                format!("drain Node {leaver}, delete it, and let it register again with a free podCIDR");
            let fix = match overlap.contains("Service range") {
                true => replan(),
                false => Fix::command(summary, ["kubectl", "delete", "node", leaver]),
            };
            let finding = Finding::error(Fault::RangeOverlap, format_args!("Node {node}'s {overlap}"), fix);
            let entry = book.add_for_node(node, finding.seen("one address cannot lead to two places"));
            book.follows(entry, Layer::Route, "pod ranges are not routed", "Node", node);
            entry
        } else {
            let cause = format!("Node {node} shares an address with another");
            let finding = Finding::error(Fault::RangeOverlap, cause, Fix::words(&problem.fix));
            book.add(finding.at("Node", node).seen(&problem.cause))
        };
        entries.insert((node.as_str(), rival), entry);
    }
}

fn with_node_addresses(patient: &Patient, book: &mut Casebook, services: &[IpNet]) {
    for node in &patient.nodes {
        for address in &node.addresses {
            let Some(range) = services.iter().find(|range| range.contains(address)) else { continue };
            let cause = format!("the Service range {range} holds nodes' own addresses");
            let finding = Finding::error(Fault::RangeOverlap, cause, replan()).at("Node", &node.name);
            book.add(finding.seen(format_args!("Node {} has the address {address}", node.name)));
        }
    }
}

/// A network that the node is on, such as a VPN's or Docker's, is cut off where the cluster uses its addresses.
fn with_links(
    book: &mut Casebook,
    node: &Name,
    seen: &Inspection,
    services: &[IpNet],
    pods: Option<&BTreeMap<IpNet, &Name>>,
) {
    let own: Vec<IpNet> = seen.pools.iter().flatten().flat_map(|pool| &pool.ranges).copied().collect();
    let defaults = seen.routes.iter().flatten().filter(|route| route.destination.prefix_len() == 0);
    let uplinks: Vec<&String> = defaults.filter_map(|route| route.link.as_ref()).collect();
    for link in seen.links.iter().flatten().filter(|link| link.up && !is_tunnel(&link.name)) {
        for address in link.addresses.iter().filter(|address| address.prefix_len() < address.max_prefix_len())
        {
            let network = address.trunc();
            let clashing = |ranges: &[IpNet]| ranges.iter().copied().find(|&range| overlap(range, network));
            // A bridge for the node's own pods has their range, and is no other network.
            let of_pods = |pods: &BTreeMap<IpNet, &Name>| {
                let near = pods.range(..network).next_back().into_iter().chain(pods.range(network..).next());
                let mut clashes = near.filter(|&(&range, _)| overlap(range, network));
                clashes.find(|&(&range, &owner)| owner != node || range != network).map(|(&range, _)| range)
            };
            let pod_range =
                pods.and_then(of_pods).or_else(|| clashing(&own).filter(|_| uplinks.contains(&&link.name)));
            let clash =
                pod_range.map(|range| ("pod", range)).or(clashing(services).map(|range| ("Service", range)));
            let Some((kind, range)) = clash else { continue };
            if book.found_on_node(Fault::RangeOverlap, node).is_none() {
                let cause =
                    format!("the {kind} range {range} overlaps the network {network} on {}", link.name);
                let fix = Fix::words(format_args!(
                    "give {} another network, or the cluster another {kind} range",
                    link.name
                ));
                let finding = Finding::error(Fault::RangeOverlap, cause, fix).at("Node", node);
                book.add(finding.seen(format_args!("{} has the address {address}", link.name)));
            }
        }
    }
}
