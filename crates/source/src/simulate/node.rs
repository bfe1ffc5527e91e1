//! Nodes: the layout's own, and what Node manifests change or add.

use ipnet::IpNet;
use podwire_model::host::MTU_ANNOTATION;
use podwire_model::{Name, ObjectName};
use serde_json::{Value, json};

use super::layout::{DEFAULT_MTU, Layout};
use super::values::{self, Labels, Meta};
use crate::manifests::{Field, Result};
use crate::wire::parse_range;

/// What a Node manifest says. All else comes from the layout.
#[derive(Debug, Clone)]
pub(super) struct NodeSpec {
    ready: Option<bool>,
    network_unavailable: bool,
    millicores: Option<u64>,
    overrides: Value,
}

impl NodeSpec {
    pub fn read(root: &Field) -> Result<NodeSpec> {
        let (spec, status) = (root.get("spec")?, root.get("status")?);
        let ranges = match spec.has("podCIDRs") {
            true => Some(spec.texts("podCIDRs")?),
            false => spec.text("podCIDR")?.map(|range| vec![range]),
        };
        let cpu = status.get("allocatable.cpu")?;
        let quantity = cpu.json().as_str().map_or(cpu.json().to_string(), String::from);
        let millicores = match quantity.strip_suffix('m') {
            Some(millis) => millis.parse().ok(),
            None => quantity.parse::<f64>().ok().map(|cores| (cores * 1000.0) as u64),
        };
        if millicores.is_none() && !cpu.is_absent() {
            return Err(cpu.expected("a number of cores such as 4 or 3500m"));
        }
        status.items("addresses")?;
        spec.items("taints")?;
        Ok(NodeSpec {
            ready: values::ready(root)?,
            network_unavailable: values::condition(root, "NetworkUnavailable")? == Some(true),
            millicores,
            overrides: json!({
                "spec": {"podCIDRs": ranges, "taints": spec.get("taints")?.json()},
                "status": {"addresses": status.get("addresses")?.json()},
            }),
        })
    }
}

#[derive(Debug, Clone)]
pub(super) struct Node {
    /// Its place in the address plan.
    pub index: usize,
    pub labels: Labels,
    pub ready: bool,
    pub millicores: u64,
    pub json: Value,
}

impl Node {
    pub fn new(layout: &Layout, index: usize, name: &Name, manifest: Option<(&Meta, &NodeSpec)>) -> Node {
        let mut labels: Labels = [("kubernetes.io/hostname", name.as_str()), ("kubernetes.io/os", "linux")]
            .map(|(key, value)| (key.into(), value.into()))
            .into();
        labels.extend(manifest.iter().flat_map(|(meta, _)| meta.labels.clone()));
        let ready = manifest.and_then(|(_, spec)| spec.ready).unwrap_or(true);
        let unavailable = manifest.is_some_and(|(_, spec)| spec.network_unavailable);
        let addresses: Vec<Value> = (layout.node_addresses(index).iter())
            .map(|address| json!({"type": "InternalIP", "address": address}))
            .collect();
        let mut json = json!({
            "metadata": values::metadata(&ObjectName::global(name.clone()), &labels),
            "spec": {"podCIDRs": layout.pod_ranges(index)},
            "status": {
                "addresses": addresses,
                "conditions": [
                    {"type": "Ready", "status": if ready { "True" } else { "False" }},
                    {"type": "NetworkUnavailable", "status": if unavailable { "True" } else { "False" }},
                ],
            },
        });
        let mtu = layout.machines.get(index).unwrap_or(&DEFAULT_MTU);
        json["metadata"]["annotations"] = json!({MTU_ANNOTATION: mtu.to_string()});
        if let Some((meta, spec)) = manifest {
            values::overlay(&mut json["metadata"], meta.json());
            values::overlay(&mut json, spec.overrides.clone());
            // So that a manifest can describe a node which podwire does not run on.
            if meta.annotations.get(MTU_ANNOTATION).is_some_and(String::is_empty) {
                json["metadata"]["annotations"][MTU_ANNOTATION] = Value::Null;
            }
        }
        let millicores = manifest.and_then(|(_, spec)| spec.millicores).unwrap_or(1000);
        Node { index, labels, ready, millicores, json }
    }

    pub fn pod_ranges(&self) -> impl Iterator<Item = IpNet> {
        let ranges = self.json["spec"]["podCIDRs"].as_array().into_iter().flatten();
        ranges.filter_map(|range| parse_range(range.as_str()?))
    }

    pub fn zone(&self) -> Option<&str> {
        self.labels.get("topology.kubernetes.io/zone").map(String::as_str)
    }
}
