//! What the network needs to know of a pod.

use std::net::IpAddr;
use std::sync::Arc;

use podwire_model::capabilities::HostPort;
use podwire_model::facts::DnsPolicy;
use podwire_model::{Name, ObjectName, Protocol};
use serde_json::{Value, json};

use super::values::{self, Labels};
use crate::manifests::{Field, Result};
use crate::wire::parse_address;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pod {
    pub name: ObjectName,
    /// Another for each pod that takes this name.
    pub uid: Name,
    /// The name of the manifest that it comes from, in the same namespace.
    pub workload: Name,
    pub node: Name,
    /// Empty until its network is set up.
    pub addresses: Vec<IpAddr>,
    pub hostname: Option<Name>,
    pub subdomain: Option<Name>,
    pub ready: bool,
    pub terminating: bool,
    pub template: Arc<Template>,
}

/// What all pods of one workload share.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Template {
    pub labels: Labels,
    pub annotations: Labels,
    /// Of the containers, then of the init containers that keep running.
    pub ports: Vec<ContainerPort>,
    /// Those that the runtime is asked to map, so none with the host's network.
    pub host_ports: Vec<HostPort>,
    pub host_network: bool,
    pub dns: PodDns,
    pub(super) images: Vec<Name>,
    pub(super) node_name: Option<Name>,
    pub(super) node_selector: Labels,
    pub(super) hostname: Option<Name>,
    pub(super) subdomain: Option<Name>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ContainerPort {
    pub name: Option<String>,
    pub protocol: Protocol,
    pub port: u16,
    pub host_port: Option<u16>,
}

/// `dnsPolicy` and `dnsConfig`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PodDns {
    pub policy: DnsPolicy,
    pub base: DnsBase,
    pub servers: Vec<IpAddr>,
    pub searches: Vec<Name>,
    /// As resolv.conf has them, such as `ndots:2`.
    pub options: Vec<String>,
}

/// Whose resolver a pod starts from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DnsBase {
    Cluster,
    Node,
    None,
}

impl Template {
    /// Roughly the memory that each pod's copy of it takes.
    pub(super) fn bytes(&self) -> usize {
        const EACH_ENTRY: usize = 100;
        let rates = self.annotations.iter().filter(|(key, _)| key.ends_with("-bandwidth"));
        let lengths = (self.labels.iter().chain(rates).map(|(key, value)| key.len() + value.len()))
            .chain(self.ports.iter().map(|port| port.name.as_ref().map_or(0, String::len)))
            .chain(self.images.iter().chain(&self.dns.searches).map(|name| name.len()))
            .chain(self.dns.options.iter().map(String::len))
            .chain(self.dns.servers.iter().map(|_| 0));
        lengths.map(|length| EACH_ENTRY + length).sum()
    }

    /// `pod` is a Pod manifest or a workload's pod template.
    pub(super) fn read(pod: &Field) -> Result<Template> {
        let spec = pod.get("spec")?;
        let host_network = spec.flag("hostNetwork")?.unwrap_or(false);
        let mut containers = spec.items("containers")?;
        let images = containers.iter().filter_map(|it| it.text("image").ok()?).map(Name::from).collect();
        for container in spec.items("initContainers")? {
            if container.text("restartPolicy")?.as_deref() == Some("Always") {
                containers.push(container);
            }
        }
        let (mut ports, mut host_ports) = (Vec::new(), Vec::new());
        for container in containers {
            for declared in container.items("ports")? {
                let port = values::port(&declared, "containerPort")?;
                let host_port = declared.number("hostPort", 0..=u16::MAX)?.filter(|&port| port != 0);
                let protocol = values::protocol(&declared)?;
                let host_ip = declared.parsed("hostIP", "an IP address", parse_address)?;
                let mapped = host_port.filter(|_| !host_network);
                host_ports.extend(mapped.map(|host_port| HostPort {
                    protocol,
                    host_port,
                    container_port: port,
                    host_ip,
                }));
                ports.push(ContainerPort {
                    name: declared.text("name")?,
                    protocol,
                    port,
                    host_port: host_port.or(host_network.then_some(port)),
                });
            }
        }
        Ok(Template {
            labels: pod.labels("metadata.labels")?,
            annotations: values::annotations(&pod.get("metadata")?)?,
            ports,
            host_ports,
            host_network,
            dns: PodDns::read(&spec, host_network)?,
            images,
            node_name: values::subdomain(&spec, "nodeName")?,
            node_selector: spec.labels("nodeSelector")?,
            hostname: values::label(&spec, "hostname")?,
            subdomain: values::label(&spec, "subdomain")?,
        })
    }
}

impl PodDns {
    fn read(spec: &Field, host_network: bool) -> Result<PodDns> {
        let policies = ["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"];
        let policy = DnsPolicy::named(spec.one_of("dnsPolicy", &policies)?.unwrap_or_default());
        let base = match policy {
            DnsPolicy::None => DnsBase::None,
            DnsPolicy::Default => DnsBase::Node,
            DnsPolicy::ClusterFirst if host_network => DnsBase::Node,
            _ => DnsBase::Cluster,
        };
        let word = |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic()).then(|| Name::from(text));
        let mut dns = PodDns { policy, base, servers: Vec::new(), searches: Vec::new(), options: Vec::new() };
        for server in spec.items("dnsConfig.nameservers")? {
            dns.servers.push(values::address(&server, "")?);
        }
        for search in spec.items("dnsConfig.searches")? {
            dns.searches.extend(search.parsed("", "a domain", word)?);
        }
        for option in spec.items("dnsConfig.options")? {
            let name =
                values::required(&option, "name", option.parsed("name", "one word", word)?, "one word")?;
            let value = option.parsed("value", "one word", word)?;
            dns.options.push(value.map_or(name.to_string(), |value| format!("{name}:{value}")));
        }
        Ok(dns)
    }
}

impl Pod {
    pub(super) fn json(&self) -> Value {
        let addresses: Vec<Value> = self.addresses.iter().map(|address| json!({"ip": address})).collect();
        let port = |it: &ContainerPort| json!({"name": it.name, "containerPort": it.port, "protocol": it.protocol.to_string()});
        let ports: Vec<Value> = self.template.ports.iter().map(port).collect();
        let mut metadata = values::metadata(&self.name, &self.template.labels);
        metadata["uid"] = json!(self.uid);
        metadata["deletionTimestamp"] =
            json!(self.terminating.then_some(jiff::Timestamp::UNIX_EPOCH.to_string()));
        json!({
            "metadata": metadata,
            "spec": {
                "nodeName": self.node,
                "hostNetwork": self.template.host_network,
                "containers": [{"ports": ports}],
            },
            "status": {
                "phase": if addresses.is_empty() { "Pending" } else { "Running" },
                "podIP": self.addresses.first(),
                "podIPs": addresses,
                "conditions": [{"type": "Ready", "status": if self.ready { "True" } else { "False" }}],
            },
        })
    }
}
