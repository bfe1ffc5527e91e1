//! Which gates a connection and its lookups meet, and as whom.

use std::net::IpAddr;

use podwire_model::dns::{DNS_PORT, dns_service};
use podwire_model::facts::Pod;
use podwire_model::policy::Direction;
use podwire_model::probe::{Passage, Resolver};
use podwire_model::tables::FrontendKey;
use podwire_model::{Kind, Name, Protocol};

use super::objects::node_at;
use super::report::port_words;
use super::{Layer, Leg, Status, Step, Walk};
use crate::Fix;

/// A connection at one pod's gate.
#[derive(Clone)]
pub(super) struct Crossing<'a> {
    pub direction: Direction,
    pub pod: &'a Pod,
    pub peer: Party<'a>,
    pub passage: Passage,
}

#[derive(Clone, Copy)]
pub(super) enum Party<'a> {
    Pod(&'a Pod),
    ClusterDns,
    /// With the address by which policy knows it.
    Node(&'a Name, IpAddr),
    /// Unspecified for a name that was not resolved.
    Address(IpAddr),
}

impl<'a> Walk<'a> {
    /// `meant` is the port that a wrong `targetPort` should have been.
    pub(super) fn check_policy(&self, leg: &mut Leg<'a>, meant: Option<u16>) {
        let backend = leg.backend.clone();
        let far_turn = self.turn.as_ref().filter(|turn| Some(&turn.node) != self.source.node.as_ref());
        let check = |direction, pod, client, (server, port): (IpAddr, _), meant: Option<u16>| {
            let peer = self.party(if direction == Direction::Egress { server } else { client });
            let crossing = Crossing {
                direction,
                pod,
                peer,
                passage: Passage { client, server, port, names: self.names.clone() },
            };
            let mut step = self.gate(&crossing, leg.examined);
            if let Some((protocol, meant)) =
                port.map(|(protocol, _)| protocol).zip(meant).filter(|_| step.is_broken())
            {
                let passage = Passage { port: Some((protocol, meant)), ..crossing.passage.clone() };
                let then = self.gate(&Crossing { passage, ..crossing }, false);
                let text = format!(
                    "{} is denied, but {meant}/{protocol}, the port that was meant, is allowed",
                    port_words(port)
                );
                step = if then.is_broken() { then } else { Step::warning(step.layer, text) };
            }
            step
        };
        let egress = match self.source.own_pod() {
            _ if backend.address.is_loopback() => return,
            Some(pod) => {
                // Another node's port is only that to the client's own node.
                let (server, meant) = far_turn
                    .map_or(((backend.address, backend.port), meant), |it| ((it.address, self.port), None));
                Some(check(Direction::Egress, pod, self.source.address_towards(server.0), server, meant))
            }
            None => self.source.pod.map(|_| {
                Step::ok(Layer::EgressPolicy, "policy does not apply to a pod on the host's network")
            }),
        };
        let ingress = match backend.pod {
            Some(pod) if pod.host_network => {
                Some(Step::ok(Layer::IngressPolicy, "policy does not apply to a pod on the host's network"))
            }
            Some(_) if self.is_from_its_node(leg) => {
                Some(Step::ok(Layer::IngressPolicy, "a pod's own node always reaches it"))
            }
            Some(pod) => {
                Some(check(Direction::Ingress, pod, leg.client, (backend.address, backend.port), meant))
            }
            None => {
                self.cluster.gap(Kind::Pod, "").filter(|_| !backend.address.is_unspecified()).map(|gap| {
                    Step::unknown(Layer::IngressPolicy, "the address may be a pod's that is not known")
                        .because([&gap.cause])
                })
            }
        };
        leg.steps.extend(egress.into_iter().chain(ingress));
    }

    pub(super) fn is_from_its_node(&self, leg: &Leg) -> bool {
        let backend = &leg.backend;
        // Manifests that do not place the two pods do not promise them one node.
        let by_chance = self.source.pod.is_some_and(|it| it.invented_node)
            || self.source.node.is_some() && backend.pod.is_some_and(|it| it.invented_node);
        leg.entry == backend.node
            && !by_chance
            && matches!(self.party(leg.client), Party::Node(node, _) if Some(node) == backend.node.as_ref())
    }

    /// A step only if something is in the way of the client's queries.
    pub(super) fn check_lookups(&self, resolver: &Resolver, asks_cluster: bool) -> Option<Step> {
        let (pod, &server) =
            (self.source.own_pod()?, resolver.servers.first().filter(|_| !resolver.with_node_servers)?);
        let compiled = self.compiled();
        let tables = compiled.tables();
        let key = FrontendKey { address: server, protocol: Protocol::Udp, port: DNS_PORT };
        let servers =
            match tables.frontends.get(&key).filter(|_| !tables.network.dns_addresses.contains(&server)) {
                Some(frontend) => frontend.action.backends().to_vec(),
                None => vec![(server, DNS_PORT).into()],
            };
        let at_gates = |server: std::net::SocketAddr| {
            let (server, port) = (server.ip(), Some((Protocol::Udp, server.port())));
            let passage =
                Passage { client: self.source.address_towards(server), server, port, names: Vec::new() };
            let peer = if asks_cluster { Party::ClusterDns } else { self.party(server) };
            let egress = Crossing { direction: Direction::Egress, pod, peer, passage: passage.clone() };
            let ingress = self.cluster.pods_at(server).next().map(|it| Crossing {
                direction: Direction::Ingress,
                pod: it,
                peer: Party::Pod(pod),
                passage,
            });
            [egress]
                .into_iter()
                .chain(ingress)
                .map(|it| self.gate(&it, false))
                .find(|step| step.status >= Status::Warning)
        };
        if servers.is_empty() {
            let fix = Fix::kubectl("get its pods running", "describe", "service", &dns_service(), &[]);
            return Some(Step::broken(
                Layer::Dns,
                format_args!("the DNS Service at {server} has no ready endpoint"),
                fix,
            ));
        }
        let step = servers.into_iter().map(at_gates).collect::<Option<Vec<_>>>()?.swap_remove(0);
        let text = if step.is_broken() {
            format!("lookups are blocked by policy: {}", step.text)
        } else {
            step.text
        };
        Some(Step { layer: Layer::Dns, text, ..step })
    }

    pub(super) fn party(&self, address: IpAddr) -> Party<'a> {
        match (self.cluster.pods_at(address).next(), node_at(self.cluster, address)) {
            _ if self.compiled().tables().network.dns_addresses.contains(&address) => Party::ClusterDns,
            (Some(pod), _) => Party::Pod(pod),
            (_, Some(node)) => Party::Node(
                &node.name,
                podwire_model::Family::of(address).first(&node.addresses).unwrap_or(address),
            ),
            _ => Party::Address(address),
        }
    }
}
