//! What each block is good for, given all other ranges of the cluster.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use podwire_model::addr::{gateway, overlap};
use podwire_model::blocks::{BlockSize, PodBlock, PodPool, unfit_for_pods};
use podwire_model::cluster::Node;
use podwire_model::{Family, Kind, Name, Problem};

use super::pools::{self, Pool};
use super::problem;
use super::space::Taken;

/// An object gets its time of creation before it is stored, and a request may take a minute. So only a
/// block that is younger by more than this is sure to have come later.
const DOUBT_SECONDS: i64 = 120;
const RETURNS: &str = "its node returns it once it is empty, so delete any pod that has an address of it";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// Routed, and new pods get its addresses.
    Open,
    /// Routed for the pods that it has: it is deleted, in no pool, older than its Node, or has a rival of
    /// about its age.
    Draining,
    /// Not routed.
    Refused,
}

#[derive(Debug, Clone)]
pub struct Held {
    pub block: PodBlock,
    /// The pool that has its range now.
    pub pool: Option<Name>,
    pub standing: Standing,
}

#[derive(Debug, Default, Clone)]
pub struct BlockMap {
    pub(super) pools: Vec<Pool>,
    /// By node, then oldest first.
    blocks: Vec<Held>,
    /// podCIDRs that overlap a block which is older than their Node.
    displaced: BTreeSet<(Name, IpNet)>,
    /// What no new block may overlap.
    pub(super) taken: Taken,
    pub(super) problems: Vec<Problem>,
}

#[derive(Clone, Copy)]
enum Owner<'a> {
    PodCidr(&'a Node),
    Address(&'a Node),
    Services,
    Block(usize),
}

impl Owner<'_> {
    fn describe(self, range: IpNet) -> String {
        match self {
            Owner::PodCidr(node) => format!("podCIDR {range} of Node {}", node.name),
            Owner::Address(node) => format!("the address {} of Node {}", range.addr(), node.name),
            Owner::Services => format!("the Service range {range}"),
            Owner::Block(_) => format!("the block {range}"),
        }
    }
}

impl BlockMap {
    /// The `nodes` have only their podCIDRs.
    pub(crate) fn of(
        chart: Option<PodPool>,
        pools: &BTreeMap<Name, PodPool>,
        blocks: &BTreeMap<Name, PodBlock>,
        nodes: &BTreeMap<Name, Node>,
        service_ranges: &[IpNet],
    ) -> BlockMap {
        let mut map = BlockMap::default();
        map.pools = pools::usable(chart, pools.values(), &mut map.problems);
        if map.pools.is_empty() && blocks.is_empty() {
            return map;
        }
        let mut owners: Vec<_> =
            service_ranges.iter().map(|range| (range.trunc(), Owner::Services)).collect();
        for node in nodes.values() {
            owners.extend(node.pod_ranges.iter().map(|&range| (range, Owner::PodCidr(node))));
            owners.extend(node.addresses.iter().map(|&address| (address.into(), Owner::Address(node))));
        }
        let mut blocks = Vec::from_iter(blocks.values());
        blocks.sort_by_key(|block| (&block.node, block.created, block.range));
        for block in blocks {
            // A block that no node would ever use takes nothing from others.
            if map.enter(block, nodes.get(&block.node)) {
                owners.push((block.range, Owner::Block(map.blocks.len() - 1)));
            }
        }
        owners.sort_by_key(|&(range, _)| range);
        map.taken = owners.iter().map(|&(range, _)| range).collect();
        map.warn_of_holes(&owners);
        map.judge(&owners);
        map.warn_of_strays();
        map
    }

    pub fn blocks(&self) -> &[Held] {
        &self.blocks
    }

    /// Oldest first.
    pub fn blocks_of(&self, node: &str) -> &[Held] {
        let rest = &self.blocks[self.blocks.partition_point(|held| held.block.node.as_str() < node)..];
        &rest[..rest.partition_point(|held| held.block.node == node)]
    }

    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }

    /// The pod ranges of a Node that has only its podCIDRs so far.
    pub(crate) fn ranges_of(&self, node: &Node) -> Vec<IpNet> {
        let own = node.pod_ranges.iter().filter(|&&it| !self.displaced.contains(&(node.name.clone(), it)));
        let routed = self.blocks_of(&node.name).iter().filter(|held| held.standing != Standing::Refused);
        own.chain(routed.map(|held| &held.block.range)).copied().collect()
    }

    /// Says whether it has the shape of a block.
    fn enter(&mut self, block: &PodBlock, node: Option<&Node>) -> bool {
        let range = block.range;
        let pool = self.pools.iter().find(|pool| pool.ranges.iter().any(|outer| outer.contains(&range)));
        let pool = pool.map(|pool| pool.spec.name.clone());
        // An earlier Node of that name may have returned it, and the controller be about to act on that.
        let is_inherited = node.is_some_and(|node| block.created < node.created);
        let standing = if pool.is_some() && !block.terminating && !is_inherited {
            Standing::Open
        } else {
            Standing::Draining
        };
        self.blocks.push(Held { block: block.clone(), pool, standing });

        let largest = *BlockSize::limits(Family::of_range(range)).start();
        let too_large = (range.prefix_len() < largest).then(|| format!("is larger than a /{largest}"));
        if let Some(fault) = unfit_for_pods(range).or(too_large) {
            self.refuse(self.blocks.len() - 1, "InvalidRange", &fault);
            return false;
        }
        true
    }

    fn refuse(&mut self, index: usize, reason: &str, fault: &str) {
        let held = &mut self.blocks[index];
        if std::mem::replace(&mut held.standing, Standing::Refused) != Standing::Refused {
            let cause = format!("{} {fault}, so it is not routed", held.block.range);
            self.problems.push(problem(Kind::PodBlock, &held.block.name, reason, cause, RETURNS));
        }
    }

    fn warn_of_holes(&mut self, owners: &[(IpNet, Owner)]) {
        for pool in &self.pools {
            let in_pool = |range| pool.ranges.iter().find(|&&own| overlap(own, range));
            let hole = owners.iter().find_map(|&(range, owner)| match owner {
                Owner::Block(_) => None,
                Owner::Address(node) if self.is_gateway_of(node, range) => None,
                _ => Some(format!("its range {} overlaps {}", in_pool(range)?, owner.describe(range))),
            });
            if let Some(hole) = hole {
                let cause = format!("{hole}, so the blocks there are skipped");
                let fix = "keep pools apart from --cluster-cidr, the Service ranges and the nodes' networks";
                self.problems.push(problem(Kind::PodPool, &pool.spec.name, "PoolHasHoles", cause, fix));
            }
        }
    }

    fn warn_of_strays(&mut self) {
        for Held { block, .. } in
            self.blocks.iter().filter(|it| it.pool.is_none() && it.standing != Standing::Refused)
        {
            let cause = format!("{} is in no pool, so no new pod gets an address of it", block.range);
            let fix = format!("bring the pool back, or else {RETURNS}");
            self.problems.push(problem(Kind::PodBlock, &block.name, "OutsidePools", cause, &fix));
        }
    }

    /// A cloud controller that lists every device's address lists the gateways' too.
    fn is_gateway_of(&self, node: &Node, address: IpNet) -> bool {
        self.blocks_of(&node.name).iter().any(|held| gateway(held.block.range) == address.addr())
    }

    /// Goes over each pair that overlaps, of `owners` in sorted order.
    fn judge(&mut self, owners: &[(IpNet, Owner)]) {
        let mut around: Vec<(IpNet, Owner)> = Vec::new();
        let mut disputes = Vec::new();
        for &inner in owners {
            around.retain(|outer| outer.0.contains(&inner.0));
            for ((_, one), (range, other)) in around.iter().flat_map(|&it| [(it, inner), (inner, it)]) {
                let Owner::Block(index) = one else { continue };
                let block = &self.blocks[index].block;
                let fault = match other {
                    Owner::Address(node) if self.is_gateway_of(node, range) => continue,
                    Owner::PodCidr(node) if block.created < node.created => {
                        disputes.push((index, node, range));
                        continue;
                    }
                    Owner::Block(rival) => {
                        let rival = &self.blocks[rival].block;
                        if (block.created, block.range) < (rival.created, rival.range) {
                            if rival.created.saturating_sub(block.created) <= DOUBT_SECONDS {
                                self.close(index);
                            }
                            continue;
                        }
                        format!("overlaps {} of Node {}", other.describe(range), rival.node)
                    }
                    _ => format!("overlaps {}", other.describe(range)),
                };
                self.refuse(index, "PodRangeOverlap", &fault);
            }
            around.push(inner);
        }
        for (index, node, range) in disputes {
            let Held { block, standing, .. } = &self.blocks[index];
            if *standing != Standing::Refused && self.displaced.insert((node.name.clone(), range)) {
                let cause = format!(
                    "podCIDR {range} overlaps the older block {} of Node {}, so it is not used",
                    block.range, block.node
                );
                let fix = "keep pools apart from --cluster-cidr";
                self.problems.push(problem(Kind::Node, &node.name, "PodRangeDisplaced", cause, fix));
            }
        }
    }

    fn close(&mut self, index: usize) {
        let standing = &mut self.blocks[index].standing;
        if *standing == Standing::Open {
            *standing = Standing::Draining;
        }
    }
}
