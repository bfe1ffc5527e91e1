//! Real packets to each backend, held against the prediction. Those that vanish unexpectedly are traced.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use podwire_model::probe::{Check, Finding, Flow, MAX_FLOWS, Place, Probe, Response, Sight};
use podwire_model::{Family, Name, Protocol};

use super::trail::Trails;
use super::witness::ask;
use super::{Backend, Layer, Leg, Status, Step, Turn, Walk};

/// Above the range from which Linux picks source ports, so that no connection has one of these.
const WATCHED_PORTS: std::ops::Range<u64> = 61_000..65_000;

/// What came of sending a probe again, and watching it.
#[derive(Default)]
pub(super) struct Traced {
    pub arrived: bool,
    pub fault: Option<Step>,
}

impl<'a> Walk<'a> {
    pub(super) fn send(&self, node: &Name, probe: Probe) -> Result<&'a Response, String> {
        ask!(self.witness, node, Check::Probe(probe), Finding::Probe(response) => response)
    }

    /// An empty datagram is seldom answered, so its fate is learned by tracing and not by waiting.
    pub(super) fn first_probe(&self, from: Place, to: IpAddr, port: Option<(Protocol, u16)>) -> Probe {
        let wait = if is_udp(port) { self.question.wait / 8 } else { self.question.wait };
        Probe { from, to, port, source_port: None, wait }
    }

    /// The probe to the Service's address, exactly as the client would send it.
    pub(super) fn knock_at_door(&self) -> Option<Result<&'a Response, String>> {
        let probe = self.first_probe(self.source.place(), self.dialled?, self.port);
        Some(self.send(self.source.node.as_ref()?, probe))
    }

    pub(super) fn knock(&self, leg: &Leg) -> Option<Result<&'a Response, String>> {
        let probe =
            self.first_probe(leg.prober.filter(|_| leg.examined)?, leg.backend.address, leg.backend.port);
        Some(self.send(leg.entry.as_ref()?, probe))
    }

    pub(super) fn probe(&mut self, legs: &mut [Leg<'a>]) {
        for leg in legs.iter_mut() {
            leg.response = self.knock(leg).and_then(Result::ok).cloned();
            if matches!(leg.response, Some(Response::Answered(_))) {
                self.confirm(leg);
            }
        }
        let is_puzzle = |leg: &&mut Leg| {
            leg.response.is_some() && !leg.confirmed && !leg.steps.iter().any(Step::is_broken)
        };
        let mut puzzles: Vec<_> = legs.iter_mut().filter(is_puzzle).collect();
        let watched: Vec<&Leg> = puzzles.iter().take(MAX_FLOWS).map(|leg| &**leg).collect();
        let traced = self.trace(&watched, 1).into_iter().chain(std::iter::repeat_with(Traced::default));
        for (leg, traced) in puzzles.iter_mut().zip(traced) {
            leg.confirmed = traced.arrived;
            let fault = traced.fault.or_else(|| self.untraced(leg).filter(|_| !traced.arrived));
            leg.surprised = fault.as_ref().is_some_and(Step::is_broken);
            leg.steps.retain(|step| {
                fault.as_ref().is_none_or(|fault| step.layer != fault.layer || step.status == Status::Warning)
            });
            leg.steps.extend(fault);
        }
        if let Some(turn) = self.turn.clone() {
            self.probe_door(&turn, legs);
        }
    }

    /// An answer overrules whatever said that there could be none.
    fn confirm(&self, leg: &mut Leg) {
        leg.confirmed = true;
        let by_client = leg.prober == Some(self.source.place()) && leg.entry == self.source.node;
        for step in &mut leg.steps {
            let node = match step.layer {
                // The guard answers the handshake, whatever is behind it.
                Layer::Listener if leg.guarded => continue,
                Layer::Listener if step.status == Status::Unchecked => {
                    *step = Step::ok(Layer::Listener, "it answers");
                    continue;
                }
                _ if !step.is_broken() => continue,
                Layer::EgressPolicy if by_client => &leg.entry,
                Layer::IngressPolicy => &leg.backend.node,
                // A handshake says nothing of large packets, nor of whose answer it is.
                Layer::Route if step.text.contains(super::route::BLACK_HOLE) => continue,
                Layer::EgressPolicy | Layer::Endpoints => continue,
                _ => &None,
            };
            leg.surprised = true;
            *step = match node {
                Some(node) => self.unenforced(step.clone(), node),
                None => Step { status: Status::Warning, ..step.clone() }
                    .because(["yet a real probe was answered"]),
            };
        }
    }

    /// If every backend can be reached, a probe that fails at the dialled address fails in its translation.
    fn probe_door(&mut self, turn: &Turn, legs: &mut [Leg]) {
        let Some(Ok(response)) = self.knock_at_door() else { return };
        let fine =
            |leg: &Leg| !leg.steps.iter().any(Step::is_broken) && (leg.confirmed || leg.prober.is_none());
        if matches!(response, Response::Answered(_))
            || self.steps.iter().any(Step::is_broken)
            || !legs.iter().all(fine)
        {
            return;
        }
        let node = Some(turn.node.clone()).filter(|node| Some(node) != self.source.node.as_ref());
        let mut leg = self.leg(None, Backend { address: turn.address, port: self.port, pod: None, node }, 0);
        leg.response = Some(response.clone());
        // Silence proves nothing for UDP; only a drop that is seen does.
        let quiet = is_udp(self.port) && *response == Response::Silence;
        let traced = self.trace(&[&leg], 2).pop().unwrap_or_default();
        let fault = match traced
            .fault
            .filter(|fault| fault.layer == Layer::Dataplane || leg.backend.node.is_some() && !quiet)
        {
            Some(fault) => fault,
            None if quiet || traced.arrived => return,
            None => {
                let cause =
                    format!("the backends answer at their own addresses, but not through {}", turn.what);
                self.blame_agent(Layer::Dataplane, &turn.node, cause)
            }
        };
        legs.iter_mut().for_each(|leg| leg.surprised = true);
        self.steps.push(fault);
    }

    /// Three rounds: the nodes begin to watch, the probes are sent again, and the nodes tell what they saw.
    /// `batch` tells the traces of one walk apart.
    pub(super) fn trace(&self, legs: &[&Leg], batch: u64) -> Vec<Traced> {
        if self.witness.is_pending() {
            return Vec::new();
        }
        let batch = batch + 2 * self.hop;
        let token = self.witness.nonce.wrapping_add(batch);
        let span = WATCHED_PORTS.end - WATCHED_PORTS.start;
        let port = |at: usize| {
            (WATCHED_PORTS.start + self.witness.nonce % span + batch * MAX_FLOWS as u64 + at as u64) as u16
        };
        let mut watches: BTreeMap<&Name, Vec<(usize, Flow)>> = BTreeMap::new();
        for (at, leg) in legs.iter().enumerate() {
            for node in
                leg.entry.iter().chain(leg.backend.node.iter().filter(|it| Some(*it) != leg.entry.as_ref()))
            {
                watches.entry(node).or_default().push((at, self.flow(leg, node, port(at))));
            }
        }
        let watch = |flows: &[(usize, Flow)]| Check::Watch {
            token,
            flows: flows.iter().map(|&(_, flow)| flow).collect(),
        };
        watches.retain(|node, flows| self.witness.ask(node, watch(flows)).is_ok());
        if self.witness.is_pending() {
            return Vec::new();
        }
        let again = |(at, leg): (usize, &&Leg)| {
            let first = self.first_probe(leg.prober?, leg.backend.address, leg.backend.port);
            let probe = Probe { source_port: Some(port(at)), wait: first.wait / 2, ..first };
            Some((self.send(leg.entry.as_ref()?, probe).ok(), self.underlay(leg, first.wait / 2)))
        };
        let responses: Vec<_> = legs.iter().enumerate().map(again).map(Option::unwrap_or_default).collect();
        if self.witness.is_pending() {
            return Vec::new();
        }
        let mut seen: BTreeMap<(usize, &Name), &[Sight]> = BTreeMap::new();
        for (node, flows) in watches {
            let trails =
                ask!(self.witness, node, Check::Collect { token }, Finding::Trails(trails) => trails);
            seen.extend(
                flows
                    .iter()
                    .zip(trails.into_iter().flatten())
                    .map(|(&(at, _), trail)| ((at, node), &trail[..])),
            );
        }
        let read = |(at, (leg, (response, underlay))): (usize, (&&Leg, (Option<&Response>, _)))| {
            let on = |node: &Option<Name>| seen.get(&(at, node.as_ref()?)).copied();
            match (response, on(&leg.entry)) {
                (Some(Response::Answered(_)), _) => Traced { arrived: true, fault: None },
                (Some(response), Some(near)) => {
                    self.read_trails(leg, response, &Trails { near, far: on(&leg.backend.node), underlay })
                }
                _ => Traced::default(),
            }
        };
        legs.iter().zip(responses).enumerate().map(read).collect()
    }

    fn flow(&self, leg: &Leg, node: &Name, source_port: u16) -> Flow {
        let (backend, is_entry) = (&leg.backend, leg.entry.as_ref() == Some(node));
        let family = Family::of(backend.address);
        let flow = Flow {
            protocol: backend.port.map(|(protocol, _)| protocol),
            family,
            client: Some(leg.client)
                .filter(|_| leg.prober != Some(Place::Node) || backend.own_pod().is_some()),
            client_port: backend.port.map(|_| source_port),
            // A Service's address does not stay on the packet.
            server: Some(backend.address)
                .filter(|&address| backend.port.is_none() || Some(address) != self.dialled),
            server_port: None,
        };
        if is_entry
            || backend.own_pod().is_some()
            || leg.prober == Some(Place::Node)
            || !self.masquerades(backend.address)
        {
            return flow;
        }
        // It arrives with its node's address, and a port that nobody can foretell.
        let client = leg.entry.as_ref().and_then(|entry| family.first(&self.cluster.node(entry)?.addresses));
        Flow {
            client,
            client_port: None,
            server: Some(backend.address),
            server_port: backend.port.map(|(_, port)| port),
            ..flow
        }
    }

    /// Whether the two nodes reach each other at their own addresses.
    fn underlay(&self, leg: &Leg, wait: Duration) -> Option<bool> {
        let (entry, far) =
            (leg.entry.as_ref()?, leg.backend.node.as_ref().filter(|far| Some(*far) != leg.entry.as_ref())?);
        let to = self.underlay_address(far)?;
        let response =
            self.send(entry, Probe { from: Place::Node, to, port: None, source_port: None, wait }).ok()?;
        Some(matches!(response, Response::Answered(_)))
    }

    /// The end of its tunnels.
    pub(super) fn underlay_address(&self, node: &Name) -> Option<IpAddr> {
        Family::BOTH.into_iter().find_map(|family| family.first(&self.cluster.node(node)?.addresses))
    }
}

pub(super) fn is_udp(port: Option<(Protocol, u16)>) -> bool {
    port.is_some_and(|(protocol, _)| protocol == Protocol::Udp)
}
