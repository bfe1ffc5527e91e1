//! Writes the allocator's decisions into the Services' status.

use std::collections::BTreeMap;
use std::time::Duration;

use podwire_compile::allocate::{Allocator, Clerk, Usage, Write};
use podwire_model::cluster::Change;
use podwire_model::settings::Settings;
use podwire_model::{Kind, ObjectName, ObjectRef, Problem};
use podwire_source::api::status::BalancerStatus;
use podwire_source::api::{self, Api, Error};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::term::Term;

const WRITES_AT_ONCE: usize = 32;
/// How often to look whether writes have been answered.
const GLANCE: Duration = Duration::from_millis(200);

pub struct Addresses {
    allocator: Allocator,
    clerk: Clerk,
    began: Instant,
    /// Nobody waits for them, so a Service whose writes hang delays no other. They end with the term.
    writes: JoinSet<(Write, api::Result<()>)>,
    /// The last write to each Service, if it was refused.
    refused: BTreeMap<ObjectName, Problem>,
    usage: BTreeMap<ObjectName, Usage>,
}

impl Addresses {
    pub fn new(settings: &Settings) -> Addresses {
        Addresses {
            allocator: Allocator::of(settings),
            clerk: Clerk::default(),
            began: Instant::now(),
            writes: JoinSet::new(),
            refused: BTreeMap::new(),
            usage: BTreeMap::new(),
        }
    }

    pub fn apply(&mut self, change: Change) -> bool {
        self.allocator.apply(change)
    }

    pub fn usage(&self, pool: &ObjectName) -> Option<Usage> {
        self.usage.get(pool).copied()
    }

    pub fn act(&mut self, term: &Term, stale: bool) -> Option<Duration> {
        while let Some(Ok((write, outcome))) = self.writes.try_join_next() {
            self.tell(term, write, outcome);
        }
        let now = self.began.elapsed();
        let round = self.clerk.round(&self.allocator, now, stale, WRITES_AT_ONCE - self.writes.len());
        for write in round.writes {
            self.writes.spawn(send(term.api.clone(), term.id.clone(), write));
        }
        self.usage = round.usage;
        self.refused.retain(|service, _| self.clerk.is_writing(service));
        term.warn("addresses", round.problems.into_iter().chain(self.refused.values().cloned()).collect());
        let glance = (!self.writes.is_empty()).then_some(GLANCE);
        round.next.map(|next| next.saturating_sub(now)).into_iter().chain(glance).min()
    }

    fn tell(&mut self, term: &Term, write: Write, outcome: api::Result<()>) {
        let object = ObjectRef { kind: Kind::Service, name: write.service.clone() };
        match (outcome, write.addresses, write.pool) {
            (Ok(()), Some(addresses), Some(pool)) => {
                let addresses: Vec<String> = addresses.iter().map(ToString::to_string).collect();
                term.inform(
                    object,
                    "IPAllocated",
                    format!("has {} from the pool {pool}", addresses.join(" and ")),
                );
            }
            (Ok(()), ..) => {}
            // It has changed or gone meanwhile, and the watch is about to say so.
            (Err(error), ..) if matches!(error.code(), Some(404 | 409)) => {}
            (Err(error @ (Error::Forbidden(_) | Error::Refused { .. })), ..) => {
                let fix = "let the controller write the Service's status; it keeps trying".into();
                let problem =
                    Problem { object, reason: "StatusRefused".into(), cause: error.to_string(), fix };
                self.refused.insert(write.service, problem);
            }
            (Err(error), ..) => tracing::warn!("{object}: its status may not be written: {error}"),
        }
    }
}

async fn send(api: Api, term: String, write: Write) -> (Write, api::Result<()>) {
    let status = BalancerStatus {
        version: &write.version,
        addresses: write.addresses.as_deref(),
        pool: write.pool.as_deref(),
        term: write.fence.then_some(&term),
    };
    let outcome = api.set_balancer_status(&write.service, status).await;
    (write, outcome)
}
