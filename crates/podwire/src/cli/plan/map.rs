//! The ranges of one family as bars, in order of address. Real sizes differ far too much to be drawn.

use std::collections::BTreeSet;
use std::net::IpAddr;

use podwire_model::addr;
use podwire_model::plan::{Range, Role};

const OWN: char = '█';
pub const SHARED: char = 'X';
const ELSEWHERE: char = '·';
/// A map is no wider than this, unless it has more stretches.
const WIDTH: usize = 32;

fn clash(one: Role, other: Role) -> bool {
    match (one.min(other), one.max(other)) {
        (Role::Pods | Role::Pool, _) => true,
        (Role::Balancers, _) => false,
        _ => one != other,
    }
}

/// One bar for each range, all of the same width.
pub fn bars(ranges: &[&Range]) -> Vec<String> {
    // The ends of the ranges cut the addresses into stretches, each wholly inside or outside any range.
    let ends =
        ranges.iter().flat_map(|range| [range.range.network(), addr::offset(range.range.broadcast(), 1)]);
    let stretches: BTreeSet<IpAddr> = ends.collect();
    let within =
        |start: &IpAddr| ranges.iter().filter(|range| range.range.contains(start)).collect::<Vec<_>>();
    let mut stretches: Vec<_> = stretches.iter().map(within).collect();
    stretches.pop_if(|last| last.is_empty());
    let gaps = stretches.iter().filter(|holders| holders.is_empty()).count();
    let width = (WIDTH.saturating_sub(gaps) / (stretches.len() - gaps).max(1)).clamp(1, 6);

    let bar = |range: &&Range| {
        let cells = stretches.iter().flat_map(|holders| {
            let rival = |other: &&&Range| *other != range && clash(range.role, other.role);
            let cell = match holders.contains(&range) {
                true if holders.iter().any(rival) => SHARED,
                true => OWN,
                false => ELSEWHERE,
            };
            std::iter::repeat_n(cell, if holders.is_empty() { 1 } else { width })
        });
        cells.collect()
    };
    ranges.iter().map(bar).collect()
}
