//! An agent's side: which ranges a new pod may use, when to ask for a block, and when to return one.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use podwire_model::blocks::{Claim, Want};
use podwire_model::host::Attachment;
use podwire_model::{Name, Printable};

use super::map::{Held, Standing};
use super::supply::Supply;
use super::view::{Tenants, View};
use crate::Compiler;

/// How long a namespace counts as present after a pod of it was to start.
const EXPECTED: Duration = Duration::from_secs(10);
/// An empty block that takes no pods goes after this: time enough for its replacement to come.
const CLOSED_IDLE: Duration = Duration::from_secs(5);
/// A restarted agent may list the past, in which blocks that it has returned are still its own.
const RETURNS_REMEMBERED: usize = 256;
const NO_SUPPLY: &str = "this node has no podCIDR, and no PodPool is for all namespaces; \
                         set podPools.ranges, or create a PodPool that names no namespaces";

#[derive(Debug, Default)]
pub struct Holder {
    /// UIDs, oldest first.
    returned: Vec<Name>,
    /// How many of those are on the disk. Only they are told.
    stored: usize,
    /// By UID: since when a block has been of no use.
    idle: BTreeMap<Name, Instant>,
    /// By namespace: when a pod of it was last to start.
    expected: BTreeMap<Name, Instant>,
    claim: Claim,
}

impl Holder {
    /// `returned` is what an earlier agent was given by [`Holder::tend`] to store.
    pub fn new(returned: Vec<Name>) -> Holder {
        Holder { stored: returned.len(), returned, ..Holder::default() }
    }

    /// For the Node's annotation.
    pub fn claim(&self) -> &Claim {
        &self.claim
    }

    /// The ranges for a new pod, the best first, or why it must wait. Only `routed` ones are offered.
    /// Without a namespace they may be full.
    pub fn offer(
        &mut self,
        compiler: &Compiler,
        tenants: Tenants,
        routed: &[IpNet],
        namespace: Option<&str>,
        now: Instant,
    ) -> Result<Vec<IpNet>, String> {
        let view = View::of(compiler, tenants).ok_or("the cluster does not have this Node")?;
        let labels = namespace.and_then(|name| compiler.policies.namespace(name));
        match namespace {
            Some(name) if labels.is_some() => _ = self.expected.insert(name.into(), now),
            Some(name) if view.map.pools().any(|pool| pool.namespaces.is_some()) => {
                return Err(format!(
                    "the namespace {}, which chooses the pool, is not known yet",
                    Printable(name)
                ));
            }
            _ => {}
        }
        let mut offer = Vec::new();
        for &family in &view.families {
            let supply = view.map.supply(family, labels.as_ref());
            let mut ranges = view.ranges(&supply, &self.returned);
            ranges.retain(|range| routed.contains(range));
            if ranges.is_empty() || (namespace.is_some() && view.free(&ranges) == 0) {
                return Err(view.shortage(&supply));
            }
            offer.extend(ranges);
        }
        if offer.is_empty() { Err(NO_SUPPLY.into()) } else { Ok(offer) }
    }

    /// Why a pod may not start with this address. It counts among the tenants by now.
    pub fn objection(&self, compiler: &Compiler, address: IpAddr) -> Option<String> {
        let view = View::of(compiler, Tenants::default());
        let usable = view.is_some_and(|view| {
            let open = view.open(&self.returned).map(|held| &held.block.range);
            view.pod_cidrs.iter().chain(open).any(|range| range.contains(&address))
        });
        (!usable).then(|| format!("{address} is of a block that this node is giving up"))
    }

    /// What keeps pods of the namespaces that are present from starting.
    pub fn shortages(&self, compiler: &Compiler, tenants: Tenants) -> Vec<String> {
        let Some(view) = View::of(compiler, tenants) else { return Vec::new() };
        let mut supplies = self.supplies(compiler, &view);
        supplies.retain(|supply| view.free(&view.ranges(supply, &self.returned)) == 0);
        let none = view.families.is_empty().then(|| NO_SUPPLY.into());
        supplies.iter().map(|supply| view.shortage(supply)).chain(none).collect()
    }

    /// Works out the claim. `store` must put the UIDs where a restarted agent finds them, and say whether it
    /// did. The `tenants` must be complete.
    pub fn tend(
        &mut self,
        compiler: &Compiler,
        tenants: Tenants,
        now: Instant,
        store: impl FnOnce(&[Name]) -> bool,
    ) {
        let Some(view) = View::of(compiler, tenants) else { return };
        self.expected.retain(|_, since| now - *since < EXPECTED);
        let supplies = self.supplies(compiler, &view);
        self.give_up(
            &view,
            &supplies,
            Duration::from_secs(compiler.settings.pod_pools.idle_seconds.into()),
            now,
        );
        if self.stored < self.returned.len() {
            let excess = self.returned.len().saturating_sub(RETURNS_REMEMBERED);
            let mut gone = 0..excess;
            let exists = |uid: &Name| view.blocks.iter().any(|held| held.block.uid == *uid);
            let mut kept = self.returned.clone();
            kept.retain(|uid| exists(uid) || gone.next().is_none());
            if store(&kept) {
                (self.stored, self.returned) = (kept.len(), kept);
            }
        }

        let empty = view.blocks.iter().filter(|held| view.used(held.block.range) == 0);
        let returns = empty.map(|held| held.block.uid.clone());
        let returns: Vec<_> = returns.filter(|uid| self.returned[..self.stored].contains(uid)).collect();
        let short = |supply: &Supply| view.free(&view.ranges(supply, &self.returned)) < view.reserve(supply);
        let want = |Supply { family, pools, .. }| Want {
            family,
            blocks: view.map.in_use(&view.node.name, family, &pools, &returns) + 1,
            pools,
        };
        let wants = supplies.into_iter().filter(|it| !it.pools.is_empty() && short(it)).map(want).collect();
        self.claim = Claim { wants, returns, lost: view.lost() };
    }

    /// The general ones, and those of the namespaces that use a block or are about to.
    fn supplies(&self, compiler: &Compiler, view: &View) -> Vec<Supply> {
        let in_a_block = |pod: &&Attachment| {
            view.blocks.iter().any(|held| pod.addresses.iter().any(|it| held.block.range.contains(it)))
        };
        let mut namespaces = Vec::new();
        if view.map.pools().any(|pool| pool.namespaces.is_some()) {
            let pods = view.tenants.pods.iter().filter(in_a_block).filter_map(|pod| pod.pod.as_ref());
            namespaces.extend(pods.map(|pod| &pod.namespace).chain(self.expected.keys()));
            namespaces.sort_unstable();
            namespaces.dedup();
        }
        let mut supplies = Vec::new();
        for labels in
            [None].into_iter().chain(namespaces.iter().map(|name| compiler.policies.namespace(name)))
        {
            for supply in view.families.iter().map(|&family| view.map.supply(family, labels.as_ref())) {
                if !supplies.contains(&supply) {
                    supplies.push(supply);
                }
            }
        }
        supplies
    }

    fn give_up(&mut self, view: &View, supplies: &[Supply], patience: Duration, now: Instant) {
        // The annotation stands in for a file that was lost.
        let told = Claim::of(view.node).unwrap_or_default().returns;
        let mut spare = self.returned.clone();
        let idle_before = std::mem::take(&mut self.idle);
        for held @ Held { block, standing, .. } in view.blocks.iter().rev() {
            if self.returned.contains(&block.uid) {
                continue;
            } else if told.contains(&block.uid) {
                self.returned.push(block.uid.clone());
                spare.push(block.uid.clone());
                continue;
            }
            let open = *standing == Standing::Open;
            if block.uid.is_empty()
                || view.used(block.range) > 0
                || (open && view.needs(held, supplies, &spare))
            {
                continue;
            }
            spare.push(block.uid.clone());
            let since = idle_before.get(&block.uid).copied().unwrap_or(now);
            if now - since >= if open { patience } else { CLOSED_IDLE } {
                self.returned.push(block.uid.clone());
            } else {
                self.idle.insert(block.uid.clone(), since);
            }
        }
    }
}
