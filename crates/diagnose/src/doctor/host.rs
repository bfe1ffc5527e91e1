//! The rest of a node's data plane: podwire's own table, kube-proxy's leftovers, and conntrack's fill.

use podwire_model::Name;
use podwire_model::inspection::{Conntrack, Firewall, Inspection, TableFamily};

use super::casebook::Casebook;
use super::{Fault, Finding, Layer, Patient};
use crate::Fix;

const WARNING_PERCENT: u64 = 80;
/// The kernel evicts what it can at the limit, so a table that drops packets shows a little below it.
const ERROR_PERCENT: u64 = 98;

pub fn check(patient: &Patient, book: &mut Casebook) {
    let mut tables = 0;
    for (node, seen) in patient.inspections() {
        if let Ok(firewall) = &seen.firewall {
            own_rules(patient, book, node, seen, firewall);
            kube_proxy(patient, book, node, seen, firewall);
        }
        match seen.conntrack {
            Ok(table) => {
                tables += 1;
                conntrack(patient, book, node, table);
            }
            Err(ref why) => book.unchecked_on(node, &[Layer::Dataplane], "the conntrack table", why),
        }
    }
    book.counted(Layer::Dataplane, "conntrack of", tables, "node");
}

fn own_rules(patient: &Patient, book: &mut Casebook, node: &Name, seen: &Inspection, firewall: &Firewall) {
    let in_use = seen.cni.network().is_some_and(|network| network.has_plugin("podwire"));
    if firewall.has_podwire || !in_use || patient.status(node).is_some_and(|status| !status.ready) {
        return;
    }
    if let Some(cause) = book.found_on_node(Fault::AgentDown, node) {
        return book.follows(
            cause,
            Layer::Dataplane,
            "rules are missing from the kernel, and nothing puts them back",
            "Node",
            node,
        );
    }
    let cause = "podwire's rules are missing from the kernel, so no Service works and no policy holds";
    let fix = Fix::words(
        "start podwire's agent on the node, or read its log; while it runs, it puts its rules back",
    );
    book.add(
        Finding::error(Fault::RulesMissing, cause, fix)
            .at("Node", node)
            .seen("nftables has no table podwire"),
    );
}

fn kube_proxy(patient: &Patient, book: &mut Casebook, node: &Name, seen: &Inspection, firewall: &Firewall) {
    let pod =
        patient.pods_on(node).iter().find(|pod| pod.host_network && pod.name.name.starts_with("kube-proxy"));
    let replaced = patient.status(node).map(|status| status.services.is_some());
    match (replaced, seen.kube_proxy_runs) {
        _ if firewall.kube_proxy.is_empty() || patient.is_taking_over(node) => return,
        (Some(true), _) => {}
        (_, Some(false)) if pod.is_none() => {}
        (None, None) if pod.is_none() => {
            let why = "the node's processes are not in view";
            return book.unchecked_on(
                node,
                &[Layer::Dataplane],
                "whether kube-proxy still keeps its rules",
                why,
            );
        }
        _ => return,
    }
    let mut fix = Fix::words(match replaced {
        Some(true) => "run `podwire migrate finish`, or on the node, remove them",
        _ => "on the node, remove them",
    });
    for chain in &firewall.kube_proxy {
        let program = if chain.family == TableFamily::Ip { "iptables" } else { "ip6tables" };
        match chain.table.as_str() {
            "kube-proxy" => fix.then(["nft", "delete", "table", chain.family.keyword(), "kube-proxy"]),
            _ => fix.commands.push(format!(
                "{program}-save | grep -vE 'KUBE-(SERVICES|SVC|SVL|SEP|EXT|FW|NODEPORTS|FORWARD|PROXY)' | {program}-restore"
            )),
        }
    }
    let runs = pod.is_some() || seen.kube_proxy_runs == Some(true);
    let cause = match runs {
        true => "kube-proxy still runs, and its rules compete with podwire's",
        false => "kube-proxy's rules are left over, and refuse or misdirect what has changed since",
    };
    if runs {
        fix.summary = "delete kube-proxy's DaemonSet; then, on the node, remove its rules".into();
    }
    let chains = firewall
        .kube_proxy
        .iter()
        .map(|it| format!("table {} {} has the chain {}", it.family.keyword(), it.table, it.chain));
    book.add(Finding::error(Fault::KubeProxyLeftovers, cause, fix).at("Node", node).seen_all(chains));
}

fn conntrack(patient: &Patient, book: &mut Casebook, node: &Name, Conntrack { entries, limit }: Conntrack) {
    // A limit of zero is none.
    let Some(percent) =
        entries.saturating_mul(100).checked_div(limit).filter(|&percent| percent >= WARNING_PERCENT)
    else {
        return;
    };
    let (full, doubled) = (percent >= ERROR_PERCENT, limit.saturating_mul(2));
    let cause = match full {
        true => "the conntrack table is full, so new connections are dropped",
        false => "the conntrack table is near its limit, at which new connections are dropped",
    };
    let fix = match patient.status(node).is_some_and(|status| status.services.is_some()) {
        true => Fix::helm("double the table", &format!("conntrack.min={doubled}")),
        false => {
            let summary = "on the node, double the table, and make that last in /etc/sysctl.d or in kube-proxy's conntrack.min";
            Fix::command(summary, ["sysctl", "-w", &format!("net.netfilter.nf_conntrack_max={doubled}")])
        }
    };
    let finding = Finding::error(Fault::ConntrackFull, cause, fix).only_if(full).at("Node", node);
    book.add(finding.seen(format_args!("{node} has {entries} of {limit} entries in use, or {percent}%")));
}
