//! Agents that are down or stale, and what the others say is wrong.

use podwire_model::facts::{AGENT_LABEL, Phase, Pod, Source};
use podwire_model::report::{Repair, Status};
use podwire_model::{Name, Problem};

use super::casebook::Casebook;
use super::{Fault, Finding, Layer, Patient, pod_pools};
use crate::Fix;
use crate::http::revive_guard;
use crate::words::counted;

/// Older repairs show only in `podwire status`.
const RECENT_SECONDS: u64 = 3600;

/// A phrase in an agent's fault, and the finding that tells of the same thing.
const PHRASES: [(&str, Fault); 12] = [
    ("the HTTP guard does not run", Fault::GuardDown),
    ("which is a loop", Fault::UpstreamLoop),
    ("would be a loop", Fault::UpstreamLoop),
    ("the DNS upstream", Fault::UpstreamDead),
    ("outside names fail", Fault::UpstreamDead),
    ("because it sorts first", Fault::CniShadowed),
    ("kube-proxy's rules are still here", Fault::KubeProxyLeftovers),
    ("another pod network is in use", Fault::EarlierPlugin),
    ("is not in this node's podCIDR", Fault::EarlierPlugin),
    ("so it is not routed", Fault::RangeOverlap),
    (pod_pools::SHORTAGE, Fault::PoolFull),
    ("no PodPool is for all namespaces", Fault::PoolFull),
];

pub fn down(patient: &Patient, book: &mut Casebook) {
    if !patient.has_podwire || !patient.ran() && patient.has_cluster {
        return;
    }
    let in_pods = patient.has_cluster && !matches!(patient.source, Source::Lab(_));
    if !in_pods {
        for (node, view) in &patient.observed.nodes {
            if let Some(Err(silence)) = view.status.as_ref().filter(|_| !patient.is_unmoved(node)) {
                let fix = Fix::words("read the agent's log, and start it again");
                let cause = "the agent does not answer, so no pod can start and no change reaches the kernel";
                add_down(book, node, Finding::error(Fault::AgentDown, cause, fix).seen(silence));
            }
        }
    }
    let linux = patient.nodes.iter().filter(|node| node.labels.get("kubernetes.io/os") != Some("windows"));
    for node in
        linux.filter(|node| in_pods && patient.knows("Pod", "") && patient.status(&node.name).is_none())
    {
        let agents = patient.pods_on(&node.name).iter().filter(|pod| pod.is_agent());
        match agents.max_by_key(|pod| (pod.ready, !pod.terminating)) {
            Some(pod) if pod.ready && book.cause_on_node(&node.name).is_none() => {
                let view = patient.observed.nodes.get(&node.name);
                let refusal = view.and_then(|view| view.status.as_ref()?.as_ref().err());
                let why = refusal.map_or("a dump does not show that", String::as_str);
                book.unchecked_on(&node.name, &[Layer::Node, Layer::Dns], "the agent's own state", why);
            }
            Some(pod) => add_down(book, &node.name, not_running(pod)),
            None if patient.is_unmoved(&node.name) => {}
            None => {
                let fix = Fix::command(
                    "see why the DaemonSet leaves the node out, mostly by its nodeSelector",
                    ["kubectl", "describe", "daemonset", "--all-namespaces", "-l", AGENT_LABEL],
                );
                let finding = Finding::error(Fault::AgentDown, "the node has no podwire agent", fix);
                add_down(
                    book,
                    &node.name,
                    finding.seen(format_args!("no pod labelled {AGENT_LABEL} is on it")),
                );
            }
        }
    }
}

fn add_down(book: &mut Casebook, node: &Name, finding: Finding) {
    match book.cause_on_node(node) {
        Some(cause) => book.follows(cause, Layer::Node, "agents are not ready", "Node", node),
        None => _ = book.add_for_node(node, finding),
    }
}

fn not_running(pod: &Pod) -> Finding {
    let state = match &pod.waiting {
        Some(waiting) => format!("waits in {} {}", waiting.reason, waiting.message),
        None if pod.phase == Phase::Running => "is not ready".into(),
        None => format!("is {:?}", pod.phase),
    };
    let fix = Fix::for_own_pods("read why", pod, AGENT_LABEL);
    let cause = "the agent is down, so no pod can start and no change reaches the kernel";
    Finding::error(Fault::AgentDown, cause, fix).seen(format_args!(
        "its pod {} {}",
        pod.name,
        state.trim_end()
    ))
}

pub fn faults(patient: &Patient, book: &mut Casebook) {
    book.counted(Layer::Node, "", patient.statuses().count(), "agent");
    for (node, status) in patient.statuses() {
        if status.source.error.is_some() || !status.source.synced {
            stale(book, node, status);
        }
        repairs(book, node, status);
        for fault in status.faults.iter().filter(|fault| !fault.contains("has not listed the cluster")) {
            let known = PHRASES.iter().find(|(phrase, _)| fault.contains(phrase));
            let id = known.map_or(Fault::AgentFault, |&(_, id)| id);
            let told_better = match id {
                // With the inspection, it is told later and in more detail.
                Fault::KubeProxyLeftovers => {
                    patient.inspection(node).is_some_and(|seen| seen.firewall.is_ok())
                }
                Fault::CniShadowed | Fault::RangeOverlap | Fault::PoolFull => {
                    book.cause_on_node(node).is_some()
                }
                Fault::EarlierPlugin => status.ready && book.found_on_node(id, node).is_some(),
                _ => false,
            };
            if told_better {
                continue;
            }
            let (cause, advice) = fault.rsplit_once("; ").unwrap_or((fault, "read the agent's log"));
            let fix = match advice.rsplit_once("name a working outside resolver in ") {
                Some((_, "dns.upstreams")) => {
                    Fix::helm(format_args!("{advice}, in place of ADDRESS"), "dns.upstreams={ADDRESS}")
                }
                _ if id == Fault::GuardDown && advice.contains("log") => revive_guard(patient, node),
                _ => Fix::words(advice),
            };
            let finding = Finding::error(id, cause, fix).seen("the agent reports it");
            // An upstream that loops is left out, and the others may do.
            let finding = finding.only_if(!cause.ends_with("it is not used"));
            match status.ready || matches!(id.layer(), Layer::Dns | Layer::Http) {
                true => book.add(finding.at("Node", node)),
                false => book.add_for_node(node, finding),
            };
        }
    }
}

fn stale(book: &mut Casebook, node: &Name, status: &Status) {
    let location = &status.source.location;
    let cause = match status.source.synced {
        true => "the agent has lost its view of the cluster, so its rules follow an old state",
        false => "the agent has not read the cluster yet, so no pod can start",
    };
    let fix = Fix::words(format_args!("let the agent read {location} again; it then catches up by itself"));
    let finding = Finding::error(Fault::AgentStale, cause, fix).seen_all(&status.source.error);
    match status.source.synced {
        true => book.add(finding.at("Node", node)),
        false => book.add_for_node(node, finding),
    };
}

fn repairs(book: &mut Casebook, node: &Name, status: &Status) {
    let cause = "another program changed podwire's part of the node, and the agent repaired it";
    let fix = "see in the node's journal what ran then, and have it leave podwire's links, routes and rules \
               alone; systemd-networkd needs ManageForeignRoutes=no";
    for Repair { what, times, seconds_ago } in &status.latest_repairs {
        if *seconds_ago < RECENT_SECONDS {
            let times = counted(*times as usize, "time");
            let finding = Finding::warning(Fault::Repaired, cause, Fix::words(fix)).at("Node", node);
            book.add(finding.seen(format_args!("on {node}, {times}, last {seconds_ago} s ago: {what}")));
        }
    }
}

/// What any agent refuses. Some of that depends on the node, as a clash with its API endpoint does.
pub fn problems<'a>(patient: &Patient<'a>) -> impl Iterator<Item = &'a Problem> + use<'a> {
    patient.statuses().flat_map(|(_, status)| &status.problems)
}
