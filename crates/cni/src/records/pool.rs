//! The order in which the addresses of one range are handed out.

use std::collections::{HashSet, VecDeque};
use std::iter;
use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::addr;
use serde::{Deserialize, Serialize};

/// All of a /24. In a larger range the cursor alone keeps older ones out of use for a whole lap.
const FREED_REMEMBERED: usize = 256;

/// Others may still hold rules or connections for a freed address, so it is the last to be used again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub range: IpNet,
    /// Where the search for an unused address stopped last.
    cursor: Option<IpAddr>,
    /// Oldest first.
    freed: VecDeque<IpAddr>,
}

impl Pool {
    pub fn new(range: IpNet) -> Pool {
        Pool { range, cursor: None, freed: VecDeque::new() }
    }

    /// Not the range's first and last address, nor the gateway.
    pub fn may_hand_out(&self, address: IpAddr) -> bool {
        addr::gateway(self.range) < address && address < self.range.broadcast()
    }

    pub fn next(&self, taken: &HashSet<IpAddr>) -> Option<IpAddr> {
        let after = |start| {
            iter::successors(Some(start), |&address| Some(addr::offset(address, 1)))
                .skip(1)
                .take_while(|&address| self.may_hand_out(address))
        };
        let lap = self.cursor.into_iter().flat_map(after).chain(after(addr::gateway(self.range)));
        let unused = lap.filter(|address| !self.freed.contains(address));
        unused.chain(self.freed.iter().copied()).find(|address| !taken.contains(address))
    }

    pub fn take(&mut self, address: IpAddr) {
        self.freed.retain(|&freed| freed != address);
        self.cursor = Some(address);
    }

    pub fn give_back(&mut self, address: IpAddr) {
        if self.may_hand_out(address) && !self.freed.contains(&address) {
            self.freed.push_back(address);
            self.freed.drain(..self.freed.len().saturating_sub(FREED_REMEMBERED));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(pool: &mut Pool, taken: &mut HashSet<IpAddr>, most: usize) -> Vec<String> {
        let take = || {
            let address = pool.next(taken)?;
            pool.take(address);
            taken.insert(address);
            Some(address.to_string())
        };
        iter::from_fn(take).take(most).collect()
    }

    #[test]
    fn network_gateway_and_broadcast_are_never_handed_out() {
        let all = |range: &str| drain(&mut Pool::new(range.parse().unwrap()), &mut HashSet::new(), 9);
        assert_eq!(all("10.0.0.8/29"), ["10.0.0.10", "10.0.0.11", "10.0.0.12", "10.0.0.13", "10.0.0.14"]);
        assert_eq!(all("fd00::/126"), ["fd00::2"]);
        assert_eq!(all("255.255.255.252/30"), ["255.255.255.254"]);
        assert!(all("10.0.0.0/31").is_empty() && all("255.255.255.255/32").is_empty());
    }

    #[test]
    fn f27_freed_addresses_come_last_and_in_the_order_of_their_release() {
        let (mut pool, mut taken) = (Pool::new("10.0.0.0/29".parse().unwrap()), HashSet::new());
        drain(&mut pool, &mut taken, 4);
        for address in ["10.0.0.5", "10.0.0.2", "10.0.0.4"].map(|text| text.parse().unwrap()) {
            taken.remove(&address);
            pool.give_back(address);
        }
        assert_eq!(drain(&mut pool, &mut taken, 9), ["10.0.0.6", "10.0.0.5", "10.0.0.2", "10.0.0.4"]);
    }

    #[test]
    fn a_huge_range_keeps_a_small_record_and_repeats_nothing() {
        let (mut pool, mut seen) = (Pool::new("fd00::/64".parse().unwrap()), HashSet::new());
        for _ in 0..3 * FREED_REMEMBERED {
            let address = pool.next(&HashSet::new()).unwrap();
            assert!(seen.insert(address));
            pool.take(address);
            pool.give_back(address);
        }
        assert_eq!(pool.freed.len(), FREED_REMEMBERED);
    }
}
