//! Collects findings: equal ones become one, and an effect is filed under its cause.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;

use podwire_model::{Name, ObjectName};

use super::report::{
    Effect, Fault, Finding, Layer, LayerReport, Report, Severity, State, Unchecked, Verdict,
};
use crate::Fix;
use crate::words::counted;

const MOST_EVIDENCE: usize = 8;

/// A finding in the book.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entry(usize);

#[derive(Default)]
pub struct Casebook {
    findings: Vec<Finding>,
    entries: BTreeMap<(Fault, String, Fix), Entry>,
    on_nodes: HashMap<(Fault, Name), Entry>,
    /// Why new pods get no network on a node.
    of_nodes: HashMap<Name, Entry>,
    /// Why a pod does not run.
    of_pods: HashMap<ObjectName, Entry>,
    checked: BTreeMap<Layer, Vec<String>>,
    unchecked: BTreeMap<(Vec<Layer>, String, String), Vec<String>>,
}

impl Finding {
    pub(super) fn error(id: Fault, cause: impl Display, fix: Fix) -> Finding {
        Finding {
            id,
            layer: id.layer(),
            severity: Severity::Error,
            cause: cause.to_string(),
            objects: Vec::new(),
            evidence: Vec::new(),
            effects: Vec::new(),
            fix,
        }
    }

    pub(super) fn warning(id: Fault, cause: impl Display, fix: Fix) -> Finding {
        Finding::error(id, cause, fix).only_if(false)
    }

    /// An error only if so, and else a warning.
    pub(super) fn only_if(self, certain: bool) -> Finding {
        Finding { severity: if certain { Severity::Error } else { Severity::Warning }, ..self }
    }

    pub(super) fn at(mut self, kind: impl Display, name: impl Display) -> Finding {
        self.objects.push(format!("{kind} {name}"));
        self
    }

    pub(super) fn seen(self, evidence: impl Display) -> Finding {
        self.seen_all([evidence])
    }

    pub(super) fn seen_all(mut self, evidence: impl IntoIterator<Item = impl Display>) -> Finding {
        self.evidence.extend(evidence.into_iter().take(MOST_EVIDENCE).map(|line| line.to_string()));
        self
    }
}

impl Casebook {
    pub fn add(&mut self, finding: Finding) -> Entry {
        let key = (finding.id, finding.cause.clone(), finding.fix.clone());
        let entry = *self.entries.entry(key).or_insert(Entry(self.findings.len()));
        for node in finding.objects.iter().filter_map(|object| object.strip_prefix("Node ")) {
            self.on_nodes.entry((finding.id, node.into())).or_insert(entry);
        }
        match self.findings.get_mut(entry.0) {
            None => self.findings.push(finding),
            Some(known) => {
                known.severity = known.severity.min(finding.severity);
                known.objects.extend(finding.objects);
                for line in finding.evidence {
                    if known.evidence.len() < MOST_EVIDENCE && !known.evidence.contains(&line) {
                        known.evidence.push(line);
                    }
                }
            }
        }
        entry
    }

    /// Adds a finding that keeps new pods of the node from their network.
    pub fn add_for_node(&mut self, node: &Name, finding: Finding) -> Entry {
        let entry = self.add(finding.at("Node", node));
        self.blame_for_node(node, entry);
        entry
    }

    pub fn blame_for_node(&mut self, node: &Name, cause: Entry) {
        self.of_nodes.entry(node.clone()).or_insert(cause);
    }

    pub fn blame_for_pod(&mut self, pod: &ObjectName, cause: Entry) {
        self.of_pods.entry(pod.clone()).or_insert(cause);
    }

    pub fn cause_on_node(&self, node: &str) -> Option<Entry> {
        self.of_nodes.get(node).copied()
    }

    pub fn cause_for_pod(&self, pod: &ObjectName) -> Option<Entry> {
        self.of_pods.get(pod).copied()
    }

    /// The first of this kind whose objects include the node.
    pub fn found_on_node(&self, fault: Fault, node: &str) -> Option<Entry> {
        self.on_nodes.get(&(fault, node.into())).copied()
    }

    pub fn fault(&self, entry: Entry) -> Fault {
        self.findings[entry.0].id
    }

    /// `what` completes "so ...".
    pub fn follows(
        &mut self,
        cause: Entry,
        layer: Layer,
        what: &'static str,
        kind: &str,
        name: impl Display,
    ) {
        let (effects, object) = (&mut self.findings[cause.0].effects, format!("{kind} {name}"));
        match effects.iter_mut().find(|effect| effect.what == what) {
            Some(effect) => effect.objects.push(object),
            None => effects.push(Effect { layer, what, objects: vec![object] }),
        }
    }

    pub fn checked(&mut self, layer: Layer, what: impl Display) {
        self.checked.entry(layer).or_default().push(what.to_string());
    }

    /// Notes a check that was made for `count` things, if for any.
    pub fn counted(&mut self, layer: Layer, before: &str, count: usize, noun: &str) {
        if count > 0 {
            self.checked(layer, format!("{before} {}", counted(count, noun)).trim_start());
        }
    }

    pub fn unchecked(&mut self, layers: &[Layer], what: &str, why: impl Display) {
        self.unchecked.entry((layers.into(), what.into(), why.to_string())).or_default();
    }

    pub fn unchecked_on(&mut self, node: &str, layers: &[Layer], what: &str, why: impl Display) {
        let key = (layers.into(), what.into(), why.to_string());
        self.unchecked.entry(key).or_default().push(format!("Node {node}"));
    }

    pub fn close(self) -> Report {
        let Casebook { mut findings, mut checked, unchecked, .. } = self;
        let distinct = |objects: &mut Vec<String>| {
            objects.sort();
            objects.dedup();
        };
        for finding in &mut findings {
            distinct(&mut finding.objects);
            finding.effects.iter_mut().for_each(|effect| distinct(&mut effect.objects));
        }
        findings.sort_by_key(|finding| (finding.layer, finding.severity, finding.id));
        let gap = |((layers, what, why), mut objects)| {
            distinct(&mut objects);
            Unchecked { layers, what, why, objects }
        };
        let unchecked: Vec<Unchecked> = unchecked.into_iter().map(gap).collect();
        let errors = || findings.iter().filter(|finding| finding.severity == Severity::Error);
        let effects = || errors().flat_map(|finding| &finding.effects);
        let layer = |layer| {
            let checked = checked.remove(&layer).unwrap_or_default();
            let worst =
                findings.iter().find(|finding| finding.layer == layer).map(|finding| finding.severity);
            let state = match worst {
                Some(Severity::Error) => State::Error,
                _ if effects().any(|effect| effect.layer == layer) => State::Affected,
                Some(Severity::Warning) => State::Warning,
                None if checked.is_empty() => State::Unchecked,
                None if unchecked.iter().any(|gap| gap.layers.contains(&layer)) => State::Partial,
                None => State::Ok,
            };
            LayerReport { layer, state, checked }
        };
        let is_in_use = |it: &LayerReport| {
            it.layer != Layer::Http
                || it.state != State::Unchecked
                || unchecked.iter().any(|gap| gap.layers.contains(&it.layer))
        };
        let layers: Vec<_> = Layer::ALL.into_iter().map(layer).filter(is_in_use).collect();
        let verdict = match layers.iter().any(|layer| layer.state == State::Error) {
            true => Verdict::Faulty,
            false if layers.iter().all(|layer| layer.state == State::Unchecked) => Verdict::Unknown,
            false => Verdict::Ok,
        };
        Report { verdict, layers, findings, unchecked }
    }
}
