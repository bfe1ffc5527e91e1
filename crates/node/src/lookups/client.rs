//! One pod's recent lookups, and the addresses that its rules by DNS name admit.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::time::Instant;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use lru::LruCache;
use podwire_dns::Hold;
use podwire_kernel::rules::Pair;
use podwire_model::host::Attachment;
use podwire_model::policy::DomainPattern;
use podwire_model::{Family, Name};
use tokio::sync::oneshot;

/// Counted as one name with one of its addresses.
pub(super) const MAX_RECENT: usize = 512;
/// Counted as one pattern with one address, in the kernel.
pub(crate) const MAX_PAIRS: usize = 2000;
/// Bounds what piles up while the reconciler is busy.
pub(super) const MAX_WAITING: usize = 256;

pub(crate) struct Client {
    /// The pod, for messages.
    pub name: String,
    pub addresses: Vec<IpAddr>,
    /// By a digest of the name and the address, so that a repeated lookup allocates nothing.
    recent: LruCache<u64, Recent, RandomState>,
    digests: RandomState,
    /// Each pattern in its rules, with the servers that the kernel has and when new connections stop.
    admitted: BTreeMap<DomainPattern, HashMap<IpAddr, Instant>>,
    waiting: Vec<Wish>,
    /// An answer has failed for want of room, and nothing has been removed since.
    pub crowded: bool,
}

struct Recent {
    name: Name,
    server: IpAddr,
    until: Instant,
}

/// Pairs that the kernel should have until then.
struct Wish {
    pairs: Vec<Pair>,
    until: Instant,
    /// Lets the answer leave, if one waits.
    release: Option<oneshot::Sender<()>>,
}

impl Client {
    pub(super) fn new(pod: &Attachment) -> Client {
        Client {
            name: pod.pod.as_ref().map_or_else(|| format!("on {}", pod.link), ToString::to_string),
            addresses: pod.addresses.clone(),
            recent: LruCache::unbounded_with_hasher(RandomState::default()),
            digests: RandomState::default(),
            admitted: BTreeMap::new(),
            waiting: Vec::new(),
            crowded: false,
        }
    }

    pub(super) fn names(&self, server: IpAddr) -> Vec<Name> {
        let given = self.recent.iter().filter(|(_, recent)| recent.server == server);
        given.map(|(_, recent)| recent.name.clone()).collect()
    }

    /// Notes an answer. It must wait if the kernel does not admit its addresses for long enough yet.
    pub(super) fn was_given(&mut self, names: &[&str], servers: &[IpAddr], until: Instant) -> Option<Hold> {
        for name in names.iter().rev() {
            servers.iter().take(MAX_RECENT).for_each(|&server| self.note(name, server, until));
        }
        let patterns = self.admitted.keys().filter(|pattern| names.iter().any(|name| pattern.matches(name)));
        let pairs: Vec<Pair> = patterns
            .flat_map(|pattern| servers.iter().filter_map(|&server| self.pair(pattern, server)))
            .filter(|pair| self.expiry(pair) < Some(until))
            .take(MAX_PAIRS + 1)
            .collect();
        if pairs.is_empty() {
            return None;
        }
        let (release, hold) = oneshot::channel();
        let queued = self.waiting.iter().map(|wish| wish.pairs.len()).sum::<usize>();
        if self.waiting.len() < MAX_WAITING && queued <= MAX_PAIRS {
            self.waiting.push(Wish { pairs, until, release: Some(release) });
        }
        Some(hold)
    }

    fn note(&mut self, name: &str, server: IpAddr, until: Instant) {
        let digest = self.digests.hash_one((name, server));
        match self.recent.get_mut(&digest) {
            Some(recent) if recent.server == server && recent.name == name => {
                recent.until = recent.until.max(until);
            }
            _ => {
                if self.recent.len() == MAX_RECENT {
                    self.recent.pop_lru();
                }
                self.recent.put(digest, Recent { name: name.into(), server, until });
            }
        }
    }

    /// Takes the patterns that its rules have now, and returns the pairs of those that are gone.
    /// A new pattern wishes for what the pod has looked up before, so that it cuts no connection there.
    pub fn follow(&mut self, patterns: &BTreeSet<&DomainPattern>) -> Vec<Pair> {
        let mut seeds = Vec::new();
        for &pattern in patterns.iter().filter(|&&pattern| !self.admitted.contains_key(pattern)) {
            let recent =
                self.recent.iter().map(|(_, given)| (given.name.as_str(), given.server, given.until));
            // What a narrower pattern admitted may be older than this agent.
            let inherited = self.admitted.iter().flat_map(|(other, servers)| {
                servers.iter().map(|(&server, &until)| (other.as_str(), server, until))
            });
            for (_, server, until) in inherited.chain(recent).filter(|(name, ..)| pattern.matches(name)) {
                seeds.push(Wish { pairs: Vec::from_iter(self.pair(pattern, server)), until, release: None });
            }
        }
        self.waiting.append(&mut seeds);
        let gone =
            self.pairs().map(|(pair, _)| pair).filter(|pair| !patterns.contains(&pair.pattern)).collect();
        self.admitted.retain(|pattern, _| patterns.contains(pattern));
        for &pattern in patterns {
            self.admitted.entry(pattern.clone()).or_default();
        }
        gone
    }

    /// Adds what is wished for to `plan`, with when it is to expire, and returns the answers that may
    /// leave once that is in the kernel. One whose addresses do not all fit fails.
    pub fn plan(&mut self, plan: &mut BTreeMap<Pair, Instant>, now: Instant) -> Vec<oneshot::Sender<()>> {
        let mut room = MAX_PAIRS.saturating_sub(self.admitted.values().map(HashMap::len).sum());
        let mut releases = Vec::new();
        for Wish { mut pairs, until, release } in std::mem::take(&mut self.waiting) {
            let expiry = |pair: &Pair| plan.get(pair).copied().or(self.expiry(pair));
            pairs.retain(|pair| self.admitted.contains_key(&pair.pattern) && expiry(pair) < Some(until));
            let Some(left) = room.checked_sub(pairs.iter().filter(|pair| expiry(pair).is_none()).count())
            else {
                self.crowded = true;
                continue;
            };
            room = left;
            // With time to spare, so that a pod that asks for each connection seldom waits.
            let spare = until.saturating_duration_since(now) / 2;
            plan.extend(pairs.into_iter().map(|pair| (pair, until + spare)));
            releases.extend(release);
        }
        releases
    }

    /// The kernel has this pair now. It counts only if the pod has such a rule.
    pub fn admit(&mut self, pair: &Pair, until: Instant) {
        if let Some(servers) = self.admitted.get_mut(&pair.pattern) {
            servers.insert(pair.server, until);
        }
    }

    pub fn forget(&mut self, pair: &Pair) {
        if let Some(servers) = self.admitted.get_mut(&pair.pattern) {
            servers.remove(&pair.server);
            self.crowded = false;
        }
    }

    pub fn expiry(&self, pair: &Pair) -> Option<Instant> {
        self.admitted.get(&pair.pattern)?.get(&pair.server).copied()
    }

    /// What the kernel has of this pod, with when it stops admitting new connections.
    pub fn pairs(&self) -> impl Iterator<Item = (Pair, Instant)> {
        self.admitted.iter().flat_map(move |(pattern, servers)| {
            servers.iter().filter_map(move |(&server, &until)| Some((self.pair(pattern, server)?, until)))
        })
    }

    /// Nothing if the pod has no address of the server's family.
    fn pair(&self, pattern: &DomainPattern, server: IpAddr) -> Option<Pair> {
        let client = Family::of(server).first(&self.addresses)?;
        Some(Pair { pattern: pattern.clone(), client, server })
    }
}
