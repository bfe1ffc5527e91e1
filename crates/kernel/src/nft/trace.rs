//! Follows chosen packets through every table of a node, other programs' too, by nftables' own tracing.

use std::collections::BTreeMap;
use std::io;

use netlink_packet_core::{NetlinkBuffer, NlasIterator};
use nix::sys::socket::{setsockopt, sockopt};
use podwire_model::host::TUNNEL_PORT;
use podwire_model::probe::{Dropper, Flow, Sight, Station};
use podwire_model::{Family, Protocol, addr};

use super::expression::REGISTER;
use super::{Chain, Contents, Field, Nft, Point, Rule, TABLE_OWNER, Table, Transaction, message_type};
use crate::route::Rtnl;
use crate::{Context, Error, Result};

/// One for each trace that may run at a time.
const TABLES: [&str; 4] = ["podwire-trace-0", "podwire-trace-1", "podwire-trace-2", "podwire-trace-3"];
/// Around the priorities that firewalls use.
const FIRST: i32 = -1000;
const LAST: i32 = 1000;
/// So that a flow which matches more than its probe costs the node little.
const PACKETS_PER_SECOND: u64 = 10;
const BUFFER_BYTES: usize = 4 << 20;
/// From the outer UDP header to the inner IP header.
const TUNNEL_HEADERS: u32 = 8 + 8 + 14;

pub(super) const NFT_MSG_TRACE: i32 = 17;
const NFT_META_NFTRACE: u32 = 12;

/// Its tables belong to its socket, so the kernel removes them however the trace or the agent ends.
pub struct Trace {
    _owner: Nft,
    events: netlink_sys::Socket,
    table: &'static str,
    flows: usize,
}

/// Which packets a rule of ours has picked. The rule jumps to an empty chain of this name, which the kernel reports.
#[derive(Clone, Copy)]
struct Tag {
    flow: usize,
    reply: bool,
    wrapped: bool,
}

impl Tag {
    fn all(flows: usize) -> impl Iterator<Item = Tag> {
        (0..flows * 4).map(|bits| Tag { flow: bits / 4, reply: bits & 1 != 0, wrapped: bits & 2 != 0 })
    }

    fn chain(self) -> String {
        let way = if self.reply { "reply" } else { "probe" };
        format!("{way}/{}{}", self.flow, if self.wrapped { "/wrapped" } else { "" })
    }
}

impl Trace {
    pub fn start(flows: &[Flow]) -> Result<Trace> {
        let events = subscribe().trying_to("listen to nftables' traces")?;
        let mut owner = Nft::open()?;
        for name in TABLES {
            let mut transaction = Transaction::new();
            for family in Family::BOTH {
                let table = Table { family, name };
                transaction.add_table(table, TABLE_OWNER, "podwire why, for a moment");
                transaction.change(table, &Contents::default(), &contents(family, flows));
            }
            match owner.commit(transaction) {
                Ok(_) => return Ok(Trace { _owner: owner, events, table: name, flows: flows.len() }),
                // Another trace owns it.
                Err(error) if error.is(libc::EPERM) => {}
                Err(error) => return Err(error),
            }
        }
        Err(Error::new("trace a probe", io::Error::other("too many traces run on this node; try again")))
    }

    /// For each flow, where its packets have been seen, in order and without repeats.
    pub fn collect(&self) -> Result<Vec<Vec<Sight>>> {
        let mut rtnl = Rtnl::open()?;
        let mut device = |index: Option<u32>| {
            let link = index.and_then(|index| rtnl.link_at(index).ok()?);
            link.map_or_else(|| "an unknown device".into(), |link| link.name)
        };
        let mut trails = vec![Vec::new(); self.flows];
        let mut packets = BTreeMap::new();
        for event in self.drain().trying_to("read nftables' traces")? {
            let ours = event.table == self.table;
            if ours && let Some(tag) = Tag::all(self.flows).find(|tag| tag.chain() == event.jump) {
                packets.insert(event.packet, tag);
            }
            let Some(&Tag { flow, reply, wrapped }) = packets.get(&event.packet) else { continue };
            let station = match event.chain.as_str() {
                _ if event.drops => {
                    let Event { family, table, chain, rule, .. } = event;
                    Station::Dropped(Dropper { family: family.into(), table, chain, rule })
                }
                // Only a chain's first event tells of the devices.
                "arrived" if ours && event.from.is_some() => Station::Arrived(device(event.from)),
                "forwarding" if ours && event.to.is_some() => Station::Forwarding(device(event.to)),
                "left" if ours && event.to.is_some() => Station::Left(device(event.to)),
                "sent" if ours => Station::Sent,
                "delivered" if ours => Station::Delivered,
                _ => continue,
            };
            let sight = Sight { reply, wrapped, station };
            if !trails[flow].contains(&sight) {
                trails[flow].push(sight);
            }
        }
        Ok(trails)
    }

    fn drain(&self) -> io::Result<Vec<Event>> {
        let (mut events, mut datagram, mut left) = (Vec::new(), Vec::with_capacity(32 * 1024), BUFFER_BYTES);
        // Someone else's trace of all traffic would otherwise keep this going.
        while left > 0 {
            datagram.clear();
            match self.events.recv(&mut datagram, libc::MSG_DONTWAIT) {
                Ok(length) => left = left.saturating_sub(length),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                // With ENOBUFS too: a trail with gaps would blame the wrong place.
                Err(error) => return Err(error),
            }
            let message = NetlinkBuffer::new_checked(&datagram[..]).map_err(io::Error::other)?;
            if message.message_type() == message_type(NFT_MSG_TRACE) {
                events.extend(Event::parse(message.payload()));
            }
        }
        Ok(events)
    }
}

fn subscribe() -> io::Result<netlink_sys::Socket> {
    let mut socket = netlink_sys::Socket::new(netlink_sys::protocols::NETLINK_NETFILTER)?;
    socket.bind_auto()?;
    setsockopt(&socket, sockopt::RcvBufForce, &BUFFER_BYTES)?;
    socket.add_membership(libc::NFNLGRP_NFTRACE as u32)?;
    Ok(socket)
}

/// A traced packet is reported by every chain that it meets, so those without rules mark its progress.
fn contents(family: Family, flows: &[Flow]) -> Contents {
    // The tunnel may run over either family.
    let tags = || Tag::all(flows.len()).filter(|tag| tag.wrapped || flows[tag.flow].family == family);
    let picks = || tags().map(|tag| pick(family, &flows[tag.flow], tag));
    let stations = [
        ("arrived", Chain::filter(Point::Prerouting, FIRST, picks())),
        ("sent", Chain::filter(Point::Output, FIRST, picks())),
        // Again, for a reply that has just lost its masquerade.
        ("forwarding", Chain::filter(Point::Forward, FIRST, picks())),
        ("delivered", Chain::filter(Point::Input, LAST, [])),
        ("left", Chain::filter(Point::Postrouting, LAST, [])),
    ];
    let stations = stations.into_iter().map(|(name, chain)| (name.into(), chain));
    let labels = tags().map(|tag| (tag.chain().into(), Chain::regular([])));
    Contents { chains: stations.chain(labels).collect(), ..Contents::default() }
}

fn pick(table: Family, flow: &Flow, tag: Tag) -> Rule {
    let (protocol_at, source_at, address_bytes, header_bytes, icmp) = match flow.family {
        Family::V4 => (9, 12, 4, 20, libc::IPPROTO_ICMP),
        Family::V6 => (6, 8, 16, 40, libc::IPPROTO_ICMPV6),
    };
    let (network, transport) = (libc::NFT_PAYLOAD_NETWORK_HEADER, libc::NFT_PAYLOAD_TRANSPORT_HEADER);
    let (mut rule, (base, at), ports_at) = match tag.wrapped {
        true => (
            Rule::new(table).port(Protocol::Udp, Field::Dport, TUNNEL_PORT),
            (transport, TUNNEL_HEADERS),
            TUNNEL_HEADERS + header_bytes,
        ),
        false => (Rule::new(table), (network, 0), 0),
    };
    rule = rule.has_bytes(base, at + protocol_at, &[flow.protocol.map_or(icmp as u8, Protocol::number)]);
    let mut ends = [(flow.client, flow.client_port), (flow.server, flow.server_port)];
    if tag.reply {
        ends.reverse();
    }
    for (end, (address, port)) in (0..).zip(ends) {
        if let Some(address) = address {
            rule = rule.has_bytes(base, at + source_at + end * address_bytes, &addr::octets(address));
        }
        if let Some(port) = port {
            rule = rule.has_bytes(transport, ports_at + end * 2, &port.to_be_bytes());
        }
    }
    let [rate, unit, key, source] = [1, 2, 2, 3];
    rule.untyped(c"limit", &[(rate, &PACKETS_PER_SECOND.to_be_bytes()), (unit, &1u64.to_be_bytes())])
        .immediate(REGISTER, &[1])
        .untyped(c"meta", &[(key, &NFT_META_NFTRACE.to_be_bytes()), (source, &REGISTER.to_be_bytes())])
        .jump(&tag.chain())
}

impl Rule {
    /// `@BASE,OFFSET,LENGTH VALUE`
    fn has_bytes(self, base: i32, offset: u32, value: &[u8]) -> Rule {
        let loaded = self.typed(|e| {
            let payload = e.nested_data_payload().push_dreg(REGISTER).push_base(base as u32);
            payload.push_offset(offset).push_len(value.len() as u32);
        });
        loaded.compare(libc::NFT_CMP_EQ, value)
    }
}

/// What one rule, or one chain's policy, did with a packet.
#[derive(Default)]
pub(super) struct Event {
    packet: u32,
    family: &'static str,
    table: String,
    chain: String,
    rule: Option<u64>,
    jump: String,
    drops: bool,
    from: Option<u32>,
    to: Option<u32>,
}

impl Event {
    pub fn parse(payload: &[u8]) -> Option<Event> {
        const TABLE: u16 = 1;
        const CHAIN: u16 = 2;
        const RULE_HANDLE: u16 = 3;
        const VERDICT: u16 = 5;
        const ID: u16 = 6;
        const IIF: u16 = 10;
        const OIF: u16 = 12;
        const POLICY: u16 = 16;
        const VERDICT_CODE: u16 = 1;
        const VERDICT_CHAIN: u16 = 2;

        let (&[family, ..], attributes) = payload.split_first_chunk::<4>()?;
        let family = match i32::from(family) {
            libc::NFPROTO_IPV4 => "ip",
            libc::NFPROTO_IPV6 => "ip6",
            libc::NFPROTO_BRIDGE => "bridge",
            libc::NFPROTO_NETDEV => "netdev",
            _ => "inet",
        };
        let text = |value: &[u8]| String::from_utf8_lossy(value).trim_end_matches('\0').to_owned();
        let number = |value: &[u8]| value.try_into().ok().map(u32::from_be_bytes);
        // A drop may carry an errno in its upper bits; nftables' own verdicts are small negative numbers.
        let is_drop = |value: &[u8]| number(value).is_some_and(|code| code & 0xff == libc::NF_DROP as u32);
        let mut event = Event { family, ..Event::default() };
        for attribute in NlasIterator::new(attributes).map_while(|raw| raw.ok()) {
            let value = attribute.value();
            match attribute.kind() {
                TABLE => event.table = text(value),
                CHAIN => event.chain = text(value),
                RULE_HANDLE => event.rule = value.try_into().ok().map(u64::from_be_bytes),
                ID => event.packet = number(value)?,
                IIF => event.from = number(value),
                OIF => event.to = number(value),
                POLICY => event.drops = is_drop(value),
                VERDICT => {
                    for part in NlasIterator::new(value).map_while(|raw| raw.ok()) {
                        match part.kind() {
                            VERDICT_CODE => event.drops = is_drop(part.value()),
                            VERDICT_CHAIN => event.jump = text(part.value()),
                            _ => {}
                        }
                    }
                }
                _ => {}
            }
        }
        Some(event)
    }
}
