//! What `podwire flows` prints.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Sighting;
use crate::gates::RuleRef;
use crate::{Name, ObjectName, ObjectRef};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
#[allow(clippy::large_enum_variant)] // Nearly all are flows.
pub enum Entry {
    Flow(Flow),
    Lost(Loss),
}

impl Entry {
    pub fn unix_millis(&self) -> i64 {
        match self {
            Entry::Flow(flow) => flow.unix_millis,
            Entry::Lost(loss) => loss.unix_millis,
        }
    }

    pub fn count(&self) -> u64 {
        match self {
            Entry::Flow(flow) => flow.count,
            Entry::Lost(loss) => loss.count,
        }
    }
}

/// A connection that opened or a packet that did not pass, or several that are alike.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Flow {
    /// Of the last one, by the node's clock.
    pub unix_millis: i64,
    /// Where it was seen.
    pub node: Name,
    pub verdict: Verdict,
    pub reason: Sighting,
    /// More than one for repeats. Those may differ in the client's port, and this has the last one's.
    pub count: u64,
    /// `TCP`, `UDP`, `SCTP`, `ICMP`, `ICMPv6`, or the number of any other.
    pub protocol: Name,
    /// Who opened the connection, or who sent a packet that belongs to none.
    pub client: End,
    /// After a Service's translation.
    pub server: End,
    pub service: Option<Dialled>,
    /// What the client looked up to get the address that it dialled.
    pub names: Vec<Name>,
    /// What kind of packet it was, unless it was a first one: `ACK`, `reply`, `ICMP error` and so on.
    pub packet: Option<Name>,
    /// For every verdict of policy.
    pub policy: Option<Denial>,
    /// For a verdict of HTTP policy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Box<HttpRequest>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HttpRequest {
    pub method: Name,
    /// Normalised, and without the query, which may hold secrets.
    pub path: String,
}

impl HttpRequest {
    /// Keeps only so much of a client's text.
    pub fn new(method: &str, path: &str) -> HttpRequest {
        let start = |text: &str, chars| text.chars().take(chars).collect::<String>();
        HttpRequest { method: start(method, 32).into(), path: start(path, 256) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Opened,
    /// Policy denies it, in audit mode.
    Audited,
    Dropped,
    /// Dropped, and the sender is told.
    Refused,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct End {
    pub address: IpAddr,
    pub port: Option<u16>,
    pub kind: EndKind,
    /// An agent may not know the name of another node's pod.
    pub pod: Option<ObjectName>,
    /// The node that it is, or that the pod is on.
    pub node: Option<Name>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EndKind {
    /// In a node's pod range.
    Pod,
    /// Host-network pods too.
    Node,
    /// A Service's address, or one in a Service range.
    Service,
    Outside,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dialled {
    #[serde(flatten)]
    pub name: ObjectName,
    /// What the client dialled. Unknown for a first packet that is dropped after translation: this is then
    /// the only Service that leads to the server, which the client may also have dialled directly.
    pub address: Option<IpAddr>,
    pub port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "cause", rename_all = "camelCase")]
pub enum Denial {
    Rule {
        rule: RuleRef,
    },
    /// These select the pod, and none allows the connection.
    Isolated {
        policies: Arc<[ObjectRef]>,
    },
    /// The agent does not know yet which policies select the pod.
    Held,
    /// The pod or its policies have changed since, and these select it now.
    Changed {
        policies: Arc<[ObjectRef]>,
    },
}

/// Packets or connections that were counted, and of which there is no record.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Loss {
    pub unix_millis: i64,
    pub node: Name,
    pub cause: LossCause,
    /// Unknown for a slow reader.
    pub reason: Option<Sighting>,
    pub count: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LossCause {
    /// More than the kernel reports, or than the agent reads.
    Flood,
    SlowReader,
}
