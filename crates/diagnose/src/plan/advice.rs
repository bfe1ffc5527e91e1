//! Where a pod or Service range could go instead.

use ipnet::IpNet;
use podwire_model::addr::overlap;
use podwire_model::plan::{AddressPlan, Range, Role};

use super::capacity::prefix;
use super::space::{self, DOCKER, RESERVED, bits_for};

/// Whether it overlaps something that is not the cluster's to move.
pub fn must_move(plan: &AddressPlan, range: &Range) -> bool {
    let fixed = plan.of(Role::Nodes).chain(plan.of(Role::Avoid)).map(|other| other.range);
    fixed.chain(RESERVED.map(|(other, _)| other)).any(|other| overlap(other, range.range))
}

/// For a range that is in the wrong place.
pub fn relocate(plan: &AddressPlan, range: &Range) -> String {
    resize(plan, range, sufficient_length(plan, range))
}

/// For a range that should have this length.
pub fn resize(plan: &AddressPlan, range: &Range, length: u8) -> String {
    let what = match range.role {
        Role::Pods => "pods",
        Role::Pool => "the pool",
        _ => "Services",
    };
    let running = plan.usage.is_some();
    let wider = IpNet::new(range.range.addr(), length).map(|wider| wider.trunc()).ok().filter(|&wider| {
        let mut spoken_for =
            taken(plan, range).into_iter().chain(DOCKER).chain(RESERVED.map(|(other, _)| other));
        length < range.range.prefix_len()
            && !space::is_public(wider)
            && !spoken_for.any(|other| overlap(other, wider))
    });
    match (wider, range.role) {
        (Some(wider), Role::Services) if running => return format!("add a ServiceCIDR with {wider}"),
        (Some(wider), _) => return format!("widen the range to {wider}"),
        (None, _) => {}
    }
    let Some(free) = destination(plan, range, length) else {
        return format!("no private range is free for {what}; avoid less, or use the other address family");
    };
    let size = if free.prefix_len() > length { "the largest that is free" } else { "which is free" };
    let cost = match range.role {
        _ if !running => "",
        Role::Pods => "; in a running cluster, every node must then join anew",
        Role::Pool => "; in a running cluster, its pods must then be made anew",
        _ => "; in a running cluster, add it as a ServiceCIDR and create the Services anew",
    };
    format!("give {what} {free}, {size}{cost}")
}

/// Its own, or less if it is too small anyway or only a part of it is known.
fn sufficient_length(plan: &AddressPlan, range: &Range) -> u8 {
    let (unit, wanted, customary) = match range.role {
        Role::Pods => (prefix(range), plan.wanted.nodes.as_ref().map(|nodes| u128::from(nodes.value)), 8),
        Role::Pool => return range.range.prefix_len(),
        _ => (
            range.range.max_prefix_len(),
            plan.wanted.services.as_ref().map(|it| u128::from(it.value) + 2),
            16,
        ),
    };
    let needed = wanted.map_or(0, bits_for).max(if range.observed { customary } else { 0 });
    range.range.prefix_len().min(unit.saturating_sub(needed))
}

fn destination(plan: &AddressPlan, range: &Range, length: u8) -> Option<IpNet> {
    let taken = taken(plan, range);
    // With less than a sixteenth, it is no longer the same plan.
    (length..=length.saturating_add(4))
        .find_map(|length| space::free_range(taken.clone(), range.role, range.family(), length))
}

/// The other ranges, with pods also where they are advised to go, so that all advice can be followed at once.
fn taken(plan: &AddressPlan, range: &Range) -> Vec<IpNet> {
    let others = plan.ranges.iter().filter(|other| *other != range);
    let moving = plan.of(Role::Pods).filter(|pods| range.role == Role::Services && must_move(plan, pods));
    let destinations = moving.filter_map(|pods| destination(plan, pods, sufficient_length(plan, pods)));
    // What has to move is in nobody's way.
    let staying = others.filter(|other| other.role > Role::Services || !must_move(plan, other));
    staying.map(|other| other.range).chain(destinations).collect()
}
