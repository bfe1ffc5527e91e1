//! Joins this node's pods to the other nodes' pods, and keeps them joined.

mod forwarding;
mod next_hops;
mod paths;
mod pod;
mod tunnel;
mod uplink;

use std::net::IpAddr;

use foldhash::HashMap;
use podwire_model::host::{Attachment, Fabric};

pub use self::next_hops::resolve_next_hops;
use self::paths::Paths;
pub use self::pod::{pod_neighbours, pod_route, shut_other_family};
pub use self::tunnel::tunnel_device;
pub use self::uplink::find_uplink;
use crate::route::{Route, Rtnl};
use crate::sysctl::Sysctls;
use crate::{Outcome, Result};

/// Writes the difference between `fabric` and the kernel, and goes on past errors.
///
/// A pod whose link is gone is passed over, and so is a pod link that is not among `pods`.
pub fn apply(rtnl: &mut Rtnl, sysctls: &Sysctls, fabric: &Fabric, pods: &[Attachment]) -> Outcome {
    let mut outcome = Outcome::default();
    let Some(links) = outcome.check(rtnl.links()) else { return outcome };
    forwarding::enable(sysctls, fabric, &links, &mut outcome);
    let tunnel = tunnel::ensure(rtnl, sysctls, fabric, &links, &mut outcome);

    let by_index: HashMap<_, _> = links.iter().map(|link| (link.index, link)).collect();
    let mut present = Vec::new();
    for pod in pods {
        if let Some(link) = by_index.get(&pod.link_index).filter(|link| link.name == pod.link) {
            pod::repair_link(rtnl, sysctls, pod, link, &mut outcome);
            present.push(pod);
        }
    }
    // Last, because each repair above can make the kernel drop routes and neighbours.
    Paths::wanted(fabric, &tunnel, &present).write(rtnl, &mut outcome);
    tunnel.release_addresses(rtnl, &mut outcome);
    outcome
}

/// Adds the `local` routes alone, for a server that must answer before the fabric is known.
pub fn deliver_locally(rtnl: &mut Rtnl, addresses: &[IpAddr]) -> Result<()> {
    let added = addresses.iter().map(|&address| match rtnl.add_route(&Route::local(address).ours()) {
        Err(error) if error.is(libc::EEXIST) => Ok(()),
        result => result,
    });
    added.collect::<Vec<_>>().into_iter().collect()
}
