//! The narrowest policy that lets one connection through. It is an object of its own, so nothing is edited.

use ipnet::IpNet;
use podwire_model::dns::DNS_PORT;
use podwire_model::facts::Pod;
use podwire_model::labels::Selector;
use podwire_model::policy::{Direction, Policy, Tier};
use podwire_model::{Name, Protocol};
use serde_json::{Value, json};

use super::Walk;
use super::policy::{Crossing, Party};
use crate::{Fix, near};

/// Behind every other Admin policy, and still ahead of all NetworkPolicies.
const LAST_PRIORITY: u16 = 1000;

impl Walk<'_> {
    /// `denier` is the ClusterNetworkPolicy with a rule against it, which only another can overrule.
    pub(super) fn allow(&self, crossing: &Crossing, denier: Option<&Policy>) -> Fix {
        let Crossing { direction, pod, peer, passage } = crossing;
        let ports = match peer {
            Party::ClusterDns => vec![(Protocol::Udp, DNS_PORT), (Protocol::Tcp, DNS_PORT)],
            _ => passage.port.into_iter().collect(),
        };
        let (field, key) =
            if *direction == Direction::Egress { ("to", "egress") } else { ("from", "ingress") };
        let domain =
            passage.names.last().filter(|_| matches!(peer, Party::Address(it) if it.is_unspecified()));
        let other = match (peer, domain) {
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
        let range = match peer {
            Party::Node(_, address) | Party::Address(address) => json!(IpNet::from(*address)),
            _ => Value::Null,
        };
        let (own, verb) = (called(pod), if *direction == Direction::Egress { "send" } else { "accept" });
        let summary = match (peer, passage.port) {
            (Party::ClusterDns, _) => format!("let {own} reach cluster DNS"),
            (_, Some((protocol, port))) => format!("let {own} {verb} {port}/{protocol} {field} {other}"),
            (_, None) => format!("let {own} {verb} ping {field} {other}, which opens every port as well"),
        };

        if denier.is_none() && domain.is_none() {
            let peer = match pods {
                Some((namespace, pods)) if namespace == pod.name.namespace => json!({"podSelector": pods}),
                Some((namespace, pods)) => selection(&namespace, pods),
                None => json!({"ipBlock": {"cidr": range}}),
            };
            let mut rule = json!({field: [peer]});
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
            _ if *direction == Direction::Egress => json!({"networks": [range]}),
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

/// Bare pods with the same labels are one to a policy, and so get one name.
fn called(pod: &Pod) -> String {
    let labels = near::lasting(&pod.labels);
    match labels.iter().map(|(_, value)| value.as_str()).collect::<Vec<_>>().join("-") {
        values if pod.workload.kind == "Pod" && (1..=40).contains(&values.len()) => values,
        _ => pod.workload.name.to_string(),
    }
}

/// Selects the pod and its successors.
fn like(pod: &Pod) -> Value {
    near::selector_json(&near::selector_of(&near::lasting(&pod.labels)))
}

fn selection(namespace: &Name, pods: Value) -> Value {
    let namespaces = near::selector_json(&Selector::namespace(namespace.clone()));
    json!({"namespaceSelector": namespaces, "podSelector": pods})
}

fn object_name(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name: String = words.collect::<Vec<_>>().join("-").chars().take(253).collect();
    name.trim_end_matches('-').to_ascii_lowercase()
}
