//! Asks for blocks of pod addresses, and gives them back. The compiler's `Holder` decides; this gives it a
//! clock and a disk.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use podwire_compile::blocks::{Holder, Tenants};
use podwire_model::Name;
use podwire_model::blocks::{CLAIM_ANNOTATION, Claim, RETURNED_FILE};
use podwire_model::host::Attachment;

use super::Reconciler;
use super::faults::Part;
use crate::feedback::Annotations;

const DISK_RETRY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Blocks {
    /// From the first pass that has a pool or a block.
    holder: Option<Holder>,
    /// When the file could last not be written, and why.
    unwritten: Option<(Instant, String)>,
}

impl Reconciler {
    pub(super) fn uses_pools(&self) -> bool {
        let map = self.compiler.block_map();
        map.pools().next().is_some() || !map.blocks_of(&self.around.options.node).is_empty()
    }

    /// Runs after each pass over a complete view, before requests are answered.
    pub(super) fn tend_blocks(&mut self) {
        if self.blocks.holder.is_none() && !self.uses_pools() {
            return;
        }
        let (reserved, uses_pools, now) = (self.reserved_addresses(), self.uses_pools(), Instant::now());
        let tenants = Tenants { pods: &self.pods, reserved: &reserved };
        let path = self.around.options.state_dir.join(RETURNED_FILE);
        let Blocks { holder, unwritten } = &mut self.blocks;
        let holder = holder.get_or_insert_with(|| Holder::new(recall(&path)));
        // A lab has no controller to return blocks to.
        if self.pods_known && self.around.feedback.is_some() {
            let before = holder.claim().clone();
            holder.tend(&self.compiler, tenants, now, |returned| {
                if unwritten.as_ref().is_none_or(|(tried, _)| now - *tried >= DISK_RETRY) {
                    let fault =
                        |error| format!("cannot write {}: {error}; no block is returned", path.display());
                    *unwritten = store(&path, returned).err().map(|error| (now, fault(error)));
                }
                unwritten.is_none()
            });
            if *holder.claim() != before && !holder.claim().is_empty() {
                tracing::info!("tells the controller: {}", holder.claim());
            }
        }
        let shortages = if uses_pools { holder.shortages(&self.compiler, tenants) } else { Vec::new() };
        self.faults.set(Part::Blocks, shortages.iter().chain(unwritten.iter().map(|(_, fault)| fault)));
    }

    /// The ranges for a new pod, the best first.
    pub(super) fn offer_ranges(&mut self, namespace: Option<&str>) -> Result<Vec<IpNet>, String> {
        let routed = self.fabric.as_ref().map(|fabric| fabric.pod_ranges.clone()).unwrap_or_default();
        if !self.uses_pools() {
            return Ok(routed);
        }
        let reserved = self.reserved_addresses();
        let tenants = Tenants { pods: &self.pods, reserved: &reserved };
        let holder = self.blocks.holder.as_mut().ok_or("the agent has not looked at its blocks yet")?;
        match holder.offer(&self.compiler, tenants, &routed, namespace, Instant::now()) {
            // STATUS asks so, and its failure would have the node's running pods evicted.
            Err(_) if namespace.is_none() => Ok(routed),
            Err(shortage) => {
                // The pod waits, so the question must not wait for the next pass.
                self.tend_blocks();
                self.publish();
                Err(shortage)
            }
            offer => offer,
        }
    }

    /// Why the pod must take another address.
    pub(super) fn block_objection(&self, pod: &Attachment) -> Option<String> {
        let holder = self.blocks.holder.as_ref()?;
        pod.addresses.iter().find_map(|&address| holder.objection(&self.compiler, address))
    }

    /// Why a node that has no range has got no block.
    pub(super) fn awaited_block(&self) -> Option<String> {
        let active = self.settings.pod_pools.active();
        active.then(|| Holder::default().shortages(&self.compiler, Tenants::default()).into_iter().next())?
    }

    pub(super) fn block_annotations(&self) -> Annotations {
        let claim = self.blocks.holder.as_ref().map(Holder::claim).filter(|claim| !claim.is_empty());
        // What an earlier agent said stands until this one knows its pods.
        let said = self.pods_known.then(|| (CLAIM_ANNOTATION.into(), claim.map(Claim::to_string)));
        said.into_iter().collect()
    }
}

fn recall(path: &Path) -> Vec<Name> {
    let claim = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Claim::default()),
        Err(error) => Err(format!("cannot be read: {error}")),
        Ok(text) => text.parse(),
    };
    let unreadable = |fault| {
        tracing::warn!("{} {fault}; the Node's annotation takes its place", path.display());
        Claim::default()
    };
    claim.unwrap_or_else(unreadable).returns
}

/// Once this returns, not even a power cut undoes it.
fn store(path: &Path, returned: &[Name]) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(format!("{}\n", Claim { returns: returned.to_vec(), ..Claim::default() }).as_bytes())?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    path.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())
}
