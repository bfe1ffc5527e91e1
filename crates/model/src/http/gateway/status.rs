//! What podwire has to say about each resource. The same is written to the cluster and shown by diagnosis.

use super::{Fault, Parent};
use crate::{Kind, Name, Printable};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Status {
    Class(Vec<Condition>),
    Gateway(GatewayStatus),
    /// For each parent that is podwire's.
    Route(Vec<ParentStatus>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GatewayStatus {
    pub conditions: Vec<Condition>,
    /// IP addresses or host names.
    pub addresses: Vec<Name>,
    pub listeners: Vec<ListenerStatus>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListenerStatus {
    pub name: Name,
    pub kinds: Vec<Kind>,
    pub attached_routes: usize,
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ParentStatus {
    pub parent: Parent,
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Condition {
    /// Its `type`.
    pub kind: &'static str,
    pub holds: bool,
    pub reason: Name,
    /// The cause and the fix, fit for a terminal. Empty when all is well.
    pub message: String,
}

impl Condition {
    /// One that holds, with its own type for a reason, unless there is a fault.
    pub fn unless(kind: &'static str, fault: Option<&Fault>) -> Condition {
        match fault {
            Some(fault) => Condition::because(kind, false, fault),
            None => Condition { kind, holds: true, reason: kind.into(), message: String::new() },
        }
    }

    pub fn because(kind: &'static str, holds: bool, fault: &Fault) -> Condition {
        let message = format!("{}; {}", Printable(&fault.cause), Printable(&fault.fix));
        Condition { kind, holds, reason: fault.reason.clone(), message }
    }
}
