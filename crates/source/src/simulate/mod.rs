//! What Kubernetes would make of a set of manifests: defaults, addresses, pods and EndpointSlices.
//!
//! There is no I/O here. Pods get their addresses from the caller, who either sets up their network
//! or calls [`Simulation::invent_addresses`].

mod allocate;
mod custom;
mod facts;
mod hints;
mod http;
mod layout;
mod node;
mod objects;
mod pod;
mod policy;
mod resource;
mod service;
mod settle;
mod shape;
mod slices;
mod values;
mod workload;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use podwire_model::addr::offset;
use podwire_model::{Kind, Name, ObjectName, ObjectRef, Protocol};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use allocate::Allocation;
pub use layout::{DEFAULT_MTU, Layout, MAX_NODES};
pub use pod::{ContainerPort, DnsBase, Pod, PodDns, Template};
use resource::{Id, Resource, Spec};
pub use resource::{kept_kind_named, kind_named, kinds, qualify};
pub use values::Labels;
pub use workload::MAX_PODS;

use crate::manifests::{self, Errors, Input, Manifest, Origin};

/// In place of a file name, for the objects that every cluster has.
const BUILT_IN: &str = "built in";

#[derive(Debug, Clone)]
pub struct Simulation {
    layout: Layout,
    /// Each with its place in the order of creation.
    resources: BTreeMap<Id, (u32, Arc<Resource>)>,
    created: u32,
    /// The data of each, in base64.
    secrets: BTreeMap<ObjectName, Map<String, Value>>,
    default_certificate: Option<ObjectName>,
    /// Those that are served, each with its place in the ranges of their addresses.
    gateways: BTreeMap<ObjectName, u32>,
    /// Machines whose Node object was deleted.
    absent: BTreeSet<Name>,
    /// The scheduler's place in its round.
    turn: usize,
    /// How many pods there have been.
    born: u64,
    nodes: BTreeMap<Name, node::Node>,
    allocations: BTreeMap<ObjectName, Allocation>,
    pods: BTreeMap<ObjectName, Pod>,
}

/// What became of the manifests, in numbers by kind.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applied {
    pub used: BTreeMap<String, usize>,
    pub skipped: BTreeMap<String, usize>,
    /// Things that are allowed, and probably not meant.
    pub warnings: Vec<String>,
}

impl Simulation {
    /// A cluster with the layout's nodes and Service ranges, and the Service of cluster DNS.
    pub fn new(layout: Layout) -> Result<Simulation, Errors> {
        let built_in =
            format!(include_str!("built_in.yaml"), ranges = serde_json::json!(layout.service_ranges()));
        let mut simulation = Simulation {
            layout,
            resources: BTreeMap::new(),
            created: 0,
            secrets: BTreeMap::new(),
            default_certificate: None,
            gateways: BTreeMap::new(),
            absent: BTreeSet::new(),
            turn: 0,
            born: 0,
            nodes: BTreeMap::new(),
            allocations: BTreeMap::new(),
            pods: BTreeMap::new(),
        };
        simulation.apply(&manifests::parse(&[Input::new(BUILT_IN, built_in)])?)?;
        Ok(simulation)
    }

    /// Adds the manifests, or replaces those of the same kind and name. After an error nothing has changed.
    pub fn apply(&mut self, manifests: &[Manifest]) -> Result<Applied, Errors> {
        let (mut next, mut applied, mut errors) = (self.clone(), Applied::default(), Errors::default());
        let mut seen: BTreeMap<Id, Origin> = BTreeMap::new();
        let mut secrets = Vec::new();
        for manifest in manifests {
            if let Some((name, secret)) = custom::secret(manifest) {
                secrets.push(name.clone());
                next.secrets.insert(name, secret);
                continue;
            }
            let Some(read) = errors.keep(resource::read(manifest)) else { continue };
            let Some((id, resource)) = read.filter(|(_, resource)| !resource.is_foreign()) else {
                applied.warnings.extend(resource::misspelled_kind(manifest).map(|it| it.to_string()));
                *applied.skipped.entry(manifest.kind.clone()).or_default() += 1;
                continue;
            };
            applied.warnings.extend(resource.misspellings(&id, manifest).iter().map(ToString::to_string));
            match seen.insert(id.clone(), manifest.origin()) {
                Some(first) => {
                    applied.warnings.push(format!("{}: {id} replaces the one at {first}", manifest.origin()));
                }
                None => *applied.used.entry(id.kind.into()).or_default() += 1,
            }
            if id.kind == "Node" {
                next.absent.remove(&id.name.name);
            }
            next.created += 1;
            let order = next.resources.get(&id).map_or(next.created, |(order, _)| *order);
            next.resources.insert(id, (order, Arc::new(resource)));
        }
        let named = next.named_secrets();
        for secret in secrets {
            let counts = if named.contains_key(&secret) { &mut applied.used } else { &mut applied.skipped };
            *counts.entry("Secret".into()).or_default() += 1;
        }
        next.settle(&mut errors);
        *self = errors.or(next)?;
        Ok(applied)
    }

    /// `name` may be `namespace/name`. Says whether there was such an object.
    pub fn delete(&mut self, kind: &str, name: &str) -> Result<bool, Errors> {
        let Some(id) = Id::parse(kind, name) else { return Ok(false) };
        let mut next = self.clone();
        let mut found = next.resources.remove(&id).is_some();
        match id.kind {
            "Node" if self.layout.machine(name).is_some() => found |= next.absent.insert(name.into()),
            "Namespace" => {
                next.resources.retain(|id, _| id.name.namespace != name);
                next.secrets.retain(|secret, _| secret.namespace != name);
            }
            "Secret" => found |= next.secrets.remove(&id.name).is_some(),
            // Its workload makes it again, as a new pod with no address yet.
            "Pod" => found |= next.pods.remove(&id.name).is_some(),
            _ => {}
        }
        found |= next.resources.len() < self.resources.len();
        let mut errors = Errors::default();
        next.settle(&mut errors);
        *self = errors.or(next)?;
        Ok(found)
    }

    /// Each with whether a BGPPeer names it.
    fn named_secrets(&self) -> BTreeMap<ObjectName, bool> {
        let mut named = BTreeMap::from_iter(self.default_certificate.clone().map(|name| (name, false)));
        for (_, resource) in self.resources.values() {
            let Spec::Custom(custom) = &resource.spec else { continue };
            for secret in custom.secrets(&resource.meta) {
                *named.entry(secret).or_default() |= custom.kind == Kind::BGPPeer;
            }
        }
        named
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn pods(&self) -> &BTreeMap<ObjectName, Pod> {
        &self.pods
    }

    /// What each Service was given.
    pub fn services(&self) -> &BTreeMap<ObjectName, Allocation> {
        &self.allocations
    }

    pub fn dns_addresses(&self) -> &[IpAddr] {
        self.allocations.get(&allocate::dns_service()).map_or(&[], |given| &given.cluster_ips)
    }

    /// Where the manifest of an object is, unless the object was made here.
    pub fn origin(&self, object: &ObjectRef) -> Option<&Origin> {
        let id = Id { name: object.name.clone(), ..Id::parse(&object.kind.to_string(), "")? };
        self.resources.get(&id).map(|(_, resource)| &resource.meta.origin)
    }

    /// Says that a pod's network is set up.
    pub fn set_addresses(&mut self, pod: &ObjectName, addresses: Vec<IpAddr>) {
        if let Some(pod) = self.pods.get_mut(pod) {
            pod.addresses = addresses;
        }
    }

    /// Gives each pod that has none the lowest free addresses of its node's pod ranges.
    pub fn invent_addresses(&mut self) {
        let mut taken: HashSet<IpAddr> = self.pods.values().flat_map(|pod| pod.addresses.clone()).collect();
        for pod in self.pods.values_mut().filter(|pod| pod.addresses.is_empty()) {
            let Some(node) = self.nodes.get(&pod.node) else { continue };
            let free = |range: ipnet::IpNet| {
                let all = (2..).map(|step| offset(range.network(), step));
                all.take_while(|&address| address < range.broadcast()).find(|&address| taken.insert(address))
            };
            pod.addresses = match pod.template.host_network {
                true => self.layout.node_addresses(node.index),
                false => node.pod_ranges().filter_map(free).collect(),
            };
        }
    }

    /// The ports that a pod declares, and those that Services aim at it by number.
    pub fn ports_of(&self, pod: &Pod) -> BTreeSet<(Protocol, u16)> {
        let namespace = &pod.name.namespace;
        let first = Id { kind: "Service", name: ObjectName::new(namespace.clone(), "") };
        let aimed = (self.resources.range(first..))
            .take_while(|(id, _)| id.kind == "Service" && id.name.namespace == *namespace)
            .flat_map(|(_, (_, resource))| match &resource.spec {
                Spec::Service(service) if service.selects(pod) => &service.ports[..],
                _ => &[],
            })
            .filter_map(|port| Some((port.protocol, port.resolve(pod)?)));
        pod.template.ports.iter().map(|port| (port.protocol, port.port)).chain(aimed).collect()
    }
}
