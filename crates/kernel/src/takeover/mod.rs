//! The devices and rules of an earlier network: what there is, how it lives beside podwire, and its removal.

mod bridge;
pub mod legacy;
mod rules;

use ipnet::IpNet;
use podwire_model::host::{FLANNEL_DEVICE, FLANNEL_IPV6_DEVICE, TUNNEL_DEVICE};

pub use self::bridge::Bridge;
pub use self::rules::{MARK_CHAIN, OldRules, Owners};
use crate::Result;
use crate::route::{Link, Rtnl};

/// The links but podwire's own that have an address in one of these ranges, each with those addresses.
pub fn holders(rtnl: &mut Rtnl, ranges: &[IpNet]) -> Result<Vec<(Link, Vec<IpNet>)>> {
    let mut holders: Vec<(Link, Vec<IpNet>)> = Vec::new();
    for held in rtnl.addresses()? {
        if !ranges.iter().any(|range| range.contains(&held.address.addr())) {
            continue;
        }
        match holders.iter_mut().find(|(link, _)| link.index == held.link) {
            Some((_, addresses)) => addresses.push(held.address),
            None => holders.extend(rtnl.link_at(held.link)?.map(|link| (link, vec![held.address]))),
        }
    }
    holders.retain(|(link, _)| link.name != TUNNEL_DEVICE);
    Ok(holders)
}

/// Leaves one tunnel device, under podwire's name, with no moment in which it is down. Returns what goes.
pub fn retire_tunnels(rtnl: &mut Rtnl, dry_run: bool) -> Result<Vec<String>> {
    let Some(tunnel) = crate::fabric::tunnel_device(rtnl)? else { return Ok(Vec::new()) };
    let mut gone = Vec::new();
    for name in [FLANNEL_IPV6_DEVICE, FLANNEL_DEVICE, TUNNEL_DEVICE] {
        let Some(spare) = rtnl.find_link(name)?.filter(|link| link.index != tunnel.index) else { continue };
        gone.push(format!("the device {name}"));
        if dry_run {
            continue;
        }
        // The node's open connections may have that address.
        for address in rtnl.addresses_of(spare.index)? {
            if address.prefix_len() == address.max_prefix_len() {
                rtnl.add_address(tunnel.index, address)?;
            }
        }
        rtnl.delete_link(spare.index)?;
    }
    if tunnel.name == FLANNEL_DEVICE {
        match if dry_run { Ok(()) } else { rtnl.rename(tunnel.index, TUNNEL_DEVICE) } {
            Ok(()) => gone.push(format!("the name {FLANNEL_DEVICE}: that device goes on as {TUNNEL_DEVICE}")),
            // An older kernel. The name goes with the next reboot, which is better than a pause.
            Err(error) if error.is(libc::EBUSY) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(gone)
}
