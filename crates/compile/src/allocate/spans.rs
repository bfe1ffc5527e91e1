//! Arithmetic on ranges that may be far too large to walk.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use podwire_model::Family;
use podwire_model::balancer::AddressRange;

/// Addresses of one family as numbers, with both ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Span {
    pub first: u128,
    pub last: u128,
}

impl Span {
    /// Short by one for all of IPv6.
    pub fn size(self) -> u128 {
        (self.last - self.first).saturating_add(1)
    }

    /// How many of these IPv4 addresses end in .0 or .255.
    pub fn buggy(self) -> u128 {
        let below = |end: u128| end.div_ceil(256) + end / 256;
        below(self.last + 1) - below(self.first)
    }
}

pub(super) fn is_buggy(address: IpAddr) -> bool {
    matches!(address, IpAddr::V4(address) if matches!(address.octets()[3], 0 | 255))
}

pub(super) fn address(family: Family, number: u128) -> IpAddr {
    match family {
        Family::V4 => Ipv4Addr::from_bits(number as u32).into(),
        Family::V6 => Ipv6Addr::from_bits(number).into(),
    }
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// The addresses of `family` that are in `ranges` and not in `barred`: in order, and each once.
pub(super) fn difference(family: Family, ranges: &[AddressRange], barred: &[AddressRange]) -> Vec<Span> {
    let holes = merged(family, barred);
    let mut spans = Vec::new();
    for Span { first, last } in merged(family, ranges) {
        let mut rest = Some(first);
        for hole in holes.iter().filter(|hole| hole.first <= last && first <= hole.last) {
            let before = rest.filter(|&first| first < hole.first);
            spans.extend(before.map(|first| Span { first, last: hole.first - 1 }));
            rest = (hole.last < last).then(|| hole.last + 1);
        }
        spans.extend(rest.map(|first| Span { first, last }));
    }
    spans
}

fn merged(family: Family, ranges: &[AddressRange]) -> Vec<Span> {
    let of_family = ranges.iter().filter(|range| range.family() == family);
    let mut spans: Vec<Span> =
        of_family.map(|range| Span { first: number(range.first()), last: number(range.last()) }).collect();
    spans.sort_unstable();
    spans.dedup_by(|next, span| {
        let overlaps = next.first <= span.last;
        if overlaps {
            span.last = span.last.max(next.last);
        }
        overlaps
    });
    spans
}
