//! Egress by DNS name: for each pattern, who was given which address for a name that it matches.
//!
//! The elements are `client . server`. They come from DNS answers and not from the Tables, so a sync
//! leaves them alone, and they outlive the agent.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use podwire_model::policy::DomainPattern;
use podwire_model::{Family, Name, addr};

use super::{MAIN, Rules};
use crate::Result;
use crate::nft::{Contents, Key, Set, Table, Transaction, Tuple, Type, Value};

/// A set's name has at most 255 bytes.
const LONGEST_SPELLED: usize = 200;

/// A pod, and an address that it was given for a name that the pattern matches.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pair {
    pub pattern: DomainPattern,
    pub client: IpAddr,
    /// Of the client's family.
    pub server: IpAddr,
}

/// Admits new connections. The kernel takes an element out when its time is up.
pub(super) fn resolved(pattern: &DomainPattern) -> Name {
    set_name("resolved", pattern)
}

/// Admits only the connections that are open already, whenever they are judged again.
pub(super) fn remembered(pattern: &DomainPattern) -> Name {
    set_name("remembered", pattern)
}

pub(super) fn sets(family: Family, pattern: &DomainPattern) -> [(Name, Set); 2] {
    [resolved(pattern), remembered(pattern)].map(|name| (name, Set::learned(&[Type::Address(family); 2])))
}

/// `resolved/example.org`, or for `*.example.org`, `resolved/below/example.org`.
fn set_name(kind: &str, pattern: &DomainPattern) -> Name {
    let text = pattern.as_str();
    let (depth, domain) = text.strip_prefix("*.").map_or(("", text), |domain| ("below/", domain));
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if domain.len() <= LONGEST_SPELLED && domain.bytes().all(is_plain) {
        format!("{kind}/{depth}{domain}").into()
    } else {
        format!("{kind}/digest/{:016x}", addr::stable_hash(text.as_bytes())).into()
    }
}

impl Pair {
    fn table(&self) -> Table {
        Table { family: Family::of(self.client), name: MAIN }
    }

    fn key(&self) -> Key {
        Tuple::default().address(self.client).address(self.server).into()
    }

    fn from_key(pattern: &DomainPattern, key: &Key) -> Option<Pair> {
        let (client, server) = key.bytes.split_at(key.bytes.len() / 2);
        let (client, server) = (addr::from_octets(client)?, addr::from_octets(server)?);
        Some(Pair { pattern: pattern.clone(), client, server })
    }

    fn add_to(&self, contents: &mut Contents, set: Name, value: Value) {
        contents.elements.entry(set).or_default().insert(self.key(), value);
    }
}

impl Rules {
    /// Admits each pair's open connections, and its new ones for so long from now, in one transaction.
    /// It makes the sets where they are missing, so that they can be filled before a rule looks at them.
    pub fn add_pairs(&mut self, pairs: &BTreeMap<Pair, Duration>) -> Result<()> {
        self.change_pairs(|transaction, table| {
            let (mut lasting, mut timed) = (Contents::default(), Contents::default());
            for (pair, &time) in pairs.iter().filter(|(pair, _)| pair.table() == table) {
                lasting.sets.extend(sets(table.family, &pair.pattern));
                pair.add_to(&mut lasting, remembered(&pair.pattern), Value::None);
                // To the kernel, no milliseconds mean for ever.
                if time.as_millis() > 0 {
                    pair.add_to(&mut timed, resolved(&pair.pattern), Value::Expiring(time));
                }
            }
            transaction.change(table, &Contents::default(), &lasting);
            // Before Linux 6.12, adding an element that is there leaves its timeout as it is.
            remove_if_present(transaction, table, &timed);
            transaction.change(table, &Contents::default(), &timed);
        })
    }

    /// A pair or a set that is gone already is no error.
    pub fn remove_pairs(&mut self, pairs: &[Pair]) -> Result<()> {
        let mut present = BTreeMap::<Family, Contents>::new();
        for pair in pairs {
            for set in [resolved(&pair.pattern), remembered(&pair.pattern)] {
                if self.nft.element(pair.table(), &set, &pair.key())?.is_some() {
                    pair.add_to(present.entry(pair.table().family).or_default(), set, Value::None);
                }
            }
        }
        self.change_pairs(|transaction, table| {
            present
                .get(&table.family)
                .into_iter()
                .for_each(|found| remove_if_present(transaction, table, found));
        })
    }

    /// What the kernel holds for a pattern that a rule uses, and for how long it admits new connections.
    pub fn pairs(&mut self, pattern: &DomainPattern) -> Result<BTreeMap<Pair, Duration>> {
        let mut pairs = BTreeMap::new();
        for family in Family::BOTH {
            for set in [remembered(pattern), resolved(pattern)] {
                let elements = match self.nft.elements(Table { family, name: MAIN }, &set) {
                    Err(error) if error.is(libc::ENOENT) => continue,
                    elements => elements?,
                };
                pairs.extend(elements.iter().filter_map(|(key, value)| {
                    let left = if let Value::Expiring(left) = value { *left } else { Duration::ZERO };
                    Some((Pair::from_key(pattern, key)?, left))
                }));
            }
        }
        Ok(pairs)
    }

    fn change_pairs(&mut self, plan: impl Fn(&mut Transaction, Table)) -> Result<()> {
        let mut attempt = || {
            let mut transaction = Transaction::new();
            Family::BOTH.into_iter().for_each(|family| plan(&mut transaction, Table { family, name: MAIN }));
            self.commit(transaction).map(drop)
        };
        // On older kernels an element can expire in the middle of a transaction.
        attempt().or_else(|error| if error.is(libc::ENOENT) { attempt() } else { Err(error) })
    }
}

/// Deleting a missing element fails the transaction, and adding one that is there does not.
fn remove_if_present(transaction: &mut Transaction, table: Table, elements: &Contents) {
    transaction.change(table, &Contents::default(), elements);
    transaction.change(table, elements, &Contents::default());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sets_name_spells_its_pattern_where_it_can() {
        let name = |pattern: &str| resolved(&DomainPattern::new(pattern));
        assert_eq!(name("Example.org."), "resolved/example.org");
        assert_eq!(name("*.example.org"), "resolved/below/example.org");
        assert!(name("below/example.org").starts_with("resolved/digest/"));
        assert!(name(&"a.".repeat(126)).len() < 40);
    }
}
