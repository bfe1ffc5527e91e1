//! All policies of the cluster, and the gates that they give a pod.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use podwire_model::gates::{Clause, Gate, Id, Peers, Ports, Stage};
use podwire_model::labels::Labels;
use podwire_model::policy::{AUDIT_LABEL, Direction, Effect, Policy, Tier};
use podwire_model::{Name, ObjectName, Problem};

use super::blocks::BlockDefinition;
use super::clauses::Lowered;
use super::digest::digest;
use super::groups::GroupDefinition;
use super::guards::HttpLibrary;

/// For one pod and direction. Whoever may write a NetworkPolicy must not be able to stall a node's agent.
const MAX_CLAUSES: usize = 1_000;

#[derive(Debug)]
struct Entry {
    policy: Box<Policy>,
    /// By direction. Most policies never select a pod of this node.
    lowered: [OnceLock<Box<Lowered>>; 2],
}

impl Entry {
    fn lowered(&self, direction: Direction) -> &Lowered {
        self.lowered[direction as usize].get_or_init(|| Lowered::new(&self.policy, direction).into())
    }
}

/// By namespace and name. The namespace of a ClusterNetworkPolicy is empty.
#[derive(Debug, Default)]
pub(super) struct Library(HashMap<Name, BTreeMap<Name, Entry>>);

impl Library {
    /// Says whether that changes anything.
    pub fn set(&mut self, name: &ObjectName, policy: Option<Box<Policy>>) -> bool {
        let entries = self.0.entry(name.namespace.clone()).or_default();
        let changes = entries.get(&name.name).map(|entry| &entry.policy) != policy.as_ref();
        if changes {
            crate::assign(
                entries,
                name.name.clone(),
                policy.map(|policy| Entry { policy, lowered: <_>::default() }),
            );
        }
        if entries.is_empty() {
            self.0.remove(&name.namespace);
        }
        changes
    }

    pub fn len(&self) -> usize {
        self.0.values().map(BTreeMap::len).sum()
    }

    /// One that could deny something to a pod of this namespace, whatever the pod's labels are.
    pub fn may_restrict(&self, namespace: &str, labels: Option<&Labels>) -> Option<&Policy> {
        self.within_reach(namespace).map(|entry| &*entry.policy).find(|policy| {
            labels.is_none_or(|labels| {
                policy.subject.namespaces.matches(labels) && !audits(policy.tier, labels)
            })
        })
    }

    fn within_reach(&self, namespace: &str) -> impl Iterator<Item = &Entry> {
        ["", namespace].into_iter().filter_map(|namespace| self.0.get(namespace)).flat_map(BTreeMap::values)
    }
}

/// Whoever may label a namespace does not thereby get past the Admin tier.
pub(super) fn audits(tier: Tier, namespace: &Labels) -> bool {
    tier != Tier::Admin && namespace.get(AUDIT_LABEL.0) == Some(AUDIT_LABEL.1)
}

/// What the clauses of the stages built so far name.
#[derive(Debug, Default)]
pub(super) struct Definitions {
    pub groups: HashMap<Id, GroupDefinition>,
    pub blocks: HashMap<Id, BlockDefinition>,
}

impl Definitions {
    pub fn learn(&mut self, lowered: &Lowered) {
        for (id, group) in &lowered.groups {
            self.groups.entry(*id).or_insert_with(|| group.clone());
        }
        for (id, block) in &lowered.blocks {
            self.blocks.entry(*id).or_insert_with(|| block.clone());
        }
    }
}

/// Builds each distinct stage once.
pub(super) struct Gatekeeper<'a> {
    pub library: &'a Library,
    pub http_library: &'a HttpLibrary,
    pub definitions: &'a mut Definitions,
    pub audit: bool,
    /// The cluster's pods could not be listed, so groups lack members.
    pub blind: bool,
    /// For diagnosis, to which no pod is too new to be known.
    pub omniscient: bool,
    pub problems: Vec<Problem>,
    pub built: HashMap<(Direction, bool, Vec<&'a ObjectName>), Arc<Stage>>,
}

impl<'a> Gatekeeper<'a> {
    /// Egress, then ingress.
    pub fn gates(&mut self, namespace: &str, namespace_labels: &Labels, labels: &Labels) -> [Gate; 2] {
        let library = self.library;
        let mut selecting: Vec<&Entry> = (library.within_reach(namespace))
            .filter(|Entry { policy, .. }| {
                policy.subject.namespaces.matches(namespace_labels) && policy.subject.pods.matches(labels)
            })
            .collect();
        selecting.sort_by_key(|entry| entry.policy.priority);
        Direction::BOTH.map(|direction| {
            let mut stage = |tier| {
                let speaks =
                    |entry: &&Entry| entry.policy.tier == tier && entry.policy.rules(direction).is_some();
                let entries: Vec<_> = selecting.iter().copied().filter(speaks).collect();
                let audit = self.audit || audits(tier, namespace_labels);
                (!entries.is_empty()).then(|| self.stage(tier, direction, audit, &entries))
            };
            Gate { admin: stage(Tier::Admin), last: stage(Tier::Namespace).or_else(|| stage(Tier::Baseline)) }
        })
    }

    fn stage(&mut self, tier: Tier, direction: Direction, audit: bool, entries: &[&'a Entry]) -> Arc<Stage> {
        let key = (direction, audit, entries.iter().map(|entry| &entry.policy.name).collect());
        if let Some(stage) = self.built.get(&key) {
            return stage.clone();
        }
        let mut stage = Stage { tier, audit, ..Stage::default() };
        stage.policies.extend(entries.iter().map(|entry| entry.policy.reference()));
        let entries =
            if tier == Tier::Namespace { self.within_limit(entries, direction) } else { entries.to_vec() };
        for lowered in entries.iter().map(|entry| entry.lowered(direction)) {
            self.definitions.learn(lowered);
            stage.clauses.extend(lowered.clauses.iter().cloned());
        }
        if self.omniscient {
            stage.clauses.retain(|clause| !matches!(clause.peers, Peers::Unlisted { .. }));
        } else if self.blind {
            stage.clauses.iter_mut().for_each(|clause| fail_closed(clause, direction));
        }
        stage.id = digest(&stage);
        self.built.entry(key).or_insert(Arc::new(stage)).clone()
    }

    /// Leaves out the largest, as far as needed. They still isolate, so that only narrows what is allowed.
    fn within_limit(&mut self, entries: &[&'a Entry], direction: Direction) -> Vec<&'a Entry> {
        let size = |entry: &Entry| entry.lowered(direction).clauses.len();
        let (mut kept, mut total) =
            (entries.to_vec(), entries.iter().map(|entry| size(entry)).sum::<usize>());
        kept.sort_by_key(|entry| size(entry));
        while let Some(largest) = kept.pop_if(|_| total > MAX_CLAUSES) {
            total -= size(largest);
            self.problems.push(Problem {
                object: largest.policy.reference(),
                reason: "TooManyRules".into(),
                cause: format!(
                    "with its {} {direction} selectors, a pod would have more than {MAX_CLAUSES}, so it allows that pod nothing",
                    size(largest)
                ),
                fix: "give the peers a common label, and select that".into(),
            });
        }
        kept.sort_by_key(|entry| &entry.policy.name);
        kept
    }
}

/// A group that lacks members makes an Accept narrower, which is safe, and a Deny or Pass too, which is not.
fn fail_closed(clause: &mut Clause, direction: Direction) {
    if clause.effect == Effect::Accept {
        return;
    }
    if matches!(clause.peers, Peers::Group(_)) {
        (clause.effect, clause.peers) = (Effect::Deny, Peers::Anyone);
    }
    if direction == Direction::Egress && matches!(clause.ports, Ports::Named(_)) {
        (clause.effect, clause.ports) = (Effect::Deny, Ports::Any);
    }
}
