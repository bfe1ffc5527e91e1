//! What runs in a lab, for listings.

use std::net::IpAddr;

use podwire_model::cluster::{Change, Object, ServicePort};
use podwire_model::{Name, ObjectName, ObjectRef, Protocol};
use podwire_source::simulate::{Layout, Pod, Simulation};
use serde::{Deserialize, Serialize};

use crate::network::OUTSIDE_STEP;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    /// The nodes, then `outside`.
    pub hosts: Vec<HostSummary>,
    pub pods: Vec<PodSummary>,
    pub services: Vec<ServiceSummary>,
    /// What Ingresses and Gateways serve.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub urls: Vec<UrlSummary>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UrlSummary {
    /// Of the route, unless that is an Ingress.
    pub gateway: Option<ObjectName>,
    /// May begin with `*`.
    pub host: String,
    pub path: String,
    pub tls: bool,
    pub port: u16,
    pub route: ObjectRef,
    /// Where `outside` reaches it.
    pub addresses: Vec<IpAddr>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostSummary {
    pub name: Name,
    pub addresses: Vec<IpAddr>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodSummary {
    #[serde(flatten)]
    pub name: ObjectName,
    pub node: Name,
    /// Ready, NotReady, Terminating or Pending.
    pub state: Name,
    pub addresses: Vec<IpAddr>,
    pub ports: Vec<PortSummary>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceSummary {
    #[serde(flatten)]
    pub name: ObjectName,
    #[serde(rename = "clusterIPs")]
    pub cluster_ips: Vec<IpAddr>,
    #[serde(rename = "externalName")]
    pub external_name: Option<Name>,
    pub ports: Vec<PortSummary>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PortSummary {
    pub protocol: Protocol,
    pub port: u16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_port: Option<u16>,
}

impl std::fmt::Display for PortSummary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let node_port = self.node_port.map(|port| format!(":{port}")).unwrap_or_default();
        write!(f, "{}{node_port}/{}", self.port, self.protocol)
    }
}

impl Description {
    pub(crate) fn of(cluster: &Simulation) -> Description {
        let layout = cluster.layout();
        let nodes =
            (0..layout.machines.len()).map(|node| (Layout::node_name(node), layout.node_addresses(node)));
        let hosts = nodes.chain([("outside".into(), layout.lan_addresses(OUTSIDE_STEP))]);
        let hosts = hosts.map(|(name, addresses)| HostSummary { name, addresses }).collect();
        Description { hosts, pods: pods(cluster), services: services(cluster), urls: Vec::new() }
    }
}

fn pods(cluster: &Simulation) -> Vec<PodSummary> {
    let port = |(protocol, port)| PortSummary { protocol, port, node_port: None };
    let summary = |pod: &Pod| PodSummary {
        name: pod.name.clone(),
        node: pod.node.clone(),
        state: Name::const_new(match pod {
            _ if pod.addresses.is_empty() => "Pending",
            Pod { terminating: true, .. } => "Terminating",
            Pod { ready: true, .. } => "Ready",
            _ => "NotReady",
        }),
        addresses: pod.addresses.clone(),
        ports: cluster.ports_of(pod).into_iter().map(port).collect(),
    };
    cluster.pods().values().map(summary).collect()
}

fn services(cluster: &Simulation) -> Vec<ServiceSummary> {
    let port = |ServicePort { protocol, port, node_port, .. }| PortSummary { protocol, port, node_port };
    let summary = |change| match change {
        Change::Put(Object::Service(service)) => Some(ServiceSummary {
            name: service.name,
            cluster_ips: service.cluster_ips,
            external_name: service.external_name,
            ports: service.ports.into_iter().map(port).collect(),
        }),
        _ => None,
    };
    cluster.changes().into_iter().filter_map(summary).collect()
}
