//! How far a node or a pod has come in a move from another network, and the commands that take it further.

use podwire_model::facts::{Node, Pod};
use podwire_model::report::Status;
use podwire_model::takeover::{Lease, TAKEOVER_ANNOTATION};
use podwire_model::{Name, ObjectName};

use crate::Fix;

const MOVED_LABEL: &str = "podwire.io/moved=true";

/// flanneld has annotated it, and no agent ever has.
pub fn looks_unmoved(node: &Node) -> bool {
    node.mtu.is_none() && Lease::of(&node.annotations).is_some()
}

pub fn looks_taken_over(node: &Node) -> bool {
    node.annotations.get(TAKEOVER_ANNOTATION).is_some()
}

/// `status` is that of its node.
pub fn is_old_pod(status: &Status, pod: &Pod) -> bool {
    status.takeover.iter().flat_map(|it| &it.old_pods).any(|address| pod.addresses.contains(address))
}

pub fn move_node(node: &Name) -> Fix {
    Fix::kubectl(
        "move the next node",
        "label",
        "node",
        &ObjectName::global(node.clone()),
        &["--overwrite", MOVED_LABEL],
    )
}

pub fn finish() -> Fix {
    let summary = "delete flannel's and kube-proxy's DaemonSets if they are still there, and then finish";
    Fix::command(summary, ["podwire", "migrate", "finish"])
}
