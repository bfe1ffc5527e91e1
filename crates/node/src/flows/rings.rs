//! The latest entries. There is a ring for each pod and reason, and the longest makes room, so that a
//! flood pushes out only its own kind.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use podwire_model::ObjectName;
use podwire_model::flow::{Entry, Sighting};

pub(super) const MOST_ENTRIES: usize = 4096;
const LONGEST_MILLIS: i64 = 3_600_000;
/// Room is made for several at once, because finding the longest ring takes a look at all.
const MOST_EVICTED: usize = 32;

/// An entry, after its place in the order of all.
pub(super) type Numbered = (u64, Arc<Entry>);
/// Both are absent for losses.
type Kind = (Option<Sighting>, Option<ObjectName>);

#[derive(Default)]
pub(super) struct Rings {
    rings: BTreeMap<Kind, VecDeque<Numbered>>,
    entries: usize,
    /// The highest number and the latest time among the entries that had to make room.
    pub evicted: Option<(u64, i64)>,
}

impl Rings {
    pub fn push(&mut self, (number, entry): Numbered) {
        if self.entries == MOST_ENTRIES {
            self.make_room(entry.unix_millis());
        }
        self.rings.entry(kind(&entry)).or_default().push_back((number, entry));
        self.entries += 1;
    }

    /// In no order.
    pub fn iter(&self) -> impl Iterator<Item = &Numbered> {
        self.rings.values().flatten()
    }

    fn make_room(&mut self, now: i64) {
        // Or pods that are long gone would keep their share for ever.
        let stale = |(_, entry): &Numbered| now - entry.unix_millis() > LONGEST_MILLIS;
        let victim = self.rings.iter_mut().max_by_key(|(_, ring)| {
            (ring.front().is_some_and(stale), ring.len(), Reverse(ring.front().map(|(number, _)| *number)))
        });
        let Some((kind, ring)) = victim else { return };
        for (number, entry) in ring.drain(..ring.len().div_ceil(8).min(MOST_EVICTED)) {
            let (highest, latest) = self.evicted.unwrap_or_default();
            self.evicted = Some((highest.max(number), latest.max(entry.unix_millis())));
            self.entries -= 1;
        }
        ring.shrink_to(ring.len() * 4);
        if ring.is_empty() {
            let kind = kind.clone();
            self.rings.remove(&kind);
        }
    }
}

fn kind(entry: &Entry) -> Kind {
    let Entry::Flow(flow) = entry else { return (None, None) };
    let local = flow.ends().into_iter().filter(|end| end.node.as_ref() == Some(&flow.node));
    (Some(flow.reason), local.filter_map(|end| end.pod.clone()).next())
}
