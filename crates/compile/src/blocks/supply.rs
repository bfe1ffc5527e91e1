//! What the pools have left, and what nodes wait for.

use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::blocks::{Claim, MAX_BLOCKS_PER_NODE, PodPool, Want, pod_capacity};
use podwire_model::cluster::Node;
use podwire_model::labels::Labels;
use podwire_model::{Family, Kind, Name, Problem};

use super::map::{BlockMap, Standing};
use super::pools::Pool;
use super::problem;
use super::space::Taken;

/// One family of one pool.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Usage {
    pub pool: Name,
    pub family: Family,
    /// Of its blocks.
    pub prefix: u8,
    /// Blocks that nodes hold.
    pub held: u128,
    pub free: u128,
    /// How many pods the free ones hold.
    pub free_addresses: u128,
}

/// A block that a node has asked for, and not got.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Wait {
    pub family: Family,
    pub pools: Vec<Name>,
    /// Without one, it is the controller's turn.
    pub obstacle: Option<Problem>,
}

/// Where the addresses of one family come from, for some namespaces.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Supply {
    pub family: Family,
    pub pools: Vec<Name>,
    /// It is that of all namespaces without a pool of their own, so podCIDRs are a part of it.
    pub general: bool,
}

impl BlockMap {
    /// Oldest first.
    pub fn pools(&self) -> impl Iterator<Item = &PodPool> {
        self.pools.iter().map(|pool| &pool.spec)
    }

    pub fn usage(&self) -> Vec<Usage> {
        let usage = |pool: &Pool, family| {
            let name = &pool.spec.name;
            let held = self.blocks().iter().filter(|held| held.pool.as_ref() == Some(name));
            let mut usage = Usage {
                pool: name.clone(),
                family,
                prefix: pool.ranges_of(family).map(|(_, prefix)| prefix).min()?,
                held: held.filter(|held| Family::of_range(held.block.range) == family).count() as u128,
                free: 0,
                free_addresses: 0,
            };
            for (range, prefix) in pool.ranges_of(family) {
                let free = self.taken.count_free(range, prefix);
                usage.free += free;
                usage.free_addresses += free * u128::from(block_capacity(range, prefix));
            }
            Some(usage)
        };
        let of_pool = |pool| Family::BOTH.into_iter().filter_map(move |family| usage(pool, family));
        self.pools.iter().flat_map(of_pool).collect()
    }

    pub fn waits(&self, node: &Node) -> Vec<Wait> {
        let claim = Claim::of(node).unwrap_or_default();
        let unmet =
            |want: &&Want| self.in_use(&node.name, want.family, &want.pools, &claim.returns) < want.blocks;
        let wait = |Want { family, pools, .. }: &Want| Wait {
            family: *family,
            pools: pools.clone(),
            obstacle: self.obstacle(&node.name, *family, pools, &self.taken),
        };
        claim.wants.iter().filter(unmet).map(wait).collect()
    }

    pub(super) fn supply(&self, family: Family, namespace: Option<&Labels>) -> Supply {
        let pools = |wanted: &dyn Fn(&PodPool) -> bool| -> Vec<Name> {
            self.pools().filter(|pool| pool.has(family) && wanted(pool)).map(|it| it.name.clone()).collect()
        };
        match pools(&|pool| namespace.is_some_and(|labels| pool.selects(labels))) {
            own if !own.is_empty() => Supply { family, pools: own, general: false },
            _ => Supply { family, pools: pools(&|pool| pool.namespaces.is_none()), general: true },
        }
    }

    /// What a [`Want`] counts.
    pub(super) fn in_use(&self, node: &str, family: Family, pools: &[Name], returns: &[Name]) -> usize {
        let open = self.blocks_of(node).iter().filter(|held| held.standing == Standing::Open);
        open.filter(|held| Family::of_range(held.block.range) == family && !returns.contains(&held.block.uid))
            .filter(|held| held.pool.as_ref().is_some_and(|pool| pools.contains(pool)))
            .count()
    }

    /// The ranges of these pools in their order, each with its pool and the prefix length of its blocks.
    pub(super) fn ranges_in(
        &self,
        family: Family,
        pools: &[Name],
    ) -> impl Iterator<Item = (&Name, IpNet, u8)> {
        let known = self.pools.iter().filter(|pool| pools.contains(&pool.spec.name));
        known.flat_map(move |pool| {
            pool.ranges_of(family).map(|(range, prefix)| (&pool.spec.name, range, prefix))
        })
    }

    /// The block that would hold this address, and its pool.
    pub(super) fn block_at(&self, address: IpAddr) -> Option<(&Name, IpNet)> {
        self.pools.iter().find_map(|pool| {
            let (_, prefix) =
                pool.ranges_of(Family::of(address)).find(|(range, _)| range.contains(&address))?;
            Some((&pool.spec.name, IpNet::new(address, prefix).ok()?.trunc()))
        })
    }

    /// Why the node cannot get a further block of these pools.
    pub(super) fn obstacle(
        &self,
        node: &str,
        family: Family,
        pools: &[Name],
        taken: &Taken,
    ) -> Option<Problem> {
        let has_room = |(_, range, prefix)| taken.next_free(range, prefix, None).is_some();
        let (reason, cause, fix) = if self.blocks_of(node).len() >= MAX_BLOCKS_PER_NODE {
            let cause = format!("the node has {MAX_BLOCKS_PER_NODE} blocks, which is the limit");
            ("TooManyBlocks", cause, "give the pools larger blocks")
        } else if self.ranges_in(family, pools).any(has_room) {
            return None;
        } else {
            let cause = format!("no {family} block is free in PodPool {}", pools.join(", "));
            ("PoolFull", cause, "add a range to the pool, or add a pool")
        };
        Some(problem(Kind::Node, node, reason, cause, fix))
    }
}

pub(super) fn block_capacity(range: IpNet, prefix: u8) -> u64 {
    IpNet::new(range.addr(), prefix).map_or(0, pod_capacity)
}
