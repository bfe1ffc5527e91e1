//! A cluster's objects in one file, which a lab writes and its agents follow in place of an API server.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use podwire_model::cluster::{Change, Object};
use podwire_model::labels::NAMESPACE_NAME;
use podwire_model::{ObjectRef, Printable, Problem};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc::Sender;

use crate::Update;

/// Version 3 adds kinds, and fields that have a default.
const VERSION: u32 = 3;
const MAX_BYTES: u64 = 512 << 20;
/// One `stat` each time. Unlike inotify, that has no quota for many labs to use up.
const POLL: Duration = Duration::from_millis(10);

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Snapshot {
    /// Rises with each version, so that the writer can tell when an agent has caught up.
    pub revision: u64,
    pub objects: BTreeMap<ObjectRef, Object>,
    pub problems: BTreeMap<ObjectRef, Vec<Problem>>,
}

#[derive(Serialize, Deserialize)]
struct Stored<O, P> {
    version: u32,
    revision: u64,
    objects: Vec<O>,
    problems: Vec<P>,
}

impl Snapshot {
    /// What is left once all of `changes` have happened.
    pub fn new(revision: u64, changes: impl IntoIterator<Item = Change>) -> Snapshot {
        let mut snapshot = Snapshot { revision, ..Snapshot::default() };
        for change in changes {
            match change {
                Change::Put(object) => drop(snapshot.objects.insert(object.reference(), object)),
                Change::Remove(object) => {
                    snapshot.objects.remove(&object);
                    snapshot.problems.remove(&object);
                }
                Change::Problems(object, none) if none.is_empty() => drop(snapshot.problems.remove(&object)),
                Change::Problems(object, problems) => drop(snapshot.problems.insert(object, problems)),
            }
        }
        snapshot
    }

    fn changes_since(&self, old: &Snapshot) -> Vec<Change> {
        let gone =
            |object: &ObjectRef| old.objects.contains_key(object) && !self.objects.contains_key(object);
        let removed = old.objects.keys().filter(|object| gone(object)).cloned().map(Change::Remove);
        let put = (self.objects.iter())
            .filter(|&(name, object)| old.objects.get(name) != Some(object))
            .map(|(_, object)| Change::Put(object.clone()));
        let solved = (old.problems.keys())
            .filter(|object| !self.problems.contains_key(object))
            .map(|object| Change::Problems(object.clone(), Vec::new()));
        // A removal takes the object's problems with it, so those are told again.
        let raised = (self.problems.iter())
            .filter(|&(object, problems)| gone(object) || old.problems.get(object) != Some(problems))
            .map(|(object, problems)| Change::Problems(object.clone(), problems.clone()));
        removed.chain(put).chain(solved).chain(raised).collect()
    }

    fn decode(bytes: &[u8]) -> io::Result<Snapshot> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let Header { version } = serde_json::from_slice(bytes)?;
        if !(1..=VERSION).contains(&version) {
            return Err(io::Error::other(format!(
                "it has version {version}, and this podwire reads 1 to {VERSION}"
            )));
        }
        let stored: Stored<Object, Problem> = match version {
            1 => serde_json::from_value(upgrade(serde_json::from_slice(bytes)?))?,
            _ => serde_json::from_slice(bytes)?,
        };
        let mut snapshot = Snapshot::new(stored.revision, stored.objects.into_iter().map(Change::Put));
        for problem in stored.problems {
            snapshot.problems.entry(problem.object.clone()).or_default().push(problem);
        }
        Ok(snapshot)
    }
}

/// In version 1 a namespace was only its name.
fn upgrade(mut stored: Value) -> Value {
    let objects = stored.get_mut("objects").and_then(Value::as_array_mut).into_iter().flatten();
    for namespace in objects.filter_map(|object| object.get_mut("Namespace")) {
        *namespace = json!({"name": namespace, "labels": {NAMESPACE_NAME: namespace}});
    }
    stored
}

/// Replaces the file in one step: a reader sees the old version or the new one.
pub fn write(path: &Path, snapshot: &Snapshot) -> io::Result<()> {
    let stored = Stored {
        version: VERSION,
        revision: snapshot.revision,
        objects: snapshot.objects.values().collect(),
        problems: snapshot.problems.values().flatten().collect(),
    };
    let draft = path.with_added_extension("new");
    // It may hold passwords and private keys.
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(&serde_json::to_vec(&stored)?)?;
    fs::rename(draft, path)
}

/// Sends what differs in each version of the file, until the receiver is dropped.
///
/// A file that is absent or broken is reported and removes nothing.
pub async fn watch(path: impl AsRef<Path>, updates: Sender<Update>) {
    let mut follower = Follower::default();
    while !updates.is_closed() {
        for update in follower.look(path.as_ref()) {
            if updates.send(update).await.is_err() {
                return;
            }
        }
        tokio::time::sleep(POLL).await;
    }
}

#[derive(Default)]
struct Follower {
    /// The file last read. It stays open so that no later version can reuse its inode number.
    seen: Option<(File, Stamp)>,
    sent: Option<Snapshot>,
    fault: Option<String>,
}

#[derive(PartialEq)]
struct Stamp {
    inode: u64,
    bytes: u64,
    changed: (i64, i64),
}

impl Stamp {
    fn of(file: &Metadata) -> Stamp {
        Stamp { inode: file.ino(), bytes: file.len(), changed: (file.ctime(), file.ctime_nsec()) }
    }
}

impl Follower {
    fn look(&mut self, path: &Path) -> Vec<Update> {
        let snapshot = match self.read_if_changed(path) {
            Ok(None) => return Vec::new(),
            Ok(Some(snapshot)) => snapshot,
            Err(cause) => {
                let fault = Some(format!(
                    "cannot read the snapshot {}: {}; nothing changes until it is written again",
                    path.display(),
                    Printable(&cause.to_string())
                ));
                let known = std::mem::replace(&mut self.fault, fault) == self.fault;
                return if known { Vec::new() } else { vec![Update::Health(self.fault.clone())] };
            }
        };
        let changes = snapshot.changes_since(self.sent.as_ref().unwrap_or(&Snapshot::default()));
        let updates = [
            self.fault.take().map(|_| Update::Health(None)),
            (!changes.is_empty()).then_some(Update::Changes(changes)),
            self.sent.is_none().then_some(Update::BalancingListed),
            self.sent.is_none().then_some(Update::Synced),
            Some(Update::Revision(snapshot.revision)),
        ];
        self.sent = Some(snapshot);
        updates.into_iter().flatten().collect()
    }

    fn read_if_changed(&mut self, path: &Path) -> io::Result<Option<Snapshot>> {
        let seen = self.seen.take();
        let now = fs::metadata(path)?;
        if seen.as_ref().is_some_and(|(_, stamp)| *stamp == Stamp::of(&now)) {
            self.seen = seen;
            return Ok(None);
        }
        if !now.is_file() || now.len() > MAX_BYTES {
            return Err(io::Error::other(format!("it is not a file of at most {} MiB", MAX_BYTES >> 20)));
        }
        let file = File::open(path)?;
        let stamp = Stamp::of(&file.metadata()?);
        let mut bytes = Vec::new();
        (&file).take(MAX_BYTES).read_to_end(&mut bytes)?;
        self.seen = Some((file, stamp));
        Snapshot::decode(&bytes).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use podwire_model::cluster::Namespace;

    use super::*;

    fn namespace(name: &str) -> Object {
        Object::Namespace(Namespace { name: name.into(), ..Namespace::default() })
    }

    fn version(revision: u64, names: &[&str]) -> Snapshot {
        Snapshot::new(revision, names.iter().map(|name| Change::Put(namespace(name))))
    }

    fn told(updates: Vec<Update>) -> Vec<String> {
        let change = |change| match change {
            Change::Put(object) => format!("put {}", object.reference().name),
            Change::Remove(object) => format!("remove {}", object.name),
            Change::Problems(object, problems) => format!("{} problems in {}", problems.len(), object.name),
        };
        (updates.into_iter())
            .flat_map(|update| match update {
                Update::Changes(changes) => changes.into_iter().map(change).collect(),
                Update::BalancingListed => Vec::new(),
                Update::Synced => vec!["synced".into()],
                Update::Health(fault) => vec![fault.unwrap_or("well".into())],
                Update::Revision(revision) => vec![format!("revision {revision}")],
                other => panic!("only the API sends {other:?}"),
            })
            .collect()
    }

    #[test]
    fn each_version_is_told_as_its_difference_from_the_last() {
        let dir = tempfile::tempdir().unwrap();
        let (path, mut follower) = (dir.path().join("snapshot"), Follower::default());
        let mut step = |snapshot: &Snapshot| {
            write(&path, snapshot).unwrap();
            let updates = told(follower.look(&path));
            assert!(follower.look(&path).is_empty());
            updates
        };
        assert_eq!(step(&version(1, &["a", "b"])), ["put a", "put b", "synced", "revision 1"]);
        assert_eq!(step(&version(2, &["a", "c"])), ["remove b", "put c", "revision 2"]);

        let object = namespace("c").reference();
        let problem =
            Problem { object: object.clone(), reason: "Bad".into(), cause: "x".into(), fix: "y".into() };
        let troubled = |revision, names| Snapshot {
            problems: [(object.clone(), vec![problem.clone()])].into(),
            ..version(revision, names)
        };
        assert_eq!(step(&troubled(3, &["a", "c"])), ["1 problems in c", "revision 3"]);
        assert_eq!(step(&troubled(4, &["a"])), ["remove c", "1 problems in c", "revision 4"]);
        assert_eq!(step(&version(5, &["a"])), ["0 problems in c", "revision 5"]);
    }

    #[test]
    fn an_absent_or_broken_file_is_reported_once_and_removes_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let (path, mut follower) = (dir.path().join("snapshot"), Follower::default());
        write(&path, &version(1, &["a"])).unwrap();
        assert_eq!(path.metadata().unwrap().mode() & 0o077, 0, "others could read its keys");
        follower.look(&path);
        for (text, cause) in
            [(Some("{\"vers"), "EOF"), (Some("{\"version\":9}"), "version 9"), (None, "No such")]
        {
            text.map_or_else(|| fs::remove_file(&path), |text| fs::write(&path, text)).unwrap();
            let updates = told(follower.look(&path));
            assert!(matches!(&updates[..], [fault] if fault.contains(cause)), "{updates:?}");
            assert!(follower.look(&path).is_empty());
        }
        write(&path, &version(2, &["a"])).unwrap();
        assert_eq!(told(follower.look(&path)), ["well", "revision 2"]);
    }

    #[test]
    fn a_file_of_version_1_still_opens() {
        let file = r#"{"version": 1, "revision": 4, "problems": [], "objects": [
            {"Namespace": "shop"},
            {"Pod": {"name": {"namespace": "shop", "name": "web"}, "addresses": ["10.244.1.2"]}},
            {"Node": {"name": "a", "addresses": [], "pod_ranges": [], "zone": null, "ready": true,
                      "leaving": false, "mtu": null, "network_available": true}}]}"#;
        let objects = Vec::from_iter(Snapshot::decode(file.as_bytes()).unwrap().objects.into_values());
        let [Object::Node(_), Object::Namespace(shop), Object::Pod(web)] = &objects[..] else {
            panic!("{objects:?}")
        };
        assert_eq!((shop.labels.get(NAMESPACE_NAME), web.addresses.len()), (Some("shop"), 1));
    }

    #[test]
    fn a_file_of_version_2_still_opens() {
        let file = r#"{"version": 2, "revision": 4, "problems": [], "objects": [
            {"Service": {"name": {"namespace": "shop", "name": "web"}, "created": 1, "cluster_ips": ["10.96.0.7"],
                "external_name": null, "ports": [], "external_ips": [], "balancer_ips": ["192.0.2.7"],
                "source_ranges": [], "internal_policy": "Cluster", "external_policy": "Local",
                "health_check_port": null, "affinity": null, "other_proxy": false}},
            {"Node": {"name": "a", "addresses": [], "pod_ranges": [], "zone": null, "ready": true,
                      "leaving": false, "mtu": null, "network_available": true, "labels": {"a": "b"}}}]}"#;
        let objects = Vec::from_iter(Snapshot::decode(file.as_bytes()).unwrap().objects.into_values());
        let [Object::Node(node), Object::Service(web)] = &objects[..] else { panic!("{objects:?}") };
        assert_eq!((node.labels.get("a"), web.balancer_ips.len(), &web.balancer), (Some("b"), 1, &None));
    }

    #[tokio::test]
    async fn the_watch_waits_for_the_file_and_ends_with_its_receiver() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("snapshot");
        let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
        let watching = tokio::spawn(watch(path.clone(), sender));
        assert!(matches!(receiver.recv().await, Some(Update::Health(Some(_)))));
        write(&path, &version(7, &[])).unwrap();
        assert!(matches!(receiver.recv().await, Some(Update::Health(None))));
        assert!(matches!(receiver.recv().await, Some(Update::BalancingListed)));
        assert!(matches!(receiver.recv().await, Some(Update::Synced)));
        assert!(matches!(receiver.recv().await, Some(Update::Revision(7))));
        drop(receiver);
        watching.await.unwrap();
    }
}
