//! How many nodes, pods and Services fit, and which limit comes first.

use std::fmt;

use ipnet::IpNet;
use podwire_model::Family;
use podwire_model::blocks::MAX_BLOCKS_PER_NODE;
use podwire_model::plan::{AddressPlan, Range, Role};
use serde::Serialize;

use super::pools::{self, per_block};
use super::space::{host_bits, power_less};

/// Of a node's block: the first and the last address, and the gateway.
pub(super) const KEPT_PER_BLOCK: u8 = 3;

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    pub nodes: Room,
    pub pods_per_node: Room,
    pub pods: Room,
    pub services: Room,
}

#[derive(Debug, Clone, Serialize)]
pub struct Room {
    /// Absent where the range that decides it is not known.
    pub fits: Option<Count>,
    /// In a cluster that exists. For pods per node, on the fullest.
    pub used: Option<u32>,
    /// The one that comes first is first.
    pub limits: Vec<Limit>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Limit {
    pub count: Count,
    /// The kind of range that sets it. Absent for the kubelet's limit, and for a product.
    pub role: Option<Role>,
    /// Completes "limited by".
    pub reason: String,
    #[serde(skip)]
    pub(super) ranges: Vec<Range>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Count(pub u128);

/// Exact, however large: `65,534` or `2^64 - 3`.
impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exponent = super::space::bits_for(self.0);
        match (exponent, power_less(exponent, 1).checked_sub(self.0)) {
            (40.., None) => write!(f, "2^{exponent}"),
            (40.., Some(less @ ..16)) => write!(f, "2^{exponent} - {}", less + 1),
            _ => {
                let digits = self.0.to_string();
                let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
                f.write_str(&groups.collect::<Vec<_>>().join(","))
            }
        }
    }
}

impl Room {
    fn new(mut limits: Vec<Limit>, known: bool, used: Option<u32>) -> Room {
        limits.sort_by_key(|limit| limit.count);
        Room { fits: limits.first().filter(|_| known).map(|limit| limit.count), used, limits }
    }
}

impl Capacity {
    /// Each with its name, in the order in which they are shown.
    pub fn rooms(&self) -> [(&'static str, &Room); 4] {
        let Capacity { nodes, pods_per_node, pods, services } = self;
        [("nodes", nodes), ("pods per node", pods_per_node), ("pods", pods), ("Services", services)]
    }
}

pub(super) fn measure(plan: &AddressPlan) -> Capacity {
    let (mut nodes, mut per_node, mut services) = (Vec::new(), Vec::new(), Vec::new());
    let mut pods = Vec::new();
    let max_pods = super::max_pods(plan);
    per_node.push(limit(max_pods.value.into(), format!("maxPods ({})", max_pods.origin), &[]));
    for family in Family::BOTH {
        let of = |role| plan.of(role).filter(move |range| range.family() == family);
        // A machine's own address says nothing of how many more its network holds.
        let is_machine =
            |role, range: ipnet::IpNet| role == Role::Nodes && range.prefix_len() == range.max_prefix_len();
        let declared =
            |role| of(role).filter(|it| !it.observed && !is_machine(role, it.range)).collect::<Vec<_>>();
        // Of a pod range that is known only in part, so is the sum with the pools.
        let pools = Vec::from_iter(pools::general(plan, family));
        let is_known = of(Role::Pods).all(|range| !range.observed);
        let sources = [declared(Role::Pods), if is_known { pools.clone() } else { Vec::new() }].concat();
        nodes.extend(blocks(&sources));
        nodes.extend(addresses(&declared(Role::Nodes), family));
        services.extend(addresses(&declared(Role::Services), family));
        let smallest = of(Role::Pods).max_by_key(|range| prefix(range));
        if !pools.is_empty() {
            let count = pools::per_node(&pools).saturating_add(smallest.map_or(0, per_block));
            per_node.push(limit(
                count,
                format!("the {MAX_BLOCKS_PER_NODE} {family} blocks that a node may have"),
                &pools,
            ));
            let held = sources.iter().map(|range| block_count(range).saturating_mul(per_block(range)));
            let reason = format!("the addresses in the blocks of {}", listed(&sources));
            pods.extend(is_known.then(|| limit(held.fold(0, u128::saturating_add), reason, &sources)));
        } else if let Some(range) = smallest {
            let reason = format!("the addresses in a node's /{}", prefix(range));
            per_node.push(limit(per_block(range), reason, &[range]));
        }
    }
    let usage = plan.usage.clone().unwrap_or_default();
    let has_blocks = nodes.iter().any(|limit| matches!(limit.role, Some(Role::Pods | Role::Pool)));
    let nodes = Room::new(nodes, has_blocks, usage.nodes);
    let pods_per_node = Room::new(per_node, true, usage.pods_on_fullest_node);
    let product = nodes.fits.zip(pods_per_node.fits).and_then(|(nodes, each)| {
        let plural = if nodes.0 == 1 { "" } else { "s" };
        Some(limit(nodes.0.checked_mul(each.0)?, format!("{nodes} node{plural} of {each}"), &[]))
    });
    pods.extend(product);
    let pods = Room::new(pods, true, usage.pods);
    Capacity { nodes, pods_per_node, pods, services: Room::new(services, true, usage.services) }
}

fn limit(count: u128, reason: String, ranges: &[&Range]) -> Limit {
    let role = ranges.first().map(|range| range.role);
    Limit { count: Count(count), role, reason, ranges: ranges.iter().copied().cloned().collect() }
}

/// The length of each node's block in a pod range of a settled plan.
pub(super) fn prefix(range: &Range) -> u8 {
    let given = range.node_prefix.as_ref().map_or(0, |prefix| prefix.value);
    // A pool that is smaller than a block is one block.
    if range.role == Role::Pool { given.max(range.range.prefix_len()) } else { given }
}

fn block_count(range: &Range) -> u128 {
    match prefix(range).checked_sub(range.range.prefix_len()) {
        Some(exponent) if prefix(range) <= range.range.max_prefix_len() => power_less(exponent, 0),
        _ => 0,
    }
}

fn blocks(ranges: &[&Range]) -> Option<Limit> {
    let count = |range: &&Range| block_count(range);
    let reason = match ranges {
        [] => return None,
        [only] => format!("the /{} blocks in {}", prefix(only), only.range),
        _ => format!("the blocks in {}", listed(ranges)),
    };
    Some(limit(ranges.iter().map(count).fold(0, u128::saturating_add), reason, ranges))
}

fn addresses(ranges: &[&Range], family: Family) -> Option<Limit> {
    // A range's first address is never given out, nor is IPv4's broadcast address. A node can be named alone.
    let count = |range: &&Range| match host_bits(range.range) {
        exponent @ ..=1 if range.role == Role::Nodes => power_less(exponent, 0),
        exponent => power_less(exponent, if family == Family::V4 { 2 } else { 1 }),
    };
    let inside =
        |range: IpNet| ranges.iter().any(|other| other.range != range && other.range.contains(&range));
    let total = ranges.iter().filter(|range| !inside(range.range)).map(count).reduce(u128::saturating_add)?;
    Some(limit(total, format!("the addresses in {}", listed(ranges)), ranges))
}

fn listed(ranges: &[&Range]) -> String {
    match ranges {
        [_] | [_, _] => ranges.iter().map(|range| range.range.to_string()).collect::<Vec<_>>().join(" and "),
        _ => format!("{} ranges", ranges.len()),
    }
}
