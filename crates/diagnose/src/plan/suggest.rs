//! Proposes pod and Service ranges for a cluster of a given size.

use std::ops::RangeInclusive;

use ipnet::IpNet;
use podwire_model::plan::{AddressPlan, Given, Range, Role};
use podwire_model::{Family, addr};

use super::capacity::{Count, KEPT_PER_BLOCK};
use super::limits::{MAX_BLOCK_BITS, MAX_SERVICE_BITS};
use super::space::{self, RESERVED, bits, bits_for};

const ORIGIN: &str = "suggested";
/// As many as Kubernetes is tested with.
const DEFAULT_SERVICES: u32 = 10_000;

/// `plan` with ranges in these families that hold twice what is wanted, or where there is no room for
/// that, just enough. A range of its own stays if it is as large and overlaps nothing.
/// The error says what there is no room for.
pub fn suggest(plan: &AddressPlan, families: &[Family]) -> Result<AddressPlan, String> {
    let max_pods = u128::from(super::max_pods(plan).value);
    let count = |wanted: &Option<Given<u32>>| wanted.as_ref().map(|wanted| u128::from(wanted.value));
    let usage = plan.usage.clone().unwrap_or_default();
    let for_pods = count(&plan.wanted.pods).map(|pods| pods.div_ceil(max_pods));
    let nodes = count(&plan.wanted.nodes).max(for_pods).or(usage.nodes.map(u128::from)).unwrap_or(1).max(1);
    let services =
        count(&plan.wanted.services).unwrap_or(DEFAULT_SERVICES.max(usage.services.unwrap_or(0)).into());
    if bits_for(nodes) > MAX_BLOCK_BITS {
        return Err(format!(
            "Kubernetes hands out at most {} blocks; plan for fewer nodes",
            Count(1 << MAX_BLOCK_BITS)
        ));
    }
    if bits_for(services + 2) > MAX_SERVICE_BITS {
        let most = Count((1 << MAX_SERVICE_BITS) - 2);
        return Err(format!("a Service range holds at most {most}; plan for fewer Services"));
    }

    let old = super::settle(plan);
    let mut new = AddressPlan { usage: None, ..old.clone() };
    new.ranges.retain(|range| !matches!(range.role, Role::Pods | Role::Services));
    for &family in families {
        // A /56 for pods and a /112 for Services are the customary least in IPv6.
        let least = if family == Family::V4 { 0 } else { 8 };
        let block_bits = [2 * nodes, nodes].map(|count| bits_for(count).clamp(least, MAX_BLOCK_BITS));
        let service_bits =
            [2 * services, services].map(|count| bits_for(count + 2).clamp(8 + least, MAX_SERVICE_BITS));
        let taken: Vec<IpNet> = new.ranges.iter().map(|range| range.range).collect();
        let attempt = |(prefix, size): (Given<u8>, u8)| {
            let lengths = prefix.value.saturating_sub(MAX_BLOCK_BITS)..=prefix.value.checked_sub(size)?;
            let pods =
                Range { node_prefix: Some(prefix), ..place(&old, &taken, Role::Pods, family, lengths)? };
            let taken = [&taken[..], &[pods.range]].concat();
            let lengths = service_bits.map(|size| bits(family) - MAX_SERVICE_BITS..=bits(family) - size);
            Some([
                pods,
                lengths
                    .into_iter()
                    .find_map(|lengths| place(&old, &taken, Role::Services, family, lengths))?,
            ])
        };
        let choices = node_prefixes(plan, family, max_pods).into_iter();
        let found =
            choices.flat_map(|prefix| block_bits.map(|size| (prefix.clone(), size))).find_map(attempt);
        new.ranges.extend(found.ok_or_else(|| {
            let [nodes, max_pods, services] = [nodes, max_pods, services].map(Count);
            format!(
                "no private {family} ranges are free for {nodes} nodes of {max_pods} pods and {services} Services; \
                 lower --max-pods or --services, avoid less, or use the other address family"
            )
        })?);
    }
    Ok(new)
}

/// The best first: the plan's own if it is enough, or else one with twice maxPods, so that an address
/// rests a while before another pod gets it.
fn node_prefixes(plan: &AddressPlan, family: Family, max_pods: u128) -> Vec<Given<u8>> {
    let holding = |pods: u128| bits(family).saturating_sub(bits_for(pods + u128::from(KEPT_PER_BLOCK)));
    let of_ranges =
        plan.of(Role::Pods).filter(|range| range.family() == family).flat_map(|range| &range.node_prefix);
    let of_plan = plan.node_prefixes.iter().filter(|(other, _)| *other == family).map(|(_, prefix)| prefix);
    match (of_ranges.chain(of_plan).next().filter(|prefix| prefix.value <= holding(max_pods)), family) {
        (Some(stated), _) => vec![stated.clone()],
        (None, Family::V4) => [2 * max_pods, max_pods].map(|pods| Given::new(holding(pods), ORIGIN)).into(),
        (None, Family::V6) => vec![Given::new(64, ORIGIN)],
    }
}

/// The old range if its length is among these and it is clear of `taken`, or else the smallest free one.
fn place(
    old: &AddressPlan,
    taken: &[IpNet],
    role: Role,
    family: Family,
    lengths: RangeInclusive<u8>,
) -> Option<Range> {
    let is_clear = |range| {
        !taken.iter().chain(&RESERVED.map(|(other, _)| other)).any(|&other| addr::overlap(other, range))
    };
    let mut declared = old.of(role).filter(|range| range.family() == family && !range.observed);
    if let Some(kept) =
        declared.find(|range| lengths.contains(&range.range.prefix_len()) && is_clear(range.range))
    {
        return Some(kept.clone());
    }
    let free =
        |also: Vec<IpNet>| space::free_range(taken.iter().copied().chain(also), role, family, *lengths.end());
    // Where it can be helped, new pods do not push the old Service range aside.
    let services = old.of(Role::Services).filter(|_| role == Role::Pods).map(|range| range.range);
    Some(Range::new(role, free(services.collect()).or_else(|| free(Vec::new()))?, ORIGIN))
}
