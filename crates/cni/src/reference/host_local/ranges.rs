//! The ranges of a configuration, and the order in which their addresses are handed out.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use podwire_model::{Family, addr};

use crate::protocol::{Config, Result, Section};
use crate::reference::keys;

pub const CIDR: &str = "a range like 10.244.1.0/24";
const KEYS: [&str; 4] = ["subnet", "rangeStart", "rangeEnd", "gateway"];
const PLACEHOLDERS: [(&str, Family); 2] = [("usePodCidr", Family::V4), ("usePodCidrIPv6", Family::V6)];

/// Gives the subnet for which the key's placeholder stands, or `None` to leave its range out.
pub type Resolve<'a> = dyn FnMut(&Section, Family) -> Result<Option<IpNet>> + 'a;

#[derive(Debug, Clone, Copy)]
pub struct Range {
    pub subnet: IpNet,
    pub gateway: IpAddr,
    first: IpAddr,
    last: IpAddr,
}

/// One or more ranges of one family. A pod gets one address of each set.
#[derive(Debug)]
pub struct RangeSet(Vec<Range>);

/// The runtime's sets, then the one that stands directly in `ipam`, then those of `ranges`.
pub fn read(config: &Config, resolve: &mut Resolve) -> Result<Vec<RangeSet>> {
    let ipam = config.root().child("ipam");
    let mut lists = listed(&config.root().child("runtimeConfig").child("ipRanges"))?;
    if !ipam.child("subnet").is_empty() {
        lists.push(vec![ipam.clone()]);
    } else if let Some(stray) = KEYS.map(|key| ipam.child(key)).iter().find(|key| !key.is_empty()) {
        return Err(stray.unsupported("it counts only beside a subnet, so move it into its range"));
    }
    lists.extend(listed(&ipam.child("ranges"))?);

    let (mut sets, mut all) = (Vec::new(), Vec::new());
    for entries in lists {
        let mut set: Vec<Range> = Vec::new();
        for entry in entries {
            let Some(range) = Range::read(&entry, resolve)? else { continue };
            if set.first().is_some_and(|first| Family::of(first.first) != Family::of(range.first)) {
                return Err(
                    entry.invalid("mixed address families in one set; give each family a list of its own")
                );
            }
            set.push(range);
            all.push((range, entry));
        }
        sets.extend((!set.is_empty()).then_some(RangeSet(set)));
    }
    all.sort_by_key(|(range, _)| range.first);
    match all.array_windows().find(|[(low, _), (high, _)]| high.first <= low.last) {
        Some([(low, _), (high, entry)]) => Err(entry.invalid(format_args!("{high} overlaps with {low}"))),
        None => Ok(sets),
    }
}

pub fn require_some(config: &Config, sets: &[RangeSet]) -> Result<()> {
    let none = || config.root().child("ipam").invalid("no IP ranges specified; add a subnet, or ranges");
    sets.first().map(drop).ok_or_else(none)
}

fn listed<'a>(ranges: &Section<'a>) -> Result<Vec<Vec<Section<'a>>>> {
    let entries = |set: &Section<'a>| {
        let entries =
            set.items().map_err(|_| set.invalid("must be a list; write ranges as [[{\"subnet\": ...}]]"))?;
        entries.iter().try_for_each(|entry| keys::refuse_unknown(entry, &KEYS, "a range"))?;
        if entries.is_empty() { Err(set.invalid("an empty range set")) } else { Ok(entries) }
    };
    ranges.items()?.iter().map(entries).collect()
}

pub fn address(key: &Section) -> Result<Option<IpAddr>> {
    key.parsed("an IP address", |text| text.parse().ok().map(|address: IpAddr| address.to_canonical()))
}

impl Range {
    fn read(entry: &Section, resolve: &mut Resolve) -> Result<Option<Range>> {
        let [key, start, end, gateway_key] = KEYS.map(|key| entry.child(key));
        let (first, last, gateway) = (address(&start)?, address(&end)?, address(&gateway_key)?);
        let text: String = key.value()?.unwrap_or_default();
        let subnet = match PLACEHOLDERS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(&text)) {
            Some((_, family)) => resolve(&key, family)?,
            None => Some(
                key.parsed(CIDR, |text| text.parse().ok())?
                    .ok_or_else(|| entry.invalid("a range needs a subnet"))?,
            ),
        };
        let Some(subnet) = subnet else { return Ok(None) };
        if subnet.max_prefix_len() - subnet.prefix_len() < 2 {
            return Err(key.invalid(format_args!("{subnet} is too small to allocate from")));
        }
        if subnet != subnet.trunc() {
            return Err(key.invalid(format_args!("{subnet} has host bits set; write {}", subnet.trunc())));
        }
        let last_host = match subnet {
            IpNet::V4(subnet) => Ipv4Addr::from_bits(subnet.broadcast().to_bits() - 1).into(),
            IpNet::V6(_) => subnet.broadcast(),
        };
        let (first, last) = (first.unwrap_or(addr::gateway(subnet)), last.unwrap_or(last_host));
        if let Some((bound, key)) =
            [(first, &start), (last, &end)].into_iter().find(|(bound, _)| !subnet.contains(bound))
        {
            return Err(key.invalid(format_args!("{bound} is not in network {subnet}")));
        }
        if last < first {
            return Err(end.invalid(format_args!("{last} comes before the range's start, {first}")));
        }
        // It may lie outside the subnet, where a route leads to it.
        let gateway = gateway.unwrap_or(addr::gateway(subnet));
        if Family::of(gateway) != Family::of_range(subnet) {
            return Err(gateway_key.invalid(format_args!("{gateway} is of another family than {subnet}")));
        }
        Ok(Some(Range { subnet, gateway, first, last }))
    }

    fn contains(&self, address: IpAddr) -> bool {
        (self.first..=self.last).contains(&address)
    }

    fn addresses(&self) -> impl Iterator<Item = IpAddr> + use<> {
        span(self.first, self.last)
    }
}

impl RangeSet {
    pub fn family(&self) -> Family {
        Family::of(self.0[0].first)
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.range_of(address).is_some()
    }

    pub fn range_of(&self, address: IpAddr) -> Option<&Range> {
        self.0.iter().find(|range| range.contains(address))
    }

    /// All addresses but the gateways, once round, so that `latest` comes last.
    pub fn after(&self, latest: Option<IpAddr>) -> impl Iterator<Item = (IpAddr, &Range)> {
        let place =
            latest.and_then(|latest| Some((self.0.iter().position(|range| range.contains(latest))?, latest)));
        let (at, latest) = place.unwrap_or((self.0.len() - 1, self.0[self.0.len() - 1].last));
        let own = &self.0[at];
        let others = self.0[at + 1..].iter().chain(&self.0[..at]);
        (span(latest, own.last).skip(1).map(move |address| (address, own)))
            .chain(others.flat_map(|range| range.addresses().map(move |address| (address, range))))
            .chain(span(own.first, latest).map(move |address| (address, own)))
            .filter(|&(address, range)| address != range.gateway)
    }
}

/// Both ends are included.
fn span(first: IpAddr, last: IpAddr) -> impl Iterator<Item = IpAddr> {
    let bits = |address| match address {
        IpAddr::V4(address) => u128::from(address.to_bits()),
        IpAddr::V6(address) => address.to_bits(),
    };
    (bits(first)..=bits(last)).map(move |bits| match first {
        IpAddr::V4(_) => Ipv4Addr::from_bits(bits as u32).into(),
        IpAddr::V6(_) => Ipv6Addr::from_bits(bits).into(),
    })
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}

impl fmt::Display for RangeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Range::to_string).collect::<Vec<_>>().join(","))
    }
}
