//! The objects that the compiler has been told of, and which of them changed.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use ipnet::IpNet;
use podwire_model::blocks::{PodBlock, PodPool};
use podwire_model::cluster::{EndpointSlice, Node, Object, Service};
use podwire_model::settings::Settings;
use podwire_model::{Kind, Name, ObjectName};

use crate::blocks::BlockMap;
use crate::update;

#[derive(Debug, Default)]
pub(crate) struct Cluster {
    /// After [`Cluster::map_blocks`], with their blocks among their pod ranges.
    pub nodes: BTreeMap<Name, Node>,
    /// As written, for the Nodes whose pod ranges differ from them.
    pod_cidrs: BTreeMap<Name, Vec<IpNet>>,
    pod_pools: BTreeMap<Name, PodPool>,
    pod_blocks: BTreeMap<Name, PodBlock>,
    pub block_map: BlockMap,
    pub service_cidrs: BTreeMap<Name, Vec<IpNet>>,
    pub services: HashMap<ObjectName, Box<Service>>,
    /// By Service, in order of name. A slice may come before its Service and stay after it.
    slices: HashMap<ObjectName, Vec<EndpointSlice>>,
    service_of_slice: HashMap<ObjectName, Name>,
    pub network_changed: bool,
    pub changed_services: BTreeSet<ObjectName>,
}

impl Cluster {
    /// Takes the kinds that say which addresses are whose, and passes over all others.
    pub fn set_network(&mut self, kind: Kind, name: Name, object: Option<Object>) {
        self.network_changed |= match (object, kind) {
            (Some(Object::Node(node)), _) => self.set_node(name, Some(node)),
            (None, Kind::Node) => self.set_node(name, None),
            (Some(Object::ServiceCidr(cidr)), _) => update(&mut self.service_cidrs, name, Some(cidr.ranges)),
            (None, Kind::ServiceCIDR) => update(&mut self.service_cidrs, name, None),
            (Some(Object::PodPool(pool)), _) => update(&mut self.pod_pools, name, Some(*pool)),
            (None, Kind::PodPool) => update(&mut self.pod_pools, name, None),
            (Some(Object::PodBlock(block)), _) => update(&mut self.pod_blocks, name, Some(*block)),
            (None, Kind::PodBlock) => update(&mut self.pod_blocks, name, None),
            _ => false,
        };
    }

    fn set_node(&mut self, name: Name, mut node: Option<Node>) -> bool {
        let has_new_cidrs = match (&mut node, self.nodes.get(&name), self.pod_cidrs.get(&name)) {
            (Some(node), Some(known), Some(written)) if node.pod_ranges == *written => {
                node.pod_ranges.clone_from(&known.pod_ranges);
                false
            }
            _ => self.pod_cidrs.remove(&name).is_some(),
        };
        // Most updates of a Node are heartbeats, which change none of the fields kept here.
        update(&mut self.nodes, name, node) || has_new_cidrs
    }

    pub fn pod_cidrs_of<'a>(&'a self, node: &'a Node) -> &'a [IpNet] {
        self.pod_cidrs.get(&node.name).unwrap_or(&node.pod_ranges)
    }

    /// Judges the blocks, and gives each Node those that are routed.
    pub fn map_blocks(&mut self, settings: &Settings) {
        for (name, written) in std::mem::take(&mut self.pod_cidrs) {
            self.nodes.entry(name).and_modify(|node| node.pod_ranges = written);
        }
        let services = settings.services.ranges.iter().chain(self.service_cidrs.values().flatten());
        let (chart, services) = (settings.pod_pools.pool(), Vec::from_iter(services.copied()));
        self.block_map = BlockMap::of(chart, &self.pod_pools, &self.pod_blocks, &self.nodes, &services);
        for node in self.nodes.values_mut().filter(|_| !self.pod_blocks.is_empty()) {
            let ranges = self.block_map.ranges_of(node);
            if ranges != node.pod_ranges {
                self.pod_cidrs.insert(node.name.clone(), std::mem::replace(&mut node.pod_ranges, ranges));
            }
        }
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
