//! The plan of a cluster that exists, from what its API shows.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::facts::Facts;
use podwire_model::plan::{AddressPlan, Given, Range, Role, Usage};
use podwire_model::{Family, Kind, addr};

/// `stated` is what the user says of it, which counts for more.
pub fn of_cluster(facts: &Facts, stated: AddressPlan) -> AddressPlan {
    let mut plan = declared(facts);
    plan.overlay(stated);
    let usage = usage(facts);
    let addresses = facts.nodes.iter().flat_map(|node| owned(&node.addresses, &node.name));
    let cluster_ips = facts.services.iter().flat_map(|service| owned(&service.cluster_ips, &service.name));
    let blocks = usage.blocks.iter().map(|(block, node)| (*block, node.to_string()));
    observe(&mut plan, Role::Pods, "the podCIDR of Node", blocks.collect());
    observe(&mut plan, Role::Services, "Service", cluster_ips.collect());
    observe(&mut plan, Role::Nodes, "Node", addresses.collect());
    AddressPlan { usage: Some(usage), ..plan }
}

/// A range that is in use, and whose it is.
type Use = (IpNet, String);

fn owned(addresses: &[IpAddr], owner: &impl ToString) -> impl Iterator<Item = Use> {
    addresses.iter().map(|&address| (address.into(), owner.to_string()))
}

fn declared(facts: &Facts) -> AddressPlan {
    let mut plan = AddressPlan::default();
    let from_flag = |role, program: &str, flag: &str| {
        let listed = facts.address_flags.get(flag).into_iter().flat_map(|value| value.split(','));
        let ranges = listed.filter_map(|text| text.trim().parse().ok());
        ranges.map(|range| Range::new(role, range, format_args!("{program} --{flag}"))).collect::<Vec<_>>()
    };
    plan.ranges = from_flag(Role::Pods, "kube-controller-manager", "cluster-cidr");
    for cidr in &facts.service_cidrs {
        let origin = format!("ServiceCIDR {}", cidr.name);
        plan.ranges.extend(cidr.ranges.iter().map(|&range| Range::new(Role::Services, range, &origin)));
    }
    if facts.service_cidrs.is_empty() {
        plan.ranges.extend(from_flag(Role::Services, "kube-apiserver", "service-cluster-ip-range"));
    }
    for (family, flag) in [(Family::V4, "node-cidr-mask-size-ipv4"), (Family::V6, "node-cidr-mask-size-ipv6")]
    {
        let blocks = facts.nodes.iter().flat_map(|node| &node.pod_ranges);
        let smallest =
            blocks.filter(|&&block| Family::of_range(block) == family).map(IpNet::prefix_len).max();
        let configured = [flag, "node-cidr-mask-size"].into_iter().find_map(|flag| {
            let length = facts.address_flags.get(flag)?.parse().ok()?;
            Some(Given::new(length, format_args!("kube-controller-manager --{flag}")))
        });
        let prefix = configured.or(smallest.map(|length| Given::new(length, "the nodes' podCIDRs")));
        plan.node_prefixes.extend(prefix.map(|prefix| (family, prefix)));
    }
    // The node that takes the most pods is the first to run out of addresses.
    let limits = facts.nodes.iter().rev().filter_map(|node| Some((node.max_pods?, &node.name)));
    plan.max_pods = limits
        .max_by_key(|(limit, _)| *limit)
        .map(|(limit, node)| Given::new(limit, format_args!("Node {node}")));
    let gaps = [Kind::Node, Kind::Service, Kind::ServiceCIDR, Kind::PodPool, Kind::PodBlock]
        .into_iter()
        .filter_map(|kind| facts.gap(kind, ""));
    plan.gaps = gaps.map(|gap| gap.cause.clone()).collect();
    super::pools::declare(facts, &mut plan);
    plan
}

fn usage(facts: &Facts) -> Usage {
    let mut per_node = BTreeMap::<&str, usize>::new();
    for pod in facts.pods.iter().filter(|pod| !pod.is_finished() && !pod.node.is_empty()) {
        *per_node.entry(&pod.node).or_default() += 1;
    }
    let known = |kind: Kind, count: usize| facts.gap(kind, "").is_none().then_some(count as u32);
    let blocks =
        facts.nodes.iter().flat_map(|node| node.pod_ranges.iter().map(|&block| (block, node.name.clone())));
    Usage {
        nodes: known(Kind::Node, facts.nodes.len()),
        pods: known(Kind::Pod, per_node.values().sum()),
        pods_on_fullest_node: known(Kind::Pod, per_node.values().copied().max().unwrap_or(0)),
        services: known(
            Kind::Service,
            facts.services.iter().filter(|service| !service.cluster_ips.is_empty()).count(),
        ),
        blocks: blocks.collect(),
        pool_blocks: facts.pod_blocks.iter().map(|block| block.range).collect(),
    }
}

/// Adds a few ranges that span whatever is in use outside the declared ranges of this role.
fn observe(plan: &mut AddressPlan, role: Role, kind: &str, mut seen: Vec<Use>) {
    /// Beyond this many, only the spans that overlap something are listed.
    const MAX_HARMLESS: usize = 8;
    seen.retain(|(item, _)| !plan.of(role).any(|range| range.range.contains(item)));
    seen.sort();
    let others: Vec<IpNet> =
        plan.ranges.iter().filter(|range| range.role != role).map(|range| range.range).collect();
    let families = seen.chunk_by(|a, b| Family::of_range(a.0) == Family::of_range(b.0));
    let (harmful, mut harmless): (Vec<_>, Vec<_>) = (families.flat_map(|family| spans(family, &others)))
        .partition(|&(span, _)| others.iter().any(|&other| addr::overlap(other, span)));
    harmless.sort_by_key(|(_, uses)| Reverse(uses.len()));
    for (range, uses) in harmful.into_iter().chain(harmless.into_iter().take(MAX_HARMLESS)) {
        let more = if uses.len() > 1 { format!(" and {} more", uses.len() - 1) } else { String::new() };
        let origin = format!("{kind} {}{more}", uses[0].1);
        plan.ranges.push(Range { observed: true, ..Range::new(role, range, origin) });
    }
}

/// Covers sorted ranges of one family with few spans. A span overlaps one of `others` only if what it
/// stands for does, and is not so sparse that it would mislead.
fn spans<'a>(seen: &'a [Use], others: &[IpNet]) -> Vec<(IpNet, &'a [Use])> {
    const MAX_SPARSENESS: u8 = 16;
    let covers = |cover: &IpNet| seen.iter().all(|(item, _)| cover.contains(item));
    let first = seen.first().map(|(first, _)| *first);
    let Some((first, cover)) = first.zip(std::iter::successors(first, IpNet::supernet).find(covers)) else {
        return Vec::new();
    };
    let misleads = others.iter().any(|&other| addr::overlap(other, cover) && !other.contains(&cover));
    let is_one_link = cover.prefix_len() >= 64;
    let is_sparse = first.prefix_len() - cover.prefix_len() > MAX_SPARSENESS && !is_one_link;
    if cover == first || !(misleads || is_sparse) {
        return vec![(cover, seen)];
    }
    let lower = IpNet::new_assert(cover.network(), cover.prefix_len() + 1);
    let (low, high) = seen.split_at(seen.partition_point(|(item, _)| lower.contains(item)));
    [spans(low, others), spans(high, others)].concat()
}
