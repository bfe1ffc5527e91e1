//! Puts questions to the compiled gates, and each distinct question only once.

use std::net::IpAddr;
use std::ops::Index;

use foldhash::{HashMap, HashSet};
use podwire_compile::judge::gate_ports;
use podwire_model::gates::{self, Gate, Id, Peers, PolicyTables};
use podwire_model::ports::PortSet;
use podwire_model::{Name, Protocol};

/// A [`PortSet`] by its number in the [`PortSets`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ports(usize);

impl Ports {
    pub const NONE: Ports = Ports(0);
    pub const ALL: Ports = Ports(1);
}

/// Millions of pairs share a few sets of ports.
pub struct PortSets {
    sets: Vec<PortSet>,
    numbers: HashMap<PortSet, Ports>,
    differences: HashMap<(Ports, Ports), Ports>,
}

impl Default for PortSets {
    fn default() -> PortSets {
        let mut sets =
            PortSets { sets: Vec::new(), numbers: HashMap::default(), differences: HashMap::default() };
        sets.number(PortSet::default());
        sets.number(PortSet::all());
        sets
    }
}

impl Index<Ports> for PortSets {
    type Output = PortSet;

    fn index(&self, Ports(number): Ports) -> &PortSet {
        &self.sets[number]
    }
}

impl PortSets {
    pub fn number(&mut self, set: PortSet) -> Ports {
        *self.numbers.entry(set).or_insert_with_key(|set| {
            self.sets.push(set.clone());
            Ports(self.sets.len() - 1)
        })
    }

    pub fn without(&mut self, a: Ports, b: Ports) -> Ports {
        match (a, b) {
            (_, Ports::NONE) => a,
            (Ports::NONE, _) | (_, Ports::ALL) => Ports::NONE,
            _ => self.differences.get(&(a, b)).copied().unwrap_or_else(|| {
                let difference = self.number(self[a].without(&self[b]));
                *self.differences.entry((a, b)).or_insert(difference)
            }),
        }
    }

    pub fn intersection(&mut self, a: Ports, b: Ports) -> Ports {
        let beyond = self.without(a, b);
        self.without(a, beyond)
    }

    pub fn union(&mut self, a: Ports, b: Ports) -> Ports {
        if a == Ports::NONE {
            return b;
        }
        let outside_a = self.without(Ports::ALL, a);
        let outside_both = self.without(outside_a, b);
        self.without(Ports::ALL, outside_both)
    }
}

/// A group or block that an address is in, with its port if the group is of a named port.
pub type Mark = (Id, Option<(Protocol, u16)>);

/// An address, with all that a gate can tell about it.
#[derive(Debug, Clone)]
pub struct Marked {
    pub address: IpAddr,
    pub marks: Vec<Mark>,
}

pub fn mark(tables: &PolicyTables, addresses: impl Iterator<Item = IpAddr>) -> HashMap<IpAddr, Vec<Mark>> {
    let mut marks: HashMap<IpAddr, Vec<Mark>> = addresses.map(|address| (address, Vec::new())).collect();
    let mut sorted: Vec<IpAddr> = marks.keys().copied().collect();
    sorted.sort_unstable();
    let mut put = |address, mark| marks.get_mut(&address).into_iter().for_each(|marks| marks.push(mark));
    for (&id, group) in &tables.groups {
        group.members.iter().for_each(|member| put(member.address, (id, member.port)));
    }
    for (&id, block) in &tables.blocks {
        for &(first, last) in &block.spans {
            let from = sorted[sorted.partition_point(|&address| address < first)..].iter();
            from.take_while(|&&address| address <= last).for_each(|&address| put(address, (id, None)));
        }
    }
    marks
}

/// A gate, and what it has said so far.
pub struct Keeper {
    gate: Gate,
    /// The groups and blocks that its clauses name.
    names: HashSet<Id>,
    has_domains: bool,
    /// By those marks of the peer and of the server that it looks at.
    answers: HashMap<Vec<Mark>, Ports>,
    question: Vec<Mark>,
}

impl Keeper {
    pub fn new(gate: Gate) -> Keeper {
        let (mut names, mut has_domains) = (HashSet::default(), false);
        for clause in gate.stages().flat_map(|stage| &stage.clauses) {
            match clause.peers {
                Peers::Group(id) | Peers::Block(id) => drop(names.insert(id)),
                Peers::Domain(_) => has_domains = true,
                Peers::Anyone | Peers::Unlisted { .. } => {}
            }
            if let gates::Ports::Named(id) = clause.ports {
                names.insert(id);
            }
        }
        Keeper { gate, names, has_domains, answers: HashMap::default(), question: Vec::new() }
    }

    /// `looked_up` are the names for which the client got the server's address.
    pub fn ask(
        &mut self,
        (tables, sets): (&PolicyTables, &mut PortSets),
        peer: &Marked,
        server: &Marked,
        looked_up: &[Name],
    ) -> Ports {
        let mut judge =
            || sets.number(gate_ports(tables, &self.gate, peer.address, server.address, looked_up));
        if self.has_domains && !looked_up.is_empty() {
            return judge();
        }
        let of_peer = peer.marks.iter().filter(|(_, port)| port.is_none());
        let of_server = server.marks.iter().filter(|(_, port)| port.is_some());
        self.question.clear();
        self.question.extend(of_peer.chain(of_server).filter(|(id, _)| self.names.contains(id)));
        match self.answers.get(&self.question) {
            Some(&answer) => answer,
            None => *self.answers.entry(self.question.clone()).or_insert(judge()),
        }
    }
}
