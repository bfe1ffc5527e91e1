//! What the agent and the guard tell each other, after [`crate::control::Request::Guard`].

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Clients, Guard};
use crate::flow::HttpRequest;
use crate::gates::{Block, Group, Id, Member, PolicyTables, Subject};

/// The part of the [`PolicyTables`] that requests are judged by.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Briefing {
    /// Rises within one agent's life.
    pub version: u64,
    guards: BTreeMap<IpAddr, Vec<Guard>>,
    groups: BTreeMap<Id, Vec<IpAddr>>,
    blocks: BTreeMap<Id, Vec<(IpAddr, IpAddr)>>,
}

impl Briefing {
    pub fn of(tables: &PolicyTables, version: u64) -> Briefing {
        let mut briefing = Briefing { version, ..Briefing::default() };
        for (&address, subject) in tables.subjects.iter().filter(|(_, subject)| !subject.guards.is_empty()) {
            briefing.guards.insert(address, subject.guards.clone());
            for clients in subject.http_clients() {
                match clients {
                    Clients::Group(id) if !briefing.groups.contains_key(&id) => {
                        let members = tables.groups.get(&id).into_iter().flat_map(|group| &group.members);
                        briefing.groups.insert(id, members.map(|member| member.address).collect());
                    }
                    Clients::Block(id) if !briefing.blocks.contains_key(&id) => {
                        briefing.blocks.extend(tables.blocks.get(&id).map(|block| (id, block.spans.clone())));
                    }
                    _ => {}
                }
            }
        }
        briefing
    }

    /// Whether it has this group or block.
    pub fn names(&self, id: Id) -> bool {
        self.groups.contains_key(&id) || self.blocks.contains_key(&id)
    }

    pub fn into_tables(self) -> PolicyTables {
        let subject = |guards| Arc::new(Subject { guards, ..Subject::default() });
        let group = |addresses: Vec<IpAddr>| Group {
            members: addresses.into_iter().map(|address| Member { address, port: None }).collect(),
            ..Group::default()
        };
        PolicyTables {
            subjects: self.guards.into_iter().map(|(address, guards)| (address, subject(guards))).collect(),
            groups: self.groups.into_iter().map(|(id, addresses)| (id, group(addresses))).collect(),
            blocks: self.blocks.into_iter().map(|(id, spans)| (id, Block { spans, dns: false })).collect(),
            dns_addresses: Vec::new(),
        }
    }
}

/// A line from the guard.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Dispatch {
    /// It listens, and judges by the briefing of this version.
    InForce(u64),
    Incidents {
        told: Vec<Incident>,
        /// How many more there were.
        untold: u64,
    },
}

/// A request that no rule allows, or bytes that were none.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incident {
    pub client: SocketAddr,
    pub server: SocketAddr,
    /// Absent for what could not be read as a request.
    pub request: Option<HttpRequest>,
    /// It was let through.
    pub audited: bool,
}
