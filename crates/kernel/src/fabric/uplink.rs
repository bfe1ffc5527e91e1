//! Finds the device over which this node reaches the others.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::Family;
use podwire_model::host::{POD_LINK_GROUP, Uplink, is_tunnel};

use crate::route::{LOOPBACK_INDEX, Link, Rtnl};
use crate::shaping::is_own_ifb;
use crate::{Error, Result};

const ETHERNET_MTU: u32 = 1500;

/// The device that holds the node's first IPv4 address, or with none its first IPv6 address.
///
/// Peers choose that address from the Node too, so no other one will do in its place.
pub fn find_uplink(rtnl: &mut Rtnl, node_addresses: &[IpAddr]) -> Result<Uplink> {
    let failure =
        |cause: String| Error::new("find the uplink", io::Error::new(io::ErrorKind::NotFound, cause));
    let address = Family::BOTH.iter().find_map(|family| family.first(node_addresses)).ok_or_else(|| {
        failure(
            "the Node has no InternalIP; start the kubelet with --node-ip, or wait for the cloud controller"
                .into(),
        )
    })?;

    let mut holders = Vec::new();
    for held in rtnl.addresses()?.iter().filter(|held| held.address.addr() == address) {
        holders.extend(rtnl.link_at(held.link)?);
    }
    // An address may be on `lo` or on a spare device as well.
    let link = holders.into_iter().min_by_key(|link| (!link.up, !link.ethernet, link.index)).ok_or_else(|| {
        failure(format!(
            "no device has the Node's address {address}; start the kubelet with --node-ip set to an address \
             of the device that reaches the other nodes"
        ))
    })?;

    // Routes, not address prefixes: DHCPv6 and some clouds hand out lone addresses.
    let routes = rtnl.routes_of(link.index)?;
    let on_link = routes.iter().filter(|route| route.is_on_link() && !route.is_ours());
    let mut on_link: Vec<_> = on_link.map(|route| route.destination).filter(could_hold_nodes).collect();
    on_link.sort();
    on_link.dedup();
    // As with BGP to the host: `lo` or a dummy device holds the address, and others carry the packets.
    let carries = link.index != LOOPBACK_INDEX
        && routes.iter().any(|route| route.is_on_link() || route.gateway.is_some());
    let mtu = if carries { link.mtu } else { narrowest_wire(rtnl, link.index)? };
    Ok(Uplink {
        name: link.name,
        index: link.index,
        mtu,
        ethernet: link.ethernet && carries,
        address,
        on_link,
    })
}

fn narrowest_wire(rtnl: &mut Rtnl, except: u32) -> Result<u32> {
    let ours = |link: &Link| link.group == POD_LINK_GROUP || is_tunnel(&link.name) || is_own_ifb(&link.name);
    let wires = rtnl
        .links()?
        .into_iter()
        .filter(|link| link.up && link.ethernet && link.index != except && !ours(link));
    Ok(wires.map(|link| link.mtu).min().unwrap_or(ETHERNET_MTU))
}

fn could_hold_nodes(range: &IpNet) -> bool {
    let link_local = matches!(range, IpNet::V6(range) if range.addr().is_unicast_link_local());
    range.prefix_len() > 0 && !range.addr().is_multicast() && !link_local
}
