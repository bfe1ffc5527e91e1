//! Gives a connection's addresses their names: first those that this thread knows, then the Tables'.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use podwire_compile::Compiler;
use podwire_kernel::packet::{Headers, Shape};
use podwire_model::flow::{Dialled, End, EndKind, Flow, Sighting};
use podwire_model::tables::{FrontendKey, Tables};
use podwire_model::{Family, Name, Protocol, addr};

use super::connections::{Seen, Target};
use super::denial::Denials;
use super::tenants::Tenants;
use crate::lookups::Lookups;

const MOST_NAMES: usize = 4;

/// A record that still lacks what the Tables know.
pub(super) struct Draft {
    flow: Flow,
    protocol: Option<Protocol>,
    translated: Option<SocketAddr>,
}

/// What a node knows without its Tables.
pub(super) struct Locals<'a> {
    pub node: &'a Name,
    pub tenants: &'a Tenants,
    pub lookups: &'a Lookups,
    pub unix_millis: i64,
}

impl Locals<'_> {
    pub fn draft(&self, seen: Seen, count: u64) -> Draft {
        let Headers { source, destination, protocol, ports } = seen.headers;
        let sender = match seen.sighting {
            // Not the pod whose address it claims.
            Sighting::ForgedSource => seen.link.and_then(|link| self.tenants.behind(link)),
            _ => self.tenants.at(source, self.unix_millis),
        };
        let [client, server] = [
            (source, ports.map(|ports| ports.0), sender),
            (destination, ports.map(|ports| ports.1), self.tenants.at(destination, self.unix_millis)),
        ]
        .map(|(address, port, tenancy)| End {
            address,
            port,
            kind: if tenancy.is_some() { EndKind::Pod } else { EndKind::Outside },
            pod: tenancy.map(|tenancy| tenancy.pod.clone()),
            node: tenancy.map(|_| self.node.clone()),
        });
        let packet = packet_name(&seen).map(Name::const_new);
        let (translated, service) = match seen.target {
            Target::Translated(dialled) => (Some(dialled), None),
            Target::BackendOf(name) => (None, Some(Dialled { name, address: None, port: None })),
            Target::Direct | Target::Unknown => (None, None),
        };
        let mut names = self.lookups.names(source, translated.map_or(destination, |dialled| dialled.ip()));
        names.truncate(MOST_NAMES);
        names.shrink_to_fit();
        let flow = Flow {
            unix_millis: self.unix_millis,
            node: self.node.clone(),
            verdict: seen.sighting.verdict(),
            reason: seen.sighting,
            count,
            protocol: protocol_name(protocol),
            client,
            server,
            service,
            names,
            packet,
            policy: None,
            request: None,
        };
        Draft { flow, protocol: Protocol::from_number(protocol), translated }
    }
}

fn protocol_name(number: u8) -> Name {
    match (Protocol::from_number(number), number) {
        (Some(protocol), _) => protocol.to_string().into(),
        (None, 1) => "ICMP".into(),
        (None, 58) => "ICMPv6".into(),
        (None, _) => number.to_string().into(),
    }
}

fn packet_name(seen: &Seen) -> Option<&'static str> {
    match seen.shape {
        Shape::IcmpError => Some("ICMP error"),
        Shape::Fragment => Some("fragment"),
        _ if seen.reply => Some("reply"),
        Shape::EchoReply => Some("echo reply"),
        Shape::SynAck => Some("SYN-ACK"),
        Shape::Ack => Some("ACK"),
        Shape::Fin => Some("FIN"),
        Shape::Rst => Some("RST"),
        Shape::Plain => None,
    }
}

/// Runs on the reconciler's thread.
pub(super) fn complete(compiler: &Compiler, drafts: Vec<Draft>, denials: &mut Denials) -> Vec<Flow> {
    let tables = compiler.tables();
    let places = places(compiler, drafts.iter().flat_map(|draft| draft.flow.ends()).map(|end| end.address));
    let complete = |Draft { mut flow, protocol, translated }| {
        let honest = (flow.reason != Sighting::ForgedSource).then_some(&mut flow.client);
        for end in honest.into_iter().chain([&mut flow.server]).filter(|end| end.pod.is_none()) {
            if let Some(&Some((kind, node))) = places.get(&end.address) {
                (end.kind, end.node) = (kind, Some(node.clone()));
                end.pod = compiler.pod_at(end.address).filter(|_| kind == EndKind::Pod).cloned();
            } else if tables.network.service_ranges.iter().any(|range| range.contains(&end.address)) {
                end.kind = EndKind::Service;
            }
        }
        if let Some(service) = dialled(tables, &flow, protocol, translated) {
            if translated.is_none() && flow.server.kind == EndKind::Outside {
                flow.server.kind = EndKind::Service;
            }
            flow.service = Some(service);
        }
        flow.policy = denials.explain(&tables.policy, &flow, protocol);
        flow
    };
    drafts.into_iter().map(complete).collect()
}

/// Which addresses are a node's or in its pod range, in one pass over the nodes.
fn places(
    compiler: &Compiler,
    of: impl Iterator<Item = IpAddr>,
) -> BTreeMap<IpAddr, Option<(EndKind, &Name)>> {
    let mut places: BTreeMap<_, _> = of.map(|address| (address, None)).collect();
    for node in compiler.nodes().values() {
        for range in &node.pod_ranges {
            for (_, place) in places.range_mut(range.network()..=range.broadcast()) {
                place.get_or_insert((EndKind::Pod, &node.name));
            }
        }
        for own in node.addresses.iter().copied().chain(node.pod_ranges.iter().copied().map(addr::gateway)) {
            places.entry(own).and_modify(|place| *place = Some((EndKind::Node, &node.name)));
        }
    }
    places
}

fn dialled(
    tables: &Tables,
    flow: &Flow,
    protocol: Option<Protocol>,
    translated: Option<SocketAddr>,
) -> Option<Dialled> {
    let (address, port) =
        translated.map_or((flow.server.address, flow.server.port), |to| (to.ip(), Some(to.port())));
    let at = |address| {
        let (protocol, port) = protocol.zip(port)?;
        tables.frontends.get(&FrontendKey { address, protocol, port })
    };
    let frontend = at(address).or_else(|| match flow.reason {
        Sighting::NoServicePort => {
            let first = FrontendKey { address, protocol: Protocol::Tcp, port: 0 };
            tables
                .frontends
                .range(first..)
                .next()
                .filter(|(key, _)| key.address == address)
                .map(|(_, any)| any)
        }
        Sighting::NoEndpoint | Sighting::NoLocalEndpoint => at(Family::of(address).unspecified()),
        _ => translated.and(at(Family::of(address).unspecified())),
    })?;
    Some(Dialled { name: frontend.service.clone(), address: Some(address), port })
}
