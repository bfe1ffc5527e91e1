//! Policies, pods and namespaces to the gates of this node's pods.
//!
//! A change to another node's pod is tried against each group in use. A change to a policy that can
//! concern this node, to a namespace or to a local pod works out all local pods' gates again.

mod blocks;
mod census;
mod clauses;
mod digest;
mod groups;
mod guards;
mod library;
mod locals;
mod sets;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use podwire_model::cluster::{Node, Pod};
use podwire_model::gates::{PolicyDelta, PolicyTables, Subject};
use podwire_model::host::Attachment;
use podwire_model::http::policy::{Clients, HttpPolicy};
use podwire_model::labels::Labels;
use podwire_model::policy::{PodSelection, Policy, Tier};
use podwire_model::settings::PolicySettings;
use podwire_model::tables::{Edit, Network};
use podwire_model::{Name, ObjectName, ObjectRef, Problem};

use self::census::{Census, Resident};
use self::guards::HttpLibrary;
use self::library::{Gatekeeper, Library, audits};
use self::locals::Locals;
use self::sets::Sets;
use crate::Compiler;
use crate::judge::{DNS_PROTOCOLS, judge_lookup};

/// How much is known of the other nodes' pods.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum PodList {
    /// A pod whose policy needs them keeps the gates that it has, and a new one is held.
    #[default]
    Awaited,
    /// Policy is enforced without them, and fails closed.
    Overdue,
    Complete,
}

/// Whether a pod that has been wired may start.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Admission {
    Granted,
    /// Its Pod object has not been seen, and no known policy could restrict it.
    Unknown,
    /// Its Pod or Namespace object has not been seen, and this policy could restrict it.
    NeedsLabels(ObjectRef),
    NeedsPodList,
}

#[derive(Debug, Default)]
pub(crate) struct Policies {
    pub every_pod: bool,
    /// Some local pod's policy names pods that may be on other nodes.
    pub needs_pod_list: bool,
    /// What the last compilation refused, until it is taken.
    pub problems: Option<Vec<Problem>>,
    pod_list: PodList,
    census: Census,
    library: Library,
    http_library: HttpLibrary,
    locals: Locals,
    sets: Sets,
    /// By link, for the pods that are not simply granted.
    admissions: HashMap<u32, Admission>,
    gates_due: bool,
}

impl Policies {
    pub fn count(&self) -> usize {
        self.library.len()
    }

    pub fn admission(&self, pod: &Attachment) -> Admission {
        self.admissions.get(&pod.link_index).cloned().unwrap_or(Admission::Granted)
    }

    pub fn pod_at(&self, address: IpAddr) -> Option<&ObjectName> {
        self.census.holder(address).map(|pod| &pod.name)
    }

    /// Its labels, if it is known.
    pub fn namespace(&self, name: &str) -> Option<Labels> {
        self.census.knows_namespace(name).then(|| self.census.namespace_labels(name))
    }

    pub fn set_policy(&mut self, name: ObjectName, policy: Option<Box<Policy>>) {
        self.gates_due |= self.library.set(&name, policy) && self.may_concern(&name);
    }

    pub fn set_http_policy(&mut self, name: ObjectName, policy: Option<HttpPolicy>) {
        self.gates_due |= self.http_library.set(&name, policy) && self.may_concern(&name);
    }

    fn may_concern(&self, name: &ObjectName) -> bool {
        let concerns = |local: &locals::Local| {
            let pod = local.attachment.pod.as_ref().or(local.resident.as_ref().map(|pod| &pod.name));
            pod.is_some_and(|pod| name.namespace.is_empty() || name.namespace == pod.namespace)
        };
        self.every_pod || self.locals.all.iter().any(concerns)
    }

    pub fn set_namespace(&mut self, name: Name, labels: Option<Labels>) {
        self.gates_due |= self.census.set_namespace(name, labels);
    }

    pub fn set_pod(&mut self, name: ObjectName, pod: Option<Pod>) {
        self.census.set_listed(name, pod);
        self.gates_due |= self.every_pod;
    }

    pub fn set_local_pod(&mut self, name: ObjectName, pod: Option<Pod>) {
        self.gates_due |= self.locals.set_object(name, pod);
    }

    pub fn set_attachments(&mut self, attachments: &[Attachment]) {
        self.locals.set_attachments(attachments);
        self.gates_due = true;
    }

    pub fn set_pod_list(&mut self, pod_list: PodList) {
        self.gates_due |= std::mem::replace(&mut self.pod_list, pod_list) != pod_list;
    }

    pub fn forget_pods(&mut self) {
        self.census.forget_listed();
        self.set_pod_list(PodList::Awaited);
    }

    pub fn compile(
        &mut self,
        settings: &PolicySettings,
        around @ (_, network, nodes_changed): (&BTreeMap<Name, Node>, &Network, bool),
        tables: &mut PolicyTables,
    ) -> PolicyDelta {
        let mut delta = PolicyDelta::default();
        if let Some(local) = network.local.as_ref().filter(|_| !self.every_pod) {
            self.census.set_local_ranges(&local.pod_ranges);
        }
        if !std::mem::take(&mut self.gates_due) && !nodes_changed {
            self.sets.update_groups(&mut self.census, tables, &mut delta);
            return delta;
        }
        tables.dns_addresses.clone_from(&network.dns_addresses);
        let running = self.locals.all.iter().filter(|local| local.running);
        let running: HashSet<IpAddr> = running.flat_map(|local| local.attachment.addresses.clone()).collect();
        let mut subjects = self.subjects(settings, tables);

        self.sets.keep_for(subjects.iter().map(|(_, subject)| subject));
        self.sets.update_groups(&mut self.census, tables, &mut delta);
        self.sets.update_blocks(around, tables, &mut delta);
        self.sets.place_dns(&self.census, tables);
        for (_, subject) in subjects.iter_mut().filter(|(_, subject)| !subject.held) {
            let outcomes = DNS_PROTOCOLS.map(|it| (it, judge_lookup(tables, &subject.egress, it).outcome));
            let at = |&address| outcomes.map(|(protocol, outcome)| (address, protocol, outcome));
            subject.lookups = tables.dns_addresses.iter().flat_map(at).collect();
        }

        let mut before = std::mem::take(&mut tables.subjects);
        for (key, subject) in subjects {
            let (before, after) = (before.remove(&key), Arc::new(subject));
            if before.as_ref() != Some(&after) {
                delta.narrows |= running.contains(&key);
                delta.subjects.push(Edit { key, before, after: Some(after.clone()) });
            }
            tables.subjects.insert(key, after);
        }
        delta.subjects.extend(before.into_iter().map(|(key, it)| Edit {
            key,
            before: Some(it),
            after: None,
        }));
        delta
    }

    fn subjects(&mut self, settings: &PolicySettings, tables: &PolicyTables) -> Vec<(IpAddr, Subject)> {
        self.locals.identify();
        let old = self.locals.of_the_old_network();
        let residents = old.iter().chain(self.locals.all.iter().filter_map(|local| local.resident.as_ref()));
        self.census.set_attached(
            residents
                .flat_map(|pod| pod.addresses.iter().map(move |&address| (address, pod.clone())))
                .collect(),
        );
        let (census, library) = (&self.census, &self.library);
        let mut keeper = Gatekeeper {
            library,
            http_library: &self.http_library,
            definitions: &mut self.sets.definitions,
            audit: settings.audit,
            blind: self.pod_list == PodList::Overdue,
            omniscient: self.every_pod,
            problems: Vec::new(),
            built: HashMap::default(),
        };
        if self.every_pod {
            let everyone = PodSelection::default();
            let pods = census.selected(&everyone);
            let subjects =
                pods.filter_map(|(address, pod)| Some((address, subject(&mut keeper, census, pod)?)));
            let subjects = subjects.collect();
            self.problems = Some(keeper.problems);
            self.sets.definitions.groups.values_mut().for_each(|group| group.local = false);
            return subjects;
        }

        let mut subjects = Vec::new();
        (self.needs_pod_list, self.admissions) = Default::default();
        for local in &mut self.locals.all {
            let Some(name) = local.resident.as_ref().map(|pod| &pod.name).or(local.attachment.pod.as_ref())
            else {
                continue;
            };
            let namespace =
                census.knows_namespace(&name.namespace).then(|| census.namespace_labels(&name.namespace));
            let held = || Some(Subject { pod: name.clone(), held: true, ..Subject::default() });
            let (admission, wanted) = match local.resident.as_ref().filter(|_| namespace.is_some()) {
                Some(pod) => {
                    let wanted = subject(&mut keeper, census, pod);
                    let needs_list = wanted.as_ref().is_some_and(|it| names_other_pods(it, &keeper));
                    self.needs_pod_list |= needs_list;
                    match (needs_list && self.pod_list == PodList::Awaited, local.running) {
                        (false, _) => (Admission::Granted, wanted),
                        (true, false) => (Admission::NeedsPodList, held()),
                        (true, true) => {
                            let present = pod.addresses.iter().find_map(|it| tables.subjects.get(it));
                            (Admission::Granted, present.map(|it| Subject::clone(it)))
                        }
                    }
                }
                None => {
                    match (library.may_restrict(&name.namespace, namespace.as_ref()).map(Policy::reference))
                        .or_else(|| self.http_library.may_restrict(&name.namespace))
                        .filter(|_| !settings.audit)
                    {
                        Some(policy) => (Admission::NeedsLabels(policy), held()),
                        None => (Admission::Unknown, None),
                    }
                }
            };
            local.running |= wanted.as_ref().is_none_or(|subject| !subject.held);
            self.admissions.insert(local.attachment.link_index, admission);
            let addresses = &local.attachment.addresses;
            subjects
                .extend(wanted.iter().flat_map(|subject| addresses.iter().map(|&it| (it, subject.clone()))));
        }
        self.problems = Some(keeper.problems);
        subjects
    }
}

impl Compiler {
    /// The addresses in this node's ranges that pods of an earlier network have. Policies can name those
    /// pods as peers, but do not guard them.
    pub fn set_old_pods(&mut self, addresses: &[IpAddr]) {
        self.policies.gates_due |= self.policies.locals.set_old_addresses(addresses);
    }
}

/// Absent for a pod that no policy selects.
fn subject(keeper: &mut Gatekeeper, census: &Census, pod: &Resident) -> Option<Subject> {
    let namespace = &pod.name.namespace;
    let labels = census.namespace_labels(namespace);
    let [egress, mut ingress] = keeper.gates(namespace, &labels, &pod.labels);
    let guards = keeper.guards(pod, keeper.audit || audits(Tier::Namespace, &labels), &mut ingress);
    let selected = egress.stages().chain(ingress.stages()).next().is_some() || !guards.is_empty();
    selected.then(|| Subject { pod: pod.name.clone(), egress, ingress, guards, ..Subject::default() })
}

fn names_other_pods(subject: &Subject, keeper: &Gatekeeper) -> bool {
    let clauses = subject.stages().flat_map(|stage| &stage.clauses);
    clauses.flat_map(|clause| clause.groups()).any(|id| !keeper.definitions.groups[&id].local)
        || subject.http_clients().any(|clients| matches!(clients, Clients::Group(_)))
}
