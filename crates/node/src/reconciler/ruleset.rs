//! Gets the Tables into nftables, and keeps them there.

use std::time::{Duration, Instant};

use podwire_kernel::Error;
use podwire_kernel::rules::{Edits, Layout};
use podwire_model::tables::Delta;

use super::Reconciler;
use super::faults::Part;

/// After comparing all rules, the next comparison waits this many times as long, as far as `PAUSE` allows.
const REST: u32 = 9;
/// Before a refused transaction is tried again, too.
const PAUSE: Duration = Duration::from_secs(1);

impl Reconciler {
    pub(super) fn write_rules(&mut self, delta: &mut Delta, began: Instant) {
        let (pods_gone, pods_new) = self.take_pod_changes();
        self.count_dropping_frontends(delta);
        if self.awaits_first_pod_list() {
            return self.open_health_checks();
        }
        self.brief_guard();
        if !self.rules_known {
            self.distrust_stamps();
        }
        self.raise_epoch();
        let host_ports_changed = pods_gone.iter().chain(&pods_new).any(|pod| !pod.host_ports.is_empty());
        let stale = std::mem::take(&mut self.layout_stale) || host_ports_changed;
        let layout = stale.then(|| self.layout()).flatten().filter(|layout| layout != self.rules.layout());
        self.rules_known &=
            layout.as_ref().is_none_or(|layout| layout.families == self.rules.layout().families);
        let edits = Edits {
            layout: layout.as_ref(),
            frontends: &delta.frontends,
            cluster_ips: &delta.cluster_ips,
            pods_gone: &pods_gone,
            pods_new: &pods_new,
            policy: Some(&delta.policy),
        };
        if self.rules_known
            && let Err(error) = self.rules.edit(edits)
        {
            self.distrust_rules(&error);
        }
        if host_ports_changed {
            self.route_localhost_to_pods();
        }
        if self.rules_known {
            self.sweeper.after_edits(&delta.frontends, self.rules.layout());
            if host_ports_changed {
                self.sweeper.after_host_ports(self.rules.layout());
            }
        } else {
            self.sync_instead(delta);
        }
        if !delta.health_checks.is_empty() {
            self.open_health_checks();
        }
        if self.rules_known {
            self.epochs.in_force = true;
            self.clear_backlog(began);
        }
    }

    /// After a refused transaction. The next one starts from what the kernel holds.
    pub(super) fn distrust_rules(&mut self, error: &Error) {
        tracing::warn!("{error}; comparing all rules with the kernel's");
        self.around.metrics.sync_failures.inc();
        self.rules_tampered |= self.rules.may_have_drifted().unwrap_or(false);
        (self.rules_known, self.next_rules_sync) = (false, Instant::now());
    }

    /// A sync is the agent's peak of memory, so the edits go first. The first ones repeat all the Tables.
    fn sync_instead(&mut self, delta: &mut Delta) {
        let removed = std::mem::take(&mut delta.frontends).into_iter().filter(|edit| edit.after.is_none());
        self.backlog.removed.extend(removed.map(|edit| edit.key));
        (delta.cluster_ips, delta.policy) = Default::default();
        if Instant::now() >= self.next_rules_sync
            && let Some(layout) = self.layout()
        {
            podwire_kernel::return_free_memory();
            self.sync_rules(&layout);
        }
    }

    /// Where tables have no owner, any program can change them.
    pub(super) fn check_rules(&mut self) {
        let due = self.rules_known && Instant::now() >= self.next_rules_sync;
        if due && self.rules.may_have_drifted().unwrap_or(true) {
            self.rules_tampered = true;
            self.sync_rules(&self.rules.layout().clone());
        }
    }

    fn sync_rules(&mut self, layout: &Layout) {
        let began = Instant::now();
        self.inherit_domains();
        let outcome = self.rules.sync(layout, self.compiler.tables(), &self.compiled_pods);
        let differed = self.faults.check(Part::Rules, outcome);
        let was_known = std::mem::replace(&mut self.rules_known, differed.is_some());
        if self.rules_known {
            self.resync_domains();
        } else {
            self.around.metrics.sync_failures.inc();
        }
        if !self.rules_known {
            self.backlog.since.get_or_insert(began);
            self.next_rules_sync = Instant::now() + PAUSE;
            return;
        }
        let cost = began.elapsed();
        self.next_rules_sync = Instant::now() + (cost * REST).min(PAUSE).max(cost);
        if std::mem::take(&mut self.rules_tampered) && differed == Some(true) {
            self.repairs.note("the nftables rules");
            self.distrust_stamps();
        }
        if !was_known || differed == Some(true) {
            self.sweeper.after_sync(self.compiler.tables(), &self.backlog.removed, layout);
        }
    }

    pub(super) fn open_health_checks(&mut self) {
        let faults = self.node_port_servers.set(&self.compiler.tables().health_checks);
        self.faults.set(Part::HealthChecks, faults);
    }
}
