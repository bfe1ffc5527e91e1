//! What is wrong on each node, or worth knowing of it.

use std::collections::{BTreeMap, BTreeSet};

use podwire_model::{Name, Problem};

use super::{Node, announcements, statuses};
use crate::cli::page::{Text, some_of};

pub fn faults(node: &Node) -> Vec<String> {
    let status = match &node.outcome {
        Ok(status) => status,
        Err(failure) => return vec![failure.message().into()],
    };
    let mut faults = status.faults.clone();
    // The agent may have counted it among its faults already.
    if let Some(error) = &status.source.error
        && !faults.iter().any(|fault| fault.contains(error))
    {
        faults.push(format!("its view of the cluster may be stale: {error}"));
    }
    if faults.is_empty() && !status.source.synced {
        faults.push(format!("still reading the cluster from {}", status.source.location));
    } else if faults.is_empty() && !status.ready {
        faults.push("not ready for pods yet; if that lasts, read the agent's log".into());
    }
    faults.extend(announcements::faults(status));
    faults
}

/// Most are seen by every node.
pub fn problems(nodes: &[Node]) -> BTreeSet<&Problem> {
    statuses(nodes).flat_map(|(_, status)| &status.problems).collect()
}

/// Worth knowing, but no fault.
pub fn doubts(node: &Node) -> Vec<String> {
    let Ok(status) = &node.outcome else { return Vec::new() };
    let slow = status.fast_path.reason.iter().filter(|_| !status.fast_path.active);
    let slow = slow.map(|reason| format!("the fast path is off: {reason}"));
    let moving = status.takeover.iter().map(|takeover| {
        let left = match &takeover.unmoved_nodes[..] {
            [] => String::new(),
            nodes => format!(", and on {}, which podwire has yet to reach", some_of(nodes)),
        };
        format!("the earlier network is still here{left}; `podwire doctor` names the next step")
    });
    slow.chain(moving).chain(announcements::unsent(status)).collect()
}

/// Each remark once, after the nodes that make it.
pub fn remarks(nodes: &[Node], of: fn(&Node) -> Vec<String>, label: fn(String) -> Text) -> Vec<Vec<Text>> {
    let mut makers: BTreeMap<String, Vec<&Name>> = BTreeMap::new();
    for node in nodes {
        for remark in of(node) {
            makers.entry(remark).or_default().push(&node.node);
        }
    }
    let mut remarks: Vec<_> = makers.into_iter().collect();
    remarks.sort_by(|a, b| a.1.cmp(&b.1));
    remarks.into_iter().map(|(remark, names)| vec![label(some_of(&names)), Text::plain(remark)]).collect()
}
