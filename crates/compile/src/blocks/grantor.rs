//! The controller's side: which PodBlocks to create and delete. Each step is safe however late it lands.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use podwire_model::blocks::{CLAIM_ANNOTATION, Claim, MAX_BLOCKS_PER_NODE, PodBlock};
use podwire_model::cluster::{Change, Node, Object};
use podwire_model::settings::Settings;
use podwire_model::{Family, Kind, Name, ObjectName, ObjectRef, Problem};

use super::map::BlockMap;
use super::problem;
use super::space::Taken;
use crate::cluster::Cluster;

/// A step whose outcome the watch has not shown by then is taken again.
const RETRY: Duration = Duration::from_secs(5);
/// How much longer a grant that succeeded is waited for. A stuck watch must not drain the pool.
const WATCH_LAG: Duration = Duration::from_secs(120);
/// For a deleted Node's pods to end, or for the Node to register again.
const LEAST_GRACE: Duration = Duration::from_secs(20);
/// So that the view is brought up to date between rounds.
const STEPS_PER_ROUND: usize = 32;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// Create the PodBlock, with its finalizer.
    Grant { node: Name, pool: Name, range: IpNet },
    /// Its node has returned it: delete it, finalizer and all.
    Release(PodBlock),
    /// Its Node is gone: the same, if the API server confirms that there is no such Node.
    Reclaim(PodBlock),
}

#[derive(Debug, Default)]
pub struct Round {
    pub steps: Vec<Step>,
    /// Why nodes get no block.
    pub problems: Vec<Problem>,
    /// When another is due, if nothing changes.
    pub again: Option<Duration>,
}

#[derive(Debug)]
struct Promise {
    /// Absent once it is known that the name is another's.
    to: Option<(Name, Name)>,
    until: Instant,
}

#[derive(Debug)]
pub struct Grantor {
    settings: Settings,
    cluster: Cluster,
    /// Avoided too, as a cluster may not say what its Service ranges are.
    service_addresses: BTreeMap<ObjectName, Vec<IpAddr>>,
    /// Blocks that were granted, to a node from a pool, and have not shown yet.
    promised: BTreeMap<IpNet, Promise>,
    /// By UID: when a block was last deleted.
    deleted: BTreeMap<Name, Instant>,
    /// By UID: since when a block has been seen without its Node.
    orphaned: BTreeMap<Name, Instant>,
    /// By a pool's range: the block granted last. A returned one is then the last to be used again.
    cursors: BTreeMap<IpNet, IpNet>,
}

impl Grantor {
    pub fn new(settings: &Settings) -> Grantor {
        let mut cluster = Cluster::default();
        cluster.network_changed = true;
        Grantor {
            settings: settings.clone(),
            cluster,
            service_addresses: BTreeMap::new(),
            promised: BTreeMap::new(),
            deleted: BTreeMap::new(),
            orphaned: BTreeMap::new(),
            cursors: BTreeMap::new(),
        }
    }

    /// As of the last round.
    pub fn map(&self) -> &BlockMap {
        &self.cluster.block_map
    }

    /// Says whether a round is due.
    pub fn apply(&mut self, change: Change) -> bool {
        let (ObjectRef { kind, name }, object) = match change {
            Change::Put(object) => (object.reference(), Some(object)),
            Change::Remove(reference) => (reference, None),
            Change::Problems(..) => return false,
        };
        if let Some(Object::PodBlock(block)) = &object {
            self.promised.remove(&block.range);
        }
        match (object, kind) {
            (Some(Object::Service(service)), _) => {
                self.service_addresses.insert(name, [service.cluster_ips, service.balancer_ips].concat());
            }
            (None, Kind::Service) => _ = self.service_addresses.remove(&name),
            (object, _) => self.cluster.set_network(kind, name.name, object),
        }
        self.cluster.network_changed
    }

    pub fn was_granted(&mut self, range: IpNet) {
        self.promised.entry(range).and_modify(|promise| promise.until += WATCH_LAG);
    }

    /// A grant failed because a PodBlock of that name exists.
    pub fn was_taken(&mut self, range: IpNet) {
        self.promised.entry(range).and_modify(|promise| promise.to = None);
    }

    /// With a `stale` view no Node counts as gone.
    pub fn round(&mut self, now: Instant, stale: bool) -> Round {
        if std::mem::take(&mut self.cluster.network_changed) {
            self.cluster.map_blocks(&self.settings);
        }
        self.promised.retain(|_, promise| now < promise.until);
        self.deleted.retain(|_, since| now - *since < RETRY);
        let mut round = Round::default();
        let mut claims = BTreeMap::new();
        for node in self.cluster.nodes.values() {
            match Claim::of(node) {
                Ok(claim) if claim.is_empty() => {}
                Ok(claim) => _ = claims.insert(node.name.clone(), claim),
                Err(fault) => round.problems.push(unreadable(node, &fault)),
            }
        }
        self.grant(&claims, now, &mut round);
        self.take_back(&claims, now, stale, &mut round);

        let waits = !(self.promised.is_empty() && self.deleted.is_empty() && self.orphaned.is_empty());
        round.again = match round.steps.len() {
            STEPS_PER_ROUND.. => Some(Duration::ZERO),
            _ => waits.then_some(Duration::from_secs(1)),
        };
        round
    }

    fn grant(&mut self, claims: &BTreeMap<Name, Claim>, now: Instant, round: &mut Round) {
        if claims.values().all(|claim| claim.wants.is_empty() && claim.lost.is_empty()) {
            return;
        }
        let map = &self.cluster.block_map;
        let services = self.service_addresses.values().flatten().map(|&address| IpNet::from(address));
        let mut taken = map.taken.with(services.chain(self.promised.keys().copied()));
        let promised = &mut self.promised;
        let mut grant =
            |node: &Name, pool: &Name, range, taken: &mut Taken, promised: &mut BTreeMap<_, Promise>| {
                let coming = promised.values().filter(|it| it.to.as_ref().is_some_and(|(to, _)| to == node));
                let has_room = map.blocks_of(node).len() + coming.count() < MAX_BLOCKS_PER_NODE;
                let goes = has_room && round.steps.len() < STEPS_PER_ROUND;
                if goes {
                    round.steps.push(Step::Grant { node: node.clone(), pool: pool.clone(), range });
                    promised.insert(
                        range,
                        Promise { to: Some((node.clone(), pool.clone())), until: now + RETRY },
                    );
                    *taken = taken.with([range]);
                }
                goes
            };

        // Before anyone else can get them.
        for (node, &lost) in claims.iter().flat_map(|(node, it)| it.lost.iter().map(move |lost| (node, lost)))
        {
            if let Some((pool, range)) = map.block_at(lost.addr()).filter(|&(_, range)| taken.is_free(range))
            {
                grant(node, pool, range, &mut taken, promised);
            }
        }
        // The last blocks of a pool go to the nodes that have least.
        let mut claims = Vec::from_iter(claims);
        claims.sort_by_key(|(node, _)| self.cluster.nodes[*node].pod_ranges.len());
        for (node, claim) in claims {
            for want in &claim.wants {
                let is_coming = |(&range, promise): (&IpNet, &Promise)| {
                    Family::of_range(range) == want.family
                        && promise
                            .to
                            .as_ref()
                            .is_some_and(|(to, pool)| to == node && want.pools.contains(pool))
                };
                if map.in_use(node, want.family, &want.pools, &claim.returns) >= want.blocks
                    || promised.iter().any(is_coming)
                {
                    continue;
                }
                round.problems.extend(map.obstacle(node, want.family, &want.pools, &taken));
                let free = map.ranges_in(want.family, &want.pools).find_map(|(pool, range, prefix)| {
                    Some((pool, range, taken.next_free(range, prefix, self.cursors.get(&range).copied())?))
                });
                if let Some((pool, range, block)) = free
                    && grant(node, pool, block, &mut taken, promised)
                {
                    self.cursors.insert(range, block);
                }
            }
        }
    }

    fn take_back(&mut self, claims: &BTreeMap<Name, Claim>, now: Instant, stale: bool, round: &mut Round) {
        let grace = Duration::from_secs(2 * u64::from(self.settings.pod_pools.idle_seconds)).max(LEAST_GRACE);
        let orphaned_before = std::mem::take(&mut self.orphaned);
        for block in self.cluster.block_map.blocks().iter().map(|held| &held.block) {
            let step = if claims.get(&block.node).is_some_and(|claim| claim.returns.contains(&block.uid)) {
                Step::Release
            } else if stale || self.cluster.nodes.contains_key(&block.node) {
                continue;
            } else {
                let since = orphaned_before.get(&block.uid).copied().unwrap_or(now);
                self.orphaned.insert(block.uid.clone(), since);
                if now - since < grace {
                    continue;
                }
                Step::Reclaim
            };
            if round.steps.len() < STEPS_PER_ROUND && !self.deleted.contains_key(&block.uid) {
                self.deleted.insert(block.uid.clone(), now);
                round.steps.push(step(block.clone()));
            }
        }
    }
}

fn unreadable(node: &Node, fault: &str) -> Problem {
    let cause =
        format!("the annotation {CLAIM_ANNOTATION} {fault}, so the node neither gets nor returns blocks");
    let fix =
        "remove it, as the node's agent writes it anew, or upgrade the controller to the agent's version";
    problem(Kind::Node, &node.name, "InvalidClaim", cause, fix)
}
