//! Services.

use std::net::IpAddr;

use ipnet::IpNet;
use podwire_model::Family;
use podwire_model::cluster::{self, Object, ServicePort, TrafficPolicy};
use prost::Message;
use serde::Deserialize;

use super::balancer::request::Request;
use super::check::{Quoted, parse_address, parse_range, plural_or_singular};
use super::common::{Balancer, BalancerStatus};
use super::gateway::{Marked, notes};
use super::{Check, Encoded, Meta, Wire, decode};

const OTHER_PROXY_LABEL: &str = "service.kubernetes.io/service-proxy-name";
const DEFAULT_AFFINITY_SECONDS: u32 = 10800;

pub struct Service {
    common: Common,
    request: Option<Request>,
    marked: Option<Marked>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Common {
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: BalancerStatus,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[prost(message, repeated, tag = "1")]
    ports: Vec<Port>,
    #[prost(string, tag = "3")]
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
    #[prost(string, tag = "4")]
    r#type: String,
    #[prost(string, repeated, tag = "5")]
    #[serde(rename = "externalIPs")]
    external_ips: Vec<String>,
    #[prost(string, tag = "7")]
    session_affinity: String,
    #[prost(string, repeated, tag = "9")]
    load_balancer_source_ranges: Vec<String>,
    #[prost(string, tag = "10")]
    external_name: String,
    #[prost(string, tag = "11")]
    external_traffic_policy: String,
    #[prost(int32, tag = "12")]
    health_check_node_port: i32,
    #[prost(message, required, tag = "14")]
    session_affinity_config: AffinityConfig,
    #[prost(string, repeated, tag = "18")]
    #[serde(rename = "clusterIPs")]
    cluster_ips: Vec<String>,
    #[prost(string, tag = "22")]
    internal_traffic_policy: String,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    protocol: String,
    #[prost(int32, tag = "3")]
    port: i32,
    #[prost(int32, tag = "5")]
    node_port: i32,
    #[prost(string, tag = "6")]
    app_protocol: String,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct AffinityConfig {
    #[prost(message, required, tag = "1")]
    #[serde(rename = "clientIP")]
    client_ip: ClientIpConfig,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClientIpConfig {
    #[prost(int32, optional, tag = "1")]
    timeout_seconds: Option<i32>,
}

impl Service {
    pub fn decode(meta: &Meta, encoded: Encoded<'_>) -> Result<Service, String> {
        let common: Common = decode(encoded)?;
        let request = (common.spec.r#type == "LoadBalancer").then(|| decode(encoded)).transpose()?;
        let marked = Marked::decode(meta, encoded);
        Ok(Service { common, request, marked })
    }
}

impl Wire for Service {
    fn validate(self, meta: &Meta, check: &mut Check) -> Option<Object> {
        let Service { common: Common { spec, status }, request, marked } = self;
        check.label("metadata.name", &meta.name)?;
        let has_node_ports = match spec.r#type.as_str() {
            "" | "ClusterIP" | "ExternalName" => false,
            "NodePort" | "LoadBalancer" => true,
            other => {
                check.unknown("spec.type", other, "ClusterIP, NodePort, LoadBalancer or ExternalName");
                return None;
            }
        };
        let tcp = spec.ports.iter().filter(|it| matches!(it.protocol.as_str(), "" | "TCP"));
        let mut service = Box::new(cluster::Service {
            name: check.name(),
            created: meta.created(),
            ports: ports(&spec.ports, has_node_ports, check),
            other_proxy: meta.labels.contains_key(OTHER_PROXY_LABEL),
            http: notes(meta, tcp.map(|it| (it.port, it.app_protocol.as_str())), marked),
            ..Default::default()
        });
        if spec.r#type == "ExternalName" {
            service.external_name = Some(check.domain("spec.externalName", &spec.external_name)?);
            return Some(Object::Service(service));
        }
        let cluster_ips = plural_or_singular(&spec.cluster_ips, &spec.cluster_ip);
        if cluster_ips.first().is_none_or(|first| first == "None") {
            return Some(Object::Service(service));
        }
        service.cluster_ips = check.addresses("spec.clusterIPs", cluster_ips);
        if service.cluster_ips.is_empty() {
            // It would pass for a headless Service, and DNS would hand out its endpoints.
            return None;
        }
        service.external_ips = check.addresses("spec.externalIPs", &spec.external_ips);
        service.internal_policy = policy("spec.internalTrafficPolicy", &spec.internal_traffic_policy, check);
        service.external_policy = policy("spec.externalTrafficPolicy", &spec.external_traffic_policy, check);
        service.affinity = affinity(&spec, check);
        if let Some(request) = request {
            let assigned = status.load_balancer.ingress.iter().filter_map(|entry| parse_address(&entry.ip));
            let mut request = request.read(meta, assigned.collect());
            let named =
                status.load_balancer.ingress.iter().filter(|it| it.ip.is_empty() && !it.hostname.is_empty());
            request.hostnames = named.map(|entry| entry.hostname.as_str().into()).collect();
            service.balancer = Some(Box::new(request));
            (service.balancer_ips, service.source_ranges) = balancer(&spec, &status.load_balancer, check);
            if service.external_policy == TrafficPolicy::Local && spec.health_check_node_port != 0 {
                service.health_check_port =
                    check.port("spec.healthCheckNodePort", spec.health_check_node_port);
            }
        }
        Some(Object::Service(service))
    }
}

fn ports(written: &[Port], has_node_ports: bool, check: &mut Check) -> Vec<ServicePort> {
    let mut ports: Vec<ServicePort> = Vec::with_capacity(written.len());
    for entry in written {
        let (Some(name), Some(protocol), Some(port)) = (
            check.port_name("spec.ports[].name", &entry.name),
            check.protocol("spec.ports[].protocol", &entry.protocol),
            check.port("spec.ports[].port", entry.port),
        ) else {
            continue;
        };
        if ports
            .iter()
            .any(|earlier| earlier.name == name || (earlier.port, earlier.protocol) == (port, protocol))
        {
            let cause =
                format!("port {port}/{protocol}, named {}, repeats an earlier name or number", Quoted(&name));
            check.refuse("DuplicatePort", cause, "give each port a name and a number of its own");
            continue;
        }
        let node_port = Some(entry.node_port)
            .filter(|&number| has_node_ports && number != 0)
            .and_then(|number| check.port("spec.ports[].nodePort", number));
        ports.push(ServicePort { name, protocol, port, node_port });
    }
    ports
}

fn policy(field: &str, text: &str, check: &mut Check) -> TrafficPolicy {
    match text {
        "" | "Cluster" => TrafficPolicy::Cluster,
        "Local" => TrafficPolicy::Local,
        _ => {
            check.unknown(field, text, "Cluster or Local; until then the narrower Local holds");
            TrafficPolicy::Local
        }
    }
}

fn affinity(spec: &Spec, check: &mut Check) -> Option<u32> {
    match (spec.session_affinity.as_str(), spec.session_affinity_config.client_ip.timeout_seconds) {
        ("" | "None", _) => None,
        ("ClientIP", None) => Some(DEFAULT_AFFINITY_SECONDS),
        ("ClientIP", Some(seconds @ 1..=86400)) => Some(seconds.unsigned_abs()),
        ("ClientIP", Some(seconds)) => {
            let cause = format!("spec.sessionAffinityConfig.clientIP.timeoutSeconds is {seconds}");
            check.refuse("InvalidTimeout", cause, "use 1 to 86400; until then the default holds");
            Some(DEFAULT_AFFINITY_SECONDS)
        }
        (other, _) => {
            check.unknown("spec.sessionAffinity", other, "None or ClientIP");
            None
        }
    }
}

/// The balancer's addresses, and the sources that may use them.
fn balancer(spec: &Spec, status: &Balancer, check: &mut Check) -> (Vec<IpAddr>, Vec<IpNet>) {
    let captured = status.ingress.iter().filter(|entry| !entry.ip.is_empty() && entry.ip_mode != "Proxy");
    let mut addresses = check.addresses("status.loadBalancer.ingress", captured.map(|entry| &entry.ip));
    let written = &spec.load_balancer_source_ranges;
    let ranges: Vec<IpNet> =
        written.iter().filter_map(|text| check.range("spec.loadBalancerSourceRanges", text)).collect();
    if let Some(bad) = written.iter().find(|text| parse_range(text).is_none()) {
        // A family without a range is open to all, and the bad range may have been its only one.
        addresses.retain(|&address| {
            let guarded = ranges.iter().any(|&range| Family::of_range(range) == Family::of(address));
            if !guarded {
                let cause = format!("{address} is not served, because it has no valid source range");
                check.refuse(
                    "BalancerClosed",
                    cause,
                    &format!("correct or remove the range {}", Quoted(bad)),
                );
            }
            guarded
        });
    }
    (addresses, ranges)
}
