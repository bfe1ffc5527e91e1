//! Who has which address. Knows nothing of links: its user says which leases are still alive.

mod pool;
mod store;
mod wishes;

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::path::Path;

use ipnet::IpNet;
use podwire_model::control::PodNetwork;
use podwire_model::{Family, ObjectName, inspection};
use serde::{Deserialize, Serialize};

use self::pool::Pool;
pub use self::store::{FILE, Store, parse};
pub use self::wishes::{DIR as WISHES_DIR, Wishes};
use crate::protocol::{Code, Error, Result};

const IDLE_POOLS_REMEMBERED: usize = 16;

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    pub container_id: String,
    pub interface: String,
    pub network: Option<String>,
    pub pod: Option<ObjectName>,
    pub pod_uid: Option<String>,
    pub addresses: Vec<IpAddr>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Records {
    /// By a key that follows from container id and interface.
    pub leases: BTreeMap<String, Lease>,
    /// Those that were last on offer, and those in which a pod still has an address.
    pools: Vec<Pool>,
    /// The latest of the others. Each namespace may be offered different ranges, and the order in which
    /// their addresses were freed must outlast that.
    #[serde(default, rename = "idlePools", skip_serializing_if = "Vec::is_empty")]
    idle_pools: Vec<Pool>,
}

impl Records {
    /// One free address of each family: the one among `requested`, if any. Reserves nothing.
    pub fn choose(&mut self, network: &PodNetwork, requested: &[IpAddr]) -> Result<Vec<IpAddr>> {
        if network.ranges.is_empty() {
            return Code::TryLater.fail("this node has no pod range yet; `podwire status` says why");
        }
        let ranges: Vec<IpNet> = offered(network).collect();
        let mut taken: HashSet<_> =
            self.leases.values().flat_map(|lease| &lease.addresses).copied().collect();
        self.use_ranges(&ranges, &taken);
        taken.extend(&network.reserved);
        let pools = &self.pools[..ranges.len()];
        for &address in requested {
            if !pools.iter().any(|pool| pool.may_hand_out(address)) {
                return Code::NoAddress
                    .fail(format_args!("{address} is not a pod address of this node's ranges {ranges:?}"));
            }
            if requested.iter().any(|&other| other != address && Family::of(other) == Family::of(address)) {
                return Code::Configuration.fail("a pod can have only one address of each family");
            }
            if taken.contains(&address) {
                return Code::NoAddress
                    .fail(format_args!("the requested address {address} belongs to another pod"));
            }
        }
        let choose = |&first: &IpNet| {
            let family = Family::of_range(first);
            let pools = || pools.iter().filter(|pool| Family::of_range(pool.range) == family);
            let address = family.first(requested).or_else(|| pools().find_map(|pool| pool.next(&taken)));
            address.ok_or_else(|| exhausted(pools(), network.may_grow))
        };
        network.ranges.iter().map(choose).collect()
    }

    /// Puts the pools of `ranges` first, in that order.
    fn use_ranges(&mut self, ranges: &[IpNet], taken: &HashSet<IpAddr>) {
        let mut others: Vec<_> = self.pools.drain(..).chain(self.idle_pools.drain(..)).collect();
        for &range in ranges {
            let known = others.iter().position(|pool| pool.range == range);
            self.pools.push(known.map_or(Pool::new(range), |position| others.remove(position)));
        }
        let overlap = |a: &IpNet, b: &IpNet| a.contains(b) || b.contains(a);
        for pool in others.into_iter().filter(|pool| !ranges.iter().any(|range| overlap(range, &pool.range)))
        {
            let in_use = taken.iter().any(|address| pool.range.contains(address));
            if in_use { self.pools.push(pool) } else { self.idle_pools.push(pool) }
        }
        self.idle_pools.truncate(IDLE_POOLS_REMEMBERED);
    }

    pub fn insert(&mut self, key: String, lease: Lease) {
        self.release(&key);
        for &address in &lease.addresses {
            self.pools
                .iter_mut()
                .filter(|pool| pool.may_hand_out(address))
                .for_each(|pool| pool.take(address));
        }
        self.leases.insert(key, lease);
    }

    pub fn release(&mut self, key: &str) {
        for address in self.leases.remove(key).into_iter().flat_map(|lease| lease.addresses) {
            self.pools.iter_mut().for_each(|pool| pool.give_back(address));
        }
    }
}

/// In the order of preference.
pub fn offered(network: &PodNetwork) -> impl Iterator<Item = IpNet> {
    network.ranges.iter().chain(&network.further_ranges).copied()
}

fn exhausted<'a>(pools: impl Iterator<Item = &'a Pool>, may_grow: bool) -> Error {
    let ranges = pools.map(|pool| pool.range.to_string()).collect::<Vec<_>>().join(", ");
    let advice = match may_grow {
        true => "the node got no further block in time, and `podwire doctor` says why",
        false => "lower the kubelet's maxPods, give nodes a larger podCIDR, or add a pod pool",
    };
    Error::new(Code::NoAddress, format_args!("every address of {ranges} is in use; {advice}"))
}

/// The ranges and leases that podwire's plugin has recorded in `state_dir`. Changes nothing.
pub fn recorded(state_dir: &Path) -> Result<(Vec<IpNet>, Vec<inspection::Lease>)> {
    let Records { leases, pools, .. } = Store::peek(state_dir)?;
    let each = leases.into_iter().flat_map(|(link, Lease { pod, addresses, .. })| {
        let lease = move |address| inspection::Lease { address, pod: pod.clone(), link: Some(link.clone()) };
        addresses.into_iter().map(lease)
    });
    Ok((pools.iter().map(|pool| pool.range).collect(), each.collect()))
}
