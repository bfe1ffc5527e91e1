//! What an agent tells about itself. `-o json` prints these types, so their fields are public surface.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::announce::{Layer2Report, SessionReport};
use crate::host::{Attachment, PeerRoute, Uplink};
use crate::settings::Routing;
use crate::tables::{Action, Frontend, FrontendKey, FrontendKind};
use crate::takeover::TakeoverStatus;
use crate::{Name, ObjectName, Problem};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub node: Name,
    pub version: String,
    pub uptime_seconds: u64,
    /// The kernel holds what the cluster asks for, and pods can start.
    pub ready: bool,
    /// What is wrong on this node, each with its cause and fix.
    pub faults: Vec<String>,
    pub source: SourceStatus,
    pub routing: Routing,
    pub uplink: Option<Uplink>,
    pub pod_mtu: Option<u32>,
    pub pod_ranges: Vec<IpNet>,
    pub pods: usize,
    pub peers: usize,
    /// Absent when Services are left to another proxy.
    pub services: Option<usize>,
    pub dns_addresses: Vec<IpAddr>,
    /// Absent with `policy.enabled=false`.
    #[serde(default)]
    pub policy: Option<PolicyStatus>,
    #[serde(default)]
    pub host_ports: usize,
    /// Pods with a bandwidth limit.
    #[serde(default)]
    pub limited_pods: usize,
    #[serde(default)]
    pub layer2: Vec<Layer2Report>,
    #[serde(default)]
    pub bgp: Vec<SessionReport>,
    /// While anything of an earlier network is on the node.
    #[serde(default)]
    pub takeover: Option<TakeoverStatus>,
    pub fast_path: FastPathStatus,
    /// How many times something that another program changed was put back.
    pub repairs: u64,
    /// The newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub latest_repairs: Vec<Repair>,
    /// Objects that were refused, whole or in part.
    pub problems: Vec<Problem>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Repair {
    pub what: String,
    pub times: u64,
    /// Of the last time.
    pub seconds_ago: u64,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceStatus {
    /// The API server's URL, or a file's path.
    pub location: String,
    /// Every kind has been listed once.
    pub synced: bool,
    /// Why the view may be out of date.
    pub error: Option<String>,
    /// In a lab, the last version of the snapshot file that is in the kernel.
    pub revision: Option<u64>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyStatus {
    /// In the whole cluster.
    pub policies: usize,
    /// This node's pods that a policy selects, and those of them for which something is only audited.
    pub selected_pods: usize,
    pub audited_pods: usize,
    /// Whether the agent follows all pods of the cluster.
    pub watches_all_pods: bool,
    /// Absent where HTTP policy is not in use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http: Option<GuardStatus>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct GuardStatus {
    /// Of this node's pods, those that an HTTPPolicy selects.
    pub ports: usize,
    /// Otherwise they are closed.
    pub running: bool,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FastPathStatus {
    pub active: bool,
    /// Why it is not active.
    pub reason: Option<String>,
    pub packets: FastPathCounters,
}

/// Packets since the agent started, by where the fast path sent them.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FastPathCounters {
    pub to_pod: u64,
    pub to_tunnel: u64,
    pub to_direct: u64,
    pub to_outside: u64,
}

impl FastPathCounters {
    pub fn total(&self) -> u64 {
        self.to_pod + self.to_tunnel + self.to_direct + self.to_outside
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteReport {
    #[serde(flatten)]
    pub route: PeerRoute,
    pub device: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodReport {
    #[serde(flatten)]
    pub attachment: Attachment,
    pub fast_path: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceReport {
    #[serde(flatten)]
    pub name: ObjectName,
    /// Empty for a headless or ExternalName Service, and for one that another proxy serves.
    pub frontends: Vec<FrontendReport>,
    pub problems: Vec<Problem>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FrontendReport {
    #[serde(flatten)]
    pub key: FrontendKey,
    pub kind: FrontendKind,
    pub port_name: Name,
    pub affinity_seconds: Option<u32>,
    pub wanted: Handling,
    /// Read back from nftables, when one Service is asked for.
    pub kernel: Option<Handling>,
}

/// What happens to a new connection.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Handling {
    /// Absent when the kernel has no entry.
    pub action: Option<Action>,
    /// For outside clients, under `externalTrafficPolicy: Local`.
    pub outside: Option<Action>,
    /// The only sources admitted. Empty admits all.
    pub sources: Vec<IpNet>,
}

impl From<&Frontend> for Handling {
    fn from(frontend: &Frontend) -> Handling {
        let Frontend { action, outside, sources, .. } = frontend.clone();
        Handling { action: Some(action), outside, sources }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NameRecord {
    pub name: String,
    #[serde(rename = "type")]
    pub record_type: String,
    pub ttl: u32,
    /// As a zone file has it.
    pub data: String,
}
