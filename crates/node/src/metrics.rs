//! Prometheus metrics, with kube-proxy's names where it has one for the same thing.

use std::fmt;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use hyper::StatusCode;
use podwire_model::report::FastPathCounters;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::http;

pub(crate) type ByCode = Family<[(&'static str, u16); 1], Counter>;
type ByLabel<M> = Family<[(&'static str, &'static str); 1], M>;
type Seconds = Gauge<f64, AtomicU64>;

pub(crate) struct Metrics {
    pub sync_duration: Histogram,
    pub programming_duration: Histogram,
    pub last_sync: Seconds,
    pub last_queued: Seconds,
    pub service_changes: Counter,
    pub endpoint_changes: Counter,
    pub services_pending: Gauge,
    pub endpoints_pending: Gauge,
    pub no_local_endpoints: ByLabel<Gauge>,
    pub sync_failures: Counter,
    pub healthz: ByCode,
    pub livez: ByCode,
    pub stale_flows: Counter,
    pub ready: Gauge,
    pub source_stale: Gauge,
    pub pods: Gauge,
    pub peers: Gauge,
    pub frontends: Gauge,
    pub refused_objects: Gauge,
    pub repairs: Counter,
    pub selected_pods: Gauge,
    pub watches_all_pods: Gauge,
    pub epochs: Counter,
    pub layer2_addresses: Gauge,
    pub bgp_sessions: Gauge,
    pub bgp_sessions_established: Gauge,
    pub fast_path_active: Gauge,
    fast_path_packets: ByLabel<Counter>,
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn new<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    add(registry, name, help, M::default())
}

impl Metrics {
    pub fn new(r: &mut Registry) -> Metrics {
        r.register_collector(Box::new(Process));
        let sync = |name: &str| format!("kubeproxy_sync_proxy_rules_{name}");
        let metrics = Metrics {
            sync_duration: add(
                r,
                &sync("duration_seconds"),
                "Time to compile and write one batch of changes",
                Histogram::new(exponential_buckets(0.000_125, 2.0, 18)),
            ),
            programming_duration: add(
                r,
                "kubeproxy_network_programming_duration_seconds",
                "Time from a pod's or Service's change to the kernel",
                Histogram::new(exponential_buckets(0.031_25, 2.0, 14)),
            ),
            last_sync: new(r, &sync("last_timestamp_seconds"), "When the rules were last written"),
            last_queued: new(r, &sync("last_queued_timestamp_seconds"), "When a change last arrived"),
            service_changes: new(r, &sync("service_changes"), "Changes of Services"),
            endpoint_changes: new(r, &sync("endpoint_changes"), "Changes of EndpointSlices"),
            services_pending: new(
                r,
                &sync("service_changes_pending"),
                "Changes of Services not yet in the kernel",
            ),
            endpoints_pending: new(
                r,
                &sync("endpoint_changes_pending"),
                "Changes of EndpointSlices not yet in the kernel",
            ),
            no_local_endpoints: new(
                r,
                &sync("no_local_endpoints_total"),
                "Frontends that drop because their endpoints are on other nodes",
            ),
            sync_failures: new(r, &sync("nftables_sync_failures"), "Transactions that the kernel refused"),
            healthz: new(r, "kubeproxy_proxy_healthz", "Answers to /healthz"),
            livez: new(r, "kubeproxy_proxy_livez", "Answers to /livez"),
            stale_flows: new(
                r,
                "kubeproxy_conntrack_reconciler_deleted_entries",
                "UDP flows cut loose from backends that are gone",
            ),
            ready: new(r, "podwire_ready", "Whether the kernel is programmed and pods can start"),
            source_stale: new(
                r,
                "podwire_source_stale",
                "Whether the view of the cluster may be out of date",
            ),
            pods: new(r, "podwire_pods", "Pod interfaces on this node"),
            peers: new(r, "podwire_peers", "Other nodes that are routed"),
            frontends: new(r, "podwire_frontends", "Addresses and ports that Services answer on"),
            refused_objects: new(r, "podwire_refused_objects", "Objects refused whole or in part"),
            repairs: new(r, "podwire_repairs", "Times that another program's change was undone"),
            selected_pods: new(r, "podwire_policy_selected_pods", "Pods of this node that a policy selects"),
            watches_all_pods: new(
                r,
                "podwire_watches_all_pods",
                "Whether all pods of the cluster are followed",
            ),
            layer2_addresses: new(
                r,
                "podwire_layer2_addresses",
                "Balancer addresses that this node answers for",
            ),
            bgp_sessions: new(r, "podwire_bgp_sessions", "BGP sessions that this node should have"),
            bgp_sessions_established: new(r, "podwire_bgp_sessions_established", "Those that are up"),
            epochs: new(r, "podwire_policy_epochs", "Times that all open connections were judged again"),
            fast_path_active: new(r, "podwire_fast_path_active", "Whether the fast path is attached"),
            fast_path_packets: new(r, "podwire_fast_path_packets", "Packets that the fast path carried"),
        };
        // An alert must find a zero, not a missing series.
        for policy in ["internal", "external"] {
            metrics.no_local_endpoints.get_or_create(&[("traffic_policy", policy)]).set(0);
        }
        metrics
    }

    pub fn set_fast_path_packets(
        &self,
        FastPathCounters { to_pod, to_tunnel, to_direct, to_outside }: FastPathCounters,
    ) {
        for (to, packets) in
            [("pod", to_pod), ("tunnel", to_tunnel), ("direct", to_direct), ("outside", to_outside)]
        {
            self.fast_path_packets.get_or_create(&[("to", to)]).inner().store(packets, Ordering::Relaxed);
        }
    }
}

/// The two figures of every Go exporter that dashboards draw.
#[derive(Debug)]
struct Process;

impl Collector for Process {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut write = |name, help, metric: &dyn EncodeMetric| {
            metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
        };
        if let Ok(time) = nix::time::clock_gettime(nix::time::ClockId::CLOCK_PROCESS_CPUTIME_ID) {
            write(
                "process_cpu_seconds",
                "CPU time used.",
                &ConstCounter::new(std::time::Duration::from(time).as_secs_f64()),
            )?;
        }
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let resident = status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse::<i64>().ok());
        resident.map_or(Ok(()), |kib| {
            write("process_resident_memory_bytes", "Resident memory.", &ConstGauge::new(kib * 1024))
        })
    }
}

pub(crate) fn serve(address: SocketAddr, registry: Registry) -> Result<()> {
    let listener = http::listen(address)
        .with_context(|| format!("cannot serve metrics on {address}; set metricsAddress"))?;
    http::serve(
        listener,
        |_| true,
        move |path| {
            let mut text = String::new();
            match path {
                "/metrics" if prometheus_client::encoding::text::encode(&mut text, &registry).is_ok() => {
                    http::response(
                        StatusCode::OK,
                        "application/openmetrics-text; version=1.0.0; charset=utf-8",
                        text,
                    )
                }
                _ => http::not_found(),
            }
        },
    );
    Ok(())
}
