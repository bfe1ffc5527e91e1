//! EndpointSlices.

use podwire_model::cluster::{self, EndpointPort, Object};
use podwire_model::{Family, Name};
use prost::Message;
use serde::Deserialize;

use super::{Check, Meta, Wire};

const SERVICE_LABEL: &str = "kubernetes.io/service-name";
const TRIGGER_ANNOTATION: &str = "endpoints.kubernetes.io/last-change-trigger-time";

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EndpointSlice {
    #[prost(message, repeated, tag = "2")]
    endpoints: Vec<Endpoint>,
    #[prost(message, repeated, tag = "3")]
    ports: Vec<Port>,
    #[prost(string, tag = "4")]
    address_type: String,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Endpoint {
    #[prost(string, repeated, tag = "1")]
    addresses: Vec<String>,
    #[prost(message, required, tag = "2")]
    conditions: Conditions,
    #[prost(string, tag = "3")]
    hostname: String,
    #[prost(string, tag = "6")]
    node_name: String,
    #[prost(message, required, tag = "8")]
    hints: Hints,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Conditions {
    #[prost(bool, optional, tag = "1")]
    ready: Option<bool>,
    #[prost(bool, optional, tag = "2")]
    serving: Option<bool>,
    #[prost(bool, optional, tag = "3")]
    terminating: Option<bool>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Hints {
    #[prost(message, repeated, tag = "1")]
    for_zones: Vec<Hint>,
    #[prost(message, repeated, tag = "2")]
    for_nodes: Vec<Hint>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Hint {
    #[prost(string, tag = "1")]
    name: String,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Port {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    protocol: String,
    #[prost(int32, optional, tag = "3")]
    port: Option<i32>,
}

impl Wire for EndpointSlice {
    fn validate(self, meta: &Meta, check: &mut Check) -> Option<Object> {
        let service = meta.labels.get(SERVICE_LABEL).filter(|name| !name.is_empty())?;
        let family = match self.address_type.as_str() {
            "IPv4" => Family::V4,
            "IPv6" => Family::V6,
            "FQDN" => return None,
            other => {
                check.unknown("addressType", other, "IPv4 or IPv6");
                return None;
            }
        };
        // These lists are kept for as long as the slice, so they get no room to grow.
        let mut ports = Vec::with_capacity(self.ports.len());
        ports.extend(self.ports.iter().filter_map(|port| port.validate(check)));
        let mut endpoints = Vec::with_capacity(self.endpoints.len());
        endpoints.extend(self.endpoints.iter().filter_map(|endpoint| endpoint.validate(family, check)));
        let triggered = meta.annotation(TRIGGER_ANNOTATION).and_then(|text| text.parse().ok());
        Some(Object::EndpointSlice(cluster::EndpointSlice {
            name: check.name(),
            service: service.into(),
            ports,
            endpoints,
            triggered: triggered.map(jiff::Timestamp::as_millisecond),
        }))
    }
}

impl Port {
    fn validate(&self, check: &mut Check) -> Option<EndpointPort> {
        Some(EndpointPort {
            port: check.port("ports[].port", self.port?)?,
            name: check.port_name("ports[].name", &self.name)?,
            protocol: check.protocol("ports[].protocol", &self.protocol)?,
        })
    }
}

impl Endpoint {
    fn validate(&self, family: Family, check: &mut Check) -> Option<cluster::Endpoint> {
        let written = self.addresses.first().map_or("", String::as_str);
        let address = check.address("endpoints[].addresses", written)?;
        if Family::of(address) != family {
            let cause = format!("the endpoint {address} is in a slice of addressType {family}");
            check.refuse("InvalidAddress", cause, "move it to a slice of its own family");
            return None;
        }
        let names = |hints: &[Hint]| hints.iter().map(|hint| Name::from(&hint.name)).collect();
        let Hints { for_zones, for_nodes } = &self.hints;
        Some(cluster::Endpoint {
            address,
            ready: self.conditions.ready.unwrap_or(true),
            serving: self.conditions.serving.unwrap_or(true),
            terminating: self.conditions.terminating.unwrap_or(false),
            node: Some(&self.node_name).filter(|name| !name.is_empty()).map(Name::from),
            hostname: Some(&self.hostname)
                .filter(|name| !name.is_empty())
                .and_then(|name| check.label("endpoints[].hostname", name)),
            hints: (!for_zones.is_empty() || !for_nodes.is_empty())
                .then(|| Box::new(cluster::Hints { nodes: names(for_nodes), zones: names(for_zones) })),
        })
    }
}
