//! Pods.

use podwire_model::cluster::{self, NamedPort, Object};
use prost::Message;
use serde::Deserialize;

use super::check::plural_or_singular;
use super::{Check, Meta, Wire};

/// On the API's copy of a static pod, the uid by which the kubelet and the runtime know the pod.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Pod {
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: Status,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[prost(message, repeated, tag = "2")]
    containers: Vec<Container>,
    #[prost(string, tag = "10")]
    node_name: String,
    #[prost(bool, tag = "11")]
    host_network: bool,
    #[prost(message, repeated, tag = "20")]
    init_containers: Vec<Container>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    #[prost(message, repeated, tag = "6")]
    ports: Vec<ContainerPort>,
    #[prost(string, tag = "24")]
    restart_policy: String,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerPort {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int32, tag = "3")]
    container_port: i32,
    #[prost(string, tag = "4")]
    protocol: String,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Status {
    #[prost(string, tag = "1")]
    phase: String,
    #[prost(string, tag = "6")]
    #[serde(rename = "podIP")]
    pod_ip: String,
    #[prost(message, repeated, tag = "12")]
    #[serde(rename = "podIPs")]
    pod_ips: Vec<PodIp>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct PodIp {
    #[prost(string, tag = "1")]
    ip: String,
}

impl Wire for Pod {
    fn validate(self, meta: &Meta, check: &mut Check) -> Option<Object> {
        let Pod { spec, status: Status { phase, pod_ip, pod_ips } } = self;
        // A finished pod still shows its address, which another pod may have by now.
        if phase == "Succeeded" || phase == "Failed" {
            return None;
        }
        let pod_ips: Vec<String> = pod_ips.into_iter().map(|entry| entry.ip).collect();
        Some(Object::Pod(Box::new(cluster::Pod {
            name: check.name(),
            uid: meta.annotation(MIRROR_ANNOTATION).filter(|uid| !uid.is_empty()).unwrap_or(&meta.uid).into(),
            node: spec.node_name.as_str().into(),
            created: meta.created(),
            terminating: meta.deletion_timestamp.is_some(),
            host_network: spec.host_network,
            labels: meta.labels.iter().collect(),
            addresses: check.addresses("status.podIPs", plural_or_singular(&pod_ips, &pod_ip)),
            ports: spec.named_ports(check),
        })))
    }
}

impl Spec {
    fn named_ports(&self, check: &mut Check) -> Vec<NamedPort> {
        let sidecars = self.init_containers.iter().filter(|container| container.restart_policy == "Always");
        let declared = self.containers.iter().chain(sidecars).flat_map(|container| &container.ports);
        let mut ports: Vec<NamedPort> = (declared.filter(|port| !port.name.is_empty()))
            .filter_map(|port| {
                Some(NamedPort {
                    name: port.name.as_str().into(),
                    protocol: check.protocol("the protocol of a container's port", &port.protocol)?,
                    port: check.port("a containerPort", port.container_port)?,
                })
            })
            .collect();
        ports.shrink_to_fit();
        ports
    }
}
