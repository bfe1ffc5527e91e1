//! One node's ranges, and how full they are.

use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::blocks::pod_capacity;
use podwire_model::cluster::Node;
use podwire_model::host::Attachment;
use podwire_model::{Family, Name, Printable};

use super::map::{BlockMap, Held, Standing};
use super::supply::{Supply, block_capacity};
use crate::Compiler;

/// A node asks when it has fewer free addresses than this, and returns a block only if twice as many remain.
const RESERVE: u64 = 4;

/// Who has addresses on the node.
#[derive(Debug, Default, Clone, Copy)]
pub struct Tenants<'a> {
    pub pods: &'a [Attachment],
    /// Those of another network.
    pub reserved: &'a [IpAddr],
}

/// One node's part of the map.
pub(super) struct View<'a> {
    pub map: &'a BlockMap,
    pub node: &'a Node,
    pub pod_cidrs: Vec<IpNet>,
    pub blocks: &'a [Held],
    /// Those of its podCIDRs. Without any, those of the pools for all namespaces.
    pub families: Vec<Family>,
    pub tenants: Tenants<'a>,
}

impl<'a> View<'a> {
    pub fn of(compiler: &'a Compiler, tenants: Tenants<'a>) -> Option<View<'a>> {
        let (map, node) = (compiler.block_map(), compiler.nodes().get(&compiler.around.node)?);
        let blocks = map.blocks_of(&node.name);
        let routed = blocks.iter().filter(|held| held.standing != Standing::Refused).count();
        let pod_cidrs = node.pod_ranges[..node.pod_ranges.len().saturating_sub(routed)].to_vec();
        let written = compiler.cluster.pod_cidrs_of(node);
        let general = map.pools().filter(|pool| written.is_empty() && pool.namespaces.is_none());
        let mut families = Vec::new();
        for family in
            written.iter().chain(general.flat_map(|pool| &pool.ranges)).copied().map(Family::of_range)
        {
            if !families.contains(&family) {
                families.push(family);
            }
        }
        Some(View { map, node, pod_cidrs, blocks, families, tenants })
    }

    pub fn open(&self, returned: &[Name]) -> impl Iterator<Item = &Held> {
        self.blocks
            .iter()
            .filter(|held| held.standing == Standing::Open && !returned.contains(&held.block.uid))
    }

    pub fn ranges(&self, supply: &Supply, returned: &[Name]) -> Vec<IpNet> {
        let blocks =
            self.open(returned).filter(|held| held.pool.as_ref().is_some_and(|it| supply.pools.contains(it)));
        let own = self.pod_cidrs.iter().filter(|_| supply.general);
        let ranges = own.chain(blocks.map(|held| &held.block.range)).copied();
        ranges.filter(|&range| Family::of_range(range) == supply.family).collect()
    }

    pub fn addresses(&self) -> impl Iterator<Item = &IpAddr> {
        self.tenants.pods.iter().flat_map(|pod| &pod.addresses)
    }

    pub fn used(&self, range: IpNet) -> u64 {
        self.addresses().chain(self.tenants.reserved).filter(|&address| range.contains(address)).count()
            as u64
    }

    pub fn free(&self, ranges: &[IpNet]) -> u64 {
        let free = ranges.iter().map(|&range| pod_capacity(range).saturating_sub(self.used(range)));
        free.fold(0, u64::saturating_add)
    }

    /// Less where blocks are tiny.
    pub fn reserve(&self, supply: &Supply) -> u64 {
        let first = self.map.ranges_in(supply.family, &supply.pools).next();
        first.map_or(1, |(_, range, prefix)| block_capacity(range, prefix).div_ceil(2).min(RESERVE))
    }

    /// Whether an empty block must stay, if the `spare` ones go.
    pub fn needs(&self, Held { block, .. }: &Held, supplies: &[Supply], spare: &[Name]) -> bool {
        let family = Family::of_range(block.range);
        let first = self.node.pod_ranges.iter().find(|&&range| Family::of_range(range) == family);
        let is_source = first == Some(&block.range) && self.families.contains(&family);
        is_source
            || supplies.iter().any(|supply| {
                let (this, others): (Vec<_>, Vec<_>) =
                    self.ranges(supply, spare).into_iter().partition(|&range| range == block.range);
                !this.is_empty() && self.free(&others) < 2 * self.reserve(supply)
            })
    }

    pub fn lost(&self) -> Vec<IpNet> {
        let stranded =
            self.addresses().filter(|&it| !self.node.pod_ranges.iter().any(|own| own.contains(it)));
        let blocks = stranded.filter_map(|&address| self.map.block_at(address)).map(|(_, block)| block);
        let mut lost: Vec<_> = blocks.filter(|&block| self.map.taken.is_free(block)).collect();
        lost.sort_unstable();
        lost.dedup();
        lost
    }

    pub fn shortage(&self, Supply { family, pools, .. }: &Supply) -> String {
        let why = match self.map.obstacle(&self.node.name, *family, pools, &self.map.taken) {
            _ if pools.is_empty() => {
                format!("no PodPool has {family} addresses for all namespaces; create one")
            }
            Some(obstacle) => format!("{}; {}", obstacle.cause, obstacle.fix),
            None => format!(
                "waits for a block of PodPool {}; if that lasts, see the log of podwire-controller",
                pools.join(", ")
            ),
        };
        format!("this node has no free {family} address, and {}", Printable(&why))
    }
}
