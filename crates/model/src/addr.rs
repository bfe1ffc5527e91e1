//! Address families, transport protocols and arithmetic on ranges.

mod range;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::{IpAdd, IpNet};
use serde::{Deserialize, Serialize};

pub use self::range::AddressRange;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Family {
    #[serde(rename = "IPv4")]
    V4,
    #[serde(rename = "IPv6")]
    V6,
}

impl Family {
    pub const BOTH: [Family; 2] = [Family::V4, Family::V6];

    pub fn of(address: IpAddr) -> Family {
        if address.is_ipv4() { Family::V4 } else { Family::V6 }
    }

    pub fn of_range(range: IpNet) -> Family {
        Family::of(range.addr())
    }

    pub fn unspecified(self) -> IpAddr {
        match self {
            Family::V4 => Ipv4Addr::UNSPECIFIED.into(),
            Family::V6 => Ipv6Addr::UNSPECIFIED.into(),
        }
    }

    /// The first of `addresses` that is of this family.
    pub fn first(self, addresses: &[IpAddr]) -> Option<IpAddr> {
        addresses.iter().copied().find(|&address| Family::of(address) == self)
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Family::V4 => "IPv4",
            Family::V6 => "IPv6",
        })
    }
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[repr(u8)]
pub enum Protocol {
    #[default]
    Tcp = 6,
    Udp = 17,
    Sctp = 132,
}

impl Protocol {
    /// The number in the IP header.
    pub fn number(self) -> u8 {
        self as u8
    }

    pub fn from_number(number: u8) -> Option<Protocol> {
        [Protocol::Tcp, Protocol::Udp, Protocol::Sctp].into_iter().find(|known| known.number() == number)
    }

    /// As a manifest writes it, where none means TCP.
    pub fn named(name: &str) -> Option<Protocol> {
        match name {
            "" | "TCP" => Some(Protocol::Tcp),
            "UDP" => Some(Protocol::Udp),
            "SCTP" => Some(Protocol::Sctp),
            _ => None,
        }
    }

    pub fn lowercase(self) -> &'static str {
        match self {
            Protocol::Tcp => "tcp",
            Protocol::Udp => "udp",
            Protocol::Sctp => "sctp",
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.lowercase().to_ascii_uppercase())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// The host's end of every pod's veth pair.
    pub const POD_GATEWAY: Mac = Mac([0x02, 0x70, 0x77, 0, 0, 0x01]);

    /// The pod's end of its veth pair, from the pod's first address.
    pub fn of_pod(address: IpAddr) -> Mac {
        Mac::derive(0x0a, address)
    }

    /// The tunnel device of the node with this tunnel address. Peers work it out and learn nothing,
    /// so every release must derive the same value.
    pub fn of_tunnel(address: IpAddr) -> Mac {
        Mac::derive(0x0e, address)
    }

    fn derive(first: u8, address: IpAddr) -> Mac {
        let [b, c, d, e, f] = match address {
            IpAddr::V4(address) => {
                let [c, d, e, f] = address.octets();
                [0x70, c, d, e, f]
            }
            IpAddr::V6(address) => {
                let [_, _, _, tail @ ..] = stable_hash(&address.octets()).to_be_bytes();
                tail
            }
        };
        Mac([first, b, c, d, e, f])
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

/// Takes only what a device can have.
impl FromStr for Mac {
    type Err = String;

    fn from_str(text: &str) -> Result<Mac, String> {
        let byte = |part: &str| {
            let digits = part.len() == 2 && part.bytes().all(|digit| digit.is_ascii_hexdigit());
            u8::from_str_radix(part, 16).ok().filter(|_| digits)
        };
        let bytes = text.splitn(7, ':').map(byte).collect::<Option<Vec<u8>>>();
        let mac = bytes.and_then(|bytes| bytes.try_into().ok()).map(Mac);
        mac.filter(|mac| mac.0[0] & 1 == 0 && mac.0 != [0; 6])
            .ok_or_else(|| format!("{text:?} is not the MAC address of a device"))
    }
}

serialized_as_text!(Mac);

/// FNV-1a. For names and addresses that outlive the process, so it never changes.
pub fn stable_hash(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// The address `steps` after `address`, or the last one of its family.
pub fn offset(address: IpAddr, steps: u32) -> IpAddr {
    match address {
        IpAddr::V4(address) => address.saturating_add(steps).into(),
        IpAddr::V6(address) => address.saturating_add(u128::from(steps)).into(),
    }
}

/// The address so far after or before this one, if its family has one.
pub fn step(address: IpAddr, by: i8) -> Option<IpAddr> {
    from_number(Family::of(address), number(address).checked_add_signed(by.into())?)
}

pub fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// The reverse of [`number`].
pub fn from_number(family: Family, number: u128) -> Option<IpAddr> {
    match family {
        Family::V4 => Some(Ipv4Addr::from_bits(number.try_into().ok()?).into()),
        Family::V6 => Some(Ipv6Addr::from_bits(number).into()),
    }
}

/// The address that a node keeps of its pod range: its pods' gateway, and its own source towards pods.
pub fn gateway(pod_range: IpNet) -> IpAddr {
    offset(pod_range.network(), 1)
}

pub fn overlap(a: IpNet, b: IpNet) -> bool {
    a.contains(&b.network()) || b.contains(&a.network())
}

/// The address in network byte order.
pub fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    }
}

/// The reverse of [`octets`].
pub fn from_octets(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derived_values_are_the_same_in_every_release() {
        assert_eq!(stable_hash(b"a"), 0xaf63_dc4c_8601_ec8c);
        assert_eq!(Mac::of_tunnel("192.168.77.11".parse().unwrap()).to_string(), "0e:70:c0:a8:4d:0b");
        assert_eq!(gateway("10.244.1.0/24".parse().unwrap()).to_string(), "10.244.1.1");
        assert_eq!(gateway("fd00:1::/64".parse().unwrap()).to_string(), "fd00:1::1");
    }

    #[test]
    fn ranges_of_different_families_never_overlap() {
        let range = |text: &str| text.parse::<IpNet>().unwrap();
        assert!(overlap(range("10.0.0.0/8"), range("10.1.0.0/24")));
        assert!(overlap(range("10.1.0.0/24"), range("10.0.0.0/8")));
        assert!(!overlap(range("10.1.0.0/24"), range("10.1.1.0/24")));
        assert!(!overlap(range("0.0.0.0/0"), range("::/0")));
    }
}
