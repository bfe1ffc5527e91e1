//! The matches and targets that iptables-nft passes on as the C structures of its extensions.

use podwire_model::inspection::{Condition, Test, Verdict};

use super::attributes::Attributes;
use super::values::{STATE_NEW, destination_type};

pub fn conditions(data: Attributes) -> Vec<Condition> {
    let (name, info) = (data.text(1).unwrap_or_default(), Info(data.bytes(3).unwrap_or_default()));
    let understood = match (name.as_str(), data.number(2).unwrap_or_default()) {
        ("comment", _) => Some(Vec::new()),
        ("udp", 0) => info.ports(8),
        // Only without a test of options or flags.
        ("tcp", 0) if info.0.get(8..10) == Some(&[0, 0]) => info.ports(11),
        ("multiport", 1) => info.multiport(),
        ("conntrack", 2 | 3) => info.conntrack(),
        ("addrtype", 1) => info.address_type(),
        _ => None,
    };
    understood.unwrap_or_else(|| vec![Condition { test: Test::Other(name), negated: false }])
}

/// Nothing for a target that lets the packet go on to the next rule.
pub fn verdict(data: Attributes) -> Option<Verdict> {
    match data.text(1)?.as_str() {
        "REJECT" => Some(Verdict::Reject),
        "NFQUEUE" | "SYNPROXY" | "TPROXY" => Some(Verdict::Other),
        _ => None,
    }
}

struct Info<'a>(&'a [u8]);

impl Info<'_> {
    fn short(&self, at: usize) -> Option<u16> {
        self.0.get(at..)?.first_chunk().copied().map(u16::from_ne_bytes)
    }

    /// `xt_udp` and `xt_tcp`: a range of source ports, then one of destination ports.
    fn ports(&self, inversions_at: usize) -> Option<Vec<Condition>> {
        let (test, inverted) =
            (Test::Port(vec![self.short(4)?..=self.short(6)?]), self.0.get(inversions_at)?);
        match (self.short(0)?, self.short(2)?, inverted & 1) {
            (0, u16::MAX, 0) => Some(vec![Condition { test, negated: inverted & 2 != 0 }]),
            (first, last, 0) if first == last => Some(vec![Condition { test: Test::Never, negated: false }]),
            _ => None,
        }
    }

    /// `xt_multiport_v1`: whose ports, how many, fifteen ports, and for each whether a range starts there.
    fn multiport(&self) -> Option<Vec<Condition>> {
        const DESTINATION: u8 = 1;
        let &[DESTINATION, count] = self.0.first_chunk()? else { return None };
        let (mut ranges, mut index) = (Vec::new(), 0);
        while index < usize::from(count) {
            let last = index + usize::from(*self.0.get(32 + index)? != 0);
            ranges.push(self.short(2 + 2 * index)?..=self.short(2 + 2 * last)?);
            index = last + 1;
        }
        Some(vec![Condition { test: Test::Port(ranges), negated: *self.0.get(47)? != 0 }])
    }

    /// `xt_conntrack_mtinfo3`, where it tests the state alone.
    fn conntrack(&self) -> Option<Vec<Condition>> {
        const STATE: u16 = 1;
        let (tested, inverted, states) = (self.short(146)?, self.short(148)?, self.short(150)?);
        let new = u32::from(states) & STATE_NEW != 0;
        let plain = tested & 0x1fff == STATE;
        plain.then(|| vec![Condition { test: Test::New, negated: new == (inverted & STATE != 0) }])
    }

    /// `xt_addrtype_info_v1`, where it tests the destination alone.
    fn address_type(&self) -> Option<Vec<Condition>> {
        const INVERTED: u32 = 2;
        let flags = self.0.get(4..)?.first_chunk().copied().map(u32::from_ne_bytes)?;
        let (source, types) = (self.short(0)?, self.short(2)?);
        let named = |kind: u8| (types & 1 << kind != 0) != (flags == INVERTED);
        (source == 0 && flags & !INVERTED == 0).then(|| vec![destination_type(named)])
    }
}
