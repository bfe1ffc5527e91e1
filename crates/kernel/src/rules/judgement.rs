//! The fixed rules that lead a connection to its pods' gates, and stamp it once it has passed them.
//!
//! A gate's chain returns for a connection that it allows. All of this hangs from one base chain per hook,
//! so the rules that judge a packet and the epoch that they stamp come from the same transaction.

use podwire_model::flow::Sighting;
use podwire_model::host::POD_LINK_GROUP;
use podwire_model::policy::Direction;
use podwire_model::{Family, Name, Protocol};

use super::skeleton::{HAIRPINS, PODS};
use super::{EPOCH_MASK, Layout, PICKED_UP_MARK, epoch_stamp};
use crate::nft::Field::{self, *};
use crate::nft::{Chain, Contents, Rule, Set, Tuple, Type, Value, ct};
use crate::packet::{ACK, SYN};

/// Holds the epoch, for the next agent to read.
pub(super) const EPOCH: &str = "epoch";
/// The pods for which a packet must belong to a connection.
pub(super) const ISOLATED: &str = "isolated";
/// What becomes of each selected pod's queries to the cluster's DNS.
pub(super) const LOOKUPS: &str = "lookups";
pub(super) const JUDGE: &str = "judge";
pub(super) const RELATED: &str = "related_from_pod";
pub(super) const TO_NODE: &str = "pod_to_node";
pub(super) const FROM_NODE: &str = "node_to_pod";

/// One direction of policy, with one idea of which end is the client.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct View {
    pub direction: Direction,
    /// Conntrack takes whoever it hears first for the client, so a connection that it picked up in
    /// mid-stream must be allowed both ways round.
    pub reversed: bool,
}

impl View {
    pub const EGRESS: View = View { direction: Direction::Egress, reversed: false };
    pub const INGRESS: View = View { direction: Direction::Ingress, reversed: false };
    const REVERSED_EGRESS: View = View { direction: Direction::Egress, reversed: true };
    const REVERSED_INGRESS: View = View { direction: Direction::Ingress, reversed: true };
    pub const ALL: [View; 4] = [View::EGRESS, View::INGRESS, View::REVERSED_EGRESS, View::REVERSED_INGRESS];

    /// Of the map from a pod to the first stage of its gate, and of the chain that asks that map.
    pub fn name(self) -> &'static str {
        self.names().0
    }

    /// The same for the stage that follows the Admin tier.
    pub fn after_admin(self) -> &'static str {
        self.names().1
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            View::EGRESS => ("egress", "egress_after_admin"),
            View::INGRESS => ("ingress", "ingress_after_admin"),
            View::REVERSED_EGRESS => ("reversed_egress", "reversed_egress_after_admin"),
            View::REVERSED_INGRESS => ("reversed_ingress", "reversed_ingress_after_admin"),
        }
    }

    pub fn client(self) -> Field {
        if self.reversed { CtServer } else { CtClient }
    }

    pub fn server(self) -> Field {
        if self.reversed { CtClient } else { CtServer }
    }

    pub fn port(self) -> Field {
        if self.reversed { CtClientPort } else { CtServerPort }
    }

    pub fn peer(self) -> Field {
        if self.direction == Direction::Egress { self.server() } else { self.client() }
    }

    fn pod(self) -> Field {
        if self.direction == Direction::Egress { self.client() } else { self.server() }
    }
}

pub(super) fn add(contents: &mut Contents, family: Family, layout: &Layout) {
    let address = Type::Address(family);
    let gates = View::ALL.into_iter().flat_map(|view| [view.name(), view.after_admin()]);
    let sets = gates.map(|name| (name, Set::verdicts(&[address]))).chain([
        (EPOCH, Set::of(&[Type::Number])),
        (ISOLATED, Set::of(&[address])),
        (LOOKUPS, Set::verdicts(&[address, address, Type::Protocol, Type::Port])),
    ]);
    contents.sets.extend(sets.map(|(name, set)| (Name::const_new(name), set)));
    contents.insert(EPOCH, Tuple::default().number(epoch_stamp(layout.epoch)), Value::None);
    let chains = gate_chains(family)
        .chain(forwarded(family, layout))
        .chain(with_the_node(family))
        .chain([related(family)]);
    contents.chains.extend(chains.map(|(name, rules)| (Name::const_new(name), Chain::regular(rules))));
}

fn gate_chains(family: Family) -> impl Iterator<Item = (&'static str, Vec<Rule>)> {
    View::ALL.into_iter().flat_map(move |view| {
        let ask = |map| Rule::new(family).vmap(&[view.pod()], map);
        let lookups = (view == View::EGRESS)
            .then(|| Rule::new(family).vmap(&[CtClient, CtDialled, CtProtocol, CtDialledPort], LOOKUPS));
        [
            (view.name(), lookups.into_iter().chain([ask(view.name())]).collect()),
            (view.after_admin(), vec![ask(view.after_admin())]),
        ]
    })
}

fn forwarded(family: Family, layout: &Layout) -> [(&'static str, Vec<Rule>); 3] {
    let rule = || Rule::new(family);
    let judge = vec![
        rule().has_bits(CtState, ct::INVALID | ct::UNTRACKED).goto("no_connection"),
        (rule().has_bits(CtStatus, ct::DNAT).in_set(&[CtClient, CtServer], HAIRPINS).goto("stamp"))
            .comment("a pod always reaches itself"),
        note_pick_up(family),
        rule().jump(View::EGRESS.name()),
        rule().jump(View::INGRESS.name()),
        rule().has_bits(CtMark, PICKED_UP_MARK).jump(View::REVERSED_EGRESS.name()),
        rule().has_bits(CtMark, PICKED_UP_MARK).jump(View::REVERSED_INGRESS.name()),
        rule().goto("stamp"),
    ];
    let judge = if layout.has_gates { judge } else { vec![note_pick_up(family), rule().goto("stamp")] };
    let unknown = rule().is(OifGroup, POD_LINK_GROUP).not_in_set(&[Oif, Daddr], PODS).drop();
    let stamp = vec![
        unknown.comment("a pod is wired before it has gates, and a stamp would outlast that"),
        rule().set_ct_mark(EPOCH_MASK, epoch_stamp(layout.epoch)),
        first_packet(family).report(Sighting::Opened),
    ];
    let no_connection = [(IifGroup, Saddr), (OifGroup, Daddr)].map(|(link, pod)| {
        rule().is(link, POD_LINK_GROUP).in_set(&[pod], ISOLATED).report(Sighting::NoConnection)
    });
    [(JUDGE, judge), ("stamp", stamp), ("no_connection", no_connection.into())]
}

/// These packets are judged one by one. A stamp from here, say on an ICMP error that the node sends about
/// a forwarded connection, would spare that connection its ingress gate.
fn with_the_node(family: Family) -> [(&'static str, Vec<Rule>); 4] {
    let rule = || Rule::new(family);
    let untracked = || rule().has_bits(CtState, ct::INVALID | ct::UNTRACKED);
    let related = rule().has_bits(CtState, ct::RELATED).jump(RELATED);
    let to_node = vec![untracked().goto("untracked_to_node"), related, rule().goto("with_node")];
    let untracked_to_node = vec![
        rule().vmap(&[Saddr, Daddr, L4proto, Dport], LOOKUPS),
        rule().in_set(&[Saddr], ISOLATED).report(Sighting::NoConnection),
    ];
    let from_node = vec![
        rule().has_bits(CtState, ct::NEW).goto("with_node"),
        (rule().has_bits(CtStatus, ct::CONFIRMED).goto("with_node"))
            .comment("the rest are answers of the DNS server, and refusals"),
    ];
    let with_node = vec![
        note_pick_up(family),
        rule().jump(View::EGRESS.name()).comment("no ingress gate keeps a pod's own node out"),
        rule().has_bits(CtMark, PICKED_UP_MARK).jump(View::REVERSED_EGRESS.name()),
        first_packet(family).report(Sighting::Opened),
    ];
    [
        (TO_NODE, to_node),
        ("untracked_to_node", untracked_to_node),
        (FROM_NODE, from_node),
        ("with_node", with_node),
    ]
}

/// An ICMP error shares the verdict of the connection that it quotes, which may be someone else's. The set
/// of hairpins pairs each pod's address with itself, and so can tell whether two addresses are one.
fn related(family: Family) -> (&'static str, Vec<Rule>) {
    let own = [CtClient, CtServer].map(|end| Rule::new(family).in_set(&[Saddr, end], HAIRPINS).back());
    let foreign = Rule::new(family).in_set(&[Saddr], ISOLATED).report(Sighting::NoConnection);
    (RELATED, own.into_iter().chain([foreign.comment("about a connection of others")]).collect())
}

pub(super) fn first_packet(family: Family) -> Rule {
    Rule::new(family).bits_are(CtStatus, ct::CONFIRMED, 0)
}

fn note_pick_up(family: Family) -> Rule {
    let in_mid_stream = first_packet(family).protocol(Protocol::Tcp).tcp_flags_differ(SYN | ACK, SYN);
    in_mid_stream.set_ct_mark(PICKED_UP_MARK, PICKED_UP_MARK).comment("picked up in mid-stream")
}
