//! The headers of a packet that the kernel has reported, of which only the start is at hand.

use std::net::IpAddr;

use etherparse::{IpNumber, LaxIpSlice};
use podwire_model::Protocol;

const FIN: u8 = 0x01;
pub(crate) const SYN: u8 = 0x02;
const RST: u8 = 0x04;
pub(crate) const ACK: u8 = 0x10;
const TCP_FLAGS_AT: usize = 13;
const ICMP_HEADER_BYTES: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Packet {
    pub headers: Headers,
    pub shape: Shape,
    /// Of the packet that an ICMP error is about.
    pub quoted: Option<Headers>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Headers {
    pub source: IpAddr,
    pub destination: IpAddr,
    /// What follows the IPv6 extension headers.
    pub protocol: u8,
    /// The source's and the destination's.
    pub ports: Option<(u16, u16)>,
}

impl Headers {
    /// Those of an answer.
    pub fn reversed(self) -> Headers {
        let ports = self.ports.map(|(source, destination)| (destination, source));
        Headers { source: self.destination, destination: self.source, ports, ..self }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Shape {
    /// One that can open a connection, or of which nothing more is known.
    Plain,
    SynAck,
    Ack,
    Fin,
    Rst,
    EchoReply,
    IcmpError,
    /// Conntrack joins fragments before any rule sees them, unless another program exempts them.
    Fragment,
}

impl Packet {
    /// Absent unless the bytes begin with a whole IP header.
    pub fn parse(bytes: &[u8]) -> Option<Packet> {
        let (headers, payload) = split(bytes)?;
        let shape = payload.map_or(Shape::Fragment, |payload| shape(headers.protocol.into(), payload));
        let quote =
            payload.filter(|_| shape == Shape::IcmpError).and_then(|icmp| icmp.get(ICMP_HEADER_BYTES..));
        Some(Packet { headers, shape, quoted: quote.and_then(split).map(|(headers, _)| headers) })
    }
}

/// With the transport header and what follows it, unless the packet is a fragment.
fn split(bytes: &[u8]) -> Option<(Headers, Option<&[u8]>)> {
    let (ip, _cut_short) = LaxIpSlice::from_slice(bytes).ok()?;
    let protocol = ip.payload_ip_number().0;
    let payload = (!ip.is_fragmenting_payload()).then_some(ip.payload().payload);
    let ports = Protocol::from_number(protocol).and(payload).and_then(<[u8]>::first_chunk);
    let ports = ports.map(|&[a, b, c, d]| (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d])));
    Some((Headers { source: ip.source_addr(), destination: ip.destination_addr(), protocol, ports }, payload))
}

fn shape(protocol: IpNumber, payload: &[u8]) -> Shape {
    match (protocol, payload.first(), payload.get(TCP_FLAGS_AT)) {
        (IpNumber::TCP, _, Some(flags)) if flags & RST != 0 => Shape::Rst,
        (IpNumber::TCP, _, Some(flags)) if flags & FIN != 0 => Shape::Fin,
        (IpNumber::TCP, _, Some(flags)) if flags & (SYN | ACK) == SYN | ACK => Shape::SynAck,
        (IpNumber::TCP, _, Some(flags)) if flags & ACK != 0 => Shape::Ack,
        (IpNumber::ICMP, Some(0), _) | (IpNumber::IPV6_ICMP, Some(129), _) => Shape::EchoReply,
        (IpNumber::ICMP, Some(3 | 4 | 5 | 11 | 12), _) | (IpNumber::IPV6_ICMP, Some(0..=127), _) => {
            Shape::IcmpError
        }
        _ => Shape::Plain,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PORTS: [u8; 4] = [0x9c, 0x40, 0, 80];

    /// Says that it is 1500 bytes long, as one does that the kernel has cut short.
    fn v4(protocol: u8, fragment: u8, payload: &[u8]) -> Vec<u8> {
        let options = [1; 4];
        let header = [0x46, 0, 5, 220, 0, 0, 0, fragment, 64, protocol, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2];
        [&header[..], &options, payload].concat()
    }

    fn v6(next: u8, payload: &[u8]) -> Vec<u8> {
        [&[0x60, 0, 0, 0, 5, 180, next, 64][..], &[0xfd; 16], &[0xfe; 16], payload].concat()
    }

    fn tcp(flags: u8) -> Vec<u8> {
        [&PORTS[..], &[0; 9], &[flags]].concat()
    }

    fn summary(bytes: &[u8]) -> (u8, Option<(u16, u16)>, Shape) {
        let Packet { headers, shape, .. } = Packet::parse(bytes).unwrap();
        (headers.protocol, headers.ports, shape)
    }

    #[test]
    fn ports_are_found_behind_options_and_extension_headers() {
        assert_eq!(summary(&v4(6, 0, &tcp(SYN))), (6, Some((40_000, 80)), Shape::Plain));
        assert_eq!(summary(&v4(132, 0, &PORTS)), (132, Some((40_000, 80)), Shape::Plain));
        assert_eq!(summary(&v4(47, 0, &PORTS)), (47, None, Shape::Plain));
        let (hop_by_hop, destination) = ([60, 0, 1, 4, 0, 0, 0, 0], [6, 0, 1, 4, 0, 0, 0, 0]);
        let packet = v6(0, &[&hop_by_hop[..], &destination, &tcp(FIN | ACK)].concat());
        assert_eq!(summary(&packet), (6, Some((40_000, 80)), Shape::Fin));
    }

    #[test]
    fn a_fragments_data_is_not_taken_for_ports() {
        assert_eq!(summary(&v4(17, 9, &PORTS)), (17, None, Shape::Fragment));
        let packet = v6(44, &[&[17, 0, 1, 0, 0, 0, 0, 7][..], &PORTS].concat());
        assert_eq!(summary(&packet), (17, None, Shape::Fragment));
    }

    #[test]
    fn an_icmp_error_tells_what_it_is_about_and_may_be_cut_anywhere() {
        let error = |kind: u8, about: Vec<u8>| [&[kind, 0, 0, 0, 0, 0, 0, 0][..], &about].concat();
        for bytes in [v4(1, 0, &error(3, v4(17, 0, &PORTS))), v6(58, &error(2, v6(17, &PORTS)))] {
            let packet = Packet::parse(&bytes).unwrap();
            assert_eq!((packet.shape, packet.headers.ports), (Shape::IcmpError, None));
            assert_eq!(packet.quoted.unwrap().ports, Some((40_000, 80)));
            for length in 0..bytes.len() {
                let quoted = Packet::parse(&bytes[..length]).and_then(|packet| packet.quoted);
                assert_eq!(quoted.and_then(|quoted| quoted.ports), None);
            }
        }
    }
}
