//! A limit that clients share, and that no one of them can use up.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Quota(Arc<Mutex<Usage>>);

#[derive(Default)]
struct Usage {
    total: usize,
    by_client: HashMap<IpAddr, usize>,
}

/// Given back when dropped.
pub(crate) struct Permit {
    usage: Arc<Mutex<Usage>>,
    client: IpAddr,
}

impl Quota {
    /// A client gets one more only while it holds fewer than are free. One greedy client therefore
    /// stops at half of `limit`, and n of them settle at a share of 1/(n+1) each.
    pub fn take(&self, client: IpAddr, limit: usize) -> Option<Permit> {
        let mut usage = self.0.lock();
        if usage.by_client.get(&client).copied().unwrap_or(0) >= limit.saturating_sub(usage.total) {
            return None;
        }
        usage.total += 1;
        *usage.by_client.entry(client).or_default() += 1;
        Some(Permit { usage: self.0.clone(), client })
    }

    pub fn in_use(&self) -> usize {
        self.0.lock().total
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut usage = self.usage.lock();
        usage.total -= 1;
        if let Some(held @ 2..) = usage.by_client.remove(&self.client) {
            usage.by_client.insert(self.client, held - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn f22_greedy_clients_leave_room_and_the_total_holds() {
        let quota = Quota::default();
        let grab =
            |host| std::iter::from_fn(|| quota.take([10, 0, 0, host].into(), 1000)).collect::<Vec<_>>();
        let held: Vec<_> = (0..20).map(grab).collect();
        assert_eq!((held[0].len(), held[1].len(), quota.in_use()), (500, 250, 1000));
        drop(held);
        assert!(quota.in_use() == 0 && quota.0.lock().by_client.is_empty());
    }
}
