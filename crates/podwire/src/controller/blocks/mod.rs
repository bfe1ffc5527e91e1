//! The duty of pod pools: nodes get and return blocks, as the compiler's `Grantor` decides.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use podwire_compile::blocks::{Grantor, Step, Usage};
use podwire_model::cluster::{Change, Object};
use podwire_model::settings::Settings;
use podwire_model::{Family, Kind, ObjectRef, Printable, Problem};
use podwire_source::api::{self, Api, Scope};
use serde_json::{Value, json};

use super::conditions::Conditions;
use super::duty::Duty;
use super::term::Term;

/// One slow write must not keep other nodes waiting for long.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Blocks {
    grantor: Grantor,
    /// Every PodPool, usable or not, with what the source refused in it.
    pools: BTreeMap<ObjectRef, Vec<Problem>>,
    conditions: Conditions,
}

impl Blocks {
    pub fn new(settings: &Settings) -> Blocks {
        Blocks { grantor: Grantor::new(settings), pools: BTreeMap::new(), conditions: Conditions::default() }
    }

    /// Says whether the change is to a pool.
    fn read(&mut self, change: &Change) -> bool {
        let pool = match change {
            Change::Put(object @ Object::PodPool(_)) => {
                self.pools.entry(object.reference()).or_default();
                object.reference()
            }
            Change::Remove(pool) if pool.kind == Kind::PodPool => {
                self.pools.remove(pool);
                pool.clone()
            }
            Change::Problems(pool, problems) if pool.kind == Kind::PodPool => {
                self.pools.insert(pool.clone(), problems.clone());
                pool.clone()
            }
            _ => return false,
        };
        self.conditions.touch(&pool);
        true
    }

    fn judge_pools(&mut self) {
        let map = self.grantor.map();
        let usage = map.usage();
        self.conditions.retain(|pool| self.pools.contains_key(pool));
        for (pool, refused) in &self.pools {
            let found = map.problems().iter().filter(|problem| problem.object == *pool);
            let problems: Vec<_> = refused.iter().chain(found).cloned().collect();
            let is_shadowed = problems.iter().any(|problem| problem.reason == "NameTaken");
            let of = |family| {
                usage.iter().find(|it| it.pool == pool.name.name && it.family == family && !is_shadowed)
            };
            self.conditions.set(pool.clone(), &problems, counts(Family::BOTH.map(of)));
        }
    }
}

impl Duty for Blocks {
    fn scope(&self) -> Scope {
        Scope { services: true, without_slices: true, pod_pools: true, ..Scope::default() }
    }

    fn apply(&mut self, change: Change) -> bool {
        self.read(&change) | self.grantor.apply(change)
    }

    async fn act(&mut self, term: &Term, stale: bool) -> Option<Duration> {
        let round = self.grantor.round(Instant::now(), stale);
        term.warn("blocks", round.problems);
        let writes = round.steps.iter().map(|step| tokio::time::timeout(PATIENCE, take(step, &term.api)));
        for (step, outcome) in round.steps.iter().zip(join_all(writes).await) {
            match (outcome, step) {
                (Ok(Ok(true)), _) => {
                    tracing::info!("{}", describe(step));
                    if let Step::Grant { range, .. } = step {
                        self.grantor.was_granted(*range);
                    }
                }
                (Ok(Ok(false)), Step::Grant { range, .. }) => self.grantor.was_taken(*range),
                (Ok(Ok(false)), _) => {}
                (Ok(Err(error)), _) => tracing::warn!("not yet done: {}: {error}", describe(step)),
                (Err(_), _) => tracing::warn!("not yet done: {}: no answer in {PATIENCE:?}", describe(step)),
            }
        }
        self.judge_pools();
        self.conditions.write(term).await.into_iter().chain(round.again).min()
    }
}

/// False if the API server knows better than the view.
async fn take(step: &Step, api: &Api) -> api::Result<bool> {
    match step {
        Step::Grant { node, pool, range } => api.create_block(node, pool, *range).await,
        Step::Reclaim(block) if api.has_node(&block.node).await? => Ok(false),
        Step::Release(block) | Step::Reclaim(block) => api.release_block(block).await.map(|()| true),
    }
}

fn describe(step: &Step) -> String {
    let text = match step {
        Step::Grant { node, pool, range } => format!("Node {node} gets {range} of PodPool {pool}"),
        Step::Release(block) => format!("Node {} returns {}", block.node, block.range),
        Step::Reclaim(block) => format!("{} is free again, as Node {} is gone", block.range, block.node),
    };
    Printable(&text).to_string()
}

/// In blocks. Null takes a count out of the status.
fn counts([v4, v6]: [Option<&Usage>; 2]) -> Value {
    // The API server's numbers pass through floating point.
    let count = |blocks: u128| blocks.min((1 << 53) - 1) as u64;
    json!({
        "heldIPv4": v4.map(|usage| count(usage.held)),
        "freeIPv4": v4.map(|usage| count(usage.free)),
        "heldIPv6": v6.map(|usage| count(usage.held)),
        "freeIPv6": v6.map(|usage| count(usage.free)),
    })
}
