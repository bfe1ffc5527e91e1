//! A move from another network that is under way: what is left of it, and the next step.

use std::net::IpAddr;

use podwire_model::Name;
use podwire_model::facts::Pod;

use super::addresses::delete_pods;
use super::casebook::Casebook;
use super::{Fault, Finding, Layer, Patient};
use crate::words::{counted, some_of};
use crate::{Fix, moving};

impl Patient<'_> {
    pub fn is_unmoved(&self, node: &Name) -> bool {
        let has_agent = self.status(node).is_some() || self.pods_on(node).iter().any(|pod| pod.is_agent());
        let is_named = || {
            let first = self.statuses().find_map(|(_, status)| status.takeover.as_ref());
            first.is_some_and(|takeover| takeover.unmoved_nodes.contains(node))
        };
        self.has_podwire && !has_agent && (self.node(node).is_some_and(moving::looks_unmoved) || is_named())
    }

    /// It runs podwire, and still serves the earlier network.
    pub fn is_taking_over(&self, node: &Name) -> bool {
        match self.status(node) {
            Some(status) => status.takeover.is_some(),
            None => self.node(node).is_some_and(moving::looks_taken_over),
        }
    }

    pub fn is_on_old_network(&self, pod: &Pod) -> bool {
        !pod.host_network && self.status(&pod.node).is_some_and(|status| moving::is_old_pod(status, pod))
    }
}

pub fn check(patient: &Patient, book: &mut Casebook) {
    if !patient.ran() && patient.has_cluster {
        return;
    }
    let takeovers =
        || patient.statuses().filter_map(|(node, status)| Some((node, status.takeover.as_ref()?)));
    let mut unmoved: Vec<&Name> =
        patient.nodes.iter().map(|it| &it.name).filter(|it| patient.is_unmoved(it)).collect();
    if patient.nodes.is_empty() {
        unmoved.extend(takeovers().take(1).flat_map(|(_, takeover)| &takeover.unmoved_nodes));
    }
    if let Some(next) = unmoved.first() {
        let cause = "nodes are still on the earlier network, and policy does not yet cover their pods";
        let finding = Finding::warning(Fault::MigrationUnfinished, cause, moving::move_node(next));
        let finding =
            finding.seen(format_args!("podwire has yet to start on {}", counted(unmoved.len(), "node")));
        book.add(unmoved.iter().fold(finding, |finding, node| finding.at("Node", node)));
    }
    for (node, takeover) in takeovers().filter(|(_, takeover)| !takeover.old_pods.is_empty()) {
        old_pods(patient, book, node, &takeover.old_pods);
    }
    let all_heard = patient.nodes.iter().all(|node| patient.status(&node.name).is_some());
    if all_heard && takeovers().all(|(_, takeover)| takeover.can_finish()) {
        for (node, takeover) in takeovers() {
            let cause =
                "every pod has moved to podwire, and the earlier network's rules and devices are left";
            let finding = Finding::warning(Fault::MigrationUnfinished, cause, moving::finish());
            let devices = (!takeover.devices.is_empty())
                .then(|| format!("they include {}", some_of(&takeover.devices)));
            book.add(finding.at("Node", node).seen_all(devices));
        }
    }
    for node in patient.nodes.iter().map(|node| &node.name) {
        if patient.status(node).is_none() && patient.is_taking_over(node) {
            let what = "which pods are still on the earlier network";
            book.unchecked_on(node, &[Layer::Pod], what, "only the agent knows");
        }
    }
}

fn old_pods(patient: &Patient, book: &mut Casebook, node: &Name, addresses: &[IpAddr]) {
    let pods = patient.pods_on(node).iter().filter(|pod| patient.is_on_old_network(pod));
    let pods: Vec<_> = pods.collect();
    let nameless: Vec<_> =
        addresses.iter().filter(|it| !pods.iter().any(|pod| pod.addresses.contains(it))).collect();
    let fix = match pods.is_empty() {
        true => Fix::words("create them anew, or drain the node"),
        false => delete_pods(
            "create them anew, a few at a time, or drain the node; a pod without a controller does not come back",
            pods.iter().map(|pod| &pod.name),
        ),
    };
    let cause = "pods are still on the earlier network, and policy does not yet cover them";
    let finding = Finding::warning(Fault::EarlierPlugin, cause, fix)
        .at("Node", node)
        .seen("they were started before podwire, which keeps them reachable")
        .seen_all((!nameless.is_empty()).then(|| format!("no pod in view has {}", some_of(nameless))));
    book.add(pods.iter().fold(finding, |finding, pod| finding.at("Pod", &pod.name)));
}
