//! The narrowest policy that lets one connection through. It is an object of its own, so nothing is edited.

use ipnet::IpNet;
use podwire_model::dns::DNS_PORT;
use podwire_model::facts::{Pod, Source};
use podwire_model::labels::{Labels, Selector};
use podwire_model::policy::{Direction, Policy, Tier};
use podwire_model::{Family, Name, Protocol};
use serde_json::{Value, json};

use super::Walk;
use super::policy::{Crossing, Party};
use crate::{Fix, near};

/// Behind every other Admin policy, and still ahead of all NetworkPolicies.
const LAST_PRIORITY: u16 = 1000;
/// More nodes than this are not listed one by one.
const MOST_NODES: usize = 32;
/// For a pod that has no label to be selected by.
const OWN_LABEL: &str = "podwire.io/name";
const MAX_LABEL_BYTES: usize = 63;

impl Walk<'_> {
    /// `denier` is the ClusterNetworkPolicy with a rule against it, which only another can overrule.
    pub(super) fn allow(&self, crossing: &Crossing, denier: Option<&Policy>) -> Fix {
        let mut fix = self.policy_for(crossing, denier);
        let peer = if let Party::Pod(pod) = crossing.peer { Some(pod) } else { None };
        peer.into_iter().chain([crossing.pod]).for_each(|pod| label_if_bare(&mut fix, pod));
        if self.cluster.source == Source::Manifests && matches!(crossing.peer, Party::Node(..)) {
            fix.summary += " (manifests have no nodes' addresses: put in the real ones)";
        }
        fix
    }

    /// The addresses of all nodes, where an outside client may come by any and takes on its address.
    fn entrances(&self, crossing: &Crossing) -> Option<Vec<IpNet>> {
        let Party::Node(_, address) = crossing.peer else { return None };
        let nodes = &self.cluster.nodes;
        let addresses = nodes.iter().filter_map(|node| Family::of(address).first(&node.addresses));
        (self.source.node.is_none() && nodes.len() <= MOST_NODES)
            .then(|| addresses.map(IpNet::from).collect())
    }

    fn policy_for(&self, crossing: &Crossing, denier: Option<&Policy>) -> Fix {
        let Crossing { direction, pod, peer, passage } = crossing;
        let ports = match peer {
            Party::ClusterDns => vec![(Protocol::Udp, DNS_PORT), (Protocol::Tcp, DNS_PORT)],
            _ => passage.port.into_iter().collect(),
        };
        let (field, key) =
            if *direction == Direction::Egress { ("to", "egress") } else { ("from", "ingress") };
        let domain =
            passage.names.last().filter(|_| matches!(peer, Party::Address(it) if it.is_unspecified()));
        let entrances = self.entrances(crossing);
        let other = match (peer, domain) {
            _ if entrances.is_some() => "nodes".into(),
            (_, Some(domain)) => domain.to_string(),
            (Party::Pod(pod), _) => called(pod),
            (Party::ClusterDns, _) => "dns".into(),
            (Party::Node(node, _), _) => node.to_string(),
            (Party::Address(address), _) => address.to_string(),
        };
        let port =
            passage.port.filter(|_| !matches!(peer, Party::ClusterDns)).map(|(_, port)| format!("-{port}"));
        let name = object_name(&format!("{}-{field}-{other}{}", called(pod), port.unwrap_or_default()));
        let pods = match peer {
            Party::Pod(pod) => Some((pod.name.namespace.clone(), like(pod))),
            Party::ClusterDns => {
                Some(("kube-system".into(), json!({"matchLabels": {"k8s-app": "kube-dns"}})))
            }
            Party::Node(..) | Party::Address(_) => None,
        };
        let ranges = entrances.unwrap_or_else(|| match peer {
            Party::Node(_, address) | Party::Address(address) => vec![IpNet::from(*address)],
            _ => Vec::new(),
        });
        let (own, verb) = (called(pod), if *direction == Direction::Egress { "send" } else { "accept" });
        let summary = match (peer, passage.port) {
            (Party::ClusterDns, _) => format!("let {own} reach cluster DNS"),
            (Party::Node(..), Some((protocol, port))) if self.source.node.is_none() => format!(
                "let {own} accept {port}/{protocol} from {other}, which admits every outside client that comes that way"
            ),
            (_, Some((protocol, port))) => format!("let {own} {verb} {port}/{protocol} {field} {other}"),
            (_, None) => format!("let {own} {verb} ping {field} {other}, which opens every port as well"),
        };

        if denier.is_none() && domain.is_none() {
            let peers = match pods {
                Some((namespace, pods)) if namespace == pod.name.namespace => {
                    vec![json!({"podSelector": pods})]
                }
                Some((namespace, pods)) => vec![selection(&namespace, pods)],
                None => ranges.iter().map(|range| json!({"ipBlock": {"cidr": range}})).collect(),
            };
            let mut rule = json!({field: peers});
            if !ports.is_empty() {
                rule["ports"] = ports
                    .iter()
                    .map(|(protocol, port)| json!({"port": port, "protocol": protocol}))
                    .collect();
            }
            let kind = if *direction == Direction::Egress { "Egress" } else { "Ingress" };
            let manifest = json!({
                "apiVersion": "networking.k8s.io/v1",
                "kind": "NetworkPolicy",
                "metadata": {"name": name, "namespace": pod.name.namespace},
                "spec": {"podSelector": like(pod), "policyTypes": [kind], key: [rule]},
            });
            return Fix::manifest(summary, manifest);
        }

        let peer = match (pods, domain) {
            (Some((namespace, pods)), _) => json!({"pods": selection(&namespace, pods)}),
            (_, Some(domain)) => json!({"domainNames": [domain]}),
            _ if *direction == Direction::Egress => json!({"networks": ranges}),
            _ => return Fix::words("narrow the rule that denies it"),
        };
        let mut rule = json!({"action": "Accept", field: [peer]});
        if !ports.is_empty() {
            let port = |(protocol, port): &(Protocol, u16)| {
                let ports = json!({"destinationPort": {"number": port}});
                json!({protocol.lowercase(): ports})
            };
            rule["protocols"] = ports.iter().map(port).collect();
        }
        let (tier, priority) =
            denier.map_or((Tier::Admin, LAST_PRIORITY), |it| (it.tier, it.priority.saturating_sub(1)));
        // Between equal priorities the name decides.
        let first = if denier.is_some_and(|denier| denier.priority == 0) { "0-" } else { "" };
        let manifest = json!({
            "apiVersion": "policy.networking.k8s.io/v1alpha2",
            "kind": "ClusterNetworkPolicy",
            "metadata": {"name": object_name(&format!("{first}{}-{name}", pod.name.namespace))},
            "spec": {
                "tier": tier,
                "priority": priority,
                "subject": {"pods": selection(&pod.name.namespace, like(pod))},
                key: [rule],
            },
        });
        Fix::manifest(format_args!("as the cluster's administrator, {summary}"), manifest)
    }
}

/// Adds to a fix that selects the pod what gives the pod a label, if it has none.
pub(super) fn label_if_bare(fix: &mut Fix, pod: &Pod) {
    if near::lasting(&pod.labels).is_empty() {
        let patch = json!({"metadata": {"labels": labels(pod)}});
        let summary = format!("give {} the label {}", pod.workload, near::selector_of(&labels(pod)));
        let labelling = match pod.workload.kind.as_str() {
            "Pod" => Fix::patch(summary, "pod", &pod.name, patch),
            _ => Fix::patch_template(summary, pod, patch),
        };
        fix.summary = format!("{}, and {}", labelling.summary, fix.summary);
        fix.commands.extend(labelling.commands);
    }
}

/// Bare pods with the same labels are one to a policy, and so get one name.
fn called(pod: &Pod) -> String {
    let labels = near::lasting(&pod.labels);
    match labels.iter().map(|(_, value)| value.as_str()).collect::<Vec<_>>().join("-") {
        values if pod.workload.kind == "Pod" && (1..=40).contains(&values.len()) => values,
        _ => pod.workload.name.to_string(),
    }
}

/// Selects the pod and its successors.
pub(super) fn like(pod: &Pod) -> Value {
    near::selector_json(&near::selector_of(&labels(pod)))
}

/// Never empty, since a selector without labels would open or isolate the whole namespace.
fn labels(pod: &Pod) -> Labels {
    let lasting = near::lasting(&pod.labels);
    if !lasting.is_empty() {
        return lasting;
    }
    let name: String = pod.workload.name.chars().take(MAX_LABEL_BYTES).collect();
    Labels::from_iter([(OWN_LABEL, name.trim_end_matches(['-', '.']))])
}

pub(super) fn selection(namespace: &Name, pods: Value) -> Value {
    let namespaces = near::selector_json(&Selector::namespace(namespace.clone()));
    json!({"namespaceSelector": namespaces, "podSelector": pods})
}

pub(super) fn object_name(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name: String = words.collect::<Vec<_>>().join("-").chars().take(253).collect();
    name.trim_end_matches('-').to_ascii_lowercase()
}
