//! Upstreams' answers, bounded in number and in bytes.

use std::hash::RandomState;
use std::time::{Duration, Instant};

use lru::LruCache;
use podwire_model::dns::CacheSettings;

use crate::wire::{self, MAX_MESSAGE, Question, Rcode};

/// Shields upstreams from names with a TTL of zero, and from retries after a failure.
const MIN_TTL: u32 = 5;
/// The mean size that the cache has room for. Larger answers leave room for fewer.
const BYTES_PER_ENTRY: usize = 256;

/// As CoreDNS's metrics tell answers apart.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Success,
    Denial,
}

struct Entry {
    draft: Box<[u8]>,
    kind: Kind,
    expires: Instant,
}

pub(crate) struct Cache {
    settings: CacheSettings,
    /// Clients choose the keys, so the hash function is one that they cannot defeat.
    entries: LruCache<Box<[u8]>, Entry, RandomState>,
    bytes: usize,
    counts: [usize; 2],
}

impl Cache {
    pub fn new(settings: CacheSettings) -> Cache {
        Cache {
            settings,
            entries: LruCache::unbounded_with_hasher(RandomState::new()),
            bytes: 0,
            counts: [0; 2],
        }
    }

    /// Copies the answer to `out`, with the time that it has left as its TTL.
    pub fn get(&mut self, question: &Question, now: Instant, out: &mut Vec<u8>) -> Option<Kind> {
        let entry = self.entries.get(question.key().as_slice()).filter(|entry| entry.expires > now)?;
        out.clear();
        out.extend_from_slice(&entry.draft);
        let left = entry.expires - now;
        wire::set_ttls(out, question, left.as_secs() as u32 + u32::from(left.subsec_nanos() > 0));
        Some(entry.kind)
    }

    /// Keeps the answer if it may be kept, and then gives it the TTL that later clients will see.
    pub fn put(&mut self, question: &Question, draft: &mut [u8], now: Instant) {
        let CacheSettings { size, ttl: max_ttl } = self.settings;
        let (kind, lifetime) = match Rcode::of(draft) {
            _ if size == 0 || max_ttl == 0 || wire::is_truncated(draft) => return,
            Rcode::NOERROR if wire::has_answers(draft) => (Kind::Success, wire::lifetime(draft, question)),
            Rcode::NOERROR | Rcode::NXDOMAIN => (Kind::Denial, wire::lifetime(draft, question)),
            Rcode::SERVFAIL => (Kind::Denial, None),
            _ => return,
        };
        let ttl = lifetime.unwrap_or(0).max(MIN_TTL).min(max_ttl);
        wire::set_ttls(draft, question, ttl);

        let key: Box<[u8]> = question.key().as_slice().into();
        self.bytes += key.len() + draft.len();
        self.counts[kind as usize] += 1;
        let entry = Entry { draft: (*draft).into(), kind, expires: now + Duration::from_secs(ttl.into()) };
        let replaced = self.entries.push(key, entry);
        self.forget(replaced);
        let max_bytes = (size as usize * BYTES_PER_ENTRY).max(2 * MAX_MESSAGE);
        while self.entries.len() > size as usize || self.bytes > max_bytes {
            self.evict();
        }
    }

    /// Frees the least used answers while they are stale.
    pub fn expire(&mut self, now: Instant) {
        while self.entries.peek_lru().is_some_and(|(_, entry)| entry.expires <= now) {
            self.evict();
        }
    }

    pub fn count(&self, kind: Kind) -> usize {
        self.counts[kind as usize]
    }

    fn evict(&mut self) {
        let least_used = self.entries.pop_lru();
        self.forget(least_used);
    }

    fn forget(&mut self, removed: Option<(Box<[u8]>, Entry)>) {
        if let Some((key, entry)) = removed {
            self.bytes -= key.len() + entry.draft.len();
            self.counts[entry.kind as usize] -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{Draft, rtype};

    fn question(number: usize) -> Question {
        Question::new(format!("n{number}.example").parse().unwrap(), rtype::A)
    }

    fn answer(question: &Question, ttl: u32, addresses: usize) -> Vec<u8> {
        let mut out = Vec::new();
        Draft::authoritative(&mut out, question, ttl)
            .answer_addresses(rtype::A, &vec![[10, 0, 0, 1].into(); addresses]);
        out
    }

    #[test]
    fn dns_18_answers_are_kept_for_their_ttl_within_5_and_30_seconds() {
        let (question, start) = (question(0), Instant::now());
        let mut failure = Vec::new();
        Draft::failure(&mut failure, &question, Rcode::SERVFAIL);
        let with_ttl = |ttl| answer(&question, ttl, 1);
        for (mut draft, seconds) in [(with_ttl(0), 5), (with_ttl(12), 12), (with_ttl(300), 30), (failure, 5)]
        {
            let (mut cache, mut out) = (Cache::new(CacheSettings::default()), Vec::new());
            cache.put(&question, &mut draft, start);
            let end = start + Duration::from_secs(seconds);
            assert!(cache.get(&question, end - Duration::from_secs(2), &mut out).is_some());
            assert_eq!(wire::lifetime(&out, &question), wire::has_answers(&draft).then_some(2));
            assert!(cache.get(&question, end, &mut out).is_none());
            cache.expire(end);
            assert_eq!((cache.bytes, cache.counts), (0, [0, 0]));
        }
    }

    #[test]
    fn f22_the_cache_is_bounded_and_keeps_what_is_used() {
        for addresses in [1, 1000] {
            let (mut cache, now) = (Cache::new(CacheSettings { size: 1000, ttl: 30 }), Instant::now());
            for number in 0..1500 {
                cache.put(&question(number), &mut answer(&question(number), 30, addresses), now);
                assert!(cache.get(&question(0), now, &mut Vec::new()).is_some());
            }
            assert!(cache.count(Kind::Success) <= 1000 && cache.bytes <= 1000 * BYTES_PER_ENTRY);
        }
    }
}
