//! What the cluster's names are made from, indexed for answering.

mod answer;
mod list;

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use podwire_model::names::{NameChange, NamedEndpoint, ServiceNames};
use podwire_model::{Name, ObjectName};
use slab::Slab;

pub(crate) use answer::Outcome;

#[derive(Default)]
pub(crate) struct Zone {
    /// Until then, a name that is missing here may exist all the same.
    pub synced: bool,
    /// The SOA's serial number.
    pub serial: u32,
    namespaces: HashMap<Name, Namespace>,
    services: Slab<Service>,
    /// Which Services may have an address, as (its hash, index in `services`): a third of the size
    /// of an index by the address itself, and a false match costs one more comparison.
    by_address: BTreeSet<(u32, u32)>,
    hasher: foldhash::fast::RandomState,
}

struct Service {
    name: ObjectName,
    names: Arc<ServiceNames>,
}

#[derive(Default)]
struct Namespace {
    /// The Namespace object is known. Its contents can come before it, and go after it.
    declared: bool,
    services: HashMap<Name, u32>,
    pods: HashMap<Name, Vec<IpAddr>>,
    /// How many of `pods` have each address.
    pod_addresses: HashMap<IpAddr, u32>,
}

impl Zone {
    pub fn apply(&mut self, change: NameChange) {
        let namespace = match change {
            NameChange::Service(name, names) => {
                self.remove_service(&name);
                if let Some(names) = names {
                    self.add_service(Service { name: name.clone(), names });
                }
                name.namespace
            }
            NameChange::Namespace(name, exists) => {
                self.namespaces.entry(name.clone()).or_default().declared = exists;
                name
            }
            NameChange::Pod(name, addresses) => {
                self.namespaces.entry(name.namespace.clone()).or_default().set_pod(name.name, addresses);
                name.namespace
            }
        };
        if self.namespaces.get(&namespace).is_some_and(Namespace::is_unused) {
            self.namespaces.remove(&namespace);
        }
    }

    fn add_service(&mut self, service: Service) {
        let index = self.services.vacant_key() as u32;
        for address in addresses(&service.names) {
            self.by_address.insert((self.hash(address), index));
        }
        let namespace = self.namespaces.entry(service.name.namespace.clone()).or_default();
        namespace.services.insert(service.name.name.clone(), index);
        self.services.insert(service);
    }

    fn remove_service(&mut self, name: &ObjectName) {
        let namespace = self.namespaces.get_mut(&name.namespace);
        if let Some(index) = namespace.and_then(|namespace| namespace.services.remove(&name.name)) {
            for address in addresses(&self.services.remove(index as usize).names) {
                self.by_address.remove(&(self.hash(address), index));
            }
        }
    }

    fn service(&self, namespace: &str, name: &str) -> Option<&Service> {
        Some(&self.services[*self.namespaces.get(namespace)?.services.get(name)? as usize])
    }

    /// Every Service that has the address, and rarely one that does not.
    fn candidates(&self, address: IpAddr) -> impl Iterator<Item = &Service> {
        let hash = self.hash(address);
        self.by_address.range((hash, 0)..=(hash, u32::MAX)).map(|&(_, index)| &self.services[index as usize])
    }

    fn hash(&self, address: IpAddr) -> u32 {
        self.hasher.hash_one(address) as u32
    }
}

impl Namespace {
    fn is_unused(&self) -> bool {
        !self.declared && self.services.is_empty() && self.pods.is_empty()
    }

    fn set_pod(&mut self, name: Name, addresses: Option<Vec<IpAddr>>) {
        for address in self.pods.remove(&name).unwrap_or_default() {
            if let Some(count @ 2..) = self.pod_addresses.remove(&address) {
                self.pod_addresses.insert(address, count - 1);
            }
        }
        if let Some(addresses) = addresses {
            for &address in &addresses {
                *self.pod_addresses.entry(address).or_default() += 1;
            }
            self.pods.insert(name, addresses);
        }
    }
}

fn addresses(names: &ServiceNames) -> impl Iterator<Item = IpAddr> {
    names.cluster_ips.iter().copied().chain(names.endpoints().map(|endpoint| endpoint.address))
}

/// The first label of an endpoint's own name.
fn endpoint_label(endpoint: &NamedEndpoint) -> Name {
    endpoint.hostname.as_deref().cloned().unwrap_or_else(|| dashed(endpoint.address))
}

fn dashed(address: IpAddr) -> Name {
    let mut label: Name =
        address.to_string().chars().map(|c| if c.is_ascii_hexdigit() { c } else { '-' }).collect();
    if label.ends_with('-') {
        label.push('0');
    }
    label
}

fn undashed(label: &str) -> Option<IpAddr> {
    let with = |separator| label.chars().map(|c| if c == '-' { separator } else { c }).collect::<Name>();
    if label.contains(['.', ':']) {
        return None;
    }
    with('.').parse().or_else(|_| with(':').parse()).ok()
}

/// Where an ExternalName Service points. An address is not a name, so it points nowhere.
fn alias_target(external_name: &str) -> Option<crate::wire::Domain> {
    external_name.parse().ok().filter(|_| external_name.parse::<IpAddr>().is_err())
}
