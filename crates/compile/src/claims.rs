//! Keys that several Services may ask for. Who gets one depends on the claims, never on their order.

use std::collections::BTreeMap;
use std::hash::Hash;

use foldhash::HashMap;
use podwire_model::ObjectName;
use podwire_model::tables::{Edit, FrontendKind};

/// The lowest wins.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub kind: FrontendKind,
    pub created: i64,
    pub service: ObjectName,
}

#[derive(Debug)]
pub(crate) struct Claims<K, V> {
    /// Each list is sorted by rank, and never empty.
    by_key: HashMap<K, Vec<(Rank, V)>>,
    touched: Vec<K>,
}

impl<K, V> Default for Claims<K, V> {
    fn default() -> Self {
        Claims { by_key: HashMap::default(), touched: Vec::new() }
    }
}

impl<K: Copy + Ord + Hash, V: Clone + PartialEq> Claims<K, V> {
    pub fn add(&mut self, key: K, rank: Rank, value: V) {
        let claims = self.by_key.entry(key).or_insert_with(|| Vec::with_capacity(1));
        claims.insert(claims.partition_point(|(other, _)| *other <= rank), (rank, value));
        self.touched.push(key);
    }

    pub fn withdraw(&mut self, key: K, whose: impl Fn(&Rank) -> bool) {
        let Some(claims) = self.by_key.get_mut(&key) else { return };
        claims.retain(|(rank, _)| !whose(rank));
        if claims.is_empty() {
            self.by_key.remove(&key);
        }
        self.touched.push(key);
    }

    /// Writes the winner of each touched key into `table`, and shows `contest` that key's claims.
    pub fn settle(
        &mut self,
        table: &mut BTreeMap<K, V>,
        mut contest: impl FnMut(K, &[(Rank, V)]),
    ) -> Vec<Edit<K, V>> {
        let mut keys = std::mem::take(&mut self.touched);
        keys.sort_unstable();
        keys.dedup();
        let mut edits = Vec::new();
        for key in keys {
            let claims = self.by_key.get(&key).map_or(&[][..], Vec::as_slice);
            contest(key, claims);
            let after = claims.first().map(|(_, value)| value.clone());
            let before = crate::assign(table, key, after.clone());
            if before != after {
                edits.push(Edit { key, before, after });
            }
        }
        edits
    }
}
