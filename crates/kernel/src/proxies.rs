//! Makes the kernel answer ARP and neighbour discovery for balancer addresses.
//!
//! The addresses are not local, so that no daemon of the host can be reached by them and the kubelet
//! cannot take one for the node's own.

use std::collections::BTreeSet;
use std::net::IpAddr;

use podwire_model::Family;

use crate::Result;
use crate::route::{Route, Rtnl};
use crate::sysctl::Sysctls;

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

/// Writes the difference, goes on past errors, and returns the first.
pub fn hold(rtnl: &mut Rtnl, sysctls: &Sysctls, sink: &Sink, wanted: &BTreeSet<(IpAddr, u32)>) -> Result<()> {
    let actual = held(rtnl)?;
    let mut results =
        Vec::from_iter(actual.difference(wanted).map(|&(it, link)| rtnl.delete_proxy(it, link)));
    results.push(route(rtnl, sink, wanted.iter().map(|&(address, _)| address).collect()));
    let links: BTreeSet<_> = wanted.iter().map(|&(address, link)| (Family::of(address), link)).collect();
    results.extend(links.into_iter().map(|(family, link)| prepare(rtnl, sysctls, family, link)));
    results.extend(wanted.difference(&actual).map(|&(it, link)| rtnl.set_proxy(it, link, PROTOCOL)));
    results.into_iter().collect()
}

fn route(rtnl: &mut Rtnl, sink: &Sink, addresses: BTreeSet<IpAddr>) -> Result<()> {
    let wanted = Vec::from_iter(addresses.into_iter().map(|address| Route {
        protocol: PROTOCOL,
        source: Family::of(address).first(&sink.sources),
        ..Route::new(address.into(), sink.link)
    }));
    let mut actual = rtnl.routes_of(sink.link)?;
    actual.retain(|route| route.protocol == PROTOCOL);
    let mut results =
        Vec::from_iter(actual.iter().filter(|it| !wanted.contains(it)).map(|it| rtnl.delete_route(it)));
    results.extend(wanted.iter().filter(|it| !actual.contains(it)).map(|it| rtnl.replace_route(it)));
    results.into_iter().collect()
}

fn prepare(rtnl: &mut Rtnl, sysctls: &Sysctls, family: Family, link: u32) -> Result<()> {
    let Some(link) = rtnl.link_at(link)? else { return Ok(()) };
    // By default a proxy waits up to 0.8 s, to let the real owner speak first.
    let keys = match family {
        Family::V4 => vec![(format!("ipv4/neigh/{}/proxy_delay", link.name), 0)],
        Family::V6 => {
            vec![(format!("ipv6/neigh/{}/proxy_delay", link.name), 0), ("ipv6/conf/all/proxy_ndp".into(), 1)]
        }
    };
    keys.into_iter().try_for_each(|(key, value)| sysctls.set(&key, value).map(drop))
}
