//! Cluster to Tables, as a pure and incremental function.
//!
//! The Tables depend on the current objects alone, never on the order of events. A change to a Service
//! or a slice recompiles that Service; a change to a Node looks at all Nodes again, and at no Service
//! unless this node's own zone or address changed. `policy` says what its changes cost.

pub mod allocate;
mod announce;
mod backends;
pub mod blocks;
mod claims;
mod cluster;
mod dns_address;
mod fabric;
pub mod http;
pub mod judge;
mod ledger;
mod names;
mod nodes;
mod policy;
mod problems;
mod service;
mod spans;
mod surroundings;
pub mod takeover;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

pub use fabric::{fabric, link_mtu};
use ipnet::IpNet;
use podwire_model::cluster::{Change, Object, Pod};
use podwire_model::dns::{PodRecords, dns_service};
use podwire_model::host::Attachment;
use podwire_model::http::Resource as HttpResource;
use podwire_model::labels::Labels;
use podwire_model::names::NameChange;
use podwire_model::settings::Settings;
use podwire_model::tables::{Delta, Network, Tables};
use podwire_model::{Kind, Name, ObjectName, ObjectRef, Problem};

use crate::announce::Announcer;
pub use crate::announce::Resources;
use crate::cluster::Cluster;
use crate::ledger::Ledger;
use crate::policy::Policies;
pub use crate::policy::{Admission, PodList};
use crate::problems::{Origin, Problems};
use crate::surroundings::{Surroundings, api_service};

/// Compiles the cluster for one node.
#[derive(Debug)]
pub struct Compiler {
    settings: Settings,
    cluster: Cluster,
    around: Surroundings,
    api_server: Vec<SocketAddr>,
    ledger: Ledger,
    /// Every node's podCIDRs, routed or not: disjoint and sorted.
    pod_ranges: Vec<IpNet>,
    policies: Policies,
    announcer: Announcer,
    problems: Problems,
    name_changes: Vec<NameChange>,
    tables: Tables,
}

impl Compiler {
    pub fn new(node: Name, settings: Settings) -> Compiler {
        let mut cluster = Cluster::default();
        cluster.network_changed = true;
        Compiler {
            settings,
            cluster,
            around: Surroundings { node, ..Surroundings::default() },
            api_server: Vec::new(),
            ledger: Ledger::default(),
            pod_ranges: Vec::new(),
            policies: Policies::default(),
            announcer: Announcer::default(),
            problems: Problems::default(),
            name_changes: Vec::new(),
            tables: Tables::default(),
        }
    }

    /// For diagnosis: the policy tables then have the gates of every pod that has an address, and not
    /// those of this node's attachments.
    pub fn judging_every_pod(mut self) -> Compiler {
        self.policies.every_pod = true;
        self
    }

    /// Up to date after [`Compiler::compile`].
    pub fn tables(&self) -> &Tables {
        &self.tables
    }

    pub fn nodes(&self) -> &BTreeMap<Name, podwire_model::cluster::Node> {
        &self.cluster.nodes
    }

    pub fn services(&self) -> impl ExactSizeIterator<Item = &ObjectName> {
        self.cluster.services.keys()
    }

    /// Whether it comes from this node's own pods or Node, so that no other node is sure to report it.
    pub fn is_local(&self, problem: &Problem) -> bool {
        problem.object.name.name == self.around.node || self.problems.stems_from(problem, &Origin::Gates)
    }

    pub fn policy_count(&self) -> usize {
        self.policies.count()
    }

    /// Other nodes' pods are known only while they are watched.
    pub fn pod_at(&self, address: IpAddr) -> Option<&ObjectName> {
        self.policies.pod_at(address)
    }

    /// Whether some policy of this node's pods names pods that may be on other nodes.
    pub fn needs_pod_list(&self) -> bool {
        self.policies.needs_pod_list
    }

    pub fn admission(&self, pod: &Attachment) -> Admission {
        self.policies.admission(pod)
    }

    /// All that the CNI plugin has wired on this node.
    pub fn set_attachments(&mut self, attachments: &[Attachment]) {
        if self.settings.policy.enabled {
            self.policies.set_attachments(attachments);
        }
    }

    /// Takes note of a change to one of this node's own pods, which are followed apart from the rest.
    pub fn apply_local(&mut self, change: Change) {
        match change {
            Change::Put(Object::Pod(pod)) => {
                self.policies.set_local_pod(pod.name.clone(), (pod.node == self.around.node).then_some(*pod));
            }
            Change::Remove(ObjectRef { kind: Kind::Pod, name }) => self.policies.set_local_pod(name, None),
            _ => {}
        }
    }

    /// Where this node reaches the API, which no Service may capture.
    pub fn set_api_server(&mut self, endpoints: Vec<SocketAddr>) {
        self.api_server = endpoints;
        self.look_around();
    }

    pub fn set_pod_list(&mut self, pod_list: PodList) {
        self.policies.set_pod_list(pod_list);
    }

    /// The cluster's pods are no longer watched.
    pub fn forget_pods(&mut self) {
        self.policies.forget_pods();
        self.problems.forget_source(&mut self.tables.problems, Kind::Pod);
    }

    /// Takes note of a change. The work is left to [`Compiler::compile`].
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Put(object) => self.set(object.reference(), Some(object)),
            Change::Remove(reference) => {
                self.problems.set(&mut self.tables.problems, Origin::Source(reference.clone()), Vec::new());
                self.set(reference, None);
            }
            Change::Problems(reference, problems) => {
                self.problems.set(&mut self.tables.problems, Origin::Source(reference), problems);
            }
        }
    }

    fn set(&mut self, ObjectRef { kind, name }: ObjectRef, object: Option<Object>) {
        let cluster = &mut self.cluster;
        match (object, kind) {
            (Some(Object::Service(service)), _) => cluster.set_service(name, Some(service)),
            (None, Kind::Service) => cluster.set_service(name, None),
            (Some(Object::EndpointSlice(slice)), _) => cluster.set_slice(name, Some(slice)),
            (None, Kind::EndpointSlice) => cluster.set_slice(name, None),
            (Some(Object::Namespace(namespace)), _) => self.set_namespace(name.name, Some(namespace.labels)),
            (None, Kind::Namespace) => self.set_namespace(name.name, None),
            (Some(Object::Pod(pod)), _) => self.set_pod(name, Some(*pod)),
            (None, Kind::Pod) => self.set_pod(name, None),
            (Some(Object::Policy(policy)), _) => {
                self.policies.set_policy(name, self.settings.policy.enabled.then_some(policy));
            }
            (None, Kind::NetworkPolicy | Kind::ClusterNetworkPolicy) => self.policies.set_policy(name, None),
            (Some(Object::Balancing(resource)), _) => {
                self.set_resource(ObjectRef { kind, name }, Some(*resource))
            }
            (
                None,
                Kind::IPAddressPool
                | Kind::L2Advertisement
                | Kind::BGPAdvertisement
                | Kind::BGPPeer
                | Kind::Community
                | Kind::Secret,
            ) => self.set_resource(ObjectRef { kind, name }, None),
            (Some(Object::Http(resource)), _) => {
                // Routes have a compiler of their own.
                if let HttpResource::Policy(policy) = *resource {
                    self.policies.set_http_policy(name, self.settings.policy.enabled.then_some(policy));
                }
            }
            (None, Kind::HTTPPolicy) => self.policies.set_http_policy(name, None),
            (
                object @ (Some(
                    Object::Node(_) | Object::ServiceCidr(_) | Object::PodPool(_) | Object::PodBlock(_),
                )
                | None),
                _,
            ) => cluster.set_network(kind, name.name, object),
        }
    }

    fn set_namespace(&mut self, name: Name, labels: Option<Labels>) {
        let (namespaces, exists) = (&mut self.tables.names.namespaces, labels.is_some());
        if if exists { namespaces.insert(name.clone()) } else { namespaces.remove(&name) } {
            self.name_changes.push(NameChange::Namespace(name.clone(), exists));
        }
        self.policies.set_namespace(name, labels);
    }

    fn set_pod(&mut self, name: ObjectName, pod: Option<Pod>) {
        if self.settings.dns.pod_records == PodRecords::Verified {
            let addresses = pod.as_ref().map(|pod| pod.addresses.clone());
            if update(&mut self.tables.names.pods, name.clone(), addresses.clone()) {
                self.name_changes.push(NameChange::Pod(name.clone(), addresses));
            }
        }
        self.policies.set_pod(name, pod);
    }

    /// Brings the Tables up to date, and says what changed in them.
    pub fn compile(&mut self) -> Delta {
        let mut delta = Delta::default();
        self.compile_blocks();
        let mut network_changed = std::mem::take(&mut self.cluster.network_changed);
        if network_changed || self.cluster.changed_services.contains(&api_service()) {
            self.look_around();
        }
        if network_changed {
            self.gather_pod_ranges();
        }
        network_changed |= self.cluster.changed_services.contains(&dns_service());
        for name in std::mem::take(&mut self.cluster.changed_services) {
            self.compile_names(&name);
            self.note_balancer(&name);
            if self.settings.services.enabled {
                self.compile_rules(name);
            }
        }
        delta.cluster_ips = self.ledger.settle_cluster_ips(&mut self.tables);
        delta.health_checks = self.ledger.settle_health_checks(&mut self.tables);
        if network_changed || delta.cluster_ips.iter().any(|edit| is_within(&self.pod_ranges, edit.key)) {
            delta.network = self.compile_network();
        }
        delta.frontends = self.ledger.settle_frontends(&mut self.tables, &mut self.problems);
        delta.announcements = self.compile_announcements(network_changed || delta.network);
        let around = (&self.cluster.nodes, &self.tables.network, network_changed || delta.network);
        delta.policy = self.policies.compile(&self.settings.policy, around, &mut self.tables.policy);
        if let Some(problems) = self.policies.problems.take() {
            self.problems.set(&mut self.tables.problems, Origin::Gates, problems);
        }
        delta.names = std::mem::take(&mut self.name_changes);
        delta.problems = self.problems.take_fresh();
        delta
    }

    fn look_around(&mut self) {
        let cluster = &mut self.cluster;
        let around = Surroundings::of(&self.around.node, cluster, &self.settings.services, &self.api_server);
        if around != self.around {
            self.around = around;
            cluster.changed_services.extend(cluster.services.keys().cloned());
        }
    }

    fn compile_names(&mut self, name: &ObjectName) {
        let service = self.cluster.services.get(name).filter(|_| self.settings.dns.enabled);
        let records =
            service.map(|service| Arc::new(names::service_names(service, self.cluster.slices_of(name))));
        if self.tables.names.services.get(name) != records.as_ref() {
            assign(&mut self.tables.names.services, name.clone(), records.clone());
            self.name_changes.push(NameChange::Service(name.clone(), records));
        }
    }

    fn compile_rules(&mut self, name: ObjectName) {
        self.ledger.withdraw(&name);
        let mut problems = Vec::new();
        if let Some(service) = self.cluster.services.get(&name) {
            let slices = self.cluster.slices_of(&name);
            let (around, settings) = (&self.around, &self.settings.services);
            let mut demands = service::demands(service, slices, around, &self.pod_ranges, settings);
            problems = std::mem::take(&mut demands.problems);
            self.ledger.claim(service, demands);
        }
        self.problems.set(&mut self.tables.problems, Origin::Service(name), problems);
    }

    /// They are no part of the surroundings, or each new Node would recompile every Service.
    fn gather_pod_ranges(&mut self) {
        let Cluster { nodes, services, changed_services, .. } = &mut self.cluster;
        let now = IpNet::aggregate(&nodes.values().flat_map(|node| node.pod_ranges.clone()).collect());
        if now != self.pod_ranges {
            let moved = |&address: &IpAddr| is_within(&now, address) != is_within(&self.pod_ranges, address);
            let affected = services.values().filter(|service| service.external_ips.iter().any(moved));
            changed_services.extend(affected.map(|service| service.name.clone()));
            self.pod_ranges = now;
        }
    }

    /// Whether the result differs.
    fn compile_network(&mut self) -> bool {
        let (cluster, around) = (&self.cluster, &self.around);
        let routed =
            nodes::route(&cluster.nodes, &around.node, &around.service_ranges, &self.tables.cluster_ips);
        self.problems.set(&mut self.tables.problems, Origin::Nodes, routed.problems);
        let network = Network {
            local: routed.local,
            peers: routed.peers,
            service_ranges: around.service_ranges.clone(),
            dns_addresses: dns_address::addresses(&self.settings.dns, cluster),
        };
        self.ledger.claim_for_dns(dns_address::frontends(&network, &cluster.nodes));
        std::mem::replace(&mut self.tables.network, network) != self.tables.network
    }
}

/// `ranges` are disjoint and sorted.
fn is_within(ranges: &[IpNet], address: IpAddr) -> bool {
    let after = ranges.partition_point(|range| range.network() <= address);
    ranges[..after].last().is_some_and(|range| range.contains(&address))
}

/// Inserts or removes, and returns what was there.
fn assign<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}

/// As [`assign`], but says whether that changed the map.
fn update<K: Ord, V: PartialEq>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> bool {
    let changed = map.get(&key) != value.as_ref();
    assign(map, key, value);
    changed
}
