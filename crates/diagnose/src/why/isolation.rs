//! Why no rule lets a connection past an isolated pod's gate, and which rule came closest.

use podwire_compile::judge::open_ports;
use podwire_model::gates::Stage;
use podwire_model::labels::{Labels, NAMESPACE_NAME, Selector};
use podwire_model::policy::{Direction, Peer, PodSelection, Policy, Port, Rule};
use podwire_model::{Kind, Protocol};

use super::policy::{Crossing, Party};
use super::{Layer, Step, Walk};
use crate::near;
use crate::words::some_of;

const ANDED: u8 = 0;

impl<'a> Walk<'a> {
    pub(super) fn isolated(&self, layer: Layer, crossing: &Crossing<'a>, stage: &Stage) -> Step {
        let Crossing { direction, pod, passage, peer } = crossing;
        let policies: Vec<_> = stage.policies.iter().filter_map(|reference| self.policy(reference)).collect();
        let rules = policies.iter().flat_map(|&policy| {
            policy.rules(*direction).into_iter().flatten().map(move |rule| (policy, rule))
        });
        let mut misses: Vec<_> = rules
            .filter_map(|(policy, rule)| Some((self.near_miss(crossing, policy, rule)?, policy, rule.index)))
            .collect();
        misses.sort_by_key(|((distance, _), ..)| *distance);
        let tell = |((_, miss), policy, index): &((u8, String), &Policy, usize)| {
            format!("{} {direction}[{index}] {miss}", policy.name.name)
        };
        let names = some_of(policies.iter().map(|policy| &policy.name));
        let mut cause = format!(
            "{} is isolated by NetworkPolicy {names}, and no rule allows {}",
            self.who(pod),
            self.words(crossing)
        );
        let mut evidence: Vec<_> = misses.iter().take(3).map(tell).collect();
        if misses.first().is_some_and(|((distance, _), ..)| *distance == ANDED) {
            cause += "; two selectors are ANDed where OR may be meant";
        }
        if passage.port.is_none() {
            let open =
                open_ports(&self.compiled().tables().policy, *direction, passage.client, passage.server)
                    .ports;
            cause +=
                &if open.is_empty() { String::new() } else { format!("; ping fails, but {open} is allowed") };
            evidence.push("ICMP passes only through a rule without ports".into());
        }
        if let (Party::Node(node, _), Direction::Ingress) = (peer, direction) {
            evidence
                .push(format!("the connection comes through {node}, and has that node's address by then"));
            let keep =
                "with externalTrafficPolicy: Local it would keep the client's, by whichever node it came";
            evidence.extend(self.source.node.is_none().then(|| keep.into()));
        }
        let nearest = misses.first().map(|(_, policy, _)| *policy).or(policies.first().copied());
        Step::broken(layer, cause, self.allow(crossing, None))
            .because(evidence)
            .at(nearest.and_then(|it| self.cluster.origin(Kind::NetworkPolicy, &it.name)))
    }

    /// How a rule fails to match, if it comes close. The lower number is the closer.
    fn near_miss(&self, crossing: &Crossing, policy: &Policy, rule: &Rule) -> Option<(u8, String)> {
        let server = if let (Direction::Egress, Party::Pod(pod)) = (crossing.direction, crossing.peer) {
            pod
        } else {
            crossing.pod
        };
        let has_port = |wanted: Option<(Protocol, u16)>| {
            let matches = |port: &Port, (protocol, number)| match port {
                Port::Range(range) => range.contains(protocol, number),
                Port::Named(named) => server
                    .ports
                    .iter()
                    .any(|it| it.name == named.name && (it.protocol, it.port) == (protocol, number)),
            };
            rule.ports.is_empty()
                || wanted.is_some_and(|wanted| rule.ports.iter().any(|port| matches(port, wanted)))
        };
        let (namespace, labels, address) = match crossing.peer {
            Party::Pod(pod) => {
                (pod.name.namespace.as_str(), Some(pod.labels.clone()), pod.addresses.first().copied())
            }
            Party::ClusterDns => ("kube-system", Some(Labels::from_iter([("k8s-app", "kube-dns")])), None),
            Party::Node(_, address) | Party::Address(address) => ("", None, Some(address)),
        };
        let around = self
            .cluster
            .namespace(namespace)
            .map_or_else(|| Labels::from_iter([(NAMESPACE_NAME, namespace)]), |it| it.labels.clone());
        let has_peer = |peer: &Peer| match peer {
            Peer::Pods(it) => labels
                .as_ref()
                .is_some_and(|labels| it.namespaces.matches(&around) && it.pods.matches(labels)),
            Peer::Block { range, except } => {
                address.is_some_and(|it| range.contains(&it) && !except.iter().any(|hole| hole.contains(&it)))
            }
            Peer::Nodes(_) | Peer::Domain(_) => false,
        };
        if rule.peers.is_empty() || rule.peers.iter().any(has_peer) {
            let port = |port: &Port| match port {
                Port::Range(range) => range.to_string(),
                Port::Named(named) => format!("the port named {}", named.name),
            };
            let untranslated =
                self.dialled.is_some() && self.port != crossing.passage.port && has_port(self.port);
            let hint =
                if untranslated { "; that is the Service's port, and policy sees the pod's" } else { "" };
            return Some((
                1,
                format!("has this peer, but only for {}{hint}", some_of(rule.ports.iter().map(port))),
            ));
        }
        if !has_port(crossing.passage.port) {
            return None;
        }
        if let Some((_, both, half)) =
            labels.as_ref().and_then(|it| near::anded_peer(rule, &policy.name.namespace, &around, it))
        {
            let met = if half == near::Half::Namespace { "first" } else { "second" };
            let text = format!(
                "wants the namespace {} AND the pod {}, and only the {met} holds; a dash before podSelector would make it OR",
                both.namespaces, both.pods
            );
            return Some((ANDED, text));
        }
        let miss = |peer: &Peer| match (peer, &labels) {
            (Peer::Pods(selection), Some(labels)) => {
                selection_miss(selection, policy, (namespace, &around), labels)
            }
            (Peer::Block { except, .. }, _) => Some((
                2,
                format!(
                    "leaves the address out, by its exception {}",
                    except.iter().find(|hole| address.is_some_and(|it| hole.contains(&it)))?
                ),
            )),
            _ => None,
        };
        rule.peers.iter().filter_map(miss).min()
    }
}

fn selection_miss(
    selection: &PodSelection,
    policy: &Policy,
    (namespace, around): (&str, &Labels),
    labels: &Labels,
) -> Option<(u8, String)> {
    let (of_namespace, of_pod) =
        (near::selector_miss(&selection.namespaces, around), near::selector_miss(&selection.pods, labels));
    let distance =
        |misses: &[near::LabelMiss]| if misses.iter().all(near::LabelMiss::is_slip) { 2 } else { 3 };
    match (&of_namespace[..], &of_pod[..]) {
        ([], misses) => {
            Some((distance(misses), format!("has this port, but the peer has {}", near::describe(misses))))
        }
        (_, []) if selection.namespaces == Selector::namespace(policy.name.namespace.clone()) => Some((
            2,
            format!(
                "would match, but without a namespaceSelector it means pods of {}, not of {namespace}",
                policy.name.namespace
            ),
        )),
        (misses, []) => Some((
            distance(misses),
            format!("has this port, but the namespace {namespace} has {}", near::describe(misses)),
        )),
        _ => None,
    }
}
