//! Metrics of forwarding. CoreDNS renamed these in 1.11 and dashboards read either, so both are kept.

use std::net::SocketAddr;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::RCODES;
use super::histogram::{Scale, Seconds};
use crate::wire::Rcode;

type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
pub(crate) struct Upstreams {
    pub rejected: Counter,
    pub all_down: Counter,
    requests: Family<Labels, Counter>,
    responses: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
    failed_probes: Family<Labels, Counter>,
}

impl Default for Upstreams {
    fn default() -> Upstreams {
        Upstreams {
            rejected: Counter::default(),
            all_down: Counter::default(),
            requests: Family::default(),
            responses: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(Seconds::bounds())),
            failed_probes: Family::default(),
        }
    }
}

impl Upstreams {
    pub(super) fn register(&self, registry: &mut Registry) {
        let forward = registry.sub_registry_with_prefix("coredns_forward");
        forward.register(
            "max_concurrent_rejects",
            "Queries refused because too many were waiting",
            self.rejected.clone(),
        );
        forward.register(
            "healthcheck_broken",
            "Queries that found no healthy upstream",
            self.all_down.clone(),
        );
        forward.register("requests", "Queries sent to each upstream", self.requests.clone());
        forward.register("responses", "Replies of each upstream", self.responses.clone());
        self.register_renamed(forward);
        let proxy = registry.sub_registry_with_prefix("coredns_proxy");
        self.register_renamed(proxy.sub_registry_with_label(("proxy_name".into(), "forward".into())));
    }

    fn register_renamed(&self, registry: &mut Registry) {
        registry.register("request_duration_seconds", "Time that each upstream took", self.durations.clone());
        registry.register(
            "healthcheck_failures",
            "Failed probes of each upstream",
            self.failed_probes.clone(),
        );
    }

    /// Counts a query, and its reply if there was one.
    pub fn count(&self, upstream: SocketAddr, reply: Option<Rcode>, took: Duration) {
        let mut labels = vec![("to", upstream.to_string())];
        self.requests.get_or_create(&labels).inc();
        if let Some(rcode) = reply {
            labels.push(("rcode", RCODES[usize::from(rcode.0)].into()));
            self.responses.get_or_create(&labels).inc();
            self.durations.get_or_create(&labels).observe(took.as_secs_f64());
        }
    }

    pub fn count_failed_probe(&self, upstream: SocketAddr) {
        self.failed_probes.get_or_create(&vec![("to", upstream.to_string())]).inc();
    }
}
