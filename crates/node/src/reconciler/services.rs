//! Gets the Tables into nftables, and keeps them there.

use std::time::{Duration, Instant};

use ipnet::IpNet;
use jiff::Timestamp;
use podwire_kernel::rules::{Edits, Layout};
use podwire_model::cluster::{Change, Object};
use podwire_model::settings::{NodePortAddresses, Routing};
use podwire_model::tables::{Action, Delta, Frontend, FrontendKey};
use podwire_model::{Family, Kind};

use super::Reconciler;
use super::faults::Part;

/// Reading and comparing all rules may take one part in this many of the reconciler's time.
const SYNC_SHARE: u32 = 10;
const RETRY: Duration = Duration::from_secs(1);

/// Changes that have arrived and are not yet in the kernel.
#[derive(Default)]
pub(super) struct Backlog {
    pub since: Option<Instant>,
    /// When the events behind slices' changes happened, in milliseconds since 1970.
    triggers: Vec<i64>,
    /// Frontends whose flows are still to be swept, and of which the Tables no longer tell.
    removed: Vec<FrontendKey>,
}

impl Reconciler {
    pub(super) fn note_change(&mut self, change: &Change) {
        let metrics = &self.around.metrics;
        let kind = match change {
            Change::Put(Object::Service(_)) => Kind::Service,
            Change::Put(Object::EndpointSlice(slice)) => {
                // What was triggered before the first list says nothing of this agent's speed, and a
                // slice keeps its old trigger time through some of its updates.
                let started =
                    || Timestamp::now().as_millisecond() - self.started.elapsed().as_millis() as i64;
                self.backlog
                    .triggers
                    .extend(slice.triggered.filter(|&at| self.rules_known && at >= started()));
                Kind::EndpointSlice
            }
            Change::Remove(object) => object.kind,
            _ => return,
        };
        let (total, pending) = match kind {
            Kind::Service => (&metrics.service_changes, &metrics.services_pending),
            Kind::EndpointSlice => (&metrics.endpoint_changes, &metrics.endpoints_pending),
            _ => return,
        };
        total.inc();
        pending.inc();
        if self.backlog.since.is_none() {
            self.backlog.since = Some(Instant::now());
            metrics.last_queued.set(Timestamp::now().as_duration().as_secs_f64());
        }
    }

    /// With `replan`, the layout may have changed too.
    pub(super) fn write_rules(&mut self, delta: &Delta, replan: bool, began: Instant) {
        let (pods_gone, pods_new) = self.take_pod_changes();
        if self.awaits_first_pod_list() {
            self.count_dropping_frontends(delta);
            return self.open_health_checks();
        }
        self.brief_guard();
        if !self.rules_known {
            self.distrust_stamps();
        }
        let replan = self.raise_epoch() || replan || self.has_gates() != self.rules.layout().has_gates;
        let host_ports_changed = pods_gone.iter().chain(&pods_new).any(|pod| !pod.host_ports.is_empty());
        let replan = replan
            || host_ports_changed
            || self.guarding.ports != self.rules.layout().guarded
            || self.compiler.tables().announcements.attracted != self.rules.layout().balancer_ranges;
        let layout = (replan || !self.rules_known).then(|| self.layout()).flatten();
        let layout = layout.filter(|layout| layout != self.rules.layout() || !self.rules_known);
        self.rules_known &=
            layout.as_ref().is_none_or(|layout| layout.families == self.rules.layout().families);
        self.edit_rules(Edits {
            layout: layout.as_ref(),
            frontends: &delta.frontends,
            cluster_ips: &delta.cluster_ips,
            pods_gone: &pods_gone,
            pods_new: &pods_new,
            policy: Some(&delta.policy),
        });
        if host_ports_changed {
            self.route_localhost_to_pods();
        }
        if self.rules_known {
            self.sweeper.after_edits(&delta.frontends, self.rules.layout());
            if host_ports_changed {
                self.sweeper.after_host_ports(self.rules.layout());
            }
        } else {
            let removed = delta.frontends.iter().filter(|edit| edit.after.is_none());
            self.backlog.removed.extend(removed.map(|edit| edit.key));
            if Instant::now() >= self.next_rules_sync
                && let Some(layout) = layout.or_else(|| self.layout())
            {
                self.sync_rules(&layout);
            }
        }
        self.count_dropping_frontends(delta);
        if !delta.health_checks.is_empty() {
            self.open_health_checks();
        }
        if self.rules_known {
            self.epochs.in_force = true;
            self.clear_backlog(began);
        }
    }

    /// When it fails, the next pass starts from what the kernel holds.
    fn edit_rules(&mut self, edits: Edits) {
        if self.rules_known
            && let Err(error) = self.rules.edit(edits)
        {
            tracing::warn!("{error}; comparing all rules with the kernel's");
            self.around.metrics.sync_failures.inc();
            self.rules_known = false;
            self.next_rules_sync = Instant::now();
        }
    }

    /// Whether the kernel differed.
    fn sync_rules(&mut self, layout: &Layout) -> bool {
        let began = Instant::now();
        let tables = self.compiler.tables();
        let outcome = self.faults.check(Part::Rules, self.rules.sync(layout, tables, &self.compiled_pods));
        let was_known = std::mem::replace(&mut self.rules_known, outcome.is_some());
        if self.rules_known {
            self.resync_domains();
        }
        let tables = self.compiler.tables();
        self.next_rules_sync = began + began.elapsed() * SYNC_SHARE;
        if was_known && outcome == Some(false) {
            return false;
        }
        if self.rules_known {
            self.sweeper.after_sync(tables, &self.backlog.removed, layout);
        } else {
            self.around.metrics.sync_failures.inc();
            self.backlog.since.get_or_insert(began);
            self.next_rules_sync = Instant::now() + RETRY;
        }
        outcome == Some(true)
    }

    pub(super) fn check_rules(&mut self) {
        let due = self.rules_known && Instant::now() >= self.next_rules_sync;
        if due
            && self.rules.may_have_drifted().unwrap_or(true)
            && self.sync_rules(&self.rules.layout().clone())
        {
            self.repaired("the nftables rules");
            self.distrust_stamps();
        }
    }

    fn clear_backlog(&mut self, began: Instant) {
        let backlog = std::mem::take(&mut self.backlog);
        if backlog.since.is_none() {
            return;
        }
        let (metrics, now) = (&self.around.metrics, Timestamp::now());
        metrics.sync_duration.observe(began.elapsed().as_secs_f64());
        metrics.last_sync.set(now.as_duration().as_secs_f64());
        metrics.services_pending.set(0);
        metrics.endpoints_pending.set(0);
        for trigger in backlog.triggers {
            metrics
                .programming_duration
                .observe(now.as_millisecond().saturating_sub(trigger).max(0) as f64 / 1000.0);
        }
        self.around.health.state.lock().last_updated = Some(now);
    }

    fn count_dropping_frontends(&self, delta: &Delta) {
        let count = |frontend: &Frontend, step: i64| {
            for (policy, action) in
                [("internal", Some(&frontend.action)), ("external", frontend.outside.as_ref())]
            {
                if action == Some(&Action::Drop) {
                    self.around
                        .metrics
                        .no_local_endpoints
                        .get_or_create(&[("traffic_policy", policy)])
                        .inc_by(step);
                }
            }
        };
        for edit in &delta.frontends {
            edit.before.iter().for_each(|frontend| count(frontend, -1));
            edit.after.iter().for_each(|frontend| count(frontend, 1));
        }
    }

    pub(super) fn open_health_checks(&mut self) {
        let faults = self.node_port_servers.set(&self.compiler.tables().health_checks);
        self.faults.set(Part::HealthChecks, faults);
    }

    /// Absent until this node's place in the cluster has been known once.
    fn layout(&self) -> Option<Layout> {
        let fabric = self.fabric.as_ref()?;
        let network = &self.compiler.tables().network;
        let addresses = network.local.as_ref().map_or(&[][..], |local| &local.addresses);
        let services = &self.settings.services;
        // A family's table stays for as long as the agent does, whatever happens to the Node.
        let mut families = self.rules.layout().families.clone();
        families.extend(addresses.iter().chain(&fabric.dns_addresses).map(|&address| Family::of(address)));
        families.extend(fabric.pod_ranges.iter().map(|&range| Family::of_range(range)));
        families.sort_unstable();
        families.dedup();

        let mut node_port_ranges: Vec<IpNet> = Vec::new();
        for chosen in &services.node_port_addresses {
            match chosen {
                NodePortAddresses::Primary => {
                    node_port_ranges.extend(addresses.iter().map(|&address| IpNet::from(address)))
                }
                NodePortAddresses::Range(range) => node_port_ranges.push(*range),
            }
        }
        if services.node_port_addresses.is_empty() {
            node_port_ranges.extend(families.iter().map(|family| IpNet::new_assert(family.unspecified(), 0)));
        } else if services.localhost_node_ports {
            node_port_ranges.push(IpNet::new_assert([127, 0, 0, 0].into(), 8));
        }
        let underlay = Family::of(fabric.uplink.address);
        let peers = network.peers.iter().filter(|_| self.settings.routing != Routing::Bgp);
        let mut layout = Layout {
            families,
            uplink: fabric.uplink.index,
            tunnel_address: Some(fabric.uplink.address),
            local_ranges: fabric.pod_ranges.clone(),
            peer_ranges: fabric.routes.iter().map(|route| route.range).collect(),
            peer_addresses: peers.filter_map(|peer| underlay.first(&peer.addresses)).collect(),
            no_masquerade: self.settings.no_masquerade.clone(),
            service_ranges: if services.enabled { network.service_ranges.clone() } else { Vec::new() },
            node_port_ranges,
            localhost_node_ports: services.localhost_node_ports,
            host_ports: self.host_ports(),
            guarded: self.guarding.ports.clone(),
            balancer_ranges: self.compiler.tables().announcements.attracted.clone(),
            epoch: self.epochs.current(),
            has_gates: self.has_gates(),
            ..Layout::default()
        };
        self.admit_old_network(&mut layout);
        Some(layout)
    }
}
