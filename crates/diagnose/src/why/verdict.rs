//! From the steps of all backends to one report.

use std::collections::HashMap;
use std::time::Duration;

use podwire_model::probe::Response;

use super::question::{Port, Transport, with_port};
use super::report::port_words;
use super::{BackendReport, Layer, Leg, ProbeReport, Report, Status, Step, Verdict, Walk};
use crate::Fix;
use crate::words::some_of;

/// Beyond this many, a fix is no longer small; the next run tells of the rest.
const MOST_FIXES: usize = 4;

impl Walk<'_> {
    pub(super) fn conclude(&mut self, legs: Vec<Leg>) -> Report {
        let at_door = self.knock_at_door().and_then(Result::ok);
        let door_answers = matches!(at_door, Some(Response::Answered(_)));
        let mut surprised = legs.iter().any(|leg| leg.surprised);
        let untranslated = |step: &&mut Step| step.is_broken() && step.layer > Layer::Dns;
        for step in self.steps.iter_mut().filter(untranslated).filter(|_| door_answers) {
            step.status = Status::Warning;
            step.evidence
                .push("yet a real probe was answered, so some node's rules do not follow the cluster".into());
            surprised = true;
        }

        let shared = first_broken(&self.steps).map(|step| step.layer);
        let judge = |leg: &Leg| {
            let layer = shared.into_iter().chain(first_broken(&leg.steps).map(|step| step.layer)).min();
            let proven = leg.confirmed || leg.examined && leg.prober.is_none() && door_answers;
            let verdict = match layer {
                Some(_) => Verdict::Blocked,
                None if proven || !self.is_in_doubt(leg) => Verdict::Ok,
                None => Verdict::Unknown,
            };
            let (backend, port) = (&leg.backend, leg.backend.port.map(|(_, port)| port));
            BackendReport {
                name: backend.label(),
                address: backend.address,
                port,
                node: backend.node.clone(),
                verdict,
                layer,
            }
        };
        let backends: Vec<_> = legs.iter().map(judge).collect();
        // In a running cluster, those that were examined speak for the rest.
        let speaks = |(it, leg): &(&BackendReport, &Leg)| {
            leg.examined || !self.is_live() || it.verdict != Verdict::Unknown
        };
        let verdicts: Vec<_> = backends.iter().zip(&legs).filter(speaks).map(|(it, _)| it.verdict).collect();
        let any = |verdict| verdicts.contains(&verdict);
        let verdict = match () {
            _ if shared.is_some() => Verdict::Blocked,
            _ if any(Verdict::Blocked) && (any(Verdict::Ok) || any(Verdict::Unknown)) => Verdict::Partial,
            _ if any(Verdict::Blocked) => Verdict::Blocked,
            _ if any(Verdict::Unknown) || verdicts.is_empty() && !door_answers => Verdict::Unknown,
            _ => Verdict::Ok,
        };

        let probe = self.probe_report(&legs, at_door, surprised);
        let steps = self.merge(&legs);
        let culprit = match verdict {
            Verdict::Ok => None,
            Verdict::Partial | Verdict::Blocked => first_broken(&steps),
            Verdict::Unknown => {
                (steps.iter().find(|it| it.layer == Layer::Dataplane && it.status == Status::Warning))
                    .or_else(|| steps.iter().find(|step| step.decisive))
            }
        };
        let (layer, cause) = match culprit {
            None if verdict == Verdict::Unknown => (Some(Layer::Dataplane), Some(probe.text.clone())),
            step => (step.map(|step| step.layer), step.map(|step| step.text.clone())),
        };
        let fix = culprit.and_then(|culprit| {
            combined_fix(culprit, self.steps.iter().chain(legs.iter().flat_map(|leg| &leg.steps)))
        });
        Report {
            verdict,
            layer,
            cause,
            fix,
            from: self.source.label.clone(),
            to: self.dialled_words(),
            steps,
            probe,
            backends,
        }
    }

    /// Files can only be asked what they say. A running cluster is taken at its word only by a probe, or
    /// where none can be sent, by its kernels.
    fn is_in_doubt(&self, leg: &Leg) -> bool {
        let mut steps = self.steps.iter().chain(&leg.steps);
        match self.is_live() {
            false => steps.any(|step| step.decisive),
            true if self.witness.absence().is_some() || !leg.examined || leg.prober.is_some() => true,
            true => steps.any(|it| it.decisive || it.status == Status::Unchecked && it.layer != Layer::Route),
        }
    }

    /// In order of their layers, and each said once for all the backends of which it is true.
    fn merge(&self, legs: &[Leg]) -> Vec<Step> {
        let mut merged: Vec<(Step, Vec<String>)> = Vec::new();
        let mut places = HashMap::new();
        for leg in legs {
            let who = leg.backend.pod.map(|pod| self.who(pod));
            for step in &leg.steps {
                let gist = who.as_ref().map_or(step.text.clone(), |who| step.text.replace(who, ""));
                let at = *places.entry((step.layer, gist)).or_insert(merged.len());
                merged.extend((at == merged.len()).then(|| (step.clone(), Vec::new())));
                let (first, unnamed) = &mut merged[at];
                first.backends.push(leg.backend.label());
                unnamed.extend((first.text != step.text).then(|| leg.backend.label()));
            }
        }
        let finish = |(mut step, unnamed): (Step, Vec<String>)| {
            if step.backends.len() == legs.len() {
                step.backends.clear();
            }
            match (unnamed.is_empty(), step.is_broken()) {
                (true, _) => {}
                (false, true) => step.evidence.push(format!("the same goes for {}", some_of(unnamed))),
                (false, false) => step.text += &format!("; likewise {}", some_of(unnamed)),
            }
            step
        };
        let mut steps: Vec<_> = self.steps.iter().cloned().chain(merged.into_iter().map(finish)).collect();
        let faults: Vec<_> = steps.iter().filter(|step| step.is_broken()).cloned().collect();
        // A fault may have said all that a warning would, or leave nothing of the layer to call fine.
        let outdoes = |fault: &Step, step: &Step| match step.status {
            Status::Warning => fault.text.contains(&step.text),
            Status::Ok => {
                step.layer == Layer::Dataplane && fault.layer == step.layer && self.dialled.is_none()
            }
            Status::Unchecked | Status::Broken => false,
        };
        steps.retain(|step| !faults.iter().any(|fault| outdoes(fault, step)));
        steps.sort_by_key(|step| step.layer);
        steps
    }

    fn dialled_words(&self) -> String {
        let host = &self.question.typed[1];
        match (&self.question.port, self.port) {
            _ if self.question.transport == Transport::Icmp => format!("{host} by ICMP"),
            (Some(Port::Number(port)), _) => {
                with_port(host, &port_words(Some((self.question.protocol(), *port))))
            }
            (Some(Port::Named(name)), None) => with_port(host, name),
            (_, port @ Some(_)) => with_port(host, &port_words(port)),
            (None, None) => host.clone(),
        }
    }

    fn probe_report(&self, legs: &[Leg], at_door: Option<&Response>, surprised: bool) -> ProbeReport {
        let sent: Vec<_> = legs.iter().filter_map(|leg| Some((leg, leg.response.as_ref()?))).collect();
        let Some(first) = sent.first().map(|&(_, response)| response).or(at_door) else {
            let refusal = legs
                .iter()
                .filter_map(|leg| self.knock(leg))
                .chain(self.knock_at_door())
                .find_map(Result::err);
            let why = self.witness.absence().map(String::from).or(refusal).unwrap_or_else(|| {
                if self.source.node.is_none() && !legs.is_empty() {
                    "the client is outside the cluster"
                } else {
                    "there is nowhere to send one"
                }
                .into()
            });
            return ProbeReport {
                status: Status::Unchecked,
                text: format!("no real probe: {why}"),
                agrees: None,
            };
        };
        let door_fails = at_door
            .filter(|it| !matches!(it, Response::Answered(_)) && self.steps.iter().any(Step::is_broken));
        let by_stand_in = sent
            .first()
            .filter(|_| door_fails.is_none())
            .and_then(|(leg, _)| leg.entry.as_ref())
            .filter(|&entry| Some(entry) != self.source.node.as_ref());
        let from =
            by_stand_in.map_or(self.source.label.clone(), |node| format!("{node}, in the client's stead,"));
        let arrived = sent.iter().filter(|(leg, _)| leg.confirmed).count();
        let slowest =
            sent.iter().map(|&(_, response)| response).chain(at_door).filter_map(|response| match response {
                Response::Answered(after) => Some(*after),
                _ => None,
            });
        let (status, what) = match (slowest.max(), door_fails.unwrap_or(first)) {
            _ if 0 < arrived && arrived < sent.len() => {
                (Status::Broken, format!("reached {arrived} of {} backends", sent.len()))
            }
            (Some(after), _) if door_fails.is_none() && arrived == sent.len() => {
                let all = match sent.len() {
                    0 | 1 => String::new(),
                    2 => " by both backends".into(),
                    count if count < legs.len() => format!(" by the {count} backends that were tried"),
                    count => format!(" by all {count} backends"),
                };
                (Status::Ok, format!("was answered{all} in {}", milliseconds(after)))
            }
            _ if arrived > 0 && door_fails.is_none() => (Status::Ok, "was seen to arrive".into()),
            (_, Response::Refused) => (Status::Broken, "was refused".into()),
            (_, Response::Unreachable(why)) => (Status::Broken, format!("failed: {why}")),
            _ if super::probe::is_udp(self.port) => {
                (Status::Unchecked, "got no answer, which proves little for UDP".into())
            }
            _ => (Status::Broken, "got no answer".into()),
        };
        let (status, verdict) = match status {
            Status::Ok if surprised => (Status::Warning, ", against the prediction"),
            Status::Broken if surprised => (status, ", against the prediction"),
            Status::Broken => (status, ", as expected"),
            Status::Ok if legs.iter().any(|leg| leg.guarded) => {
                (status, "; it was a handshake, and no request")
            }
            Status::Ok if self.steps.iter().any(Step::is_broken) => (status, ", but it dialled the address"),
            _ => (status, ""),
        };
        ProbeReport {
            status,
            text: format!("a real probe from {from} {what}{verdict}"),
            agrees: Some(!surprised),
        }
    }
}

fn first_broken(steps: &[Step]) -> Option<&Step> {
    steps.iter().filter(|step| step.is_broken()).min_by_key(|step| step.layer)
}

fn milliseconds(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1000.0)
}

/// With those of later faults, so that applying it once is enough.
pub(super) fn combined_fix<'s>(culprit: &'s Step, steps: impl Iterator<Item = &'s Step>) -> Option<Fix> {
    let applies = |fix: &Fix| {
        fix.manifest.is_some()
            || fix
                .commands
                .iter()
                .any(|it| [" patch ", " insert ", " -I ", " del "].iter().any(|verb| it.contains(verb)))
    };
    let mut fixes = vec![culprit.fix.as_ref()?];
    for fix in steps.filter(|step| step.is_broken()).filter_map(|step| step.fix.as_ref()) {
        if applies(fix)
            && !fixes.iter().any(|it| (&it.commands, &it.manifest) == (&fix.commands, &fix.manifest))
            && fixes.len() < MOST_FIXES
        {
            fixes.push(fix);
        }
    }
    let manifests: Vec<_> = fixes.iter().filter_map(|fix| fix.manifest.as_deref()).collect();
    Some(Fix {
        summary: fixes.iter().map(|fix| fix.summary.as_str()).collect::<Vec<_>>().join("; "),
        commands: fixes.iter().flat_map(|fix| fix.commands.clone()).collect(),
        manifest: (!manifests.is_empty()).then(|| manifests.join("---\n")),
    })
}
