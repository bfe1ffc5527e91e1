//! Proxy neighbour entries, for which the kernel answers ARP and neighbour discovery with its own MAC.

use std::net::IpAddr;

use libc::{RTM_DELNEIGH, RTM_GETNEIGH, RTM_NEWNEIGH};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_REPLACE, Parseable};
use netlink_packet_route::neighbour::{NeighbourAttribute, NeighbourFlags, NeighbourMessage};

use super::neighbour::destination;
use super::{Rtnl, family_of};
use crate::{Context, Result};

impl Rtnl {
    /// Those that carry this protocol number, each with its link.
    pub fn proxies(&mut self, protocol: u8) -> Result<Vec<(IpAddr, u32)>> {
        let mut filter = NeighbourMessage::default();
        filter.header.flags = NeighbourFlags::Proxy;
        let parse = |reply: &[u8]| {
            let message = NeighbourMessage::parse(reply).ok()?;
            let marked = message.attributes.contains(&NeighbourAttribute::Protocol(protocol.into()));
            marked.then_some((destination(&message)?, message.header.ifindex))
        };
        self.list(RTM_GETNEIGH, &filter, parse).trying_to("list the proxy neighbours")
    }

    pub fn set_proxy(&mut self, address: IpAddr, link: u32, protocol: u8) -> Result<()> {
        let mut message = message(address, link);
        message.attributes.push(NeighbourAttribute::Protocol(protocol.into()));
        self.change(RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_REPLACE, &message)
            .trying_to(format_args!("answer for {address} on link {link}"))
    }

    pub fn delete_proxy(&mut self, address: IpAddr, link: u32) -> Result<()> {
        let what = format_args!("the proxy neighbour {address}");
        self.remove(RTM_DELNEIGH, &message(address, link), libc::ENOENT, what)
    }
}

fn message(address: IpAddr, link: u32) -> NeighbourMessage {
    let mut message = NeighbourMessage::default();
    message.header.family = family_of(address);
    message.header.ifindex = link;
    message.header.flags = NeighbourFlags::Proxy;
    message.attributes.push(NeighbourAttribute::Destination(address.into()));
    message
}
