//! A Service with the API server's checks and defaults.

use std::net::IpAddr;

use podwire_model::{Family, Name, Protocol};
use serde_json::{Value, json};

use super::allocate::Allocation;
use super::pod::Pod;
use super::values::{self, Labels, Meta};
use super::workload::matches;
use crate::manifests::{Field, Result};
use crate::wire::parse_address;

#[derive(Debug, Clone)]
pub(super) struct Service {
    pub selector: Labels,
    pub ports: Vec<Port>,
    pub headless: bool,
    pub external_name: bool,
    pub cluster_ips: Vec<IpAddr>,
    pub families: Vec<Family>,
    pub family_policy: &'static str,
    /// Ports without a `nodePort` are given one.
    pub wants_node_ports: bool,
    pub wants_health_port: bool,
    pub health_port: Option<u16>,
    pub publish_not_ready: bool,
    pub distribution: Option<&'static str>,
    /// All that needs no allocation, with its defaults.
    settled: Value,
}

#[derive(Debug, Clone)]
pub(super) struct Port {
    pub name: Name,
    pub protocol: Protocol,
    pub port: u16,
    pub target: Target,
    pub node_port: Option<u16>,
}

#[derive(Debug, Clone)]
pub(super) enum Target {
    Number(u16),
    Named(String),
}

impl Service {
    pub fn read(root: &Field) -> Result<Service> {
        values::label(root, "metadata.name")?;
        let spec = root.get("spec")?;
        let kind = spec.one_of("type", &["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"])?;
        let kind = kind.unwrap_or("ClusterIP");
        let (external_name, balancer) = (kind == "ExternalName", kind == "LoadBalancer");
        let exposed = balancer || kind == "NodePort";

        let (headless, cluster_ips) = cluster_ips(&spec)?;
        if headless && exposed {
            return Err(spec.get("type")?.expected("ClusterIP, because clusterIP is None"));
        }
        if external_name {
            values::required(&spec, "externalName", spec.text("externalName")?, "a DNS name")?;
        }
        let ports = ports(&spec, exposed)?;
        if ports.is_empty() && !headless && !external_name {
            return Err(spec.get("ports")?.expected("a list of at least one port, unless clusterIP is None"));
        }
        let families = families(&spec, &cluster_ips)?;
        let policy =
            spec.one_of("ipFamilyPolicy", &["SingleStack", "PreferDualStack", "RequireDualStack"])?;
        if families.len() > 1 && policy == Some("SingleStack") {
            return Err(spec
                .get("ipFamilyPolicy")?
                .expected("RequireDualStack, because it names two families"));
        }

        let traffic = |path| Ok(spec.one_of(path, &["Cluster", "Local"])?.unwrap_or("Cluster"));
        let external_policy = traffic("externalTrafficPolicy")?;
        let affinity = spec.one_of("sessionAffinity", &["None", "ClientIP"])?.unwrap_or("None");
        let timeout =
            spec.number("sessionAffinityConfig.clientIP.timeoutSeconds", 1..=86_400)?.unwrap_or(10_800);
        let node_ports = spec.flag("allocateLoadBalancerNodePorts")?.unwrap_or(true);
        let listed = |path| spec.texts(path).map(|list| Some(list).filter(|list| !list.is_empty()));
        let settled = json!({
            "spec": {
                "type": kind,
                "selector": spec.labels("selector")?,
                "publishNotReadyAddresses": spec.flag("publishNotReadyAddresses")?,
                "loadBalancerClass": spec.text("loadBalancerClass")?,
                "loadBalancerIP": spec.text("loadBalancerIP")?,
                "externalName": spec.text("externalName")?.filter(|_| external_name),
                "externalIPs": listed("externalIPs")?,
                "loadBalancerSourceRanges": listed("loadBalancerSourceRanges")?,
                "internalTrafficPolicy": traffic("internalTrafficPolicy")?,
                "externalTrafficPolicy": external_policy,
                "sessionAffinity": affinity,
                "sessionAffinityConfig":
                    (affinity == "ClientIP").then(|| json!({"clientIP": {"timeoutSeconds": timeout}})),
            },
            "status": {"loadBalancer": {"ingress": balancer_addresses(root)?}},
        });
        Ok(Service {
            selector: spec.labels("selector")?,
            ports,
            headless,
            external_name,
            cluster_ips,
            family_policy: policy.unwrap_or(if families.len() > 1 {
                "RequireDualStack"
            } else {
                "SingleStack"
            }),
            families,
            wants_node_ports: kind == "NodePort" || (balancer && node_ports),
            wants_health_port: balancer && external_policy == "Local",
            health_port: spec.number("healthCheckNodePort", 0..=u16::MAX)?.filter(|&port| port != 0),
            publish_not_ready: spec.flag("publishNotReadyAddresses")?.unwrap_or(false),
            distribution: spec
                .one_of("trafficDistribution", &["PreferClose", "PreferSameZone", "PreferSameNode"])?,
            settled,
        })
    }

    /// Whether its endpoints come from pods, and not from manifests.
    pub fn has_selector(&self) -> bool {
        !self.selector.is_empty() && !self.external_name
    }

    /// `pod` is of the Service's namespace.
    pub fn selects(&self, pod: &Pod) -> bool {
        self.has_selector() && matches(&self.selector, &pod.template.labels)
    }

    pub fn json(&self, meta: &Meta, given: &Allocation) -> Value {
        let port = |port: &Port| {
            json!({
                "name": port.name,
                "protocol": port.protocol,
                "port": port.port,
                "nodePort": given.node_ports.get(&(port.port, port.protocol)),
                "targetPort": match &port.target {
                    Target::Number(number) => json!(number),
                    Target::Named(name) => json!(name),
                },
            })
        };
        let addresses = if self.headless { json!(["None"]) } else { json!(given.cluster_ips) };
        let mut json = self.settled.clone();
        let added = json!({
            "metadata": meta.json(),
            "spec": {
                "clusterIP": addresses.get(0),
                "clusterIPs": addresses,
                "ipFamilies": given.families,
                "ipFamilyPolicy": self.family_policy,
                "ports": self.ports.iter().map(port).collect::<Value>(),
                "healthCheckNodePort": given.health_port,
            },
        });
        values::overlay(&mut json, added);
        json
    }
}

impl Port {
    /// The number that this port leads to in `pod`, if the pod has it.
    pub fn resolve(&self, pod: &Pod) -> Option<u16> {
        match &self.target {
            Target::Number(number) => Some(*number),
            Target::Named(name) => (pod.template.ports.iter())
                .find(|port| port.name.as_ref() == Some(name) && port.protocol == self.protocol)
                .map(|port| port.port),
        }
    }
}

fn ports(spec: &Field, exposed: bool) -> Result<Vec<Port>> {
    const MAX_PORTS: usize = 1000;
    let listed = spec.items("ports")?;
    if listed.len() > MAX_PORTS {
        return Err(spec.get("ports")?.expected(format_args!("at most {MAX_PORTS} ports long")));
    }
    let mut ports: Vec<Port> = Vec::new();
    for field in &listed {
        let name = values::label(field, "name")?.unwrap_or_default();
        if listed.len() > 1 && (name.is_empty() || ports.iter().any(|port| port.name == name)) {
            return Err(field
                .get("name")?
                .expected("a name of its own, because the Service has several ports"));
        }
        let (protocol, port) = (values::protocol(field)?, values::port(field, "port")?);
        if ports.iter().any(|other| (other.protocol, other.port) == (protocol, port)) {
            return Err(field.error(format_args!("repeats port {port}/{protocol}; remove one of the two")));
        }
        // A port's name always has a letter, so digits in quotes can only mean the number.
        let target = match field.text("targetPort") {
            Ok(None) => Target::Number(port),
            Ok(Some(name)) if name.contains(|c: char| c.is_ascii_alphabetic()) => Target::Named(name),
            _ => Target::Number(
                field.number("targetPort", 0..=u16::MAX)?.filter(|&it| it != 0).unwrap_or(port),
            ),
        };
        let node_port = field.number("nodePort", 0..=u16::MAX)?.filter(|&port| port != 0);
        if node_port.is_some() && !exposed {
            return Err(field.get("nodePort")?.error("needs `type: NodePort` or `type: LoadBalancer`"));
        }
        ports.push(Port { name, protocol, port, target, node_port });
    }
    Ok(ports)
}

/// Whether the Service is headless, and the addresses that it asks for.
fn cluster_ips(spec: &Field) -> Result<(bool, Vec<IpAddr>)> {
    let mut listed = spec.items("clusterIPs")?;
    match (spec.text("clusterIP")?, listed.first()) {
        (Some(_), None) => listed.push(spec.get("clusterIP")?),
        (Some(single), Some(first)) if first.text("")?.as_ref() != Some(&single) => {
            return Err(first.expected("the same as clusterIP"));
        }
        _ => {}
    }
    let parse = |text: &str| if text == "None" { Some(None) } else { parse_address(text).map(Some) };
    let mut asked = Vec::new();
    for field in listed {
        asked.extend(field.parsed("", "an IP address or None", parse)?);
    }
    Ok(if asked.contains(&None) {
        (true, Vec::new())
    } else {
        (false, asked.into_iter().flatten().collect())
    })
}

fn families(spec: &Field, cluster_ips: &[IpAddr]) -> Result<Vec<Family>> {
    let mut families: Vec<Family> = cluster_ips.iter().copied().map(Family::of).collect();
    for (index, field) in spec.items("ipFamilies")?.iter().enumerate() {
        let family =
            if field.one_of("", &["IPv4", "IPv6"])? == Some("IPv6") { Family::V6 } else { Family::V4 };
        match families.get(index) {
            None => families.push(family),
            Some(&other) if other != family => {
                return Err(
                    field.expected(format_args!("{other}, like the address at that place in clusterIPs"))
                );
            }
            Some(_) => {}
        }
    }
    match families[..] {
        [] | [_] | [Family::V4, Family::V6] | [Family::V6, Family::V4] => Ok(families),
        _ => Err(spec.error("names a family twice; clusterIPs and ipFamilies take one entry per family")),
    }
}

fn balancer_addresses(root: &Field) -> Result<Vec<Value>> {
    let entry = |entry: &Field| {
        let ip = entry.text("ip")?;
        let mode = entry.one_of("ipMode", &["VIP", "Proxy"])?.or(ip.as_ref().map(|_| "VIP"));
        Ok(json!({"ip": ip, "hostname": entry.text("hostname")?, "ipMode": mode}))
    };
    root.items("status.loadBalancer.ingress")?.iter().map(entry).collect()
}
