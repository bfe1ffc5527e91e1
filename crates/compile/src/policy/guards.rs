//! All HTTPPolicies of the cluster, and the guards that they give a pod's ports.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use podwire_model::gates::{Clause, Gate, Peers, Ports, RuleRef, Stage};
use podwire_model::http::policy::{Clients, Guard, HttpPolicy, Permit, TcpPort};
use podwire_model::policy::{Direction, Effect, Tier};
use podwire_model::ports::{PortRange, PortSet};
use podwire_model::{Name, ObjectName, ObjectRef, Problem, Protocol};

use super::census::Resident;
use super::clauses::Lowered;
use super::digest::digest;
use super::library::Gatekeeper;

/// For one port, where each rule counts once for each of its selectors. Each may be a set in the kernel.
const MAX_CLIENTS: usize = 1_000;

#[derive(Debug)]
struct Entry {
    policy: HttpPolicy,
    /// Most policies never select a pod of this node.
    lowered: OnceLock<(Vec<Arc<Permit>>, Lowered)>,
}

impl Entry {
    fn lowered(&self) -> &(Vec<Arc<Permit>>, Lowered) {
        self.lowered.get_or_init(|| {
            let mut named = Lowered::default();
            let permits = self.policy.rules.iter().map(|rule| {
                let clients = named.peers(&rule.peers).into_iter().filter_map(|peers| match peers {
                    Peers::Anyone => Some(Clients::Anyone),
                    Peers::Group(id) => Some(Clients::Group(id)),
                    Peers::Block(id) => Some(Clients::Block(id)),
                    Peers::Domain(_) | Peers::Unlisted { .. } => None,
                });
                let (policy, requests) = (self.policy.reference(), rule.requests.clone());
                Arc::new(Permit { policy, index: rule.index, clients: clients.collect(), requests })
            });
            (permits.collect(), named)
        })
    }

    fn problem(&self, reason: &str, cause: String, fix: &str) -> Problem {
        self.policy.reference().problem(reason, cause, fix)
    }
}

/// By namespace and name.
#[derive(Debug, Default)]
pub(super) struct HttpLibrary(HashMap<Name, BTreeMap<Name, Entry>>);

impl HttpLibrary {
    /// Says whether that changes anything.
    pub fn set(&mut self, name: &ObjectName, policy: Option<HttpPolicy>) -> bool {
        let entries = self.0.entry(name.namespace.clone()).or_default();
        let changes = entries.get(&name.name).map(|entry| &entry.policy) != policy.as_ref();
        if changes {
            let entry = policy.map(|policy| Entry { policy, lowered: OnceLock::new() });
            crate::assign(entries, name.name.clone(), entry);
        }
        if entries.is_empty() {
            self.0.remove(&name.namespace);
        }
        changes
    }

    /// One that could select a pod of this namespace, whatever the pod's labels are.
    pub fn may_restrict(&self, namespace: &str) -> Option<ObjectRef> {
        self.of(namespace).next().map(|entry| entry.policy.reference())
    }

    fn of(&self, namespace: &str) -> impl Iterator<Item = &Entry> {
        self.0.get(namespace).into_iter().flat_map(BTreeMap::values)
    }
}

impl Gatekeeper<'_> {
    /// By port. A policy whose ports are unknown closes `ingress` instead.
    pub fn guards(&mut self, pod: &Resident, audit: bool, ingress: &mut Gate) -> Vec<Guard> {
        let library = self.http_library;
        let mut by_port: BTreeMap<u16, Vec<&Entry>> = BTreeMap::new();
        for entry in library.of(&pod.name.namespace).filter(|entry| entry.policy.pods.matches(&pod.labels)) {
            let Some(ports) = &entry.policy.ports else {
                close(ingress, entry.policy.reference(), self.audit);
                continue;
            };
            let mut numbers: Vec<u16> = ports.iter().flat_map(|port| numbers(port, pod)).collect();
            numbers.sort_unstable();
            numbers.dedup();
            if numbers.is_empty() {
                let cause = "it selects a pod that has no TCP port of such a name, and guards nothing there";
                let fix = "give the port's number, or select only the pods that have that name";
                self.complain(entry.problem("NoSuchPort", cause.into(), fix));
            }
            numbers.into_iter().for_each(|port| by_port.entry(port).or_default().push(entry));
        }
        by_port.into_iter().map(|(port, entries)| self.guard(port, audit, &entries)).collect()
    }

    fn guard(&mut self, port: u16, audit: bool, entries: &[&Entry]) -> Guard {
        let (mut guard, mut room) = (Guard { port, audit, ..Guard::default() }, MAX_CLIENTS);
        for entry in entries {
            guard.policies.push(entry.policy.reference());
            let (permits, named) = entry.lowered();
            let Some(left) = room.checked_sub(permits.iter().map(|permit| permit.clients.len()).sum()) else {
                let cause = format!(
                    "with it, a port would have over {MAX_CLIENTS} selectors, so it allows nothing there"
                );
                self.complain(entry.problem(
                    "TooManyRules",
                    cause,
                    "give the clients a common label, and select that",
                ));
                continue;
            };
            room = left;
            self.definitions.learn(named);
            guard.permits.extend(permits.iter().cloned());
        }
        guard
    }

    fn complain(&mut self, problem: Problem) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }
}

fn numbers(port: &TcpPort, pod: &Resident) -> Vec<u16> {
    match port {
        TcpPort::Number(number) => vec![*number],
        TcpPort::Named(name) => {
            let named = pod.ports.iter().filter(|it| it.name == *name && it.protocol == Protocol::Tcp);
            named.map(|it| it.port).collect()
        }
    }
}

/// Denies all TCP, ahead of the Admin tier's own rules.
fn close(ingress: &mut Gate, policy: ObjectRef, audit: bool) {
    let mut stage =
        ingress.admin.as_deref().cloned().unwrap_or(Stage { tier: Tier::Admin, audit, ..Stage::default() });
    let tcp = PortSet::from_iter([PortRange::whole(Protocol::Tcp)]);
    let name = "its ports cannot be read".into();
    let rule = Arc::new(RuleRef { policy: policy.clone(), direction: Direction::Ingress, index: 0, name });
    let ports = Ports::Numbers(digest(&tcp), tcp);
    stage.clauses.insert(0, Clause { rule, effect: Effect::Deny, peers: Peers::Anyone, ports });
    stage.policies.insert(0, policy);
    stage.id = digest(&stage);
    ingress.admin = Some(Arc::new(stage));
}
