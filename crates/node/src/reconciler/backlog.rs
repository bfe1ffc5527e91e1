//! Changes on their way into the kernel, as kube-proxy's metrics and the health checks count them.

use std::time::Instant;

use jiff::Timestamp;
use podwire_model::Kind;
use podwire_model::cluster::{Change, Object};
use podwire_model::tables::{Action, Delta, Frontend, FrontendKey};

use super::Reconciler;

/// Changes that have arrived and are not yet in the kernel.
#[derive(Default)]
pub(super) struct Backlog {
    pub since: Option<Instant>,
    /// When the events behind slices' changes happened, in milliseconds since 1970.
    triggers: Vec<i64>,
    /// Frontends whose flows are still to be swept, and of which the Tables no longer tell.
    pub removed: Vec<FrontendKey>,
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

    pub(super) fn clear_backlog(&mut self, began: Instant) {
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

    pub(super) fn count_dropping_frontends(&self, delta: &Delta) {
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
}
