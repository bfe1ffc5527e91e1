//! Tells probes, metrics and the Node object how the node is.

use std::collections::BTreeSet;
use std::time::Instant;

use podwire_model::Problem;

use super::Reconciler;
use crate::feedback::Unwritten;

/// Every agent sees most problems. A few are enough to tell the API, and one may be down.
const SPEAKERS: usize = 3;

impl Reconciler {
    /// Why no pod can start here; empty when one can.
    pub(super) fn obstacles(&self) -> Vec<String> {
        let mut obstacles: Vec<String> = self.faults.obstacles().cloned().collect();
        if !self.source.synced {
            let why = self.source.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
            obstacles
                .push(format!("the agent has not listed the cluster from {} yet{why}", self.source.location));
        } else if self.awaits_first_pod_list() {
            obstacles.push("the agent is listing the cluster's pods, which policies here need".into());
        } else if obstacles.is_empty() && !(self.rules_known && self.settled) {
            obstacles.push("the agent is writing its rules".into());
        }
        obstacles
    }

    pub(super) fn publish(&mut self) {
        let ready = self.obstacles().is_empty();
        let (tables, layout) = (self.compiler.tables(), self.rules.layout());
        let mut state = self.around.health.state.lock();
        if ready && !state.ready {
            tracing::info!(
                "ready: {} peers, {} pods, {} frontends",
                tables.network.peers.len(),
                self.pods.len(),
                tables.frontends.len()
            );
        }
        state.ready = ready;
        state.heartbeat = Instant::now();
        state.waiting_since = self.backlog.since;
        state.leaving = tables.network.local.as_ref().is_some_and(|local| local.leaving);
        state.families.clone_from(&layout.families);
        state.node_port_ranges.clone_from(&layout.node_port_ranges);
        drop(state);

        let metrics = &self.around.metrics;
        metrics.ready.set(ready.into());
        metrics.source_stale.set((!self.source.synced || self.source.error.is_some()).into());
        metrics.pods.set(self.pods.len() as i64);
        metrics.peers.set(tables.network.peers.len() as i64);
        metrics.frontends.set(tables.frontends.len() as i64);
        metrics.refused_objects.set(tables.problems.len() as i64);

        if let Some(feedback) = &self.around.feedback {
            feedback.write(self.unwritten(ready));
        }
    }

    fn unwritten(&self, ready: bool) -> Unwritten {
        let Some(node) = self.own_node().filter(|_| self.source.synced) else { return Unwritten::default() };
        let mut annotations = self.takeover_annotations();
        annotations.extend(self.block_annotations());
        annotations.retain(|key, value| node.annotations.get(key) != value.as_deref());
        let fabric = self.fabric.as_ref().filter(|_| ready);
        let mtu = fabric.map(|fabric| podwire_compile::link_mtu(&fabric.uplink, &self.settings));
        Unwritten { annotations, up_with_mtu: mtu.filter(|_| !node.network_available || node.mtu != mtu) }
    }

    pub(super) fn report_problems(&self, problems: BTreeSet<Problem>) {
        if problems.is_empty() {
            return;
        }
        let mut by_fitness = Vec::from_iter(self.compiler.nodes().values().map(|it| (!it.ready, &it.name)));
        by_fitness.sort_unstable();
        let speaks = by_fitness.iter().take(SPEAKERS).any(|(_, name)| **name == self.around.options.node);
        for problem in problems {
            tracing::warn!("{problem}");
            if let Some(feedback) = &self.around.feedback
                && (speaks || self.compiler.is_local(&problem))
            {
                feedback.report(problem);
            }
        }
    }

    pub(super) fn publish_counters(&self) {
        let status = self.acceleration.status();
        self.around.metrics.fast_path_active.set(status.active.into());
        let policy = self.policy_status().unwrap_or_default();
        self.around.metrics.selected_pods.set(policy.selected_pods as i64);
        self.around.metrics.watches_all_pods.set(self.pod_watch.is_on().into());
        if status.active {
            self.around.metrics.set_fast_path_packets(status.packets);
        }
    }
}
