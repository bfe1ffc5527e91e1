//! Neighbour entries, and the forwarding entries of a VXLAN device. Each pairs an IP and a MAC address.

use std::net::IpAddr;

use libc::{RTM_DELNEIGH, RTM_GETNEIGH, RTM_NEWNEIGH};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_REPLACE, Parseable};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use podwire_model::{Mac, addr};

use super::{Rtnl, family_of};
use crate::{Context, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Neighbour {
    pub link: u32,
    /// In a forwarding entry, the tunnel's far end for frames to `mac`.
    pub address: IpAddr,
    pub mac: Mac,
}

impl Rtnl {
    /// The permanent entries of all links.
    pub fn neighbours(&mut self) -> Result<Vec<Neighbour>> {
        self.list(RTM_GETNEIGH, &NeighbourMessage::default(), Neighbour::parse_permanent)
            .trying_to("list the neighbours")
    }

    /// Adds or replaces a permanent entry.
    pub fn set_neighbour(&mut self, entry: Neighbour) -> Result<()> {
        self.change(RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_REPLACE, &entry.message())
            .trying_to(format_args!("add the neighbour {} on link {}", entry.address, entry.link))
    }

    pub fn delete_neighbour(&mut self, entry: Neighbour) -> Result<()> {
        self.remove(
            RTM_DELNEIGH,
            &entry.message(),
            libc::ENOENT,
            format_args!("the neighbour {}", entry.address),
        )
    }

    /// The permanent forwarding entries of one VXLAN device.
    pub fn forwarding_entries(&mut self, link: u32) -> Result<Vec<Neighbour>> {
        let mut filter = NeighbourMessage::default();
        filter.header.family = AddressFamily::Bridge;
        filter.header.ifindex = link;
        self.list(RTM_GETNEIGH, &filter, |reply| {
            Neighbour::parse_permanent(reply).filter(|entry| entry.link == link)
        })
        .trying_to("list the tunnel's peers")
    }

    pub fn set_forwarding_entry(&mut self, entry: Neighbour) -> Result<()> {
        self.change(RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_REPLACE, &entry.forwarding_message())
            .trying_to(format_args!("add the tunnel peer {}", entry.address))
    }

    pub fn delete_forwarding_entry(&mut self, entry: Neighbour) -> Result<()> {
        let what = format_args!("the tunnel peer {}", entry.address);
        self.remove(RTM_DELNEIGH, &entry.forwarding_message(), libc::ENOENT, what)
    }
}

impl Neighbour {
    fn message(&self) -> NeighbourMessage {
        let mut message = NeighbourMessage::default();
        message.header.family = family_of(self.address);
        message.header.ifindex = self.link;
        message.header.state = NeighbourState::Permanent;
        message.attributes = vec![
            NeighbourAttribute::Destination(self.address.into()),
            NeighbourAttribute::LinkLayerAddress(self.mac.0.to_vec()),
        ];
        message
    }

    fn forwarding_message(&self) -> NeighbourMessage {
        let mut message = self.message();
        message.header.family = AddressFamily::Bridge;
        message.header.flags = NeighbourFlags::Own;
        message
    }

    pub(super) fn parse_permanent(payload: &[u8]) -> Option<Neighbour> {
        let message = NeighbourMessage::parse(payload).ok().filter(is_permanent)?;
        let mac = message.attributes.iter().find_map(|attribute| match attribute {
            NeighbourAttribute::LinkLayerAddress(bytes) => bytes.as_slice().try_into().ok().map(Mac),
            _ => None,
        });
        Some(Neighbour { link: message.header.ifindex, address: destination(&message)?, mac: mac? })
    }
}

pub(super) fn is_permanent(message: &NeighbourMessage) -> bool {
    u16::from(message.header.state) & libc::NUD_PERMANENT != 0
}

pub(super) fn destination(message: &NeighbourMessage) -> Option<IpAddr> {
    message.attributes.iter().find_map(|attribute| match attribute {
        NeighbourAttribute::Destination(NeighbourAddress::Inet(address)) => Some((*address).into()),
        NeighbourAttribute::Destination(NeighbourAddress::Inet6(address)) => Some((*address).into()),
        NeighbourAttribute::Destination(NeighbourAddress::Other(bytes)) => addr::from_octets(bytes),
        _ => None,
    })
}
