//! The controllers' work after a change: nodes, then pods, then Services' addresses.

use std::collections::BTreeMap;

use podwire_model::ObjectName;

use super::node::Node;
use super::resource::{Id, Resource, Spec};
use super::workload::Scheduler;
use super::{Layout, MAX_NODES, Simulation, allocate};
use crate::manifests::Errors;

/// Pods times the Services that select them, so a short manifest can ask for very many.
const MAX_ENDPOINTS: usize = 200_000;

impl Simulation {
    pub(super) fn settle(&mut self, errors: &mut Errors) {
        let mut resources: Vec<_> = self.resources.clone().into_iter().collect();
        resources.sort_by_key(|(_, (order, _))| *order);
        let resources: Vec<(&Id, &Resource)> = resources.iter().map(|(id, (_, it))| (id, &**it)).collect();
        self.settle_nodes(&resources, errors);
        self.settle_pods(&resources, errors);
        self.settle_services(&resources, errors);
    }

    fn settle_nodes(&mut self, resources: &[(&Id, &Resource)], errors: &mut Errors) {
        let before = std::mem::take(&mut self.nodes);
        for index in 0..self.layout.machines.len() {
            let name = Layout::node_name(index);
            if !self.absent.contains(&name) {
                self.nodes.insert(name.clone(), Node::new(&self.layout, index, &name, None));
            }
        }
        for (id, Resource { meta, spec }) in resources {
            let (Spec::Node(spec), name) = (spec, &id.name.name) else { continue };
            let free =
                |index: &usize| before.values().chain(self.nodes.values()).all(|it| it.index != *index);
            let index = (self.layout.machine(name))
                .or(before.get(name).map(|node| node.index))
                .or_else(|| (self.layout.machines.len()..MAX_NODES).find(free))
                .ok_or_else(|| id.blame(meta.origin.error(format_args!("there are over {MAX_NODES} nodes"))));
            if let Some(index) = errors.keep(index) {
                self.nodes.insert(name.clone(), Node::new(&self.layout, index, name, Some((meta, spec))));
            }
        }
    }

    fn settle_pods(&mut self, resources: &[(&Id, &Resource)], errors: &mut Errors) {
        // A dump has a Deployment, its ReplicaSets and their Pods. Only the topmost makes pods.
        let has_owner = |resource: &Resource| {
            resource.meta.owner.as_ref().is_some_and(|(kind, name)| {
                let name = ObjectName::new(resource.meta.name.namespace.clone(), name.clone());
                Id::parse(kind, "").is_some_and(|id| self.resources.contains_key(&Id { name, ..id }))
            })
        };
        let mut workloads: Vec<_> = (resources.iter())
            .filter_map(|&(id, resource)| match &resource.spec {
                Spec::Workload(workload) if !has_owner(resource) => Some((id, &resource.meta, workload)),
                _ => None,
            })
            .collect();
        let mut scheduler = Scheduler {
            layout: &self.layout,
            nodes: &self.nodes,
            before: &self.pods,
            turn: &mut self.turn,
            born: &mut self.born,
            pods: BTreeMap::new(),
            bytes: 0,
        };
        // These pods have the names that Kubernetes gives them; the others' are made up and can yield.
        workloads.sort_by_key(|(id, _, workload)| !(workload.is_single() || id.kind == "StatefulSet"));
        for (id, meta, workload) in workloads {
            errors.keep(scheduler.place(id.kind, meta, workload).map_err(|error| id.blame(error)));
        }
        self.pods = scheduler.pods;
    }

    fn settle_services(&mut self, resources: &[(&Id, &Resource)], errors: &mut Errors) {
        let (mut services, mut ranges) = (Vec::new(), Vec::new());
        for (_, Resource { meta, spec }) in resources {
            match spec {
                Spec::Service(service) => services.push((meta, service)),
                Spec::ServiceCidr(more) => ranges.extend(more),
                _ => {}
            }
        }
        let mut endpoints =
            services.iter().flat_map(|&(meta, service)| self.selected(meta, service).map(move |_| meta));
        if let Some(meta) = endpoints.nth(MAX_ENDPOINTS) {
            let cause =
                format!("Service {}: the cluster would have over {MAX_ENDPOINTS} endpoints", meta.name);
            errors.0.push(meta.origin.error(cause));
        }
        drop(endpoints);
        match allocate::allocate(&services, &self.allocations, &self.layout.families, &ranges) {
            Ok(allocations) => self.allocations = allocations,
            Err(refused) => errors.0.extend(refused.0),
        }
    }
}
