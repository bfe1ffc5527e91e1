//! What a reader must know to trust the answer.

use ipnet::IpNet;
use podwire_model::facts::Facts;
use podwire_model::labels::NAMESPACE_NAME;
use podwire_model::policy::{AUDIT_LABEL, Peer, Policy};
use podwire_model::{Kind, Printable};

use super::Options;

/// Each is printable.
pub fn caveats(facts: &Facts, options: Options) -> Vec<String> {
    let mut notes = Vec::new();
    for problem in &facts.problems {
        if matches!(problem.object.kind, Kind::NetworkPolicy | Kind::ClusterNetworkPolicy | Kind::Pod) {
            let origin = facts.origin(problem.object.kind, &problem.object.name);
            notes.push(origin.map_or(problem.to_string(), |origin| format!("{origin}: {problem}")));
        }
    }
    for gap in &facts.gaps {
        let consequence = match gap.kind.as_str() {
            "Pod" | "NetworkPolicy" if !gap.known_in.is_empty() => {
                format!("only {} is shown", Printable(&gap.known_in.join(", ")))
            }
            "ClusterNetworkPolicy" => "a ClusterNetworkPolicy may overrule all of this".into(),
            "Namespace" if facts.policies.iter().any(asks_namespace_labels) => {
                "namespaces count as having no labels".into()
            }
            _ => continue,
        };
        notes.push(format!("{consequence}: {}", gap.cause));
    }
    notes.extend(unenforced(facts).filter(|_| !options.as_enforced && !facts.policies.is_empty()));
    notes.extend(hangs_on_invented_addresses(facts));
    notes
}

fn asks_namespace_labels(policy: &Policy) -> bool {
    let of_peers =
        policy.peers().filter_map(|peer| if let Peer::Pods(pods) = peer { Some(pods) } else { None });
    let mut requirements = of_peers.chain([&policy.subject]).flat_map(|pods| pods.namespaces.requirements());
    requirements.any(|requirement| requirement.key != NAMESPACE_NAME)
}

fn unenforced(facts: &Facts) -> Option<String> {
    let audited = facts.namespaces.iter().filter(|it| it.labels.get(AUDIT_LABEL.0) == Some(AUDIT_LABEL.1));
    let audited: Vec<&str> = audited.map(|namespace| namespace.name.as_str()).collect();
    let state = match facts.settings.as_ref().map(|settings| &settings.policy) {
        Some(policy) if !policy.enabled => "podwire enforces no policy (policy.enabled is false)".into(),
        Some(policy) if policy.audit => "the cluster is in audit mode".into(),
        _ if audited.is_empty() => return None,
        _ => format!("audit mode is on in {}", Printable(&audited.join(", "))),
    };
    Some(format!("{state}; --as-enforced shows what the policies would allow"))
}

/// A block matches pods too. One that holds all addresses or none of the pods' does so in any cluster.
fn hangs_on_invented_addresses(facts: &Facts) -> Option<String> {
    let invented = || facts.pods.iter().filter(|pod| pod.invented).flat_map(|pod| &pod.addresses);
    let ranges = facts.policies.iter().flat_map(|policy| {
        policy.peers().flat_map(move |peer| match peer {
            Peer::Block { range, except } => except.iter().chain([range]).map(|it| (policy, *it)).collect(),
            _ => Vec::<(&Policy, IpNet)>::new(),
        })
    });
    ranges.filter(|(_, range)| range.prefix_len() > 0).find_map(|(policy, range)| {
        let address = invented().find(|address| range.contains(*address))?;
        Some(format!(
            "{range} in {} holds invented pod addresses, such as {address}; \
             if your pods' addresses lie elsewhere, ask the cluster or a dump of it",
            policy.reference()
        ))
    })
}
