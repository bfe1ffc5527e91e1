//! The addresses of the services that `auth-url` names.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;
use podwire_model::Name;
use tokio::net::lookup_host;
use tokio::sync::OnceCell;

const FRESH: Duration = Duration::from_secs(10);
const MOST_NAMES: NonZeroUsize = NonZeroUsize::new(1024).expect("it is not zero");

/// Requests that come while a name is looked up wait for the same answer.
type Lookup = Arc<OnceCell<Vec<IpAddr>>>;

pub(super) struct Resolver(Mutex<LruCache<Name, (Instant, Lookup)>>);

impl Default for Resolver {
    fn default() -> Resolver {
        Resolver(Mutex::new(LruCache::sparse(MOST_NAMES)))
    }
}

impl Resolver {
    /// Leaves out the proxy's own pod and a cloud's metadata service, which no Ingress may call upon.
    pub async fn addresses(&self, host: &str) -> Vec<IpAddr> {
        let mut addresses = match host.trim_matches(['[', ']']).parse() {
            Ok(address) => vec![address],
            Err(_) => {
                let look_up =
                    || async { lookup_host((host, 0)).await.map(|all| all.map(|it| it.ip()).collect()) };
                self.lookup(host).get_or_try_init(look_up).await.cloned().unwrap_or_default()
            }
        };
        addresses.retain(|address| match address.to_canonical() {
            IpAddr::V4(it) => !(it.is_loopback() || it.is_unspecified() || it.is_link_local()),
            IpAddr::V6(it) => !(it.is_loopback() || it.is_unspecified() || it.is_unicast_link_local()),
        });
        addresses
    }

    fn lookup(&self, host: &str) -> Lookup {
        let (mut names, new) = (self.0.lock(), || (Instant::now(), Lookup::default()));
        let entry = names.get_or_insert_mut(host.into(), new);
        if entry.0.elapsed() > FRESH {
            *entry = new();
        }
        entry.1.clone()
    }
}
