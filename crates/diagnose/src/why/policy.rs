//! The two gates. Verdicts are the compiler's; what is worked out here only explains them.

use std::net::IpAddr;

use podwire_compile::judge::{Attempt, Cause, Ruling, judge};
use podwire_model::dns::DNS_PORT;
use podwire_model::facts::Pod;
use podwire_model::gates::Outcome;
use podwire_model::labels::NAMESPACE_NAME;
use podwire_model::policy::{Direction, Effect, Peer, Policy};
use podwire_model::probe::{Check, Finding, Passage, Resolver};
use podwire_model::tables::FrontendKey;
use podwire_model::{Kind, Name, ObjectRef, Protocol};

use super::objects::node_at;
use super::report::port_words;
use super::witness::ask;
use super::{Layer, Leg, Status, Step, Walk, dns_service};
use crate::doctor::Enforcer;
use crate::{Fix, moving};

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
            None => (self
                .cluster
                .gap(Kind::Pod, "")
                .filter(|_| backend.address.is_ipv6() || !backend.address.is_unspecified()))
            .map(|gap| {
                Step::unknown(Layer::IngressPolicy, "the address may be a pod's that is not known")
                    .because([&gap.cause])
            }),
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

    fn gate(&self, crossing: &Crossing<'a>, examined: bool) -> Step {
        let Crossing { direction, pod, passage, .. } = crossing;
        let layer = if *direction == Direction::Egress { Layer::EgressPolicy } else { Layer::IngressPolicy };
        let who = self.who(pod);
        if let Some(gap) = self.cluster.gap(Kind::NetworkPolicy, &pod.name.namespace) {
            return Step::unknown(layer, format_args!("the policies of {who} are not known"))
                .because([&gap.cause]);
        }
        let compiled = self.compiled();
        let attempt = Attempt {
            client: passage.client,
            server: passage.server,
            port: passage.port,
            names: &passage.names,
        };
        let ruling = judge(&compiled.tables().policy, *direction, &attempt);
        let step = match ruling.cause {
            Cause::Open => Step::ok(layer, format_args!("no policy isolates {who}")),
            Cause::Itself => Step::ok(layer, "a pod always reaches itself"),
            Cause::Held => Step::unknown(layer, format_args!("the labels of {who} are not known")),
            Cause::Rule(Effect::Deny, rule) if rule.policy.kind == Kind::HTTPPolicy => {
                let cause = format!("the ports of {} cannot be read, so {who} takes no TCP", rule.policy);
                let problems = self.cluster.http.problems.iter().filter(|it| it.object == rule.policy);
                Step::broken(Layer::HttpPolicy, cause, Fix::words("correct its ports"))
                    .because(problems.map(|problem| &problem.cause))
                    .at(self.cluster.origin(rule.policy.kind, &rule.policy.name))
            }
            Cause::Rule(Effect::Deny, rule) => Step::broken(
                layer,
                format_args!("{rule} denies {}", self.words(crossing)),
                self.allow(crossing, self.policy(&rule.policy)),
            )
            .at(self.cluster.origin(rule.policy.kind, &rule.policy.name)),
            Cause::Rule(_, rule) => {
                Step::ok(layer, format_args!("{rule} allows {}", port_words(passage.port)))
            }
            Cause::Isolated(stage) => self.isolated(layer, crossing, stage),
        };
        let step = self.qualify(step, crossing, &ruling);
        let seen = examined.then(|| {
            let check = Check::Gate(*direction, passage.clone());
            ask!(self.witness, &pod.node, check, &Finding::Gate { outcome, missing } => (outcome, missing))
        });
        match seen {
            Some(Ok((Outcome::Denied, _))) if ruling.outcome != Outcome::Denied => {
                let cause = format!(
                    "the agent on {} denies {}, though the policies allow it",
                    pod.node,
                    self.words(crossing)
                );
                self.blame_agent(Layer::Dataplane, &pod.node, cause)
            }
            Some(Ok((_, true))) => {
                step.because([format!("the kernel of {} lacks the rule that guards this pod", pod.node)])
            }
            _ => step,
        }
    }

    /// Takes back what cannot be known, and what is not enforced.
    fn qualify(&self, step: Step, crossing: &Crossing, ruling: &Ruling) -> Step {
        let (layer, text) = (step.layer, &step.text);
        let policies = || {
            if let Cause::Isolated(stage) = ruling.cause { &stage.policies[..] } else { &[] }
                .iter()
                .filter_map(|it| self.policy(it))
        };
        let peers =
            || policies().flat_map(|it| it.rules(crossing.direction)).flatten().flat_map(|rule| &rule.peers);
        let by_namespace_label = |peer: &Peer| match peer {
            Peer::Pods(it) => it.namespaces.requirements().iter().any(|it| it.key != NAMESPACE_NAME),
            _ => false,
        };
        let by_address = |peer: &Peer| matches!(peer, Peer::Block { .. });
        let unknown = |why: &str| {
            Step::unknown(
                layer,
                format_args!("it depends on {why} whether policy allows {}", self.words(crossing)),
            )
        };
        match ruling.outcome {
            Outcome::Allowed => match self
                .cluster
                .gap(Kind::ClusterNetworkPolicy, "")
                .filter(|_| ruling.cause != Cause::Itself)
            {
                Some(gap) => {
                    Step::unknown(layer, format_args!("{text}, but a ClusterNetworkPolicy could deny it"))
                        .because([&gap.cause])
                }
                None => step,
            },
            Outcome::Audited => Step {
                status: Status::Warning,
                text: format!("audit mode lets through what policy denies: {text}"),
                ..step
            },
            Outcome::Denied if let Enforcer::Nobody(why) = self.inquiry.enforcer() => {
                let fix = match self.cluster.settings {
                    Some(_) => Fix::helm("have podwire enforce policy", "policy.enabled=true"),
                    None => Fix::words("install a network plugin that enforces policy, such as podwire"),
                };
                Step::warning(layer, format_args!("nothing enforces policy, since {why}"))
                    .because([text])
                    .with_fix(fix)
            }
            Outcome::Denied if let Some(fix) = self.still_to_move(crossing.pod) => {
                let who = &crossing.pod.name;
                Step::warning(
                    layer,
                    format_args!("policy does not yet cover {who}, which is still on the earlier network"),
                )
                .because([text])
                .with_fix(fix)
            }
            Outcome::Denied => {
                match (crossing.peer, self.cluster.gap(Kind::Namespace, ""), self.cluster.gap(Kind::Pod, ""))
                {
                    (Party::Address(address), ..) if address.is_unspecified() && peers().any(by_address) => {
                        unknown("the name's address")
                    }
                    (Party::Address(it), _, Some(gap))
                        if !it.is_unspecified() && peers().next().is_some() =>
                    {
                        unknown("whose address it is").because([&gap.cause])
                    }
                    (Party::Pod(_), Some(gap), _) if peers().any(by_namespace_label) => {
                        unknown("the labels of namespaces").because([&gap.cause])
                    }
                    _ if self.is_live() && self.witness.absence().is_some() => {
                        step.because(["not checked: whether the cluster's plugin enforces policy"])
                    }
                    _ => step,
                }
            }
        }
    }

    pub(super) fn still_to_move(&self, pod: &Pod) -> Option<Fix> {
        match self.is_unmoved(&pod.node) {
            true => Some(moving::move_node(&pod.node)),
            false => self.is_old_pod(pod).then(|| Fix::recreate(pod)),
        }
    }

    /// Policy denies what a real packet has just done.
    pub(super) fn unenforced(&self, step: Step, node: &Name) -> Step {
        if !step.is_broken() {
            return step;
        }
        let blamed = self.blame_agent(
            step.layer,
            node,
            format!("a real packet got through, so {node} does not enforce this: {}", step.text),
        );
        Step { status: Status::Warning, ..blamed }
    }

    pub(super) fn policy(&self, reference: &ObjectRef) -> Option<&'a Policy> {
        self.cluster.policies.iter().find(|policy| policy.name == reference.name)
    }

    /// "8080/TCP from shop/deployment/web".
    pub(super) fn words(&self, crossing: &Crossing) -> String {
        let peer = match crossing.peer {
            Party::Pod(pod) => self.who(pod),
            Party::ClusterDns => "cluster DNS".into(),
            Party::Node(node, _) => format!("the node {node}"),
            Party::Address(address) => self
                .names
                .last()
                .filter(|_| crossing.direction == Direction::Egress)
                .map_or(address.to_string(), Name::to_string),
        };
        format!(
            "{} {} {peer}",
            port_words(crossing.passage.port),
            if crossing.direction == Direction::Egress { "to" } else { "from" }
        )
    }
}
