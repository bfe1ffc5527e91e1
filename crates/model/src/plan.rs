//! An address plan: the ranges of a cluster and of its surroundings, each with where it was said.

use std::fmt;

use ipnet::IpNet;
use serde::Serialize;

use crate::{Family, Name};

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct AddressPlan {
    pub installer: Option<Installer>,
    pub ranges: Vec<Range>,
    /// The length of each node's block, for pod ranges that have none of their own.
    pub node_prefixes: Vec<(Family, Given<u8>)>,
    /// The kubelet's limit.
    pub max_pods: Option<Given<u32>>,
    /// What must fit.
    pub wanted: Size,
    /// Of a cluster that exists.
    pub usage: Option<Usage>,
    /// What could not be read. Already printable.
    pub gaps: Vec<String>,
}

/// Whose configuration a plan was read from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Installer {
    Kubeadm,
    Kind,
    OpenShift,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Given<T> {
    pub value: T,
    /// A flag, a file with its line and field, an object, or whose default it is.
    pub origin: String,
}

impl<T> Given<T> {
    pub fn new(value: T, origin: impl fmt::Display) -> Given<T> {
        Given { value, origin: origin.to_string() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Pods,
    /// Of pod addresses, which nodes take in blocks.
    Pool,
    Services,
    /// Of load-balancer addresses.
    Balancers,
    Nodes,
    /// In use elsewhere.
    Avoid,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Role::Pods => "pods",
            Role::Pool => "pool",
            Role::Services => "services",
            Role::Balancers => "balancers",
            Role::Nodes => "nodes",
            Role::Avoid => "avoid",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Range {
    pub role: Role,
    /// As it was written, so perhaps with host bits.
    pub range: IpNet,
    pub origin: String,
    /// It only spans the addresses that were seen. The real range may be larger.
    pub observed: bool,
    /// The length of its blocks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_prefix: Option<Given<u8>>,
    /// A pool that is not for all.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub some_namespaces: bool,
}

impl Range {
    pub fn new(role: Role, range: IpNet, origin: impl fmt::Display) -> Range {
        let origin = origin.to_string();
        Range { role, range, origin, observed: false, node_prefix: None, some_namespaces: false }
    }

    pub fn family(&self) -> Family {
        Family::of_range(self.range)
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Size {
    pub nodes: Option<Given<u32>>,
    /// In the whole cluster.
    pub pods: Option<Given<u32>>,
    pub services: Option<Given<u32>>,
}

/// Whatever could not be read is absent.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Usage {
    pub nodes: Option<u32>,
    pub pods: Option<u32>,
    pub pods_on_fullest_node: Option<u32>,
    /// Those with a ClusterIP.
    pub services: Option<u32>,
    /// Each node's podCIDRs.
    pub blocks: Vec<(IpNet, Name)>,
    /// What nodes hold of pools.
    pub pool_blocks: Vec<IpNet>,
}

impl AddressPlan {
    pub fn of(&self, role: Role) -> impl Iterator<Item = &Range> {
        self.ranges.iter().filter(move |range| range.role == role)
    }

    /// What `other` says takes the place of what this says in the same family. Pools and ranges to
    /// avoid add up.
    pub fn overlay(&mut self, other: AddressPlan) {
        let replaced = |old: &Range| {
            matches!(old.role, Role::Pods | Role::Services | Role::Nodes)
                && other.of(old.role).any(|new| new.family() == old.family())
        };
        for old in self.ranges.extract_if(.., |old| replaced(old)) {
            let family = old.family();
            self.node_prefixes.extend(old.node_prefix.map(|prefix| (family, prefix)));
        }
        for (family, _) in &other.node_prefixes {
            self.node_prefixes.retain(|(old, _)| old != family);
            self.ranges
                .iter_mut()
                .filter(|old| old.role == Role::Pods && old.family() == *family)
                .for_each(|old| old.node_prefix = None);
        }
        self.ranges.extend(other.ranges);
        self.node_prefixes.extend(other.node_prefixes);
        self.max_pods = other.max_pods.or(self.max_pods.take());
        let Size { nodes, pods, services } = std::mem::take(&mut self.wanted);
        self.wanted = Size {
            nodes: other.wanted.nodes.or(nodes),
            pods: other.wanted.pods.or(pods),
            services: other.wanted.services.or(services),
        };
    }
}
