//! Basic authentication. A password is hashed once, off the workers' threads, and guessing is slow.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroUsize;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, StatusCode};
use lru::LruCache;
use parking_lot::Mutex;
use podwire_model::Name;
use podwire_model::http::options::{BasicAuth, PasswordHash};
use sha2::{Digest, Sha256};
use tokio::sync::{Semaphore, watch};
use tokio::task::{spawn_blocking, spawn_local};

use super::bucket::{Buckets, Rate};
use super::{Stop, hashes};

/// Wrong passwords from one client for one user. Past it, the right one is refused too.
const GUESSES: Rate = Rate { per_second: 0.2, burst: 9.0 };
/// Wrong passwords from one client for all users. Past it, only passwords already seen are judged.
const HASHES: Rate = Rate { per_second: 1.0, burst: 29.0 };
/// Of `user:password` in base 64. Some hashes take time by the square of it.
const LONGEST_CREDENTIALS: usize = 512;
const MOST_WAITING: usize = 256;
const MOST_WAITING_OF_A_NAMESPACE: usize = 32;
const MOST_REMEMBERED: NonZeroUsize = NonZeroUsize::new(8192).expect("it is not zero");

/// Whether the password is right, once that is known.
type Outcome = watch::Receiver<Option<bool>>;

pub(super) struct Passwords {
    /// By a salted digest of the credentials and the hash, so that a changed Secret holds at once.
    outcomes: Mutex<LruCache<[u8; 32], Outcome>>,
    salt: [u8; 16],
    failures: Buckets<1>,
    waiting: Arc<Semaphore>,
    /// Only the first of each namespace waits for `turn`, so that costly hashes delay mostly their own.
    queues: Mutex<HashMap<Name, Arc<Semaphore>>>,
    /// Hashing takes one core at most.
    turn: Semaphore,
}

impl Default for Passwords {
    fn default() -> Passwords {
        Passwords {
            outcomes: Mutex::new(LruCache::sparse(MOST_REMEMBERED)),
            salt: rand::random(),
            failures: Buckets::default(),
            waiting: Arc::new(Semaphore::new(MOST_WAITING)),
            queues: Mutex::default(),
            turn: Semaphore::new(1),
        }
    }
}

impl Passwords {
    pub async fn check(
        self: &Arc<Self>,
        auth: &BasicAuth,
        client: IpAddr,
        headers: &HeaderMap,
    ) -> Result<(), Stop> {
        let (user, password) = credentials(headers).ok_or_else(|| challenge(auth))?;
        let known = auth.users.get(&user);
        let hash = known.or(auth.users.decoy()).ok_or_else(|| challenge(auth))?;
        let attempt =
            Attempt { client: network(client), account: format!("{}/{user}", auth.secret), password };
        let mut outcome = self.outcome(attempt, &auth.secret.namespace, hash, known.is_some())?;
        match outcome.wait_for(Option::is_some).await.as_deref() {
            Ok(Some(true)) => Ok(()),
            _ => Err(challenge(auth)),
        }
    }

    /// A new password counts as wrong until it proves right, so that sending many at once gains nothing.
    fn outcome(
        self: &Arc<Self>,
        attempt: Attempt,
        namespace: &Name,
        hash: &PasswordHash,
        exists: bool,
    ) -> Result<Outcome, Stop> {
        let Attempt { client, account, password } = attempt;
        let mut digest = Sha256::new_with_prefix(self.salt).chain_update([u8::from(exists)]);
        for part in [hash.text.as_bytes(), account.as_bytes(), &password] {
            digest = digest.chain_update(part.len().to_le_bytes()).chain_update(part);
        }
        let digest = digest.finalize().into();
        let (guesser, hasher) = ((client, Some(account)), (client, None));

        let mut outcomes = self.outcomes.lock();
        self.require_room(&guesser, GUESSES)?;
        if let Some(outcome) = outcomes.get(&digest) {
            return Ok(outcome.clone());
        }
        self.charge(&guesser, 1.0);
        self.require_room(&hasher, HASHES)?;
        let queue = self.join_queue(namespace).ok_or(StatusCode::SERVICE_UNAVAILABLE)?;
        let place = self.waiting.clone().try_acquire_owned().or(Err(StatusCode::SERVICE_UNAVAILABLE))?;
        self.charge(&hasher, 1.0);

        let (tell, outcome) = watch::channel(None);
        outcomes.put(digest, outcome.clone());
        let (this, hash) = (self.clone(), hash.clone());
        // A task of its own, so that hanging up does not give a client another turn.
        spawn_local(async move {
            let _held = (place, queue.acquire().await, this.turn.acquire().await);
            let right =
                spawn_blocking(move || hashes::verify(&hash, &password)).await.unwrap_or(false) && exists;
            if right {
                this.charge(&guesser, -1.0);
                this.charge(&hasher, -1.0);
            }
            tell.send_replace(Some(right));
        });
        Ok(outcome)
    }

    /// Each clone of a queue, but for the map's own, is a place in it.
    fn join_queue(&self, namespace: &Name) -> Option<Arc<Semaphore>> {
        let mut queues = self.queues.lock();
        queues.retain(|_, queue| Arc::strong_count(queue) > 1);
        let queue = queues.entry(namespace.clone()).or_insert_with(|| Arc::new(Semaphore::new(1)));
        (Arc::strong_count(queue) <= MOST_WAITING_OF_A_NAMESPACE).then(|| queue.clone())
    }

    fn require_room(&self, key: &(IpAddr, Option<String>), rate: Rate) -> Result<(), Stop> {
        if self.failures.with(key, |[bucket], now| bucket.has_room(rate, now)) {
            return Ok(());
        }
        let seconds = rate.per_second.recip().ceil() as u64;
        Err(Stop::from(StatusCode::TOO_MANY_REQUESTS).with(RETRY_AFTER, seconds.into()))
    }

    fn charge(&self, key: &(IpAddr, Option<String>), amount: f64) {
        self.failures.with(key, |[bucket], _| bucket.add(amount));
    }
}

struct Attempt {
    client: IpAddr,
    /// The Secret and the user.
    account: String,
    password: Vec<u8>,
}

/// Whoever has one IPv6 address has its whole /64.
fn network(client: IpAddr) -> IpAddr {
    match client {
        IpAddr::V4(_) => client,
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}

fn credentials(headers: &HeaderMap) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") || encoded.len() > LONGEST_CREDENTIALS {
        return None;
    }
    let decoded = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let (user, password) = decoded.split_at(decoded.iter().position(|&byte| byte == b':')?);
    Some((String::from_utf8_lossy(user).into(), password[1..].into()))
}

fn challenge(auth: &BasicAuth) -> Stop {
    let realm = auth.realm.replace('\\', "\\\\").replace('"', "\\\"");
    let value = HeaderValue::try_from(format!("Basic realm=\"{realm}\""));
    Stop::from(StatusCode::UNAUTHORIZED)
        .with(WWW_AUTHENTICATE, value.unwrap_or(HeaderValue::from_static("Basic")))
}
