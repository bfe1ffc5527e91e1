//! The protocol of the agent's socket: a line of JSON from the client, a line in reply, and so on
//! until the client hangs up. Plugin and agent may be one release apart, so it only ever grows.

use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::flow::{FlowBatch, FlowQuery, Tenancy};
use crate::host::Attachment;
use crate::http::policy::Briefing;
use crate::inspection::Inspection;
use crate::probe::{Check, Finding};
use crate::report::{NameRecord, PodReport, RouteReport, ServiceReport, Status};
use crate::{Name, ObjectName};

pub const DEFAULT_RUN_DIR: &str = "/run/podwire";
pub const DEFAULT_STATE_DIR: &str = "/var/lib/podwire";
/// In the run directory. Only root may connect.
pub const SOCKET_FILE: &str = "agent.sock";
pub const MAX_REQUEST_BYTES: usize = 256 * 1024;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    /// What a new pod needs to know.
    PodNetwork,
    /// The same, for a pod of this namespace.
    PodNetworkIn(Name),
    /// The pod is wired; let its packets through. Answered once the kernel does.
    Admit(Attachment),
    Status,
    Routes,
    Pods,
    /// The Services of one namespace, or of all.
    Services(Option<Name>),
    /// One Service, with what the kernel holds for it.
    Service(ObjectName),
    Names,
    /// The flows that the agent has kept.
    Flows(FlowQuery),
    /// The same, and then a further reply whenever there are more. The client says nothing after it.
    Follow(FlowQuery),
    /// Which pods have this node's addresses, and which had them lately.
    Tenancies,
    /// The node as it is: CNI files, links, routes and other programs' rules.
    Inspect,
    /// Read-backs and probes, all made at once.
    Examine(Vec<Check>),
    /// Remove the rules and devices of the network that this node had before.
    FinishTakeover {
        dry_run: bool,
    },
    /// From the HTTP guard. It gets a briefing now and at each change, and from then on sends
    /// [`crate::http::policy::Dispatch`]es.
    Guard,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reply {
    PodNetwork(PodNetwork),
    Done,
    Status(Box<Status>),
    Routes(Vec<RouteReport>),
    Pods(Vec<PodReport>),
    /// Empty for a Service that this node does not know.
    Services(Vec<ServiceReport>),
    Names(Vec<NameRecord>),
    Flows(FlowBatch),
    Tenancies(Vec<Tenancy>),
    Inspection(Box<Inspection>),
    /// One for each check, in their order.
    Findings(Vec<Finding>),
    /// What was removed, or would be, in words.
    Removed(Vec<String>),
    Briefing(Arc<Briefing>),
    /// Not now, with the reason; asking again later may work.
    NotReady(String),
    Failed(String),
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodNetwork {
    /// One per family.
    pub ranges: Vec<IpNet>,
    /// For when those are full, in the order of preference.
    #[serde(default)]
    pub further_ranges: Vec<IpNet>,
    /// Addresses that another network's pods and devices have.
    #[serde(default)]
    pub reserved: Vec<std::net::IpAddr>,
    /// The node may get another range, so a pod that finds all of them full should wait.
    #[serde(default)]
    pub may_grow: bool,
    pub mtu: u32,
    /// The agent will put the fast path on the pod's link.
    #[serde(default)]
    pub fast_path: bool,
}
