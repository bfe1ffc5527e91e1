//! A pod's gates as elements of a few maps, which lead to one chain for each distinct stage.

use std::net::IpAddr;

use podwire_model::dns::DNS_PORT;
use podwire_model::flow::Sighting;
use podwire_model::gates::{Block, Clause, Id, Member, Outcome, Peers, Ports, Stage, Subject};
use podwire_model::policy::{Direction, Effect, Tier};
use podwire_model::ports::{PortRange, PortSet};
use podwire_model::{Family, Name, Protocol};

use super::domains;
use super::judgement::{ISOLATED, LOOKUPS, View};
use super::shared::{Shared, Uses, plain};
use crate::nft::Field::*;
use crate::nft::{Chain, Contents, Elements, Rule, Set, Tuple, Type, Value, Verdict, ct};

/// Adds the elements for the pod at `address` to `contents`, and tells `uses` of all that they need.
pub(super) fn expand(address: IpAddr, subject: &Subject, contents: &mut Contents, uses: Uses) {
    let (family, pod) = (Family::of(address), || Tuple::default().address(address));
    for view in View::ALL {
        let gate = subject.gate(view.direction);
        let chains = gate.stages().map(|stage| StageChain { family, view, stage }.share(uses));
        let held = subject.held.then(|| denial(view.direction, false).label().into());
        for (map, chain) in [view.name(), view.after_admin()].into_iter().zip(held.into_iter().chain(chains))
        {
            contents.insert(map, pod(), Value::Verdict(Verdict::Goto(chain)));
        }
    }
    if subject.held || subject.stages().any(|stage| !stage.audit) {
        contents.insert(ISOLATED, pod(), Value::None);
    }
    for &(server, protocol, outcome) in subject.lookups.iter().filter(|it| Family::of(it.0) == family) {
        let verdict = match outcome {
            Outcome::Allowed => Verdict::Return,
            _ => Verdict::Goto(denial(Direction::Egress, outcome == Outcome::Audited).label().into()),
        };
        let query = pod().address(server).protocol(protocol.number()).port(DNS_PORT);
        contents.insert(LOOKUPS, query, Value::Verdict(verdict));
    }
}

/// Without `with_set`, the members are a change to a set that is there.
pub(super) fn add_group<'a>(
    contents: &mut Contents,
    family: Family,
    (id, of_ports): (Id, bool),
    with_set: bool,
    members: impl IntoIterator<Item = &'a Member>,
) {
    let name = if of_ports { named_port_set(id) } else { pod_set(id) };
    if with_set {
        let key = [Type::Address(family), Type::Protocol, Type::Port];
        contents.sets.insert(name.clone(), Set::of(if of_ports { &key } else { &key[..1] }));
    }
    let keys = members.into_iter().filter(|member| Family::of(member.address) == family).map(|member| {
        let address = Tuple::default().address(member.address);
        member
            .port
            .into_iter()
            .fold(address, |key, (protocol, port)| key.protocol(protocol.number()).port(port))
    });
    contents.elements.insert(name, keys.map(|key| (key.into(), Value::None)).collect());
}

pub(super) fn add_block(contents: &mut Contents, family: Family, id: Id, block: &Block) {
    contents.sets.insert(block_set(id), Set::ranges(family));
    let spans = block.spans.iter().copied().filter(|&(first, _)| Family::of(first) == family);
    contents.insert_spans(block_set(id), spans);
}

fn pod_set(id: Id) -> Name {
    format!("pods/{id}").into()
}

fn named_port_set(id: Id) -> Name {
    format!("named_port/{id}").into()
}

fn block_set(id: Id) -> Name {
    format!("block/{id}").into()
}

fn port_set(id: Id) -> Name {
    format!("ports/{id}").into()
}

fn denial(direction: Direction, audit: bool) -> Sighting {
    match (direction, audit) {
        (Direction::Egress, false) => Sighting::EgressPolicy,
        (Direction::Egress, true) => Sighting::EgressAudit,
        (Direction::Ingress, false) => Sighting::IngressPolicy,
        (Direction::Ingress, true) => Sighting::IngressAudit,
    }
}

struct StageChain<'a> {
    family: Family,
    view: View,
    stage: &'a Stage,
}

impl StageChain<'_> {
    fn share(&self, uses: Uses) -> Name {
        for clause in self.clauses() {
            if let Peers::Domain(pattern) = &clause.peers {
                domains::sets(self.family, pattern)
                    .into_iter()
                    .for_each(|(name, set)| uses(Shared::Set(name, set)));
            }
            if let Ports::Numbers(id, ports) = &clause.ports
                && ports.ranges().len() > 1
            {
                let set = Set::tuple_ranges(&[Type::Protocol, Type::Port]);
                uses(Shared::FixedSet(port_set(*id), set, &|| port_elements(ports)));
            }
        }
        let owner = match (self.stage.tier, self.stage.policies.first()) {
            (Tier::Namespace, Some(policy)) => plain(&policy.name.namespace),
            (tier, _) => format!("{tier:?}"),
        };
        let name = Name::from(format!("{}/{owner}/{}", self.view.name(), self.stage.id));
        uses(Shared::Chain(name.clone(), &|| self.build()));
        name
    }

    /// Only TCP is ever picked up in mid-stream.
    fn clauses(&self) -> impl Iterator<Item = &Clause> {
        self.stage.clauses.iter().filter(|clause| match &clause.ports {
            Ports::Numbers(_, ports) if self.view.reversed => {
                ports.ranges().iter().any(|range| range.protocol == Protocol::Tcp)
            }
            _ => true,
        })
    }

    fn build(&self) -> Chain {
        let rules = self.clauses().flat_map(|clause| {
            self.match_peers(&clause.peers).into_iter().map(|rule| {
                let rule = self.decide(self.match_ports(rule, &clause.ports), clause.effect);
                rule.comment(&clause.rule.to_string())
            })
        });
        let otherwise = match self.stage.tier {
            Tier::Admin => Some(self.decide(Rule::new(self.family), Effect::Pass)),
            Tier::Namespace => {
                let names: Vec<_> =
                    self.stage.policies.iter().map(|policy| policy.name.to_string()).collect();
                let deny = self.decide(Rule::new(self.family), Effect::Deny);
                Some(deny.comment(&format!("isolated by {}", names.join(", "))))
            }
            Tier::Baseline => None,
        };
        Chain::regular(rules.chain(otherwise))
    }

    fn match_peers(&self, peers: &Peers) -> Vec<Rule> {
        let (rule, view) = (|| Rule::new(self.family), self.view);
        match peers {
            Peers::Anyone => vec![rule()],
            Peers::Group(id) => vec![rule().in_set(&[view.peer()], &pod_set(*id))],
            Peers::Block(id) => vec![rule().in_set(&[view.peer()], &block_set(*id))],
            Peers::Unlisted { ranges, pods } => {
                vec![
                    rule()
                        .in_set(&[view.peer()], &block_set(*ranges))
                        .not_in_set(&[view.peer()], &pod_set(*pods)),
                ]
            }
            Peers::Domain(pattern) => {
                let (pair, open) = ([view.client(), view.server()], rule().has_bits(CtStatus, ct::CONFIRMED));
                vec![
                    rule().in_set(&pair, &domains::resolved(pattern)),
                    open.in_set(&pair, &domains::remembered(pattern)),
                ]
            }
        }
    }

    fn match_ports(&self, rule: Rule, ports: &Ports) -> Rule {
        let port = self.view.port();
        match ports {
            Ports::Any => rule,
            Ports::Named(id) => rule.in_set(&[self.view.server(), CtProtocol, port], &named_port_set(*id)),
            Ports::Numbers(id, ports) => match *ports.ranges() {
                [PortRange { protocol, first, last }] => {
                    rule.is(CtProtocol, protocol.number().into()).between(port, first.into(), last.into())
                }
                _ => rule.in_set(&[CtProtocol, port], &port_set(*id)),
            },
        }
    }

    fn decide(&self, rule: Rule, effect: Effect) -> Rule {
        match effect {
            Effect::Deny => rule.report(denial(self.view.direction, self.stage.audit)),
            Effect::Pass if self.stage.tier == Tier::Admin => rule.goto(self.view.after_admin()),
            Effect::Accept | Effect::Pass => rule.back(),
        }
    }
}

fn port_elements(ports: &PortSet) -> Elements {
    let end = |range: &PortRange, port| Tuple::default().protocol(range.protocol.number()).port(port);
    ports
        .ranges()
        .iter()
        .map(|range| (end(range, range.first).through(end(range, range.last)), Value::None))
        .collect()
}
