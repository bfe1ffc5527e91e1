//! Kubernetes objects, validated, with defaults filled in, and cut down to the fields that are used.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::balancer::{BalancerRequest, Resource};
use crate::blocks::{PodBlock, PodPool};
use crate::http::gateway::ServiceNotes;
use crate::labels::Labels;
use crate::policy::Policy;
use crate::{Kind, Name, ObjectName, ObjectRef, Problem, Protocol};

/// What a source tells the compiler.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    Put(Object),
    /// The object is gone, along with its problems.
    Remove(ObjectRef),
    /// All that the source refused in this object, in place of what it said before. Comes after the
    /// object's `Put`, or after its `Remove` if nothing of it can be used.
    Problems(ObjectRef, Vec<Problem>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Object {
    Node(Node),
    Namespace(Namespace),
    Pod(Box<Pod>),
    Service(Box<Service>),
    EndpointSlice(EndpointSlice),
    ServiceCidr(ServiceCidr),
    Policy(Box<Policy>),
    Balancing(Box<Resource>),
    PodPool(Box<PodPool>),
    PodBlock(Box<PodBlock>),
    Http(Box<crate::http::Resource>),
}

impl Object {
    pub fn reference(&self) -> ObjectRef {
        let (kind, name) = match self {
            Object::Node(node) => (Kind::Node, ObjectName::global(node.name.clone())),
            Object::Namespace(namespace) => (Kind::Namespace, ObjectName::global(namespace.name.clone())),
            Object::Pod(pod) => (Kind::Pod, pod.name.clone()),
            Object::Service(service) => (Kind::Service, service.name.clone()),
            Object::EndpointSlice(slice) => (Kind::EndpointSlice, slice.name.clone()),
            Object::ServiceCidr(cidr) => (Kind::ServiceCIDR, ObjectName::global(cidr.name.clone())),
            Object::Policy(policy) => return policy.reference(),
            Object::Balancing(resource) => return resource.reference(),
            Object::Http(resource) => return resource.reference(),
            Object::PodPool(pool) => (Kind::PodPool, ObjectName::global(pool.name.clone())),
            Object::PodBlock(block) => (Kind::PodBlock, ObjectName::global(block.name.clone())),
        };
        ObjectRef { kind, name }
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub name: Name,
    /// Seconds since 1970. Of a podCIDR and a block that overlap, the older keeps its range.
    #[serde(default)]
    pub created: i64,
    /// InternalIPs in their order, then ExternalIPs. The first of each family is the primary one.
    pub addresses: Vec<IpAddr>,
    /// At most one per family, without host bits.
    pub pod_ranges: Vec<IpNet>,
    pub zone: Option<Name>,
    pub ready: bool,
    /// Being deleted, or marked for that by the cluster autoscaler.
    pub leaving: bool,
    /// The MTU of its uplink, from the annotation that its agent writes.
    pub mtu: Option<u32>,
    /// Its condition NetworkUnavailable is False.
    pub network_available: bool,
    /// That condition is True. A Node may also have none.
    #[serde(default)]
    pub network_unavailable: bool,
    #[serde(default)]
    pub labels: Labels,
    /// Only podwire's and flannel's.
    #[serde(default)]
    pub annotations: Labels,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Namespace {
    pub name: Name,
    /// Always with [`crate::labels::NAMESPACE_NAME`].
    pub labels: Labels,
}

/// A pod that has not finished.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub name: ObjectName,
    /// As the runtime tells it to the plugin: for a static pod's mirror, the static pod's. May be empty.
    pub uid: Name,
    /// Empty until it is scheduled.
    pub node: Name,
    /// Seconds since 1970.
    pub created: i64,
    pub terminating: bool,
    pub host_network: bool,
    pub labels: Labels,
    pub addresses: Vec<IpAddr>,
    /// The ports of its containers and sidecars that have a name.
    pub ports: Vec<NamedPort>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NamedPort {
    /// Empty for a port without a name.
    pub name: Name,
    pub protocol: Protocol,
    pub port: u16,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    pub name: ObjectName,
    /// Seconds since 1970. Of two Services that claim one address and port, the older keeps it.
    pub created: i64,
    /// Empty for headless and ExternalName Services.
    pub cluster_ips: Vec<IpAddr>,
    pub external_name: Option<Name>,
    pub ports: Vec<ServicePort>,
    pub external_ips: Vec<IpAddr>,
    /// Load-balancer addresses whose `ipMode` is VIP.
    pub balancer_ips: Vec<IpAddr>,
    /// Without host bits. A family with no range here is open to every source.
    pub source_ranges: Vec<IpNet>,
    pub internal_policy: TrafficPolicy,
    pub external_policy: TrafficPolicy,
    pub health_check_port: Option<u16>,
    /// The timeout in seconds, with `sessionAffinity: ClientIP`.
    pub affinity: Option<u32>,
    /// Labelled `service.kubernetes.io/service-proxy-name`: it has names, but no rules of ours.
    pub other_proxy: bool,
    /// For type LoadBalancer.
    #[serde(default)]
    pub balancer: Option<Box<BalancerRequest>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http: Option<Box<ServiceNotes>>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServicePort {
    pub name: Name,
    pub protocol: Protocol,
    pub port: u16,
    pub node_port: Option<u16>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum TrafficPolicy {
    #[default]
    Cluster,
    Local,
}

/// A slice of addresses that belongs to a Service; a source leaves out all others.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EndpointSlice {
    pub name: ObjectName,
    /// The Service, in the slice's namespace.
    pub service: Name,
    /// Only ports that have a number.
    pub ports: Vec<EndpointPort>,
    pub endpoints: Vec<Endpoint>,
    /// When the change behind this version happened, in milliseconds since 1970.
    pub triggered: Option<i64>,
}

pub type EndpointPort = NamedPort;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: IpAddr,
    pub ready: bool,
    pub serving: bool,
    pub terminating: bool,
    pub node: Option<Name>,
    pub hostname: Option<Name>,
    /// Boxed, because few endpoints have any.
    pub hints: Option<Box<Hints>>,
}

impl Endpoint {
    /// A ready endpoint of which nothing else is known.
    pub fn ready(address: IpAddr) -> Endpoint {
        Endpoint {
            address,
            ready: true,
            serving: true,
            terminating: false,
            node: None,
            hostname: None,
            hints: None,
        }
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hints {
    pub nodes: Vec<Name>,
    pub zones: Vec<Name>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceCidr {
    pub name: Name,
    pub ranges: Vec<IpNet>,
}
