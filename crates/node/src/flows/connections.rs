//! From a packet to its connection: which end is the client, and what that dialled.
//!
//! A rule sees a packet between the two translations, with the client's own address and the backend's.
//! Conntrack finds such a connection by the packet's headers unless both ends are translated. Then, and for
//! a first packet that was dropped and left no entry, the Tables say which frontends lead to the backend.

use std::net::{IpAddr, SocketAddr};

use foldhash::HashMap;
use podwire_kernel::conntrack::{self, Conntrack};
use podwire_kernel::nflog::Report;
use podwire_kernel::packet::{Headers, Shape};
use podwire_model::flow::Sighting;
use podwire_model::tables::Tables;
use podwire_model::{Family, ObjectName, Protocol};

/// Of the frontends that lead to one backend, so many are looked for in conntrack.
const MOST_DOORS: usize = 8;

/// A report, turned so that its source is the client.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Seen {
    pub sighting: Sighting,
    pub headers: Headers,
    pub shape: Shape,
    /// It went from the server to the client.
    pub reply: bool,
    pub link: Option<u32>,
    pub target: Target,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Target {
    /// The server itself, as far as is known.
    Direct,
    Translated(SocketAddr),
    /// Not known yet; see [`Seen::ask_doors`].
    Unknown,
    /// Not known, and only this Service leads to the server.
    BackendOf(ObjectName),
}

pub(super) type Backend = (Protocol, SocketAddr);

/// The ways to one backend.
#[derive(Default)]
pub(super) struct Doors {
    addresses: Vec<SocketAddr>,
    service: Option<ObjectName>,
    ambiguous: bool,
}

impl Seen {
    pub fn new(Report { sighting, packet, link }: Report, conntrack: &mut Conntrack) -> Seen {
        let (headers, shape) = (packet.headers, packet.shape);
        let mut seen = Seen { sighting, headers, shape, reply: false, link, target: Target::Direct };
        if sighting != Sighting::Opened && super::denial::direction(sighting).is_none() {
            return seen;
        }
        // Policy judges an ICMP error as the connection that it is about.
        seen.headers = packet.quoted.unwrap_or(headers);
        if matches!(shape, Shape::EchoReply | Shape::SynAck) {
            seen.turn();
        }
        if let Some((protocol, source, destination)) = seen.ends() {
            let mut find = |from, to| conntrack.find(protocol, from, to).ok().flatten();
            let found = find(destination, source).or_else(|| find(source, destination));
            if !found.is_some_and(|entry| seen.adopt(entry)) {
                seen.target = Target::Unknown;
            }
        }
        seen
    }

    fn ends(&self) -> Option<(Protocol, SocketAddr, SocketAddr)> {
        let Headers { source, destination, protocol, ports } = self.headers;
        let (protocol, (from, to)) = Protocol::from_number(protocol).zip(ports)?;
        Some((protocol, (source, from).into(), (destination, to).into()))
    }

    fn turn(&mut self) {
        (self.headers, self.reply) = (self.headers.reversed(), !self.reply);
    }

    /// Says whether the entry is this packet's.
    fn adopt(&mut self, conntrack::Flow { client, dialled, server }: conntrack::Flow) -> bool {
        match self.ends().map(|(_, source, destination)| (source, destination)) {
            Some(ends) if ends == (client, server) => {}
            Some(ends) if ends == (server, client) => self.turn(),
            _ => return false,
        }
        self.target = if dialled == server { Target::Direct } else { Target::Translated(dialled) };
        true
    }

    /// The ends that may be a Service's backend, if that is still open, each with the other end.
    pub fn open_ends(&self) -> impl Iterator<Item = (Backend, SocketAddr)> + use<> {
        let ends = self.ends().filter(|_| self.target == Target::Unknown);
        let first = self.sighting == Sighting::Opened;
        ends.into_iter().flat_map(move |(protocol, source, destination)| {
            [((protocol, destination), source)]
                .into_iter()
                .chain((!first).then_some(((protocol, source), destination)))
        })
    }

    pub fn ask_doors(&mut self, doors: &HashMap<Backend, Doors>, conntrack: &mut Conntrack) {
        for (backend @ (protocol, _), client) in self.open_ends() {
            for &door in doors.get(&backend).iter().flat_map(|doors| &doors.addresses) {
                if conntrack
                    .find(protocol, client, door)
                    .ok()
                    .flatten()
                    .is_some_and(|entry| self.adopt(entry))
                {
                    return;
                }
            }
        }
        if let Some((server, _)) = self.open_ends().next() {
            let only =
                doors.get(&server).filter(|doors| !doors.ambiguous).and_then(|doors| doors.service.clone());
            self.target = only.map_or(Target::Direct, Target::BackendOf);
        }
    }
}

/// In one pass over the frontends.
pub(super) fn find_doors(tables: &Tables, backends: Vec<Backend>) -> HashMap<Backend, Doors> {
    let mut wanted: HashMap<_, _> = backends.into_iter().map(|backend| (backend, Doors::default())).collect();
    let own: Vec<IpAddr> = tables.network.local.iter().flat_map(|node| &node.addresses).copied().collect();
    for (key, frontend) in &tables.frontends {
        for &backend in frontend.serving.iter() {
            let Some(doors) = wanted.get_mut(&(key.protocol, backend)) else { continue };
            doors.ambiguous |=
                *doors.service.get_or_insert_with(|| frontend.service.clone()) != frontend.service;
            let address =
                if key.is_node_port() { Family::first(key.family(), &own) } else { Some(key.address) };
            if doors.addresses.len() < MOST_DOORS {
                doors.addresses.extend(address.map(|address| SocketAddr::new(address, key.port)));
            }
        }
    }
    wanted
}
