//! Policies that nothing enforces, and those that cannot mean what they say.

use std::collections::HashMap;

use podwire_model::Kind;
use podwire_model::facts::Pod;
use podwire_model::labels::Selector;
use podwire_model::policy::{AUDIT_LABEL, Direction, Peer, PodSelection, Policy, Rule, Tier};
use serde_json::json;

use super::casebook::Casebook;
use super::enforcer::Enforcer;
use super::{Fault, Finding, Layer, Patient};
use crate::words::counted;
use crate::{Fix, near};

const BOTH: [Layer; 2] = [Layer::EgressPolicy, Layer::IngressPolicy];
/// Of selectors with pods and namespaces, in the search for peers that match nothing.
const MOST_COMPARISONS: usize = 5_000_000;

pub fn check(patient: &Patient, book: &mut Casebook) {
    if !patient.has_cluster || patient.policies.is_empty() && !patient.knows("NetworkPolicy", "") {
        return;
    }
    for (layer, direction) in BOTH.into_iter().zip(Direction::BOTH) {
        let count = patient.policies.iter().filter(|policy| policy.rules(direction).is_some()).count();
        book.checked(layer, counted(count, "policy"));
    }
    if !patient.policies.is_empty() {
        enforcement(patient, book);
    }
    let mut search = Search { patient, room: MOST_COMPARISONS, known: HashMap::new() };
    for policy in patient.policies.iter().filter(|policy| policy.tier == Tier::Namespace) {
        for direction in Direction::BOTH {
            policy
                .rules(direction)
                .into_iter()
                .flatten()
                .for_each(|rule| search.anded(book, policy, direction, rule));
        }
    }
    if search.room == 0 {
        book.unchecked(
            &BOTH,
            "whether every peer of every rule matches a pod",
            "there are too many; `podwire reach` shows who may connect",
        );
    }
}

fn enforcement(patient: &Patient, book: &mut Casebook) {
    let all = |finding: Finding| {
        patient
            .policies
            .iter()
            .map(Policy::reference)
            .fold(finding, |finding, it| finding.at(it.kind, it.name))
    };
    match &patient.enforcer {
        Enforcer::Nobody(evidence) => {
            let fix = match patient.has_podwire {
                true => Fix::helm("have podwire enforce them", "policy.enabled=true"),
                false => Fix::words(
                    "use a network plugin that enforces NetworkPolicy, or add an enforcer such as kube-network-policies",
                ),
            };
            let cause = "nothing enforces the cluster's policies, so all traffic passes";
            book.add(all(Finding::error(Fault::PolicyUnenforced, cause, fix).seen(evidence)));
        }
        Enforcer::Podwire if patient.settings_or_default().policy.audit => {
            let fix = Fix::helm(
                "once `podwire flows` shows nothing that you need, end the audit",
                "policy.audit=false",
            );
            let cause = "the cluster is in audit mode, so what policies deny is reported and passes";
            book.add(all(Finding::warning(Fault::PolicyUnenforced, cause, fix)
                .seen("podwire runs with policy.audit=true")));
        }
        Enforcer::Podwire => {
            let (key, value) = AUDIT_LABEL;
            for namespace in
                patient.namespaces.iter().filter(|namespace| namespace.labels.get(key) == Some(value))
            {
                let summary = "once `podwire flows` shows nothing that you need, end the audit";
                let fix = Fix::command(
                    summary,
                    ["kubectl", "label", "namespace", &namespace.name, &format!("{key}-")],
                );
                let cause = format!(
                    "the namespace {} is in audit mode, so what its policies deny passes",
                    namespace.name
                );
                let finding =
                    Finding::warning(Fault::PolicyUnenforced, cause, fix).at("Namespace", &namespace.name);
                book.add(finding.seen(format_args!("it has the label {key}={value}")));
            }
        }
        Enforcer::Another => {}
        Enforcer::Unknown => book.unchecked(
            &BOTH,
            "whether anything enforces the policies",
            "no enforcer that podwire knows of is in view",
        ),
    }
}

struct Search<'a> {
    patient: &'a Patient<'a>,
    room: usize,
    /// For each peer, some namespace that it selects, if it selects no pod.
    known: HashMap<&'a PodSelection, Option<&'a str>>,
}

impl<'a> Search<'a> {
    fn finds_pod(&mut self, namespace: &str, selector: &Selector) -> Option<&'a Pod> {
        let pods = self.patient.kinds_of_pod(namespace);
        self.room = self.room.saturating_sub(pods.len());
        pods.iter().copied().find(|pod| selector.matches(&pod.labels))
    }

    fn barren_namespace(&mut self, peer: &'a PodSelection) -> Option<&'a str> {
        if let Some(&known) = self.known.get(peer) {
            return known;
        }
        let namespaces = &self.patient.cluster.namespaces;
        self.room = self.room.saturating_sub(namespaces.len());
        let selected: Vec<&str> = namespaces
            .iter()
            .filter(|it| peer.namespaces.matches(&it.labels))
            .map(|it| it.name.as_str())
            .collect();
        let barren = selected
            .iter()
            .all(|name| self.patient.knows("Pod", name) && self.finds_pod(name, &peer.pods).is_none());
        *self.known.entry(peer).or_insert(selected.first().copied().filter(|_| barren))
    }

    /// Two selectors in one peer that together match no pod, while each alone would match some.
    fn anded(&mut self, book: &mut Casebook, policy: &'a Policy, direction: Direction, rule: &'a Rule) {
        let home = &policy.name.namespace;
        for (at, peer) in rule.peers.iter().enumerate() {
            let Peer::Pods(both) = peer else { continue };
            let is_two = both.namespaces != Selector::namespace(home.clone())
                && [&both.namespaces, &both.pods].iter().all(|it| !it.requirements().is_empty());
            if !is_two || self.room == 0 {
                continue;
            }
            let Some(namespace) = self.barren_namespace(both) else { continue };
            let Some(neighbour) = self.finds_pod(home, &both.pods) else { continue };
            let (list, layer) = if direction == Direction::Ingress {
                ("from", Layer::IngressPolicy)
            } else {
                ("to", Layer::EgressPolicy)
            };
            let path = format!("/spec/{direction}/{}/{list}", rule.index);
            let patch = json!([
                {"op": "add", "path": format!("{path}/{at}/podSelector"), "value": {}},
                {"op": "add", "path": format!("{path}/-"), "value": {"podSelector": near::selector_json(&both.pods)}},
            ]);
            let fix = Fix::patch(
                "if either was meant, make them two peers; in YAML, that is a dash before podSelector",
                "networkpolicy",
                &policy.name,
                patch,
            );
            let cause = format!(
                "in NetworkPolicy {}, {direction}[{}] has a peer whose two selectors are ANDed, and match no pod",
                policy.name, rule.index
            );
            let finding = Finding::warning(Fault::SelectorsAnded, cause, fix)
                .at("NetworkPolicy", &policy.name)
                .seen(format_args!(
                    "the namespace {namespace} has {}, but no pod with {}",
                    both.namespaces, both.pods
                ))
                .seen(format_args!(
                    "{} has {}, and is in the policy's own namespace",
                    neighbour.workload, both.pods
                ))
                .seen_all(self.patient.written_at(Kind::NetworkPolicy, &policy.name));
            book.add(Finding { layer, ..finding });
        }
    }
}
