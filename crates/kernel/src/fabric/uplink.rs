//! Finds the device over which this node reaches the others.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::Family;
use podwire_model::host::Uplink;

use crate::route::Rtnl;
use crate::{Error, Result};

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
    Ok(Uplink {
        name: link.name,
        index: link.index,
        mtu: link.mtu,
        ethernet: link.ethernet,
        address,
        on_link,
    })
}

fn could_hold_nodes(range: &IpNet) -> bool {
    let link_local = matches!(range, IpNet::V6(range) if range.addr().is_unicast_link_local());
    range.prefix_len() > 0 && !range.addr().is_multicast() && !link_local
}
