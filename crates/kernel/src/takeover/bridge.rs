//! The bridge of the old pods, which take every address of the node's range for one on their link.

use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::Printable;
use podwire_model::host::ROUTE_PROTOCOL;

use crate::Outcome;
use crate::Result;
use crate::route::{Link, Rtnl};
use crate::sysctl::Sysctls;

#[derive(Debug, Clone)]
pub struct Bridge {
    pub link: Link,
    pub ranges: Vec<IpNet>,
    /// The pods' addresses, sorted.
    pub pods: Vec<IpAddr>,
    /// The ports behind which there is no such address, as while a pod is being wired.
    pub blank_ports: Vec<String>,
}

impl Bridge {
    /// Asks each pod's interface for its addresses. host-local's files would name more: a runtime deletes
    /// an old pod through the new plugin, and so never gives its address back.
    pub fn read(rtnl: &mut Rtnl, link: Link, addresses: &[IpNet]) -> Result<Bridge> {
        let ranges: Vec<IpNet> = addresses.iter().map(IpNet::trunc).collect();
        let (mut pods, mut blank_ports) = (Vec::new(), Vec::new());
        for port in rtnl.links()?.into_iter().filter(|port| port.master == Some(link.index)) {
            let mut held = match rtnl.addresses_behind(&port) {
                Ok(held) => held,
                // The pod is on its way out, and its namespace goes before its link.
                Err(error) if error.is(libc::ENODEV) || error.is(libc::EINVAL) => Vec::new(),
                Err(error) => return Err(error),
            };
            held.retain(|address| ranges.iter().any(|range| range.contains(address)));
            blank_ports.extend(held.is_empty().then_some(port.name));
            pods.extend(held);
        }
        pods.sort_unstable();
        pods.dedup();
        Ok(Bridge { link, ranges, pods, blank_ports })
    }

    /// Has the node answer on the bridge for these routed pods, and for no others.
    pub fn answer_for(&self, rtnl: &mut Rtnl, sysctls: &Sysctls, routed: &[IpAddr]) -> Outcome {
        let (mut outcome, Link { index, name, .. }) = (Outcome::default(), &self.link);
        // The kernel would hold each answer back for up to 0.8 s.
        let ipv4 =
            [(format!("ipv4/neigh/{name}/proxy_delay"), 0), (format!("ipv4/conf/{name}/proxy_arp"), 1)];
        // Only with `all` does it answer a solicitation that is sent to the pod's own address.
        let ipv6 = [(format!("ipv6/neigh/{name}/proxy_delay"), 0), ("ipv6/conf/all/proxy_ndp".into(), 1)];
        for range in &self.ranges {
            for (key, value) in if range.addr().is_ipv4() { &ipv4 } else { &ipv6 } {
                outcome.check(sysctls.set(key, value));
            }
        }
        // ARP follows the routes. IPv6 wants an entry for each address.
        let wanted: Vec<_> = routed.iter().copied().filter(|&it| it.is_ipv6() && self.covers(it)).collect();
        let Some(mut actual) = outcome.check(rtnl.proxies(ROUTE_PROTOCOL)) else { return outcome };
        actual.retain(|(_, link)| link == index);
        for &(address, _) in actual.iter().filter(|(address, _)| !wanted.contains(address)) {
            outcome.check(rtnl.delete_proxy(address, *index));
        }
        for address in wanted.into_iter().filter(|&address| !actual.contains(&(address, *index))) {
            let added = rtnl.set_proxy(address, *index, ROUTE_PROTOCOL);
            outcome.record(added, format_args!("answered for {address} on {}", Printable(name)));
        }
        outcome
    }

    pub fn covers(&self, address: IpAddr) -> bool {
        self.ranges.iter().any(|range| range.contains(&address))
    }
}
