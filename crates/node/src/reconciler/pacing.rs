//! When to hold the host's links, routes and tc filters against the Tables.

use std::time::{Duration, Instant};

/// However noisy the host's links and routes are, they are read no more often than this.
const SHORTEST_GAP: Duration = Duration::from_millis(200);
/// Makes up for a notice that was misread, and tries again what failed.
const LONGEST_GAP: Duration = Duration::from_secs(10);
/// Among thousands of nodes an inspection is slow, and must leave most of the time to the Services.
const REST: u32 = 3;
/// Damage must not wait long even then, so past this the Services get only half.
const LONGEST_REST: Duration = Duration::from_millis(500);

pub(super) struct Inspections {
    /// Something on the host may have changed.
    pub suspected: bool,
    /// The Tables' network has changed since the last one.
    pub network_changed: bool,
    ended: Instant,
    cost: Duration,
}

impl Inspections {
    pub fn new() -> Inspections {
        Inspections { suspected: true, network_changed: false, ended: Instant::now(), cost: Duration::ZERO }
    }

    /// Says whether one is to be made now.
    pub fn begin(&mut self) -> bool {
        let rested = self.ended.elapsed();
        let due = self.network_changed || rested >= if self.suspected { SHORTEST_GAP } else { LONGEST_GAP };
        let begins = due && rested >= (self.cost * REST).min(LONGEST_REST).max(self.cost);
        if begins {
            (self.suspected, self.network_changed) = (false, false);
        }
        begins
    }

    pub fn end(&mut self, cost: Duration) {
        (self.ended, self.cost) = (Instant::now(), cost);
    }
}
