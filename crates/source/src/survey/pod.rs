//! What diagnosis reads of a pod, or of a workload's template.

use std::net::IpAddr;

use podwire_model::cluster::{self, NamedPort};
use podwire_model::facts::{self, BANDWIDTH_ANNOTATIONS, DnsPolicy, Owner, Phase, Remark};
use podwire_model::{Name, ObjectName, Protocol};
use prost::Message;
use serde::Deserialize;

use super::node::Condition;
use crate::wire::{Meta, is_name, parse_address};

const ADDRESS_FLAGS: [&str; 3] = ["cluster-cidr", "service-cluster-ip-range", "node-cidr-mask-size"];

#[derive(Message, Deserialize)]
#[serde(default)]
pub struct Pod {
    #[prost(message, required, tag = "1")]
    metadata: Ownership,
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: Status,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ownership {
    #[prost(message, repeated, tag = "13")]
    owner_references: Vec<OwnerReference>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct OwnerReference {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(bool, tag = "6")]
    controller: bool,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[prost(message, repeated, tag = "2")]
    containers: Vec<Container>,
    #[prost(string, tag = "6")]
    dns_policy: String,
    #[prost(string, tag = "10")]
    node_name: String,
    #[prost(bool, tag = "11")]
    host_network: bool,
    #[prost(message, repeated, tag = "20")]
    init_containers: Vec<Container>,
    #[prost(message, required, tag = "26")]
    dns_config: DnsConfig,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    #[prost(string, tag = "2")]
    image: String,
    #[prost(string, repeated, tag = "3")]
    command: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    args: Vec<String>,
    #[prost(message, repeated, tag = "6")]
    ports: Vec<Port>,
    #[prost(string, tag = "24")]
    restart_policy: String,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(int32, tag = "2")]
    host_port: i32,
    #[prost(int32, tag = "3")]
    container_port: i32,
    #[prost(string, tag = "4")]
    protocol: String,
    #[prost(string, tag = "5")]
    #[serde(rename = "hostIP")]
    host_ip: String,
}

impl Port {
    fn protocol(&self) -> Protocol {
        Protocol::named(&self.protocol).unwrap_or_default()
    }
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct DnsConfig {
    #[prost(string, repeated, tag = "1")]
    nameservers: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    searches: Vec<String>,
    #[prost(message, repeated, tag = "3")]
    options: Vec<DnsOption>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct DnsOption {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, optional, tag = "2")]
    value: Option<String>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[prost(string, tag = "1")]
    phase: String,
    #[prost(message, repeated, tag = "2")]
    conditions: Vec<Condition>,
    #[prost(message, repeated, tag = "8")]
    container_statuses: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = "10")]
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    #[prost(message, required, tag = "2")]
    state: State,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct State {
    #[prost(message, tag = "1")]
    waiting: Option<Waiting>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Waiting {
    #[prost(string, tag = "1")]
    reason: String,
    #[prost(string, tag = "2")]
    message: String,
}

impl Ownership {
    /// The API server takes any text for an owner's name, and fixes put that name into commands and manifests.
    pub fn controller(&self) -> Option<Owner> {
        let counts =
            |owner: &&OwnerReference| owner.controller && owner.kind != "Node" && is_name(&owner.name);
        let found = self.owner_references.iter().find(counts);
        found.map(|owner| Owner::new(&owner.kind, &owner.name))
    }
}

impl Pod {
    pub fn extend(self, core: cluster::Pod, meta: &Meta) -> facts::Pod {
        let Pod { metadata, spec, status } = self;
        let owner = metadata.controller().unwrap_or_else(|| Owner::new("Pod", core.name.name.clone()));
        let phase = match status.phase.as_str() {
            "Pending" => Phase::Pending,
            "Running" => Phase::Running,
            "" if !core.addresses.is_empty() => Phase::Running,
            "Succeeded" => Phase::Succeeded,
            "Failed" => Phase::Failed,
            _ => Phase::Unknown,
        };
        let (met, unmet): (Vec<_>, Vec<_>) =
            status.conditions.into_iter().partition(|it| it.status == "True");
        let mut states = status.init_container_statuses.into_iter().chain(status.container_statuses);
        let waiting = states.find_map(|container| container.state.waiting);
        let annotated = |key| Some((Name::from(key), meta.annotation(key)?.into()));
        facts::Pod {
            invented: false,
            invented_node: false,
            phase,
            // An abridged dump has no conditions.
            ready: met.iter().any(|it| it.r#type == "Ready")
                || (phase == Phase::Running && met.is_empty() && unmet.is_empty()),
            unmet: unmet.into_iter().map(Into::into).collect(),
            waiting: waiting.map(|it| Remark { reason: it.reason.into(), message: it.message }),
            sandbox_failure: None,
            workload: owner.above(&core.labels),
            owner,
            container_ports: spec.ports(),
            host_ips: spec.host_ips(),
            images: spec.containers.iter().map(|container| container.image.as_str().into()).collect(),
            dns: spec.dns(),
            bandwidth: BANDWIDTH_ANNOTATIONS.into_iter().filter_map(annotated).collect(),
            core,
        }
    }

    /// A finished pod or a template, of which an agent makes nothing.
    pub fn without_network(self, name: ObjectName, meta: &Meta) -> facts::Pod {
        let named = self.spec.ports().into_iter().filter(|port| !port.name.is_empty());
        let core = cluster::Pod {
            name,
            uid: meta.uid.as_str().into(),
            node: self.spec.node_name.as_str().into(),
            created: meta.creation_timestamp.as_ref().map_or(0, |time| time.seconds),
            host_network: self.spec.host_network,
            labels: meta.labels.iter().collect(),
            ports: named
                .map(|it| NamedPort { name: it.name, protocol: it.protocol, port: it.port })
                .collect(),
            ..cluster::Pod::default()
        };
        self.extend(core, meta)
    }

    /// Nothing else is kept of a command line, which may hold secrets.
    pub fn address_flags(&self, name: &ObjectName, meta: &Meta) -> Vec<(Name, String)> {
        let component = meta.labels.get("component").map(String::as_str);
        if name.namespace != "kube-system"
            || !matches!(component, Some("kube-apiserver" | "kube-controller-manager"))
        {
            return Vec::new();
        }
        (self.spec.containers.iter())
            .flat_map(|container| container.command.iter().chain(&container.args))
            .filter_map(|word| word.strip_prefix("--")?.split_once('='))
            .filter(|(flag, _)| ADDRESS_FLAGS.iter().any(|known| flag.starts_with(known)))
            .map(|(flag, value)| (flag.into(), value.into()))
            .collect()
    }
}

impl Spec {
    fn declared_ports(&self) -> impl Iterator<Item = &Port> {
        let sidecars = self.init_containers.iter().filter(|container| container.restart_policy == "Always");
        self.containers.iter().chain(sidecars).flat_map(|container| &container.ports)
    }

    fn host_ips(&self) -> Vec<(Protocol, u16, IpAddr)> {
        let bound =
            |it: &Port| Some((it.protocol(), it.host_port.try_into().ok()?, it.host_ip.parse().ok()?));
        self.declared_ports().filter_map(bound).collect()
    }

    fn ports(&self) -> Vec<facts::ContainerPort> {
        let number = |number: i32| u16::try_from(number).ok().filter(|&number| number != 0);
        let read = |declared: &Port| {
            let (protocol, port) = (declared.protocol(), number(declared.container_port)?);
            let host_port = number(declared.host_port).or(self.host_network.then_some(port));
            Some(facts::ContainerPort { name: declared.name.as_str().into(), protocol, port, host_port })
        };
        self.declared_ports().filter_map(read).collect()
    }

    fn dns(&self) -> facts::PodDns {
        let DnsConfig { nameservers, searches, options } = &self.dns_config;
        let option = |DnsOption { name, value }: &DnsOption| match value {
            Some(value) => format!("{name}:{value}").into(),
            None => name.into(),
        };
        facts::PodDns {
            policy: DnsPolicy::named(&self.dns_policy),
            servers: nameservers.iter().filter_map(|server| parse_address(server)).collect(),
            searches: searches.iter().map(Name::from).collect(),
            options: options.iter().map(option).collect(),
        }
    }
}
