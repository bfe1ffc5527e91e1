//! Sets of transport ports.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Protocol;

/// Both ends are included.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PortRange {
    pub protocol: Protocol,
    pub first: u16,
    pub last: u16,
}

impl PortRange {
    pub fn one(protocol: Protocol, port: u16) -> PortRange {
        PortRange { protocol, first: port, last: port }
    }

    pub fn whole(protocol: Protocol) -> PortRange {
        PortRange { protocol, first: 1, last: u16::MAX }
    }

    pub fn contains(&self, protocol: Protocol, port: u16) -> bool {
        self.protocol == protocol && (self.first..=self.last).contains(&port)
    }
}

/// `TCP`, `80/TCP` or `8000-8100/TCP`.
impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            PortRange { protocol, .. } if *self == PortRange::whole(protocol) => write!(f, "{protocol}"),
            PortRange { protocol, first, last } if first == last => write!(f, "{first}/{protocol}"),
            PortRange { protocol, first, last } => write!(f, "{first}-{last}/{protocol}"),
        }
    }
}

/// Ranges that are sorted, and neither overlap nor touch.
#[derive(Debug, Default, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortSet(Vec<PortRange>);

impl PortSet {
    pub fn all() -> PortSet {
        [Protocol::Tcp, Protocol::Udp, Protocol::Sctp].into_iter().map(PortRange::whole).collect()
    }

    pub fn ranges(&self) -> &[PortRange] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, protocol: Protocol, port: u16) -> bool {
        self.0.iter().any(|range| range.contains(protocol, port))
    }

    pub fn union(&self, other: &PortSet) -> PortSet {
        self.0.iter().chain(&other.0).copied().collect()
    }

    pub fn intersection(&self, other: &PortSet) -> PortSet {
        self.without(&self.without(other))
    }

    pub fn without(&self, other: &PortSet) -> PortSet {
        let mut left = Vec::new();
        for &range in &self.0 {
            let mut from = Some(range.first);
            let overlapping = |hole: &&PortRange| {
                hole.protocol == range.protocol && hole.first <= range.last && hole.last >= range.first
            };
            for hole in other.0.iter().filter(overlapping) {
                if let Some(first) = from.filter(|&first| first < hole.first) {
                    left.push(PortRange { first, last: hole.first - 1, ..range });
                }
                from = hole.last.checked_add(1);
            }
            left.extend(from.filter(|&first| first <= range.last).map(|first| PortRange { first, ..range }));
        }
        PortSet(left)
    }
}

impl FromIterator<PortRange> for PortSet {
    fn from_iter<Ranges: IntoIterator<Item = PortRange>>(ranges: Ranges) -> PortSet {
        let mut ranges = Vec::from_iter(ranges);
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let joins = next.protocol == kept.protocol && next.first <= kept.last.saturating_add(1);
            if joins {
                kept.last = kept.last.max(next.last);
            }
            joins
        });
        PortSet(ranges)
    }
}

impl fmt::Display for PortSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ports at the top of the range whose bits are set, where an overflow would show.
    fn of_bits(bits: u16) -> PortSet {
        let set = (0..6).filter(|bit| bits >> bit & 1 == 1);
        set.map(|bit| PortRange::one(Protocol::Tcp, u16::MAX - bit)).collect()
    }

    #[test]
    fn operations_agree_with_those_on_bits() {
        for (a, b) in (0..64).flat_map(|a| (0..64).map(move |b| (a, b))) {
            assert_eq!(of_bits(a).union(&of_bits(b)), of_bits(a | b));
            assert_eq!(of_bits(a).intersection(&of_bits(b)), of_bits(a & b));
            assert_eq!(of_bits(a).without(&of_bits(b)), of_bits(a & !b));
        }
        assert_eq!(PortSet::all().without(&of_bits(0b110)).to_string(), "1-65532/TCP, 65535/TCP, UDP, SCTP");
    }
}
