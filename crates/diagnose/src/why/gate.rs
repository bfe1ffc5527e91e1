//! What one gate says to a connection. Verdicts are the compiler's; what is worked out here only explains them.

use podwire_compile::judge::{Attempt, Cause, Ruling, judge};
use podwire_model::facts::Pod;
use podwire_model::gates::Outcome;
use podwire_model::labels::NAMESPACE_NAME;
use podwire_model::policy::{Direction, Effect, Peer, Policy};
use podwire_model::probe::{Check, Finding};
use podwire_model::{Kind, Name, ObjectRef};

use super::policy::{Crossing, Party};
use super::report::port_words;
use super::witness::ask;
use super::{Layer, Status, Step, Walk};
use crate::doctor::Enforcer;
use crate::{Fix, moving};

impl<'a> Walk<'a> {
    pub(super) fn gate(&self, crossing: &Crossing<'a>, examined: bool) -> Step {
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
