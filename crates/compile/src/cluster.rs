//! The objects that the compiler has been told of, and which of them changed.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use ipnet::IpNet;
use podwire_model::cluster::{EndpointSlice, Node, Service};
use podwire_model::{Name, ObjectName};

use crate::assign;

#[derive(Debug, Default)]
pub(crate) struct Cluster {
    pub nodes: BTreeMap<Name, Node>,
    pub service_cidrs: BTreeMap<Name, Vec<IpNet>>,
    pub services: HashMap<ObjectName, Box<Service>>,
    /// By Service, in order of name. A slice may come before its Service and stay after it.
    slices: HashMap<ObjectName, Vec<EndpointSlice>>,
    service_of_slice: HashMap<ObjectName, Name>,
    pub network_changed: bool,
    pub changed_services: BTreeSet<ObjectName>,
}

impl Cluster {
    pub fn set_node(&mut self, name: Name, node: Option<Node>) {
        // Most updates of a Node are heartbeats, which change none of the fields kept here.
        self.network_changed |= self.nodes.get(&name) != node.as_ref();
        assign(&mut self.nodes, name, node);
    }

    pub fn set_service_cidr(&mut self, name: Name, ranges: Option<Vec<IpNet>>) {
        self.network_changed = true;
        assign(&mut self.service_cidrs, name, ranges);
    }

    pub fn set_service(&mut self, name: ObjectName, service: Option<Box<Service>>) {
        match service {
            Some(service) => self.services.insert(name.clone(), service),
            None => self.services.remove(&name),
        };
        self.changed_services.insert(name);
    }

    pub fn set_slice(&mut self, name: ObjectName, slice: Option<EndpointSlice>) {
        // A slice moves to another Service when its label is edited.
        if let Some(service) = self.service_of_slice.remove(&name) {
            let service = ObjectName::new(name.namespace.clone(), service);
            if let Some(slices) = self.slices.get_mut(&service) {
                slices.retain(|other| other.name != name);
                if slices.is_empty() {
                    self.slices.remove(&service);
                }
            }
            self.changed_services.insert(service);
        }
        let Some(slice) = slice else { return };
        let service = ObjectName::new(name.namespace.clone(), slice.service.clone());
        self.service_of_slice.insert(name, slice.service.clone());
        let slices = self.slices.entry(service.clone()).or_insert_with(|| Vec::with_capacity(1));
        slices.insert(slices.partition_point(|other| other.name < slice.name), slice);
        self.changed_services.insert(service);
    }

    pub fn slices_of(&self, service: &ObjectName) -> &[EndpointSlice] {
        self.slices.get(service).map_or(&[], Vec::as_slice)
    }
}
