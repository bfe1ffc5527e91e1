//! NetworkPolicy and ClusterNetworkPolicy, in one form.

use std::fmt;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::labels::Selector;
use crate::ports::PortRange;
use crate::{Kind, Name, ObjectName, ObjectRef, Protocol};

/// With this label and value, a namespace's own policies and the Baseline tier report and drop nothing.
pub const AUDIT_LABEL: (&str, &str) = ("podwire.io/policy", "audit");

#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub name: ObjectName,
    pub tier: Tier,
    /// Within a tier the lower goes first, and then the name decides. Zero for a NetworkPolicy.
    pub priority: u16,
    /// For a NetworkPolicy, within [`Selector::namespace`] of its own.
    pub subject: PodSelection,
    /// Absent where the policy says nothing of a direction. A NetworkPolicy isolates in each one present.
    pub ingress: Option<Vec<Rule>>,
    pub egress: Option<Vec<Rule>>,
}

impl Policy {
    pub fn reference(&self) -> ObjectRef {
        let kind =
            if self.tier == Tier::Namespace { Kind::NetworkPolicy } else { Kind::ClusterNetworkPolicy };
        ObjectRef { kind, name: self.name.clone() }
    }

    /// Of all its rules.
    pub fn peers(&self) -> impl Iterator<Item = &Peer> {
        self.egress.iter().chain(&self.ingress).flatten().flat_map(|rule| &rule.peers)
    }

    pub fn rules(&self, direction: Direction) -> Option<&[Rule]> {
        match direction {
            Direction::Ingress => self.ingress.as_deref(),
            Direction::Egress => self.egress.as_deref(),
        }
    }
}

/// In the order in which they are asked.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Tier {
    Admin,
    /// NetworkPolicy.
    #[default]
    Namespace,
    Baseline,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Direction {
    Egress,
    Ingress,
}

impl Direction {
    /// In the order in which a connection meets them.
    pub const BOTH: [Direction; 2] = [Direction::Egress, Direction::Ingress];
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Direction::Egress => "egress",
            Direction::Ingress => "ingress",
        })
    }
}

/// Never a pod on the host's network. The default selects all others.
#[derive(Debug, Default, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PodSelection {
    pub namespaces: Selector,
    pub pods: Selector,
}

/// Matches a connection that has one of the peers and one of the ports. An empty list matches all, so a
/// source leaves out an Accept rule of which it had to refuse every peer or every port.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    /// Its place in the manifest's list, from zero.
    pub index: usize,
    /// Empty in a NetworkPolicy.
    pub name: Name,
    pub effect: Effect,
    pub peers: Vec<Peer>,
    pub ports: Vec<Port>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Effect {
    #[default]
    Accept,
    Deny,
    /// Skips the rest of the tier.
    Pass,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Peer {
    Pods(PodSelection),
    /// Without host bits, and all of one family.
    Block {
        range: IpNet,
        except: Vec<IpNet>,
    },
    Nodes(Selector),
    /// Only in an egress rule that accepts.
    Domain(DomainPattern),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Port {
    Range(PortRange),
    Named(PortName),
}

/// A container port of the connection's server.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PortName {
    pub name: Name,
    /// A ClusterNetworkPolicy gives none, and means the port's own.
    pub protocol: Option<Protocol>,
}

/// A name such as `example.org` or `*.example.org`, in lower case and without a final dot.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DomainPattern(Name);

impl DomainPattern {
    pub fn new(pattern: &str) -> DomainPattern {
        DomainPattern(pattern.trim_end_matches('.').to_ascii_lowercase().into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// `name` is in the pattern's own form. The star stands for one or more whole labels.
    pub fn matches(&self, name: &str) -> bool {
        match self.0.strip_prefix('*') {
            Some(suffix) => name.len() > suffix.len() && name.ends_with(suffix),
            None => name == self.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_whole_labels() {
        let matches = |pattern, name| DomainPattern::new(pattern).matches(name);
        assert!(matches("Example.org.", "example.org") && !matches("example.org", "www.example.org"));
        assert!(matches("*.example.org", "www.example.org") && matches("*.example.org", "a.b.example.org"));
        assert!(!matches("*.example.org", "example.org") && !matches("*.example.org", "my-example.org"));
    }
}
