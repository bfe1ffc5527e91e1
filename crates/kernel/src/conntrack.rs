//! Reads, changes and deletes entries of the kernel's connection table.

use std::io;
use std::net::{IpAddr, SocketAddr};

use netlink_bindings::conntrack::{ConntrackAttrs, IterableTupleAttrs, PushConntrackAttrs};
use netlink_bindings::traits::Pusher;
use netlink_bindings::utils::{finalize_nested_header, find_attr, push_header, push_nested_header};
use podwire_model::{Family, Protocol};

use crate::netlink::Socket;
use crate::nft::header;
use crate::rules::{EPOCH_MASK, epoch_of};
use crate::{Context, Result};

const CHANGE: u16 = (libc::NFNL_SUBSYS_CTNETLINK as u16) << 8;
const GET: u16 = (libc::NFNL_SUBSYS_CTNETLINK as u16) << 8 | 1;
const DELETE: u16 = (libc::NFNL_SUBSYS_CTNETLINK as u16) << 8 | 2;
pub(crate) const CTA_TUPLE_ORIG: u16 = 1;
const CTA_FILTER: u16 = 25;
const CTA_FILTER_ORIG_FLAGS: u16 = 1;
const FILTER_BY_PROTOCOL: u32 = 1 << 3;

/// Ports are zero for a protocol that has none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Flow {
    pub client: SocketAddr,
    /// What the client dialled.
    pub dialled: SocketAddr,
    /// Who answers: the backend, where the destination is translated.
    pub server: SocketAddr,
}

pub struct Conntrack {
    socket: Socket,
}

impl Conntrack {
    pub fn open() -> Result<Conntrack> {
        let socket =
            Socket::open(netlink_sys::protocols::NETLINK_NETFILTER).trying_to("open a conntrack socket")?;
        Ok(Conntrack { socket })
    }

    /// Shows `visit` every entry, and some perhaps twice. With a full table, this takes a while.
    pub fn walk(&mut self, family: Family, mut visit: impl FnMut(Flow)) -> Result<()> {
        let each = |(): &mut (), reply: &[u8]| flow(&reply[4..], None).into_iter().for_each(&mut visit);
        self.socket.dump(GET, |out| out.extend(header(family)), each).trying_to("list conntrack entries")
    }

    /// The entry whose packets, in either direction, come in with this source and destination.
    pub fn find(&mut self, protocol: Protocol, from: SocketAddr, to: SocketAddr) -> Result<Option<Flow>> {
        let ask = |out: &mut Vec<u8>| {
            out.extend(header(Family::of(from.ip())));
            let ip = PushConntrackAttrs::new(out).nested_tuple_orig().nested_tuple_ip();
            let ip = match (from.ip(), to.ip()) {
                (IpAddr::V4(from), IpAddr::V4(to)) => ip.push_ip_v4_src(from).push_ip_v4_dst(to),
                (IpAddr::V6(from), IpAddr::V6(to)) => ip.push_ip_v6_src(from).push_ip_v6_dst(to),
                _ => ip,
            };
            let ports = ip.end_nested().nested_tuple_proto().push_proto_num(protocol.number());
            ports.push_proto_src_port(from.port()).push_proto_dst_port(to.port());
        };
        let mut found = None;
        let outcome = self.socket.request(GET, 0, ask, |_, reply| found = flow(&reply[4..], None));
        match outcome.trying_to("look a conntrack entry up") {
            Err(error) if !error.is(libc::ENOENT) => Err(error),
            _ => Ok(found),
        }
    }

    /// Deletes the entries, of one protocol or of all, that `stale` picks, and says how many.
    /// The kernel walks its whole table for this, so it takes milliseconds at least.
    pub fn delete(
        &mut self,
        family: Family,
        protocol: Option<Protocol>,
        stale: impl Fn(&Flow) -> bool,
    ) -> Result<usize> {
        let ask = |out: &mut Vec<u8>| {
            out.extend(header(family));
            if let Some(protocol) = protocol {
                PushConntrackAttrs::new(&mut *out)
                    .nested_tuple_orig()
                    .nested_tuple_proto()
                    .push_proto_num(protocol.number());
                let start = push_nested_header(out, CTA_FILTER);
                push_header(out, CTA_FILTER_ORIG_FLAGS, 4);
                out.extend(FILTER_BY_PROTOCOL.to_ne_bytes());
                finalize_nested_header(out, start);
            }
        };
        let collect = |found: &mut Vec<Vec<u8>>, reply: &[u8]| {
            if flow(&reply[4..], protocol).is_some_and(|flow| stale(&flow)) {
                found.extend(identity(&reply[4..]));
            }
        };
        let doomed = self.socket.dump(GET, ask, collect).trying_to("list conntrack entries")?;
        self.send_to_each(DELETE, family, &doomed).trying_to("delete a conntrack entry")?;
        Ok(doomed.len())
    }

    /// Takes the stamps of these epochs off all connections.
    pub fn clear_stamps(&mut self, epochs: &[u8]) -> Result<()> {
        let collect = |found: &mut Vec<Vec<u8>>, reply: &[u8]| {
            let mark = ConntrackAttrs::new(&reply[4..]).get_mark().unwrap_or_default();
            if epochs.contains(&epoch_of(mark))
                && let Some(entry) = identity(&reply[4..])
            {
                found.push(
                    PushConntrackAttrs::new(entry).push_mark(0).push_mark_mask(EPOCH_MASK).end_nested(),
                );
            }
        };
        for family in Family::BOTH {
            let stamped = self.socket.dump(GET, |out| out.extend(header(family)), collect);
            let stamped = stamped.trying_to("list conntrack entries")?;
            self.send_to_each(CHANGE, family, &stamped).trying_to("change the mark of a conntrack entry")?;
        }
        Ok(())
    }

    /// An entry may have expired meanwhile.
    fn send_to_each(&mut self, message: u16, family: Family, entries: &[Vec<u8>]) -> io::Result<()> {
        for entry in entries {
            let name = |out: &mut Vec<u8>| out.extend(header(family).iter().chain(entry));
            match self.socket.request(message, 0, name, |_, _| {}) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

pub(crate) fn flow(entry: &[u8], protocol: Option<Protocol>) -> Option<Flow> {
    let entry = ConntrackAttrs::new(entry);
    let original = entry.get_tuple_orig().ok()?;
    let number = original.get_tuple_proto().ok()?.get_proto_num().ok()?;
    let ((client, dialled), (server, _)) = (ends(original)?, ends(entry.get_tuple_reply().ok()?)?);
    protocol.is_none_or(|protocol| protocol.number() == number).then_some(Flow { client, dialled, server })
}

fn ends(tuple: IterableTupleAttrs<'_>) -> Option<(SocketAddr, SocketAddr)> {
    let (ip, ports) = (tuple.get_tuple_ip().ok()?, tuple.get_tuple_proto().ok()?);
    let source =
        ip.get_ip_v4_src().map(IpAddr::from).or_else(|_| ip.get_ip_v6_src().map(IpAddr::from)).ok()?;
    let destination =
        ip.get_ip_v4_dst().map(IpAddr::from).or_else(|_| ip.get_ip_v6_dst().map(IpAddr::from)).ok()?;
    Some((
        SocketAddr::new(source, ports.get_proto_src_port().unwrap_or(0)),
        SocketAddr::new(destination, ports.get_proto_dst_port().unwrap_or(0)),
    ))
}

/// The attributes that name this entry and no successor with the same tuple.
/// Never without the tuple: a bare request deletes the whole table.
pub(crate) fn identity(entry: &[u8]) -> Option<Vec<u8>> {
    let (tuple, entry) = (find_attr(entry, CTA_TUPLE_ORIG)?, ConntrackAttrs::new(entry));
    let mut named = PushConntrackAttrs::new(Vec::new()).push_id(entry.get_id().ok()?);
    if let Ok(zone) = entry.get_zone() {
        named = named.push_zone(zone);
    }
    let mut original = named.nested_tuple_orig();
    original.as_vec_mut().extend_from_slice(tuple);
    Some(original.end_nested().end_nested())
}
