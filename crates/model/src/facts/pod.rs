//! What diagnosis knows of a pod, and of the workload that makes it.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::Condition;
use crate::capabilities::{EGRESS_BANDWIDTH_ANNOTATION, INGRESS_BANDWIDTH_ANNOTATION};
use crate::labels::Labels;
use crate::{Name, Printable, Protocol, cluster};

pub const BANDWIDTH_ANNOTATIONS: [&str; 2] = [INGRESS_BANDWIDTH_ANNOTATION, EGRESS_BANDWIDTH_ANNOTATION];
/// The labels of podwire's own pods, as a selector has them.
pub const AGENT_LABEL: &str = "app.kubernetes.io/name=podwire-agent";
pub const CONTROLLER_LABEL: &str = "app.kubernetes.io/name=podwire-controller";
pub const INGRESS_LABEL: &str = "app.kubernetes.io/name=podwire-ingress";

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
