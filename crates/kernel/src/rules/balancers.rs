//! Ends what a router sends to a pool's address that no Service takes. It would go back and forth.

use ipnet::IpNet;
use podwire_model::Family;
use podwire_model::flow::Sighting;
use podwire_model::host::POD_LINK_GROUP;

use crate::nft::Field::*;
use crate::nft::{Chain, Contents, FILTER, Point, Rule, Set, ct};

const RANGES: &str = "balancer_ranges";

pub(super) fn add(contents: &mut Contents, family: Family, ranges: &[IpNet]) {
    let mut ranges = ranges.iter().copied().filter(|&range| Family::of_range(range) == family).peekable();
    if ranges.peek().is_none() {
        return;
    }
    contents.sets.insert(RANGES.into(), Set::ranges(family));
    contents.insert_ranges(RANGES, ranges);
    // A pool may well span hosts that pods talk to.
    let from_outside = Rule::new(family).differs(IifGroup, POD_LINK_GROUP).differs(OifGroup, POD_LINK_GROUP);
    let stray = from_outside.in_set(&[Daddr], RANGES).bits_are(CtStatus, ct::DNAT, 0);
    let untracked = Rule::new(family).has_bits(CtState, ct::INVALID).differs(IifGroup, POD_LINK_GROUP);
    let rules = [
        stray.report(Sighting::NoServicePort),
        untracked.in_set(&[Daddr], RANGES).report(Sighting::NoService),
    ];
    contents.chains.insert("balancers_forward".into(), Chain::filter(Point::Forward, FILTER - 1, rules));
}
