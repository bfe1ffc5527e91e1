//! From a query to its reply, in CoreDNS's order: rewrites, hosts, the cluster, the cache, upstreams.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::RwLock;
use podwire_model::Name;
use tokio::sync::Notify;

use crate::config::Config;
use crate::lookup::{Found, Lookup};
use crate::metrics::{Metrics, Source};
use crate::observer::{self, Hold, Observer};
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
    pub observer: OnceLock<Arc<dyn Observer>>,
    pub metrics: Arc<Metrics>,
    /// Queries that wait for an upstream or for the observer.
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
    rest: Rest,
}

/// What is left to do for a query.
enum Rest {
    /// With where the client's search domain starts in the name, if its search path is to be walked.
    LookUp(Option<usize>),
    /// The reply is finished, and the observer holds it back.
    Wait(Vec<u8>, Source, Hold),
}

impl Resolver {
    pub fn new(config: Config, metrics: Arc<Metrics>) -> Resolver {
        Resolver {
            config: RwLock::new(Arc::new(config)),
            zone: RwLock::default(),
            clients: RwLock::default(),
            observer: OnceLock::new(),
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
        let source = match (known, search_from) {
            (Known::Answer(source), _) => Some(source),
            (Known::Missing, None) => Some(Source::Cluster),
            _ => None,
        };
        let rest = match source {
            Some(source) => match self.finish(&query, client, reply, &[]) {
                Some(hold) => Rest::Wait(reply.clone(), source, hold),
                None => {
                    self.count_reply(&query, source, arrival.time, reply);
                    return None;
                }
            },
            None => Rest::LookUp(search_from),
        };
        reply.clear();
        Some(Box::new(Deferred { query, client, config: config.clone(), arrived: arrival.time, rest }))
    }

    pub async fn complete(&self, mut deferred: Box<Deferred>) -> Vec<u8> {
        let deadline = deferred.arrived + DEADLINE;
        let settled = tokio::select! {
            biased;
            settled = self.settle(&mut deferred) => settled,
            () = self.give_up.notified() => None,
            () = tokio::time::sleep_until(deadline.into()) => None,
        };
        let Deferred { query, arrived, .. } = &*deferred;
        let (reply, source) = settled.unwrap_or_else(|| {
            let (mut reply, source) = failure(&query.question, Rcode::SERVFAIL);
            wire::finish(&mut reply, query);
            (reply, source)
        });
        self.count_reply(query, source, *arrived, &reply);
        reply
    }

    /// The finished reply, once it may leave. Nothing if it may not.
    async fn settle(&self, deferred: &mut Deferred) -> Option<(Vec<u8>, Source)> {
        let Deferred { query, client, config, rest, .. } = deferred;
        let (reply, source, hold) = match std::mem::replace(rest, Rest::LookUp(None)) {
            Rest::Wait(reply, source, hold) => (reply, source, Some(hold)),
            Rest::LookUp(search_from) => {
                let lookup = Lookup { resolver: self, config, client: *client, transport: query.transport };
                let Found { mut message, source, rewritten } = lookup.run(&query.question, search_from).await;
                let hold = self.finish(query, *client, &mut message, &rewritten);
                (message, source, hold)
            }
        };
        if let Some(hold) = hold {
            let _permit = self.waiting.take(*client, config.settings.max_concurrent as usize)?;
            hold.await.ok()?;
        }
        Some((reply, source))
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

    /// Turns the draft into the reply, and shows that to the observer.
    fn finish(
        &self,
        query: &Query,
        client: IpAddr,
        draft: &mut Vec<u8>,
        rewritten: &[Domain],
    ) -> Option<Hold> {
        wire::finish(draft, query);
        let observer = self.observer.get()?;
        let concerns_it = matches!(query.question.rtype, rtype::A | rtype::AAAA)
            && wire::has_answers(draft)
            && self.clients.read().contains_key(&client);
        concerns_it.then(|| observer::tell(&**observer, client, draft, &query.question, rewritten))?
    }

    fn count_reply(&self, query: &Query, source: Source, arrived: Instant, reply: &[u8]) {
        self.metrics.count_rcode(query.objection.unwrap_or(Rcode::of(reply)), source);
        self.metrics.measure_reply(query.transport, reply.len(), arrived.elapsed());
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
