//! Who answers ARP or NDP for an address, by what the candidates say and hear.

use std::collections::BTreeSet;
use std::net::IpAddr;

use podwire_model::announce::Layer2Report;
use podwire_model::report::Status;

use super::Trouble;
use crate::Fix;
use crate::doctor::Fault;
use crate::words::some_of;

pub type Testimony<'a> = (&'a Status, &'a Layer2Report);

pub fn protocol(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "ARP" } else { "NDP" }
}

/// Those who answer, each on a wire of its own. `complete` says that no node which might is left unheard:
/// a kernel goes on answering without its agent.
pub fn holders<'a>(
    address: IpAddr,
    reports: &[Testimony<'a>],
    complete: bool,
) -> Result<Vec<Testimony<'a>>, Box<Trouble>> {
    let holders: Vec<_> = reports.iter().copied().filter(|(_, report)| report.answering).collect();
    let protocol = protocol(address);
    let rivals = holders.iter().filter(|&&one| holders.iter().any(|&other| are_rivals(one, other)));
    let rivals: BTreeSet<_> = rivals.map(|(status, _)| &status.node).collect();
    if !rivals.is_empty() {
        let fix = Fix::words(format_args!(
            "let {protocol} pass between those nodes, in the switch and in their own firewalls"
        ));
        let cause = format!("more than one node answers for {address}: {}", some_of(rivals));
        let rule = format!("a node takes an address when its own {protocol} requests for it get no answer");
        return Err(Trouble::new(Fault::AddressContested, cause, fix).because([rule]).into());
    }
    let ours: BTreeSet<&String> = reports.iter().filter_map(|(_, report)| report.mac.as_ref()).collect();
    let mut heard = reports.iter().filter_map(|(status, it)| Some((&status.node, it.other.as_ref()?)));
    if let Some((node, mac)) = heard.find(|(_, mac)| !ours.contains(mac)).filter(|_| complete) {
        let fix = Fix::words(format_args!(
            "take {address} from that host, or out of the pool; if the host is a MetalLB speaker, stop it"
        ));
        let cause = format!("another host, with the MAC address {mac}, answers for {address}");
        let too = holders
            .first()
            .map(|(status, _)| format!("{} answers too, so clients reach either", status.node));
        return Err(Trouble::new(Fault::AddressContested, cause, fix)
            .because([format!("{node} hears it, and it is none of the nodes that may answer")])
            .because(too)
            .into());
    }
    if complete && !reports.is_empty() && reports.iter().all(|(_, report)| report.link.is_none()) {
        let fix = Fix::words(
            "take the pool from a network that the nodes are on, name a link of theirs in the \
             L2Advertisement's interfaces, or announce it by BGP",
        );
        let cause = format!("no node has a link on which it could answer for {address}");
        let tried = format!("the candidates are {}", some_of(reports.iter().map(|(status, _)| &status.node)));
        return Err(Trouble::new(Fault::Unannounced, cause, fix).because([tried]).into());
    }
    Ok(holders)
}

/// Two nodes are on one wire if one hears the other, or if both answer on uplinks of one network.
fn are_rivals(one: Testimony, other: Testimony) -> bool {
    let hears = |a: Testimony, b: Testimony| a.1.other.is_some() && a.1.other == b.1.mac;
    let [own, theirs] = [one, other].map(|(status, report)| {
        status.uplink.as_ref().filter(|uplink| report.link.as_deref() == Some(&uplink.name))
    });
    let are_neighbours =
        own.zip(theirs).is_some_and(|(a, b)| a.on_link.iter().any(|it| it.contains(&b.address)));
    one.0.node != other.0.node && (are_neighbours || hears(one, other) || hears(other, one))
}
