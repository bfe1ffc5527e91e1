//! Policies, pods and namespaces to the gates of this node's pods.
//!
//! A change to another node's pod is tried against each group in use. A change to a policy that can
//! concern this node, to a namespace or to a local pod works out all local pods' gates again.

mod admission;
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
use podwire_model::gates::{PolicyDelta, PolicyTables};
use podwire_model::host::Attachment;
use podwire_model::http::policy::HttpPolicy;
use podwire_model::labels::Labels;
use podwire_model::policy::Policy;
use podwire_model::settings::PolicySettings;
use podwire_model::tables::{Edit, Network};
use podwire_model::{Name, ObjectName, Problem};

pub use self::admission::{Admission, PodList};
use self::census::Census;
use self::guards::HttpLibrary;
use self::library::Library;
use self::locals::Locals;
use self::sets::Sets;
use crate::Compiler;
use crate::judge::{DNS_PROTOCOLS, judge_lookup};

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
        self.census.known_namespace(name).cloned()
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
}

impl Compiler {
    /// The addresses in this node's ranges that pods of an earlier network have. Policies can name those
    /// pods as peers, but do not guard them.
    pub fn set_old_pods(&mut self, addresses: &[IpAddr]) {
        self.policies.gates_due |= self.policies.locals.set_old_addresses(addresses);
    }
}
