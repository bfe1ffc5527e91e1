//! Questions about one address or one link: where a packet would go, and whose namespace a veth leads to.

use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};

use libc::{RTM_GETLINK, RTM_GETNSID, RTM_GETROUTE};
use netlink_packet_core::{Emitable, NlasIterator, Parseable};
use netlink_packet_route::link::LinkMessage;
use netlink_packet_route::nsid::{NsidAttribute, NsidMessage};
use netlink_packet_route::route::{RouteAttribute, RouteFlags, RouteMessage};
use podwire_model::probe::{NextHop, Way};

use super::{Route, RouteKind, Rtnl, emit, family_of};
use crate::netns::Netns;
use crate::{Context, Result};

const NETNSA_NSID: u16 = 1;

impl Rtnl {
    /// As `ip route get fibmatch`.
    pub fn next_hop(&mut self, address: IpAddr) -> Result<NextHop> {
        let mut query = query_for(address);
        query.header.flags = RouteFlags::FibMatch;
        if address.is_ipv4() {
            query.header.flags |= RouteFlags::LookupTable;
        }
        let refusals = [libc::ENETUNREACH, libc::EHOSTUNREACH, libc::EACCES, libc::EINVAL];
        let route = match self.get(RTM_GETROUTE, &query, Route::parse) {
            // The kernel does not say which route refuses.
            Err(error) if refusals.into_iter().any(|errno| error.is(errno)) => (self.routes()?.into_iter())
                .filter(|route| !matches!(route.kind, RouteKind::Unicast | RouteKind::Local))
                .filter(|route| route.destination.contains(&address))
                .max_by_key(|route| route.destination.prefix_len()),
            outcome => outcome?,
        };
        let Some(route) = route else {
            return Ok(NextHop { way: Way::Nowhere, range: None, table: 0, ours: false });
        };
        let way = match route.kind {
            RouteKind::Local => Way::Local,
            RouteKind::Unicast => {
                let link = route.link.map(|index| self.link_at(index)).transpose()?.flatten();
                let device = link.map_or_else(|| "several devices".into(), |link| link.name);
                Way::Out { device, gateway: route.gateway }
            }
            RouteKind::Unreachable | RouteKind::Other(_) => Way::Nowhere,
        };
        Ok(NextHop { way, range: Some(route.destination), table: route.table, ours: route.is_ours() })
    }

    /// As `ip route get`: the link and the router, if any. Of several paths, the one for this address.
    pub fn way_to(&mut self, address: IpAddr) -> Result<Option<(u32, Option<IpAddr>)>> {
        self.get(RTM_GETROUTE, &query_for(address), |reply| {
            let mut message = RouteMessage::parse(reply).ok()?;
            message.header.flags.remove(RouteFlags::Cloned);
            let route = Route::of_message(message).filter(|route| route.kind == RouteKind::Unicast)?;
            Some((route.link?, route.gateway))
        })
    }

    /// This namespace's number for the one that holds the other end of a veth.
    pub fn namespace_behind(&mut self, link: u32) -> Result<Option<i32>> {
        let mut query = LinkMessage::default();
        query.header.index = link;
        self.get(RTM_GETLINK, &query, |reply| {
            namespace_id(reply.get(size_of::<libc::ifinfomsg>()..)?, libc::IFLA_LINK_NETNSID)
        })
    }

    /// A namespace has one only after [`Rtnl::namespace_behind`], or the like, has told of it.
    pub fn number_of(&mut self, netns: &Netns) -> Result<Option<i32>> {
        let mut query = NsidMessage::default();
        query.attributes.push(NsidAttribute::Fd(netns.as_fd().as_raw_fd() as u32));
        self.get(RTM_GETNSID, &query, |reply| namespace_id(reply.get(4..)?, NETNSA_NSID))
    }

    fn get<T>(
        &mut self,
        kind: u16,
        query: &impl Emitable,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Option<T>> {
        let mut found = None;
        let outcome =
            self.socket.request(kind, 0, |bytes| emit(query, bytes), |_, reply| found = parse(reply));
        outcome.trying_to("ask the kernel about a route or a link").map(|()| found)
    }
}

fn query_for(address: IpAddr) -> RouteMessage {
    let mut query = RouteMessage::default();
    query.header.address_family = family_of(address);
    query.header.destination_prefix_length = if address.is_ipv4() { 32 } else { 128 };
    query.attributes.push(RouteAttribute::Destination(address.into()));
    query
}

fn namespace_id(attributes: &[u8], kind: u16) -> Option<i32> {
    let found = NlasIterator::new(attributes).map_while(|raw| raw.ok()).find(|raw| raw.kind() == kind)?;
    Some(i32::from_ne_bytes(found.value().try_into().ok()?)).filter(|&id| id >= 0)
}
