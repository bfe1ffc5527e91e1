//! Pods' addresses: ranges that are full, addresses given twice, and pods that another plugin wired.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use podwire_model::facts::{Phase, Pod};
use podwire_model::inspection::{Inspection, Keeper, Lease, Pool};
use podwire_model::{Name, ObjectName};

use super::casebook::Casebook;
use super::pod_pools::is_all_there_is;
use super::{Fault, Finding, Layer, Patient};
use crate::Fix;
use crate::fix::quote;
use crate::words::{counted, some_of};

/// How other plugins' links start.
const FOREIGN_LINKS: [&str; 7] =
    ["cni0", "flannel.", "cali", "vxlan.calico", "lxc_health", "cilium_", "weave"];

pub fn check(patient: &Patient, book: &mut Casebook) {
    for (node, inspection) in patient.inspections() {
        match &inspection.pools {
            Ok(pools) => pools.iter().for_each(|pool| check_pool(patient, book, node, inspection, pool)),
            Err(why) => book.unchecked_on(node, &[Layer::Pod], "how full the pod range is", why),
        }
        if !patient.has_cluster && !patient.is_taking_over(node) {
            foreign_links(book, node, inspection);
        }
    }
    if patient.ran() {
        patient
            .nodes
            .iter()
            .filter(|node| patient.has_podwire && !patient.is_unmoved(&node.name))
            .for_each(|node| left_behind(patient, book, &node.name));
        duplicates(patient, book);
    }
}

/// podwire takes a lease back by itself once its link is gone.
pub fn live_leases<'a>(seen: &'a Inspection, pool: &'a Pool) -> Vec<&'a Lease> {
    let links: HashSet<&String> = seen.links.iter().flatten().map(|link| &link.name).collect();
    pool.leases.iter().filter(|lease| lease.link.as_ref().is_none_or(|link| links.contains(link))).collect()
}

fn check_pool(patient: &Patient, book: &mut Casebook, node: &Name, seen: &Inspection, pool: &Pool) {
    // The records know of a new podCIDR only from its first pod on.
    if pool.keeper == Keeper::Podwire
        && patient
            .status(node)
            .is_some_and(|status| !pool.ranges.iter().any(|it| status.pod_ranges.contains(it)))
    {
        return;
    }
    if pool.keeper == Keeper::Podwire && !pool.ranges.iter().all(|&it| is_all_there_is(patient, node, it)) {
        return;
    }
    let leases = live_leases(seen, pool);
    let (used, ranges) = (leases.len() as u64, some_of(&pool.ranges));
    // The kubelet stops first where it allows fewer pods than the range holds.
    let limited =
        patient.node(node).and_then(|node| node.max_pods).is_some_and(|most| u64::from(most) < pool.capacity);
    let links =
        seen.links.as_ref().map_or(used, |links| links.iter().filter(|link| link.paired).count() as u64);
    let leaks = pool.keeper == Keeper::HostLocal && links < used;
    let full = used >= pool.capacity;
    if full || (leaks || !limited) && used >= pool.capacity - pool.capacity / 10 {
        let cause = format!("the pod range {ranges} is {}", if full { "full" } else { "nearly full" });
        let fix = if leaks { free_leaked(&pool.path) } else { make_room(pool.capacity) };
        let finding = Finding::error(Fault::RangeFull, cause, fix)
            .seen(format_args!("{} records {used} of its {} addresses as taken", pool.path, pool.capacity))
            .seen_all(leaks.then(|| {
                format!("the node has only {}, so the rest have leaked", counted(links as usize, "pod link"))
            }));
        match full {
            true => book.add_for_node(node, finding),
            false => book.add(finding.only_if(false).at("Node", node)),
        };
    }
}

pub fn make_room(capacity: impl std::fmt::Display) -> Fix {
    Fix::words(format_args!(
        "move pods to other nodes, and set the kubelet's maxPods to {capacity} at most, give nodes a larger podCIDR, or add a pod pool"
    ))
}

/// Removes nothing unless the runtime has listed its sandboxes.
fn free_leaked(records: &str) -> Fix {
    let command = format!(
        r#"live=$(crictl pods --quiet --no-trunc) && for file in {}/*[.:]*[0-9a-f]; do case $file in */last_reserved_ip.*) continue;; esac; case $live in *"$(head -n 1 "$file" | tr -d '\r')"*) ;; *) rm "$file";; esac; done"#,
        quote(records)
    );
    Fix {
        commands: vec![command],
        ..Fix::words("on the node, remove the records of sandboxes that no longer exist")
    }
}

pub fn is_wired(pod: &Pod) -> bool {
    !pod.host_network && !pod.terminating && pod.phase == Phase::Running && !pod.addresses.is_empty()
}

/// One command for each namespace.
pub fn delete_pods<'a>(summary: &str, pods: impl IntoIterator<Item = &'a ObjectName>) -> Fix {
    let mut by_namespace: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    pods.into_iter().for_each(|pod| by_namespace.entry(&pod.namespace).or_default().push(&pod.name));
    let mut fix = Fix::words(summary);
    for (namespace, names) in by_namespace {
        fix.then(["kubectl", "-n", namespace, "delete", "pod"].into_iter().chain(names));
    }
    fix
}

fn duplicates(patient: &Patient, book: &mut Casebook) {
    let counts = |pod: &&Pod| !pod.host_network && !pod.terminating && !pod.is_finished();
    let mut holders: BTreeMap<IpAddr, Vec<&Pod>> = BTreeMap::new();
    for pod in patient.pods.iter().filter(counts) {
        pod.addresses.iter().for_each(|&address| holders.entry(address).or_default().push(pod));
    }
    for (address, mut pods) in holders.into_iter().filter(|(_, pods)| pods.len() > 1) {
        pods.sort_by_key(|pod| pod.created);
        // A pod that has just finished keeps its address in the API for a moment.
        if pods.last().is_some_and(|pod| patient.is_recent(pod.created)) {
            continue;
        }
        let overlap = pods.iter().find_map(|pod| book.cause_on_node(&pod.node));
        if let Some(cause) = overlap.filter(|&cause| book.fault(cause) == Fault::RangeOverlap) {
            pods.iter()
                .for_each(|pod| book.follows(cause, Layer::Pod, "pods share an address", "Pod", &pod.name));
            continue;
        }
        let fix = delete_pods(
            "delete all but the oldest, so that they come back with free addresses",
            pods[1..].iter().map(|pod| &pod.name),
        );
        let finding = Finding::error(
            Fault::DuplicateAddress,
            format_args!("{} have the address {address}", counted(pods.len(), "pod")),
            fix,
        )
        .seen_all(pods.iter().map(|pod| format!("{} has it on {}", pod.name, pod.node)));
        book.add(pods.iter().fold(finding, |finding, pod| finding.at("Pod", &pod.name)));
    }
}

/// Nothing, unless podwire's records are in view and whole.
fn wired_by_podwire(seen: &Inspection) -> Option<HashSet<IpAddr>> {
    let (pools, links) = (seen.pools.as_ref().ok()?, seen.links.as_ref().ok()?);
    let leases = || pools.iter().flat_map(|pool| &pool.leases);
    let recorded: HashSet<&String> = leases().filter_map(|lease| lease.link.as_ref()).collect();
    let lost =
        links.iter().any(|link| link.paired && link.name.starts_with("pw") && !recorded.contains(&link.name));
    let ours = match &pools[..] {
        [] => seen.cni.network().is_some_and(|network| network.has_plugin("podwire")),
        pools => pools.iter().all(|pool| pool.keeper == Keeper::Podwire),
    };
    (ours && !lost).then(|| leases().map(|lease| lease.address).collect())
}

fn left_behind(patient: &Patient, book: &mut Casebook, node: &Name) {
    let in_view = patient.node(node).filter(|_| patient.knows("PodBlock", ""));
    let ranges = in_view.map_or(&[][..], |node| patient.pod_ranges(node));
    let recorded = patient.inspection(node).and_then(wired_by_podwire);
    let outside =
        |pod: &Pod| !ranges.is_empty() && !ranges.iter().any(|range| range.contains(&pod.addresses[0]));
    let agent_started = patient
        .status(node)
        .zip(patient.observed.at)
        .map(|(status, now)| now.saturating_sub_unsigned(status.uptime_seconds));
    let predates = |pod: &Pod| agent_started.is_none_or(|started| pod.created < started);
    let shadow = book
        .cause_on_node(node)
        .filter(|&cause| matches!(book.fault(cause), Fault::CniShadowed | Fault::RuntimeFolders));
    // A newer pod without a record has most likely ended since the pods were listed.
    let unrecorded = |pod: &Pod| {
        recorded.as_ref().is_some_and(|recorded| {
            !recorded.contains(&pod.addresses[0])
                && (predates(pod)
                    || shadow.is_some()
                    || recorded.is_empty() && !patient.is_recent(pod.created))
        })
    };
    let strangers: Vec<&Pod> = patient
        .pods_on(node)
        .iter()
        .copied()
        .filter(|pod| is_wired(pod) && !patient.is_on_old_network(pod) && (outside(pod) || unrecorded(pod)))
        .collect();
    let Some(first) = strangers.first() else { return };

    let never_called = recorded.is_some_and(|recorded| recorded.is_empty())
        && patient.status(node).is_some_and(|status| status.ready);
    let cause = shadow.or_else(|| {
        let newer = strangers.iter().find(|pod| never_called && !predates(pod))?;
        let cause = "the runtime calls another plugin, from a folder that podwire does not install into";
        let evidence = format!("{} is newer than the agent, which has wired no pod", newer.name);
        let finding = Finding::error(Fault::RuntimeFolders, cause, super::cni::find_folders());
        Some(book.add_for_node(node, finding.seen(evidence)))
    });
    if let Some(cause) = cause {
        return strangers.iter().for_each(|pod| {
            book.follows(cause, Layer::Pod, "pods are wired by another plugin", "Pod", &pod.name)
        });
    }
    let evidence = match outside(first) {
        true => format!(
            "{} has the address {}, and the node's {} {}",
            first.name,
            first.addresses[0],
            if patient.pod_blocks.is_empty() { "podCIDR is" } else { "ranges are" },
            some_of(ranges)
        ),
        false => {
            format!("{} has the address {}, of which podwire has no record", first.name, first.addresses[0])
        }
    };
    let fix = delete_pods(
        "delete them, so that podwire wires their successors",
        strangers.iter().map(|pod| &pod.name),
    );
    let cause = "pods are left from an earlier plugin or podCIDR, and have neither routes nor policy";
    let finding = Finding::error(Fault::EarlierPlugin, cause, fix).seen(evidence).at("Node", node);
    let entry = book.add(strangers.iter().fold(finding, |finding, pod| finding.at("Pod", &pod.name)));
    strangers.iter().for_each(|pod| book.blame_for_pod(&pod.name, entry));
}

/// A bare node does not know its pods, but shows their links.
fn foreign_links(book: &mut Casebook, node: &Name, seen: &Inspection) {
    let is_foreign = |name: &&String| FOREIGN_LINKS.iter().any(|start| name.starts_with(start));
    let links: Vec<_> = seen.links.iter().flatten().map(|link| &link.name).filter(is_foreign).collect();
    if !links.is_empty() && seen.cni.network().is_some_and(|network| network.has_plugin("podwire")) {
        let fix = Fix::words("drain the node and reboot it");
        let cause = "an earlier plugin's links are still here, and its pods may be too";
        let finding = Finding::warning(Fault::EarlierPlugin, cause, fix).at("Node", node);
        book.add(finding.seen(format_args!("the runtime uses podwire, and the node has {}", some_of(links))));
    }
}
