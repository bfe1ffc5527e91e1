//! What the kubelets say of their nodes.

use podwire_model::facts::{Condition, Node};
use podwire_model::{Name, ObjectName};

use super::casebook::Casebook;
use super::{Fault, Finding, Layer, Patient};
use crate::Fix;

const UNAVAILABLE_TAINT: &str = "node.kubernetes.io/network-unavailable";

fn condition<'a>(node: &'a Node, kind: &str) -> Option<&'a Condition> {
    node.conditions.iter().find(|condition| condition.kind == kind)
}

fn told(condition: &Condition) -> String {
    let state = condition.holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
    let words = [&condition.reason, condition.message.as_str()].into_iter().filter(|words| !words.is_empty());
    words.fold(format!("{} is {state}", condition.kind), |all, words| format!("{all}: {words}"))
}

/// A node that has stopped reporting explains all else that is wrong on it.
pub fn silent(patient: &Patient, book: &mut Casebook) {
    for node in patient.nodes.iter().filter(|_| patient.ran()) {
        let Some(ready) = condition(node, "Ready").filter(|ready| ready.holds.is_none()) else { continue };
        let fix = Fix::command(
            "see that the machine is up and reaches the API server, and read the kubelet's log there",
            ["journalctl", "-u", "kubelet", "-n", "50"],
        );
        let cause = "the node is NotReady, because its kubelet has stopped reporting";
        book.add_for_node(&node.name, Finding::error(Fault::NodeNotReady, cause, fix).seen(told(ready)));
    }
}

pub fn not_ready(patient: &Patient, book: &mut Casebook) {
    if !patient.ran() {
        return;
    }
    book.counted(Layer::Node, "conditions of", patient.nodes.len(), "node");
    for node in &patient.nodes {
        if let Some(ready) = condition(node, "Ready").filter(|ready| ready.holds == Some(false)) {
            let lacks_network = ready.message.contains("NetworkPluginNotReady");
            match book.cause_on_node(&node.name).filter(|_| lacks_network) {
                Some(cause) => book.follows(cause, Layer::Node, "nodes are NotReady", "Node", &node.name),
                None if lacks_network => {
                    let cause =
                        book.add_for_node(&node.name, without_network(patient, &node.name).seen(told(ready)));
                    book.follows(cause, Layer::Node, "nodes are NotReady", "Node", &node.name);
                }
                None => {
                    let fix = Fix::command(
                        "on the node, read the kubelet's log",
                        ["journalctl", "-u", "kubelet", "-n", "50"],
                    );
                    let finding = Finding::error(Fault::NodeNotReady, "the node is NotReady", fix);
                    book.add_for_node(&node.name, finding.seen(told(ready)));
                }
            }
        }
        unavailable(patient, book, node);
    }
}

fn without_network(patient: &Patient, node: &Name) -> Finding {
    match patient.inspection(node).and_then(|seen| Some((&seen.cni.configurations.path, seen.cni.chosen()?)))
    {
        Some((folder, file)) => {
            let fix = super::cni::find_folders();
            Finding::error(Fault::RuntimeFolders, format_args!("the runtime does not read {folder}"), fix)
                .seen(format_args!("{folder}/{} is in place and valid", file.name))
        }
        None => {
            let fix = Fix::command(
                "install a network plugin; if there is one, ask the node what is wrong with its files",
                ["podwire", "doctor", "--node"],
            );
            Finding::error(Fault::CniMissing, "the runtime has no CNI configuration that it can use", fix)
        }
    }
}

fn unavailable(patient: &Patient, book: &mut Casebook, node: &Node) {
    let condition = condition(node, "NetworkUnavailable").filter(|condition| condition.holds == Some(true));
    let taint = node.taints.iter().find(|taint| taint.key == UNAVAILABLE_TAINT);
    if condition.is_none() && taint.is_none() {
        return;
    }
    if let Some(cause) = book.cause_on_node(&node.name) {
        return book.follows(cause, Layer::Node, "nodes are tainted network-unavailable", "Node", &node.name);
    }
    let name = ObjectName::global(node.name.clone());
    let fix = match condition {
        None => {
            let summary = "remove the taint, which no condition calls for";
            Fix::kubectl(summary, "taint", "node", &name, &[&format!("{UNAVAILABLE_TAINT}-")])
        }
        Some(_) if patient.has_podwire => Fix::words(
            "stop what sets the condition, mostly a cloud's route controller (--configure-cloud-routes=false); \
             the agent then clears it",
        ),
        Some(_) => Fix::words(
            "repair the network plugin or the cloud's route controller, which clears the condition",
        ),
    };
    let cause = "the node is marked network-unavailable, so no pod is scheduled there";
    let finding = Finding::error(Fault::NetworkUnavailable, cause, fix)
        .seen_all(condition.map(told))
        .seen_all(taint.map(|taint| format!("it has the taint {}:{}", taint.key, taint.effect)));
    book.add_for_node(&node.name, finding);
}
