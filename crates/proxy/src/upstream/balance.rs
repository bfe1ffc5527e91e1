//! Which share of a route, and which of its endpoints, is next.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::time::Duration;

use foldhash::HashMap;
use podwire_model::http::Share;
use tokio::time::Instant;

/// For how long an endpoint that could not be reached is passed over.
const SHUNNED: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Balancer {
    /// By where a list of endpoints lies in memory, which is cheaper to hash than its Service's name.
    turns: RefCell<HashMap<*const SocketAddr, usize>>,
    shunned: RefCell<HashMap<SocketAddr, Instant>>,
}

impl Balancer {
    pub fn share<'a>(&self, shares: &'a [Share]) -> Option<&'a Share> {
        if let [only] = shares {
            return Some(only);
        }
        let total: u64 = shares.iter().map(|share| u64::from(share.weight)).sum();
        let (drawn, mut reached) = (rand::random_range(0..total.max(1)), 0);
        shares.iter().find(|share| {
            reached += u64::from(share.weight);
            drawn < reached
        })
    }

    /// In turn. One that is shunned is taken only if all are.
    pub fn endpoint(&self, endpoints: &[SocketAddr], preferred: Option<SocketAddr>) -> Option<SocketAddr> {
        if endpoints.len() < 2 {
            return endpoints.first().copied();
        }
        let shunned = self.shunned.borrow();
        let fit = |endpoint: &SocketAddr| !shunned.contains_key(endpoint);
        preferred.filter(fit).or_else(|| {
            let mut turns = self.turns.borrow_mut();
            let turn =
                turns.entry(endpoints.as_ptr()).or_insert_with(|| rand::random_range(0..endpoints.len()));
            let mut next = || {
                *turn = (*turn + 1) % endpoints.len();
                endpoints[*turn]
            };
            (0..endpoints.len()).map(|_| next()).find(fit).or_else(|| Some(next()))
        })
    }

    pub fn shun(&self, endpoint: SocketAddr) {
        self.shunned.borrow_mut().insert(endpoint, Instant::now());
    }

    /// For when the lists may have moved.
    pub fn forget_turns(&self) {
        self.turns.borrow_mut().clear();
    }

    pub fn sweep(&self) {
        self.shunned.borrow_mut().retain(|_, since| since.elapsed() < SHUNNED);
    }
}
