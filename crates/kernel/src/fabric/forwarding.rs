//! Makes the host a router, for the families in use.

use podwire_model::Family;
use podwire_model::host::{Fabric, POD_LINK_GROUP, is_tunnel};

use crate::Outcome;
use crate::Result;
use crate::route::{LOOPBACK_INDEX, Link};
use crate::sysctl::Sysctls;

const IPV4_FORWARDING: &str = "ipv4/ip_forward";
const IPV6_FORWARDING: &str = "ipv6/conf/all/forwarding";

pub(super) fn enable(sysctls: &Sysctls, fabric: &Fabric, links: &[Link], outcome: &mut Outcome) {
    for &range in &fabric.pod_ranges {
        let result = match Family::of_range(range) {
            Family::V4 => outcome.set_sysctl(sysctls, IPV4_FORWARDING, 1),
            Family::V6 => enable_ipv6(sysctls, links, outcome),
        };
        outcome.check(result);
    }
    if fabric.pod_ranges.iter().any(|range| range.addr().is_ipv4()) {
        enable_on(sysctls, &fabric.uplink.name, Family::V4, outcome);
    }
}

/// A router ignores advertisements, and drops the default route that came from them, unless
/// `accept_ra` is 2. So that comes first, and forwarding stays off if it fails.
fn enable_ipv6(sysctls: &Sysctls, links: &[Link], outcome: &mut Outcome) -> Result<()> {
    if sysctls.read(IPV6_FORWARDING)? == "1" {
        return Ok(());
    }
    let of_host =
        |link: &&Link| link.index != LOOPBACK_INDEX && link.group != POD_LINK_GROUP && !is_tunnel(&link.name);
    for link in links.iter().filter(of_host) {
        let key = |name| format!("ipv6/conf/{}/{name}", link.name);
        let is = |name, value| sysctls.read(&key(name)).is_ok_and(|actual| actual == value);
        if is("accept_ra", "1") && is("forwarding", "0") {
            outcome.set_sysctl(sysctls, &key("accept_ra"), 2)?;
        }
    }
    outcome.set_sysctl(sysctls, IPV6_FORWARDING, 1)
}

/// Network managers switch IPv4 forwarding off link by link, and some hosts IPv6 for every new link.
pub(super) fn enable_on(sysctls: &Sysctls, link: &str, family: Family, outcome: &mut Outcome) {
    let result = match family {
        Family::V4 => outcome.set_sysctl(sysctls, &format!("ipv4/conf/{link}/forwarding"), 1),
        Family::V6 => outcome.set_sysctl(sysctls, &format!("ipv6/conf/{link}/disable_ipv6"), 0),
    };
    // A pod can go at any moment.
    outcome.errors.extend(result.err().filter(|error| !error.is(libc::ENOENT)));
}
