//! How each peer is reached from this node's uplink, and with what MTU.

use podwire_model::host::{Adopted, Fabric, PeerRoute, Uplink, tunnel_overhead};
use podwire_model::settings::{Routing, Settings};
use podwire_model::tables::Network;
use podwire_model::{Family, Printable};

/// A peer's annotation cannot lower a route below what IPv6 needs inside the tunnel.
const LEAST_PEER_MTU: u32 = 1280 + 70;

/// The wanted links and routes, and a sentence for each peer that cannot be reached.
///
/// With `routing=bgp` a route may be via an address that is not on the link, or via none. Which router
/// leads there is for the kernel to say.
pub fn fabric(network: &Network, uplink: Uplink, settings: &Settings) -> (Fabric, Vec<String>) {
    let underlay = Family::of(uplink.address);
    let overhead = tunnel_overhead(underlay);
    let link_mtu = link_mtu(&uplink, settings);
    let pod_ranges = network.local.as_ref().map(|local| local.pod_ranges.clone()).unwrap_or_default();
    let mut routes = Vec::new();
    let mut faults = Vec::new();

    for peer in &network.peers {
        let path_mtu = link_mtu.min(peer.mtu.map_or(link_mtu, |mtu| mtu.max(LEAST_PEER_MTU)));
        for &range in &peer.pod_ranges {
            let family = Family::of_range(range);
            // Without a range of that family this node has no source address towards it.
            if !pod_ranges.iter().any(|&own| Family::of_range(own) == family) {
                continue;
            }
            let address = family.first(&peer.addresses);
            let plainly = match settings.routing {
                Routing::Vxlan => None,
                Routing::Direct => address.filter(|&address| uplink.reaches(address)),
                Routing::Bgp => address.or(Some(family.unspecified())),
            };
            let (via, tunnel, mtu) = match (plainly, underlay.first(&peer.addresses)) {
                (Some(via), _) => (via, false, path_mtu),
                (None, Some(via)) => (via, true, path_mtu.saturating_sub(overhead)),
                (None, None) => {
                    faults.push(format!(
                        "{range} is not routed: Node {} has no {underlay} address to tunnel to; give its kubelet one with --node-ip",
                        Printable(&peer.name)
                    ));
                    continue;
                }
            };
            let (node, mac) = (peer.name.clone(), peer.tunnel_mac);
            routes.push(PeerRoute { node, range, via, tunnel, mtu, mac, link: None });
        }
    }

    let tunnel_mtu = link_mtu.saturating_sub(overhead);
    let pod_mtu = if settings.routing == Routing::Vxlan { tunnel_mtu } else { link_mtu };
    let dns_addresses = network.dns_addresses.clone();
    let tunnel_mac = network.local.as_ref().and_then(|local| local.tunnel_mac);
    let adopted = Adopted { tunnel_mac, ..Adopted::default() };
    (Fabric { uplink, tunnel_mtu, pod_mtu, pod_ranges, routes, dns_addresses, adopted }, faults)
}

/// The largest packet that this node sends to, and takes from, other nodes.
pub fn link_mtu(uplink: &Uplink, settings: &Settings) -> u32 {
    settings.mtu.map_or(uplink.mtu, |mtu| mtu.min(uplink.mtu))
}
