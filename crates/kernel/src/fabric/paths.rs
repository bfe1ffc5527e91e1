//! Routes, neighbours and tunnel peers: which are wanted, and the difference from those that exist.

use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use ipnet::IpNet;
use podwire_model::host::{Attachment, Fabric, PeerRoute};
use podwire_model::{Family, addr};

use super::tunnel::Tunnel;
use super::{pod_neighbours, pod_route};
use crate::Outcome;
use crate::Result;
use crate::route::{Neighbour, Route, RouteKind, Rtnl};

#[derive(Debug, Default)]
pub(super) struct Paths {
    tunnels: Vec<u32>,
    shares_tunnels: bool,
    pod_links: HashSet<u32>,
    tunnel_peers: HashSet<Neighbour>,
    neighbours: HashSet<Neighbour>,
    routes: Vec<Route>,
}

impl Paths {
    pub fn wanted(fabric: &Fabric, tunnel: &Tunnel, pods: &[&Attachment]) -> Paths {
        let tunnels = tunnel.index.into_iter().chain(tunnel.ipv6_index).collect();
        let mut paths = Paths { tunnels, shares_tunnels: fabric.adopted.shares_tunnels, ..Paths::default() };
        // A packet for an address that no pod has must not follow the default route.
        let routed = fabric.pod_ranges.iter().filter(|range| !fabric.adopted.bridged.contains(range));
        paths.routes.extend(routed.map(|&range| Route::unreachable(range).ours()));
        paths.routes.extend(fabric.dns_addresses.iter().map(|&address| Route::local(address).ours()));
        for pod in pods {
            paths.add_pod(pod, &fabric.pod_ranges, &tunnel.gateways);
        }
        for peer in &fabric.routes {
            let link = match peer.tunnel {
                false => peer.link.or(Some(fabric.uplink.index)),
                true if fabric.takes_ipv6_tunnel(peer) => tunnel.ipv6_index,
                true => tunnel.index,
            };
            if let Some(link) = link {
                paths.add_peer(peer, link, Family::of_range(peer.range).first(&tunnel.gateways));
            }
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

    fn add_peer(&mut self, peer: &PeerRoute, link: u32, source: Option<IpAddr>) {
        let route = if peer.tunnel {
            let (gateway, mac) = (addr::gateway(peer.range), peer.tunnel_mac());
            self.tunnel_peers.insert(Neighbour { link, address: peer.via, mac });
            self.neighbours.insert(Neighbour { link, address: gateway, mac });
            Route { onlink: true, ..Route::via(peer.range, gateway, link) }
        } else {
            // The kernel vouches for a router that it named, even where no route says that it is on the link.
            let link_local = matches!(peer.via, IpAddr::V6(via) if via.is_unicast_link_local());
            Route { onlink: peer.link.is_some() && !link_local, ..Route::via(peer.range, peer.via, link) }
        };
        self.routes.push(Route { source, mtu: Some(peer.mtu), ..route.ours() });
    }

    /// An entry comes before the routes that need it and goes after them, so that no packet lacks one.
    pub fn write(&self, rtnl: &mut Rtnl, outcome: &mut Outcome) {
        let stale_peers = self.add_tunnel_peers(rtnl, outcome);
        let stale_neighbours = self.add_neighbours(rtnl, outcome);
        let listed = self.write_routes(rtnl, outcome);
        outcome.check(listed);
        let [stale_peers, stale_neighbours] = [stale_peers, stale_neighbours].map(|it| outcome.check(it));
        // flanneld may be about to add the routes that need them.
        if self.shares_tunnels {
            return;
        }
        for entry in stale_neighbours.into_iter().flatten() {
            outcome.record(
                rtnl.delete_neighbour(entry),
                format_args!("removed the neighbour {}", entry.address),
            );
        }
        for peer in stale_peers.into_iter().flatten() {
            outcome.record(
                rtnl.delete_forwarding_entry(peer),
                format_args!("removed the tunnel peer {}", peer.address),
            );
        }
    }

    /// Returns those that are neither wanted nor replaced.
    fn add_tunnel_peers(&self, rtnl: &mut Rtnl, outcome: &mut Outcome) -> Result<Vec<Neighbour>> {
        let mut actual = HashSet::default();
        for &tunnel in &self.tunnels {
            actual.extend(rtnl.forwarding_entries(tunnel)?);
        }
        let mut replaced = HashSet::default();
        for &peer in self.tunnel_peers.difference(&actual) {
            replaced.insert((peer.link, peer.mac));
            outcome.record(
                rtnl.set_forwarding_entry(peer),
                format_args!("added the tunnel peer {}", peer.address),
            );
        }
        let unwanted = actual.difference(&self.tunnel_peers).copied();
        Ok(unwanted.filter(|peer| !replaced.contains(&(peer.link, peer.mac))).collect())
    }

    /// Returns those of the tunnels that are neither wanted nor replaced.
    fn add_neighbours(&self, rtnl: &mut Rtnl, outcome: &mut Outcome) -> Result<Vec<Neighbour>> {
        let actual = HashSet::from_iter(rtnl.neighbours()?);
        let mut replaced = HashSet::default();
        for &entry in self.neighbours.difference(&actual) {
            replaced.insert((entry.link, entry.address));
            outcome.record(rtnl.set_neighbour(entry), format_args!("added the neighbour {}", entry.address));
        }
        let unwanted = actual.difference(&self.neighbours).filter(|it| self.tunnels.contains(&it.link));
        Ok(unwanted.copied().filter(|entry| !replaced.contains(&(entry.link, entry.address))).collect())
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

/// IPv6 may refuse an `onlink` gateway while the old route leads to it over another link. A route to the
/// gateway alone settles that, with no moment in which the range has none.
fn replace_route(rtnl: &mut Rtnl, route: &Route) -> Result<()> {
    match (rtnl.replace_route(route), route.gateway.zip(route.link)) {
        (Err(error), Some((gateway @ IpAddr::V6(_), link))) if route.onlink && error.is(libc::EINVAL) => {
            let prop = Route::new(gateway.into(), link).ours();
            rtnl.replace_route(&prop)?;
            let replaced = rtnl.replace_route(route);
            rtnl.delete_route(&prop).and(replaced)
        }
        (result, _) => result,
    }
}

fn write_route(rtnl: &mut Rtnl, route: &Route, predecessor: Option<&Route>, outcome: &mut Outcome) {
    let result = match predecessor {
        Some(_) => replace_route(rtnl, route),
        // The way to a pod or a peer's range is ours to say, whoever said it before.
        None if route.kind == RouteKind::Unicast => replace_route(rtnl, route),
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
