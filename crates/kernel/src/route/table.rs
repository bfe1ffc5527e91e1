//! Routes.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use libc::{RTM_DELROUTE, RTM_GETROUTE, RTM_NEWROUTE};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE, Parseable};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteMessage, RouteMetric, RouteScope, RouteType, RouteVia,
};
use podwire_model::Family;
use podwire_model::host::ROUTE_PROTOCOL;

use super::{LOOPBACK_INDEX, Rtnl, family_of};
use crate::{Context, Result};

/// What the kernel gives an IPv6 route that names no metric.
const IPV6_DEFAULT_METRIC: u32 = 1024;
const RTAX_MTU: u32 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum RouteKind {
    Unicast,
    Local,
    Unreachable,
    Other(u8),
}

/// A route built here equals the same route as the kernel lists it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Route {
    pub destination: IpNet,
    pub kind: RouteKind,
    pub table: u32,
    pub metric: u32,
    pub protocol: u8,
    pub link: Option<u32>,
    pub gateway: Option<IpAddr>,
    /// The gateway is on the link, though no route says so.
    pub onlink: bool,
    /// The source of packets that the host itself sends this way.
    pub source: Option<IpAddr>,
    pub mtu: Option<u32>,
}

impl Route {
    /// Straight out of a link.
    pub fn new(destination: IpNet, link: u32) -> Route {
        Route {
            destination,
            kind: RouteKind::Unicast,
            table: libc::RT_TABLE_MAIN.into(),
            metric: if destination.addr().is_ipv6() { IPV6_DEFAULT_METRIC } else { 0 },
            protocol: libc::RTPROT_STATIC,
            link: Some(link),
            gateway: None,
            onlink: false,
            source: None,
            mtu: None,
        }
    }

    pub fn via(destination: IpNet, gateway: IpAddr, link: u32) -> Route {
        Route { gateway: Some(gateway), ..Route::new(destination, link) }
    }

    pub fn default_via(gateway: IpAddr, link: u32) -> Route {
        Route::via(IpNet::new_assert(Family::of(gateway).unspecified(), 0), gateway, link)
    }

    pub fn unreachable(destination: IpNet) -> Route {
        Route { kind: RouteKind::Unreachable, link: None, ..Route::new(destination, 0) }
    }

    /// Delivers an address to this host's sockets without giving it to a link.
    pub fn local(address: IpAddr) -> Route {
        let table = libc::RT_TABLE_LOCAL.into();
        Route { kind: RouteKind::Local, table, ..Route::new(address.into(), LOOPBACK_INDEX) }
    }

    /// Marks the route as podwire's, which the agent removes unless it wants it.
    pub fn ours(self) -> Route {
        Route { protocol: ROUTE_PROTOCOL, ..self }
    }

    pub fn is_ours(&self) -> bool {
        self.protocol == ROUTE_PROTOCOL
    }

    /// Whether it says that its destination is on its link, with no router between.
    pub fn is_on_link(&self) -> bool {
        self.kind == RouteKind::Unicast
            && self.table == u32::from(libc::RT_TABLE_MAIN)
            && self.link.is_some()
            && self.gateway.is_none()
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            RouteKind::Local => "local ",
            RouteKind::Unreachable => "unreachable ",
            RouteKind::Unicast | RouteKind::Other(_) => "",
        };
        write!(f, "the {kind}route to {}", self.destination)?;
        self.gateway.map_or(Ok(()), |gateway| write!(f, " via {gateway}"))
    }
}

impl Rtnl {
    /// Of both families and all tables.
    pub fn routes(&mut self) -> Result<Vec<Route>> {
        self.routes_like(RouteMessage::default(), |_| true)
    }

    pub fn our_routes(&mut self) -> Result<Vec<Route>> {
        let mut filter = RouteMessage::default();
        filter.header.protocol = ROUTE_PROTOCOL.into();
        self.routes_like(filter, Route::is_ours)
    }

    pub fn routes_of(&mut self, link: u32) -> Result<Vec<Route>> {
        let mut filter = RouteMessage::default();
        filter.attributes.push(RouteAttribute::Oif(link));
        self.routes_like(filter, |route| route.link == Some(link))
    }

    /// `filter` spares us the rest of a large table, and `keep` does its job on a kernel that ignores it.
    fn routes_like(&mut self, filter: RouteMessage, keep: impl Fn(&Route) -> bool) -> Result<Vec<Route>> {
        self.list(RTM_GETROUTE, &filter, |reply| Route::parse(reply).filter(&keep))
            .trying_to("list the routes")
    }

    /// Fails with `EEXIST` if the table has a route of that destination and metric.
    pub fn add_route(&mut self, route: &Route) -> Result<()> {
        self.change(RTM_NEWROUTE, NLM_F_CREATE | NLM_F_EXCL, &route.message())
            .trying_to(format_args!("add {route}"))
    }

    /// Takes the place of a route of the same table, destination and metric, with no gap between them.
    pub fn replace_route(&mut self, route: &Route) -> Result<()> {
        self.change(RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE, &route.message())
            .trying_to(format_args!("add {route}"))
    }

    pub fn delete_route(&mut self, route: &Route) -> Result<()> {
        let mut message = route.message();
        message.header.scope = RouteScope::NoWhere; // matches any
        self.remove(RTM_DELROUTE, &message, libc::ESRCH, route)
    }
}

impl Route {
    fn message(&self) -> RouteMessage {
        let mut message = RouteMessage::default();
        let header = &mut message.header;
        header.address_family = family_of(self.destination.addr());
        header.destination_prefix_length = self.destination.prefix_len();
        header.protocol = self.protocol.into();
        header.flags.set(RouteFlags::Onlink, self.onlink);
        (header.kind, header.scope) = match self.kind {
            RouteKind::Unicast if self.gateway.is_none() => (RouteType::Unicast, RouteScope::Link),
            RouteKind::Unicast => (RouteType::Unicast, RouteScope::Universe),
            RouteKind::Local => (RouteType::Local, RouteScope::Host),
            RouteKind::Unreachable => (RouteType::Unreachable, RouteScope::Universe),
            RouteKind::Other(kind) => (kind.into(), RouteScope::Universe),
        };
        let attributes = &mut message.attributes;
        attributes.push(RouteAttribute::Destination(self.destination.network().into()));
        attributes.extend([RouteAttribute::Table(self.table), RouteAttribute::Priority(self.metric)]);
        attributes.extend(self.link.map(RouteAttribute::Oif));
        attributes.extend(self.gateway.map(|gateway| match gateway {
            IpAddr::V6(gateway) if self.destination.addr().is_ipv4() => {
                RouteAttribute::Via(RouteVia::Inet6(gateway))
            }
            _ => RouteAttribute::Gateway(gateway.into()),
        }));
        attributes.extend(self.source.map(|source| RouteAttribute::PrefSource(source.into())));
        attributes.extend(self.mtu.map(|mtu| {
            // IPv6 holds forwarded packets to a route's MTU only if that is locked.
            let lock = self.destination.addr().is_ipv6().then_some(RouteMetric::Lock(1 << RTAX_MTU));
            RouteAttribute::Metrics(lock.into_iter().chain([RouteMetric::Mtu(mtu)]).collect())
        }));
        message
    }

    pub(super) fn parse(payload: &[u8]) -> Option<Route> {
        Route::of_message(RouteMessage::parse(payload).ok()?)
    }

    pub(super) fn of_message(RouteMessage { header, attributes, .. }: RouteMessage) -> Option<Route> {
        // A clone is the kernel's note of a path MTU or a redirect, not a route that anyone added.
        let family = match header.address_family {
            _ if header.flags.contains(RouteFlags::Cloned) => return None,
            AddressFamily::Inet => Family::V4,
            AddressFamily::Inet6 => Family::V6,
            _ => return None,
        };
        let range = |address| IpNet::new(address, header.destination_prefix_length).ok();
        let mut route = Route {
            kind: match header.kind {
                RouteType::Unicast => RouteKind::Unicast,
                RouteType::Local => RouteKind::Local,
                RouteType::Unreachable => RouteKind::Unreachable,
                other => RouteKind::Other(other.into()),
            },
            table: header.table.into(),
            metric: 0,
            protocol: header.protocol.into(),
            onlink: header.flags.contains(RouteFlags::Onlink),
            ..Route::unreachable(range(family.unspecified())?)
        };
        for attribute in attributes {
            match attribute {
                RouteAttribute::Destination(address) => route.destination = range(ip(address)?)?,
                RouteAttribute::Table(table) => route.table = table,
                RouteAttribute::Priority(metric) => route.metric = metric,
                // IPv6 lists its unreachable routes as leading to `lo`.
                RouteAttribute::Oif(link) if route.kind != RouteKind::Unreachable => route.link = Some(link),
                RouteAttribute::Gateway(address) => route.gateway = ip(address),
                RouteAttribute::Via(RouteVia::Inet6(address)) => route.gateway = Some(address.into()),
                RouteAttribute::PrefSource(address) => route.source = ip(address),
                RouteAttribute::Metrics(metrics) => {
                    route.mtu = metrics.iter().find_map(|metric| match metric {
                        RouteMetric::Mtu(mtu) => Some(*mtu),
                        _ => None,
                    });
                }
                _ => {}
            }
        }
        Some(route)
    }
}

fn ip(address: RouteAddress) -> Option<IpAddr> {
    match address {
        RouteAddress::Inet(address) => Some(address.into()),
        RouteAddress::Inet6(address) => Some(address.into()),
        _ => None,
    }
}
