//! How an agent is asked for flows.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Denial, End, EndKind, Entry, Flow, Sighting};
use crate::{Kind, Name, ObjectName};

/// A follower gets a batch at least this often, if only an empty one.
pub const HEARTBEAT: Duration = Duration::from_secs(10);

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FlowQuery {
    pub filter: Filter,
    /// How far back to begin. Without it, with the oldest that is kept.
    pub since_millis: Option<u64>,
    /// Only what came after this [`FlowBatch::cursor`], which may be an earlier agent's.
    pub after: Option<u64>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FlowBatch {
    /// The oldest first.
    pub entries: Vec<Arc<Entry>>,
    pub cursor: u64,
    /// Some entries of the time that was asked for had made room for newer ones.
    pub incomplete: bool,
}

/// All of its parts must hold.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    /// Of a pod at either end; without `pod`, of the Service too.
    pub namespace: Option<Name>,
    /// At either end. A final `*` stands for any text.
    pub pod: Option<Name>,
    /// The server's, or the one that was dialled.
    pub port: Option<u16>,
    /// All but the connections that opened.
    pub dropped: bool,
    /// Also those that HTTP policy causes, which a reader of an earlier release could not decode.
    pub http: bool,
}

impl Filter {
    pub fn admits(&self, entry: &Entry) -> bool {
        self.judge(entry, |_| false)
    }

    /// The same, but another node's pod without a name may be the one that is wanted.
    pub fn may_admit(&self, entry: &Entry) -> bool {
        let Entry::Flow(flow) = entry else { return self.admits(entry) };
        self.judge(entry, |end| flow.lacks_name(end))
    }

    fn judge(&self, entry: &Entry, unknown: impl Fn(&End) -> bool) -> bool {
        if !self.http && entry.is_of_http_policy() {
            return false;
        }
        let flow = match entry {
            Entry::Flow(flow) => flow,
            Entry::Lost(loss) => return !(self.dropped && loss.reason == Some(Sighting::Opened)),
        };
        let in_namespace = |name: &ObjectName| self.namespace.as_ref().is_none_or(|is| *is == name.namespace);
        let is_wanted = |pod: &ObjectName| {
            let named =
                |name: &Name| name.strip_suffix('*').map_or(pod.name == *name, |it| pod.name.starts_with(it));
            in_namespace(pod) && self.pod.as_ref().is_none_or(named)
        };
        let by_name = (self.namespace.is_none() && self.pod.is_none())
            || flow.ends().iter().any(|end| unknown(end) || end.pod.as_ref().is_some_and(is_wanted))
            || (self.pod.is_none() && flow.service.iter().any(|service| in_namespace(&service.name)));
        // Without a connection, nobody knows which end serves.
        let stray = matches!(flow.reason, Sighting::NoConnection | Sighting::Unmasqueraded);
        let dialled = flow.service.as_ref().and_then(|service| service.port);
        let ports = [flow.server.port, dialled, flow.client.port.filter(|_| stray)];
        by_name
            && (self.port.is_none() || ports.contains(&self.port))
            && !(self.dropped && flow.reason == Sighting::Opened)
    }
}

impl Entry {
    fn is_of_http_policy(&self) -> bool {
        let flow = match self {
            Entry::Flow(flow) => flow,
            Entry::Lost(loss) => return loss.reason.is_some_and(Sighting::is_of_http_policy),
        };
        let policies = match &flow.policy {
            Some(Denial::Rule { rule }) => std::slice::from_ref(&rule.policy),
            Some(Denial::Isolated { policies } | Denial::Changed { policies }) => policies,
            Some(Denial::Held) | None => &[],
        };
        flow.reason.is_of_http_policy() || policies.iter().any(|policy| policy.kind == Kind::HTTPPolicy)
    }
}

impl Flow {
    pub fn ends(&self) -> [&End; 2] {
        [&self.client, &self.server]
    }

    /// Whether another node's agent may know which pod this end is.
    pub fn lacks_name(&self, end: &End) -> bool {
        end.kind == EndKind::Pod
            && end.pod.is_none()
            && end.node.as_ref().is_some_and(|node| *node != self.node)
    }
}

/// The time for which a pod has had its addresses, in milliseconds since 1970.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenancy {
    pub pod: ObjectName,
    pub addresses: Vec<IpAddr>,
    /// Unknown for a pod that is older than the agent.
    pub from: Option<i64>,
    pub until: Option<i64>,
}

impl Tenancy {
    /// For a record's delay, and for clocks that differ.
    const SLACK_MILLIS: i64 = 2000;

    /// Who had the address at that time.
    pub fn find<'a>(
        all: impl IntoIterator<Item = &'a Tenancy>,
        address: IpAddr,
        unix_millis: i64,
    ) -> Option<&'a Tenancy> {
        let distance = |tenancy: &&Tenancy| {
            let early = tenancy.from.map_or(0, |from| from.saturating_sub(unix_millis));
            early.max(tenancy.until.map_or(0, |until| unix_millis.saturating_sub(until))).max(0)
        };
        let nearest =
            all.into_iter().filter(|tenancy| tenancy.addresses.contains(&address)).min_by_key(distance);
        nearest.filter(|tenancy| distance(tenancy) <= Tenancy::SLACK_MILLIS)
    }
}
