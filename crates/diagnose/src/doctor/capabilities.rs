//! A hostPort or a bandwidth limit that no plugin of the chain serves. A runtime drops those silently.

use podwire_model::Name;
use podwire_model::facts::Pod;
use podwire_model::inspection::{Cni, RuntimeKind};

use super::casebook::Casebook;
use super::cni::path;
use super::{Fault, Finding, Layer, Patient};
use crate::Fix;
use crate::fix::quote;
use crate::words::some_of;

/// These may serve either without declaring it, or through a plugin that they call.
const OPAQUE: [&str; 5] = ["cilium-cni", "multus", "multus-shim", "ovn-k8s-cni-overlay", "kube-ovn"];

struct Capability {
    fault: Fault,
    name: &'static str,
    plugin: &'static str,
    asked_as: &'static str,
    asked: fn(&Pod) -> Option<String>,
}

const CAPABILITIES: [Capability; 2] = [
    Capability {
        fault: Fault::HostPortUnserved,
        name: "portMappings",
        plugin: "portmap",
        asked_as: "hostPort",
        asked: |pod| {
            pod.container_ports.iter().find_map(|port| port.host_port).map(|port| format!("hostPort {port}"))
        },
    },
    Capability {
        fault: Fault::BandwidthUnserved,
        name: "bandwidth",
        plugin: "bandwidth",
        asked_as: "bandwidth limit",
        asked: |pod| pod.bandwidth.first().map(|(key, value)| format!("{key}={value}")),
    },
];

pub fn check(patient: &Patient, book: &mut Casebook) {
    for (node, inspection) in patient.inspections() {
        CAPABILITIES
            .iter()
            .for_each(|capability| check_node(patient, book, node, &inspection.cni, capability));
    }
}

fn check_node(patient: &Patient, book: &mut Casebook, node: &Name, cni: &Cni, capability: &Capability) {
    let Capability { fault, name, asked_as, .. } = *capability;
    let (Some(file), Some(network)) = (cni.chosen(), cni.network()) else { return };
    let on_crio = cni.runtime.as_ref().is_ok_and(|runtime| runtime.kind == RuntimeKind::CriO)
        || patient.node(node).is_some_and(|node| node.runtime.starts_with("cri-o"));
    // CRI-O opens host ports itself.
    if network.has_capability(name) || on_crio && fault == Fault::HostPortUnserved {
        return;
    }
    for pod in patient.pods_on(node).iter().filter(|pod| !pod.host_network) {
        let Some(asked) = (capability.asked)(pod) else { continue };
        if let Some(opaque) = OPAQUE.iter().find(|kind| network.has_plugin(kind)) {
            return book.unchecked_on(
                node,
                &[Layer::Pod],
                &format!("pods' {asked_as}"),
                format_args!("{opaque} does not declare what it serves"),
            );
        }
        let chain = some_of(network.plugins.iter().map(|plugin| &plugin.kind));
        let cause = format!("no plugin in the chain serves a {asked_as}, so it is silently ignored");
        let finding = Finding::error(fault, cause, chain_in(cni, &path(cni, file), capability))
            .only_if(fault == Fault::HostPortUnserved)
            .seen(format_args!("{} runs {chain}; none has the capability {name}", file.name))
            .seen(format_args!("{} asks for {asked}", pod.name));
        book.add(finding.at("Node", node).at("Pod", &pod.name));
    }
}

fn chain_in(cni: &Cni, file: &str, &Capability { name, plugin, .. }: &Capability) -> Fix {
    let entry = format!(r#"{{"type":"{plugin}","capabilities":{{"{name}":true}}}}"#);
    let slows = plugin == "bandwidth" && cni.network().is_some_and(|network| network.has_plugin("podwire"));
    let first = if slows { "set fastPath=false in the chart; then " } else { "" };
    // To name a plugin that is not there would stop every pod.
    if !cni.has_program(plugin) || !file.ends_with(".conflist") {
        return Fix::words(format_args!(
            "{first}install the reference plugin {plugin} on the node, add {entry} to the plugins of {file}, and create the pods anew"
        ));
    }
    let (filter, file, draft) =
        (quote(&format!(".plugins += [{entry}]")), quote(file), quote(&format!("{file}.draft")));
    let summary = format!("{first}on the node, add {plugin} to the chain, and create the pods anew");
    Fix {
        commands: vec![format!("jq {filter} {file} > {draft} && mv {draft} {file}")],
        ..Fix::words(summary)
    }
}
