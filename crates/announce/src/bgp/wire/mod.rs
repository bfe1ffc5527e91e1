//! BGP's messages (RFC 4271), as far as a speaker needs them that keeps no routes.

mod notification;
mod read;
#[cfg(test)]
mod tests;
mod write;

use std::net::Ipv4Addr;

use podwire_model::Family;

pub use notification::{Code, Notification};
pub use read::read;
pub use write::{Path, end_of_rib, keepalive, notification, open, withdraw};

const MARKER: [u8; 16] = [0xff; 16];
const HEADER: usize = 19;
/// Extended messages are not offered.
pub const MAX_MESSAGE: usize = 4096;
const VERSION: u8 = 4;
/// Stands for a 4-byte AS number where only two bytes fit (RFC 6793).
const AS_TRANS: u16 = 23456;
const UNICAST: u8 = 1;
/// The only optional parameter of an OPEN.
const CAPABILITIES: u8 = 2;

mod kind {
    pub const OPEN: u8 = 1;
    pub const UPDATE: u8 = 2;
    pub const NOTIFICATION: u8 = 3;
    pub const KEEPALIVE: u8 = 4;
    pub const ROUTE_REFRESH: u8 = 5;
}

mod capability {
    pub const MULTIPROTOCOL: u8 = 1;
    pub const ROUTE_REFRESH: u8 = 2;
    pub const GRACEFUL_RESTART: u8 = 64;
    pub const WIDE_ASN: u8 = 65;

    /// A flag of graceful restart, above the twelve bits of its time.
    pub const RESTARTED: u16 = 0x8000;
    pub const RESTART_TIME: u16 = 0x0fff;
    pub const FORWARDING_KEPT: u8 = 0x80;
}

mod attribute {
    pub const ORIGIN: u8 = 1;
    pub const AS_PATH: u8 = 2;
    pub const NEXT_HOP: u8 = 3;
    pub const LOCAL_PREF: u8 = 5;
    pub const COMMUNITIES: u8 = 8;
    pub const MP_REACH: u8 = 14;
    pub const MP_UNREACH: u8 = 15;
    pub const AS4_PATH: u8 = 17;
    pub const LARGE_COMMUNITIES: u8 = 32;

    pub const OPTIONAL: u8 = 0x80;
    pub const TRANSITIVE: u8 = 0x40;
    pub const EXTENDED_LENGTH: u8 = 0x10;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Message {
    Open(Open),
    /// It was well-formed, and nothing more of it matters.
    Update,
    Notification(Notification),
    Keepalive,
    /// Without a family, it asks for something that was never offered.
    RouteRefresh(Option<Family>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Open {
    pub asn: u32,
    /// The sender understands 4-byte AS numbers.
    pub wide_asn: bool,
    pub hold_seconds: u16,
    pub router_id: Ipv4Addr,
    /// Those with unicast routes, in order.
    pub families: Vec<Family>,
    pub restart: Option<Restart>,
}

/// The capability of graceful restart (RFC 4724).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Restart {
    pub restarted: bool,
    /// How long the other side is to keep the routes.
    pub seconds: u16,
}

fn afi(family: Family) -> u16 {
    match family {
        Family::V4 => 1,
        Family::V6 => 2,
    }
}
