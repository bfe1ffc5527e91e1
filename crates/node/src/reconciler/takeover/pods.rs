//! Old and new pods on one node: they share a range, must not share an address, and reach each other.

use std::collections::BTreeSet;
use std::net::IpAddr;

use podwire_kernel::takeover::Bridge;
use podwire_model::Printable;
use podwire_model::host::Attachment;

use super::files::{Entry, Store};
use crate::reconciler::Reconciler;
use crate::reconciler::faults::Part;

/// With no more free addresses than this, those of old pods that are gone are given out again.
const FEW: usize = 8;

impl Reconciler {
    /// For `PodNetwork::reserved`.
    pub(in crate::reconciler) fn reserved_addresses(&self) -> Vec<IpAddr> {
        let mut reserved = self.takeover.old_pods().to_vec();
        let entries: Vec<_> = self.stores().flat_map(|store| store.entries()).collect();
        for range in self.fabric.iter().flat_map(|fabric| &fabric.pod_ranges) {
            let within = || entries.iter().filter(|(address, _)| range.contains(address));
            // portmap's rules for a pod that is gone still lead to its address, so that one is the last choice.
            let size = 1usize << (range.max_prefix_len() - range.prefix_len()).min(16);
            let roomy = within().map(|(address, _)| address).collect::<BTreeSet<_>>().len() + FEW < size;
            let spare = roomy || self.takeover.has_blank_ports();
            let kept =
                within().filter(|(_, entry)| *entry == Entry::Fresh || spare && *entry == Entry::Settled);
            reserved.extend(kept.map(|(address, _)| address));
        }
        reserved.sort_unstable();
        reserved.dedup();
        reserved
    }

    /// Claims the pod's addresses from host-local, and says why not if that fails.
    pub(in crate::reconciler) fn taken_by_old_network(&self, pod: &Attachment) -> Option<String> {
        pod.addresses.iter().find_map(|&address| {
            let taken = || format!("a pod of the old network has the address {address}");
            if self.takeover.old_pods().contains(&address) {
                return Some(taken());
            }
            self.stores().find_map(|store| match store.claim(address, self.takeover.has_blank_ports()) {
                Ok(claimed) => (!claimed).then(taken),
                Err(error) => Some(format!("cannot claim {address} in {}: {error}", store.0.display())),
            })
        })
    }

    pub(in crate::reconciler) fn show_pods_to_old_ones(&mut self, new: &[Attachment]) {
        self.answer_on_bridge();
        let Some(bridge @ Bridge { link, pods, .. }) = &self.takeover.bridge else { return };
        let Some(mac) = link.mac.filter(|_| !pods.is_empty()) else { return };
        // Old pods may remember the MAC address of one of their own that had the address before.
        let addresses = new.iter().flat_map(|pod| pod.addresses.iter().copied());
        for address in addresses.filter(|&it| bridge.covers(it) && self.may_have(it)) {
            if let Err(error) = podwire_announce::layer2::announce_once(address, link.index, mac) {
                tracing::warn!("cannot announce {address} on {}: {error}", Printable(&link.name));
            }
        }
    }

    /// An address that is about to be refused must not be drawn away from its owner.
    fn may_have(&self, address: IpAddr) -> bool {
        !self.takeover.old_pods().contains(&address)
            && self
                .stores()
                .all(|store| store.claim(address, self.takeover.has_blank_ports()).unwrap_or(false))
    }

    pub(in crate::reconciler) fn tend_old_network(&mut self) {
        self.answer_on_bridge();
        for store in self.stores() {
            let is_free = |address| !self.pods.iter().any(|pod| pod.addresses.contains(&address));
            for (address, _) in
                store.entries().into_iter().filter(|&(it, entry)| entry == Entry::Ours && is_free(it))
            {
                // A claim that stays costs only host-local an address.
                let _ = store.release(address);
            }
        }
    }

    fn answer_on_bridge(&mut self) {
        let Some(bridge) = &self.takeover.bridge else { return };
        let routed = self.pods.iter().flat_map(|pod| pod.addresses.iter().copied());
        let routed: Vec<_> = routed.filter(|address| !bridge.pods.contains(address)).collect();
        self.faults.set(Part::Takeover, bridge.answer_for(&mut self.rtnl, &self.sysctls, &routed).errors);
    }

    /// The addresses that pods behind blank ports may have.
    pub(super) fn unseen_pods(&self) -> Vec<IpAddr> {
        let entries = self.stores().filter(|_| self.takeover.has_blank_ports()).flat_map(|it| it.entries());
        entries.filter(|&(_, entry)| entry != Entry::Ours).map(|(address, _)| address).collect()
    }

    /// Each once, though a configuration and its copy that was set aside both name it.
    fn stores(&self) -> impl Iterator<Item = Store> {
        let all = self.takeover.configurations.iter().map(|it| Store::of(it, &self.around.options.state_dir));
        all.collect::<BTreeSet<_>>().into_iter()
    }
}
