//! Makes the kernel answer ARP and neighbour discovery for balancer addresses.
//!
//! The addresses are not local, so that no daemon of the host can be reached by them and the kubelet
//! cannot take one for the node's own.

use std::collections::BTreeSet;
use std::net::IpAddr;

use podwire_model::Family;

use crate::route::{Route, Rtnl};
use crate::sysctl::Sysctls;
use crate::{Outcome, Result};

/// The `proto` of the proxy neighbour entries, and of the routes that go with them.
pub const PROTOCOL: u8 = 113;

/// Where the routes lead. The kernel is a proxy only for what it routes to another link than the
/// asker's. Services are translated before that, and the rules refuse the rest.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Sink {
    pub link: u32,
    /// The source of the node's own connections stays the same, whether or not it holds the address.
    pub sources: Vec<IpAddr>,
}

/// Each address with the link on which it is answered for.
pub fn held(rtnl: &mut Rtnl) -> Result<BTreeSet<(IpAddr, u32)>> {
    Ok(rtnl.proxies(PROTOCOL)?.into_iter().collect())
}

/// Writes the difference, and goes on past errors.
pub fn hold(rtnl: &mut Rtnl, sysctls: &Sysctls, sink: &Sink, wanted: &BTreeSet<(IpAddr, u32)>) -> Outcome {
    let mut outcome = Outcome::default();
    let Some(actual) = outcome.check(held(rtnl)) else { return outcome };
    for &(address, link) in actual.difference(wanted) {
        outcome
            .record(rtnl.delete_proxy(address, link), format_args!("removed the proxy neighbour {address}"));
    }
    route(rtnl, sink, wanted.iter().map(|&(address, _)| address).collect(), &mut outcome);
    let links: BTreeSet<_> = wanted.iter().map(|&(address, link)| (Family::of(address), link)).collect();
    links.into_iter().for_each(|(family, link)| prepare(rtnl, sysctls, family, link, &mut outcome));
    for &(address, link) in wanted.difference(&actual) {
        outcome.record(
            rtnl.set_proxy(address, link, PROTOCOL),
            format_args!("set the proxy neighbour {address}"),
        );
    }
    outcome
}

fn route(rtnl: &mut Rtnl, sink: &Sink, addresses: BTreeSet<IpAddr>, outcome: &mut Outcome) {
    let wanted = Vec::from_iter(addresses.into_iter().map(|address| Route {
        protocol: PROTOCOL,
        source: Family::of(address).first(&sink.sources),
        ..Route::new(address.into(), sink.link)
    }));
    let Some(mut actual) = outcome.check(rtnl.routes_of(sink.link)) else { return };
    actual.retain(|route| route.protocol == PROTOCOL);
    for route in actual.iter().filter(|it| !wanted.contains(it)) {
        outcome.record(rtnl.delete_route(route), format_args!("removed the route to {}", route.destination));
    }
    for route in wanted.iter().filter(|it| !actual.contains(it)) {
        outcome.record(rtnl.replace_route(route), format_args!("set the route to {}", route.destination));
    }
}

fn prepare(rtnl: &mut Rtnl, sysctls: &Sysctls, family: Family, link: u32, outcome: &mut Outcome) {
    let Some(link) = outcome.check(rtnl.link_at(link)).flatten() else { return };
    // By default a proxy waits up to 0.8 s, to let the real owner speak first.
    let written = match family {
        Family::V4 => outcome.set_sysctl(sysctls, &format!("ipv4/neigh/{}/proxy_delay", link.name), 0),
        Family::V6 => outcome
            .set_sysctl(sysctls, &format!("ipv6/neigh/{}/proxy_delay", link.name), 0)
            .and(outcome.set_sysctl(sysctls, "ipv6/conf/all/proxy_ndp", 1)),
    };
    outcome.check(written);
}
