//! Leaky buckets, for as many clients as fit a fixed amount of memory.

use std::hash::{BuildHasher, Hash, RandomState};
use std::num::NonZeroUsize;
use std::time::Instant;

use lru::LruCache;
use parking_lot::Mutex;

/// About 8 MB when all are in use. Past it, whoever has been quiet for longest is forgotten.
const MOST_BUCKETS: NonZeroUsize = NonZeroUsize::new(1 << 17).expect("it is not zero");

#[derive(Clone, Copy)]
pub(super) struct Rate {
    pub per_second: f64,
    /// How many more than one may come at once.
    pub burst: f64,
}

/// A level, not a time, so that it keeps its meaning when the rate is changed.
#[derive(Clone, Copy)]
pub(super) struct Bucket {
    level: f64,
    at: Instant,
}

impl Bucket {
    /// After what has leaked since it was last used.
    pub fn has_room(&mut self, rate: Rate, now: Instant) -> bool {
        let leaked = now.saturating_duration_since(self.at).as_secs_f64() * rate.per_second;
        *self = Bucket { level: (self.level.min(rate.burst + 1.0) - leaked).max(0.0), at: now.max(self.at) };
        self.level <= rate.burst
    }

    pub fn add(&mut self, amount: f64) {
        self.level += amount;
    }
}

/// `N` buckets to a key.
pub(super) struct Buckets<const N: usize> {
    /// By a hash that no client can foresee.
    by_key: Mutex<LruCache<u64, [Bucket; N]>>,
    hasher: RandomState,
}

impl<const N: usize> Default for Buckets<N> {
    fn default() -> Buckets<N> {
        Buckets { by_key: Mutex::new(LruCache::sparse(MOST_BUCKETS)), hasher: RandomState::new() }
    }
}

impl<const N: usize> Buckets<N> {
    pub fn with<T>(&self, key: impl Hash, act: impl FnOnce(&mut [Bucket; N], Instant) -> T) -> T {
        let (key, now) = (self.hasher.hash_one(key), Instant::now());
        act(self.by_key.lock().get_or_insert_mut(key, || [Bucket { level: 0.0, at: now }; N]), now)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_burst_passes_at_once_and_then_only_the_rate() {
        let (start, rate) = (Instant::now(), Rate { per_second: 2.0, burst: 10.0 });
        let mut bucket = Bucket { level: 0.0, at: start };
        let mut passing = |millis| {
            let now = start + Duration::from_millis(millis);
            (0..100).filter(|_| bucket.has_room(rate, now).then(|| bucket.add(1.0)).is_some()).count()
        };
        assert_eq!([0, 250, 500, 2500, 3_600_000].map(&mut passing), [11, 0, 1, 4, 11]);
    }

    #[test]
    fn a_flood_of_clients_neither_grows_the_table_nor_frees_a_busy_client() {
        let buckets = Buckets::<1>::default();
        for client in 1..MOST_BUCKETS.get() + 2000 {
            buckets.with(client, |_, _| ());
            if client % 1000 == 1 {
                buckets.with(0_usize, |[bucket], _| bucket.add(1.0));
            }
        }
        assert_eq!(buckets.by_key.lock().len(), MOST_BUCKETS.get());
        assert_eq!(buckets.with(0_usize, |[bucket], _| bucket.level), 134.0);
    }
}
