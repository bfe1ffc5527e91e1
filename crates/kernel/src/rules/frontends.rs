//! A frontend as elements of a few maps, and back again.

use std::net::SocketAddr;

use ipnet::IpNet;
use podwire_model::flow::Sighting;
use podwire_model::report::Handling;
use podwire_model::tables::{Action, Frontend, FrontendKey};
use podwire_model::{Family, Name, addr};

use super::MASQUERADE_MARK;
use super::shared::{Shared, Uses, plain};
use super::skeleton::{ADMITTED, LOCAL_RANGES, RESTRICTED};
use crate::Result;
use crate::nft::Field::{self, *};
use crate::nft::{Bound, Chain, Contents, Nft, Rule, Set, Table, Tuple, Type, Value, Verdict};

/// A pair of maps: from a frontend to the chain for its number of backends, and from the frontend and
/// a number below that to a backend.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Lane {
    node_port: bool,
    outside: bool,
}

impl Lane {
    pub const ADDRESS: Lane = Lane { node_port: false, outside: false };
    pub const NODE_PORT: Lane = Lane { node_port: true, outside: false };
    pub const OUTSIDE: Lane = Lane { node_port: false, outside: true };
    pub const OUTSIDE_NODE_PORT: Lane = Lane { node_port: true, outside: true };
    pub const ALL: [Lane; 4] = [Lane::ADDRESS, Lane::NODE_PORT, Lane::OUTSIDE, Lane::OUTSIDE_NODE_PORT];

    fn of(key: FrontendKey, outside: bool) -> Lane {
        Lane { node_port: key.is_node_port(), outside }
    }

    /// The map of frontends, the map of backends, and how its chains' names start.
    fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Lane::ADDRESS => ("frontends", "backends", "pick"),
            Lane::NODE_PORT => ("node_ports", "node_port_backends", "node_port_pick"),
            Lane::OUTSIDE => ("outside_frontends", "outside_backends", "outside_pick"),
            Lane::OUTSIDE_NODE_PORT => {
                ("outside_node_ports", "outside_node_port_backends", "outside_node_port_pick")
            }
        }
    }

    pub fn frontends(self) -> &'static str {
        self.names().0
    }

    fn backends(self) -> &'static str {
        self.names().1
    }

    pub fn fields(self) -> &'static [Field] {
        if self.node_port { &[L4proto, Dport] } else { &[Daddr, L4proto, Dport] }
    }

    pub fn maps(self, family: Family) -> [(&'static str, Set); 2] {
        let address = Type::Address(family);
        let types = [address, Type::Protocol, Type::Port, Type::Number];
        let from = usize::from(self.node_port);
        [
            (self.frontends(), Set::verdicts(&types[from..3])),
            (self.backends(), Set::map(&types[from..], &[address, Type::Port])),
        ]
    }
}

fn tuple(key: FrontendKey) -> Tuple {
    let start = if key.is_node_port() { Tuple::default() } else { Tuple::default().address(key.address) };
    start.protocol(key.protocol.number()).port(key.port)
}

/// Adds the frontend's elements to `contents`, and tells `uses` of all that they need.
pub(super) fn expand(key: FrontendKey, frontend: &Frontend, contents: &mut Contents, uses: Uses) {
    for (outside, action) in [(false, Some(&frontend.action)), (true, frontend.outside.as_ref())] {
        let Some(action) = action else { continue };
        let lane = Lane::of(key, outside);
        let verdict = match action {
            Action::Reject => Verdict::Goto(Sighting::NoEndpoint.label().into()),
            Action::Drop => Verdict::Goto(Sighting::NoLocalEndpoint.label().into()),
            Action::Forward(backends) => Verdict::Goto(Picker { key, frontend, lane, backends }.chain(uses)),
        };
        contents.insert(lane.frontends(), tuple(key), Value::Verdict(verdict));
        for (index, backend) in (0..).zip(action.backends()) {
            let value = Tuple::default().address(backend.ip()).port(backend.port()).into_value();
            contents.insert(lane.backends(), tuple(key).number(index), value);
        }
    }
    if !frontend.sources.is_empty() {
        contents.insert(RESTRICTED, tuple(key), Value::None);
    }
    for range in &frontend.sources {
        let [first, last] = [range.network(), range.broadcast()].map(|source| tuple(key).address(source));
        contents.insert(ADMITTED, first.through(last), Value::None);
    }
}

struct Picker<'a> {
    key: FrontendKey,
    frontend: &'a Frontend,
    lane: Lane,
    backends: &'a [SocketAddr],
}

impl Picker<'_> {
    fn chain(&self, uses: Uses) -> Name {
        let count = self.backends.len() as u32;
        let masquerade = if self.frontend.masquerade_pods && !self.lane.outside { "_masquerade" } else { "" };
        let at_random = Name::from(format!("{}_{count}{masquerade}", self.lane.names().2));
        uses(Shared::Chain(at_random.clone(), &|| {
            let pick =
                self.rule().dnat_by(&[self.lane.fields(), &[Random(count)]].concat(), self.lane.backends());
            Chain::regular(self.masquerade().into_iter().chain([pick]))
        }));
        match self.frontend.affinity {
            Some(seconds) => self.sticky_chain(seconds, &at_random, uses),
            None => at_random,
        }
    }

    /// Each backend has a set of its clients, which all of the Service port's addresses share, and which
    /// goes when the backend does.
    fn sticky_chain(&self, seconds: u32, at_random: &str, uses: Uses) -> Name {
        let Frontend { service, port_name, .. } = self.frontend;
        let label = |kind: &str, hash: u64| {
            Name::from(format!("{kind}/{}/{}/{hash:016x}", plain(&service.namespace), plain(&service.name)))
        };
        let (mut returning, mut first_time) = (Vec::new(), Vec::new());
        for (index, &backend) in self.backends.iter().enumerate() {
            let clients = label(
                "clients",
                addr::stable_hash(
                    format!("{service} {port_name} {} {backend}", self.key.protocol).as_bytes(),
                ),
            );
            let send = |rule: Rule| {
                rule.remember(Saddr, &clients, seconds).protocol(self.key.protocol).dnat(backend)
            };
            returning.push(send(self.rule().in_set(&[Saddr], &clients)));
            first_time.push(send(self.rule().is(Random((self.backends.len() - index) as u32), 0)));
            uses(Shared::Set(clients, Set::dynamic(&[Type::Address(self.key.family())])));
        }
        let untied = self.rule().goto(at_random).comment("the sets are full");
        let chain =
            Chain::regular(self.masquerade().into_iter().chain(returning).chain(first_time).chain([untied]));
        let name = label("affinity", chain.fingerprint());
        uses(Shared::Chain(name.clone(), &|| chain.clone()));
        name
    }

    fn masquerade(&self) -> Option<Rule> {
        let clients = if self.frontend.masquerade_pods {
            self.rule()
        } else {
            self.rule().not_in_set(&[Saddr], LOCAL_RANGES)
        };
        (!self.lane.outside).then(|| clients.set_ct_mark(MASQUERADE_MARK, MASQUERADE_MARK))
    }

    fn rule(&self) -> Rule {
        Rule::new(self.key.family())
    }
}

pub(super) fn read_back(nft: &mut Nft, table: Table, key: FrontendKey) -> Result<Handling> {
    let action = read_action(nft, table, key, Lane::of(key, false))?;
    let outside = read_action(nft, table, key, Lane::of(key, true))?;
    let mut sources = Vec::new();
    let prefix = crate::nft::Key::from(tuple(key));
    if !key.is_node_port() && nft.element(table, RESTRICTED, &prefix)?.is_some() {
        for element in nft.elements(table, ADMITTED)?.into_keys() {
            let Bound::Through(last) = &element.bound else { continue };
            let [first, last] = [&element.bytes, last]
                .map(|bytes| bytes.strip_prefix(&*prefix.bytes).and_then(addr::from_octets));
            let Some((first, last)) = first.zip(last) else { continue };
            sources.extend(
                (0..=128)
                    .filter_map(|len| IpNet::new(first, len).ok())
                    .find(|range| (range.network(), range.broadcast()) == (first, last)),
            );
        }
    }
    Ok(Handling { action, outside, sources })
}

fn read_action(nft: &mut Nft, table: Table, key: FrontendKey, lane: Lane) -> Result<Option<Action>> {
    match nft.element(table, lane.frontends(), &tuple(key).into())? {
        Some(Value::Verdict(Verdict::Goto(chain))) if chain == Sighting::NoLocalEndpoint.label() => {
            return Ok(Some(Action::Drop));
        }
        Some(Value::Verdict(Verdict::Goto(chain))) if chain == Sighting::NoEndpoint.label() => {
            return Ok(Some(Action::Reject));
        }
        Some(Value::Verdict(Verdict::Goto(_))) => {}
        _ => return Ok(None),
    }
    let mut backends = Vec::new();
    while let Some(Value::Data(data)) =
        nft.element(table, lane.backends(), &tuple(key).number(backends.len() as u32).into())?
    {
        let Some((address, &[high, low, _, _])) = data.split_last_chunk() else { break };
        let Some(address) = addr::from_octets(address) else { break };
        backends.push(SocketAddr::new(address, u16::from_be_bytes([high, low])));
    }
    Ok((!backends.is_empty()).then(|| Action::Forward(backends.into())))
}
