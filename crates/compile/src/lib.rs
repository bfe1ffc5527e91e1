//! Cluster to Tables, as a pure and incremental function.
//!
//! The Tables depend on the current objects alone, never on the order of events. A change to a Service
//! or a slice recompiles that Service; a change to a Node looks at all Nodes again, and at no Service
//! unless this node's own zone or address changed.

mod backends;
mod claims;
mod cluster;
mod dns_address;
mod fabric;
mod names;
mod nodes;
mod problems;
mod service;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

pub use fabric::{fabric, link_mtu};
use foldhash::HashMap;
use ipnet::IpNet;
use podwire_model::cluster::{Change, Object};
use podwire_model::names::NameChange;
use podwire_model::settings::Settings;
use podwire_model::tables::{
    ClusterIpOwner, Delta, Frontend, FrontendKey, FrontendKind, HealthCheck, Network, Tables,
};
use podwire_model::{Kind, Name, ObjectName, ObjectRef, Problem};

use crate::claims::{Claims, Rank};
use crate::cluster::Cluster;
use crate::problems::{Origin, Problems};
use crate::service::Surroundings;

/// Compiles the cluster for one node.
#[derive(Debug)]
pub struct Compiler {
    settings: Settings,
    cluster: Cluster,
    around: Surroundings,
    api_server: Vec<SocketAddr>,
    frontends: Claims<FrontendKey, Arc<Frontend>>,
    cluster_ips: Claims<IpAddr, ClusterIpOwner>,
    health_checks: Claims<u16, HealthCheck>,
    claimed: HashMap<ObjectName, Claimed>,
    dns_keys: Vec<FrontendKey>,
    /// Every node's podCIDRs, routed or not: disjoint and sorted.
    pod_ranges: Vec<IpNet>,
    problems: Problems,
    name_changes: Vec<NameChange>,
    tables: Tables,
}

/// What to withdraw when a Service changes.
#[derive(Debug, Default)]
struct Claimed {
    frontends: Vec<FrontendKey>,
    cluster_ips: Vec<IpAddr>,
    health_port: Option<u16>,
}

impl Compiler {
    /// `api_server` is where this node reaches the API, which no Service may capture.
    pub fn new(node: Name, settings: Settings, api_server: Vec<SocketAddr>) -> Compiler {
        let mut cluster = Cluster::default();
        cluster.network_changed = true;
        Compiler {
            settings,
            cluster,
            around: Surroundings { node, ..Surroundings::default() },
            api_server,
            frontends: Claims::default(),
            cluster_ips: Claims::default(),
            health_checks: Claims::default(),
            claimed: HashMap::default(),
            dns_keys: Vec::new(),
            pod_ranges: Vec::new(),
            problems: Problems::default(),
            name_changes: Vec::new(),
            tables: Tables::default(),
        }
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
            (Some(Object::Node(node)), _) => cluster.set_node(name.name, Some(node)),
            (None, Kind::Node) => cluster.set_node(name.name, None),
            (Some(Object::ServiceCidr(cidr)), _) => cluster.set_service_cidr(name.name, Some(cidr.ranges)),
            (None, Kind::ServiceCIDR) => cluster.set_service_cidr(name.name, None),
            (Some(Object::Service(service)), _) => cluster.set_service(name, Some(service)),
            (None, Kind::Service) => cluster.set_service(name, None),
            (Some(Object::EndpointSlice(slice)), _) => cluster.set_slice(name, Some(slice)),
            (None, Kind::EndpointSlice) => cluster.set_slice(name, None),
            (Some(Object::Namespace(_)), _) => self.set_namespace(name.name, true),
            (None, Kind::Namespace) => self.set_namespace(name.name, false),
            (Some(Object::Pod(pod)), _) => self.set_pod(name, Some(pod.addresses)),
            (None, Kind::Pod) => self.set_pod(name, None),
        }
    }

    fn set_namespace(&mut self, name: Name, exists: bool) {
        let namespaces = &mut self.tables.names.namespaces;
        if if exists { namespaces.insert(name.clone()) } else { namespaces.remove(&name) } {
            self.name_changes.push(NameChange::Namespace(name, exists));
        }
    }

    fn set_pod(&mut self, name: ObjectName, addresses: Option<Vec<IpAddr>>) {
        if assign(&mut self.tables.names.pods, name.clone(), addresses.clone()) != addresses {
            self.name_changes.push(NameChange::Pod(name, addresses));
        }
    }

    /// Brings the Tables up to date, and says what changed in them.
    pub fn compile(&mut self) -> Delta {
        let mut delta = Delta::default();
        let mut network_changed = std::mem::take(&mut self.cluster.network_changed);
        if network_changed || self.cluster.changed_services.contains(&api_service()) {
            self.look_around();
        }
        network_changed |= self.cluster.changed_services.contains(&dns_address::service());
        for name in std::mem::take(&mut self.cluster.changed_services) {
            self.compile_names(&name);
            if self.settings.services.enabled {
                self.compile_rules(name);
            }
        }
        delta.cluster_ips = self.cluster_ips.settle(&mut self.tables.cluster_ips, |_, _| {});
        delta.health_checks = self.health_checks.settle(&mut self.tables.health_checks, |_, _| {});
        if network_changed || delta.cluster_ips.iter().any(|edit| self.in_a_pod_range(edit.key)) {
            delta.network = self.compile_network();
        }
        delta.frontends = self.frontends.settle(&mut self.tables.frontends, |key, claims| {
            self.problems.set(&mut self.tables.problems, Origin::Contest(key), losers(key, claims));
        });
        delta.names = std::mem::take(&mut self.name_changes);
        delta.problems = self.problems.take_fresh();
        delta
    }

    fn look_around(&mut self) {
        let cluster = &mut self.cluster;
        let node = cluster.nodes.get(&self.around.node);
        let mut ranges = self.settings.services.ranges.clone();
        if ranges.is_empty() {
            ranges.extend(cluster.service_cidrs.values().flatten());
        }
        let mut api_servers = self.api_server.clone();
        for slice in cluster.slices_of(&api_service()) {
            for port in &slice.ports {
                api_servers.extend(
                    slice.endpoints.iter().map(|endpoint| SocketAddr::new(endpoint.address, port.port)),
                );
            }
        }
        let around = Surroundings {
            node: self.around.node.clone(),
            zone: node.and_then(|node| node.zone.clone()),
            node_addresses: node.map(|node| node.addresses.clone()).unwrap_or_default(),
            service_ranges: IpNet::aggregate(&ranges),
            api_servers: api_servers.into_iter().collect(),
        };
        if around != self.around {
            self.around = around;
            cluster.changed_services.extend(cluster.services.keys().cloned());
        }
    }

    fn compile_names(&mut self, name: &ObjectName) {
        let service = self.cluster.services.get(name).filter(|_| self.settings.dns.enabled);
        let slices: Vec<_> = self.cluster.slices_of(name).iter().collect();
        let records = service.map(|service| Arc::new(names::service_names(service, &slices)));
        if self.tables.names.services.get(name) != records.as_ref() {
            assign(&mut self.tables.names.services, name.clone(), records.clone());
            self.name_changes.push(NameChange::Service(name.clone(), records));
        }
    }

    fn compile_rules(&mut self, name: ObjectName) {
        let before = self.claimed.remove(&name).unwrap_or_default();
        let own = |rank: &Rank| rank.service == name && rank.kind != FrontendKind::Dns;
        before.frontends.into_iter().for_each(|key| self.frontends.withdraw(key, own));
        before.cluster_ips.into_iter().for_each(|address| self.cluster_ips.withdraw(address, own));
        before.health_port.into_iter().for_each(|port| self.health_checks.withdraw(port, own));

        let mut problems = Vec::new();
        if let Some(service) = self.cluster.services.get(&name) {
            let demands = service::demands(
                service,
                self.cluster.slices_of(&name),
                &self.around,
                &self.settings.services,
            );
            let claimed = Claimed {
                frontends: demands.frontends.iter().map(|&(key, _)| key).collect(),
                cluster_ips: service.cluster_ips.clone(),
                health_port: demands.health_check.as_ref().map(|&(port, _)| port),
            };
            let rank = |kind| Rank { kind, created: service.created, service: name.clone() };
            for (key, frontend) in demands.frontends {
                self.frontends.add(key, rank(frontend.kind), frontend);
            }
            let owner =
                if service.other_proxy { ClusterIpOwner::OtherProxy } else { ClusterIpOwner::Podwire };
            for &address in &service.cluster_ips {
                self.cluster_ips.add(address, rank(FrontendKind::ClusterIp), owner);
            }
            if let Some((port, check)) = demands.health_check {
                self.health_checks.add(port, rank(FrontendKind::NodePort), check);
            }
            self.claimed.insert(name.clone(), claimed);
            problems = demands.problems;
        }
        self.problems.set(&mut self.tables.problems, Origin::Service(name), problems);
    }

    fn in_a_pod_range(&self, address: IpAddr) -> bool {
        let after = self.pod_ranges.partition_point(|range| range.network() <= address);
        self.pod_ranges[..after].last().is_some_and(|range| range.contains(&address))
    }

    /// Whether the result differs.
    fn compile_network(&mut self) -> bool {
        let (cluster, around) = (&self.cluster, &self.around);
        self.pod_ranges =
            IpNet::aggregate(&cluster.nodes.values().flat_map(|node| node.pod_ranges.clone()).collect());
        let routed =
            nodes::route(&cluster.nodes, &around.node, &around.service_ranges, &self.tables.cluster_ips);
        self.problems.set(&mut self.tables.problems, Origin::Nodes, routed.problems);
        let network = Network {
            local: routed.local,
            peers: routed.peers,
            service_ranges: around.service_ranges.clone(),
            dns_addresses: dns_address::addresses(&self.settings.dns, cluster),
        };

        for key in self.dns_keys.drain(..) {
            self.frontends.withdraw(key, |rank| rank.kind == FrontendKind::Dns);
        }
        for (key, frontend) in dns_address::frontends(&network, &cluster.nodes) {
            self.dns_keys.push(key);
            self.frontends.add(
                key,
                Rank { kind: frontend.kind, created: 0, service: frontend.service.clone() },
                frontend,
            );
        }
        std::mem::replace(&mut self.tables.network, network) != self.tables.network
    }
}

fn api_service() -> ObjectName {
    ObjectName::new("default", "kubernetes")
}

fn losers(key: FrontendKey, claims: &[(Rank, Arc<Frontend>)]) -> Vec<Problem> {
    let Some(((winner, _), others)) = claims.split_first() else { return Vec::new() };
    (others.iter().filter(|(rank, _)| rank.service != winner.service))
        .map(|(rank, _)| Problem {
            object: ObjectRef { kind: Kind::Service, name: rank.service.clone() },
            reason: "AddressTaken".into(),
            cause: format!("{key} is not served for it, because Service {} has it", winner.service),
            fix: "use another address or port".into(),
        })
        .collect()
}

/// Inserts or removes, and returns what was there.
fn assign<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}
