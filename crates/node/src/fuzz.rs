//! A fuzz target, which `crates/fuzz` runs.

use crate::inspect::{configuration, pools};
use crate::probe::listeners;

/// What diagnosis reads on a node: CNI configurations, host-local's and flannel's ranges, and /proc's sockets.
pub fn files(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let networks = ["a.conf", "a.conflist"].map(|name| configuration::parse(name, bytes));
    let mut sets = pools::configured_ranges(&serde_json::from_slice(bytes).unwrap_or_default());
    sets.extend(pools::flannel_ranges(&text));
    let with_room = sets.iter().flatten().filter(|span| span.capacity() > 0).count();
    networks.iter().any(Result::is_ok) | (with_room > 0) | listeners::parse(&text).is_some()
}
