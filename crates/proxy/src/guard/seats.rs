//! How many connections there may be, so that no one client or pod takes the guard from the others.

use std::net::IpAddr;

use foldhash::HashMap;
use parking_lot::Mutex;

const IN_ALL: usize = 16_384;
const PER_CLIENT: usize = 4_096;
const PER_SERVER: usize = 8_192;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Share {
    All,
    Client(IpAddr),
    Server(IpAddr),
}

#[derive(Default)]
pub(super) struct Seats(Mutex<HashMap<Share, usize>>);

/// Is free again when dropped.
pub(super) struct Seat<'a> {
    seats: &'a Seats,
    shares: [Share; 3],
}

impl Seats {
    pub fn take(&self, client: IpAddr, server: IpAddr) -> Option<Seat<'_>> {
        let (shares, mut taken) = ([Share::All, Share::Client(client), Share::Server(server)], self.0.lock());
        let full = |(share, most)| taken.get(share).is_some_and(|&count| count >= most);
        if shares.iter().zip([IN_ALL, PER_CLIENT, PER_SERVER]).any(full) {
            return None;
        }
        shares.iter().for_each(|&share| *taken.entry(share).or_default() += 1);
        Some(Seat { seats: self, shares })
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut taken = self.seats.0.lock();
        for share in self.shares {
            if let Some(count @ 2..) = taken.remove(&share) {
                taken.insert(share, count - 1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greedy_client_leaves_room_for_others() {
        let (seats, [greedy, other, server]) = (Seats::default(), [1, 2, 3].map(|it| [10, 0, 0, it].into()));
        let mut taken: Vec<_> = std::iter::from_fn(|| seats.take(greedy, server)).collect();
        assert_eq!(taken.len(), PER_CLIENT);
        assert!(seats.take(other, server).is_some());
        taken.pop();
        assert!(seats.take(greedy, server).is_some());
        drop(taken);
        assert!(seats.0.lock().is_empty());
    }
}
