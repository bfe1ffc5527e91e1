//! A hash map whose copies share what they have in common.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::ops::Index;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;

const PARTS: usize = 64;

/// A clone copies no entry, and the first change after it copies a sixty-fourth of them.
#[derive(Clone)]
pub struct SharedMap<K, V> {
    /// None until the first entry comes.
    parts: Vec<Arc<HashMap<K, V>>>,
    len: usize,
}

fn part_of(key: &(impl Hash + ?Sized)) -> usize {
    FixedState::default().hash_one(key) as usize % PARTS
}

impl<K, V> SharedMap<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// In no order.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.parts.iter().flat_map(|part| part.iter())
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }
}

impl<K: Hash + Eq, V> SharedMap<K, V> {
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        if self.is_empty() { None } else { self.parts[part_of(key)].get(key) }
    }

    pub fn contains_key(&self, key: &K) -> bool {
        self.get(key).is_some()
    }
}

impl<K: Hash + Eq + Clone, V: Clone> SharedMap<K, V> {
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.parts.resize_with(PARTS, Arc::default);
        let former = Arc::make_mut(&mut self.parts[part_of(&key)]).insert(key, value);
        self.len += usize::from(former.is_none());
        former
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.get(key)?;
        self.len -= 1;
        Arc::make_mut(&mut self.parts[part_of(key)]).remove(key)
    }
}

impl<K, V> Default for SharedMap<K, V> {
    fn default() -> SharedMap<K, V> {
        SharedMap { parts: Vec::new(), len: 0 }
    }
}

impl<K: Hash + Eq + Clone, V: Clone> Extend<(K, V)> for SharedMap<K, V> {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        entries.into_iter().for_each(|(key, value)| drop(self.insert(key, value)));
    }
}

impl<K: Hash + Eq + Clone, V: Clone> FromIterator<(K, V)> for SharedMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> SharedMap<K, V> {
        let mut map = SharedMap::default();
        map.extend(entries);
        map
    }
}

impl<K: Hash + Eq, V> Index<&K> for SharedMap<K, V> {
    type Output = V;

    fn index(&self, key: &K) -> &V {
        self.get(key).expect("the key is in the map")
    }
}

impl<K: Hash + Eq, V: PartialEq> PartialEq for SharedMap<K, V> {
    fn eq(&self, other: &SharedMap<K, V>) -> bool {
        let mut pairs = self.parts.iter().zip(&other.parts);
        self.len == other.len && pairs.all(|(ours, theirs)| Arc::ptr_eq(ours, theirs) || ours == theirs)
    }
}

impl<K: Hash + Eq, V: Eq> Eq for SharedMap<K, V> {}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for SharedMap<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_copies_one_part_and_leaves_the_clone_as_it_was() {
        let mut map: SharedMap<u32, u32> = (0..1000).map(|key| (key, key)).collect();
        let before = map.clone();
        assert_eq!((map.remove(&7), map.remove(&7), map.remove(&1000)), (Some(7), None, None));
        assert_eq!((map.len(), before.len(), before[&7]), (999, 1000, 7));
        let shared = map.parts.iter().zip(&before.parts).filter(|(now, then)| Arc::ptr_eq(now, then));
        assert_eq!(shared.count(), PARTS - 1);
        assert_eq!(map.insert(7, 7), None);
        assert_eq!(map, before);
    }
}
