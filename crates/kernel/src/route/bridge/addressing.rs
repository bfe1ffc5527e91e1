//! Addresses and routes on a link that is shared with other hosts, as an IPAM plugin describes them.

use std::net::IpAddr;

use ipnet::IpNet;
use libc::{RTM_GETADDR, RTM_NEWADDR, RTM_NEWROUTE};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL, Parseable};
use netlink_packet_route::address::{AddressAttribute, AddressFlags, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::route::{RouteAttribute, RouteMessage, RouteMetric, RouteProtocol, RouteType};

use crate::route::{Address, Rtnl, family_of};
use crate::{Context, Result};

/// How far the search for another holder of an address has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detection {
    Running,
    Duplicate,
    Passed,
}

/// The kernel chooses what is left out.
#[derive(Debug, Default, Clone, Copy)]
pub struct StaticRoute {
    pub destination: IpNet,
    pub gateway: Option<IpAddr>,
    pub metric: Option<u32>,
    pub table: Option<u32>,
    pub scope: Option<u8>,
    pub mtu: Option<u32>,
    pub advertised_mss: Option<u32>,
}

impl Rtnl {
    /// With its subnet's broadcast address. An address that the link has already is no error.
    pub fn join_subnet(&mut self, link: u32, address: IpNet, detect_duplicates: bool) -> Result<()> {
        let mut message = AddressMessage::default();
        message.header.family = family_of(address.addr());
        (message.header.prefix_len, message.header.index) = (address.prefix_len(), link);
        message.attributes =
            vec![AddressAttribute::Local(address.addr()), AddressAttribute::Address(address.addr())];
        message.attributes.extend(match address {
            IpNet::V4(subnet) => {
                (subnet.prefix_len() < 31).then(|| AddressAttribute::Broadcast(subnet.broadcast()))
            }
            IpNet::V6(_) => (!detect_duplicates).then_some(AddressAttribute::Flags(AddressFlags::Nodad)),
        });
        let outcome = self.change(RTM_NEWADDR, NLM_F_CREATE | NLM_F_EXCL, &message);
        unless_present(outcome.trying_to(format_args!("add the address {address} to link {link}")))
    }

    /// Asks for one link's alone, so that the links that others add meanwhile do not disturb the list.
    pub fn subnets_of(&mut self, link: u32) -> Result<Vec<(IpNet, Detection)>> {
        let mut filter = AddressMessage::default();
        filter.header.index = link;
        let parse = |reply: &[u8]| {
            let held = Address::parse(reply).filter(|held| held.link == link)?;
            let detection = match AddressMessage::parse(reply).ok()?.header.flags {
                flags if flags.contains(AddressHeaderFlags::Dadfailed) => Detection::Duplicate,
                flags if flags.contains(AddressHeaderFlags::Tentative) => Detection::Running,
                _ => Detection::Passed,
            };
            Some((held.address, detection))
        };
        self.list(RTM_GETADDR, &filter, parse).trying_to(format_args!("list the addresses of link {link}"))
    }

    /// Beside other routes to that destination, as a pod's second network needs. The very same route is no error.
    pub fn add_static_route(&mut self, link: u32, route: &StaticRoute) -> Result<()> {
        let StaticRoute { destination, gateway, metric, table, scope, mtu, advertised_mss } = *route;
        let mut message = RouteMessage::default();
        let header = &mut message.header;
        header.address_family = family_of(destination.addr());
        header.destination_prefix_length = destination.prefix_len();
        (header.table, header.protocol, header.kind) =
            (libc::RT_TABLE_MAIN, RouteProtocol::Boot, RouteType::Unicast);
        header.scope = scope.unwrap_or(libc::RT_SCOPE_UNIVERSE).into();
        let attributes = &mut message.attributes;
        attributes
            .extend([RouteAttribute::Destination(destination.network().into()), RouteAttribute::Oif(link)]);
        attributes.extend(gateway.map(|gateway| RouteAttribute::Gateway(gateway.into())));
        attributes.extend(metric.map(RouteAttribute::Priority));
        attributes.extend(table.filter(|&table| table != 0).map(RouteAttribute::Table));
        let metrics = Vec::from_iter(
            mtu.map(RouteMetric::Mtu).into_iter().chain(advertised_mss.map(RouteMetric::Advmss)),
        );
        attributes.extend((!metrics.is_empty()).then_some(RouteAttribute::Metrics(metrics)));
        let via = gateway.map(|gateway| format!(" via {gateway}")).unwrap_or_default();
        let outcome = self.change(RTM_NEWROUTE, NLM_F_CREATE, &message);
        unless_present(outcome.trying_to(format_args!("add the route to {destination}{via}")))
    }
}

fn unless_present(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error.is(libc::EEXIST) { Ok(()) } else { Err(error) })
}
