//! Pools: of pod addresses, which nodes take in blocks as they need them, and of load-balancer addresses.

use ipnet::IpNet;
use podwire_compile::Resources;
use podwire_model::addr::overlap;
use podwire_model::blocks::{BlockSize, MAX_BLOCKS_PER_NODE, pod_capacity};
use podwire_model::facts::Facts;
use podwire_model::plan::{AddressPlan, Given, Range, Role};
use podwire_model::{Family, balancer};

use super::capacity::{KEPT_PER_BLOCK, prefix};
use super::limits::NEARLY_FULL;
use super::space::{self, bits, power_less};
use super::{Evidence, Finding, Severity};
use crate::words::counted;

/// An address range that is no CIDR takes several lines, and a map must stay readable.
const MAX_BALANCER_RANGES: usize = 64;

/// Adds those of a cluster.
pub(super) fn declare(facts: &Facts, plan: &mut AddressPlan) {
    let settings = facts.settings.clone().unwrap_or_default();
    let chart = settings.pod_pools.pool();
    let named = facts.pod_pools.iter().map(|pool| (pool, format!("PodPool {}", pool.name)));
    for (pool, origin) in chart.iter().map(|pool| (pool, "podPools.ranges".into())).chain(named) {
        plan.ranges.extend(pool.ranges.iter().map(|&range| Range {
            node_prefix: Some(Given::new(pool.block_size.of(Family::of_range(range)), &origin)),
            some_namespaces: pool.namespaces.is_some(),
            ..Range::new(Role::Pool, range, &origin)
        }));
    }

    let mut resources = Resources::default();
    facts.balancing.iter().for_each(|it| _ = resources.set(it.reference(), Some(it.clone())));
    let mut ranges = Vec::new();
    for pool in resources.pools(&settings.load_balancer).0 {
        let of_chart = pool.name.name == balancer::CHART_POOL && !settings.load_balancer.addresses.is_empty();
        let origin =
            if of_chart { "loadBalancer.addresses".into() } else { format!("IPAddressPool {}", pool.name) };
        let networks = pool.ranges.iter().flat_map(|range| range.networks());
        ranges.extend(networks.map(|range| Range::new(Role::Balancers, range, &origin)));
    }
    if ranges.len() > MAX_BALANCER_RANGES {
        ranges.sort_by_key(|range| range.range.prefix_len());
        ranges.truncate(MAX_BALANCER_RANGES);
        plan.gaps.push(format!("only the {MAX_BALANCER_RANGES} largest load-balancer ranges are checked"));
    }
    plan.ranges.extend(ranges);
}

/// The pools that any pod of this family may use.
pub(super) fn general(plan: &AddressPlan, family: Family) -> impl Iterator<Item = &Range> {
    plan.of(Role::Pool).filter(move |range| range.family() == family && !range.some_namespaces)
}

/// How many pods one of a range's blocks holds.
pub(super) fn per_block(range: &Range) -> u128 {
    power_less(bits(range.family()).saturating_sub(prefix(range)), KEPT_PER_BLOCK)
}

/// How many pods a node can have of these pools.
pub(super) fn per_node(pools: &[&Range]) -> u128 {
    pools.iter().map(|range| per_block(range)).max().unwrap_or(0).saturating_mul(MAX_BLOCKS_PER_NODE as u128)
}

pub(super) fn find(plan: &AddressPlan) -> Vec<Finding> {
    let mut pools = Vec::from_iter(plan.of(Role::Pool));
    pools.sort_by_key(|range| (&range.origin, range.family()));
    let each = pools.chunk_by(|a, b| (&a.origin, a.family()) == (&b.origin, b.family()));
    let full = each.filter_map(|ranges| nearly_full(ranges, &plan.usage.as_ref()?.pool_blocks));
    pools.iter().filter_map(|range| unusable(range)).chain(full).collect()
}

fn unusable(range: &Range) -> Option<Finding> {
    let (family, size) = (range.family(), range.node_prefix.as_ref()?);
    let limits = BlockSize::limits(family);
    let (title, fix) = if pod_capacity(range.range) == 0 {
        ("the pod pool has no room for a pod".into(), "give it a larger range".into())
    } else if !limits.contains(&size.value) {
        let fix = format!("use a block size from {} to {}", limits.start(), limits.end());
        (format!("a pool's {family} blocks cannot be /{}", size.value), fix)
    } else {
        return None;
    };
    Some(Finding {
        evidence: vec![
            Evidence::of(range),
            Evidence::new("block size", format_args!("/{}", size.value), &size.origin),
        ],
        symptom: Some("podwire refuses the range, and no node gets a block of it".into()),
        fix: Some(fix),
        ..Finding::new(Severity::Error, "node-prefix", title)
    })
}

/// The `ranges` are those of one pool and family. Blocks count whole, however few pods they have.
fn nearly_full(ranges: &[&Range], blocks: &[IpNet]) -> Option<Finding> {
    let size = |range: IpNet| power_less(space::host_bits(range), 0);
    let held = blocks.iter().filter(|&&block| ranges.iter().any(|range| overlap(range.range, block)));
    let taken = held.clone().copied().map(size).fold(0, u128::saturating_add);
    let all = ranges.iter().map(|range| size(range.range)).fold(0, u128::saturating_add);
    (taken.saturating_mul(10) >= all.saturating_mul(NEARLY_FULL)).then(|| {
        let title = format!(
            "nodes hold {}% of a pod pool, in {}",
            (taken.saturating_mul(100) / all).min(100),
            counted(held.count(), "block")
        );
        Finding {
            evidence: ranges.iter().map(|range| Evidence::of(range)).collect(),
            symptom: Some(FULL.0.into()),
            fix: Some(FULL.1.into()),
            ..Finding::new(Severity::Warning, "nearly-full", title)
        }
    })
}

/// What an operator sees when pools run out, and what helps.
pub(super) const FULL: (&str, &str) = (
    "nodes get no further block, show the Event PoolFull, and their pods stay in ContainerCreating",
    "add a range to the pool, or add a pool; both work in a running cluster",
);
