//! The endpoints of the Service ports that routes name.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use podwire_model::cluster::{Endpoint, EndpointSlice, Service};
use podwire_model::http::{BackendKey, BackendPort, SharedMap};
use podwire_model::{Family, Name, ObjectName, ObjectRef, Protocol};

/// Why a backend leads nowhere.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unresolved {
    Service,
    Port,
    ExternalName,
}

#[derive(Debug, Default)]
pub(super) struct Backends {
    services: HashMap<ObjectName, Shape>,
    /// By Service, then by their own name.
    slices: HashMap<ObjectName, BTreeMap<Name, EndpointSlice>>,
    service_of_slice: HashMap<ObjectName, Name>,
    users: HashMap<ObjectName, BTreeMap<BackendPort, HashSet<ObjectRef>>>,
    used: HashMap<ObjectRef, BTreeSet<BackendKey>>,
    stale: HashSet<BackendKey>,
    /// The users of Services whose shape has changed.
    pub touched: BTreeSet<ObjectRef>,
}

/// What matters of a Service here.
#[derive(Debug, PartialEq, Eq)]
struct Shape {
    /// Those for TCP.
    ports: Vec<(Name, u16)>,
    primary: Family,
    is_external_name: bool,
}

impl Backends {
    pub fn set_service(&mut self, name: &ObjectName, service: Option<&Service>) {
        let shape = service.map(|service| {
            let ports = service.ports.iter().filter(|it| it.protocol == Protocol::Tcp);
            Shape {
                ports: ports.map(|it| (it.name.clone(), it.port)).collect(),
                primary: service.cluster_ips.first().map_or(Family::V4, |&address| Family::of(address)),
                is_external_name: service.external_name.is_some(),
            }
        });
        if self.services.remove(name) != shape {
            let users = self.users.get(name).into_iter().flat_map(|ports| ports.values().flatten());
            self.touched.extend(users.cloned());
            self.outdate(name);
        }
        self.services.extend(shape.map(|shape| (name.clone(), shape)));
    }

    pub fn set_slice(&mut self, name: ObjectName, slice: Option<EndpointSlice>) {
        if let Some(service) = self.service_of_slice.remove(&name) {
            let service = ObjectName::new(name.namespace.clone(), service);
            let siblings = self.slices.entry(service.clone()).or_default();
            siblings.remove(&name.name);
            if siblings.is_empty() {
                self.slices.remove(&service);
            }
            self.outdate(&service);
        }
        let Some(slice) = slice else { return };
        let service = ObjectName::new(name.namespace.clone(), slice.service.clone());
        self.outdate(&service);
        self.service_of_slice.insert(name.clone(), slice.service.clone());
        self.slices.entry(service).or_default().insert(name.name, slice);
    }

    fn outdate(&mut self, service: &ObjectName) {
        let ports = self.users.get(service).into_iter().flat_map(BTreeMap::keys);
        self.stale.extend(ports.map(|port| BackendKey { service: service.clone(), port: port.clone() }));
    }

    pub fn set_used(&mut self, user: &ObjectRef, keys: BTreeSet<BackendKey>) {
        let former = self.used.remove(user).unwrap_or_default();
        for key in former.symmetric_difference(&keys) {
            let ports = self.users.entry(key.service.clone()).or_default();
            let users = ports.entry(key.port.clone()).or_default();
            if !users.remove(user) {
                users.insert(user.clone());
            }
            if users.is_empty() {
                ports.remove(&key.port);
            }
            if ports.is_empty() {
                self.users.remove(&key.service);
            }
            self.stale.insert(key.clone());
        }
        if !keys.is_empty() {
            self.used.insert(user.clone(), keys);
        }
    }

    /// The port's name, by which the slices know it, and the Service's first family.
    pub fn resolve(&self, key: &BackendKey) -> Result<(&Name, Family), Unresolved> {
        let service = self.services.get(&key.service).ok_or(Unresolved::Service)?;
        if service.is_external_name {
            return Err(Unresolved::ExternalName);
        }
        let port = service.ports.iter().find(|(name, number)| match &key.port {
            BackendPort::Number(wanted) => number == wanted,
            BackendPort::Name(wanted) => name == wanted,
        });
        port.map(|(name, _)| (name, service.primary)).ok_or(Unresolved::Port)
    }

    /// Says whether the table has changed.
    pub fn flush(&mut self, table: &mut SharedMap<BackendKey, Arc<[SocketAddr]>>) -> bool {
        let mut changed = false;
        for key in std::mem::take(&mut self.stale) {
            let is_used = self.users.get(&key.service).is_some_and(|ports| ports.contains_key(&key.port));
            let endpoints = is_used.then(|| self.endpoints(&key));
            if table.get(&key).map(|it| &**it) != endpoints.as_deref() {
                changed = true;
                match endpoints {
                    Some(endpoints) => table.insert(key, endpoints.into()),
                    None => table.remove(&key),
                };
            }
        }
        changed
    }

    /// Of one family only, so that a pod with two addresses counts once.
    fn endpoints(&self, key: &BackendKey) -> Vec<SocketAddr> {
        let Ok((port, primary)) = self.resolve(key) else { return Vec::new() };
        let rank = |it: &Endpoint| {
            let usable = it.ready || (it.serving && it.terminating);
            usable.then(|| (!it.ready, Family::of(it.address) != primary))
        };
        let mut ranked = Vec::new();
        for slice in self.slices.get(&key.service).into_iter().flat_map(BTreeMap::values) {
            let target = slice.ports.iter().find(|it| it.name == *port && it.protocol == Protocol::Tcp);
            let Some(target) = target else { continue };
            let endpoints = slice.endpoints.iter();
            ranked.extend(
                endpoints.filter_map(|it| Some((rank(it)?, SocketAddr::new(it.address, target.port)))),
            );
        }
        ranked.sort_unstable();
        ranked.dedup();
        ranked.iter().take_while(|(rank, _)| *rank == ranked[0].0).map(|&(_, address)| address).collect()
    }
}
