//! What diagnosis knows of a Service and of its slices.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Pod;
use crate::labels::Labels;
use crate::{Name, ObjectName, Printable, Protocol, cluster};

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
