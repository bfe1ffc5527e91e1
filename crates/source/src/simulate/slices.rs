//! EndpointSlices: made from pods, mirrored from Endpoints, or written by hand.

use std::collections::BTreeMap;
use std::net::IpAddr;

use podwire_model::addr::stable_hash;
use podwire_model::{Family, Name, ObjectName, Protocol};
use serde_json::{Value, json};

use super::hints;
use super::node::Node;
use super::pod::Pod;
use super::service::Service;
use super::values::{self, Meta};
use crate::manifests::{Field, Result};

const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
const CONTROLLER: &str = "endpointslice-controller.k8s.io";
const MIRRORING_CONTROLLER: &str = "endpointslicemirroring-controller.k8s.io";
const PER_SLICE: usize = 100;

/// What the endpoints of one slice have in common.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    family: Family,
    ports: Vec<(Name, Protocol, u16)>,
}

#[derive(Debug, Default, Clone)]
pub(super) struct Endpoints(BTreeMap<Shape, Vec<Value>>);

impl Endpoints {
    /// `pods` are those that the Service selects.
    pub fn of_pods(
        (meta, service): (&Meta, &Service),
        families: &[Family],
        pods: &[&Pod],
        nodes: &BTreeMap<Name, Node>,
    ) -> Endpoints {
        let mut shapes = Endpoints::default();
        for &family in families {
            let listed: Vec<(&Pod, IpAddr)> = (pods.iter())
                .filter(|pod| service.publish_not_ready || nodes.contains_key(&pod.node))
                .filter_map(|&pod| Some((pod, family.first(&pod.addresses)?)))
                .collect();
            let mut endpoints: Vec<Value> =
                listed.iter().map(|&(pod, address)| endpoint(meta, service, pod, address, nodes)).collect();
            hints::add(meta, service, nodes, &mut endpoints);
            if listed.is_empty() {
                shapes.0.insert(Shape { family, ports: Vec::new() }, Vec::new());
            }
            for ((pod, _), endpoint) in listed.into_iter().zip(endpoints) {
                let ports = (service.ports.iter())
                    .filter_map(|port| Some((port.name.clone(), port.protocol, port.resolve(pod)?)))
                    .collect();
                shapes.0.entry(Shape { family, ports }).or_default().push(endpoint);
            }
        }
        shapes
    }

    /// Reads a `v1` Endpoints object.
    pub fn read(root: &Field) -> Result<Endpoints> {
        let mut shapes = Endpoints::default();
        for subset in root.items("subsets")? {
            let port = |port: &Field| {
                let name = port.text("name")?.unwrap_or_default().into();
                Ok((name, values::protocol(port)?, values::port(port, "port")?))
            };
            let ports = subset.items("ports")?.iter().map(port).collect::<Result<Vec<_>>>()?;
            for (list, ready) in [("addresses", true), ("notReadyAddresses", false)] {
                for entry in subset.items(list)? {
                    let address = values::address(&entry, "ip")?;
                    let shape = Shape { family: Family::of(address), ports: ports.clone() };
                    shapes.0.entry(shape).or_default().push(json!({
                        "addresses": [address],
                        "conditions": {"ready": ready, "serving": ready},
                        "hostname": values::label(&entry, "hostname")?,
                        "nodeName": entry.text("nodeName")?,
                    }));
                }
            }
        }
        Ok(shapes)
    }

    /// `source` is the Service, or the Endpoints object of the same name.
    pub fn slices(&self, source: &Meta, service: &Service) -> Vec<Value> {
        let manager = if service.has_selector() { CONTROLLER } else { MIRRORING_CONTROLLER };
        let mut labels = source.labels.clone();
        labels.insert("kubernetes.io/service-name".into(), source.name.name.to_string());
        labels.insert(MANAGED_BY.into(), manager.into());
        if service.headless {
            labels.insert("service.kubernetes.io/headless".into(), String::new());
        }
        let mut slices = Vec::new();
        for (shape, endpoints) in &self.0 {
            let ports: Value = (shape.ports.iter())
                .map(|(name, protocol, port)| json!({"name": name, "protocol": protocol, "port": port}))
                .collect();
            let placeholder = endpoints.is_empty().then_some(&[][..]);
            for (index, endpoints) in endpoints.chunks(PER_SLICE).chain(placeholder).enumerate() {
                let suffix = stable_hash(format!("{index} {} {ports}", shape.family).as_bytes()) as u32;
                let name = format!("{}-{suffix:08x}", source.name.name);
                slices.push(json!({
                    "metadata": values::metadata(&ObjectName::new(source.name.namespace.clone(), name), &labels),
                    "addressType": shape.family,
                    "ports": ports,
                    "endpoints": endpoints,
                }));
            }
        }
        slices
    }
}

fn endpoint(
    meta: &Meta,
    service: &Service,
    pod: &Pod,
    address: IpAddr,
    nodes: &BTreeMap<Name, Node>,
) -> Value {
    json!({
        "addresses": [address],
        "conditions": {
            "ready": service.publish_not_ready || (pod.ready && !pod.terminating),
            "serving": pod.ready,
            "terminating": pod.terminating,
        },
        "hostname": pod.hostname.as_ref().filter(|_| pod.subdomain.as_ref() == Some(&meta.name.name)),
        "nodeName": pod.node,
        "zone": nodes.get(&pod.node).and_then(Node::zone),
        "targetRef": {"kind": "Pod", "namespace": pod.name.namespace, "name": pod.name.name},
    })
}

/// Whether another cluster's controller made this slice from its own pods.
pub(super) fn is_from_pods(slice: &Meta) -> bool {
    slice.dumped && slice.labels.get(MANAGED_BY).is_some_and(|manager| manager == CONTROLLER)
}

pub(super) fn is_mirrored(endpoints: &Meta) -> bool {
    endpoints.labels.get("endpointslice.kubernetes.io/skip-mirror").is_none_or(|skip| skip != "true")
}

/// Reads all of a hand-written EndpointSlice but its metadata. The addresses are left for the agent's
/// own checks, which refuse a bad one and keep the rest.
pub(super) fn read(root: &Field) -> Result<Value> {
    let families = ["IPv4", "IPv6", "FQDN"];
    let family =
        values::required(root, "addressType", root.one_of("addressType", &families)?, "IPv4 or IPv6")?;
    let port = |port: &Field| {
        Ok(json!({
            "name": port.text("name")?.unwrap_or_default(),
            "protocol": values::protocol(port)?,
            "port": port.number("port", 1..=u16::MAX)?,
        }))
    };
    let endpoint = |endpoint: &Field| {
        let names = |path| -> Result<Option<Vec<Value>>> {
            let name = |hint: &Field| Ok(json!({"name": hint.text("name")?}));
            endpoint.has(path).then(|| endpoint.items(path)?.iter().map(name).collect()).transpose()
        };
        let hints = json!({"forZones": names("hints.forZones")?, "forNodes": names("hints.forNodes")?});
        Ok(json!({
            "addresses": endpoint.texts("addresses")?,
            "conditions": {
                "ready": endpoint.flag("conditions.ready")?,
                "serving": endpoint.flag("conditions.serving")?,
                "terminating": endpoint.flag("conditions.terminating")?,
            },
            "hostname": endpoint.text("hostname")?,
            "nodeName": endpoint.text("nodeName")?,
            "zone": endpoint.text("zone")?,
            "hints": endpoint.has("hints").then_some(hints),
        }))
    };
    Ok(json!({
        "addressType": family,
        "ports": root.items("ports")?.iter().map(port).collect::<Result<Value>>()?,
        "endpoints": root.items("endpoints")?.iter().map(endpoint).collect::<Result<Value>>()?,
    }))
}
