//! Ranges that share addresses, and what an operator would see of it.

use podwire_model::addr::{number, overlap};
use podwire_model::plan::{AddressPlan, Installer, Range, Role, Usage};

use super::advice::{must_move, relocate};
use super::capacity::{Count, prefix};
use super::space::{self, DOCKER, RESERVED};
use super::{Evidence, Finding, Severity, noun};

pub(super) fn find(plan: &AddressPlan) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (index, one) in plan.ranges.iter().enumerate() {
        for other in plan.ranges[index + 1..].iter().filter(|other| overlap(one.range, other.range)) {
            findings.extend(if one.role <= other.role {
                between(plan, one, other)
            } else {
                between(plan, other, one)
            });
        }
        findings.extend(with_the_world(plan, one));
    }
    findings.extend(plan.usage.iter().flat_map(between_nodes));
    findings
}

/// The roles are in order.
fn between(plan: &AddressPlan, first: &Range, second: &Range) -> Option<Finding> {
    let shared = if first.range.contains(&second.range) { second.range } else { first.range };
    let symptom = match (first.role, second.role) {
        (Role::Pods, Role::Pods) => {
            "two nodes can get the same block, and their pods the same addresses".into()
        }
        (Role::Pods, Role::Services) => format!(
            "a pod and a Service can get the same address in {shared}, and that pod's traffic then goes to the \
             Service; podwire routes no block in there, and starts no pod on a node that has one"
        ),
        (Role::Pods, Role::Nodes) => format!(
            "{} pods get addresses that machines have: nodes lose each other or their router, and turn NotReady",
            onset(first, second)
        ),
        (Role::Pods, Role::Avoid) => format!(
            "{} pods and nodes cannot reach hosts in {shared} or answer them, since that traffic is routed to pods",
            onset(first, second)
        ),
        (Role::Services, Role::Nodes) => format!(
            "sooner or later a Service gets the address of a machine in {shared}, and takes its traffic; podwire \
             also drops what goes to the unused addresses of a Service range"
        ),
        (Role::Services, Role::Avoid) => format!(
            "connections from pods and nodes to hosts in {shared} time out, or end at the Service that has that address"
        ),
        (Role::Pods, Role::Pool) => format!(
            "a Node that joins can get a podCIDR in {shared} where another node has a block; podwire then leaves that \
             podCIDR unused, and the pool has fewer blocks than it seems to"
        ),
        (Role::Pool, Role::Pool) => {
            "podwire refuses the younger of the two ranges, and no node gets a block of it".into()
        }
        (Role::Pool, Role::Services) => {
            format!("podwire skips the blocks in {shared}, so the pool has fewer than it seems to")
        }
        (Role::Pool, Role::Nodes | Role::Avoid) => format!(
            "once a node gets a block in {shared}, pods and nodes cannot reach the machines and routers that are there"
        ),
        (Role::Pods | Role::Pool | Role::Services, Role::Balancers) => format!(
            "the addresses in {shared} are claimed twice, so a load balancer there gets none or takes another's traffic"
        ),
        // On layer 2 they belong in the nodes' network, only not on a node.
        (Role::Balancers, Role::Nodes) if second.observed || space::host_bits(second.range) == 0 => {
            return Some(Finding {
                evidence: vec![Evidence::of(first), Evidence::of(second)],
                symptom: Some(
                    "none while podwire knows the Node; other machines there would lose their traffic".into(),
                ),
                fix: Some("keep load-balancer addresses apart from those that machines get".into()),
                ..Finding::new(Severity::Warning, "overlap", "the load-balancer range has a node's address")
            });
        }
        (Role::Nodes, Role::Avoid) => return Some(nodes_among_others(plan, first, second)),
        // Kubernetes lets ServiceCIDRs overlap, and the others are not the cluster's to hand out.
        _ => return None,
    };
    let title = match first.role == second.role {
        true if first.role == Role::Pool => "two pod pools overlap".into(),
        true => "two pod ranges overlap".into(),
        false => format!("{} {} {}", noun(first.role), relation(first, second), noun(second.role)),
    };
    // A pool is the easiest to change, and then a Service range.
    let fix = match (first.role, second.role) {
        (_, Role::Balancers) => {
            "give load balancers addresses that the network outside routes to the nodes".into()
        }
        (_, Role::Pool) => relocate(plan, second),
        (Role::Pods, Role::Services) if !must_move(plan, first) => relocate(plan, second),
        _ => relocate(plan, first),
    };
    Some(Finding {
        evidence: vec![Evidence::of(first), Evidence::of(second)],
        symptom: Some(symptom),
        fix: Some(fix),
        ..Finding::new(Severity::Error, "overlap", title)
    })
}

/// Nodes are usually part of the network that the cluster is to keep out of.
fn nodes_among_others(plan: &AddressPlan, nodes: &Range, other: &Range) -> Finding {
    let claimed = plan.installer == Some(Installer::OpenShift) && !other.origin.starts_with("--");
    let (severity, symptom) = match claimed {
        true => (
            Severity::Error,
            "the network plugin uses these addresses inside each node, and hides the machines that have them",
        ),
        false => (
            Severity::Warning,
            "none if that is the network that the nodes are in; if it is another, nodes and pods cannot reach the part that is shared",
        ),
    };
    let title = format!("{} {} {}", noun(nodes.role), relation(nodes, other), noun(other.role));
    Finding {
        evidence: vec![Evidence::of(nodes), Evidence::of(other)],
        symptom: Some(symptom.into()),
        fix: Some("if they are two networks, move one of them".into()),
        ..Finding::new(severity, "overlap", title)
    }
}

fn relation(first: &Range, second: &Range) -> &'static str {
    match first.range.prefix_len().cmp(&second.range.prefix_len()) {
        _ if first.observed || second.observed => "overlaps",
        std::cmp::Ordering::Less => "contains",
        std::cmp::Ordering::Equal => "is the same as",
        std::cmp::Ordering::Greater => "lies inside",
    }
}

/// Blocks are handed out in order, so an overlap can stay hidden until the cluster has grown.
fn onset(pods: &Range, other: &Range) -> String {
    let distance = number(other.range.network()).saturating_sub(number(pods.range.network()));
    let block_bits = pods.range.max_prefix_len().saturating_sub(prefix(pods));
    match distance.checked_shr(block_bits.into()).filter(|_| !pods.observed) {
        Some(earlier @ 1..) => {
            format!("all is well until node number {} joins; then", Count(earlier.saturating_add(1)))
        }
        Some(0) => "from the first node on,".into(),
        None => "where the two meet,".into(),
    }
}

/// With what is spoken for in every network, or in many.
fn with_the_world(plan: &AddressPlan, range: &Range) -> Option<Finding> {
    if !matches!(range.role, Role::Pods | Role::Pool | Role::Services) {
        return None;
    }
    let meets = |other| overlap(range.range, other);
    let (severity, code, what, symptom, other) =
        if let Some(&(other, kind)) = RESERVED.iter().find(|(other, _)| meets(*other)) {
            let symptom =
                "hosts and routers give these addresses a meaning of their own, and do not deliver them";
            (
                Severity::Error,
                "reserved",
                format!("{kind} addresses"),
                symptom,
                Some(Evidence::new("reserved", other, kind)),
            )
        } else if space::is_public(range.range) {
            let symptom =
                "unless they are yours, whatever the internet has there is out of reach for pods and nodes";
            (Severity::Warning, "public", "public addresses".into(), symptom, None)
        } else if plan.installer == Some(Installer::Kind)
            && meets(DOCKER[1])
            && plan.of(Role::Nodes).next().is_none()
        {
            let symptom = "pods or Services get the addresses of kind's nodes, which then lose each other";
            let network = Evidence::new("nodes", DOCKER[1], "Docker's usual choice for kind");
            (Severity::Warning, "docker", "kind's Docker network".into(), symptom, Some(network))
        } else if meets(DOCKER[0]) && !plan.of(Role::Avoid).any(|avoided| overlap(avoided.range, DOCKER[0])) {
            let symptom = "a node that also runs Docker routes these addresses to docker0";
            (
                Severity::Warning,
                "docker",
                "Docker's bridge".into(),
                symptom,
                Some(Evidence::new("docker0", DOCKER[0], "Docker's default")),
            )
        } else {
            return None;
        };
    Some(Finding {
        evidence: [Evidence::of(range)].into_iter().chain(other).collect(),
        symptom: Some(symptom.into()),
        fix: Some(relocate(plan, range)),
        ..Finding::new(severity, code, format_args!("{} overlaps {what}", noun(range.role)))
    })
}

fn between_nodes(usage: &Usage) -> Vec<Finding> {
    let mut blocks: Vec<_> = usage.blocks.iter().collect();
    blocks.sort();
    let (mut findings, mut widest) = (Vec::new(), None);
    for block in blocks {
        let Some(earlier) = widest.filter(|earlier: &&(_, _)| overlap(earlier.0, block.0)) else {
            widest = Some(block);
            continue;
        };
        let evidence = [earlier, block]
            .map(|(range, node)| Evidence::new("podCIDR", range, format_args!("Node {node}")));
        findings.push(Finding {
            evidence: evidence.into(),
            symptom: Some("their pods can have the same addresses; podwire routes neither block".into()),
            fix: Some(format!("drain and delete the Node {}, and let it join again", block.1)),
            ..Finding::new(Severity::Error, "overlap", "the blocks of two nodes overlap")
        });
    }
    findings
}
