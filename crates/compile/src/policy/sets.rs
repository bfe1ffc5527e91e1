//! Keeps the Tables' groups and blocks to those that some subject's clause or guard names, and up to date.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use podwire_model::Name;
use podwire_model::cluster::Node;
use podwire_model::gates::{Group, GroupEdit, Id, Peers, PolicyDelta, PolicyTables, Subject};
use podwire_model::http::policy::Clients;
use podwire_model::policy::Effect;
use podwire_model::tables::{Edit, Network};

use super::census::Census;
use super::library::Definitions;

#[derive(Debug, Default)]
pub(super) struct Sets {
    pub definitions: Definitions,
    /// Each group in use, and whether a new member can forbid a connection.
    groups: HashMap<Id, bool>,
    blocks: HashSet<Id>,
}

impl Sets {
    pub fn keep_for<'a>(&mut self, subjects: impl Iterator<Item = &'a Subject> + Clone) {
        (self.groups, self.blocks) = Default::default();
        let mut seen = HashSet::default();
        for clients in subjects.clone().flat_map(Subject::http_clients) {
            match clients {
                Clients::Anyone => {}
                Clients::Group(id) => _ = self.groups.insert(id, false),
                Clients::Block(id) => _ = self.blocks.insert(id),
            }
        }
        let stages = subjects.flat_map(Subject::stages);
        for clause in stages.filter(|stage| seen.insert(stage.id)).flat_map(|stage| &stage.clauses) {
            for id in clause.groups() {
                let negated = matches!(clause.peers, Peers::Unlisted { pods, .. } if pods == id);
                *self.groups.entry(id).or_default() |= clause.effect != Effect::Accept && !negated;
            }
            if let Peers::Block(id) | Peers::Unlisted { ranges: id, .. } = clause.peers {
                self.blocks.insert(id);
            }
        }
        self.definitions.groups.retain(|id, _| self.groups.contains_key(id));
        self.definitions.blocks.retain(|id, _| self.blocks.contains(id));
    }

    /// For the groups that stay, this costs work for each touched address.
    pub fn update_groups(&self, census: &mut Census, tables: &mut PolicyTables, delta: &mut PolicyDelta) {
        for (id, gone) in tables.groups.extract_if(.., |id, _| !self.groups.contains_key(id)) {
            delta.groups.push(GroupEdit {
                id,
                of_ports: gone.of_ports,
                existed: true,
                ..GroupEdit::default()
            });
        }
        let touched = std::mem::take(&mut census.touched);
        let holder = |address| {
            census.holder(address).map(|pod| (&**pod, census.namespace_labels(&pod.name.namespace)))
        };
        let touched: Vec<_> =
            touched.into_iter().filter(|_| !tables.groups.is_empty()).map(|it| (it, holder(it))).collect();
        for (&id, definition) in &self.definitions.groups {
            let Some(group) = tables.groups.get_mut(&id) else {
                let (of_ports, members) = (!definition.ports.is_empty(), definition.members(census));
                let joined = members.iter().copied().collect();
                delta.groups.push(GroupEdit { id, of_ports, exists: true, joined, ..GroupEdit::default() });
                tables.groups.insert(id, Group { of_ports, members, dns: Vec::new() });
                continue;
            };
            let edit = definition.update(id, group, census, &touched);
            if !edit.left.is_empty() || !edit.joined.is_empty() {
                delta.narrows |= !edit.left.is_empty() || self.groups[&id];
                delta.groups.push(edit);
            }
        }
    }

    pub fn place_dns(&self, census: &Census, tables: &mut PolicyTables) {
        for (id, group) in &mut tables.groups {
            group.dns = self.definitions.groups[id].dns(census);
        }
    }

    /// Without `nodes_changed`, a block that is there stays as it is.
    pub fn update_blocks(
        &self,
        (nodes, network, nodes_changed): (&BTreeMap<Name, Node>, &Network, bool),
        tables: &mut PolicyTables,
        delta: &mut PolicyDelta,
    ) {
        for (key, gone) in tables.blocks.extract_if(.., |id, _| !self.blocks.contains(id)) {
            delta.blocks.push(Edit { key, before: Some(gone), after: None });
        }
        for (&key, definition) in &self.definitions.blocks {
            if nodes_changed || !tables.blocks.contains_key(&key) {
                let after = definition.block(nodes, network);
                let before = tables.blocks.insert(key, after.clone());
                if before.as_ref() != Some(&after) {
                    delta.narrows |= before.is_some();
                    delta.blocks.push(Edit { key, before, after: Some(after) });
                }
            }
        }
    }
}
