//! The host's side of a pod: what the plugin sets up, and the agent keeps in repair.

use std::net::IpAddr;

use podwire_model::host::{Attachment, POD_LINK_GROUP};
use podwire_model::{Mac, Printable};

use super::Outcome;
use crate::route::{Link, Neighbour, Route, Rtnl};

/// `gateway` is `None` for a pod that is stranded outside the node's present ranges.
pub fn pod_route(address: IpAddr, link: u32, gateway: Option<IpAddr>) -> Route {
    Route { source: gateway, ..Route::new(address.into(), link).ours() }
}

pub fn pod_neighbours(pod: &Attachment) -> impl Iterator<Item = Neighbour> {
    let entry = |&address| Neighbour { link: pod.link_index, address, mac: Mac::of_pod(pod.addresses[0]) };
    pod.addresses.iter().map(entry)
}

pub(super) fn repair_link(rtnl: &mut Rtnl, link: &Link, outcome: &mut Outcome) {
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
    if !link.up {
        outcome.record(rtnl.set_up(link.index), format_args!("raised {name}"));
    }
}
