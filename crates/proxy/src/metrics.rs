//! Metrics. Workers count on their own, and hand their tallies in a few times a second.
//!
//! No label comes from a request: the series grow only with the objects that have routes.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use podwire_model::ObjectRef;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::upstream::Failure;

/// Further objects are counted with the requests that had no route.
const MOST_OBJECTS: usize = 2000;
/// An object without a request for this long has no series, so that deleted ones go away.
const FORGOTTEN: Duration = Duration::from_secs(3600);
const CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];
const MILLISECONDS: [u32; 14] = [1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 60_000];

#[derive(Debug, Default, Clone, Copy)]
struct Traffic {
    by_class: [u64; CLASSES.len()],
    bytes: u64,
    time: Duration,
}

#[derive(Debug, Default, Clone)]
pub(crate) struct Tally {
    objects: HashMap<ObjectRef, Traffic>,
    others: Traffic,
    durations: [u64; MILLISECONDS.len() + 1],
    duration: Duration,
    failures: BTreeMap<&'static str, u64>,
    /// Connections that the proxy ended or refused, by reason.
    closed: BTreeMap<&'static str, u64>,
    pub retries: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Metrics {
    total: Mutex<(Tally, HashMap<ObjectRef, Instant>)>,
    pub connections: Gauge,
    pub dropped_lines: Counter,
}

impl Traffic {
    fn add(&mut self, more: &Traffic) {
        self.by_class.iter_mut().zip(more.by_class).for_each(|(count, more)| *count += more);
        self.bytes += more.bytes;
        self.time += more.time;
    }
}

impl Tally {
    pub fn request(
        &mut self,
        origin: Option<&ObjectRef>,
        status: u16,
        failure: Option<Failure>,
        bytes: u64,
        time: Duration,
    ) {
        let mut traffic = Traffic { bytes, time, ..Traffic::default() };
        traffic.by_class[usize::from(status / 100).clamp(1, CLASSES.len()) - 1] = 1;
        match origin.map(|origin| (origin, self.objects.get_mut(origin))) {
            Some((_, Some(known))) => known.add(&traffic),
            Some((origin, None)) => drop(self.objects.insert(origin.clone(), traffic)),
            None => self.others.add(&traffic),
        }
        if let Some(failure) = failure {
            *self.failures.entry(failure.label()).or_default() += 1;
        }
        // A WebSocket's life is no latency.
        if status >= 200 {
            let exceeded =
                MILLISECONDS.iter().take_while(|&&bound| time > Duration::from_millis(bound.into()));
            self.durations[exceeded.count()] += 1;
            self.duration += time;
        }
    }

    pub fn closed(&mut self, reason: &'static str) {
        *self.closed.entry(reason).or_default() += 1;
    }
}

impl Metrics {
    pub fn register(self: &Arc<Metrics>, registry: &mut Registry) {
        let help = "Open connections from clients";
        registry.register("podwire_ingress_connections", help, self.connections.clone());
        let help = "Lines of the access log that its reader did not take in time";
        registry.register("podwire_ingress_log_lines_dropped", help, self.dropped_lines.clone());
        registry.register_collector(Box::new(self.clone()));
    }

    pub fn count_refused(&self) {
        self.total.lock().0.closed("limit");
    }

    /// Leaves `tally` empty.
    pub fn take(&self, tally: &mut Tally) {
        // With room for as many objects again, so that no request has to grow the map.
        let objects = HashMap::with_capacity_and_hasher(tally.objects.len(), Default::default());
        let (tally, now) = (std::mem::replace(tally, Tally { objects, ..Tally::default() }), Instant::now());
        let (total, seen) = &mut *self.total.lock();
        for (origin, traffic) in tally.objects {
            if seen.len() < MOST_OBJECTS || seen.contains_key(&origin) {
                total.objects.entry(origin.clone()).or_default().add(&traffic);
                seen.insert(origin, now);
            } else {
                total.others.add(&traffic);
            }
        }
        total.others.add(&tally.others);
        total.durations.iter_mut().zip(tally.durations).for_each(|(count, more)| *count += more);
        total.duration += tally.duration;
        total.retries += tally.retries;
        for (all, new) in [(&mut total.failures, tally.failures), (&mut total.closed, tally.closed)] {
            new.into_iter().for_each(|(reason, more)| *all.entry(reason).or_default() += more);
        }
    }

    /// A copy, so that no worker waits while it is written out.
    fn snapshot(&self) -> Tally {
        let (total, seen) = &mut *self.total.lock();
        let now = Instant::now();
        for (origin, _) in seen.extract_if(|_, at| now - *at > FORGOTTEN) {
            total.objects.remove(&origin);
        }
        total.clone()
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let total = self.snapshot();
        encode_traffic(&total, &mut encoder)?;
        for (name, help, counts) in [
            ("podwire_ingress_failures", "Requests that failed at the proxy.", &total.failures),
            ("podwire_ingress_connections_closed", "Connections that were refused or cut.", &total.closed),
        ] {
            let mut family = counters(&mut encoder, name, help)?;
            for (&reason, count) in counts {
                family
                    .encode_family(&[("reason", reason)])?
                    .encode_counter::<NoLabelSet, _, u64>(count, None)?;
            }
        }
        counters(&mut encoder, "podwire_ingress_retries", "Further attempts to send a request.")?
            .encode_counter::<NoLabelSet, _, u64>(&total.retries, None)?;

        let bounds = MILLISECONDS.iter().map(|&bound| f64::from(bound) / 1000.0).chain([f64::INFINITY]);
        let buckets = Vec::from_iter(bounds.zip(total.durations));
        let (sum, count) = (total.duration.as_secs_f64(), total.durations.iter().sum());
        let (name, help) =
            ("podwire_ingress_request_duration_seconds", "From a request to its response's end.");
        let mut histogram = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
        histogram.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
    }
}

fn encode_traffic(total: &Tally, encoder: &mut DescriptorEncoder) -> fmt::Result {
    // The encoder escapes nothing, and names from files have passed no API server.
    let label = |text: &str| text.replace(|it: char| !it.is_ascii_alphanumeric() && !"-.".contains(it), "_");
    let labels = |kind: &str, namespace: &str, name: &str| {
        vec![("kind", label(kind)), ("namespace", label(namespace)), ("name", label(name))]
    };
    let objects = total.objects.iter();
    let mut rows = Vec::from_iter(
        objects
            .map(|(it, traffic)| (labels(&it.kind.to_string(), &it.name.namespace, &it.name.name), traffic)),
    );
    rows.push((labels("", "", ""), &total.others));

    let mut family =
        counters(encoder, "podwire_ingress_requests", "Requests by object and class of status.")?;
    for (labels, traffic) in &rows {
        for (class, count) in CLASSES.iter().zip(traffic.by_class).filter(|(_, count)| *count > 0) {
            let labels = [&labels[..], &[("status", class.to_string())]].concat();
            family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&count, None)?;
        }
    }
    let mut family =
        counters(encoder, "podwire_ingress_response_bytes", "Bytes in the bodies of responses.")?;
    for (labels, traffic) in &rows {
        family.encode_family(labels)?.encode_counter::<NoLabelSet, _, u64>(&traffic.bytes, None)?;
    }
    let mut family = counters(encoder, "podwire_ingress_busy_seconds", "The time that requests took.")?;
    for (labels, traffic) in &rows {
        family
            .encode_family(labels)?
            .encode_counter::<NoLabelSet, _, f64>(&traffic.time.as_secs_f64(), None)?;
    }
    Ok(())
}

fn counters<'a>(
    encoder: &'a mut DescriptorEncoder,
    name: &'a str,
    help: &str,
) -> Result<MetricEncoder<'a>, fmt::Error> {
    encoder.encode_descriptor(name, help, None, MetricType::Counter)
}
