//! What probes and Prometheus are told.

use std::time::Duration;

use anyhow::{Context, Result};
use podwire_model::ObjectName;
use podwire_node::http;
use prometheus_client::encoding::text;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::sync::watch;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Listing,
    Serving,
    Draining,
}

pub struct Health {
    phase: watch::Sender<Phase>,
    /// Only in a lab: any pod can reach this port.
    report: watch::Sender<Option<String>>,
    pub leader: Gauge,
    pub problems: Gauge,
    stale: Gauge,
    updates: Histogram,
    expiries: Family<[(&'static str, String); 2], Gauge>,
}

impl Health {
    /// `/healthz` answers while the process turns. `/readyz` does while it serves, also through an outage of
    /// the API server, since old routes are better than none.
    pub fn serve(port: u16, mut registry: Registry) -> Result<Health> {
        let listener = http::listen_everywhere(port)
            .with_context(|| format!("cannot listen on port {port}; choose another with --health-port"))?;
        let health = Health {
            phase: watch::Sender::new(Phase::Listing),
            report: watch::Sender::default(),
            leader: Gauge::default(),
            problems: Gauge::default(),
            stale: Gauge::default(),
            updates: Histogram::new(exponential_buckets(0.000_1, 3.0, 10)),
            expiries: Family::default(),
        };
        health.register(registry.sub_registry_with_prefix("podwire_ingress"));
        let (phase, report) = (health.phase.subscribe(), health.report.subscribe());
        let answer = move |path: &str| {
            let (phase, mut metrics) = (*phase.borrow(), String::new());
            let plain =
                |is_well| http::response(http::verdict(is_well), "text/plain", format!("{phase:?}\n"));
            match (path, &*report.borrow()) {
                ("/healthz", _) => plain(true),
                ("/readyz", _) => plain(phase == Phase::Serving),
                ("/metrics", _) if text::encode(&mut metrics, &registry).is_ok() => {
                    http::response(http::verdict(true), OPEN_METRICS, metrics)
                }
                ("/lab", Some(report)) => {
                    http::response(http::verdict(true), "application/json", report.clone())
                }
                _ => http::not_found(),
            }
        };
        http::serve(listener, |_| true, answer);
        Ok(health)
    }

    fn register(&self, registry: &mut Registry) {
        registry.register("leader", "Whether this replica writes status and Events", self.leader.clone());
        registry.register("problems", "Faults in the objects that are served", self.problems.clone());
        registry.register("stale", "Whether a watch fails, so that routes may be old", self.stale.clone());
        let help = "From the arrival of a change until it is in force";
        registry.register("update_duration_seconds", help, self.updates.clone());
        let help = "When each certificate in use expires";
        registry.register("certificate_expiry_timestamp_seconds", help, self.expiries.clone());
    }

    pub fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    pub fn enter(&self, phase: Phase) {
        self.phase.send_replace(phase);
        match phase {
            Phase::Listing => {}
            Phase::Serving => tracing::info!("all is listed; serving"),
            Phase::Draining => tracing::info!("taking no new connections"),
        }
    }

    pub fn set_stale(&self, fault: Option<String>) {
        self.stale.set(fault.is_some().into());
        match fault {
            Some(fault) => tracing::warn!("{fault}"),
            None => tracing::info!("the view is up to date again"),
        }
    }

    pub fn note_update(&self, took: Duration) {
        self.updates.observe(took.as_secs_f64());
    }

    /// In seconds since 1970.
    pub fn set_expiry(&self, secret: &ObjectName, expiry: Option<i64>) {
        let labels = [("namespace", secret.namespace.to_string()), ("secret", secret.name.to_string())];
        match expiry {
            Some(expiry) => _ = self.expiries.get_or_create(&labels).set(expiry),
            None => _ = self.expiries.remove(&labels),
        }
    }

    pub fn set_report(&self, json: String) {
        self.report.send_replace(Some(json));
    }
}
