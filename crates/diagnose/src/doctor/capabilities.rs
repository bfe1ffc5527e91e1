//! A hostPort or a bandwidth limit that nothing serves. A runtime drops those silently.

use podwire_model::Name;
use podwire_model::facts::Pod;
use podwire_model::host::Attachment;
use podwire_model::inspection::{Cni, RuntimeKind};

use super::addresses::{delete_pods, is_wired};
use super::casebook::Casebook;
use super::cni::path;
use super::{Fault, Finding, Layer, Patient};
use crate::Fix;
use crate::capabilities::{attachment_of, lacking_limit, lacking_port};
use crate::fix::quote;
use crate::words::some_of;

/// These may serve either without declaring it, or through a plugin that they call.
const OPAQUE: [&str; 5] = ["cilium-cni", "multus", "multus-shim", "ovn-k8s-cni-overlay", "kube-ovn"];

struct Capability {
    fault: Fault,
    name: &'static str,
    plugin: &'static str,
    asked_as: &'static str,
    lacking: fn(&Pod, Option<&Attachment>) -> Option<String>,
}

const CAPABILITIES: [Capability; 2] = [
    Capability {
        fault: Fault::HostPortUnserved,
        name: "portMappings",
        plugin: "portmap",
        asked_as: "hostPort",
        lacking: lacking_port,
    },
    Capability {
        fault: Fault::BandwidthUnserved,
        name: "bandwidth",
        plugin: "bandwidth",
        asked_as: "bandwidth limit",
        lacking: lacking_limit,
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
    if on_crio && fault == Fault::HostPortUnserved {
        return;
    }
    let mut serving = network.plugins.iter().filter(|plugin| plugin.capabilities.iter().any(|it| it == name));
    if network.has_capability(name) {
        // What another plugin has done for a pod is not to be seen.
        if serving.all(|plugin| plugin.kind == "podwire") {
            started_without(patient, book, node, capability);
        }
        return;
    }
    for pod in patient.pods_on(node).iter().filter(|pod| !pod.host_network) {
        let Some(asked) = (capability.lacking)(pod, None) else { continue };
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

/// A runtime hands both over only as a pod starts.
fn started_without(patient: &Patient, book: &mut Casebook, node: &Name, capability: &Capability) {
    let Capability { fault, asked_as, lacking, .. } = *capability;
    let asks = |pod: &&&Pod| {
        is_wired(pod)
            && lacking(pod, None).is_some()
            && !patient.is_on_old_network(pod)
            && book.cause_for_pod(&pod.name).is_none()
    };
    let asking: Vec<_> = patient.pods_on(node).iter().filter(asks).collect();
    let wired = match patient.observed.nodes.get(node).and_then(|view| view.capable.as_ref()) {
        _ if asking.is_empty() => return,
        Some(Ok(wired)) => wired,
        unknown => {
            let why = unknown.and_then(|it| it.as_ref().err()).map_or("only the agent knows", String::as_str);
            return book.unchecked_on(node, &[Layer::Pod], &format!("pods' {asked_as}"), why);
        }
    };
    let unserved: Vec<_> = asking
        .into_iter()
        .filter_map(|pod| Some((&pod.name, lacking(pod, attachment_of(pod, wired))?)))
        .collect();
    if unserved.is_empty() {
        return;
    }
    let fix = delete_pods("create them anew", unserved.iter().map(|&(pod, _)| pod));
    let cause = format!("pods lack the {asked_as} that they ask for, because they were started without it");
    let finding = Finding::error(fault, cause, fix)
        .only_if(fault == Fault::HostPortUnserved)
        .seen_all(unserved.iter().take(3).map(|(pod, asked)| format!("{pod} asks for {asked}")))
        .seen("it is set up as a pod starts: not by a later upgrade of podwire, nor by a later annotation");
    book.add(unserved.iter().fold(finding.at("Node", node), |finding, (pod, _)| finding.at("Pod", pod)));
}

fn chain_in(cni: &Cni, file: &str, &Capability { name, plugin, .. }: &Capability) -> Fix {
    let entry = format!(r#"{{"type":"{plugin}","capabilities":{{"{name}":true}}}}"#);
    if cni.network().is_some_and(|network| network.has_plugin("podwire")) {
        let summary = "upgrade podwire if it is older than this command, or else switch the capability on \
                       again on the node; then create the pods anew";
        return edit(
            summary,
            file,
            &format!(r#"(.plugins[] | select(.type == "podwire")).capabilities.{name} = true"#),
        );
    }
    // To name a plugin that is not there would stop every pod.
    if !cni.has_program(plugin) || !file.ends_with(".conflist") {
        return Fix::words(format_args!(
            "install the reference plugin {plugin} on the node, add {entry} to the plugins of {file}, and create the pods anew"
        ));
    }
    let summary = format!("on the node, add {plugin} to the chain, and create the pods anew");
    edit(&summary, file, &format!(".plugins += [{entry}]"))
}

fn edit(summary: &str, file: &str, filter: &str) -> Fix {
    let (filter, file, draft) = (quote(filter), quote(file), quote(&format!("{file}.draft")));
    Fix {
        commands: vec![format!("jq {filter} {file} > {draft} && mv {draft} {file}")],
        ..Fix::words(summary)
    }
}
