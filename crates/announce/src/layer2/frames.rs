//! ARP and neighbour discovery messages, without their Ethernet header.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::icmpv6::NeighborAdvertisementHeader;
use etherparse::{
    ArpEthIpv4Packet, ArpOperation, ArpPacket, Icmpv6Header, Icmpv6Type, IpNumber, Ipv6Header, PacketBuilder,
};
use podwire_model::{Family, Mac};

use super::contest::{Heard, Say};

const BROADCAST: Mac = Mac([0xff; 6]);
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
/// Shows that no router has passed the message on.
const ON_LINK: u8 = 255;
const SOURCE_MAC_OPTION: u8 = 1;
const TARGET_MAC_OPTION: u8 = 2;

pub struct Frame {
    pub to: Mac,
    pub bytes: Vec<u8>,
}

/// `source` is an address of the sender, in the family of `address`.
pub fn write(say: Say, address: IpAddr, (mac, source): (Mac, IpAddr)) -> Vec<Frame> {
    match (say, address, source) {
        (Say::Ask(whom), IpAddr::V4(address), IpAddr::V4(source)) => {
            vec![arp(ArpOperation::REQUEST, whom.unwrap_or(BROADCAST), (mac, source), address)]
        }
        // Some routers heed only the one, and some only the other.
        (Say::Announce, IpAddr::V4(address), _) => Vec::from(
            [ArpOperation::REQUEST, ArpOperation::REPLY]
                .map(|it| arp(it, BROADCAST, (mac, address), address)),
        ),
        (Say::Ask(whom), IpAddr::V6(address), IpAddr::V6(source)) => {
            let group = Ipv6Addr::from_bits(0xff02 << 112 | 0x1_ff00_0000 | address.to_bits() & 0xff_ffff);
            let body = (address, SOURCE_MAC_OPTION, mac);
            let frame = discovery(Icmpv6Type::NeighborSolicitation, source, group, body);
            Vec::from_iter(frame.map(|frame| Frame { to: whom.unwrap_or(frame.to), ..frame }))
        }
        (Say::Announce, IpAddr::V6(address), IpAddr::V6(source)) => {
            let flags = NeighborAdvertisementHeader { router: false, solicited: false, r#override: true };
            let body = (address, TARGET_MAC_OPTION, mac);
            Vec::from_iter(discovery(Icmpv6Type::NeighborAdvertisement(flags), source, ALL_NODES, body))
        }
        _ => Vec::new(),
    }
}

fn arp(operation: ArpOperation, to: Mac, (mac, source): (Mac, Ipv4Addr), target: Ipv4Addr) -> Frame {
    let packet = ArpEthIpv4Packet {
        operation,
        sender_mac: mac.0,
        sender_ipv4: source.octets(),
        // In a reply, this is what marks it as gratuitous.
        target_mac: if operation == ArpOperation::REPLY { mac.0 } else { [0; 6] },
        target_ipv4: target.octets(),
    };
    Frame { to, bytes: packet.to_bytes().into() }
}

fn discovery(
    kind: Icmpv6Type,
    source: Ipv6Addr,
    group: Ipv6Addr,
    (target, option, mac): (Ipv6Addr, u8, Mac),
) -> Option<Frame> {
    let body = [&target.octets()[..], &[option, 1], &mac.0].concat();
    let builder = PacketBuilder::ipv6(source.octets(), group.octets(), ON_LINK).icmpv6(kind);
    let mut bytes = vec![0; builder.size(body.len())];
    builder.write_to_slice(&mut bytes, &body).ok()?;
    let [.., a, b, c, d] = group.octets();
    Some(Frame { to: Mac([0x33, 0x33, a, b, c, d]), bytes })
}

/// What a frame from `sender` says of an address.
pub fn read(family: Family, bytes: &[u8], sender: Mac) -> Option<(IpAddr, Heard)> {
    match family {
        Family::V4 => {
            let packet = ArpPacket::from_slice(bytes).ok()?.try_eth_ipv4().ok()?;
            let heard = match (packet.operation, packet.sender_ipv4 == packet.target_ipv4) {
                (ArpOperation::REQUEST, true) => Heard::Announcement(sender),
                (ArpOperation::REPLY, false) => Heard::Answer(sender),
                // A gratuitous reply comes with a request, and the two must count once.
                _ => return None,
            };
            Some((packet.sender_ipv4.into(), heard))
        }
        Family::V6 => {
            let (header, rest) = Ipv6Header::from_slice(bytes).ok()?;
            let (Icmpv6Header { icmp_type, .. }, body) = Icmpv6Header::from_slice(rest).ok()?;
            match (header.next_header, header.hop_limit, icmp_type) {
                (IpNumber::IPV6_ICMP, ON_LINK, Icmpv6Type::NeighborAdvertisement(flags)) => {
                    let announces = !flags.solicited && flags.r#override;
                    let heard = if announces { Heard::Announcement(sender) } else { Heard::Answer(sender) };
                    Some(((*body.first_chunk::<16>()?).into(), heard))
                }
                _ => None,
            }
        }
    }
}
