//! This node's pods, as they come and go.

use std::collections::BTreeSet;
use std::fs::File;
use std::time::{Duration, Instant};

use podwire_model::Family;
use podwire_model::control::{PodNetwork, Reply};
use podwire_model::host::Attachment;

use super::Reconciler;
use super::faults::Part;

impl Reconciler {
    pub(super) fn pod_network(&mut self, namespace: Option<&str>) -> Reply {
        let (mtu, obstacle) =
            (self.fabric.as_ref().map(|it| it.pod_mtu), self.obstacles().into_iter().next());
        let (Some(mtu), None) = (mtu, &obstacle) else {
            return Reply::NotReady(obstacle.unwrap_or_default());
        };
        let offer = match self.offer_ranges(namespace) {
            Ok(offer) => offer,
            Err(shortage) => return Reply::NotReady(shortage),
        };
        let mut families = BTreeSet::new();
        let (ranges, further_ranges) =
            offer.into_iter().partition(|&it| families.insert(Family::of_range(it)));
        Reply::PodNetwork(PodNetwork {
            ranges,
            further_ranges,
            may_grow: self.uses_pools(),
            reserved: self.reserved_addresses(),
            mtu,
            fast_path: self.acceleration.path().is_some(),
        })
    }

    /// The next pass puts the pod into the rules, in one transaction with its policy.
    pub(super) fn take_pod(&mut self, pod: &Attachment) {
        if self.pods.contains(pod) {
            return;
        }
        // The word of a predecessor's end may still be on its way.
        let clashes = |other: &&Attachment| {
            other.link_index == pod.link_index
                || other.addresses.iter().any(|address| pod.addresses.contains(address))
        };
        let gone: Vec<_> = self.pods.iter().filter(clashes).cloned().collect();
        self.replace_pods(&gone, std::slice::from_ref(pod));
    }

    /// The plugin asks again until it hears `Done`, or its time is up.
    pub(super) fn admission(&self, pod: &Attachment) -> Reply {
        if let Some(why) = self.block_objection(pod).or_else(|| self.taken_by_old_network(pod)) {
            return Reply::Failed(why);
        }
        let unwritten = || match self.obstacles().into_iter().next() {
            Some(obstacle) if !self.rules_known => Some(obstacle),
            _ => (!self.compiled_pods.contains(pod)).then(|| "the pod is not in the rules yet".into()),
        };
        let inherited = || {
            let address = pod.addresses.iter().find(|&&address| self.leftovers.remain_at(address))?;
            Some(format!("the connections of the last pod at {address} are being deleted"))
        };
        let objection = unwritten().or_else(inherited).or_else(|| self.objection_to(pod));
        objection.map_or(Reply::Done, Reply::NotReady)
    }

    pub(super) fn since_arrival(&self, pod: &Attachment) -> Duration {
        self.arrivals.get(&pod.link_index).map_or(Duration::ZERO, Instant::elapsed)
    }

    /// Those that went and those that came since the last call, which must follow a compilation.
    pub(super) fn take_pod_changes(&mut self) -> (Vec<Attachment>, Vec<Attachment>) {
        if !std::mem::take(&mut self.pods_changed) {
            return Default::default();
        }
        let before = std::mem::replace(&mut self.compiled_pods, self.pods.clone());
        (missing(&self.pods, &before), missing(&before, &self.pods))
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
            self.inspections.suspected = true;
            return;
        }
        let part = if self.pods_known { Part::Pods } else { Part::FirstPods };
        let Some(mut found) = self.faults.check(part, podwire_cni::recover(&mut self.rtnl, state_dir)) else {
            return;
        };
        // A link's MTU is recorded nowhere, and another than the known one is damage.
        for pod in &mut found {
            let known = self.pods.iter().find(|known| known.link_index == pod.link_index);
            pod.mtu = known.map_or(pod.mtu, |known| known.mtu);
        }
        self.pods_known = true;
        self.replace_pods(&missing(&found, &self.pods), &missing(&self.pods, &found));
    }

    pub(super) fn look_for_stranded_pods(&mut self) {
        let Some(fabric) = self.fabric.as_ref().filter(|fabric| !fabric.pod_ranges.is_empty()) else {
            return;
        };
        let ranges = if self.uses_pools() { "podCIDR or blocks" } else { "podCIDR" };
        let stranded = self.pods.iter().filter_map(|pod| {
            let address = pod
                .addresses
                .iter()
                .find(|address| !fabric.pod_ranges.iter().any(|range| range.contains(*address)))?;
            let name = pod.pod.as_ref().map_or_else(|| format!("on {}", pod.link), ToString::to_string);
            Some(format!(
                "pod {name} has the address {address}, which is not in this node's {ranges}; delete the pod"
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
        self.pods_changed = true;
        self.around.flows.note_pods(gone, new, !self.settled);
        self.update_domain_pods(gone, new);
        self.compiler.set_attachments(&self.pods);
        gone.iter().for_each(|pod| _ = self.arrivals.remove(&pod.link_index));
        self.arrivals.extend(new.iter().map(|pod| (pod.link_index, Instant::now())));
        // A pod whose record was only corrected keeps its connections.
        let ended = gone.iter().filter(|pod| !new.iter().any(|other| other.link == pod.link));
        self.leftovers.sweep(ended.flat_map(|pod| pod.addresses.clone()));
        self.update_dns_clients(gone, new);
        self.update_fast_path_pods();
        self.show_pods_to_old_ones(new);
    }
}

fn missing(from: &[Attachment], of: &[Attachment]) -> Vec<Attachment> {
    of.iter().filter(|pod| !from.contains(pod)).cloned().collect()
}
