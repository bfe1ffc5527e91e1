//! The routers that lead to peers which are reached with no tunnel and are not on the link.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use foldhash::HashMap;
use podwire_model::host::Fabric;
use podwire_model::{Family, Printable};

use crate::route::Rtnl;

/// Points each such route at the next hop that the kernel has for its `via`, and leaves out those for
/// which there is none. Returns a sentence for each of them.
pub fn resolve_next_hops(rtnl: &mut Rtnl, fabric: &mut Fabric) -> Vec<String> {
    let (mut known, mut faults) = (HashMap::default(), Vec::new());
    fabric.routes.retain_mut(|route| {
        if route.tunnel || fabric.uplink.reaches(route.via) {
            return true;
        }
        let family = Family::of(route.via);
        let target = if route.via.is_unspecified() { beyond_all_routes(family) } else { route.via };
        let Some((link, router)) = *known.entry(target).or_insert_with(|| rtnl.way_to(target).ok().flatten())
        else {
            let (range, node) = (route.range, Printable(&route.node));
            faults.push(format!(
                "{range} is not routed: this node has no {family} route to Node {node}; give it a default route"
            ));
            return false;
        };
        (route.link, route.via) = (Some(link), router.unwrap_or(route.via));
        !route.via.is_unspecified()
    });
    faults
}

/// A reserved address, which only a default route leads to.
fn beyond_all_routes(family: Family) -> IpAddr {
    match family {
        Family::V4 => Ipv4Addr::new(255, 0, 0, 1).into(),
        Family::V6 => Ipv6Addr::new(0x3fff, 0, 0, 0, 0, 0, 0, 1).into(),
    }
}
