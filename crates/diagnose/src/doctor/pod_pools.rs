//! Pod pools that are full, nodes that wait for a block, and blocks that pods keep from going.

use ipnet::IpNet;
use podwire_compile::blocks::{Usage, Wait};
use podwire_model::facts::{Node, Source};
use podwire_model::{Family, Name};

use super::addresses::delete_pods;
use super::casebook::Casebook;
use super::{Fault, Finding, Layer, Patient};
use crate::Fix;
use crate::balancer::{controller_is_down, controller_is_idle};

/// How an agent says that a pod would find no address.
pub const SHORTAGE: &str = "this node has no free";

pub fn check(patient: &Patient, book: &mut Casebook) {
    if !patient.ran() || !patient.knows("PodPool", "") || !patient.knows("PodBlock", "") {
        return;
    }
    let map = patient.compiler.block_map();
    book.counted(Layer::Pod, "", map.pools().count(), "pod pool");
    let mut told = Vec::new();
    for node in &patient.nodes {
        for wait in map.waits(node) {
            waiting(patient, book, node, &wait);
            told.extend(
                wait.obstacle.iter().flat_map(|_| &wait.pools).map(|pool| (pool.clone(), wait.family)),
            );
        }
    }
    for Usage { pool, family, held, free, .. } in map.usage() {
        if (free == 0 || free < held / 9) && !told.contains(&(pool.clone(), family)) {
            let cause = format!(
                "PodPool {pool} has {} {family} block left",
                if free == 0 { "no" } else { "hardly any" }
            );
            let finding = Finding::warning(
                Fault::PoolFull,
                cause,
                Fix::words("add a range to the pool, or add a pool"),
            );
            book.add(
                finding.at("PodPool", &pool).seen(format_args!("nodes hold {held}, and {free} are free")),
            );
        }
    }
    draining(patient, book);
}

fn waiting(patient: &Patient, book: &mut Casebook, node: &Node, Wait { family, obstacle, .. }: &Wait) {
    let shortage = format!("{SHORTAGE} {family} address");
    let mut faults = patient.status(&node.name).into_iter().flat_map(|status| &status.faults);
    let starves = patient.pod_ranges(node).is_empty() || faults.any(|fault| fault.contains(&shortage));
    let finding = match obstacle {
        Some(obstacle) => Finding::error(Fault::PoolFull, &obstacle.cause, Fix::words(&obstacle.fix)),
        None if matches!(patient.source, Source::Lab(_)) || patient.is_recent(node.created) => return,
        // A node asks ahead of its need, and a working controller takes a moment.
        None if starves || controller_is_down(patient).is_some() => controller_is_idle(patient).into(),
        None => return,
    };
    let cause = book.add(finding.only_if(starves));
    let what = if starves { "nodes have no address for a new pod" } else { "nodes wait for a block" };
    book.follows(cause, Layer::Pod, what, "Node", &node.name);
    if starves {
        book.blame_for_node(&node.name, cause);
    }
}

fn draining(patient: &Patient, book: &mut Casebook) {
    for block in patient.pod_blocks.iter().filter(|block| block.terminating) {
        let pods = patient.pods_on(&block.node).iter().filter(|pod| !pod.terminating);
        let pods: Vec<_> =
            pods.filter(|pod| pod.addresses.iter().any(|it| block.range.contains(it))).collect();
        if !pods.is_empty() {
            let cause = format!("PodBlock {} is deleted, and stays until its pods are gone", block.name);
            let fix = delete_pods("create them anew, with other addresses", pods.iter().map(|pod| &pod.name));
            let finding = Finding::warning(Fault::BlockDraining, cause, fix).at("PodBlock", &block.name);
            book.add(pods.iter().fold(finding, |finding, pod| finding.at("Pod", &pod.name)));
        }
    }
}

/// Whether a node is stuck with this range alone: it is no block, and no block could be added to it.
pub fn is_all_there_is(patient: &Patient, node: &Name, range: IpNet) -> bool {
    let (map, family) = (patient.compiler.block_map(), Family::of_range(range));
    let is_block = |range| map.blocks_of(node).iter().any(|held| held.block.range == range);
    let all = patient.status(node).into_iter().flat_map(|status| &status.pod_ranges);
    let mut others = all.filter(|&&other| other != range && Family::of_range(other) == family);
    patient.gap("PodPool", "").is_none()
        && !is_block(range)
        && others.all(|&other| is_block(other))
        && !map.pools().any(|pool| pool.namespaces.is_none() && pool.has(family))
}
