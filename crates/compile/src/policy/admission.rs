//! Which gates each pod gets, and whether it may start, while not all is known of the cluster.

use std::net::IpAddr;

use foldhash::HashMap;
use podwire_model::gates::{PolicyTables, Subject};
use podwire_model::http::policy::Clients;
use podwire_model::policy::{PodSelection, Policy, Tier};
use podwire_model::settings::PolicySettings;
use podwire_model::{ObjectName, ObjectRef};

use super::Policies;
use super::census::{Census, Resident};
use super::library::{Gatekeeper, audits};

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

impl Policies {
    pub(super) fn subjects(
        &mut self,
        settings: &PolicySettings,
        tables: &PolicyTables,
    ) -> Vec<(IpAddr, Subject)> {
        self.locals.identify();
        let old = self.locals.of_the_old_network();
        let residents = old.iter().chain(self.locals.all.iter().filter_map(|local| local.resident.as_ref()));
        self.census.set_attached(
            residents
                .flat_map(|pod| pod.addresses.iter().map(move |&address| (address, pod.clone())))
                .collect(),
        );
        let census = &self.census;
        let mut keeper = Gatekeeper {
            library: &self.library,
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
            let is_known = census.known_namespace(&name.namespace).is_some();
            let (admission, wanted) = match local.resident.as_ref().filter(|_| is_known) {
                Some(pod) => {
                    let wanted = subject(&mut keeper, census, pod);
                    let needs_list = wanted.as_ref().is_some_and(|it| names_other_pods(it, &keeper));
                    self.needs_pod_list |= needs_list;
                    match (needs_list && self.pod_list == PodList::Awaited, local.running) {
                        (false, _) => (Admission::Granted, wanted),
                        (true, false) => (Admission::NeedsPodList, Some(held(name))),
                        (true, true) => {
                            let present = pod.addresses.iter().find_map(|it| tables.subjects.get(it));
                            (Admission::Granted, present.map(|it| Subject::clone(it)))
                        }
                    }
                }
                None => unlabelled(&keeper, census, name),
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

/// For a pod whose labels, or whose namespace's, are not known.
fn unlabelled(keeper: &Gatekeeper, census: &Census, pod: &ObjectName) -> (Admission, Option<Subject>) {
    let labels = census.known_namespace(&pod.namespace);
    let policy = (keeper.library.may_restrict(&pod.namespace, labels).map(Policy::reference))
        .or_else(|| keeper.http_library.may_restrict(&pod.namespace));
    match policy.filter(|_| !keeper.audit) {
        Some(policy) => (Admission::NeedsLabels(policy), Some(held(pod))),
        None => (Admission::Unknown, None),
    }
}

fn held(pod: &ObjectName) -> Subject {
    Subject { pod: pod.clone(), held: true, ..Subject::default() }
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
