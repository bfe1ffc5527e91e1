//! As much of an API server as the protocol rests on: unique names, finalizers, preconditions, and a watch for
//! each kind that keeps its order and may lag by any amount.

use std::collections::BTreeMap;

use podwire_compile::blocks::Step;
use podwire_model::blocks::{CLAIM_ANNOTATION, PodBlock, block_name};
use podwire_model::cluster::{Change, Node, Object};
use podwire_model::{Kind, Name, ObjectName, ObjectRef};

use crate::support::AsObject;

/// How far a watcher has come in each kind.
pub type Position = [usize; 3];

#[derive(Debug)]
pub enum Write {
    Annotate(Name, Option<String>),
    /// With the time that the server stamps on a new object, which is before it is stored.
    Step(Step, i64),
    /// The second half of a release.
    Unfinalize(PodBlock),
}

#[derive(Default)]
pub struct Api {
    pub nodes: BTreeMap<Name, Node>,
    pub blocks: BTreeMap<Name, PodBlock>,
    logs: [Vec<Change>; 3],
    uids: usize,
}

impl Api {
    pub fn now(&self) -> Position {
        self.logs.each_ref().map(Vec::len)
    }

    /// Moves a watcher on, up to `to`.
    pub fn watch(&self, position: &mut Position, to: Position) -> Vec<Change> {
        let mut changes = Vec::new();
        for ((log, at), to) in self.logs.iter().zip(position).zip(to) {
            let to = to.clamp(*at, log.len());
            changes.extend_from_slice(&log[std::mem::replace(at, to)..to]);
        }
        changes
    }

    pub fn put(&mut self, object: Object) {
        match &object {
            Object::Node(node) => _ = self.nodes.insert(node.name.clone(), node.clone()),
            Object::PodBlock(block) => _ = self.blocks.insert(block.name.clone(), (**block).clone()),
            _ => {}
        }
        self.log(object.reference().kind).push(Change::Put(object));
    }

    pub fn remove(&mut self, kind: Kind, name: &str) {
        match kind {
            Kind::Node => _ = self.nodes.remove(name),
            Kind::PodBlock => _ = self.blocks.remove(name),
            _ => {}
        }
        self.log(kind).push(Change::Remove(ObjectRef { kind, name: ObjectName::global(name) }));
    }

    /// Returns the write that its author sends next.
    pub fn write(&mut self, write: Write) -> Option<Write> {
        match write {
            Write::Annotate(name, claim) => {
                let annotations = claim.map(|claim| (CLAIM_ANNOTATION, claim)).into_iter().collect();
                self.put(Node { annotations, ..self.nodes.get(&name)?.clone() }.object());
            }
            Write::Step(Step::Grant { node, range, .. }, created) => {
                self.uids += 1;
                let (name, uid) = (block_name(range), format!("u{}", self.uids).into());
                if !self.blocks.contains_key(&name) {
                    self.put(PodBlock { name, uid, created, terminating: false, node, range }.object());
                }
            }
            Write::Step(Step::Reclaim(block), _) if self.nodes.contains_key(&block.node) => {}
            Write::Step(Step::Release(block) | Step::Reclaim(block), _) => {
                self.delete(&block);
                return Some(Write::Unfinalize(block));
            }
            Write::Unfinalize(block) if self.has(&block) => self.remove(Kind::PodBlock, &block.name),
            Write::Unfinalize(_) => {}
        }
        None
    }

    pub fn delete(&mut self, block: &PodBlock) {
        if self.has(block) && !self.blocks[&block.name].terminating {
            self.put(PodBlock { terminating: true, ..block.clone() }.object());
        }
    }

    fn has(&self, block: &PodBlock) -> bool {
        self.blocks.get(&block.name).is_some_and(|stored| stored.uid == block.uid)
    }

    fn log(&mut self, kind: Kind) -> &mut Vec<Change> {
        &mut self.logs[[Kind::Node, Kind::PodBlock].iter().position(|&it| it == kind).unwrap_or(2)]
    }
}
