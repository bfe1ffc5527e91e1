//! What the policy tables say to a connection. The kernel's rules are made from the same tables.
//!
//! Traffic from a pod's own node never meets the pod's ingress gate, so callers do not ask about it.

use std::net::IpAddr;

use podwire_model::dns::DNS_PORT;
use podwire_model::gates::{Clause, Gate, Id, Member, Outcome, Peers, PolicyTables, Ports, RuleRef, Stage};
use podwire_model::policy::{Direction, Effect, Tier};
use podwire_model::ports::{PortRange, PortSet};
use podwire_model::{Name, Protocol};

pub(crate) const DNS_PROTOCOLS: [Protocol; 2] = [Protocol::Udp, Protocol::Tcp];

/// A new connection, after Service translation.
#[derive(Debug, Clone, Copy)]
pub struct Attempt<'a> {
    pub client: IpAddr,
    pub server: IpAddr,
    /// Absent for ICMP and other protocols without ports.
    pub port: Option<(Protocol, u16)>,
    /// What the client looked up to get the server's address, in lower case and without a final dot.
    pub names: &'a [Name],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ruling<'a> {
    pub outcome: Outcome,
    pub cause: Cause<'a>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause<'a> {
    /// Nothing isolates the pod, and no rule decides.
    Open,
    /// A pod always reaches itself.
    Itself,
    /// See [`podwire_model::gates::Subject::held`].
    Held,
    Rule(Effect, &'a RuleRef),
    /// These NetworkPolicies isolate the pod, and none of their rules matches.
    Isolated(&'a Stage),
}

/// What a gate lets through between two addresses.
#[derive(Debug, Default, Clone, PartialEq, Eq, Hash)]
pub struct Openings {
    pub ports: PortSet,
    /// ICMP and other protocols without ports.
    pub portless: bool,
}

/// Asks the client's egress gate, or the server's ingress gate.
pub fn judge<'a>(tables: &'a PolicyTables, direction: Direction, attempt: &Attempt) -> Ruling<'a> {
    let Attempt { client, server, port, names } = *attempt;
    let (own, peer) = ends(direction, client, server);
    let allowed = |cause| Ruling { outcome: Outcome::Allowed, cause };
    let Some(subject) = tables.subjects.get(&own) else { return allowed(Cause::Open) };
    let gate = subject.gate(direction);
    match port {
        _ if client == server => allowed(Cause::Itself),
        _ if subject.held => Ruling { outcome: Outcome::Denied, cause: Cause::Held },
        Some((protocol, DNS_PORT))
            if DNS_PROTOCOLS.contains(&protocol) && tables.dns_addresses.contains(&server) =>
        {
            judge_lookup(tables, gate, protocol)
        }
        _ => pass_through(gate, |clause| {
            has_peer(tables, clause, peer, names)
                && match (&clause.ports, port) {
                    (Ports::Any, _) => true,
                    (_, None) => false,
                    (Ports::Numbers(_, ports), Some((protocol, port))) => ports.contains(protocol, port),
                    (Ports::Named(id), port) => members_at(tables, id, server).any(|it| it.port == port),
                }
        }),
    }
}

/// A query to the cluster's DNS, at an egress gate.
pub(crate) fn judge_lookup<'a>(tables: &PolicyTables, gate: &'a Gate, protocol: Protocol) -> Ruling<'a> {
    let in_group = |id: &Id| tables.groups.get(id).is_some_and(|group| group.dns.contains(&protocol));
    pass_through(gate, |clause| {
        let peer = match &clause.peers {
            Peers::Anyone => true,
            Peers::Group(id) => in_group(id),
            Peers::Block(id) => tables.blocks.get(id).is_some_and(|block| block.dns),
            Peers::Domain(_) | Peers::Unlisted { .. } => false,
        };
        peer && match &clause.ports {
            Ports::Any => true,
            Ports::Numbers(_, ports) => ports.contains(protocol, DNS_PORT),
            Ports::Named(id) => in_group(id),
        }
    })
}

fn pass_through<'a>(gate: &'a Gate, matches: impl Fn(&Clause) -> bool) -> Ruling<'a> {
    for stage in gate.stages() {
        let denied = if stage.audit { Outcome::Audited } else { Outcome::Denied };
        let (outcome, cause) = match stage.clauses.iter().find(|clause| matches(clause)) {
            Some(Clause { effect: Effect::Accept, rule, .. }) => {
                (Outcome::Allowed, Cause::Rule(Effect::Accept, rule))
            }
            Some(Clause { effect: Effect::Deny, rule, .. }) => (denied, Cause::Rule(Effect::Deny, rule)),
            None if stage.tier == Tier::Namespace => (denied, Cause::Isolated(stage)),
            Some(Clause { effect: Effect::Pass, .. }) | None => continue,
        };
        return Ruling { outcome, cause };
    }
    Ruling { outcome: Outcome::Allowed, cause: Cause::Open }
}

/// All that [`judge`] allows for a client that has looked nothing up. Audit mode counts as denial.
pub fn open_ports(tables: &PolicyTables, direction: Direction, client: IpAddr, server: IpAddr) -> Openings {
    let allows = |port| {
        judge(tables, direction, &Attempt { client, server, port, names: &[] }).outcome == Outcome::Allowed
    };
    let (own, peer) = ends(direction, client, server);
    let Some(subject) = tables.subjects.get(&own).filter(|_| client != server) else {
        return Openings { ports: PortSet::all(), portless: true };
    };
    let mut ports = match subject.held {
        true => PortSet::default(),
        false => gate_ports(tables, subject.gate(direction), peer, server, &[]),
    };
    if tables.dns_addresses.contains(&server) {
        for protocol in DNS_PROTOCOLS {
            let lookup = PortSet::from_iter([PortRange::one(protocol, DNS_PORT)]);
            ports = if allows(Some((protocol, DNS_PORT))) {
                ports.union(&lookup)
            } else {
                ports.without(&lookup)
            };
        }
    }
    Openings { ports, portless: allows(None) }
}

/// The ports that a gate's own rules open to a peer. At an egress gate, the peer is the server.
pub fn gate_ports(
    tables: &PolicyTables,
    gate: &Gate,
    peer: IpAddr,
    server: IpAddr,
    names: &[Name],
) -> PortSet {
    let mut open = PortSet::default();
    let mut undecided = PortSet::all();
    for stage in gate.stages() {
        let mut passed = PortSet::default();
        for clause in stage.clauses.iter().filter(|clause| has_peer(tables, clause, peer, names)) {
            let matched = match &clause.ports {
                Ports::Any => undecided.clone(),
                Ports::Numbers(_, ports) => undecided.intersection(ports),
                Ports::Named(id) => {
                    let ports = members_at(tables, id, server).filter_map(|member| member.port);
                    undecided
                        .intersection(&ports.map(|(protocol, port)| PortRange::one(protocol, port)).collect())
                }
            };
            undecided = undecided.without(&matched);
            match clause.effect {
                Effect::Accept => open = open.union(&matched),
                Effect::Pass => passed = passed.union(&matched),
                Effect::Deny => {}
            }
        }
        undecided = if stage.tier == Tier::Namespace { passed } else { undecided.union(&passed) };
    }
    open.union(&undecided)
}

/// The end whose gate is asked, and its peer.
fn ends(direction: Direction, client: IpAddr, server: IpAddr) -> (IpAddr, IpAddr) {
    match direction {
        Direction::Egress => (client, server),
        Direction::Ingress => (server, client),
    }
}

fn has_peer(tables: &PolicyTables, clause: &Clause, peer: IpAddr, names: &[Name]) -> bool {
    let in_group = |id| members_at(tables, id, peer).next().is_some();
    let in_block = |id| tables.blocks.get(id).is_some_and(|block| block.contains(peer));
    match &clause.peers {
        Peers::Anyone => true,
        Peers::Group(id) => in_group(id),
        Peers::Block(id) => in_block(id),
        Peers::Unlisted { ranges, pods } => in_block(ranges) && !in_group(pods),
        Peers::Domain(pattern) => names.iter().any(|name| pattern.matches(name)),
    }
}

fn members_at<'a>(tables: &'a PolicyTables, group: &Id, address: IpAddr) -> impl Iterator<Item = &'a Member> {
    tables.groups.get(group).into_iter().flat_map(move |group| group.members_at(address))
}
