//! A run of addresses, which need not be a CIDR.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Subnets, Ipv6Subnets};
use serde::{Deserialize, Serialize};

use super::{Family, step};

/// Written as a CIDR or as `first-last`. Both ends are of one family, and in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct AddressRange {
    first: IpAddr,
    last: IpAddr,
}

impl AddressRange {
    /// The caller sees to the family and the order.
    pub fn new(first: IpAddr, last: IpAddr) -> AddressRange {
        AddressRange { first, last }
    }

    pub fn addresses(self) -> impl Iterator<Item = IpAddr> {
        std::iter::successors(Some(self.first), move |&address| {
            step(address, 1).filter(|_| address < self.last)
        })
    }

    pub fn first(self) -> IpAddr {
        self.first
    }

    pub fn last(self) -> IpAddr {
        self.last
    }

    pub fn family(self) -> Family {
        Family::of(self.first)
    }

    pub fn contains(self, address: IpAddr) -> bool {
        (self.first..=self.last).contains(&address)
    }

    pub fn overlaps(self, other: AddressRange) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    /// The range of unspecified, loopback, link-local or multicast addresses that it overlaps.
    pub fn special_part(self) -> Option<AddressRange> {
        let special =
            ["0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4", "::/127", "fe80::/10", "ff00::/8"];
        special.into_iter().filter_map(|text| text.parse().ok()).find(|&special| self.overlaps(special))
    }

    /// The fewest CIDRs that hold exactly these addresses.
    pub fn networks(self) -> Vec<IpNet> {
        match (self.first, self.last) {
            (IpAddr::V4(first), IpAddr::V4(last)) => {
                Ipv4Subnets::new(first, last, 0).map(IpNet::V4).collect()
            }
            (IpAddr::V6(first), IpAddr::V6(last)) => {
                Ipv6Subnets::new(first, last, 0).map(IpNet::V6).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl From<IpNet> for AddressRange {
    fn from(range: IpNet) -> AddressRange {
        AddressRange { first: range.network(), last: range.broadcast() }
    }
}

impl FromStr for AddressRange {
    type Err = String;

    fn from_str(text: &str) -> Result<AddressRange, String> {
        if let Ok(range) = text.trim().parse::<IpNet>() {
            return Ok(range.into());
        }
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first), Ok(last)) if Family::of(first) != Family::of(last) => {
                Err(format!("the ends of {text:?} are of two families"))
            }
            (Ok(first), Ok(last)) if first > last => Err(format!("{text:?} ends before it begins")),
            (Ok(first), Ok(last)) => Ok(AddressRange { first, last }),
            _ => Err(format!("{text:?} is not written like 192.0.2.0/28 or 192.0.2.10-192.0.2.20")),
        }
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.networks()[..] {
            [range] => range.fmt(f),
            _ => write!(f, "{}-{}", self.first, self.last),
        }
    }
}

serialized_as_text!(AddressRange);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lb_2_ranges_are_cidrs_or_two_ends() {
        let text = |range: &str| range.parse::<AddressRange>().map(|range| range.to_string());
        assert_eq!(text("192.0.2.7/28").as_deref(), Ok("192.0.2.0/28"));
        assert_eq!(text(" 192.0.2.10 - 192.0.2.20").as_deref(), Ok("192.0.2.10-192.0.2.20"));
        assert_eq!(text("2001:db8::1").as_deref(), Ok("2001:db8::1/128"));
        assert_eq!(text("0.0.0.0/0").as_deref(), Ok("0.0.0.0/0"));
        assert_eq!(text("::/0").as_deref(), Ok("::/0"));
        for bad in ["", "192.0.2.20-192.0.2.10", "192.0.2.1-2001:db8::1", "192.0.2.10-20", "192.0.2.0/33"] {
            assert!(text(bad).is_err_and(|error| error.contains(bad)), "{bad}");
        }
    }
}
