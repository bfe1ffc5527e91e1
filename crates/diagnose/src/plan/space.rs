//! The address space: what is spoken for in it, and where there is room.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use podwire_model::Family;
use podwire_model::addr::{self, number};
use podwire_model::plan::Role;

/// No host can be reached at these in the ordinary way.
pub const RESERVED: [(IpNet, &str); 8] = [
    (v4(0, 0, 8), "\"this network\""),
    (v4(127, 0, 8), "loopback"),
    (v4(169, 254, 16), "link-local"),
    (v4(224, 0, 4), "multicast"),
    (v6(0, 0, 0, 80), "loopback and IPv4-mapped"),
    (v6(0x64, 0xff9b, 0, 96), "NAT64"),
    (v6(0xfe80, 0, 0, 10), "link-local"),
    (v6(0xff00, 0, 0, 8), "multicast"),
];

/// Docker's default bridge, and the network that it makes next, which is often kind's.
pub const DOCKER: [IpNet; 2] = [v4(172, 17, 16), v4(172, 18, 16)];

/// Where ranges are looked for, in this order.
const PRIVATE: [IpNet; 5] =
    [v4(10, 0, 8), v4(172, 16, 12), v4(100, 64, 10), v4(192, 168, 16), v6(0xfd00, 0, 0, 8)];

/// Also not routed on the internet: for benchmarks, the future, and documentation.
const UNROUTED: [IpNet; 5] = [
    v4(198, 18, 15),
    v4(240, 0, 4),
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 0)), 24),
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(198, 51, 100, 0)), 24),
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(203, 0, 113, 0)), 24),
];

const fn v4(a: u8, b: u8, length: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(a, b, 0, 0)), length)
}

const fn v6(a: u16, b: u16, c: u16, length: u8) -> IpNet {
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(a, b, c, 0, 0, 0, 0, 0)), length)
}

pub fn bits(family: Family) -> u8 {
    if family == Family::V4 { 32 } else { 128 }
}

pub fn host_bits(range: IpNet) -> u8 {
    range.max_prefix_len() - range.prefix_len()
}

/// `2^exponent - less`, and no less than zero. Only 2^128 itself is one short.
pub fn power_less(exponent: u8, less: u8) -> u128 {
    match 1_u128.checked_shl(exponent.into()) {
        Some(power) => power.saturating_sub(less.into()),
        None => u128::MAX - u128::from(less.saturating_sub(1)),
    }
}

/// The least exponent whose power of two reaches `count`.
pub fn bits_for(count: u128) -> u8 {
    count.checked_next_power_of_two().map_or(128, |power| power.ilog2() as u8)
}

/// IPv6 pods often have global addresses on purpose, so only IPv4 counts.
pub fn is_public(range: IpNet) -> bool {
    Family::of_range(range) == Family::V4
        && !PRIVATE.iter().chain(&UNROUTED).any(|safe| safe.contains(&range))
}

/// A private range of this length that overlaps none of `taken`, as near as can be to the role's customary
/// place. The start of 10.0.0.0/8 comes late, since other networks most likely are there.
pub fn free_range(
    taken: impl IntoIterator<Item = IpNet>,
    role: Role,
    family: Family,
    length: u8,
) -> Option<IpNet> {
    let taken: Vec<IpNet> = taken.into_iter().chain(DOCKER).collect();
    let customary = match (role, family) {
        (Role::Pods, Family::V4) => v4(10, 244, 16),
        (Role::Pods, Family::V6) => v6(0xfd00, 0x10, 0x244, 48),
        (Role::Pool, Family::V4) => v4(10, 32, 16),
        (Role::Pool, Family::V6) => v6(0xfd00, 0x10, 0x32, 48),
        (_, Family::V4) => v4(10, 96, 16),
        (_, Family::V6) => v6(0xfd00, 0x10, 0x96, 48),
    };
    let walk = |pool: IpNet, start: IpAddr, upwards: bool| {
        let mut candidate = IpNet::new(start, length).ok()?.trunc();
        while pool.contains(&candidate) {
            let Some(obstacle) = taken.iter().find(|&&other| addr::overlap(other, candidate)) else {
                return Some(candidate);
            };
            let next = match upwards {
                true => number(obstacle.broadcast().max(candidate.broadcast())).checked_add(1)?,
                false => number(obstacle.network().min(candidate.network())).checked_sub(1)?,
            };
            candidate = IpNet::new(addr::from_number(family, next)?, length).ok()?.trunc();
        }
        None
    };
    PRIVATE.into_iter().filter(|&pool| Family::of_range(pool) == family).find_map(|pool| {
        let start = if pool.contains(&customary) { customary.addr() } else { pool.addr() };
        walk(pool, start, true).or_else(|| walk(pool, start, false))
    })
}
