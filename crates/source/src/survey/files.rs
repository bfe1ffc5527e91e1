//! Facts from files, and the cluster that is made up for plain manifests.

use std::collections::BTreeSet;
use std::path::Path;

use ipnet::IpNet;
use podwire_model::Family;
use podwire_model::facts::{Facts, Source};
use serde_json::{Value, json};

use super::Collector;
use super::dump::{self, Dump};
use crate::manifests::{self, Errors, Input, Manifest, Origin};
use crate::simulate::{Layout, MAX_NODES, Simulation};
use crate::wire::{Encoded, GROUP, parse_address};

/// In all that a dump does not show as it ran, which is held until every file has been read.
const MAX_WAITING_VALUES: usize = 5_000_000;
const FEWEST_MACHINES: usize = 2;
const PODS_PER_MACHINE: usize = 200;

/// What a cluster ran is taken as it is. Other manifests get what Kubernetes would give them.
pub fn from_inputs(inputs: &[Input]) -> Result<Facts, Errors> {
    from_inputs_in(inputs, None)
}

/// The same, with a namespace for the manifests that have none.
pub fn from_inputs_in(inputs: &[Input], namespace: Option<&str>) -> Result<Facts, Errors> {
    let (mut collector, mut dump) = (Collector::default(), None::<Dump>);
    let (mut waiting, mut values, mut count) = (Vec::new(), 0, 0);
    collector.facts.warnings.extend(kustomization(inputs));
    manifests::for_each(inputs, |mut manifest| {
        count += 1;
        namespace.into_iter().for_each(|namespace| manifest.default_namespace(namespace));
        collector.facts.warnings.extend(oversights(&manifest));
        if dump.is_none() && dump::shows_a_cluster(&manifest) {
            let dump = dump.insert(Dump::default());
            waiting.retain(|earlier| !dump.take(&mut collector, earlier));
        }
        match manifest.kind.as_str() {
            "ConfigMap" => collector.add_config_map(Encoded::Json(&manifest.root().json())),
            "Event" => collector.add_event(Encoded::Json(&manifest.root().json())),
            _ if collector.take_http(&manifest) => {}
            _ if dump.as_mut().is_some_and(|dump| dump.take(&mut collector, &manifest)) => {}
            _ => {
                values += manifest.size();
                if values > MAX_WAITING_VALUES {
                    let cause =
                        format!("the manifests reach the limit of {MAX_WAITING_VALUES} values; give fewer");
                    return Err(manifest.origin().error(cause));
                }
                waiting.push(manifest);
            }
        }
        Ok(())
    })?;
    if let Some(first) = inputs.first().filter(|_| count == 0) {
        let origin = Origin { file: first.name.as_str().into(), line: None };
        return Err(Errors(vec![origin.error("there is no manifest in it")]));
    }
    collector.allow_for_secrets_elsewhere();
    if let Some(dump) = dump {
        return dump.finish(collector, waiting);
    }
    simulate(waiting, &mut collector.facts.warnings)?.collect(&mut collector);
    Ok(Facts { source: Source::Manifests, ..collector.finish() })
}

/// Its namespace, labels and patches would change which policy selects what.
fn kustomization(inputs: &[Input]) -> Option<String> {
    let input = inputs.iter().find(|it| Path::new(&it.name).file_stem() == Some("kustomization".as_ref()))?;
    let cause = "a kustomization is not applied, and the files are read as they are; \
                 pipe `kubectl kustomize FOLDER` into `-f -`";
    Some(Origin { file: input.name.as_str().into(), line: None }.error(cause).to_string())
}

/// A policy that is passed over, or lands elsewhere than meant, makes the cluster look other than it is.
fn oversights(manifest: &Manifest) -> Vec<String> {
    const METADATA: &str = "annotations creationTimestamp deletionGracePeriodSeconds deletionTimestamp \
        finalizers generateName generation labels managedFields name namespace ownerReferences \
        resourceVersion selfLink uid";
    let (kind, group) = (manifest.kind.as_str(), manifest.group.as_deref().unwrap_or_default());
    match (kind, group) {
        ("NetworkPolicy", "networking.k8s.io" | "extensions" | "")
        | ("ClusterNetworkPolicy", "policy.networking.k8s.io" | "")
        | ("HTTPPolicy", GROUP | "") => {
            let fields = manifest.root().entries("metadata").into_iter().flatten();
            let unknown = fields.filter(|(key, _)| !METADATA.split(' ').any(|known| known == *key));
            unknown.map(|(_, field)| field.unknown().to_string()).collect()
        }
        ("Ingress" | "IngressClass" | "IPAddress" | "ServiceCIDR", _) => Vec::new(),
        _ if kind.ends_with("NetworkPolicy")
            || matches!(group, "networking.k8s.io" | "policy.networking.k8s.io") =>
        {
            let cause = format!(
                "this {kind} of the API group \"{group}\" is left out; podwire knows the NetworkPolicy of \
                 networking.k8s.io and the ClusterNetworkPolicy of policy.networking.k8s.io"
            );
            vec![manifest.origin().error(cause).to_string()]
        }
        _ => Vec::new(),
    }
}

/// The smallest cluster that the manifests fit: IPv4 unless a Service needs more.
pub(super) fn simulate(
    mut manifests: Vec<Manifest>,
    warnings: &mut Vec<String>,
) -> Result<Simulation, Errors> {
    warnings.extend(manifests.iter_mut().flat_map(drop_ports_without_a_number));
    let manifests = &manifests[..];
    let needs_ipv6 = |manifest: &Manifest| {
        let spec = manifest.root().get("spec").map_or(Value::Null, |spec| spec.json());
        spec["ipFamilyPolicy"] == "RequireDualStack"
            || spec["ipFamilies"].as_array().is_some_and(|families| families.contains(&json!("IPv6")))
            || cluster_ips(manifest).any(|address| address.is_ipv6())
    };
    let dual = manifests.iter().filter(|manifest| manifest.kind == "Service").any(needs_ipv6);
    let families = if dual { &Family::BOTH[..] } else { &[Family::V4] };
    let attempt = |machines| {
        let layout = Layout::new(machines, families);
        let mut simulation = Simulation::new(layout.clone())?;
        simulation.apply(&presupposed(manifests, &layout)?)?;
        let applied = simulation.apply(manifests)?;
        Ok((simulation, applied))
    };
    let (mut simulation, mut applied) = attempt(FEWEST_MACHINES)?;
    let machines = simulation.pods().len().div_ceil(PODS_PER_MACHINE).min(MAX_NODES / 2);
    if machines > FEWEST_MACHINES {
        (simulation, applied) = attempt(machines)?;
    }
    simulation.invent_addresses();
    warnings.append(&mut applied.warnings);
    Ok(simulation)
}

/// Kubernetes would refuse the workload, but all else about it can still be answered.
fn drop_ports_without_a_number(manifest: &mut Manifest) -> Vec<String> {
    let mut warnings = Vec::new();
    if manifest.kind == "Pod" || dump::is_workload(manifest) {
        manifest.prune(|keys, port| {
            let lacking =
                matches!(keys, [.., "containers" | "initContainers", "ports"]) && !port.has("containerPort");
            let cause = "this port has no containerPort and is left out; check its spelling and indent";
            warnings.extend(lacking.then(|| port.error(cause).to_string()));
            lacking
        });
    }
    warnings
}

/// The nodes and Service ranges of the cluster that the manifests were written for.
fn presupposed(manifests: &[Manifest], layout: &Layout) -> Result<Vec<Manifest>, Errors> {
    const NODE_NAMES: [&str; 3] =
        ["spec.nodeName", "spec.template.spec.nodeName", "spec.jobTemplate.spec.template.spec.nodeName"];
    let nodes: BTreeSet<String> = (manifests.iter())
        .flat_map(|manifest| NODE_NAMES.map(|path| manifest.root().text(path).ok().flatten()))
        .flatten()
        .filter(|node| layout.machine(node).is_none())
        .collect();
    let ranges: BTreeSet<IpNet> = (manifests.iter().flat_map(cluster_ips))
        .filter(|address| !layout.service_ranges().iter().any(|range| range.contains(address)))
        .map(|address| IpNet::new_assert(address, if address.is_ipv4() { 24 } else { 112 }).trunc())
        .collect();
    let nodes = nodes.iter().map(|name| json!({"kind": "Node", "metadata": {"name": name}}));
    let ranges = ranges.iter().enumerate().map(|(index, range)| {
        let name = format!("presupposed-{index}");
        json!({"kind": "ServiceCIDR", "metadata": {"name": name}, "spec": {"cidrs": [range]}})
    });
    let text = nodes.chain(ranges).collect::<Value>().to_string();
    manifests::parse(&[Input::new("a pod's nodeName", text)])
}

fn cluster_ips(manifest: &Manifest) -> impl Iterator<Item = std::net::IpAddr> + use<> {
    let root = manifest.root();
    let written = root.texts("spec.clusterIPs").unwrap_or_default().into_iter();
    written.chain(root.text("spec.clusterIP").ok().flatten()).filter_map(|text| parse_address(&text))
}
