//! Routes, neighbours and tunnel peers: which are wanted, and the difference from those that exist.

use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use ipnet::IpNet;
use podwire_model::host::{Attachment, Fabric, PeerRoute};
use podwire_model::{Family, Mac, addr};

use super::tunnel::Tunnel;
use super::{Outcome, pod_neighbours, pod_route};
use crate::Result;
use crate::route::{Neighbour, Route, RouteKind, Rtnl};

#[derive(Debug, Default)]
pub(super) struct Paths {
    tunnel: Option<u32>,
    pod_links: HashSet<u32>,
    tunnel_peers: HashSet<Neighbour>,
    neighbours: HashSet<Neighbour>,
    routes: Vec<Route>,
}

impl Paths {
    pub fn wanted(fabric: &Fabric, tunnel: &Tunnel, pods: &[&Attachment]) -> Paths {
        let mut paths = Paths { tunnel: tunnel.index, ..Paths::default() };
        // A packet for an address that no pod has must not follow the default route.
        paths.routes.extend(fabric.pod_ranges.iter().map(|&range| Route::unreachable(range).ours()));
        paths.routes.extend(fabric.dns_addresses.iter().map(|&address| Route::local(address).ours()));
        for pod in pods {
            paths.add_pod(pod, &fabric.pod_ranges, &tunnel.gateways);
        }
        for peer in &fabric.routes {
            paths.add_peer(peer, fabric.uplink.index, Family::of_range(peer.range).first(&tunnel.gateways));
        }
        paths
    }

    fn add_pod(&mut self, pod: &Attachment, ranges: &[IpNet], gateways: &[IpAddr]) {
        self.pod_links.insert(pod.link_index);
        self.neighbours.extend(pod_neighbours(pod));
        for address in &pod.addresses {
            let gateway =
                ranges.iter().find(|range| range.contains(address)).map(|&range| addr::gateway(range));
            self.routes.push(pod_route(
                *address,
                pod.link_index,
                gateway.filter(|gateway| gateways.contains(gateway)),
            ));
        }
    }

    fn add_peer(&mut self, peer: &PeerRoute, uplink: u32, source: Option<IpAddr>) {
        let route = match self.tunnel {
            _ if !peer.tunnel => Route::via(peer.range, peer.via, uplink),
            None => return,
            Some(link) => {
                let (gateway, mac) = (addr::gateway(peer.range), Mac::of_tunnel(peer.via));
                self.tunnel_peers.insert(Neighbour { link, address: peer.via, mac });
                self.neighbours.insert(Neighbour { link, address: gateway, mac });
                Route { onlink: true, ..Route::via(peer.range, gateway, link) }
            }
        };
        self.routes.push(Route { source, mtu: Some(peer.mtu), ..route.ours() });
    }

    /// A route comes after the entries that it needs, and a stale entry goes before its successor.
    pub fn write(&self, rtnl: &mut Rtnl, outcome: &mut Outcome) {
        for step in [Paths::write_tunnel_peers, Paths::write_neighbours, Paths::write_routes] {
            let listed = step(self, rtnl, outcome);
            outcome.check(listed);
        }
    }

    fn write_tunnel_peers(&self, rtnl: &mut Rtnl, outcome: &mut Outcome) -> Result<()> {
        let Some(tunnel) = self.tunnel else { return Ok(()) };
        let actual = HashSet::from_iter(rtnl.forwarding_entries(tunnel)?);
        for &peer in actual.difference(&self.tunnel_peers) {
            outcome.record(
                rtnl.delete_forwarding_entry(peer),
                format_args!("removed the tunnel peer {}", peer.address),
            );
        }
        for &peer in self.tunnel_peers.difference(&actual) {
            outcome.record(
                rtnl.set_forwarding_entry(peer),
                format_args!("added the tunnel peer {}", peer.address),
            );
        }
        Ok(())
    }

    fn write_neighbours(&self, rtnl: &mut Rtnl, outcome: &mut Outcome) -> Result<()> {
        let actual = HashSet::from_iter(rtnl.neighbours()?);
        for &entry in actual.difference(&self.neighbours).filter(|entry| Some(entry.link) == self.tunnel) {
            outcome.record(
                rtnl.delete_neighbour(entry),
                format_args!("removed the neighbour {}", entry.address),
            );
        }
        for &entry in self.neighbours.difference(&actual) {
            outcome.record(rtnl.set_neighbour(entry), format_args!("added the neighbour {}", entry.address));
        }
        Ok(())
    }

    fn write_routes(&self, rtnl: &mut Rtnl, outcome: &mut Outcome) -> Result<()> {
        let slot = |route: &Route| (route.table, route.destination, route.metric);
        let mut actual: HashMap<_, Vec<Route>> = HashMap::default();
        for route in rtnl.our_routes()? {
            actual.entry(slot(&route)).or_default().push(route);
        }
        let mut stale = Vec::new();
        for route in &self.routes {
            let holders = actual.remove(&slot(route)).unwrap_or_default();
            if holders.contains(route) {
                stale.extend(holders.into_iter().filter(|holder| holder != route));
            } else if !holders.iter().any(|holder| self.is_of_unknown_pod(holder)) {
                write_route(rtnl, route, holders.first(), outcome);
            }
        }
        for route in
            actual.into_values().flatten().chain(stale).filter(|route| !self.is_of_unknown_pod(route))
        {
            outcome.record(rtnl.delete_route(&route), format_args!("removed {route}"));
        }
        Ok(())
    }

    /// The plugin may be adding that pod right now, and the route goes with its link anyway.
    fn is_of_unknown_pod(&self, route: &Route) -> bool {
        route.is_on_link()
            && route.destination.prefix_len() == route.destination.max_prefix_len()
            && route.link.is_some_and(|link| !self.pod_links.contains(&link))
    }
}

fn write_route(rtnl: &mut Rtnl, route: &Route, predecessor: Option<&Route>, outcome: &mut Outcome) {
    let result = match predecessor {
        // IPv6 may refuse an `onlink` gateway while the old route leads to it over another link.
        Some(old) => {
            rtnl.replace_route(route).or_else(|error| match route.onlink && error.is(libc::EINVAL) {
                true => rtnl.delete_route(old).and_then(|()| rtnl.add_route(route)),
                false => Err(error),
            })
        }
        // The way to a pod or a peer's range is ours to say, whoever said it before.
        None if route.kind == RouteKind::Unicast => rtnl.replace_route(route),
        // Here someone else's route serves as well.
        None => match rtnl.add_route(route) {
            Err(error) if error.is(libc::EEXIST) => return,
            result => result,
        },
    };
    outcome.record(
        result,
        format_args!("{} {route}", if predecessor.is_some() { "corrected" } else { "added" }),
    );
}
