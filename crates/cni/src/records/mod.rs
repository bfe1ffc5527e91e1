//! Who has which address. Knows nothing of links: its user says which leases are still alive.

mod pool;
mod store;

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::path::Path;

use ipnet::IpNet;
use podwire_model::{ObjectName, inspection};
use serde::{Deserialize, Serialize};

use self::pool::Pool;
pub use self::store::Store;
use crate::protocol::{Code, Result};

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
    pools: Vec<Pool>,
}

impl Records {
    /// One free address of each range: the one among `requested`, if any. Reserves nothing.
    pub fn choose(&mut self, ranges: &[IpNet], requested: &[IpAddr]) -> Result<Vec<IpAddr>> {
        self.use_ranges(ranges);
        let taken: HashSet<_> = self.leases.values().flat_map(|lease| &lease.addresses).copied().collect();
        for &address in requested {
            let Some(pool) = self.pools.iter().find(|pool| pool.may_hand_out(address)) else {
                return Code::NoAddress
                    .fail(format_args!("{address} is not a pod address of this node's ranges {ranges:?}"));
            };
            if requested.iter().any(|&other| other != address && pool.range.contains(&other)) {
                return Code::Configuration
                    .fail(format_args!("a pod can have only one address of {}", pool.range));
            }
            if taken.contains(&address) {
                return Code::NoAddress
                    .fail(format_args!("the requested address {address} belongs to another pod"));
            }
        }
        let choose = |pool: &Pool| {
            let wish = requested.iter().copied().find(|address| pool.range.contains(address));
            wish.or_else(|| pool.next(&taken)).map_or_else(
                || {
                    Code::NoAddress.fail(format_args!(
                        "every address of {} is in use; lower the kubelet's maxPods or give nodes a larger podCIDR",
                        pool.range
                    ))
                },
                Ok,
            )
        };
        self.pools.iter().map(choose).collect()
    }

    fn use_ranges(&mut self, ranges: &[IpNet]) {
        let pool_of =
            |&range| self.pools.iter().find(|pool| pool.range == range).cloned().unwrap_or(Pool::new(range));
        self.pools = ranges.iter().map(pool_of).collect();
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

/// The ranges and leases that podwire's plugin has recorded in `state_dir`. Changes nothing.
pub fn recorded(state_dir: &Path) -> Result<(Vec<IpNet>, Vec<inspection::Lease>)> {
    let Records { leases, pools } = Store::peek(state_dir)?;
    let each = leases.into_iter().flat_map(|(link, Lease { pod, addresses, .. })| {
        let lease = move |address| inspection::Lease { address, pod: pod.clone(), link: Some(link.clone()) };
        addresses.into_iter().map(lease)
    });
    Ok((pools.iter().map(|pool| pool.range).collect(), each.collect()))
}
