//! Policy as the compiler works it out: the gates that each pod's connections must pass.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::http::policy::{Clients, Guard};
use crate::policy::{Direction, DomainPattern, Effect, Tier};
use crate::ports::PortSet;
use crate::tables::Edit;
use crate::{Name, ObjectName, ObjectRef, Printable, Protocol};

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct PolicyTables {
    /// The pods that some policy selects, under each of their addresses. Any other pod is open.
    pub subjects: BTreeMap<IpAddr, Arc<Subject>>,
    /// Only those that a subject's clause or guard names.
    pub groups: BTreeMap<Id, Group>,
    pub blocks: BTreeMap<Id, Block>,
    /// Where agents answer as the cluster's DNS. To policy, port 53 there is a `kube-dns` pod.
    pub dns_addresses: Vec<IpAddr>,
}

/// A digest of what defines a thing, so equal definitions share it and nobody can forge another's.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Id(pub u64);

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Subject {
    pub pod: ObjectName,
    /// A policy may select it, and the agent does not know enough to tell yet. Nothing passes.
    pub held: bool,
    pub egress: Gate,
    pub ingress: Gate,
    /// What `egress` says to a query to each address of the cluster's DNS. The kernel cannot work that
    /// out, because such a query may be untracked or go to another node.
    pub lookups: Vec<(IpAddr, Protocol, Outcome)>,
    /// The ports whose requests are judged too, once `ingress` has let the connection in.
    pub guards: Vec<Guard>,
}

impl Subject {
    pub fn gate(&self, direction: Direction) -> &Gate {
        match direction {
            Direction::Egress => &self.egress,
            Direction::Ingress => &self.ingress,
        }
    }

    /// Of both gates.
    pub fn stages(&self) -> impl Iterator<Item = &Arc<Stage>> {
        self.egress.stages().chain(self.ingress.stages())
    }

    /// Whom its guards name.
    pub fn http_clients(&self) -> impl Iterator<Item = Clients> {
        self.guards.iter().flat_map(|guard| &guard.permits).flat_map(|permit| permit.clients.iter().copied())
    }

    /// The names whose addresses it may reach once it has looked them up.
    pub fn domains(&self) -> impl Iterator<Item = &DomainPattern> {
        self.egress.stages().flat_map(|stage| &stage.clauses).filter_map(|clause| match &clause.peers {
            Peers::Domain(pattern) => Some(pattern),
            _ => None,
        })
    }
}

/// A connection on which no stage decides is allowed.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Gate {
    pub admin: Option<Arc<Stage>>,
    /// The NetworkPolicies that isolate the pod, or without any, the Baseline tier.
    pub last: Option<Arc<Stage>>,
}

impl Gate {
    pub fn stages(&self) -> impl Iterator<Item = &Arc<Stage>> {
        self.admin.iter().chain(&self.last)
    }
}

/// One tier's policies for one direction. All pods that the same policies select share it.
#[derive(Debug, Default, Clone, PartialEq, Eq, Hash)]
pub struct Stage {
    /// Of all the other fields.
    pub id: Id,
    pub tier: Tier,
    /// Also those without a rule, such as a default deny.
    pub policies: Vec<ObjectRef>,
    /// The first that matches decides. When none does, the tier [`Tier::Namespace`] denies.
    pub clauses: Vec<Clause>,
    /// What it denies is reported and let through.
    pub audit: bool,
}

/// A rule, for one of its peers and one kind of its ports.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Clause {
    pub rule: Arc<RuleRef>,
    pub effect: Effect,
    pub peers: Peers,
    pub ports: Ports,
}

impl Clause {
    pub fn groups(&self) -> impl Iterator<Item = Id> {
        let peers = if let Peers::Group(id) | Peers::Unlisted { pods: id, .. } = self.peers {
            Some(id)
        } else {
            None
        };
        peers.into_iter().chain(if let Ports::Named(id) = self.ports { Some(id) } else { None })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RuleRef {
    pub policy: ObjectRef,
    pub direction: Direction,
    pub index: usize,
    /// Empty in a NetworkPolicy.
    pub name: Name,
}

/// `NetworkPolicy shop/db ingress[0]`, and then the rule's name if it has one.
impl fmt::Display for RuleRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}[{}]", self.policy, self.direction, self.index)?;
        if self.name.is_empty() { Ok(()) } else { write!(f, " ({})", Printable(&self.name)) }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Peers {
    Anyone,
    Group(Id),
    Block(Id),
    /// The addresses that the client was given for such a name.
    Domain(DomainPattern),
    /// Within the block of all pod ranges, and not in the group of all pods: a pod so new that the API
    /// does not show its address yet. A rule that would deny or pass it by its labels denies it until then.
    Unlisted {
        ranges: Id,
        pods: Id,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Ports {
    /// Protocols without ports too.
    Any,
    /// With a digest of the set.
    Numbers(Id, PortSet),
    /// The server's address, protocol and port are a member of this group.
    Named(Id),
}

/// The pods that a selector matches.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Group {
    /// Whether it is of a named port, so that every member has one. Otherwise none has.
    pub of_ports: bool,
    pub members: BTreeSet<Member>,
    /// The protocols over which the cluster's DNS counts as a member.
    pub dns: Vec<Protocol>,
}

impl Group {
    pub fn members_at(&self, address: IpAddr) -> impl Iterator<Item = &Member> {
        self.members.range(Member { address, port: None }..).take_while(move |it| it.address == address)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member {
    pub address: IpAddr,
    pub port: Option<(Protocol, u16)>,
}

/// The addresses of a rule's `ipBlock`, `networks` and `nodes` peers.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Block {
    /// First and last addresses: sorted, and neither overlapping nor touching. A node's gateway address
    /// is among them exactly if the node's own address is.
    pub spans: Vec<(IpAddr, IpAddr)>,
    /// Whether the cluster's DNS counts as inside.
    pub dns: bool,
}

impl Block {
    pub fn contains(&self, address: IpAddr) -> bool {
        let after = self.spans.partition_point(|&(first, _)| first <= address);
        self.spans[..after].last().is_some_and(|&(_, last)| address <= last)
    }
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    #[default]
    Allowed,
    /// Denied in audit mode, and so let through.
    Audited,
    Denied,
}

/// What one compilation changed in the [`PolicyTables`].
#[derive(Debug, Default)]
pub struct PolicyDelta {
    pub subjects: Vec<Edit<IpAddr, Arc<Subject>>>,
    pub groups: Vec<GroupEdit>,
    pub blocks: Vec<Edit<Id, Block>>,
    /// A connection that was allowed may be forbidden now.
    pub narrows: bool,
}

impl PolicyDelta {
    pub fn is_empty(&self) -> bool {
        self.subjects.is_empty() && self.groups.is_empty() && self.blocks.is_empty()
    }
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct GroupEdit {
    pub id: Id,
    pub of_ports: bool,
    /// Whether the group was there before, and whether it is now.
    pub existed: bool,
    pub exists: bool,
    pub joined: Vec<Member>,
    /// Empty for a group that is gone.
    pub left: Vec<Member>,
}
