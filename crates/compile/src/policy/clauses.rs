//! A policy's rules as clauses, each of which is one rule in the kernel.

use std::sync::Arc;

use podwire_model::gates::{Clause, Id, Peers, Ports, RuleRef};
use podwire_model::policy::{Direction, Peer, PodSelection, Policy, Port, Rule};
use podwire_model::ports::PortSet;

use super::digest::digest;
use super::groups::GroupDefinition;

/// One direction of one policy, with the definitions of all that its clauses name.
#[derive(Debug, Default)]
pub(super) struct Lowered {
    pub clauses: Vec<Clause>,
    pub groups: Vec<(Id, GroupDefinition)>,
    pub blocks: Vec<(Id, Vec<Peer>)>,
}

impl Lowered {
    pub fn new(policy: &Policy, direction: Direction) -> Lowered {
        let mut lowered = Lowered::default();
        for rule in policy.rules(direction).unwrap_or_default() {
            let (index, name) = (rule.index, rule.name.clone());
            let reference = Arc::new(RuleRef { policy: policy.reference(), direction, index, name });
            for (peers, selection) in lowered.peers(rule) {
                for ports in lowered.ports(rule, direction, selection) {
                    let (rule, effect) = (reference.clone(), rule.effect);
                    lowered.clauses.push(Clause { rule, effect, peers: peers.clone(), ports });
                }
            }
        }
        lowered
    }

    fn peers<'a>(&mut self, rule: &'a Rule) -> Vec<(Peers, Option<&'a PodSelection>)> {
        let (mut peers, mut addresses) = (Vec::new(), Vec::new());
        for peer in &rule.peers {
            match peer {
                Peer::Pods(selection) => {
                    let group = GroupDefinition { selection: selection.clone(), port: None, local: false };
                    peers.push((Peers::Group(self.group(group)), Some(selection)));
                }
                Peer::Domain(pattern) => peers.push((Peers::Domain(pattern.clone()), None)),
                Peer::Block { .. } | Peer::Nodes(_) => addresses.push(peer.clone()),
            }
        }
        if !addresses.is_empty() {
            addresses.sort_unstable();
            let id = digest(&addresses);
            self.blocks.push((id, addresses));
            peers.push((Peers::Block(id), None));
        }
        if peers.is_empty() { vec![(Peers::Anyone, None)] } else { peers }
    }

    /// A name is looked up on the server: at ingress a pod of this node, at egress one of `peers`.
    fn ports(&mut self, rule: &Rule, direction: Direction, peers: Option<&PodSelection>) -> Vec<Ports> {
        let (mut ports, mut numbers) = (Vec::new(), Vec::new());
        let local = direction == Direction::Ingress;
        for port in &rule.ports {
            match port {
                Port::Range(range) => numbers.push(*range),
                Port::Named(name) => {
                    let selection = peers.filter(|_| !local).cloned().unwrap_or_default();
                    let group = GroupDefinition { selection, port: Some(name.clone()), local };
                    ports.push(Ports::Named(self.group(group)));
                }
            }
        }
        let numbers = PortSet::from_iter(numbers);
        if !numbers.is_empty() {
            ports.push(Ports::Numbers(digest(&numbers), numbers));
        }
        if ports.is_empty() { vec![Ports::Any] } else { ports }
    }

    fn group(&mut self, definition: GroupDefinition) -> Id {
        let id = digest(&definition);
        self.groups.push((id, definition));
        id
    }
}
