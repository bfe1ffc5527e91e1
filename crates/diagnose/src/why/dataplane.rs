//! The agents on the way, and whether their kernels hold what the cluster asks for.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use podwire_model::facts::{Pod, Source};
use podwire_model::probe::{Check, Finding};
use podwire_model::report::{self, Handling};
use podwire_model::tables::Action;
use podwire_model::{Kind, Name};

use super::witness::ask;
use super::{Door, Layer, Leg, Silence, Status, Step, Walk};
use crate::words::some_of;
use crate::{Fix, moving};

impl<'a> Walk<'a> {
    pub(super) fn status_of(&self, node: &Name) -> Result<&'a report::Status, String> {
        ask!(self.witness, node, Check::Agent, Finding::Agent(status) => &**status)
    }

    pub(super) fn is_unmoved(&self, node: &Name) -> bool {
        let is_named = |other: &Name| {
            let takeover = self.status_of(other).ok().and_then(|status| status.takeover.as_ref());
            takeover.is_some_and(|takeover| takeover.unmoved_nodes.contains(node))
        };
        let mut taken_over = self.cluster.nodes.iter().filter(|node| moving::looks_taken_over(node));
        self.status_of(node).is_err()
            && (self.cluster.node(node).is_some_and(moving::looks_unmoved)
                || taken_over.next().is_some_and(|other| is_named(&other.name)))
            && self.cluster.settings.is_some()
            && !self.cluster.pods.iter().any(|pod| pod.is_agent() && pod.node == *node)
    }

    pub(super) fn is_old_pod(&self, pod: &Pod) -> bool {
        self.status_of(&pod.node).is_ok_and(|status| moving::is_old_pod(status, pod))
    }

    pub(super) fn check_dataplane(&mut self, door: Option<&Door<'a>>, legs: &mut Vec<Leg<'a>>) {
        if let Some(why) = self.witness.absence() {
            self.steps.push(Step::unchecked(
                Layer::Dataplane,
                format_args!("the kernels' rules were not read: {why}"),
            ));
            return;
        }
        let examined = legs.iter().filter(|leg| leg.examined).flat_map(|leg| [&leg.entry, &leg.backend.node]);
        let nodes: BTreeSet<Name> = examined.chain([&self.source.node]).flatten().cloned().collect();
        let troubles: Vec<_> = nodes.iter().filter_map(|node| self.agent_trouble(node)).collect();
        match door {
            Some(door) => self.check_frontend(door, legs),
            None if troubles.is_empty() && self.turn.is_none() => {
                let text = format!("nothing is translated; podwire is up to date on {}", some_of(&nodes));
                self.steps.push(Step::ok(Layer::Dataplane, text));
            }
            None => {}
        }
        self.steps.extend(troubles);
    }

    fn check_frontend(&mut self, door: &Door<'a>, legs: &mut Vec<Leg<'a>>) {
        let (node, name) = (&door.node, &door.service.name);
        let unchecked = |why: &str| {
            Step::unchecked(Layer::Dataplane, format_args!("the rule for Service {name} was not read: {why}"))
        };
        if self.status_of(node).is_ok_and(|status| status.services.is_none()) {
            return self.steps.push(unchecked("Services are left to another proxy"));
        }
        let lane = |it: &'a Handling| if door.outside { it.outside.as_ref() } else { it.action.as_ref() };
        let check = Check::Frontend(door.key);
        let read = ask!(self.witness, node, check, Finding::Frontend { wanted, kernel } => (wanted, kernel));
        let (wanted, kernel) = match read {
            Ok((wanted, kernel)) => (lane(wanted), lane(kernel)),
            Err(why) => return self.steps.push(unchecked(&why)),
        };
        let at = SocketAddr::new(door.address, door.key.port);
        let held = kernel.map_or(&[][..], Action::backends);
        if kernel == Some(&door.action) {
            let hidden = if door.masquerades { ", and gives the client its own address" } else { "" };
            return self.steps.push(Step::ok(
                Layer::Dataplane,
                format_args!("{node} translates {at} to {}{hidden}", some_of(held)),
            ));
        }
        let holds = match kernel {
            None => format!("the rule for Service {name} is missing from the kernel of {node}"),
            Some(Action::Forward(_)) => format!("the kernel of {node} sends {at} to {}", some_of(held)),
            Some(Action::Reject | Action::Drop) => {
                format!("the kernel of {node} has no backend for Service {name}")
            }
        };
        let agent = match wanted == kernel {
            true => "the agent knows no better, so its view of the cluster is stale",
            false => "the agent wants another rule there, and has not written it",
        };
        let should = format!("it should send {at} to {}", some_of(door.action.backends()));
        let step = self.blame_agent(Layer::Dataplane, node, holds).because([should, agent.into()]);
        if held.is_empty() {
            return self.steps.push(step);
        }
        // A change may just be on its way, so only a backend that does not work is a fault.
        for stray in held.iter().filter(|it| !door.action.backends().contains(it)).take(super::MOST_EXAMINED)
        {
            let mut leg = self.leg(
                self.turn.as_ref(),
                self.backend_at(stray.ip(), Some((door.key.protocol, stray.port()))),
                0,
            );
            leg.steps.push(step.clone());
            legs.push(leg);
        }
        self.steps.push(Step { status: Status::Warning, ..step });
    }

    /// That an agent is down or stale breaks no connection in itself: the kernel carries on without it.
    pub(super) fn agent_trouble(&self, node: &Name) -> Option<Step> {
        let doubt = |text: String, fix| Step::warning(Layer::Dataplane, text).with_fix(fix);
        let status = match (self.status_of(node), self.witness.silence(node)) {
            _ if self.is_unmoved(node) => {
                let text = format!("{node} is still on the earlier network, whose rules are not read");
                return Some(Step::unchecked(Layer::Dataplane, text));
            }
            (_, Some(Silence::Down(why))) => {
                return Some(
                    doubt(format!("the agent on {node} is down"), self.restart(node)).because([why]),
                );
            }
            (_, Some(Silence::Barred(why))) => {
                return Some(
                    Step::unchecked(Layer::Dataplane, "podwire's agents cannot be asked").because([why]),
                );
            }
            (status, None) => status.ok()?,
        };
        let reconnect =
            || Fix::words(format_args!("let the agent on {node} reach {} again", status.source.location));
        match &status.source.error {
            Some(error) => Some(
                doubt(format!("the agent on {node} is stale: it has lost its source"), reconnect())
                    .because([error]),
            ),
            None if !status.ready => Some(
                doubt(format!("the agent on {node} is not ready"), self.restart(node))
                    .because(&status.faults),
            ),
            None => None,
        }
    }

    /// A fault that a working agent would have put right.
    pub(super) fn blame_agent(&self, layer: Layer, node: &Name, cause: String) -> Step {
        match self.agent_trouble(node).filter(|trouble| trouble.status == Status::Warning) {
            Some(Step { text, evidence, fix, .. }) => {
                Step::broken(layer, format_args!("{cause}; {text}"), fix.unwrap_or_default())
                    .because(evidence)
            }
            None => Step::broken(layer, cause, self.restart(node)),
        }
    }

    fn restart(&self, node: &Name) -> Fix {
        let summary = format!("start the agent on {node} anew, which interrupts no connection");
        let pod = self.cluster.pods.iter().find(|pod| pod.is_agent() && pod.node == *node);
        match (&self.cluster.source, pod) {
            (Source::Lab(_), _) => {
                Fix::words(format_args!("{summary}; `podwire lab apply` starts one that has died"))
            }
            (_, Some(pod)) => Fix::kubectl(summary, "delete", "pod", &pod.name, &[]),
            _ if self.cluster.gap(Kind::Pod, "").is_some() => Fix::words(summary),
            _ => Fix::words(format_args!(
                "let the DaemonSet podwire-agent run on {node}: check its nodeSelector"
            )),
        }
    }
}
