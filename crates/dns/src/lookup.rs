//! Answers that take several steps: upstreams, rewrites, aliases and the search path.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{Name, RData, Record};
use hickory_proto::serialize::binary::BinDecodable;

use crate::config::Config;
use crate::forward::forward;
use crate::metrics::Source;
use crate::resolver::{Known, Resolver, failure};
use crate::wire::{Domain, Question, Rcode, Transport};

const MAX_ALIASES: usize = 10;
/// After this long, the client is left to walk its search path by itself.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Lookup<'a> {
    pub resolver: &'a Resolver,
    pub config: &'a Arc<Config>,
    pub client: IpAddr,
    pub transport: Transport,
}

/// The answer about one name, taken as it is.
struct Step {
    draft: Vec<u8>,
    source: Source,
    alias: Option<Box<Domain>>,
}

/// The answer to the client's question.
pub(crate) struct Found<M = Vec<u8>> {
    pub message: M,
    pub source: Source,
    /// What rewrites had looked up instead, which the message does not show.
    pub rewritten: Vec<Domain>,
}

impl Found {
    pub fn plain((message, source): (Vec<u8>, Source)) -> Found {
        Found { message, source, rewritten: Vec::new() }
    }
}

impl Lookup<'_> {
    /// The draft of the answer. Rarer paths are boxed, so that a query that only waits is small.
    pub async fn run(&self, question: &Question, search_from: Option<usize>) -> Found {
        if let Some(offset) = search_from
            && let Ok(Some(found)) =
                tokio::time::timeout(SEARCH_TIMEOUT, Box::pin(self.search(question, offset))).await
            && let Some(found) = encode(found, question)
        {
            return found;
        }
        if self.config.rewrites.apply(&question.name).is_none()
            && let Step { draft, source, alias: None } = self.step(question).await
        {
            return Found::plain((draft, source));
        }
        let found = Box::pin(self.follow(question)).await.and_then(|found| encode(found, question));
        found.unwrap_or_else(|| Found::plain(failure(question, Rcode::SERVFAIL)))
    }

    async fn step(&self, question: &Question) -> Step {
        let mut draft = Vec::new();
        let ((draft, source), alias) =
            match self.resolver.recall(self.config, question, Instant::now(), &mut draft) {
                Known::Answer(source) => ((draft, source), None),
                Known::Missing => ((draft, Source::Cluster), None),
                Known::Alias(target) => ((draft, Source::Cluster), Some(target)),
                Known::Nothing => (self.ask_upstream(question).await, None),
            };
        Step { draft, source, alias }
    }

    async fn ask_upstream(&self, question: &Question) -> (Vec<u8>, Source) {
        let Resolver { metrics, waiting, .. } = self.resolver;
        metrics.count_cache_miss();
        let Some(permit) = waiting.take(self.client, self.config.settings.max_concurrent as usize) else {
            metrics.upstreams.rejected.inc();
            return failure(question, Rcode::REFUSED);
        };
        match forward(self.config, metrics, question, self.transport, permit).await {
            Some(draft) => (draft, Source::Upstream),
            None => failure(question, Rcode::SERVFAIL),
        }
    }

    /// Applies rewrites and follows the cluster's aliases. Nothing if they go round in a circle.
    async fn follow(&self, question: &Question) -> Option<Found<Message>> {
        let (mut aliases, mut rewritten) = (Vec::new(), Vec::new());
        let mut name = question.name.clone();
        for _ in 0..=MAX_ALIASES {
            let asked = question.about(self.config.rewrites.apply(&name).unwrap_or_else(|| name.clone()));
            if asked.name != name {
                rewritten.push(asked.name.clone());
            }
            let step = self.step(&asked).await;
            let mut message = Message::from_vec(&step.draft).ok()?;
            // Resolvers throw away records about a name that they did not ask for.
            let (actual, expected) = (to_name(&asked.name)?, to_name(&name)?);
            for record in message.answers.iter_mut().filter(|record| record.name == actual) {
                record.name = expected.clone();
            }
            match step.alias {
                Some(target) => name = *target,
                None if aliases.is_empty() => return Some(Found { message, source: step.source, rewritten }),
                None => {
                    return Some(Found {
                        message: behind(aliases, message),
                        source: Source::Cluster,
                        rewritten,
                    });
                }
            }
            aliases.append(&mut message.answers);
        }
        None
    }

    /// Tries the rest of the client's search path, and answers with an alias to the first name that
    /// exists. A failure ends the walk, since a later name might then be the wrong one.
    async fn search(&self, question: &Question, offset: usize) -> Option<Found<Message>> {
        if !self.resolver.zone.read().synced {
            return None;
        }
        for suffix in &self.config.search_path {
            let Some(candidate) = question.name.with_suffix(offset, suffix) else { continue };
            let Found { message, rewritten, .. } = self.follow(&question.about(candidate.clone())).await?;
            match message.metadata.response_code {
                ResponseCode::NXDomain => {}
                ResponseCode::NoError => {
                    let ttl = message
                        .answers
                        .iter()
                        .map(|record| record.ttl)
                        .fold(self.config.settings.ttl, u32::min);
                    let target = RData::CNAME(CNAME(to_name(&candidate)?));
                    let alias = Record::from_rdata(to_name(&question.name)?, ttl, target);
                    let message = behind(vec![alias], message);
                    return Some(Found { message, source: Source::Autopath, rewritten });
                }
                _ => return None,
            }
        }
        None
    }
}

/// Puts aliases of ours in front of the answer about their target.
fn behind(aliases: Vec<Record>, mut message: Message) -> Message {
    message.answers.splice(..0, aliases);
    message.metadata.authoritative = true;
    // The name that was asked about exists, whatever its target does.
    if message.metadata.response_code == ResponseCode::NXDomain {
        message.metadata.response_code = ResponseCode::NoError;
    }
    message
}

/// The message as a draft about `question`.
fn encode(found: Found<Message>, question: &Question) -> Option<Found> {
    let Found { mut message, source, rewritten } = found;
    message.queries.first_mut()?.name = to_name(&question.name)?;
    // No signature covers what we have put together.
    message.metadata.authentic_data = false;
    Some(Found { message: message.to_vec().ok()?, source, rewritten })
}

fn to_name(domain: &Domain) -> Option<Name> {
    Name::from_bytes(domain.as_bytes()).ok()
}
