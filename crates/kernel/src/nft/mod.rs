//! nftables over netlink: a table's contents as plain values, and the transaction between two of them.

mod counters;
mod expression;
pub(crate) mod fuzz;
mod read;
mod rule;
mod shared;
mod trace;
mod transaction;
#[cfg(feature = "variant")]
mod variant;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use podwire_model::{Family, Name, addr};

pub(crate) use rule::{Field, Rule};
pub(crate) use shared::{Edit, Listed, SharedTable};
pub use trace::Trace;
pub(crate) use transaction::{Transaction, frame};

use crate::netlink::Socket;
use crate::{Context, Result};

pub(crate) struct Nft {
    socket: Socket,
}

impl Nft {
    /// Tables that this socket owns last as long as it does, unless they are persistent.
    pub fn open() -> Result<Nft> {
        let socket =
            Socket::open(netlink_sys::protocols::NETLINK_NETFILTER).trying_to("open a netfilter socket")?;
        Ok(Nft { socket })
    }
}

/// Only the owner's socket may change the table, and `nft flush ruleset` passes it by.
pub(crate) const TABLE_OWNER: u32 = 0x2;
/// The table outlives its owner, and the next one may claim it. From Linux 6.9.
pub(crate) const TABLE_PERSIST: u32 = 0x4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Table {
    pub family: Family,
    pub name: &'static str,
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub(crate) struct Contents {
    pub sets: BTreeMap<Name, Set>,
    pub chains: BTreeMap<Name, Chain>,
    /// By set. Sets that packets or DNS answers fill have no entry.
    pub elements: BTreeMap<Name, Elements>,
}

pub(crate) type Elements = BTreeMap<Key, Value>;

impl Contents {
    pub fn insert(&mut self, set: &'static str, key: impl Into<Key>, value: Value) {
        self.elements.entry(Name::const_new(set)).or_default().insert(key.into(), value);
    }

    /// Fills a set made by [`Set::ranges`].
    pub fn insert_ranges(&mut self, set: &'static str, ranges: impl IntoIterator<Item = IpNet>) {
        let ranges = IpNet::aggregate(&ranges.into_iter().collect());
        self.insert_spans(
            Name::const_new(set),
            ranges.iter().map(|range| (range.network(), range.broadcast())),
        );
    }

    /// The same from first and last addresses, which must not overlap.
    pub fn insert_spans(&mut self, set: Name, spans: impl IntoIterator<Item = (IpAddr, IpAddr)>) {
        for (first, last) in spans {
            let elements = self.elements.entry(set.clone()).or_default();
            elements.insert(Tuple::default().address(first).into(), Value::None);
            // The kernel wants the first address past the range, where there is one.
            let past = addr::offset(last, 1);
            if past != last {
                elements.insert(Key { bytes: addr::octets(past).into(), bound: Bound::Past }, Value::None);
            }
        }
    }
}

/// The bits of `ct state`, and of `ct status`, and the values of `ct direction`.
pub(crate) mod ct {
    pub const INVALID: u32 = 1;
    pub const RELATED: u32 = 1 << 2;
    pub const NEW: u32 = 1 << 3;
    pub const UNTRACKED: u32 = 1 << 6;

    /// The connection's first packet has passed all hooks.
    pub const CONFIRMED: u32 = 1 << 3;
    pub const DNAT: u32 = 1 << 5;

    pub const ORIGINAL: u32 = 0;
    pub const REPLY: u32 = 1;
}

/// The types of `nft describe`, by which `nft list` prints elements.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Type {
    Address(Family),
    Protocol,
    Port,
    /// Any number of 32 bits; `nft` calls it a mark.
    Number,
    Interface,
}

impl Type {
    fn id_and_bytes(self) -> (u32, u32) {
        match self {
            Type::Address(Family::V4) => (7, 4),
            Type::Address(Family::V6) => (8, 16),
            Type::Protocol => (12, 1),
            Type::Port => (13, 2),
            Type::Number => (19, 4),
            Type::Interface => (20, 4),
        }
    }

    fn concatenate(types: &[Type]) -> (u32, u32) {
        let parts = types.iter().map(|part| part.id_and_bytes());
        parts.fold((0, 0), |(ids, total), (id, bytes)| (ids << 6 | id, total + bytes.next_multiple_of(4)))
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub(crate) struct Set {
    flags: u32,
    /// Type and length.
    key: (u32, u32),
    data: Option<(u32, u32)>,
    /// The length of each part of the key, for a set of tuple ranges.
    fields: Vec<u32>,
}

const SET_ANONYMOUS: u32 = libc::NFT_SET_ANONYMOUS as u32;
const SET_INTERVAL: u32 = libc::NFT_SET_INTERVAL as u32;
const SET_MAP: u32 = libc::NFT_SET_MAP as u32;
const SET_TIMEOUT: u32 = libc::NFT_SET_TIMEOUT as u32;
const SET_EVAL: u32 = libc::NFT_SET_EVAL as u32;
const SET_CONCAT: u32 = 0x80;

impl Set {
    pub fn of(key: &[Type]) -> Set {
        Set { key: Type::concatenate(key), ..Set::default() }
    }

    pub fn map(key: &[Type], data: &[Type]) -> Set {
        Set { flags: SET_MAP, data: Some(Type::concatenate(data)), ..Set::of(key) }
    }

    pub fn verdicts(key: &[Type]) -> Set {
        Set { flags: SET_MAP, data: Some((libc::NFT_DATA_VERDICT, 0)), ..Set::of(key) }
    }

    pub fn ranges(family: Family) -> Set {
        Set { flags: SET_INTERVAL, ..Set::of(&[Type::Address(family)]) }
    }

    pub fn tuple_ranges(key: &[Type]) -> Set {
        let fields = key.iter().map(|part| part.id_and_bytes().1).collect();
        Set { flags: SET_INTERVAL | SET_CONCAT, fields, ..Set::of(key) }
    }

    /// Filled by [`Rule::remember`], and emptied by time.
    pub fn dynamic(key: &[Type]) -> Set {
        Set { flags: SET_TIMEOUT | SET_EVAL, ..Set::of(key) }
    }

    /// Filled from DNS answers. An element lasts until it is deleted, unless it is [`Value::Expiring`].
    pub fn learned(key: &[Type]) -> Set {
        Set { flags: SET_TIMEOUT, ..Set::of(key) }
    }

    /// Its elements are the two ends of each range, which mean nothing one by one.
    fn holds_range_ends(&self) -> bool {
        self.flags & (SET_INTERVAL | SET_CONCAT) == SET_INTERVAL
    }
}

/// A concatenation, laid out as in the kernel's registers.
#[derive(Debug, Clone)]
pub(crate) struct Tuple(Vec<u8>);

impl Default for Tuple {
    // Not inlined, for the reason given at [`Rule::new`].
    #[inline(never)]
    fn default() -> Tuple {
        Tuple(Vec::new())
    }
}

impl Tuple {
    fn push(mut self, bytes: &[u8]) -> Tuple {
        self.0.extend_from_slice(bytes);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub fn address(self, address: IpAddr) -> Tuple {
        self.push(&addr::octets(address))
    }

    pub fn protocol(self, number: u8) -> Tuple {
        self.push(&[number])
    }

    pub fn port(self, port: u16) -> Tuple {
        self.push(&port.to_be_bytes())
    }

    pub fn number(self, number: u32) -> Tuple {
        self.push(&number.to_ne_bytes())
    }

    pub fn through(self, last: Tuple) -> Key {
        Key { bytes: self.0.into(), bound: Bound::Through(last.0.into()) }
    }

    pub fn into_value(self) -> Value {
        Value::Data(self.0.into())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub bytes: Box<[u8]>,
    pub bound: Bound,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Bound {
    /// Ends a range of addresses. Sorts first, as it must where the next range starts on the same address.
    Past,
    At,
    Through(Box<[u8]>),
}

impl From<Tuple> for Key {
    fn from(tuple: Tuple) -> Key {
        Key { bytes: tuple.0.into(), bound: Bound::At }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Value {
    None,
    /// No value either, and the element has this long to live.
    Expiring(Duration),
    Data(Box<[u8]>),
    Verdict(Verdict),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Verdict {
    Accept,
    Drop,
    Return,
    Jump(Name),
    Goto(Name),
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub(crate) struct Chain {
    hook: Option<Hook>,
    rules: Vec<rule::Encoded>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Hook {
    nat: bool,
    point: u32,
    priority: i32,
    policy: u32,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Point {
    Prerouting = 0,
    Input = 1,
    Forward = 2,
    Output = 3,
    Postrouting = 4,
}

pub(crate) const RAW: i32 = -300;
pub(crate) const DSTNAT: i32 = -100;
pub(crate) const FILTER: i32 = 0;
pub(crate) const SRCNAT: i32 = 100;

impl Chain {
    pub fn regular(rules: impl IntoIterator<Item = Rule>) -> Chain {
        Chain { hook: None, rules: rules.into_iter().map(Rule::finish).collect() }
    }

    pub fn filter(point: Point, priority: i32, rules: impl IntoIterator<Item = Rule>) -> Chain {
        Chain::base(false, point, priority, rules)
    }

    /// Sees only the first packet of each connection.
    pub fn nat(point: Point, priority: i32, rules: impl IntoIterator<Item = Rule>) -> Chain {
        Chain::base(true, point, priority, rules)
    }

    fn base(nat: bool, point: Point, priority: i32, rules: impl IntoIterator<Item = Rule>) -> Chain {
        let hook = Hook { nat, point: point as u32, priority, policy: libc::NF_ACCEPT as u32 };
        Chain { hook: Some(hook), ..Chain::regular(rules) }
    }

    pub fn drops_by_default(&self) -> bool {
        self.hook.as_ref().is_some_and(|hook| hook.policy == libc::NF_DROP as u32)
    }

    /// The same for the same rules, in every process.
    pub fn fingerprint(&self) -> u64 {
        addr::stable_hash(
            &self.rules.iter().flat_map(|rule| rule.fingerprint.to_be_bytes()).collect::<Vec<u8>>(),
        )
    }
}

fn message_type(message: libc::c_int) -> u16 {
    (libc::NFNL_SUBSYS_NFTABLES << 8 | message) as u16
}

fn protocol_family(family: Family) -> u8 {
    (if family == Family::V4 { libc::NFPROTO_IPV4 } else { libc::NFPROTO_IPV6 }) as u8
}

const HEADER_BYTES: usize = 4;

/// `struct nfgenmsg`, which starts every netfilter message.
pub(crate) fn header(family: Family) -> [u8; HEADER_BYTES] {
    [protocol_family(family), 0, 0, 0]
}
