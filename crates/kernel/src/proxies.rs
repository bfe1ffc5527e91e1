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

/// Writes the difference, and says whether there was any. Goes on past errors, and returns the first.
pub fn hold(
    rtnl: &mut Rtnl,
    sysctls: &Sysctls,
    sink: &Sink,
    wanted: &BTreeSet<(IpAddr, u32)>,
) -> Result<bool> {
    let actual = held(rtnl)?;
    let mut writes = Vec::from_iter(actual.difference(wanted).map(|&(it, link)| rtnl.delete_proxy(it, link)));
    route(rtnl, sink, wanted.iter().map(|&(address, _)| address).collect(), &mut writes);
    let links: BTreeSet<_> = wanted.iter().map(|&(address, link)| (Family::of(address), link)).collect();
    links.into_iter().for_each(|(family, link)| prepare(rtnl, sysctls, family, link, &mut writes));
    writes.extend(wanted.difference(&actual).map(|&(it, link)| rtnl.set_proxy(it, link, PROTOCOL)));
    writes.into_iter().try_fold(false, |_, write| write.map(|()| true))
}

fn route(rtnl: &mut Rtnl, sink: &Sink, addresses: BTreeSet<IpAddr>, writes: &mut Vec<Result<()>>) {
    let wanted = Vec::from_iter(addresses.into_iter().map(|address| Route {
        protocol: PROTOCOL,
        source: Family::of(address).first(&sink.sources),
        ..Route::new(address.into(), sink.link)
    }));
    let mut actual = match rtnl.routes_of(sink.link) {
        Ok(routes) => routes,
        Err(error) => return writes.push(Err(error)),
    };
    actual.retain(|route| route.protocol == PROTOCOL);
    writes.extend(actual.iter().filter(|it| !wanted.contains(it)).map(|it| rtnl.delete_route(it)));
    writes.extend(wanted.iter().filter(|it| !actual.contains(it)).map(|it| rtnl.replace_route(it)));
}

fn prepare(rtnl: &mut Rtnl, sysctls: &Sysctls, family: Family, link: u32, writes: &mut Vec<Result<()>>) {
    let link = match rtnl.link_at(link) {
        Ok(Some(link)) => link,
        absent => return writes.extend(absent.err().map(Err)),
    };
    // By default a proxy waits up to 0.8 s, to let the real owner speak first.
    let keys = match family {
        Family::V4 => vec![(format!("ipv4/neigh/{}/proxy_delay", link.name), 0)],
        Family::V6 => {
            vec![(format!("ipv6/neigh/{}/proxy_delay", link.name), 0), ("ipv6/conf/all/proxy_ndp".into(), 1)]
        }
    };
    let outcomes = keys.into_iter().map(|(key, value)| sysctls.set(&key, value));
    writes.extend(outcomes.filter(|wrote| !matches!(wrote, Ok(false))).map(|wrote| wrote.map(drop)));
}
