//! The VXLAN device, and the gateway addresses that it holds.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::host::{Fabric, TUNNEL_DEVICE, TUNNEL_PORT, TUNNEL_VNI};
use podwire_model::{Mac, Printable, addr};

use super::{Outcome, forwarding};
use crate::route::{Link, LinkSpec, Rtnl, Vxlan};
use crate::sysctl::Sysctls;
use crate::{Error, Result};

/// What there is to build routes on.
#[derive(Debug, Default)]
pub(super) struct Tunnel {
    /// `None` unless the device is up.
    pub index: Option<u32>,
    /// Those that the device holds.
    pub gateways: Vec<IpAddr>,
}

pub(super) fn ensure(
    rtnl: &mut Rtnl,
    sysctls: &Sysctls,
    fabric: &Fabric,
    links: &[Link],
    outcome: &mut Outcome,
) -> Tunnel {
    let explain = |error| name_the_rival(error, links);
    let device = find_or_create(rtnl, fabric, links, outcome).map_err(explain);
    let Some(device) = outcome.check(device) else { return Tunnel::default() };

    let mac = Mac::of_tunnel(fabric.uplink.address);
    if device.mac != Some(mac) {
        outcome.record(
            rtnl.set_mac(device.index, mac),
            format_args!("set the MAC address of {TUNNEL_DEVICE} to {mac}"),
        );
    }
    if device.mtu != fabric.tunnel_mtu {
        let mtu = fabric.tunnel_mtu;
        outcome
            .record(rtnl.set_mtu(device.index, mtu), format_args!("set the MTU of {TUNNEL_DEVICE} to {mtu}"));
    }
    if fabric.pod_ranges.iter().any(|range| range.addr().is_ipv6()) {
        // Some hosts switch IPv6 off for every new link.
        let result = forwarding::set(sysctls, &format!("ipv6/conf/{TUNNEL_DEVICE}/disable_ipv6"), 0, outcome);
        outcome.check(result);
    }
    let up = device.up || {
        let result = rtnl.forgo_link_local(device.index).and_then(|()| rtnl.set_up(device.index));
        outcome.record(result.map_err(explain), format_args!("raised {TUNNEL_DEVICE}"))
    };
    Tunnel { index: up.then_some(device.index), gateways: hold_gateways(rtnl, device.index, fabric, outcome) }
}

fn find_or_create(rtnl: &mut Rtnl, fabric: &Fabric, links: &[Link], outcome: &mut Outcome) -> Result<Link> {
    let wanted = Vxlan {
        vni: TUNNEL_VNI,
        port: TUNNEL_PORT,
        local: Some(fabric.uplink.address),
        learning: false,
        // The fast path writes the outer header itself, with no checksum.
        zero_checksums: true,
    };
    if let Some(device) = links.iter().find(|link| link.name == TUNNEL_DEVICE) {
        if device.vxlan.as_ref() == Some(&wanted) {
            return Ok(device.clone());
        }
        rtnl.delete_link(device.index)?;
        outcome.changes.push(format!("removed {TUNNEL_DEVICE}, which had other tunnel settings"));
    }
    // udev replaces a MAC address that the kernel chose, but not one that was given.
    let mac = Some(Mac::of_tunnel(fabric.uplink.address));
    rtnl.add_vxlan(
        LinkSpec { mac, mtu: Some(fabric.tunnel_mtu), ..LinkSpec::named(TUNNEL_DEVICE) },
        &wanted,
    )?;
    outcome.changes.push(format!("created {TUNNEL_DEVICE}"));
    rtnl.link(TUNNEL_DEVICE)
}

/// A clash shows at creation if the other device has the same settings, and otherwise on going up.
fn name_the_rival(error: Error, links: &[Link]) -> Error {
    if !error.is(libc::EEXIST) && !error.is(libc::EADDRINUSE) {
        return error;
    }
    let on_our_port = |link: &&Link| {
        link.name != TUNNEL_DEVICE && link.vxlan.as_ref().is_some_and(|vxlan| vxlan.port == TUNNEL_PORT)
    };
    let cause = match links.iter().find(on_our_port) {
        Some(rival) => format!(
            "the VXLAN device {0} has UDP port {TUNNEL_PORT}; if an earlier pod network left it, run `ip link delete {0}`",
            Printable(&rival.name)
        ),
        None if error.is(libc::EADDRINUSE) => {
            format!(
                "another program has UDP port {TUNNEL_PORT}; find it with `ss -ulpn sport = {TUNNEL_PORT}`"
            )
        }
        None => return error,
    };
    Error::new(format_args!("start {TUNNEL_DEVICE}"), io::Error::new(io::ErrorKind::AddrInUse, cause))
}

fn hold_gateways(rtnl: &mut Rtnl, device: u32, fabric: &Fabric, outcome: &mut Outcome) -> Vec<IpAddr> {
    let Some(held) = outcome.check(rtnl.addresses_of(device)) else { return Vec::new() };
    let mut wanted: Vec<IpNet> = fabric.pod_ranges.iter().map(|&range| addr::gateway(range).into()).collect();
    // Removals come first: IPv6 would take the right address with a wrong length for the same one.
    for address in held.iter().filter(|address| !wanted.contains(address)) {
        outcome.record(
            rtnl.delete_address(device, *address),
            format_args!("removed {address} from {TUNNEL_DEVICE}"),
        );
    }
    wanted.retain(|address| {
        held.contains(address)
            || outcome.record(
                rtnl.add_address(device, *address),
                format_args!("added {address} to {TUNNEL_DEVICE}"),
            )
    });
    wanted.iter().map(IpNet::addr).collect()
}
