//! How many addresses a pool has.

use std::net::IpAddr;

use podwire_model::Family;
use podwire_model::addr::{AddressRange, number};

use crate::spans::{Span, merged, without};

/// Short by one for all of IPv6.
pub(super) fn size((first, last): Span) -> u128 {
    (number(last) - number(first)).saturating_add(1)
}

/// How many of these IPv4 addresses end in .0 or .255.
pub(super) fn buggy((first, last): Span) -> u128 {
    let below = |end: u128| end.div_ceil(256) + end / 256;
    below(number(last) + 1) - below(number(first))
}

pub(super) fn is_buggy(address: IpAddr) -> bool {
    matches!(address, IpAddr::V4(address) if matches!(address.octets()[3], 0 | 255))
}

/// The addresses of `family` that are in `ranges` and not in `barred`: in order, and each once.
pub(super) fn difference(family: Family, ranges: &[AddressRange], barred: &[AddressRange]) -> Vec<Span> {
    let spans = |ranges: &[AddressRange]| {
        merged(ranges.iter().filter(|it| it.family() == family).map(|it| (it.first(), it.last())))
    };
    without(&spans(ranges), &spans(barred))
}
