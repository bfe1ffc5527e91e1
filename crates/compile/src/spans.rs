//! Sets of addresses, as sorted runs. They may be far too large to walk.

use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::addr;

/// The first and the last address, of one family.
pub(crate) type Span = (IpAddr, IpAddr);

pub(crate) fn span(range: IpNet) -> Span {
    (range.network(), range.broadcast())
}

/// Sorted, and neither overlapping nor touching.
pub(crate) fn merged(spans: impl IntoIterator<Item = Span>) -> Vec<Span> {
    let mut spans = Vec::from_iter(spans);
    spans.sort_unstable();
    spans.dedup_by(|next, kept| {
        let joins = next.0 <= addr::offset(kept.1, 1);
        if joins {
            kept.1 = kept.1.max(next.1);
        }
        joins
    });
    spans
}

/// Both lists are [`merged`].
pub(crate) fn without(spans: &[Span], holes: &[Span]) -> Vec<Span> {
    let mut left = Vec::new();
    for &(first, last) in spans {
        let mut from = Some(first);
        let holes = &holes[holes.partition_point(|hole| hole.1 < first)..];
        for &(start, end) in holes.iter().take_while(|hole| hole.0 <= last) {
            left.extend(from.filter(|&from| from < start).zip(addr::step(start, -1)));
            from = (end < last).then(|| addr::offset(end, 1));
        }
        left.extend(from.map(|from| (from, last)));
    }
    left
}
