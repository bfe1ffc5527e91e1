//! Outside names: from the cache, from a query that is already on its way, or from an upstream.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use hickory_proto::op::Message;
use parking_lot::Mutex;
use podwire_model::dns::DnsSettings;
use tokio::sync::watch;

use crate::cache::Cache;
use crate::config::Config;
use crate::metrics::Metrics;
use crate::quota::Permit;
use crate::upstream::Pool;
use crate::wire::{self, Domain, Question, Transport, suffixes};

/// A draft, once an upstream has given one. The channel closes if none does.
type Flight = watch::Receiver<Option<Vec<u8>>>;

pub(crate) struct Forwarder {
    /// By the bytes of their domain. The root is always there.
    pools: foldhash::HashMap<Box<[u8]>, Pool>,
    force_tcp: bool,
    pub cache: Mutex<Cache>,
    /// Clients with the same question share one query. That spares upstreams, gives a forger one
    /// target instead of many, and ends a forwarding loop at its first turn.
    flights: Mutex<HashMap<Box<[u8]>, Flight>>,
}

impl Forwarder {
    pub fn new(pools: Vec<Pool>, settings: &DnsSettings) -> Forwarder {
        Forwarder {
            pools: pools.into_iter().map(|pool| (pool.domain.as_bytes().into(), pool)).collect(),
            force_tcp: settings.force_tcp,
            cache: Mutex::new(Cache::new(settings.cache)),
            flights: Mutex::default(),
        }
    }

    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.pools.values()
    }

    /// The pool with the longest domain that `name` lies in.
    pub fn pool(&self, name: &Domain) -> &Pool {
        suffixes(name.as_bytes()).find_map(|suffix| self.pools.get(suffix)).expect("the root has a pool")
    }

    /// Whether a stub domain inside the cluster domain takes this name from it.
    pub fn is_delegated(&self, name: &Domain, cluster: &Domain) -> bool {
        self.pools.len() > 1 && self.pool(name).domain.as_bytes().len() > cluster.as_bytes().len()
    }

    /// Probes upstreams and frees what is stale. Called twice a second.
    pub fn tend(&self, metrics: &Arc<Metrics>) {
        for peer in self.pools().flat_map(Pool::peers) {
            peer.tend(self.transport(Transport::Udp), metrics);
        }
        let mut cache = self.cache.lock();
        cache.expire(Instant::now());
        metrics.set_cache_entries(&cache);
    }

    fn transport(&self, client: Transport) -> Transport {
        if self.force_tcp { Transport::Tcp } else { client }
    }
}

/// An upstream's answer as a draft, or nothing if none replied.
pub(crate) async fn forward(
    config: &Arc<Config>,
    metrics: &Arc<Metrics>,
    question: &Question,
    transport: Transport,
    permit: Permit,
) -> Option<Vec<u8>> {
    let mut permit = Some(permit);
    let take_off = || {
        let (landed, flight) = watch::channel(None);
        let (config, metrics, question, permit) =
            (config.clone(), metrics.clone(), question.clone(), permit.take());
        // A task of its own, which keeps the permit: others may wait for it after its first client has gone.
        tokio::spawn(async move {
            let forwarder = &config.forwarder;
            let draft =
                forwarder.pool(&question.name).ask(&question, forwarder.transport(transport), &metrics).await;
            if let Some(mut draft) = draft.map(compressed) {
                forwarder.cache.lock().put(&question, &mut draft, Instant::now());
                landed.send_replace(Some(draft));
            }
            forwarder.flights.lock().remove(question.key().as_slice());
            drop(permit);
        });
        flight
    };
    let mut flight = config
        .forwarder
        .flights
        .lock()
        .entry(question.key().as_slice().into())
        .or_insert_with(take_off)
        .clone();
    flight.wait_for(Option::is_some).await.ok()?.clone()
}

/// Some upstreams do not compress names, and an answer that could fit a datagram should.
pub(crate) fn compressed(draft: Vec<u8>) -> Vec<u8> {
    if draft.len() <= wire::PLAIN_UDP_SIZE {
        return draft;
    }
    let again = Message::from_vec(&draft).ok().and_then(|message| message.to_vec().ok());
    again.filter(|again| again.len() < draft.len() && !wire::is_truncated(again)).unwrap_or(draft)
}
