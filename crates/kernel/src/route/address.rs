//! The addresses of links.

use std::net::IpAddr;

use ipnet::IpNet;
use libc::{RTM_DELADDR, RTM_GETADDR, RTM_NEWADDR};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_REPLACE, Parseable};
use netlink_packet_route::address::{AddressAttribute, AddressFlags, AddressMessage};

use super::{Link, Rtnl, family_of};
use crate::{Context, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Address {
    pub link: u32,
    /// With its prefix length, as in 192.168.0.7/24.
    pub address: IpNet,
}

impl Rtnl {
    pub fn addresses(&mut self) -> Result<Vec<Address>> {
        self.list(RTM_GETADDR, &AddressMessage::default(), Address::parse).trying_to("list the addresses")
    }

    pub fn addresses_of(&mut self, link: u32) -> Result<Vec<IpNet>> {
        Ok(self.addresses()?.into_iter().filter(|held| held.link == link).map(|held| held.address).collect())
    }

    /// Those of the far end of a veth, wherever that is, but for link-local ones.
    pub fn addresses_behind(&mut self, veth: &Link) -> Result<Vec<IpAddr>> {
        let mut filter = AddressMessage::default();
        let Some(namespace) = self.namespace_behind(veth.index)? else { return Ok(Vec::new()) };
        filter.attributes.push(AddressAttribute::TargetNetNsId(namespace));
        let held = self.list(RTM_GETADDR, &filter, Address::parse);
        let held = held.trying_to(format_args!("list the addresses behind link {}", veth.index))?;
        let addresses = held.iter().filter(|it| Some(it.link) == veth.peer).map(|it| it.address.addr());
        Ok(addresses.filter(|it| !matches!(it, IpAddr::V6(it) if it.is_unicast_link_local())).collect())
    }

    /// The address is usable at once, with no duplicate detection.
    pub fn add_address(&mut self, link: u32, address: IpNet) -> Result<()> {
        let mut message = message(link, address);
        if address.addr().is_ipv6() {
            // IPv4 makes no route for a lone address either.
            let lone = address.prefix_len() == address.max_prefix_len();
            let route = if lone { AddressFlags::Noprefixroute } else { AddressFlags::empty() };
            message.attributes.push(AddressAttribute::Flags(AddressFlags::Nodad | route));
        }
        self.change(RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE, &message)
            .trying_to(format_args!("add the address {address} to link {link}"))
    }

    pub fn delete_address(&mut self, link: u32, address: IpNet) -> Result<()> {
        let what = format_args!("the address {address} from link {link}");
        self.remove(RTM_DELADDR, &message(link, address), libc::EADDRNOTAVAIL, what)
    }
}

fn message(link: u32, address: IpNet) -> AddressMessage {
    let mut message = AddressMessage::default();
    message.header.family = family_of(address.addr());
    message.header.prefix_len = address.prefix_len();
    message.header.index = link;
    message.attributes =
        vec![AddressAttribute::Local(address.addr()), AddressAttribute::Address(address.addr())];
    message
}

impl Address {
    pub(super) fn parse(payload: &[u8]) -> Option<Address> {
        let message = AddressMessage::parse(payload).ok()?;
        // Where both are given, `Address` may be the far end of a point-to-point link.
        let mut own = None;
        for attribute in message.attributes {
            match attribute {
                AddressAttribute::Local(local) => own = Some(local),
                AddressAttribute::Address(address) => own = own.or(Some(address)),
                _ => {}
            }
        }
        Some(Address {
            link: message.header.index,
            address: IpNet::new(own?, message.header.prefix_len).ok()?,
        })
    }
}
