//! Which pod holds which address.
//!
//! On this node the CNI plugin's word counts, which comes before the API's and never outlasts the pod.
//! Elsewhere there are only the pods' statuses, which may claim an address that has moved on.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ipnet::IpNet;
use podwire_model::cluster::{NamedPort, Pod};
use podwire_model::labels::{Labels, NAMESPACE_NAME};
use podwire_model::policy::PodSelection;
use podwire_model::{Name, ObjectName};

/// A pod, cut down to what selectors and named ports need.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Resident {
    pub name: ObjectName,
    pub labels: Labels,
    pub ports: Box<[NamedPort]>,
    pub addresses: Box<[IpAddr]>,
    /// Of two that claim one address, the higher has it: one that is not terminating, then the younger.
    rank: (bool, i64),
}

impl From<Pod> for Resident {
    fn from(pod: Pod) -> Resident {
        let Pod { name, labels, ports, addresses, terminating, created, .. } = pod;
        Resident {
            name,
            labels,
            ports: ports.into(),
            addresses: addresses.into(),
            rank: (!terminating, created),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Census {
    namespaces: HashMap<Name, Labels>,
    /// By namespace and name.
    listed: HashMap<Name, HashMap<Name, Arc<Resident>>>,
    claims: HashMap<IpAddr, Vec<Arc<Resident>>>,
    attached: HashMap<IpAddr, Arc<Resident>>,
    local_ranges: Vec<IpNet>,
    /// One copy of each set of labels, and how many there were after the last purge.
    shared_labels: (HashSet<Labels>, usize),
    /// Addresses whose holder may have changed.
    pub touched: HashSet<IpAddr>,
}

impl Census {
    pub fn known_namespace(&self, name: &str) -> Option<&Labels> {
        self.namespaces.get(name)
    }

    pub fn namespace_labels(&self, name: &str) -> Labels {
        self.namespaces.get(name).cloned().unwrap_or_else(|| Labels::from_iter([(NAMESPACE_NAME, name)]))
    }

    /// Says whether that changes anything.
    pub fn set_namespace(&mut self, name: Name, labels: Option<Labels>) -> bool {
        if self.namespaces.get(&name) == labels.as_ref() {
            return false;
        }
        let listed = self.listed.get(&name).into_iter().flat_map(HashMap::values);
        let pods = listed.chain(self.attached.values().filter(|pod| pod.name.namespace == name));
        self.touched.extend(pods.flat_map(|pod| &pod.addresses));
        match labels {
            Some(labels) => self.namespaces.insert(name, labels),
            None => self.namespaces.remove(&name),
        };
        true
    }

    pub fn set_listed(&mut self, name: ObjectName, pod: Option<Pod>) {
        let pod = pod.filter(|pod| !pod.host_network && !pod.addresses.is_empty());
        let pod = pod.map(|pod| Arc::new(Resident { labels: self.share(&pod.labels), ..pod.into() }));
        let pods = self.listed.entry(name.namespace.clone()).or_default();
        let before = match &pod {
            Some(pod) => pods.insert(name.name, pod.clone()),
            None => pods.remove(&name.name),
        };
        if pods.is_empty() {
            self.listed.remove(&name.namespace);
        }
        if before != pod {
            self.touched.extend(before.iter().chain(&pod).flat_map(|pod| &pod.addresses));
        }
        for (before, address) in before.iter().flat_map(|pod| pod.addresses.iter().map(move |it| (pod, it))) {
            let Some(claims) = self.claims.get_mut(address) else { continue };
            claims.retain(|other| !Arc::ptr_eq(other, before));
            if claims.is_empty() {
                self.claims.remove(address);
            }
        }
        for (pod, &address) in pod.iter().flat_map(|pod| pod.addresses.iter().map(move |it| (pod, it))) {
            self.claims.entry(address).or_insert_with(|| Vec::with_capacity(1)).push(pod.clone());
        }
    }

    pub fn forget_listed(&mut self) {
        self.touched.extend(std::mem::take(&mut self.claims).into_keys());
        (self.listed, self.shared_labels) = Default::default();
    }

    fn share(&mut self, labels: &Labels) -> Labels {
        let (all, after_purge) = &mut self.shared_labels;
        if all.len() > 2 * *after_purge {
            all.retain(Labels::is_shared);
            *after_purge = all.len();
        }
        all.get(labels).cloned().unwrap_or_else(|| {
            all.insert(labels.clone());
            labels.clone()
        })
    }

    pub fn set_attached(&mut self, attached: HashMap<IpAddr, Arc<Resident>>) {
        let before = std::mem::replace(&mut self.attached, attached);
        let addresses = before.keys().chain(self.attached.keys());
        self.touched.extend(addresses.filter(|address| before.get(address) != self.attached.get(address)));
    }

    pub fn set_local_ranges(&mut self, ranges: &[IpNet]) {
        if self.local_ranges != ranges {
            self.local_ranges = ranges.to_vec();
            self.touched.extend(self.claims.keys());
        }
    }

    pub fn attached(&self) -> &HashMap<IpAddr, Arc<Resident>> {
        &self.attached
    }

    pub fn holder(&self, address: IpAddr) -> Option<&Arc<Resident>> {
        self.attached.get(&address).or_else(|| {
            let elsewhere = !self.local_ranges.iter().any(|range| range.contains(&address));
            let claims = self.claims.get(&address).filter(|_| elsewhere)?;
            claims.iter().max_by_key(|pod| (pod.rank, &pod.name))
        })
    }

    /// Each address that a selected pod holds, with that pod.
    pub fn selected<'a>(
        &'a self,
        selection: &'a PodSelection,
    ) -> impl Iterator<Item = (IpAddr, &'a Arc<Resident>)> {
        let in_namespace = |name: &Name| selection.namespaces.matches(&self.namespace_labels(name));
        // The replicas of a workload share their labels, and so one verdict.
        let mut verdicts = HashMap::default();
        let mut matches = move |labels: &Labels| {
            *verdicts.entry(labels.identity()).or_insert_with(|| selection.pods.matches(labels))
        };
        let listed = (self.listed.iter().filter(move |(name, _)| in_namespace(name)))
            .flat_map(|(_, pods)| pods.values())
            .filter(move |pod| matches(&pod.labels))
            .flat_map(|pod| pod.addresses.iter().map(move |&address| (address, pod)))
            .filter(|(address, pod)| self.holder(*address).is_some_and(|holder| Arc::ptr_eq(holder, pod)));
        let attached = (self.attached.iter().map(|(&address, pod)| (address, pod)))
            .filter(move |(_, pod)| selection.pods.matches(&pod.labels) && in_namespace(&pod.name.namespace));
        listed.chain(attached)
    }
}
