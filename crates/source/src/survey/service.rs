//! What diagnosis reads of a Service and of its slices.

use std::collections::HashMap;

use podwire_model::facts::{self, ServiceKind, TargetPort};
use podwire_model::{Name, ObjectName, cluster};
use prost::Message;
use serde::Deserialize;

use super::Texts;
use crate::wire::{BalancerStatus, Meta, NumberOrName, parse_address};

const CONTROLLER: (&str, &str) =
    ("endpointslice.kubernetes.io/managed-by", "endpointslice-controller.k8s.io");

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Service {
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
    #[prost(btree_map = "string, string", tag = "2")]
    selector: Texts,
    #[prost(string, tag = "4")]
    r#type: String,
    #[prost(bool, tag = "13")]
    publish_not_ready_addresses: bool,
    #[prost(string, optional, tag = "21")]
    load_balancer_class: Option<String>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, required, tag = "4")]
    target_port: NumberOrName,
}

impl Service {
    pub fn extend(self, core: cluster::Service) -> facts::Service {
        let Service { spec, status } = self;
        let target = |port: &cluster::ServicePort| match spec
            .ports
            .iter()
            .find(|written| written.name == port.name)
            .map(|it| &it.target_port)
        {
            Some(NumberOrName { name, .. }) if !name.is_empty() => TargetPort::Named(name.into()),
            Some(&NumberOrName { number: number @ 1..=65535, .. }) => TargetPort::Number(number as u16),
            _ => TargetPort::Number(port.port),
        };
        let entries = status.load_balancer.ingress.into_iter().flat_map(|entry| [entry.ip, entry.hostname]);
        facts::Service {
            invented: false,
            kind: match spec.r#type.as_str() {
                "NodePort" => ServiceKind::NodePort,
                "LoadBalancer" => ServiceKind::LoadBalancer,
                "ExternalName" => ServiceKind::ExternalName,
                _ => ServiceKind::ClusterIp,
            },
            selector: spec.selector.iter().collect(),
            targets: core.ports.iter().map(target).collect(),
            publishes_unready: spec.publish_not_ready_addresses,
            balancer: entries.filter(|entry| !entry.is_empty()).map(Name::from).collect(),
            balancer_class: spec.load_balancer_class.map(Name::from),
            core,
        }
    }
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Slice {
    #[prost(message, repeated, tag = "2")]
    endpoints: Vec<Endpoint>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Endpoint {
    #[prost(string, repeated, tag = "1")]
    addresses: Vec<String>,
    #[prost(message, required, tag = "4")]
    target_ref: Reference,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Reference {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub namespace: String,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub uid: String,
}

impl Reference {
    /// `home` is the namespace of the object that holds the reference.
    pub fn pod(&self, home: &str) -> Option<ObjectName> {
        let namespace = if self.namespace.is_empty() { home } else { &self.namespace };
        (self.kind == "Pod").then(|| ObjectName::new(namespace, &self.name))
    }
}

impl Slice {
    pub fn extend(self, core: cluster::EndpointSlice, meta: &Meta) -> facts::Slice {
        let pod = |endpoint: &Endpoint| endpoint.target_ref.pod(&core.name.namespace);
        let pods = if self.endpoints.len() == core.endpoints.len() {
            self.endpoints.iter().map(pod).collect()
        } else {
            // Some were refused, so places no longer agree.
            let by_address: HashMap<_, _> = (self.endpoints.iter())
                .filter_map(|endpoint| Some((parse_address(endpoint.addresses.first()?)?, pod(endpoint)?)))
                .collect();
            core.endpoints.iter().map(|endpoint| by_address.get(&endpoint.address).cloned()).collect()
        };
        let from_selector = meta.labels.get(CONTROLLER.0).is_some_and(|manager| manager == CONTROLLER.1);
        facts::Slice { core, pods, from_selector, invented: false }
    }
}
