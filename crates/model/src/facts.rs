//! What diagnosis knows of a cluster: the compiler's objects, and what else tells why something fails.
//!
//! Facts may end up in a bug report, so they hold no key, no password, no environment and no free annotation.

pub mod http;
mod pod;
mod service;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

pub use self::http::{Certificate, Http, Logins, Secret};
pub use self::pod::{
    AGENT_LABEL, BANDWIDTH_ANNOTATIONS, CONTROLLER_LABEL, ContainerPort, DnsPolicy, INGRESS_LABEL, Owner,
    Phase, Pod, PodDns, Remark, Workload,
};
pub use self::service::{Service, ServiceKind, Slice, TargetPort};
use crate::balancer::Resource;
use crate::blocks::{PodBlock, PodPool};
use crate::cluster::{self, Change, Namespace, Object, ServiceCidr};
use crate::policy::Policy;
use crate::settings::Settings;
use crate::{Kind, Name, ObjectName, Problem};

/// Of [`Facts::balancing`].
pub const BALANCING_KINDS: [Kind; 5] =
    [Kind::IPAddressPool, Kind::L2Advertisement, Kind::BGPAdvertisement, Kind::BGPPeer, Kind::Community];
/// Of [`Http::resources`], all but HTTPPolicy.
pub const ROUTING_KINDS: [Kind; 7] = [
    Kind::Ingress,
    Kind::IngressClass,
    Kind::GatewayClass,
    Kind::Gateway,
    Kind::HTTPRoute,
    Kind::GRPCRoute,
    Kind::ReferenceGrant,
];

/// Every list of objects is sorted by name.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub source: Source,
    /// When an API server was asked, in seconds since 1970.
    pub taken: Option<i64>,
    pub nodes: Vec<Node>,
    /// Also those that are only known because something is in them.
    pub namespaces: Vec<Namespace>,
    /// Finished ones too.
    pub pods: Vec<Pod>,
    /// From files and labs, all. From an API server, only DaemonSets: pods name the others.
    pub workloads: Vec<Workload>,
    pub services: Vec<Service>,
    pub slices: Vec<Slice>,
    pub service_cidrs: Vec<ServiceCidr>,
    /// Both kinds.
    pub policies: Vec<Policy>,
    /// By kind, then by name. No Secret is among them, and no peer has or names a password.
    pub balancing: Vec<Resource>,
    pub pod_pools: Vec<PodPool>,
    pub pod_blocks: Vec<PodBlock>,
    /// From an API server, routes only if they were asked for.
    #[serde(skip_serializing_if = "Http::is_empty")]
    pub http: Http,
    /// What an agent's source refuses. The compiler finds more.
    pub problems: Vec<Problem>,
    /// Of podwire's agents, if it is installed and they could be read.
    pub settings: Option<Settings>,
    /// From the ConfigMap `kube-system/coredns`.
    pub corefile: Option<String>,
    /// The address plan's flags in the control plane's own pods, such as `cluster-cidr`, without dashes.
    pub address_flags: BTreeMap<Name, String>,
    /// `FILE:LINE` by `Kind namespace/name`; see [`Facts::origin`].
    pub origins: BTreeMap<String, String>,
    pub gaps: Vec<Gap>,
    /// What is allowed in the input, and probably not meant. Already printable.
    pub warnings: Vec<String>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// With the API server's URL.
    Cluster(String),
    Lab(String),
    /// Files that show a cluster as it ran.
    Dump,
    /// Nodes, addresses, statuses and slices are all invented.
    #[default]
    Manifests,
}

/// A kind of object that is not fully known, so that finding none proves nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    /// As Kubernetes spells it, such as `NetworkPolicy`.
    pub kind: Name,
    /// The namespaces in which it could be read after all.
    pub known_in: Vec<Name>,
    /// With the fix. Already printable.
    pub cause: String,
}

impl Facts {
    /// All that a compiler is told of this cluster.
    pub fn changes(&self) -> impl Iterator<Item = Change> + '_ {
        let running = self.pods.iter().filter(|pod| !pod.is_finished());
        let objects = (self.nodes.iter().map(|node| Object::Node(node.core.clone())))
            .chain(self.namespaces.iter().cloned().map(Object::Namespace))
            .chain(self.service_cidrs.iter().cloned().map(Object::ServiceCidr))
            .chain(self.policies.iter().map(|policy| Object::Policy(policy.clone().into())))
            .chain(self.balancing.iter().map(|resource| Object::Balancing(resource.clone().into())))
            .chain(self.pod_pools.iter().map(|pool| Object::PodPool(pool.clone().into())))
            .chain(self.pod_blocks.iter().map(|block| Object::PodBlock(block.clone().into())))
            .chain(
                self.http.policies().map(|it| Object::Http(crate::http::Resource::Policy(it.clone()).into())),
            )
            .chain(running.map(|pod| Object::Pod(pod.core.clone().into())))
            .chain(self.services.iter().map(|service| Object::Service(service.core.clone().into())))
            .chain(self.slices.iter().map(|slice| Object::EndpointSlice(slice.core.clone())));
        let problems = self.problems.chunk_by(|a, b| a.object == b.object);
        let of_policies = self.http.problems.chunk_by(|a, b| a.object == b.object);
        let problems = problems.chain(of_policies.filter(|all| all[0].object.kind == Kind::HTTPPolicy));
        objects
            .map(Change::Put)
            .chain(problems.map(|all| Change::Problems(all[0].object.clone(), all.to_vec())))
    }

    /// The Secret that the settings name for hosts without one.
    pub fn default_certificate(&self) -> Option<ObjectName> {
        self.settings.as_ref()?.ingress.default_secret()
    }

    /// Where the manifest of an object is. `kind` is a [`Kind`] or a workload's.
    pub fn origin(&self, kind: impl fmt::Display, name: &ObjectName) -> Option<&str> {
        self.origins.get(&format!("{kind} {name}")).map(String::as_str)
    }

    /// What keeps the objects of a kind in this namespace from being known. The empty namespace means all.
    pub fn gap(&self, kind: impl fmt::Display, namespace: &str) -> Option<&Gap> {
        let kind = kind.to_string();
        self.gaps.iter().find(|gap| gap.kind == kind && !gap.known_in.iter().any(|known| known == namespace))
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub core: cluster::Node,
    pub conditions: Vec<Condition>,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
    /// The kubelet's limit.
    pub max_pods: Option<u32>,
    pub kernel: Name,
    /// Such as `containerd://2.1.4`.
    pub runtime: Name,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    /// Its `type`, such as `Ready`.
    pub kind: Name,
    /// Absent for `Unknown`.
    pub holds: Option<bool>,
    pub reason: Name,
    pub message: String,
    /// When it last changed, in seconds since 1970, or zero.
    pub since: i64,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taint {
    pub key: Name,
    pub effect: Name,
}

/// Each of these is the compiler's object and more.
macro_rules! extends {
    ($($fact:ty: $core:ty),*) => {$(
        impl Deref for $fact {
            type Target = $core;

            fn deref(&self) -> &$core {
                &self.core
            }
        }
    )*};
}

extends!(Node: cluster::Node, Pod: cluster::Pod, Service: cluster::Service, Slice: cluster::EndpointSlice);
