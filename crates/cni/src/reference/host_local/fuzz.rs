//! A fuzz target, which `crates/fuzz` runs.

use std::collections::BTreeSet;

use super::{offer, ranges, requested, resolver_in};
use crate::protocol::Config;

/// A configuration, or the resolv.conf that it names. Wherever the search begins, it offers no address
/// twice, none from outside the set, and no gateway.
pub fn host_local(bytes: &[u8]) -> bool {
    let Ok(config) = Config::read(bytes) else { return !resolver_in(bytes).nameservers.is_empty() };
    let Ok(sets) = ranges::read(&config, &mut |_, _| Ok(None)) else { return false };
    let Ok(wishes) = offer(&config).and_then(|_| requested(&config, None)) else { return false };
    for set in sets.iter().take(4) {
        for latest in wishes.iter().copied().map(Some).take(4).chain([None]) {
            let mut offered = BTreeSet::new();
            for (address, range) in set.after(latest).take(40) {
                assert!(offered.insert(address) && set.contains(address), "{address} of {set}");
                assert!(range.subnet.contains(&address) && address != range.gateway, "{address} of {set}");
            }
        }
    }
    !sets.is_empty()
}
