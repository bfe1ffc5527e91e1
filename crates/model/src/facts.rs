//! What diagnosis knows of a cluster: the compiler's objects, and what else tells why something fails.
//!
//! Facts may end up in a bug report, so they hold no key, no password, no environment and no free annotation.

pub mod http;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

pub use self::http::{Certificate, Http, Logins, Secret};
use crate::balancer::Resource;
use crate::blocks::{PodBlock, PodPool};
use crate::capabilities::{EGRESS_BANDWIDTH_ANNOTATION, INGRESS_BANDWIDTH_ANNOTATION};
use crate::cluster::{self, Change, Namespace, Object, ServiceCidr};
use crate::labels::Labels;
use crate::policy::Policy;
use crate::settings::Settings;
use crate::{Kind, Name, ObjectName, Printable, Problem, Protocol};

pub const BANDWIDTH_ANNOTATIONS: [&str; 2] = [INGRESS_BANDWIDTH_ANNOTATION, EGRESS_BANDWIDTH_ANNOTATION];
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
/// The labels of podwire's own pods, as a selector has them.
pub const AGENT_LABEL: &str = "app.kubernetes.io/name=podwire-agent";
pub const CONTROLLER_LABEL: &str = "app.kubernetes.io/name=podwire-controller";
pub const INGRESS_LABEL: &str = "app.kubernetes.io/name=podwire-ingress";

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

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pod {
    /// A finished pod has no addresses here.
    pub core: cluster::Pod,
    /// Made from a workload's template, or given an address that no cluster gave it.
    pub invented: bool,
    /// Neither a cluster nor its manifest chose its node.
    pub invented_node: bool,
    pub phase: Phase,
    pub ready: bool,
    /// Those that do not hold, such as `PodScheduled` with the scheduler's message.
    pub unmet: Vec<Condition>,
    /// Of the first container that waits, such as `ContainerCreating` or `CrashLoopBackOff`.
    pub waiting: Option<Remark>,
    /// The last Event `FailedCreatePodSandBox` or `NetworkNotReady`, while it is Pending.
    pub sandbox_failure: Option<Remark>,
    /// Its controller, or else itself. A static pod's Node does not count.
    pub owner: Owner,
    /// What a person edits: the Deployment of its ReplicaSet, the CronJob of its Job, or else `owner`.
    pub workload: Owner,
    /// Of its containers and sidecars, named or not.
    pub container_ports: Vec<ContainerPort>,
    /// The `hostIP` of each host port that has one.
    pub host_ips: Vec<(Protocol, u16, IpAddr)>,
    pub images: Vec<Name>,
    pub dns: PodDns,
    /// Those of [`BANDWIDTH_ANNOTATIONS`] that it has, with their values.
    pub bandwidth: Vec<(Name, Name)>,
}

impl Pod {
    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    pub fn is_agent(&self) -> bool {
        self.is_podwires(AGENT_LABEL)
    }

    pub fn is_controller(&self) -> bool {
        self.is_podwires(CONTROLLER_LABEL)
    }

    /// Anyone can put the label on a pod, so the caller looks only in podwire's namespace.
    pub fn is_ingress(&self) -> bool {
        self.has_label(INGRESS_LABEL)
    }

    /// Anyone can put the label on a pod, but a pod outside the host's network is none of podwire's.
    fn is_podwires(&self, label: &str) -> bool {
        self.host_network && self.has_label(label)
    }

    fn has_label(&self, label: &str) -> bool {
        label.split_once('=').is_some_and(|(key, value)| self.labels.get(key) == Some(value))
    }
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
    /// Also where a dump has no status.
    #[default]
    Unknown,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remark {
    pub reason: Name,
    pub message: String,
}

/// A workload, in the namespace of whatever names it.
#[derive(Debug, Default, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub kind: Name,
    pub name: Name,
}

impl Owner {
    pub fn new(kind: impl Into<Name>, name: impl Into<Name>) -> Owner {
        Owner { kind: kind.into(), name: name.into() }
    }

    /// The Deployment or CronJob that its name points to, for pods with these labels, or else itself.
    pub fn above(&self, labels: &Labels) -> Owner {
        // A CronJob names its Jobs after the minute, counted from 1970.
        let is_minute = |text: &str| text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_digit());
        match (self.kind.as_str(), self.name.rsplit_once('-')) {
            ("ReplicaSet", Some((stem, hash))) if labels.get("pod-template-hash") == Some(hash) => {
                Owner::new("Deployment", stem)
            }
            ("Job", Some((stem, minute))) if is_minute(minute) => Owner::new("CronJob", stem),
            _ => self.clone(),
        }
    }
}

/// As kubectl takes it: `deployment/web`.
impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", Printable(&self.kind.to_ascii_lowercase()), Printable(&self.name))
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerPort {
    /// May be empty.
    pub name: Name,
    pub protocol: Protocol,
    pub port: u16,
    /// On the host's network, every port has one.
    pub host_port: Option<u16>,
}

/// `dnsPolicy` and `dnsConfig`.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodDns {
    pub policy: DnsPolicy,
    pub servers: Vec<IpAddr>,
    pub searches: Vec<Name>,
    /// As resolv.conf has them, such as `ndots:2`.
    pub options: Vec<Name>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DnsPolicy {
    #[default]
    ClusterFirst,
    ClusterFirstWithHostNet,
    Default,
    None,
}

impl DnsPolicy {
    pub fn named(name: &str) -> DnsPolicy {
        match name {
            "ClusterFirstWithHostNet" => DnsPolicy::ClusterFirstWithHostNet,
            "Default" => DnsPolicy::Default,
            "None" => DnsPolicy::None,
            _ => DnsPolicy::ClusterFirst,
        }
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Workload {
    /// A pod as it would make one: with the workload's name, no node and no address.
    pub template: Pod,
    /// How many pods it asks for. Absent for a DaemonSet.
    pub replicas: Option<u32>,
    /// How many pods a DaemonSet's status says should run, and how many are ready.
    pub rollout: Option<(u32, u32)>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    pub core: cluster::Service,
    /// Its addresses and node ports were not given by a cluster.
    pub invented: bool,
    pub kind: ServiceKind,
    /// Empty where its endpoints are written by hand.
    pub selector: Labels,
    /// For each of `core.ports`, in their order.
    pub targets: Vec<TargetPort>,
    pub publishes_unready: bool,
    /// Addresses and host names in its status, whatever their `ipMode`. None yet means pending.
    pub balancer: Vec<Name>,
    pub balancer_class: Option<Name>,
}

impl Service {
    pub fn selects(&self, pod: &Pod) -> bool {
        !self.selector.is_empty()
            && self.kind != ServiceKind::ExternalName
            && self.name.namespace == pod.name.namespace
            && self.selector.iter().all(|(key, value)| pod.labels.get(key) == Some(value))
    }
}

/// Its `type`.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ServiceKind {
    #[default]
    ClusterIp,
    NodePort,
    LoadBalancer,
    ExternalName,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum TargetPort {
    Number(u16),
    Named(Name),
}

impl TargetPort {
    /// The number that it leads to in `pod`, if the pod has it.
    pub fn resolve(&self, protocol: Protocol, pod: &Pod) -> Option<u16> {
        match self {
            TargetPort::Number(number) => Some(*number),
            TargetPort::Named(name) => (pod.container_ports.iter())
                .find(|port| port.name == *name && port.protocol == protocol)
                .map(|port| port.port),
        }
    }
}

impl fmt::Display for TargetPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            TargetPort::Number(number) => number.fmt(f),
            TargetPort::Named(name) => Printable(name).fmt(f),
        }
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Slice {
    pub core: cluster::EndpointSlice,
    /// For each of `core.endpoints`, in their order: the pod that its `targetRef` names.
    pub pods: Vec<Option<ObjectName>>,
    /// Kubernetes keeps it in step with the Service's selector.
    pub from_selector: bool,
    /// Worked out from the pods, because the files have no slice for its Service.
    pub invented: bool,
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
