//! The servers that are asked about outside names.

mod exchange;
mod peer;

use std::sync::Arc;
use std::time::{Duration, Instant};

use podwire_model::dns::{Upstream, UpstreamOrder};
use rand::seq::SliceRandom;

pub(crate) use peer::Peer;
use peer::State;

use crate::metrics::Metrics;
use crate::wire::{Domain, Question, Transport};

pub(crate) const MAX_UPSTREAMS: usize = 15;
/// No further upstream is tried after this long, since a client gives up after five seconds.
const PATIENCE: Duration = Duration::from_secs(3);

/// The upstreams of one domain.
pub(crate) struct Pool {
    pub domain: Domain,
    peers: Vec<Arc<Peer>>,
    order: UpstreamOrder,
    /// Where the user named these servers.
    origin: String,
}

impl Pool {
    pub fn new(domain: Domain, servers: &[Upstream], order: UpstreamOrder, origin: String) -> Pool {
        let peers = servers.iter().map(|server| Arc::new(Peer::new(server.0, domain.clone()))).collect();
        Pool { domain, peers, order, origin }
    }

    pub fn peers(&self) -> &[Arc<Peer>] {
        &self.peers
    }

    /// The first reply that any upstream gives, as a draft.
    pub async fn ask(&self, question: &Question, transport: Transport, metrics: &Metrics) -> Option<Vec<u8>> {
        let started = Instant::now();
        let mut peers = self.in_state(State::Up);
        if peers.is_empty() {
            // The health checks may be what is wrong.
            peers = self.in_state(State::Down);
            peers.shuffle(&mut rand::rng());
            peers.truncate(1);
            metrics.upstreams.all_down.inc();
        } else if self.order == UpstreamOrder::Random {
            peers.shuffle(&mut rand::rng());
        }
        // A lone upstream gets a second chance, since datagrams get lost.
        for peer in peers.iter().cycle().take(peers.len().max(2)) {
            if started.elapsed() > PATIENCE {
                break;
            }
            if let Some(draft) = peer.ask(question, transport, metrics).await {
                return Some(draft);
            }
        }
        None
    }

    fn in_state(&self, state: State) -> Vec<&Peer> {
        self.peers.iter().map(Arc::as_ref).filter(|peer| peer.state() == state).collect()
    }

    /// Loops, and having no upstream that answers. One silent upstream among several is no fault.
    pub fn faults(&self) -> Vec<String> {
        let origin = &self.origin;
        let (names, setting) = match self.domain == Domain::root() {
            true => ("outside names".into(), "dns.upstreams"),
            false => (format!("names under {}", self.domain), "dns.stubDomains"),
        };
        let stranded = self.in_state(State::Up).is_empty();
        let effect = if stranded { format!("{names} fail") } else { "it is not used".into() };
        let fault = |peer: &Arc<Peer>| {
            let cause = match peer.state() {
                State::Own => "is cluster DNS itself, which would be a loop",
                State::Looping => "sends queries back to cluster DNS, which is a loop",
                State::Down if stranded => "does not answer",
                State::Down | State::Up => return None,
            };
            let server = Upstream(peer.address);
            Some(format!(
                "the DNS upstream {server} (from {origin}) {cause}, so {effect}; name a working outside resolver in {setting}"
            ))
        };
        self.peers.iter().filter_map(fault).collect()
    }
}
