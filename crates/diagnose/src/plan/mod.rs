//! Checks an address plan: what overlaps, what Kubernetes would refuse, and how much fits.

mod advice;
mod capacity;
mod limits;
mod live;
mod overlaps;
mod pools;
mod space;
mod suggest;
#[cfg(test)]
mod tests;

use std::fmt::Display;

use podwire_model::Family;
use podwire_model::plan::{AddressPlan, Given, Range, Role};
use serde::Serialize;

pub use self::capacity::{Capacity, Count, Limit, Room};
pub use self::live::of_cluster;
pub use self::suggest::suggest;

/// Every two ranges are compared, and each gets a line in the map.
pub const MAX_RANGES: usize = 256;

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// There is no error among the findings.
    pub ok: bool,
    /// In order of address, without host bits.
    pub ranges: Vec<Range>,
    pub capacity: Capacity,
    /// The worst first.
    pub findings: Vec<Finding>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    Error,
    Warning,
    /// Something could not be checked.
    Note,
}

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub severity: Severity,
    /// For scripts, such as `overlap`.
    pub code: &'static str,
    pub title: String,
    pub evidence: Vec<Evidence>,
    /// What an operator would see.
    pub symptom: Option<String>,
    pub fix: Option<String>,
}

/// A value that a finding rests on.
#[derive(Debug, Clone, Serialize)]
pub struct Evidence {
    pub what: String,
    pub value: String,
    pub origin: String,
}

pub fn check(plan: &AddressPlan) -> Report {
    let mut findings: Vec<Finding> = plan.ranges.iter().filter_map(limits::host_bits).collect();
    let plan = settle(plan);
    let capacity = capacity::measure(&plan);
    findings.extend(overlaps::find(&plan));
    findings.extend(limits::find(&plan, &capacity));
    findings.extend(pools::find(&plan));
    findings.sort_by_key(|finding| finding.severity);
    let ok = findings.iter().all(|finding| finding.severity != Severity::Error);
    Report { ok, ranges: plan.ranges, capacity, findings }
}

/// The plan with its ranges sorted and without host bits, and with Kubernetes' defaults filled in.
fn settle(plan: &AddressPlan) -> AddressPlan {
    let mut settled = plan.clone();
    for range in &mut settled.ranges {
        range.range = range.range.trunc();
        if range.role == Role::Pods && range.node_prefix.is_none() {
            range.node_prefix = Some(node_prefix(plan, range.family()));
        }
    }
    settled.ranges.sort_by_key(|range| (range.range, range.role));
    // Two pools with one range are a fault, and any other range is only said twice.
    settled.ranges.dedup_by_key(|it| (it.range, it.role, (it.role == Role::Pool).then(|| it.origin.clone())));
    settled.max_pods = Some(max_pods(plan));
    settled
}

fn node_prefix(plan: &AddressPlan, family: Family) -> Given<u8> {
    let given = plan.node_prefixes.iter().find(|(other, _)| *other == family);
    let default = || Given::new(if family == Family::V4 { 24 } else { 64 }, "Kubernetes' default");
    given.map_or_else(default, |(_, prefix)| prefix.clone())
}

fn max_pods(plan: &AddressPlan) -> Given<u32> {
    plan.max_pods.clone().unwrap_or_else(|| Given::new(110, "the kubelet's default"))
}

impl Finding {
    fn new(severity: Severity, code: &'static str, title: impl Display) -> Finding {
        Finding { severity, code, title: title.to_string(), evidence: Vec::new(), symptom: None, fix: None }
    }
}

impl Evidence {
    fn new(what: impl Display, value: impl Display, origin: impl Display) -> Evidence {
        Evidence { what: what.to_string(), value: value.to_string(), origin: origin.to_string() }
    }

    fn of(range: &Range) -> Evidence {
        Evidence::new(range.role, range.range, &range.origin)
    }

    fn of_prefix(prefix: &Given<u8>) -> Evidence {
        Evidence::new("node prefix", format_args!("/{}", prefix.value), &prefix.origin)
    }
}

/// What a range of this role is called in a sentence.
fn noun(role: Role) -> &'static str {
    match role {
        Role::Pods => "the pod range",
        Role::Pool => "the pod pool",
        Role::Services => "the Service range",
        Role::Balancers => "the load-balancer range",
        Role::Nodes => "the nodes' network",
        Role::Avoid => "a network that is in use",
    }
}
