//! The node's network stack: links, routes, firewall, conntrack and sysctls.

use std::collections::{HashMap, HashSet};

use podwire_kernel::route::{self, RouteKind, Rtnl};
use podwire_kernel::sysctl::Sysctls;
use podwire_kernel::{Result, foreign};
use podwire_model::inspection::{Cni, Conntrack, Inspection, Link, Pool, Route, Seen};

const SYSCTLS: [&str; 3] = ["ipv4/ip_forward", "ipv6/conf/all/forwarding", "ipv4/icmp_echo_ignore_all"];
/// A node that holds a full BGP table is not searched for a missing route.
const MOST_ROUTES: usize = 50_000;

pub fn complete(cni: Cni, pools: Seen<Vec<Pool>>, sysctls: &Sysctls) -> Inspection {
    let (links, routes) = match links_and_routes() {
        Ok((links, routes)) if routes.len() > MOST_ROUTES => {
            (Ok(links), Err(format!("the node has more than {MOST_ROUTES} routes")))
        }
        Ok((links, routes)) => (Ok(links), Ok(routes)),
        Err(error) => (Err(error.to_string()), Err(error.to_string())),
    };
    let needs_root = |error: podwire_kernel::Error| match error.is(nix::libc::EPERM) {
        true => "only root may read the firewall's rules".into(),
        false => error.to_string(),
    };
    Inspection {
        cni,
        pools,
        links,
        routes,
        firewall: foreign::firewall().map_err(needs_root),
        conntrack: conntrack(sysctls),
        kube_proxy_runs: None,
        sysctls: SYSCTLS.iter().filter_map(|&key| Some((key.into(), sysctls.read(key).ok()?))).collect(),
    }
}

fn links_and_routes() -> Result<(Vec<Link>, Vec<Route>)> {
    let mut rtnl = Rtnl::open()?;
    let (mut links, routes) = (rtnl.links()?, rtnl.routes()?);
    // A pod that has ended meanwhile must not look like one that has lost its route.
    let lasting: HashSet<u32> = rtnl.links()?.iter().map(|link| link.index).collect();
    links.retain(|link| lasting.contains(&link.index));
    let mut addresses: HashMap<u32, Vec<_>> = HashMap::new();
    for held in rtnl.addresses()? {
        addresses.entry(held.link).or_default().push(held.address);
    }
    let names: HashMap<u32, String> = links.iter().map(|link| (link.index, link.name.clone())).collect();
    let link = |link: route::Link| Link {
        addresses: addresses.remove(&link.index).unwrap_or_default(),
        up: link.up,
        mtu: link.mtu,
        paired: link.peer.is_some(),
        vxlan: link.vxlan.map(|vxlan| vxlan.port),
        name: link.name,
    };
    let route = |route: route::Route| Route {
        destination: route.destination,
        delivers: matches!(route.kind, RouteKind::Unicast | RouteKind::Local),
        gateway: route.gateway,
        link: route.link.and_then(|index| names.get(&index).cloned()),
        metric: route.metric,
        mtu: route.mtu,
        ours: route.is_ours(),
    };
    let main = routes.into_iter().filter(|route| route.table == u32::from(nix::libc::RT_TABLE_MAIN));
    Ok((links.into_iter().map(link).collect(), main.map(route).collect()))
}

fn conntrack(sysctls: &Sysctls) -> Seen<Conntrack> {
    let number = |key: &str| {
        let text =
            sysctls.read(&format!("netfilter/nf_conntrack_{key}")).map_err(|error| error.to_string())?;
        text.parse().map_err(|_| format!("nf_conntrack_{key} is not a number"))
    };
    Ok(Conntrack { entries: number("count")?, limit: number("max")? })
}
