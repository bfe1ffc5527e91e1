//! The little that is remembered of each object: enough to tell what a new list changes, and to address
//! an Event.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use podwire_model::cluster::{Change, Object, Pod};
use podwire_model::{Kind, Name, ObjectName, ObjectRef};

use crate::wire::Reading;

/// The objects of one kind.
pub struct Seen {
    kind: Kind,
    /// By `namespace/name`, which is mostly short enough to need no allocation.
    objects: HashMap<Name, Entry>,
    /// Counts lists.
    round: u32,
    /// With a secret key, so that nobody can write two sets of labels that look the same here.
    hasher: RandomState,
}

struct Entry {
    uid: [u8; 16],
    version: u64,
    /// The last list that had it.
    round: u32,
    has_problems: bool,
}

/// A new version of an object, not yet remembered.
pub struct Sighting {
    key: Name,
    entry: Entry,
    changes: Vec<Change>,
}

impl Seen {
    pub fn begin_list(&mut self) {
        self.round = self.round.wrapping_add(1);
    }

    /// Notes that the object exists. Nothing if this version is known.
    pub fn sight(&mut self, reading: Reading) -> Option<Sighting> {
        let key = key(&reading.reference.name);
        let uid = uuid::Uuid::try_parse(&reading.meta.uid).unwrap_or_default().into_bytes();
        let version = self.version(&reading);
        let mut had_problems = false;
        if let Some(known) = self.objects.get_mut(&key) {
            known.round = self.round;
            if (known.uid, known.version) == (uid, version) {
                return None;
            }
            had_problems = known.has_problems;
        }
        let entry = Entry { uid, version, round: self.round, has_problems: !reading.problems.is_empty() };
        Some(Sighting { key, entry, changes: reading.into_changes(had_problems) })
    }

    /// Most updates of a pod are of its status, and change nothing that is kept.
    fn version(&self, reading: &Reading) -> u64 {
        let Some(Object::Pod(pod)) = &reading.object else {
            return self.hasher.hash_one(&reading.meta.resource_version);
        };
        let Pod { name: _, uid, node, created, terminating, host_network, labels, addresses, ports } = &**pod;
        let ports: Vec<_> = ports.iter().map(|port| (&port.name, port.protocol, port.port)).collect();
        let kept = (uid, node, created, terminating, host_network, labels, addresses, ports);
        self.hasher.hash_one((kept, &reading.problems))
    }

    /// The changes must reach the agent, because they are not given again.
    pub fn remember(&mut self, sightings: impl IntoIterator<Item = Sighting>) -> Vec<Change> {
        let mut changes = Vec::new();
        for sighting in sightings {
            self.objects.insert(sighting.key, sighting.entry);
            changes.extend(sighting.changes);
        }
        changes
    }

    pub fn forget(&mut self, object: ObjectRef) -> Change {
        self.objects.remove(&key(&object.name));
        Change::Remove(object)
    }

    /// Removes what the list did not have.
    pub fn end_list(&mut self, changes: &mut Vec<Change>) {
        for (key, _) in self.objects.extract_if(|_, entry| entry.round != self.round) {
            let (namespace, name) = key.split_once('/').unwrap_or_default();
            changes
                .push(Change::Remove(ObjectRef { kind: self.kind, name: ObjectName::new(namespace, name) }));
        }
    }
}

fn key(name: &ObjectName) -> Name {
    [&name.namespace, "/", &name.name].into_iter().collect()
}

/// What the running watches have seen.
#[derive(Default)]
pub struct Registry(Mutex<Vec<Weak<Mutex<Seen>>>>);

impl Registry {
    pub fn start(&self, kind: Kind) -> Arc<Mutex<Seen>> {
        let seen = Arc::new(Mutex::new(Seen {
            kind,
            objects: HashMap::new(),
            round: 0,
            hasher: RandomState::new(),
        }));
        let mut watches = self.0.lock();
        watches.retain(|seen| seen.strong_count() > 0);
        watches.push(Arc::downgrade(&seen));
        seen
    }

    pub fn uid(&self, object: &ObjectRef) -> Option<String> {
        let uid = self.0.lock().iter().filter_map(Weak::upgrade).find_map(|seen| {
            let seen = seen.lock();
            Some(seen.objects.get(&key(&object.name)).filter(|_| seen.kind == object.kind)?.uid)
        })?;
        Some(uuid::Uuid::from_bytes(uid)).filter(|uid| !uid.is_nil()).map(|uid| uid.to_string())
    }
}
