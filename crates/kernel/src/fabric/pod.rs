//! The host's side of a pod: what the plugin sets up, and the agent keeps in repair.

use std::net::IpAddr;

use podwire_model::host::{Attachment, POD_LINK_GROUP};
use podwire_model::{Family, Mac, Printable};

use super::forwarding;
use crate::Outcome;
use crate::Result;
use crate::route::{Link, Neighbour, Route, Rtnl};
use crate::sysctl::Sysctls;

/// `gateway` is `None` for a pod that is stranded outside the node's present ranges.
pub fn pod_route(address: IpAddr, link: u32, gateway: Option<IpAddr>) -> Route {
    Route { source: gateway, ..Route::new(address.into(), link).ours() }
}

pub fn pod_neighbours(pod: &Attachment) -> impl Iterator<Item = Neighbour> {
    let entry = |&address| Neighbour { link: pod.link_index, address, mac: Mac::of_pod(pod.addresses[0]) };
    pod.addresses.iter().map(entry)
}

/// No rules watch a family that the node does not use, so a pod could forge sources in it, pass its egress
/// policy, and advertise itself as the node's IPv6 router. Says whether it had to write.
pub fn shut_other_family(sysctls: &Sysctls, pod: &Attachment) -> Result<bool> {
    let key = match Family::BOTH.into_iter().find(|family| family.first(&pod.addresses).is_none()) {
        Some(Family::V6) => format!("ipv6/conf/{}/disable_ipv6", pod.link),
        // On a link without an address or a route, the loose filter too refuses every source.
        Some(Family::V4) => format!("ipv4/conf/{}/rp_filter", pod.link),
        None => return Ok(false),
    };
    match sysctls.read(&key).and_then(|value| if value == "0" { sysctls.set(&key, 1) } else { Ok(false) }) {
        // The kernel lacks the family, or the link has gone.
        Err(error) if error.is(libc::ENOENT) => Ok(false),
        outcome => outcome,
    }
}

pub(super) fn repair_link(
    rtnl: &mut Rtnl,
    sysctls: &Sysctls,
    pod: &Attachment,
    link: &Link,
    outcome: &mut Outcome,
) {
    let name = Printable(&link.name);
    if link.group != POD_LINK_GROUP {
        outcome
            .record(rtnl.set_group(link.index, POD_LINK_GROUP), format_args!("restored the group of {name}"));
    }
    if link.mac != Some(Mac::POD_GATEWAY) {
        outcome.record(
            rtnl.set_mac(link.index, Mac::POD_GATEWAY),
            format_args!("restored the MAC address of {name}"),
        );
    }
    if link.mtu != pod.mtu {
        outcome.record(rtnl.set_mtu(link.index, pod.mtu), format_args!("restored the MTU of {name}"));
    }
    for &address in &pod.addresses {
        forwarding::enable_on(sysctls, &link.name, Family::of(address), outcome);
    }
    if outcome.check(shut_other_family(sysctls, pod)) == Some(true) {
        outcome.changes.push(format!("closed {name} to the family that its pod lacks"));
    }
    if !link.up {
        outcome.record(rtnl.set_up(link.index), format_args!("raised {name}"));
    }
}
