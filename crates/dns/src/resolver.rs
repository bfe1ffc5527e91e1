//! From a query to its reply, in CoreDNS's order: rewrites, hosts, the cluster, the cache, upstreams.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::RwLock;
use podwire_model::Name;
use tokio::sync::Notify;

use crate::config::Config;
use crate::lookup::Lookup;
use crate::metrics::{Metrics, Source};
use crate::quota::Quota;
use crate::wire::{self, Domain, Draft, Query, Question, Rcode, Transport, Unusable, rtype};
use crate::zone::{Outcome, Zone};

/// A client tries again after five seconds, and should hear of a failure before that.
const DEADLINE: Duration = Duration::from_millis(4500);

/// All that the server's thread shares with its owner.
pub(crate) struct Resolver {
    pub config: RwLock<Arc<Config>>,
    pub zone: RwLock<Zone>,
    /// The namespace of each local pod.
    pub clients: RwLock<HashMap<IpAddr, Name>>,
    pub metrics: Arc<Metrics>,
    /// Queries that wait for an upstream.
    pub waiting: Quota,
    pub connections: Quota,
    /// Makes every waiting query fail now.
    pub give_up: Notify,
}

/// What is known about a question without waiting.
pub(crate) enum Known {
    /// The draft is complete.
    Answer(Source),
    /// The draft says that the cluster has no such name.
    Missing,
    /// The draft holds a CNAME to this name.
    Alias(Box<Domain>),
    Nothing,
}

/// Queries that were read together.
pub(crate) struct Arrival {
    pub config: Arc<Config>,
    pub transport: Transport,
    pub time: Instant,
}

/// A query that takes more than one step.
pub(crate) struct Deferred {
    query: Query,
    client: IpAddr,
    config: Arc<Config>,
    arrived: Instant,
    /// Where the client's search domain starts in the name, if its search path is to be walked.
    search_from: Option<usize>,
}

impl Resolver {
    pub fn new(config: Config, metrics: Arc<Metrics>) -> Resolver {
        Resolver {
            config: RwLock::new(Arc::new(config)),
            zone: RwLock::default(),
            clients: RwLock::default(),
            metrics,
            waiting: Quota::default(),
            connections: Quota::default(),
            give_up: Notify::new(),
        }
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.read().clone()
    }

    pub fn arrival(&self, transport: Transport) -> Arrival {
        Arrival { config: self.config(), transport, time: Instant::now() }
    }

    /// Writes the reply, or leaves it empty: then there is none, or [`Resolver::complete`] makes it.
    pub fn respond(
        &self,
        arrival: &Arrival,
        client: IpAddr,
        message: &[u8],
        reply: &mut Vec<u8>,
    ) -> Option<Box<Deferred>> {
        let query = match Query::parse(message, arrival.transport) {
            Ok(query) => query,
            Err(unusable) => {
                unusable.write_reply(reply);
                if let Unusable::Rejected { rcode, .. } = unusable {
                    self.metrics.count_rcode(rcode, Source::Server);
                }
                return None;
            }
        };
        self.metrics.count_request(&query, client);
        let (config, question) = (&arrival.config, &query.question);
        let known = match query.objection.or_else(|| own_probe(config, question)) {
            Some(rcode) => {
                Draft::failure(reply, question, rcode);
                Known::Answer(Source::Server)
            }
            None if config.rewrites.apply(&question.name).is_some() => Known::Nothing,
            None => self.recall(config, question, arrival.time, reply),
        };
        let search_from = match known {
            Known::Missing if config.settings.autopath => self.search_start(config, client, &question.name),
            _ => None,
        };
        match (known, search_from) {
            (Known::Answer(source), _) => self.finish(&query, source, arrival.time, reply),
            (Known::Missing, None) => self.finish(&query, Source::Cluster, arrival.time, reply),
            _ => {
                reply.clear();
                return Some(Box::new(Deferred {
                    query,
                    client,
                    config: config.clone(),
                    arrived: arrival.time,
                    search_from,
                }));
            }
        }
        None
    }

    pub async fn complete(&self, deferred: Box<Deferred>) -> Vec<u8> {
        let Deferred { query, client, config, arrived, search_from } = &*deferred;
        let lookup = Lookup { resolver: self, config, client: *client, transport: query.transport };
        let found = tokio::select! {
            biased;
            found = lookup.run(&query.question, *search_from) => Ok(found),
            () = self.give_up.notified() => Err(()),
            () = tokio::time::sleep_until((*arrived + DEADLINE).into()) => Err(()),
        };
        let (mut reply, source) = found.unwrap_or_else(|()| failure(&query.question, Rcode::SERVFAIL));
        self.finish(query, source, *arrived, &mut reply);
        reply
    }

    /// Drafts the answer if it is in memory. Rewrites are the caller's business.
    pub fn recall(&self, config: &Config, question: &Question, now: Instant, out: &mut Vec<u8>) -> Known {
        if config.hosts.answer(question, config.settings.ttl, out) {
            return Known::Answer(Source::Hosts);
        }
        if let Some(offset) = question.name.offset_of(&config.domain)
            && !config.forwarder.is_delegated(&question.name, &config.domain)
        {
            return match self.zone.read().answer(config, question, offset, out) {
                Outcome::Exists => Known::Answer(Source::Cluster),
                Outcome::Missing => Known::Missing,
                Outcome::Alias(target) => Known::Alias(target),
            };
        }
        if question.rtype == rtype::PTR
            && let Some(address) = question.name.reverse_address()
            && self.zone.read().answer_reverse(config, question, address, out)
        {
            return Known::Answer(Source::Cluster);
        }
        match config.forwarder.cache.lock().get(question, now, out) {
            Some(kind) => {
                self.metrics.count_cache_hit(kind);
                Known::Answer(Source::Cache)
            }
            None => Known::Nothing,
        }
    }

    /// Where `<namespace>.svc.<zone>` starts in the name, if that is the client's first search domain.
    fn search_start(&self, config: &Config, client: IpAddr, name: &Domain) -> Option<usize> {
        let first = config.domain.child(&[self.clients.read().get(&client)?, "svc"])?;
        name.offset_of(&first).filter(|&offset| offset > 0)
    }

    fn finish(&self, query: &Query, source: Source, arrived: Instant, draft: &mut Vec<u8>) {
        wire::finish(draft, query);
        self.metrics.count_rcode(query.objection.unwrap_or(Rcode::of(draft)), source);
        self.metrics.measure_reply(query.transport, draft.len(), arrived.elapsed());
    }
}

/// A loop probe that has come back to us goes no further.
fn own_probe(config: &Config, question: &Question) -> Option<Rcode> {
    let name = &question.name;
    let ours = question.rtype == rtype::HINFO
        && config.forwarder.pool(name).peers().iter().any(|peer| peer.recognise(name));
    ours.then_some(Rcode::SERVFAIL)
}

pub(crate) fn failure(question: &Question, rcode: Rcode) -> (Vec<u8>, Source) {
    let mut draft = Vec::new();
    Draft::failure(&mut draft, question, rcode);
    (draft, Source::Server)
}
