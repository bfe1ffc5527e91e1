//! Each function here appends whole messages to `out`.

use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::Family;
use podwire_model::announce::Attributes;
use podwire_model::balancer::Community;

use super::attribute::{self, EXTENDED_LENGTH, OPTIONAL, TRANSITIVE};
use super::{
    AS_TRANS, CAPABILITIES, HEADER, MARKER, MAX_MESSAGE, Notification, Open, UNICAST, VERSION, afi,
    capability, kind,
};

const ORIGIN_IGP: u8 = 0;
const AS_SEQUENCE: u8 = 2;
const DEFAULT_LOCAL_PREF: u32 = 100;
/// What an UPDATE has for attributes and prefixes, beside its two lengths and the head of an MP_REACH.
const ROOM: usize = MAX_MESSAGE - HEADER - 4 - 25;
const LONGEST_PREFIX: usize = 17;

fn message(out: &mut Vec<u8>, kind: u8, parts: &[&[u8]]) {
    let length = HEADER + parts.iter().map(|part| part.len()).sum::<usize>();
    out.extend(MARKER);
    out.extend((length as u16).to_be_bytes());
    out.push(kind);
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

fn narrow(asn: u32) -> [u8; 2] {
    u16::try_from(asn).unwrap_or(AS_TRANS).to_be_bytes()
}

pub fn open(out: &mut Vec<u8>, open: &Open) {
    let mut capabilities = Vec::new();
    let mut offer =
        |code: u8, value: &[u8]| capabilities.extend([&[code, value.len() as u8], value].concat());
    for &family in &open.families {
        offer(capability::MULTIPROTOCOL, &[afi(family).to_be_bytes(), [0, UNICAST]].concat());
    }
    offer(capability::ROUTE_REFRESH, &[]);
    if let Some(restart) = open.restart {
        let flags = if restart.restarted { capability::RESTARTED } else { 0 };
        let mut value = (flags | restart.seconds).to_be_bytes().to_vec();
        // The kernel forwards without the agent. A peer that is not told so drops the routes it kept.
        for &family in &open.families {
            value.extend([afi(family).to_be_bytes(), [UNICAST, capability::FORWARDING_KEPT]].concat());
        }
        offer(capability::GRACEFUL_RESTART, &value);
    }
    if open.wide_asn {
        offer(capability::WIDE_ASN, &open.asn.to_be_bytes());
    }
    let (hold, length) = (open.hold_seconds.to_be_bytes(), capabilities.len() as u8);
    let (id, parameter) = (open.router_id.octets(), [length + 2, CAPABILITIES, length]);
    message(out, kind::OPEN, &[&[VERSION], &narrow(open.asn), &hold, &id, &parameter, &capabilities]);
}

pub fn keepalive(out: &mut Vec<u8>) {
    message(out, kind::KEEPALIVE, &[]);
}

pub fn notification(out: &mut Vec<u8>, Notification { code, data }: &Notification) {
    message(out, kind::NOTIFICATION, &[&[code.0, code.1], data]);
}

fn update(out: &mut Vec<u8>, withdrawn: &[u8], attributes: &[u8], announced: &[u8]) {
    let length = |part: &[u8]| (part.len() as u16).to_be_bytes();
    message(out, kind::UPDATE, &[&length(withdrawn), withdrawn, &length(attributes), attributes, announced]);
}

fn path_attribute(flags: u8, code: u8, value: &[u8]) -> Vec<u8> {
    match u8::try_from(value.len()) {
        Ok(length) => [&[flags, code, length], value].concat(),
        Err(_) => [&[flags | EXTENDED_LENGTH, code][..], &(value.len() as u16).to_be_bytes(), value].concat(),
    }
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// `prefixes` as BGP lists them, in lists of at most `room` bytes.
fn lists(prefixes: &[IpNet], room: usize) -> Vec<Vec<u8>> {
    let mut lists: Vec<Vec<u8>> = Vec::new();
    for prefix in prefixes {
        let mut entry = octets(prefix.network());
        entry.truncate(prefix.prefix_len().div_ceil(8).into());
        entry.insert(0, prefix.prefix_len());
        match lists.last_mut() {
            Some(list) if list.len() + entry.len() <= room => list.extend(entry),
            _ => lists.push(entry),
        }
    }
    lists
}

fn unreach(out: &mut Vec<u8>, family: Family, list: &[u8]) {
    if family == Family::V4 {
        return update(out, list, &[], &[]);
    }
    let value = [&afi(family).to_be_bytes()[..], &[UNICAST], list].concat();
    update(out, &[], &path_attribute(OPTIONAL, attribute::MP_UNREACH, &value), &[]);
}

pub fn withdraw(out: &mut Vec<u8>, family: Family, prefixes: &[IpNet]) {
    lists(prefixes, ROOM).iter().for_each(|list| unreach(out, family, list));
}

/// It is a withdrawal of nothing (RFC 4724).
pub fn end_of_rib(out: &mut Vec<u8>, family: Family) {
    unreach(out, family, &[]);
}

/// How a peer is told that a route leads to this node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Path {
    /// The node's, for a peer in another AS.
    pub asn: Option<u32>,
    pub wide_asn: bool,
    pub next_hop: IpAddr,
}

impl Path {
    /// `prefixes` are of the next hop's family. Returns false, having written nothing, if there are so
    /// many communities that no message holds them.
    #[must_use]
    pub fn announce(&self, out: &mut Vec<u8>, attributes: &Attributes, prefixes: &[IpNet]) -> bool {
        let shared = self.attributes(attributes);
        let Some(room) = ROOM.checked_sub(shared.len()).filter(|&room| room >= LONGEST_PREFIX) else {
            return false;
        };
        for list in lists(prefixes, room) {
            let IpAddr::V6(next_hop) = self.next_hop else {
                update(out, &[], &shared, &list);
                continue;
            };
            let head = [afi(Family::V6).to_be_bytes(), [UNICAST, 16]].concat();
            let value = [&head[..], &next_hop.octets(), &[0], &list].concat();
            // MP_REACH comes first (RFC 7606), and the others in the order of their codes.
            let mut all = path_attribute(OPTIONAL, attribute::MP_REACH, &value);
            all.extend(&shared);
            update(out, &[], &all, &[]);
        }
        true
    }

    fn attributes(&self, given: &Attributes) -> Vec<u8> {
        let sequence = |asn: &[u8]| [&[AS_SEQUENCE, 1], asn].concat();
        let (as_path, as4_path) = match self.asn {
            None => (Vec::new(), Vec::new()),
            Some(asn) if self.wide_asn => (sequence(&asn.to_be_bytes()), Vec::new()),
            Some(asn) if asn <= u16::MAX.into() => (sequence(&narrow(asn)), Vec::new()),
            Some(asn) => (sequence(&narrow(asn)), sequence(&asn.to_be_bytes())),
        };
        let (mut standard, mut large) = (Vec::new(), Vec::new());
        for &community in &given.communities {
            match community {
                Community::Standard(asn, value) => {
                    standard.extend([asn, value].map(u16::to_be_bytes).concat())
                }
                Community::Large(asn, a, b) => large.extend([asn, a, b].map(u32::to_be_bytes).concat()),
            }
        }

        let mut all = path_attribute(TRANSITIVE, attribute::ORIGIN, &[ORIGIN_IGP]);
        all.extend(path_attribute(TRANSITIVE, attribute::AS_PATH, &as_path));
        if let IpAddr::V4(next_hop) = self.next_hop {
            all.extend(path_attribute(TRANSITIVE, attribute::NEXT_HOP, &next_hop.octets()));
        }
        if self.asn.is_none() {
            let preference = given.local_pref.unwrap_or(DEFAULT_LOCAL_PREF);
            all.extend(path_attribute(TRANSITIVE, attribute::LOCAL_PREF, &preference.to_be_bytes()));
        }
        for (code, value) in [
            (attribute::COMMUNITIES, standard),
            (attribute::AS4_PATH, as4_path),
            (attribute::LARGE_COMMUNITIES, large),
        ] {
            if !value.is_empty() {
                all.extend(path_attribute(OPTIONAL | TRANSITIVE, code, &value));
            }
        }
        all
    }
}
