//! One upstream, and whether it is fit to be asked.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use podwire_model::dns::DNS_PORT;
use tokio::time::timeout;

use super::exchange::{self, Connections};
use crate::metrics::Metrics;
use crate::wire::{self, Domain, Edns, Question, Rcode, Transport, rtype};

const READ_TIMEOUT: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const FAILURES_UNTIL_DOWN: u32 = 2;
/// How soon a loop is looked for again, while there is one or the upstream fails.
const LOOP_RECHECK: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Up,
    Down,
    /// One of this server's own addresses.
    Own,
    /// A query sent to it came back to us.
    Looping,
}

pub(crate) struct Peer {
    pub(super) address: SocketAddr,
    /// The domain that it is asked about.
    domain: Domain,
    health: Mutex<Health>,
    connections: Connections,
}

#[derive(Default)]
struct Health {
    own: bool,
    looping: bool,
    /// A query failed, and nothing has been heard since.
    suspect: bool,
    failed_probes: u32,
    probing: bool,
    loop_checked: Option<Instant>,
    /// The name in the latest loop probe, until it comes back.
    marker: Option<Domain>,
}

impl Peer {
    pub fn new(address: SocketAddr, domain: Domain) -> Peer {
        Peer { address, domain, health: Mutex::default(), connections: Connections::default() }
    }

    pub(super) fn state(&self) -> State {
        match *self.health.lock() {
            Health { own: true, .. } => State::Own,
            Health { looping: true, .. } => State::Looping,
            Health { failed_probes: FAILURES_UNTIL_DOWN.., .. } => State::Down,
            _ => State::Up,
        }
    }

    pub fn set_own_addresses(&self, own: &[IpAddr]) {
        let mut health = self.health.lock();
        health.own = self.address.port() == DNS_PORT && own.contains(&self.address.ip().to_canonical());
        // A new address may close a circle.
        health.loop_checked = None;
    }

    /// Tells whether `name` is this upstream's loop probe, and draws the conclusion.
    pub fn recognise(&self, name: &Domain) -> bool {
        let mut health = self.health.lock();
        let ours = health.marker.take_if(|marker| marker == name).is_some();
        health.looping |= ours;
        ours
    }

    pub(super) async fn ask(
        &self,
        question: &Question,
        transport: Transport,
        metrics: &Metrics,
    ) -> Option<Vec<u8>> {
        let started = Instant::now();
        let mut draft = self.exchange(question, transport, READ_TIMEOUT).await;
        if transport == Transport::Udp && draft.as_deref().is_some_and(wire::is_truncated) {
            // The client may have room for more than we offered, or be unable to use TCP.
            draft = self.exchange(question, Transport::Tcp, READ_TIMEOUT).await.or(draft);
        }
        metrics.upstreams.count(self.address, draft.as_deref().map(Rcode::of), started.elapsed());
        self.health.lock().heard(draft.is_some());
        draft
    }

    async fn exchange(&self, question: &Question, transport: Transport, limit: Duration) -> Option<Vec<u8>> {
        let outcome = timeout(limit, self.negotiate(question, transport)).await;
        outcome.ok()?.inspect_err(|error| tracing::debug!(upstream = %self.address, %error, "no reply")).ok()
    }

    /// A server that does not know EDNS answers FORMERR, and is asked once more without it (RFC 6891, 7).
    async fn negotiate(&self, question: &Question, transport: Transport) -> io::Result<Vec<u8>> {
        let mut edns = Edns::Offered;
        loop {
            let draft = match transport {
                Transport::Udp => exchange::over_udp(self.address, question, edns).await?,
                // Boxed, so that the many queries that wait on UDP are small.
                Transport::Tcp => Box::pin(self.connections.ask(self.address, question, edns)).await?,
            };
            if Rcode::of(&draft) != Rcode::FORMERR || edns == Edns::Omitted {
                return Ok(draft);
            }
            edns = Edns::Omitted;
        }
    }

    /// Starts whatever probes are due. Called twice a second.
    pub fn tend(self: &Arc<Peer>, transport: Transport, metrics: &Arc<Metrics>) {
        self.connections.close_idle();
        let mut health = self.health.lock();
        if health.own {
            return;
        }
        let in_doubt = health.looping || health.suspect;
        if health.loop_checked.is_none_or(|checked| in_doubt && checked.elapsed() > LOOP_RECHECK) {
            health.loop_checked = Some(Instant::now());
            tokio::spawn(self.clone().probe_for_loop(transport));
        }
        if health.suspect && !health.looping && !health.probing {
            health.probing = true;
            tokio::spawn(self.clone().probe_health(transport, metrics.clone()));
        }
    }

    async fn probe_health(self: Arc<Peer>, transport: Transport, metrics: Arc<Metrics>) {
        // Any reply will do: a server for one domain may well refuse this.
        let question = Question::new(Domain::root(), rtype::NS);
        let replied = self.exchange(&question, transport, PROBE_TIMEOUT).await.is_some();
        let mut health = self.health.lock();
        health.probing = false;
        health.heard(replied);
        if !replied {
            health.failed_probes = health.failed_probes.saturating_add(1);
            metrics.upstreams.count_failed_probe(self.address);
        }
    }

    /// Asks about a name that nobody else could think of, and sees whether we are asked the same.
    async fn probe_for_loop(self: Arc<Peer>, transport: Transport) {
        let Some(name) = self.domain.child(&[&format!("podwire-loop-{:016x}", rand::random::<u64>())]) else {
            return;
        };
        self.health.lock().marker = Some(name.clone());
        let replied = self
            .exchange(&Question::new(name.clone(), rtype::HINFO), transport, READ_TIMEOUT)
            .await
            .is_some();
        let mut health = self.health.lock();
        if health.marker == Some(name) {
            health.looping = false;
            health.heard(replied);
        }
    }
}

impl Health {
    fn heard(&mut self, replied: bool) {
        self.suspect = !replied;
        if replied {
            self.failed_probes = 0;
        }
    }
}
