//! What one peer has been sent of one family, and the UPDATEs that bring it up to date.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use podwire_model::Family;
use podwire_model::announce::{Attributes, Session};

use super::terms::Terms;
use super::wire::{self, Path};

pub struct Table {
    pub family: Family,
    /// The peer has asked for all routes again.
    pub refresh: bool,
    next_hop: Option<IpAddr>,
    sent: BTreeMap<IpNet, Arc<Attributes>>,
}

impl Table {
    pub fn new(family: Family) -> Table {
        Table { family, refresh: false, next_hop: None, sent: BTreeMap::new() }
    }

    pub fn prefixes(&self) -> impl Iterator<Item = IpNet> {
        self.sent.keys().copied()
    }

    pub fn has(&self, prefix: &IpNet) -> bool {
        self.sent.contains_key(prefix)
    }

    /// `local` is the node's end of the connection.
    pub fn update(&mut self, out: &mut Vec<u8>, wanted: &Session, terms: &Terms, local: IpAddr) {
        let next_hop = self.family.first(&[local]).or_else(|| self.family.first(&wanted.node_addresses));
        let again = std::mem::take(&mut self.refresh) || next_hop != self.next_hop;
        let mut gone = std::mem::take(&mut self.sent);
        self.next_hop = next_hop;

        if let Some(next_hop) = next_hop {
            let mut news: BTreeMap<&Arc<Attributes>, Vec<IpNet>> = BTreeMap::new();
            let routes = wanted.routes.iter().filter(|(prefix, _)| Family::of_range(**prefix) == self.family);
            for (&prefix, attributes) in routes {
                if again || gone.get(&prefix) != Some(attributes) {
                    news.entry(attributes).or_default().push(prefix);
                } else {
                    self.sent.insert(prefix, Arc::clone(attributes));
                }
            }
            let path = Path { asn: terms.external_asn, wide_asn: terms.wide_asn, next_hop };
            for (attributes, prefixes) in news {
                if path.announce(out, attributes, &prefixes) {
                    self.sent.extend(prefixes.into_iter().map(|prefix| (prefix, Arc::clone(attributes))));
                }
            }
        }
        // Last, so that an address whose prefix changes is never without a route.
        gone.retain(|prefix, _| !self.has(prefix));
        wire::withdraw(out, self.family, &gone.into_keys().collect::<Vec<_>>());
    }
}
