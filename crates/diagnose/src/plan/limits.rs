//! What Kubernetes refuses, what is too small, and what could not be checked.

use podwire_model::Family;
use podwire_model::plan::{AddressPlan, Given, Installer, Range, Role};

use super::advice::resize;
use super::capacity::{Capacity, Count, KEPT_PER_BLOCK, Room, prefix};
use super::space::{self, bits, bits_for};
use super::{Evidence, Finding, Severity, noun, pools};

/// The node allocator keeps a bitmap of IPv6 blocks, and kubeadm holds IPv4 to the same size.
pub(super) const MAX_BLOCK_BITS: u8 = 16;
/// The older Service allocator keeps one too.
pub(super) const MAX_SERVICE_BITS: u8 = 20;
/// Cluster DNS takes the tenth address.
const MIN_SERVICE_BITS: u8 = 4;
/// A cluster that uses this many tenths of something is warned.
pub(super) const NEARLY_FULL: u128 = 8;

pub(super) fn find(plan: &AddressPlan, capacity: &Capacity) -> Vec<Finding> {
    let mut findings: Vec<Finding> = plan.of(Role::Pods).filter_map(|range| blocks(plan, range)).collect();
    if plan.usage.is_none() {
        findings.extend(plan.of(Role::Services).filter_map(|range| service_range(plan, range)));
        findings.extend(Family::BOTH.into_iter().filter_map(|family| several_pod_ranges(plan, family)));
    }
    findings.extend(families(plan));
    let Capacity { nodes, pods, services, .. } = capacity;
    let wanted = &plan.wanted;
    for (what, room, wanted) in [
        ("nodes", nodes, &wanted.nodes),
        ("pods", pods, &wanted.pods),
        ("Services", services, &wanted.services),
    ] {
        findings.extend(shortage(plan, what, room, wanted.as_ref()));
    }
    findings.extend(unchecked(plan));
    findings
}

pub(super) fn host_bits(range: &Range) -> Option<Finding> {
    // People name a network by the address that they have in it.
    let meant = range.range.trunc();
    (meant != range.range && matches!(range.role, Role::Pods | Role::Pool | Role::Services)).then(|| {
        Finding {
            evidence: vec![Evidence::of(range)],
            symptom: Some(format!(
                "it means {} to {}, which may not be what was intended",
                meant.network(),
                meant.broadcast()
            )),
            fix: Some(format!("write {meant}")),
            ..Finding::new(
                Severity::Warning,
                "host-bits",
                format_args!("{} does not start at its first address", noun(range.role)),
            )
        }
    })
}

fn uses_kubeadm(plan: &AddressPlan) -> bool {
    matches!(plan.installer, Some(Installer::Kubeadm | Installer::Kind))
}

/// How a pod range is cut up.
fn blocks(plan: &AddressPlan, range: &Range) -> Option<Finding> {
    let (length, family, max_pods) = (range.range.prefix_len(), range.family(), super::max_pods(plan));
    let (prefix, given) = (prefix(range), range.node_prefix.as_ref()?);
    let roomy =
        bits(family).saturating_sub(bits_for(u128::from(max_pods.value) + u128::from(KEPT_PER_BLOCK)));
    let addresses = space::power_less(bits(family).saturating_sub(prefix), KEPT_PER_BLOCK);
    let mut evidence = vec![Evidence::of(range), Evidence::of_prefix(given)];
    let (severity, code, title, symptom, fix) = if addresses == 0 {
        let fix = format!("use a node prefix of /{roomy} or shorter");
        (
            Severity::Error,
            "node-prefix",
            format!("an {family} /{prefix} has no room for a pod"),
            "no pod starts".into(),
            fix,
        )
    } else if prefix < length {
        let title = "the pod range is smaller than one node's block".into();
        let fix = resize(plan, range, prefix.saturating_sub(8));
        (
            Severity::Error,
            "node-prefix",
            title,
            "kube-controller-manager exits at its start, and no node gets a podCIDR".into(),
            fix,
        )
    } else if prefix - length > MAX_BLOCK_BITS && is_refused_for_its_blocks(plan, family) {
        let who = if family == Family::V6 {
            "kube-controller-manager exits at its start"
        } else {
            "kubeadm refuses the configuration"
        };
        let smaller = ipnet::IpNet::new(range.range.network(), prefix - MAX_BLOCK_BITS).ok()?;
        let title = format!("the pod range has more than {} blocks", Count(1 << MAX_BLOCK_BITS));
        let fix = format!("use {smaller}, or a node prefix of /{}", length + MAX_BLOCK_BITS);
        (
            Severity::Error,
            "too-large",
            title,
            format!("{who}, since the two lengths may differ by {MAX_BLOCK_BITS} at most"),
            fix,
        )
    } else if addresses < max_pods.value.into() && pools::general(plan, family).next().is_none() {
        evidence.push(Evidence::new("maxPods", max_pods.value, &max_pods.origin));
        let title = format!(
            "a node has addresses for {} pods, and takes {}",
            Count(addresses),
            Count(max_pods.value.into())
        );
        let symptom =
            "the scheduler does not count addresses, so further pods stay in ContainerCreating".into();
        (
            Severity::Warning,
            "max-pods",
            title,
            symptom,
            format!("use a node prefix of /{roomy}, or set maxPods to {addresses}"),
        )
    } else {
        return None;
    };
    Some(Finding { evidence, symptom: Some(symptom), fix: Some(fix), ..Finding::new(severity, code, title) })
}

/// OpenShift hands out blocks by itself, and a cluster that runs has evidently been accepted.
fn is_refused_for_its_blocks(plan: &AddressPlan, family: Family) -> bool {
    uses_kubeadm(plan) || (family == Family::V6 && plan.installer.is_none() && plan.usage.is_none())
}

fn service_range(plan: &AddressPlan, range: &Range) -> Option<Finding> {
    let total = range.range.max_prefix_len();
    let (severity, code, title, symptom, fix) = match space::host_bits(range.range) {
        ..MIN_SERVICE_BITS => (
            Severity::Error,
            "too-small",
            "the Service range has no tenth address".into(),
            "cluster DNS, which takes that address by custom, cannot be installed",
            resize(plan, range, total - 16),
        ),
        MIN_SERVICE_BITS..=MAX_SERVICE_BITS => return None,
        _ => (
            if uses_kubeadm(plan) { Severity::Error } else { Severity::Warning },
            "too-large",
            format!("the Service range is larger than a /{}", total - MAX_SERVICE_BITS),
            "kubeadm refuses it, and an API server that keeps its addresses in a bitmap exits at its start",
            format!("use {}/{}", range.range.network(), total - MAX_SERVICE_BITS),
        ),
    };
    let evidence = vec![Evidence::of(range)];
    Some(Finding {
        evidence,
        symptom: Some(symptom.into()),
        fix: Some(fix),
        ..Finding::new(severity, code, title)
    })
}

fn several_pod_ranges(plan: &AddressPlan, family: Family) -> Option<Finding> {
    let evidence: Vec<_> =
        plan.of(Role::Pods).filter(|range| range.family() == family).map(Evidence::of).collect();
    (evidence.len() > 1 && plan.installer != Some(Installer::OpenShift)).then(|| Finding {
        evidence,
        symptom: Some(
            "kube-controller-manager takes one range of each family, and exits when given more".into(),
        ),
        fix: Some("use one range that is large enough".into()),
        ..Finding::new(Severity::Error, "families", format_args!("there are several {family} pod ranges"))
    })
}

fn families(plan: &AddressPlan) -> Option<Finding> {
    // Nodes with podCIDRs have those families, whatever the pools have.
    let role = if plan.of(Role::Pods).next().is_some() { Role::Pods } else { Role::Pool };
    let has = |family| plan.of(role).any(|range| range.family() == family && !range.some_namespaces);
    let services = plan.of(Role::Services).find(|range| !has(range.family()))?;
    let (pods, family) = (plan.of(role).find(|range| !range.some_namespaces)?, services.family());
    Some(Finding {
        evidence: vec![Evidence::of(pods), Evidence::of(services)],
        symptom: Some(format!("{family} Services never have an endpoint, and refuse every connection")),
        fix: Some(format!("add an {family} pod range, or give Services only an {} range", pods.family())),
        ..Finding::new(
            Severity::Error,
            "families",
            format_args!("Services have {family} addresses, and pods have none"),
        )
    })
}

/// Less room than is asked for, or than a running cluster will soon need.
fn shortage(plan: &AddressPlan, what: &str, room: &Room, wanted: Option<&Given<u32>>) -> Option<Finding> {
    // With no room at all, another finding has the cause.
    let first = room.limits.first().filter(|first| first.count.0 > 0)?;
    let mut evidence: Vec<_> = first.ranges.iter().map(Evidence::of).collect();
    let (severity, code, title, need) = match (wanted, room.used.map(u128::from)) {
        (Some(wanted), _) if u128::from(wanted.value) > first.count.0 => {
            let need = Count(wanted.value.into());
            evidence.push(Evidence::new("wanted", format_args!("{need} {what}"), &wanted.origin));
            (
                Severity::Error,
                "too-small",
                format!("{need} {what} do not fit; there is room for {}", first.count),
                need.0,
            )
        }
        (_, Some(used)) if used * 10 >= first.count.0.saturating_mul(NEARLY_FULL) => {
            let title =
                format!("there is room for {} {what}, and the cluster has {}", first.count, Count(used));
            (Severity::Warning, "nearly-full", title, 2 * used)
        }
        _ => return None,
    };
    let larger = |range: &Range, unit: u8, count| resize(plan, range, unit.saturating_sub(bits_for(count)));
    let (symptom, fix) = match first.ranges.first().map(|range| (range.role, range)) {
        _ if first.ranges.iter().any(|range| range.role == Role::Pool) => {
            (pools::FULL.0, pools::FULL.1.into())
        }
        Some((Role::Pods, range)) => (
            "further nodes get no podCIDR, show the Event CIDRNotAvailable, and start no pods",
            larger(range, prefix(range), need),
        ),
        Some((Role::Services, range)) => (
            "creating a Service fails with \"range is full\"",
            larger(range, range.range.max_prefix_len(), need + 2),
        ),
        Some(_) => {
            ("further machines get no address", "put the nodes into a larger network, or into several".into())
        }
        None => (
            "further pods stay Pending",
            "raise maxPods, or make room for more nodes; --suggest works it out".into(),
        ),
    };
    Some(Finding {
        evidence,
        symptom: Some(symptom.into()),
        fix: Some(fix),
        ..Finding::new(severity, code, title)
    })
}

fn unchecked(plan: &AddressPlan) -> Vec<Finding> {
    let mut notes: Vec<_> =
        plan.gaps.iter().map(|gap| Finding::new(Severity::Note, "unchecked", gap)).collect();
    let has_pool = plan.of(Role::Pool).any(|range| !range.some_namespaces);
    for (role, flag) in [(Role::Pods, "--pods"), (Role::Services, "--services"), (Role::Nodes, "--nodes")] {
        let title = match plan.of(role).map(|range| range.observed).min() {
            Some(false) => continue,
            None if role == Role::Pods && has_pool => continue,
            Some(true) => {
                format!("{} is checked only as far as it is in use; {flag} gives all of it", noun(role))
            }
            None => format!("{} is not checked; {flag} gives it", noun(role)),
        };
        notes.push(Finding::new(Severity::Note, "unchecked", title));
    }
    if uses_kubeadm(plan) && plan.of(Role::Pods).next().is_none() && !has_pool {
        notes.push(Finding {
            symptom: Some("nodes get no podCIDR, so podwire starts no pods".into()),
            fix: Some("set networking.podSubnet; --suggest proposes one".into()),
            ..Finding::new(Severity::Warning, "no-pod-range", "the configuration has no pod range")
        });
    }
    notes
}
