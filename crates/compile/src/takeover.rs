//! The fabric of a node that has moved to podwire while others have not.

use podwire_model::Family;
use podwire_model::host::{Fabric, PeerRoute, tunnel_overhead};
use podwire_model::tables::{Network, Peer};
use podwire_model::takeover::Record;

/// Keeps this node's old tunnel ends, and leads to each unmoved node by the way on which it answers.
/// `link_mtu` is as [`crate::link_mtu`] gives it.
pub fn adopt(fabric: &mut Fabric, network: &Network, record: &Record, link_mtu: u32) {
    fabric.adopted.tunnel_mac = record.tunnel(Family::V4).map(|(_, mac)| mac).or(fabric.adopted.tunnel_mac);
    fabric.adopted.shares_tunnels = record.tunnel(Family::V4).is_some();
    fabric.adopted.ipv6_tunnel = record.tunnel(Family::V6);
    let uplink = &fabric.uplink;
    let as_before = |peer: &Peer, route: &PeerRoute| {
        let family = Family::of_range(route.range);
        let plainly = |via| PeerRoute { via, tunnel: false, mtu: link_mtu, mac: None, ..route.clone() };
        if record.lease.is_none() {
            return family.first(&peer.addresses).map(plainly);
        }
        let lease = peer.lease.as_ref()?;
        match record.tunnel(family).and(lease.tunnel(family)) {
            Some((via, mac)) if !(record.direct_routing && uplink.reaches(via)) => {
                let mtu = link_mtu.saturating_sub(tunnel_overhead(family));
                Some(PeerRoute { via, tunnel: true, mtu, mac: Some(mac), ..route.clone() })
            }
            _ => lease.end(family).map(|end| plainly(end.address)),
        }
    };
    for route in &mut fabric.routes {
        let peer = network.peers.binary_search_by(|peer| peer.name.cmp(&route.node)).ok();
        let peer = peer.map(|at| &network.peers[at]).filter(|peer| peer.unmoved || peer.moving);
        // The kernel ends a masqueraded connection whose route changes its device, so plain routes stay
        // until the finish. The IPv6 tunnel must be idle by then, and the other one is podwire's own.
        let kept = |peer| as_before(peer, route).filter(|old| peer.unmoved || !old.tunnel);
        if let Some(old) = peer.and_then(kept) {
            *route = old;
        }
    }
}
