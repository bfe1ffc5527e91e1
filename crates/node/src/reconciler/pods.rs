//! This node's pods, as they come and go.

use std::fs::File;

use podwire_kernel::rules::Edits;
use podwire_model::control::{PodNetwork, Reply};
use podwire_model::host::Attachment;

use super::Reconciler;
use super::faults::Part;

impl Reconciler {
    pub(super) fn pod_network(&self) -> Reply {
        match (&self.fabric, self.obstacles().first()) {
            (Some(fabric), None) => {
                Reply::PodNetwork(PodNetwork { ranges: fabric.pod_ranges.clone(), mtu: fabric.pod_mtu })
            }
            (_, obstacle) => Reply::NotReady(obstacle.cloned().unwrap_or_default()),
        }
    }

    pub(super) fn admit_pod(&mut self, pod: Attachment) -> Reply {
        // The word of a predecessor's end may still be on its way.
        let clashes = |other: &&Attachment| {
            other.link_index == pod.link_index
                || other.addresses.iter().any(|address| pod.addresses.contains(address))
        };
        let gone: Vec<_> = self.pods.iter().filter(clashes).cloned().collect();
        self.replace_pods(&gone, &[pod]);
        match self.obstacles().first() {
            Some(obstacle) if !self.rules_known => Reply::NotReady(obstacle.clone()),
            _ => Reply::Done,
        }
    }

    pub(super) fn release_pod(&mut self, link: u32) {
        let gone: Vec<_> = self.pods.iter().filter(|pod| pod.link_index == link).cloned().collect();
        self.replace_pods(&gone, &[]);
    }

    /// Takes the records' and the kernel's word for which pods there are.
    pub(super) fn recover_pods(&mut self) {
        let state_dir = &self.around.options.state_dir;
        // A plugin that is stuck on the disk must not hold up the Services.
        if self.pods_known && File::open(state_dir).is_ok_and(|dir| dir.try_lock().is_err()) {
            self.inspection_due = true;
            return;
        }
        let part = if self.pods_known { Part::Pods } else { Part::FirstPods };
        let Some(found) = self.faults.check(part, podwire_cni::recover(&mut self.rtnl, state_dir)) else {
            return;
        };
        self.pods_known = true;
        let missing = |from: &[Attachment], of: &[Attachment]| {
            of.iter().filter(|pod| !from.contains(pod)).cloned().collect::<Vec<_>>()
        };
        self.replace_pods(&missing(&found, &self.pods), &missing(&self.pods, &found));
    }

    pub(super) fn look_for_stranded_pods(&mut self) {
        let Some(fabric) = self.fabric.as_ref().filter(|fabric| !fabric.pod_ranges.is_empty()) else {
            return;
        };
        let stranded = self.pods.iter().filter_map(|pod| {
            let address = pod
                .addresses
                .iter()
                .find(|address| !fabric.pod_ranges.iter().any(|range| range.contains(*address)))?;
            let name = pod.pod.as_ref().map_or_else(|| format!("on {}", pod.link), ToString::to_string);
            Some(format!(
                "pod {name} has the address {address}, which is not in this node's podCIDR; delete the pod"
            ))
        });
        self.faults.set(Part::StrandedPods, stranded);
    }

    fn replace_pods(&mut self, gone: &[Attachment], new: &[Attachment]) {
        if gone.is_empty() && new.is_empty() {
            return;
        }
        self.pods.retain(|pod| !gone.contains(pod));
        self.pods.extend_from_slice(new);
        self.edit_rules(Edits { pods_gone: gone, pods_new: new, ..Edits::default() });
        self.update_dns_clients(gone, new);
        self.update_fast_path_pods();
    }
}
