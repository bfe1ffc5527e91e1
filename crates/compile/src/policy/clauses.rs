//! A policy's rules as clauses, each of which is one rule in the kernel.

use std::sync::Arc;

use podwire_model::gates::{Clause, Id, Peers, Ports, RuleRef};
use podwire_model::policy::{Direction, Effect, Peer, PodSelection, Policy, Port, Rule};
use podwire_model::ports::PortSet;

use super::blocks::BlockDefinition;
use super::digest::digest;
use super::groups::GroupDefinition;

/// One direction of one policy, with the definitions of all that its clauses name.
#[derive(Debug, Default)]
pub(super) struct Lowered {
    pub clauses: Vec<Clause>,
    pub groups: Vec<(Id, GroupDefinition)>,
    pub blocks: Vec<(Id, BlockDefinition)>,
}

impl Lowered {
    pub fn new(policy: &Policy, direction: Direction) -> Lowered {
        let mut lowered = Lowered::default();
        for rule in policy.rules(direction).unwrap_or_default() {
            let (index, name) = (rule.index, rule.name.clone());
            let reference = Arc::new(RuleRef { policy: policy.reference(), direction, index, name });
            let ports = lowered.ports(rule, direction);
            for peers in lowered.peers(&rule.peers) {
                let clause = |ports: &Ports| Clause {
                    rule: reference.clone(),
                    effect: rule.effect,
                    peers: peers.clone(),
                    ports: ports.clone(),
                };
                lowered.clauses.extend(ports.iter().map(clause));
            }
            lowered.deny_unlisted(rule, reference);
        }
        lowered
    }

    /// A rule that restricts by labels, or by a server's port names, must not miss a pod for being new.
    fn deny_unlisted(&mut self, rule: &Rule, reference: Arc<RuleRef>) {
        let direction = reference.direction;
        let by_labels = rule.peers.iter().any(|peer| matches!(peer, Peer::Pods(_)));
        let by_name =
            direction == Direction::Egress && rule.ports.iter().any(|port| matches!(port, Port::Named(_)));
        if rule.effect == Effect::Accept || !(by_labels || by_name) {
            return;
        }
        let everyone =
            GroupDefinition { selection: PodSelection::default(), ports: Vec::new(), local: false };
        let peers =
            Peers::Unlisted { ranges: self.block(BlockDefinition::PodRanges), pods: self.group(everyone) };
        for ports in if by_name { vec![Ports::Any] } else { self.ports(rule, direction) } {
            self.clauses.push(Clause {
                rule: reference.clone(),
                effect: Effect::Deny,
                peers: peers.clone(),
                ports,
            });
        }
    }

    pub fn peers(&mut self, written: &[Peer]) -> Vec<Peers> {
        let (mut peers, mut addresses) = (Vec::new(), Vec::new());
        for peer in written {
            match peer {
                Peer::Pods(selection) => {
                    let group =
                        GroupDefinition { selection: selection.clone(), ports: Vec::new(), local: false };
                    peers.push(Peers::Group(self.group(group)));
                }
                Peer::Domain(pattern) => peers.push(Peers::Domain(pattern.clone())),
                Peer::Block { .. } | Peer::Nodes(_) => addresses.push(peer.clone()),
            }
        }
        if !addresses.is_empty() {
            addresses.sort_unstable();
            peers.push(Peers::Block(self.block(BlockDefinition::Peers(addresses))));
        }
        if peers.is_empty() { vec![Peers::Anyone] } else { peers }
    }

    /// At most two: all of the rule's names, and all of its numbers.
    fn ports(&mut self, rule: &Rule, direction: Direction) -> Vec<Ports> {
        let (mut ports, mut names, mut numbers) = (Vec::new(), Vec::new(), Vec::new());
        for port in &rule.ports {
            match port {
                Port::Range(range) => numbers.push(*range),
                Port::Named(name) => names.push(name.clone()),
            }
        }
        if !names.is_empty() {
            names.sort_unstable();
            // A name is looked up on the server: at ingress a pod of this node, at egress a peer.
            let local = direction == Direction::Ingress;
            let selection = match &rule.peers[..] {
                [Peer::Pods(only)] if !local => only.clone(),
                _ => PodSelection::default(),
            };
            ports.push(Ports::Named(self.group(GroupDefinition { selection, ports: names, local })));
        }
        let numbers = PortSet::from_iter(numbers);
        if !numbers.is_empty() {
            ports.push(Ports::Numbers(digest(&numbers), numbers));
        }
        if ports.is_empty() { vec![Ports::Any] } else { ports }
    }

    fn block(&mut self, definition: BlockDefinition) -> Id {
        let id = digest(&definition);
        self.blocks.push((id, definition));
        id
    }

    fn group(&mut self, definition: GroupDefinition) -> Id {
        let id = digest(&definition);
        self.groups.push((id, definition));
        id
    }
}
