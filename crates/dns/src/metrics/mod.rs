//! Metrics under CoreDNS's names and labels, so that its dashboards and alerts keep working.
//!
//! What every query touches is a plain array of counters, and gets its labels only when scraped.

mod histogram;
mod upstreams;

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use self::histogram::{Bytes, Histogram, Seconds};
use self::upstreams::Upstreams;
use crate::cache::{self, Cache};
use crate::wire::{Query, Rcode, Transport};

/// The types that CoreDNS counts by name, commonest first. The rest are "other".
#[rustfmt::skip]
const TYPES: [(u16, &str); 18] = [
    (1, "A"), (28, "AAAA"), (33, "SRV"), (12, "PTR"), (65, "HTTPS"), (16, "TXT"), (5, "CNAME"), (15, "MX"),
    (2, "NS"), (6, "SOA"), (48, "DNSKEY"), (43, "DS"), (47, "NSEC"), (50, "NSEC3"), (46, "RRSIG"),
    (251, "IXFR"), (252, "AXFR"), (255, "ANY"),
];
#[rustfmt::skip]
const RCODES: [&str; 17] = [
    "NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED", "YXDOMAIN", "YXRRSET", "NXRRSET",
    "NOTAUTH", "NOTZONE", "11", "12", "13", "14", "15", "BADVERS",
];
const PROTOCOLS: [&str; 2] = ["udp", "tcp"];
const FAMILIES: [&str; 2] = ["1", "2"];
const CACHE_KINDS: [&str; 2] = ["success", "denial"];
const PLUGINS: [&str; 6] = ["", "hosts", "kubernetes", "cache", "forward", "autopath"];

type Labels<'a> = &'a [(&'a str, &'a str)];
/// As a Corefile with one server block gives them.
const SERVER: Labels = &[("server", "dns://:53"), ("zone", "."), ("view", "")];
const CACHE: Labels = &[("server", "dns://:53"), ("zones", "."), ("view", "")];

/// Who made a reply, in the order of [`PLUGINS`].
#[derive(Debug, Clone, Copy)]
pub(crate) enum Source {
    Server,
    Hosts,
    Cluster,
    Cache,
    Upstream,
    Autopath,
}

#[derive(Debug, Default)]
pub(crate) struct Metrics {
    /// By protocol, family and type.
    requests: [[[AtomicU64; TYPES.len() + 1]; 2]; 2],
    dnssec_requests: AtomicU64,
    /// By source and response code.
    responses: [[AtomicU64; RCODES.len()]; PLUGINS.len()],
    duration: Histogram<Seconds>,
    request_size: [Histogram<Bytes>; 2],
    response_size: [Histogram<Bytes>; 2],
    cache_hits: [AtomicU64; 2],
    cache_misses: AtomicU64,
    cache_entries: [AtomicU64; 2],
    pub upstreams: Upstreams,
}

impl Metrics {
    pub fn register(self: &Arc<Metrics>, registry: &mut Registry) {
        self.upstreams.register(registry);
        registry.register_collector(Box::new(self.clone()));
    }

    pub fn count_request(&self, query: &Query, client: IpAddr) {
        let rtype = TYPES.iter().position(|&(rtype, _)| rtype == query.question.rtype).unwrap_or(TYPES.len());
        self.requests[query.transport as usize][usize::from(client.is_ipv6())][rtype].fetch_add(1, Relaxed);
        self.request_size[query.transport as usize].observe(query.length as u64);
        if query.question.dnssec_ok {
            self.dnssec_requests.fetch_add(1, Relaxed);
        }
    }

    pub fn count_rcode(&self, rcode: Rcode, source: Source) {
        self.responses[source as usize][usize::from(rcode.0)].fetch_add(1, Relaxed);
    }

    pub fn measure_reply(&self, transport: Transport, length: usize, took: Duration) {
        self.response_size[transport as usize].observe(length as u64);
        self.duration.observe(took.as_nanos() as u64);
    }

    pub fn count_cache_hit(&self, kind: cache::Kind) {
        self.cache_hits[kind as usize].fetch_add(1, Relaxed);
    }

    pub fn count_cache_miss(&self) {
        self.cache_misses.fetch_add(1, Relaxed);
    }

    pub fn set_cache_entries(&self, cache: &Cache) {
        for kind in [cache::Kind::Success, cache::Kind::Denial] {
            self.cache_entries[kind as usize].store(cache.count(kind) as u64, Relaxed);
        }
    }

    pub fn replies(&self) -> u64 {
        self.duration.count()
    }

    fn encode_traffic(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let mut family = counters(encoder, "coredns_dns_requests", "Queries by protocol, family and type.")?;
        for (proto, by_family) in PROTOCOLS.into_iter().zip(&self.requests) {
            for (ip, by_type) in FAMILIES.into_iter().zip(by_family) {
                let names = TYPES.iter().map(|&(_, name)| name).chain(["other"]);
                for (name, count) in names.zip(by_type).filter(|(_, count)| count.load(Relaxed) > 0) {
                    let labels = [("proto", proto), ("family", ip), ("type", name)];
                    counter(&mut family, SERVER, &labels, count.load(Relaxed))?;
                }
            }
        }
        let mut family =
            counters(encoder, "coredns_dns_do_requests", "Queries that ask for DNSSEC records.")?;
        counter(&mut family, SERVER, &[], self.dnssec_requests.load(Relaxed))?;

        let mut family = counters(encoder, "coredns_dns_responses", "Replies by response code and source.")?;
        for (plugin, by_rcode) in PLUGINS.into_iter().zip(&self.responses) {
            for (rcode, count) in
                RCODES.into_iter().zip(by_rcode).filter(|(_, count)| count.load(Relaxed) > 0)
            {
                counter(&mut family, SERVER, &[("rcode", rcode), ("plugin", plugin)], count.load(Relaxed))?;
            }
        }

        let (name, help) =
            ("coredns_dns_request_duration_seconds", "Time from reading a query to its reply.");
        self.duration
            .encode(&mut encoder.encode_descriptor(name, help, None, MetricType::Histogram)?, SERVER)?;
        for (name, help, sizes) in [
            ("coredns_dns_request_size_bytes", "Sizes of queries.", &self.request_size),
            ("coredns_dns_response_size_bytes", "Sizes of replies.", &self.response_size),
        ] {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
            for (proto, histogram) in PROTOCOLS.into_iter().zip(sizes) {
                histogram.encode(&mut family, &[SERVER, &[("proto", proto)]].concat())?;
            }
        }
        Ok(())
    }

    fn encode_cache(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let hits = self.cache_hits.each_ref().map(|count| count.load(Relaxed));
        let misses = self.cache_misses.load(Relaxed);
        let mut family = counters(encoder, "coredns_cache_hits", "Outside names answered from the cache.")?;
        for (kind, count) in CACHE_KINDS.into_iter().zip(hits) {
            counter(&mut family, CACHE, &[("type", kind)], count)?;
        }
        let mut family =
            counters(encoder, "coredns_cache_misses", "Outside names that were not in the cache.")?;
        counter(&mut family, CACHE, &[], misses)?;
        let mut family =
            counters(encoder, "coredns_cache_requests", "Outside names looked for in the cache.")?;
        counter(&mut family, CACHE, &[], hits.iter().sum::<u64>() + misses)?;

        let mut family = encoder.encode_descriptor(
            "coredns_cache_entries",
            "Answers in the cache.",
            None,
            MetricType::Gauge,
        )?;
        for (kind, count) in CACHE_KINDS.into_iter().zip(&self.cache_entries) {
            family
                .encode_family(&[CACHE, &[("type", kind)]].concat())?
                .encode_gauge(&(count.load(Relaxed) as i64))?;
        }
        Ok(())
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.encode_traffic(&mut encoder)?;
        self.encode_cache(&mut encoder)
    }
}

fn counters<'a>(
    encoder: &'a mut DescriptorEncoder,
    name: &'a str,
    help: &str,
) -> Result<MetricEncoder<'a>, fmt::Error> {
    encoder.encode_descriptor(name, help, None, MetricType::Counter)
}

fn counter(family: &mut MetricEncoder, common: Labels, own: Labels, value: u64) -> fmt::Result {
    family.encode_family(&[common, own].concat())?.encode_counter::<NoLabelSet, _, u64>(&value, None)
}
